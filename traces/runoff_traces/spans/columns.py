"""The columns of a frame of spans, and the attributes that each one comes from."""

from typing import Final

import polars as pl

from runoff_traces.base.errors import InputError, listed
from runoff_traces.format import vocabulary as v
from runoff_traces.format.spellings import SPELLINGS
from runoff_traces.readers.candidates import score_name
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import EXTRA_COLUMNS

SCORE: Final = "score:"  # The start of a score column's name.
SCOPE: Final = "otel.scope.name"

TEXT: Final = pl.String()
WORD: Final = pl.Categorical()
FLAG: Final = pl.Boolean()
COUNT: Final = pl.Int64()
NUMBER: Final = pl.Float64()

# Each column's attribute and type. Those without an attribute are mapped or worked out.
COLUMNS: Final[dict[str, tuple[str | None, pl.DataType]]] = {
    "format": (v.FORMAT, COUNT),
    "run": (v.RUN_ID, WORD),
    "segment": (v.SEGMENT, COUNT),
    "task_id": (v.TASK_ID, TEXT),
    "outcome": (v.OUTCOME, pl.Enum(v.Outcome)),
    "untimed": (v.UNTIMED, FLAG),
    "also_sent_as": (v.ALSO_SENT_AS, TEXT),
    "split": (v.SPLIT, WORD),
    "group": (v.GROUP, TEXT),
    "repeats": (v.REPEATS, TEXT),
    "metadata": (v.METADATA, TEXT),
    "attempts": (v.TASK_ATTEMPTS, COUNT),
    "fan_out": (v.FAN_OUT, COUNT),
    "loop_lag_ns": (v.LOOP_LAG_NS, COUNT),
    "planned_tasks": (v.PLANNED_TASKS, COUNT),
    "policy": (v.POLICY, WORD),
    "pick": (v.PICK, TEXT),
    "served_candidates": (v.SERVED, COUNT),
    "baseline_pick": (v.BASELINE_PICK, TEXT),
    "role": (v.ROLE, WORD),
    "candidate_id": (v.CANDIDATE_ID, TEXT),
    "candidate_index": (v.CANDIDATE_INDEX, COUNT),
    "arm": (v.ARM, WORD),
    "attempt": (v.ATTEMPT, COUNT),
    "queue_wait_ns": (v.QUEUE_WAIT_NS, COUNT),
    "own_clock": (None, FLAG),  # Its candidate is timed apart from the rest of its task.
    "load": (v.LOAD, COUNT),
    "requests": (v.REQUESTS, COUNT),
    "verifier": (v.VERIFIER, WORD),
    "rescored": (v.RESCORED, FLAG),
    "answer_key": (v.ANSWER_HASH, TEXT),
    "answer": (v.ANSWER_TEXT, TEXT),
    "finish_reason": (v.FINISH_REASON, WORD),
    "correct": (None, TEXT),
    "quality": (None, NUMBER),
    "error_type": (v.ERROR_TYPE, WORD),
    "passing": (v.PASSING, FLAG),
    "will_retry": (v.WILL_RETRY, FLAG),
    "http_status": (v.HTTP_STATUS, WORD),
    "request_outcome": (v.REQUEST_OUTCOME, pl.Enum(v.Outcome)),
    "operation": (v.OPERATION, WORD),
    "provider": (v.PROVIDER, WORD),
    "requested_model": (v.REQUEST_MODEL, WORD),
    "model": (v.RESPONSE_MODEL, WORD),
    "response_id": (v.RESPONSE_ID, TEXT),
    "reply_reason": (v.FINISH_REASONS, WORD),
    "service_tier": (v.SERVICE_TIER, WORD),
    "speed": (v.SPEED, WORD),
    "processing": (v.PROCESSING, WORD),
    "rejected": (v.REJECTED, FLAG),
    "cached": (v.CACHED, FLAG),
    "repeated": (v.USAGE_REPEATED, FLAG),
    "stated_cost_usd": (v.REPORTED_COST_USD, TEXT),
    "input_tokens": (v.INPUT_TOKENS, COUNT),
    "cache_read_tokens": (v.CACHE_READ_TOKENS, COUNT),
    "cache_write_tokens": (v.CACHE_WRITE_TOKENS, COUNT),
    "output_tokens": (v.OUTPUT_TOKENS, COUNT),
    "reasoning_tokens": (v.REASONING_TOKENS, COUNT),
    "total_tokens": (v.TOTAL_TOKENS, COUNT),
    **{name: (v.USAGE_UNIT_PREFIX + name, COUNT) for name in EXTRA_COLUMNS},
    "tools_called": (v.TOOLS_CALLED, WORD),
    "tool": (v.TOOL_NAME, WORD),
    "other_counts": (v.USAGE_OTHER, TEXT),
    # No span has these two attributes. They are worked out from a packed usage object.
    "side_calls": ("packed.side_calls", TEXT),
    "may_lack_cached": ("packed.may_lack_cached", FLAG),
    "stream_s": ("duration", TEXT),  # On Logfire's log of a stream.
    "sdk_version": ("telemetry.sdk.version", WORD),
    "summed_requests": (v.USAGE_SUMMED, COUNT),
    "max_input_tokens": (v.MAX_INPUT_TOKENS, COUNT),
    "max_output_tokens": (v.MAX_OUTPUT_TOKENS, COUNT),
    "choices": (v.CHOICE_COUNT, COUNT),
    "usage_partial": (v.USAGE_PARTIAL, FLAG),
    "usage_shared": (v.USAGE_SHARED, FLAG),
    "surcharged": (v.USAGE_SURCHARGED, FLAG),
    "usage_provenance": (v.USAGE_PROVENANCE, pl.Enum(v.UsageProvenance)),
    "scope": (SCOPE, WORD),
    "logfire_type": ("logfire.span_type", WORD),
}
MAPPABLE: Final = (
    "task_id",
    "candidate_id",
    "role",
    "arm",
    "split",
    "group",
    "answer",
    "finish_reason",
    "correct",
    "quality",
    "model",
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
)


def sources_of_columns(names: Names) -> dict[str, tuple[list[str], pl.DataType]]:
    """The attributes that each column may come from, best first, and its type."""
    sources: dict[str, tuple[list[str], pl.DataType]] = {}
    for column, (key, dtype) in COLUMNS.items():
        keys = [key, *SPELLINGS.get(key, ())] if key else []
        if key and key.startswith("gen_ai."):
            keys.append(v.HIDDEN_PREFIX + key)
        sources[column] = (keys, dtype)
    for ours, theirs in names.theirs.items():
        if name := score_name(ours):
            sources[SCORE + name] = ([theirs, v.SCORE_PREFIX + name], NUMBER)
        elif ours == "cost_usd":
            sources["stated_cost_usd"][0].insert(0, theirs)
        elif ours in MAPPABLE:
            sources[ours][0].insert(0, theirs)
        else:
            raise InputError(
                f'`map` gives {theirs} for "{ours}", which spans do not have. '
                f"Map one of score, score_NAME, cost_usd, {listed(MAPPABLE, len(MAPPABLE))}."
            )
    return sources
