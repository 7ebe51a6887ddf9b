"""One attempt at a step: a marker when it starts, and a span when it ends."""

from contextlib import suppress
from typing import Final

from opentelemetry.trace import SpanKind

from runoff_harness.answers.keys import vote_key
from runoff_harness.recording import attempt_result
from runoff_harness.recording.attempt_result import Result
from runoff_harness.recording.attempt_usage import claim_requests, report_usage
from runoff_harness.recording.failures import CANCELLED, NO_SCORE, Failure
from runoff_harness.recording.library_spans import finish_word, models
from runoff_harness.recording.scope import Scope
from runoff_harness.recording.step import Step
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.handle import AttemptHandle
from runoff_harness.usage.model_calls import ModelCall
from runoff_harness.usage.request import Request
from runoff_harness.usage.wire.taps import taps
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.format import vocabulary as v
from runoff_traces.format.markers import Marker
from runoff_traces.format.vocabulary import CUT_OFF, FinishReason, Outcome

_GAVE_UP: Final = "the server gave up on the reply"
_ABORTED: Final = Failure(
    Outcome.FAILED, "AbortedReply", _GAVE_UP, _GAVE_UP, _GAVE_UP, retryable=True
)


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
        name, parent = step.span_name(number), None if task.rescoring else task.span
        span = recorder.tracing.start(name, SpanKind.CLIENT, parent, recorder.now_ns())
        super().__init__(recorder, span, task)
        self.task, self.step, self._queue_wait_ns = task, step, queue_wait_ns
        candidate = step.index if step.number is None else step.number
        self.sender = self.call = AttemptHandle(candidate, number, task.shared_replies, step.arm)
        self.call.before_further_request = self._mark_request
        self.call.keeps_content = recorder.privacy.record_content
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
        self._end_requests(failure)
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
            result = self._conclude(failure, will_retry, answer, key)
            self._note_lag()
            self._write_output(result)
            self._end_span(result, is_late)
            self.task.add_calls(self.calls)
            recorder.attempts[result.outcome] += 1
        self._log(result)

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
            candidate_id=step.own_id,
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

    def _end_requests(self, failure: Failure | None) -> None:
        for request in self.call.requests:
            request.abandon()
            if failure and failure.outcome is Outcome.TIMEOUT:
                request.blame_timeout()

    def _conclude(
        self, failure: Failure | None, will_retry: bool, answer: str | None, key: str | None
    ) -> Result:
        call = self.call
        if self.children and not call.finish_reason:
            call.finish(finish_word(self.children))
        self.finish_reason = call.finish_reason
        if self.step.verifies:
            if not failure and set(call.scores.values()) <= {None}:
                failure = NO_SCORE
        elif not failure and self.finish_reason is FinishReason.ERROR:
            failure = _ABORTED
        self.failure = failure
        self.answer = None if self.finish_reason in CUT_OFF else answer
        self.key = key if self.answer else None
        if call.scores:
            self._keep_scores_apart()
        return Result(
            task=self.task,
            step=self.step,
            call=call,
            failure=failure,
            will_retry=will_retry,
            finish_reason=self.finish_reason,
            given_answer=answer,
            answer=self.answer,
            key=self.key,
            load=self.load,
            queue_wait_ns=self._queue_wait_ns,
        )

    def _keep_scores_apart(self) -> None:
        """One name never holds both generations' scores and a verifier's."""
        call, taken = self.call, self.recorder.generation_scores
        if not self.step.verifies:
            taken.update(call.scores)
        elif not taken.isdisjoint(call.scores):
            call.scores = {
                f"{name}.verifier" if name in taken else name: score
                for name, score in call.scores.items()
            }

    def _note_lag(self) -> None:
        if self._probe:
            lag_ns = self._probe.worst_ns(self.task.start_ns, self.end_ns)
            self.task.lag_ns = max(lag_ns, self.task.lag_ns or 0)

    def _write_output(self, result: Result) -> None:
        writer = self.recorder.writer
        if writer.keeps_outputs and (line := attempt_result.output_line(result, self.span_id)):
            writer.output(line)

    def _end_span(self, result: Result, is_late: bool) -> None:
        added = self.added_by_others()
        attributes = added | attempt_result.step_attributes(result)
        attributes |= attempt_result.outcome_attributes(result)
        self.calls = report_usage(self, result, attributes, self.end_ns)
        if added:  # Only now has the pricing heard where the requests went.
            self.recorder.writer.pricing.note_model(*models(added))
        if is_late or v.CACHED in attributes or any(call.usage.cached for call in self.calls):
            attributes[v.UNTIMED] = True
        self.span.end(attributes, self.end_ns, result.error)

    def _log(self, result: Result) -> None:
        log, failure = self.recorder.log, result.failure
        fields = {"task": self.task.task.id, "call": self.span.name}
        ids = {"trace_id": self.trace_id, "span_id": self.span_id}
        if failure and result.error and not self.recorder.synthetic:
            event = "call failed, will retry" if result.will_retry else "call failed"
            log.warning(event, failure.error_type, **fields, error=result.error, **ids)
        elif log.verbose:
            outcome, duration_ms = result.outcome.value, (self.end_ns - self.start_ns) / 1e6
            log.debug("call ended", **fields, outcome=outcome, duration_ms=duration_ms, **ids)
