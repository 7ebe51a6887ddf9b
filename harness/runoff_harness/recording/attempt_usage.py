"""Settle which model calls an attempt held, and say so on its span."""

import time
from typing import Any, Final

from opentelemetry.trace import SpanKind

from runoff_harness.recording.attempt_result import Result, messages
from runoff_harness.recording.failures import Failure
from runoff_harness.recording.library_spans import (
    is_open_model_call,
    is_other_model_call,
    reported_usage,
    shows_tokens,
)
from runoff_harness.recording.request_spans import (
    UnclaimedRequests,
    call_attributes,
    ending,
    write_calls,
)
from runoff_harness.recording.scope import Scope
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.recording.tracing import name_twins
from runoff_harness.usage.handle import AttemptHandle
from runoff_harness.usage.model_calls import ModelCall, priced, reported_calls, total, watched_calls
from runoff_traces.format import vocabulary as v
from runoff_traces.format.vocabulary import Outcome
from runoff_traces.usage.replies import Reply

# No server answers this fast, so a reply in so short a block was made before the block opened.
_TOO_FAST_NS: Final = 2_000_000


def claim_requests(
    attempt: Scope, task: TaskSpan, call: AttemptHandle, end_ns: int, alone: bool
) -> bool:
    """Give an attempt that made no request those that were made for it elsewhere.

    Returns whether its work was done before its block opened. Hold the recorder's lock.
    """
    if not (task.wraps or task.paid or task.sender.requests):
        return False
    replies = [reply for reply in call.reported.replies if not reply.shared]
    for reply in replies:
        if reply.id and task.paid.get(reply.id) == reply.usage.tokens:
            reply.terms["cached"] = True  # Another attempt of the task made this very request.
    holders = [
        unclaimed for unclaimed in (task.sender, task.outside) if unclaimed and unclaimed.requests
    ]
    if holders:
        begun_ns = attempt.start_ns - attempt.recorder.now_ns() + time.perf_counter_ns()
        for reply in replies:
            _take_request_of(reply, holders, call)
        if call.requests:
            return any(request.start_ns < begun_ns for request in call.requests)
        if alone and task.outside and not call.reported.replies:
            # A thread pool does not carry the block, but no other block could have asked.
            made = task.outside.take(lambda held: held.start_ns >= begun_ns, v.MAX_TOKENS)
            call.requests.extend(made)
    if (
        call.requests
        or attempt.children
        or not task.wraps
        or end_ns - attempt.start_ns > _TOO_FAST_NS
    ):
        return False
    if call.reported.replies:
        return any(reply.given is None for reply in replies)
    return bool(holders)


def _take_request_of(reply: Reply, holders: list[UnclaimedRequests], call: AttemptHandle) -> None:
    tokens = reply.usage.tokens
    for unclaimed in holders:
        found = unclaimed.take(lambda held: held.reply.id == reply.id, 1) if reply.id else []
        if not found and any(tokens):
            found = unclaimed.take(lambda held: held.usage.tokens == tokens, 1)
        if not found and reply.usage.cached:
            found = unclaimed.take(lambda held: held.usage.cached, 1)
        if found:
            call.requests.extend(found)
            return


def report_usage(
    attempt: Scope, result: Result, attributes: dict[str, Any], end_ns: int
) -> list[ModelCall]:
    """Add its one call to the attempt's attributes, or write a child span for each of several."""
    report = _report_watched if result.call.requests else _report_unwatched
    calls = report(attempt, result, attributes, end_ns)
    if children := attempt.children:
        is_told = not result.call.requests and v.INPUT_TOKENS in attributes
        name_twins(
            attributes,
            (c.span for c in children if c.repeated or (is_told and shows_tokens(c.span))),
        )
    return calls


def _report_watched(
    attempt: Scope, result: Result, attributes: dict[str, Any], end_ns: int
) -> list[ModelCall]:
    """Each request has times and an outcome of its own."""
    recorder, outcome, children = attempt.recorder, result.outcome, attempt.children
    others = reported_usage(children)
    calls = watched_calls(result.call, result.step.limits, recorder.writer.pricing, others)
    for child in children:
        if child.span.is_recording() and shows_tokens(child.span):  # A stream that is still open.
            for request in result.call.requests[child.first_request :]:
                request.span = child.span
    request = result.call.requests[0]
    is_alone = len(calls) == 1 and not any(map(is_other_model_call, children))
    if is_alone and (request.outcome is outcome or request.outcome is Outcome.SUCCESS):
        attributes |= messages(result) | call_attributes(calls[0], recorder.privacy)
        if request.outcome is not outcome:
            attributes[v.REQUEST_OUTCOME] = str(request.outcome)
        elif outcome is not Outcome.SUCCESS:
            attributes.update(ending(request) | attributes)
        return calls
    attributes[v.REQUESTS] = len(calls)
    write_calls(recorder, calls, attempt.span, end_ns, messages(result))
    return calls + [priced(recorder.writer.pricing, usage) for usage in others]


def _report_unwatched(
    attempt: Scope, result: Result, attributes: dict[str, Any], end_ns: int
) -> list[ModelCall]:
    """Several calls get no child each where a library has given them one."""
    recorder, call, failure = attempt.recorder, result.call, result.failure
    pricing = recorder.writer.pricing
    cut_short = failure is not None and failure.cut_short and not call.held_back
    rejected = call.held_back or (failure is not None and _was_rejected(failure))
    instrumented = reported_usage(attempt.children)
    calls = reported_calls(
        call,
        result.step.limits,
        pricing,
        cut_short=cut_short,
        rejected=rejected and not instrumented,
    )
    if len(calls) > 1 or any(shows_tokens(child.span) for child in attempt.children):
        attributes[v.SHOWN_ELSEWHERE] = True
    if len(calls) > 1:
        attributes |= total(calls).attributes()  # From which a lost child can be made up.
        if not (instrumented or any(map(is_open_model_call, attempt.children))):
            _write_untimed(attempt, calls, end_ns, messages(result))
        return calls
    attributes |= calls[0].attributes()
    if v.OPERATION in attributes:
        attributes |= messages(result)
    usage = calls[0].usage
    if usage.input_tokens is None and instrumented:
        return [priced(pricing, each) for each in instrumented]
    if not (failure or v.INPUT_TOKENS in attributes or usage.cost_usd is not None):
        recorder.unreported += 1
    return calls


def _was_rejected(failure: Failure) -> bool:
    return failure.status in v.REJECTED_STATUSES or failure.error_type == "ConnectionRefusedError"


def _write_untimed(
    attempt: Scope, calls: list[ModelCall], end_ns: int, of_last: dict[str, Any]
) -> None:
    """Only the whole attempt was timed, so the first child carries all of its duration."""
    start_ns = attempt.start_ns
    for call in calls:
        span = attempt.recorder.tracing.start(call.name, SpanKind.CLIENT, attempt.span, start_ns)
        span.end(call.attributes() | (of_last if call is calls[-1] else {}), end_ns)
        start_ns = end_ns
