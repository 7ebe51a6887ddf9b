"""The names that Runoff writes on spans and reads back. `docs/formats.md` describes each.

A task is one trace. Its root is the task span, and each attempt at a generation or a
verification is a child of it. An attempt that holds several model calls has a child for each.
An attribute whose value is the default is left out, and so is one whose value is unknown.
"""

from enum import StrEnum
from typing import Final

FORMAT_VERSION: Final = 3
DEFAULT_SCORE: Final = "score"
MAX_TOKENS: Final = 10**10  # In one call.
MODEL_DATE: Final = r"[-@]\d{4}-?\d\d-?\d\d$"  # How providers end the name of a snapshot.
# Statuses with which providers turn a request away before any work, and charge nothing for it.
REJECTED_STATUSES: Final = frozenset({401, 402, 403, 404, 405, 413, 429, 498, 529})


class Role(StrEnum):
    GENERATION = "generation"
    VERIFICATION = "verification"


class Outcome(StrEnum):
    SUCCESS = "success"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    UNFINISHED = "unfinished"  # Never on a span: the call left only its start marker.


class FinishReason(StrEnum):
    """Why a model stopped writing. Each provider's own word becomes one of these."""

    STOP = "stop"
    TOOL_CALL = "tool_call"
    LENGTH = "length"
    CONTENT_FILTER = "content_filter"
    ERROR = "error"  # The server aborted the reply.


# A reply that ended for one of these reasons is paid for, and has no answer.
CUT_OFF: Final = (FinishReason.LENGTH, FinishReason.CONTENT_FILTER, FinishReason.ERROR)


class Split(StrEnum):
    CALIBRATION = "calibration"
    TEST = "test"
    TIMING = "timing"  # A task repeated at another fan-out: paid for and timed, never scored.


class UsageProvenance(StrEnum):
    PROVIDER = "provider_usage"
    SYNTHETIC = "synthetic_fixture"


# On the resource.
FORMAT: Final = "runoff.format"
RUN_ID: Final = "runoff.run.id"
SEGMENT: Final = "runoff.run.segment"  # Default 1. Each resume or rescore takes the next number.

# On task spans and attempts.
TASK_ID: Final = "runoff.task.id"
OUTCOME: Final = "runoff.outcome"  # A cancelled task was interrupted, and is not replayed.
UNTIMED: Final = "runoff.untimed"  # True where the span's times are not those of its work.

# On task spans.
SPLIT: Final = "runoff.task.split"
GROUP: Final = "runoff.task.group"
REPEATS: Final = "runoff.task.repeats"  # The first task with the same content, if that is another.
TASK_ATTEMPTS: Final = "runoff.task.attempts"  # Attempt spans opened under this very span.
FAN_OUT: Final = "runoff.task.fan_out"  # Candidates that were in flight together.
LOOP_LAG_NS: Final = "runoff.task.loop_lag_ns"  # The worst event-loop lag while the task ran.
PLANNED_TASKS: Final = "runoff.task.planned"  # How many tasks the run, or its shard, set out to do.
POLICY: Final = "runoff.task.policy"  # The live policy that ran this task, as JSON.
PICK: Final = "runoff.task.pick"  # The candidate id that the policy or the program picked.
SERVED: Final = "runoff.task.served_candidates"  # Later launches only explored.
BASELINE_PICK: Final = "runoff.task.baseline_pick"  # What the baseline picked, if it was explored.
METADATA: Final = "runoff.task.metadata"  # JSON. Only on tasks that were sent from a table.

# On attempts.
ROLE: Final = "runoff.role"
CANDIDATE_ID: Final = "runoff.candidate.id"  # Default: the index, as text.
CANDIDATE_INDEX: Final = "runoff.candidate.index"  # Launch order, from 0.
ARM: Final = "runoff.candidate.arm"  # Absent where the run has one arm without a name.
ATTEMPT: Final = "runoff.attempt"  # Default 1.
WILL_RETRY: Final = "runoff.will_retry"  # True where another attempt was due after this failure.
QUEUE_WAIT_NS: Final = "runoff.queue_wait_ns"  # Default 0. Spent before the span starts.
LOAD: Final = "runoff.load"  # Default 1. Attempts in flight in the process, this one included.
REQUESTS: Final = "runoff.requests"  # Its requests are this many children, and it is not one.
FINISH_REASON: Final = "runoff.finish_reason"  # Of its output. Left out for FinishReason.STOP.
VERIFIER: Final = "runoff.verifier"  # Default DEFAULT_SCORE. Which verifier this attempt served.
RESCORED: Final = "runoff.rescored"  # True where the attempt came after the run, so is not timed.
SCORE_PREFIX: Final = "runoff.score."
ANSWER_HASH: Final = "runoff.answer.hash"  # Absent for an empty answer, which has no vote.
ANSWER_TEXT: Final = "runoff.answer.text"
ERROR_TYPE: Final = "error.type"
HTTP_STATUS: Final = "http.response.status_code"
PASSING: Final = "runoff.error.passing"  # True where a resume should make the call again.
INPUT_TEXT: Final = "runoff.content.input"  # On the task span, and only with --record-content.
OUTPUT_TEXT: Final = "runoff.content.output"  # Only with --record-content.

# So that a backend is shown each request once. The run's file has every span whole.
SENT_BY_PROGRAM: Final = "runoff.span.sent_by_program"  # A library's span, which we do not send.
SHOWN_ELSEWHERE: Final = "runoff.usage.shown_elsewhere"  # Another span shows these tokens.
ALSO_SENT_AS: Final = "runoff.span.also_sent_as"  # The program's spans of it: "TRACE-SPAN ...".
HIDDEN_PREFIX: Final = "runoff."  # Before the `gen_ai` names of such a span, where it is sent.

# On whichever span reports a model call: an attempt, or its children.
OPERATION: Final = "gen_ai.operation.name"
REQUEST_MODEL: Final = "gen_ai.request.model"
RESPONSE_MODEL: Final = "gen_ai.response.model"
PROVIDER: Final = "gen_ai.provider.name"
RESPONSE_ID: Final = "gen_ai.response.id"
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"  # A list, with an entry for each choice.
TOOLS_CALLED: Final = "runoff.reply.tools"  # The tools that the reply calls, with commas between.
TOOL_NAME: Final = "gen_ai.tool.name"  # On the span of a tool, which a library writes.
INPUT_TOKENS: Final = "gen_ai.usage.input_tokens"  # Includes cache reads and writes.
CACHE_READ_TOKENS: Final = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS: Final = "gen_ai.usage.cache_write.input_tokens"
OUTPUT_TOKENS: Final = "gen_ai.usage.output_tokens"  # Includes reasoning tokens.
REASONING_TOKENS: Final = "gen_ai.usage.reasoning.output_tokens"
TOTAL_TOKENS: Final = "gen_ai.usage.total_tokens"  # Only read, to see what the others leave out.
MAX_OUTPUT_TOKENS: Final = "gen_ai.request.max_tokens"
CHOICE_COUNT: Final = "gen_ai.request.choice.count"
INPUT_MESSAGES: Final = "gen_ai.input.messages"  # As JSON, and only with --record-content.
OUTPUT_MESSAGES: Final = "gen_ai.output.messages"
MAX_INPUT_TOKENS: Final = "runoff.usage.max_input_tokens"
USAGE_PARTIAL: Final = "runoff.usage.partial"  # True where the counts are only a lower bound.
USAGE_SHARED: Final = "runoff.usage.shared"  # A choice of a reply that another candidate paid for.
USAGE_SURCHARGED: Final = "runoff.usage.surcharged"  # It has a charge that no unit names.
USAGE_SUMMED: Final = "runoff.usage.summed"  # The counts are the sum of this many requests.
USAGE_UNIT_PREFIX: Final = "runoff.usage.unit."  # Then a unit of genai-prices, as web_searches.
USAGE_OTHER: Final = "runoff.usage.other"  # JSON: the counts that Runoff does not know, by name.
USAGE_REPEATED: Final = "runoff.usage.repeated"  # A library's span of a request that we recorded.
REQUEST_OUTCOME: Final = "runoff.request.outcome"  # Default: the outcome of its attempt.
REJECTED: Final = "runoff.request.rejected"  # Turned away before any work, so it cost nothing.
CACHED: Final = "runoff.request.cached"  # Answered by a local cache, so it cost nothing.
SERVICE_TIER: Final = "runoff.request.service_tier"  # As the reply states it, unless standard.
SPEED: Final = "runoff.request.speed"  # Anthropic's "fast".
PROCESSING: Final = "runoff.request.processing"  # "batch" for a reply of a batch API.
REPORTED_COST_USD: Final = "runoff.request.cost_usd"  # Stated by the provider, as decimal text.
USAGE_PROVENANCE: Final = "runoff.usage.provenance"  # Default UsageProvenance.PROVIDER.
COST_USD: Final = "runoff.cost_usd"  # For people looking at Jaeger. The ledger never reads it.
