"""One attempt at a step: a marker when it starts, and a span when it ends."""

from contextlib import suppress
from typing import Any, Final

from msgspec import Struct

from runoff_exporters.span_file import CLIENT, FinishedSpan
from runoff_harness.answers.keys import answer_hash, vote_key
from runoff_harness.recording.attempt_usage import (
    claim_requests,
    report_unwatched,
    report_watched,
)
from runoff_harness.recording.failures import CANCELLED, NO_SCORE, Failure
from runoff_harness.recording.instrumentation import taps
from runoff_harness.recording.library_spans import finish_word, models
from runoff_harness.recording.scope import Scope
from runoff_harness.recording.task_span import TaskSpan, as_text
from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_harness.usage.call import Call
from runoff_harness.usage.model_calls import ModelCall
from runoff_harness.usage.request import Request
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.format import vocabulary as v
from runoff_traces.format.markers import Marker
from runoff_traces.format.outputs import Output
from runoff_traces.format.vocabulary import CUT_OFF, FinishReason, Outcome, Role

LONGEST_ANSWER: Final = 200  # Characters on a span. The hash that votes covers the whole.
_VERBS: Final = {Role.GENERATION: "generate", Role.VERIFICATION: "verify"}
_GAVE_UP: Final = "the server gave up on the reply"
_ABORTED: Final = Failure(
    Outcome.FAILED, "AbortedReply", _GAVE_UP, _GAVE_UP, _GAVE_UP, retryable=True
)


class Step(Struct, frozen=True, gc=False):
    """What an attempt is an attempt at."""

    role: Role
    index: int
    candidate_id: str
    verifier: str | None = None
    limits: Limits = NO_LIMITS
    arm: str | None = None
    number: int | None = None  # The candidate's place within its arm, if that is not its index.


class Attempt(Scope):
    """Making one writes its marker, so make the call straight afterwards.

    Raises WriteError if the marker cannot be written; the call must then not be made.
    """

    answer: str | None = None  # Set it to give an answer whose text stays off the span.
    key: str | None = None  # Once it has ended: equal keys vote together.
    finish_reason: FinishReason | None = None
    failure: Failure | None = None
    end_ns = 0

    def __init__(self, task: TaskSpan, step: Step, number: int, queue_wait_ns: int = 0) -> None:
        taps.refresh()
        recorder = task.recorder
        name = f"{_VERBS[step.role]} {step.candidate_id}"
        super().__init__(recorder, name if number == 1 else f"{name} (attempt {number})", task)
        self.task, self.step, self._queue_wait_ns = task, step, queue_wait_ns
        self._verifies = step.role is Role.VERIFICATION
        candidate = step.index if step.number is None else step.number
        self.sender = self.call = Call(candidate, number, task.charged, step.arm)
        self.call.before_further_request = self._mark_request
        self.calls: list[ModelCall] = []
        marker = self._marker(step.limits, self.start_ns)
        with recorder.lock:
            if recorder.closed:
                raise InputError(f"{name} of task {task.task.id}: its recording has closed.")
            recorder.writer.mark(marker)
            recorder.open_attempts.add(self)
            task.attempts += 1
            self.load = len(recorder.open_attempts)
            self._ended_before = recorder.attempts.total() if task.outside else None
        # Wrapped code may make each call on another event loop.
        self._probe = recorder.lag.probe() if task.wraps else task.probe

    def stop_clock(self) -> None:
        """The call is over. Whatever is done with its result from here on is not timed."""
        self.end_ns = self.end_ns or self.recorder.now_ns()

    def aborted(self) -> Failure | None:
        """The failure to end with, if the server gave up on the reply that the code returned."""
        return _ABORTED if self.call.finish_reason is FinishReason.ERROR else None

    def end(self, failure: Failure | None, *, will_retry: bool = False) -> None:
        """Write the output and then the span. Only the first call counts. Raises WriteError."""
        self.stop_clock()
        recorder, call = self.recorder, self.call
        for request in call.requests:
            request.abandon()
            if failure and failure.outcome is Outcome.TIMEOUT:
                request.blame_timeout()
        answer = self.answer if call.answered is None else call.answered
        key = call.key
        if answer and not (key or failure):  # This may take a while, so it is outside the lock.
            key = vote_key(answer if call.answered is None else call.given_answer)
        with recorder.lock:
            if self not in recorder.open_attempts:
                return
            self.load = max(self.load, len(recorder.open_attempts))
            recorder.open_attempts.remove(self)
            self.span.ended = True
            call.before_further_request = None
            is_late = not call.requests and claim_requests(
                self, self.task, call, self.end_ns, alone=self._ran_alone()
            )
            outcome = self._conclude(failure, answer, key)
            if recorder.writer.keeps_outputs:
                self._write_output(outcome, answer)
            self._write_spans(outcome, will_retry, is_late)
            self.task.add_calls(self.calls)
            recorder.attempts[outcome] += 1
        if recorder.log.verbose or (self.failure and self.failure.error_type):
            self._log(outcome, will_retry)

    def abandon(self) -> None:
        self.end(CANCELLED)

    def _ran_alone(self) -> bool:
        """Whether no other attempt was open at its start or its end, and none ended between."""
        if self._ended_before is None or self.load > 1:
            return False
        return self._ended_before == self.recorder.attempts.total()

    def _marker(self, limits: Limits, start_ns: int, request: int = 1) -> Marker:
        step = self.step
        return Marker(
            trace_id=self.trace_id,
            span_id=self.span_id,
            start_ns=start_ns,
            task_id=self.task.task.id,
            candidate_index=step.index,
            role=step.role,
            candidate_id=None if step.candidate_id == str(step.index) else step.candidate_id,
            arm=step.arm,
            attempt=self.call.attempt,
            request=request,
            verifier=step.verifier,
            rescored=self.task.rescoring,
            requested_model=limits.model,
            max_input_tokens=limits.max_input_tokens,
            max_output_tokens=limits.max_output_tokens,
        )

    def _mark_request(self, request: Request) -> None:
        """So that a run that is killed shows each request that may have been paid for."""
        recorder = self.recorder
        marker = self._marker(request.limits, recorder.now_ns(), len(self.call.requests) + 1)
        # The writer remembers a failure, and refuses the next attempt.
        with recorder.lock, suppress(WriteError):
            if not recorder.closed:
                recorder.writer.mark(marker)

    def _conclude(self, failure: Failure | None, answer: str | None, key: str | None) -> Outcome:
        call = self.call
        if self.children and not call.finish_reason:
            call.finish(finish_word(self.children))
        self.finish_reason = call.finish_reason
        if self._verifies:
            if not failure and set(call.scores.values()) <= {None}:
                failure = NO_SCORE
        elif not failure and self.finish_reason is FinishReason.ERROR:
            failure = _ABORTED
        self.failure = failure
        self.answer = None if self.finish_reason in CUT_OFF else answer
        self.key = key if self.answer else None
        if call.scores:
            self._keep_scores_apart()
        if self._probe:
            lag_ns = self._probe.worst_ns(self.task.start_ns, self.end_ns)
            self.task.lag_ns = max(lag_ns, self.task.lag_ns or 0)
        return failure.outcome if failure else Outcome.SUCCESS

    def _keep_scores_apart(self) -> None:
        """One name never holds both generations' scores and a verifier's."""
        call, taken = self.call, self.recorder.generation_scores
        if not self._verifies:
            taken.update(call.scores)
        elif not taken.isdisjoint(call.scores):
            call.scores = {
                f"{name}.verifier" if name in taken else name: score
                for name, score in call.scores.items()
            }

    def _write_output(self, outcome: Outcome, given_answer: str | None) -> None:
        task, step, call, failure = self.task, self.step, self.call, self.failure
        output, prompt = call.kept, call.asked
        has_more = failure or call.reason_given or prompt is not None
        if outcome is Outcome.CANCELLED or (self._verifies and not has_more):
            return
        if output is None and not failure:
            output = call.given_answer if isinstance(call.given_answer, str) else given_answer
        if prompt is not None:
            asker = step.role, step.arm, step.verifier
            is_repeat = task.prompts.get(asker) == prompt
            task.prompts[asker] = prompt
            prompt = None if is_repeat else prompt
        question, task.question = task.question, None
        self.recorder.writer.output(
            Output(
                task.task.id,
                step.candidate_id,
                self.span_id,
                output=output,
                answer=self.answer or None,
                error=failure.message if failure else None,
                role=step.role,
                question=question,
                key=None if self.key == self.answer else self.key,
                arm=step.arm,
                finish_reason=self.finish_reason,
                verifier=step.verifier,
                reason=call.reason_given,
                prompt=prompt,
            )
        )

    def _write_spans(self, outcome: Outcome, will_retry: bool, is_late: bool) -> None:
        recorder, failure, call, limits = self.recorder, self.failure, self.call, self.step.limits
        attributes, events = self.added_by_others()
        if attributes:
            recorder.writer.pricing.meet(*models(attributes))
        self._describe_step(attributes, outcome)
        self._describe_result(attributes)
        if will_retry:
            attributes[v.WILL_RETRY] = True
        if call.requests:
            self.calls = report_watched(self, call, limits, outcome, attributes, self.end_ns)
        else:
            self.calls = report_unwatched(self, call, limits, failure, attributes, self.end_ns)
        if is_late or v.CACHED in attributes or (len(self.calls) > 1 and _has_copy(self.calls)):
            attributes[v.UNTIMED] = True
        recorder.writer.span(
            FinishedSpan(
                name=self.span.name,
                trace_id=self.trace_id,
                span_id=self.span_id,
                parent_id=None if self.task.rescoring else self.parent_id,
                start_ns=self.start_ns,
                end_ns=self.end_ns,
                attributes=attributes,
                kind=CLIENT,
                error=failure.summary if failure and failure.error_type else None,
                events=events,
            )
        )

    def _describe_step(self, attributes: dict[str, Any], outcome: Outcome) -> None:
        step, call = self.step, self.call
        attributes[v.TASK_ID] = self.task.task.id
        attributes[v.ROLE] = step.role
        attributes[v.CANDIDATE_INDEX] = step.index
        attributes[v.OUTCOME] = outcome
        if step.candidate_id != str(step.index):
            attributes[v.CANDIDATE_ID] = step.candidate_id
        if step.arm:
            attributes[v.ARM] = step.arm
        if self.load > 1:
            attributes[v.LOAD] = self.load
        if call.attempt > 1:
            attributes[v.ATTEMPT] = call.attempt
        if self._queue_wait_ns:
            attributes[v.QUEUE_WAIT_NS] = self._queue_wait_ns
        if self.task.rescoring:
            attributes[v.RESCORED] = True
        if self.recorder.synthetic:
            attributes[v.USAGE_PROVENANCE] = v.UsageProvenance.SYNTHETIC.value
        if self._verifies:
            verifier = step.verifier or next(iter(call.scores), v.DEFAULT_SCORE)
            if verifier != v.DEFAULT_SCORE:
                attributes[v.VERIFIER] = verifier

    def _describe_result(self, attributes: dict[str, Any]) -> None:
        call, privacy, failure = self.call, self.recorder.privacy, self.failure
        if self.finish_reason and self.finish_reason is not FinishReason.STOP:
            attributes[v.FINISH_REASON] = self.finish_reason
        if privacy.record_content and call.kept is not None:
            attributes[v.OUTPUT_TEXT] = privacy.redact(as_text(call.kept))
        if failure:
            details = {
                v.ERROR_TYPE: failure.error_type,
                v.HTTP_STATUS: failure.status,
                v.PASSING: failure.passing,
            }
            attributes |= {name: value for name, value in details.items() if value}
            return
        for name, score in call.scores.items():
            if score is not None:
                attributes[v.SCORE_PREFIX + name] = score
        if self.key and not self._verifies:
            attributes[v.ANSWER_HASH] = answer_hash(self.key)
            if call.answered and privacy.keeps_answers and not call.private:
                attributes[v.ANSWER_TEXT] = privacy.redact(call.answered)[:LONGEST_ANSWER]

    def _log(self, outcome: Outcome, will_retry: bool) -> None:
        log, failure = self.recorder.log, self.failure
        fields = {"task": self.task.task.id, "call": self.span.name}
        ids = {"trace_id": self.trace_id, "span_id": self.span_id}
        if failure and failure.error_type and not self.recorder.synthetic:
            event = "call failed, will retry" if will_retry else "call failed"
            log.warning(event, failure.error_type, **fields, error=failure.summary, **ids)
        elif log.verbose:
            duration_ms = (self.end_ns - self.start_ns) / 1e6
            log.debug("call ended", **fields, outcome=outcome.value, duration_ms=duration_ms, **ids)


def _has_copy(calls: list[ModelCall]) -> bool:
    return any(call.usage.cached for call in calls)
