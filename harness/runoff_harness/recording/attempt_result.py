"""How an attempt ended, and how its span, its line of output and the log each put that."""

from typing import Any

from msgspec import Struct

from runoff_exporters import genai
from runoff_exporters.line_file import as_text
from runoff_harness.answers.keys import answer_hash
from runoff_harness.recording.failures import Failure
from runoff_harness.recording.step import Step
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.format import vocabulary as v
from runoff_traces.format.outputs import Output
from runoff_traces.format.vocabulary import FinishReason, Outcome


class Result(Struct, frozen=True, kw_only=True):
    """All that is known of an attempt once it has ended, but for its usage."""

    task: TaskSpan
    step: Step
    call: AttemptHandle
    failure: Failure | None
    will_retry: bool
    finish_reason: FinishReason | None
    given_answer: str | None  # Also where the reply was cut off, so that it is no answer.
    answer: str | None
    key: str | None
    load: int
    queue_wait_ns: int

    @property
    def outcome(self) -> Outcome:
        return self.failure.outcome if self.failure else Outcome.SUCCESS

    @property
    def error(self) -> str | None:
        """A deliberate cancellation is no error."""
        return self.failure.summary if self.failure and self.failure.error_type else None


def step_attributes(result: Result) -> dict[str, Any]:
    """Which attempt it was, and under what conditions it ran."""
    task, step, call = result.task, result.step, result.call
    attributes: dict[str, Any] = {
        v.TASK_ID: task.task.id,
        v.ROLE: step.role.value,
        v.CANDIDATE_INDEX: step.index,
        v.OUTCOME: result.outcome.value,
    }
    if step.own_id:
        attributes[v.CANDIDATE_ID] = step.own_id
    if step.arm:
        attributes[v.ARM] = step.arm
    if result.load > 1:
        attributes[v.LOAD] = result.load
    if call.attempt > 1:
        attributes[v.ATTEMPT] = call.attempt
    if result.will_retry:
        attributes[v.WILL_RETRY] = True
    if result.queue_wait_ns:
        attributes[v.QUEUE_WAIT_NS] = result.queue_wait_ns
    if task.rescoring:
        attributes[v.RESCORED] = True
    if task.recorder.synthetic:
        attributes[v.USAGE_PROVENANCE] = v.UsageProvenance.SYNTHETIC.value
    if step.verifies:
        verifier = step.verifier or next(iter(call.scores), v.DEFAULT_SCORE)
        if verifier != v.DEFAULT_SCORE:
            attributes[v.VERIFIER] = verifier
    return attributes


def outcome_attributes(result: Result) -> dict[str, Any]:
    """Why it failed, or else its answer and scores."""
    call, failure, privacy = result.call, result.failure, result.task.recorder.privacy
    attributes: dict[str, Any] = {}
    if result.finish_reason and result.finish_reason is not FinishReason.STOP:
        attributes[v.FINISH_REASON] = result.finish_reason.value
    if privacy.record_content and call.kept is not None:
        attributes[v.OUTPUT_TEXT] = as_text(call.kept)
    if failure:
        details = {
            v.ERROR_TYPE: failure.error_type,
            v.HTTP_STATUS: failure.status,
            v.PASSING: failure.passing,
        }
        return attributes | {name: value for name, value in details.items() if value}
    for name, score in call.scores.items():
        if score is not None:
            attributes[v.SCORE_PREFIX + name] = score
    if result.key and not result.step.verifies:
        attributes[v.ANSWER_HASH] = answer_hash(result.key)
        if call.answered and privacy.keeps_answers and not call.private:
            attributes[v.ANSWER_TEXT] = call.answered
    return attributes


def messages(result: Result) -> dict[str, Any]:
    """Its prompt and output, for a request whose own were not seen."""
    task, call = result.task, result.call
    if not task.recorder.privacy.record_content:
        return {}
    prompt, output = call.asked, call.kept
    if prompt is None and not result.step.verifies:
        prompt = task.task.input
    if output is None and not call.private:
        output = call.reason_given or call.answered or None
    return genai.messages(prompt, output, result.finish_reason)


def output_line(result: Result, span_id: str) -> Output | None:
    """Its line of the private file, less what the task's earlier lines hold. None for no line."""
    task, step, call, failure = result.task, result.step, result.call, result.failure
    output, prompt = call.kept, call.asked
    has_more = failure or call.reason_given or prompt is not None
    if result.outcome is Outcome.CANCELLED or (step.verifies and not has_more):
        return None
    if output is None and not failure:
        output = call.given_answer if isinstance(call.given_answer, str) else result.given_answer
    if prompt is not None:
        asker = step.role, step.arm, step.verifier
        is_repeat = task.prompts.get(asker) == prompt
        task.prompts[asker] = prompt
        prompt = None if is_repeat else prompt
    question, task.question = task.question, None
    return Output(
        task.task.id,
        step.candidate_id,
        span_id,
        output=output,
        answer=result.answer or None,
        error=failure.message if failure else None,
        role=step.role,
        question=question,
        key=None if result.key == result.answer else result.key,
        arm=step.arm,
        finish_reason=result.finish_reason,
        verifier=step.verifier,
        reason=call.reason_given,
        prompt=prompt,
    )
