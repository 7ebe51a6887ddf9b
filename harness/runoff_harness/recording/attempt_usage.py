"""Settle which model calls an attempt held, and say so on its span."""

import time
from typing import Any, Final

from runoff_exporters.span_file import CLIENT, FinishedSpan
from runoff_harness.recording.failures import Failure
from runoff_harness.recording.library_spans import (
    is_open_model_call,
    is_other_model_call,
    reported_usage,
)
from runoff_harness.recording.request_spans import UnclaimedRequests, ending, write_calls
from runoff_harness.recording.scope import Scope
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.call import Call
from runoff_harness.usage.model_calls import ModelCall, priced, reported_calls, total, watched_calls
from runoff_traces.format import vocabulary as v
from runoff_traces.format.vocabulary import Outcome
from runoff_traces.usage.replies import Reply

# No server answers this fast, so a reply in so short a block was made before the block opened.
_TOO_FAST_NS: Final = 2_000_000


def claim_requests(attempt: Scope, task: TaskSpan, call: Call, end_ns: int, alone: bool) -> bool:
    """Give an attempt that made no request those that were made for it elsewhere.

    Returns whether its work was done before its block opened. Hold the recorder's lock.
    """
    if not (task.wraps or task.paid or task.sender.requests):
        return False
    replies = [reply for reply in call.meter.replies if not reply.shared]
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
        if alone and task.outside and not call.meter.replies:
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
    if call.meter.replies:
        return any(reply.given is None for reply in replies)
    return bool(holders)


def _take_request_of(reply: Reply, holders: list[UnclaimedRequests], call: Call) -> None:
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


def report_watched(
    attempt: Scope,
    call: Call,
    planned: Limits,
    outcome: Outcome,
    attributes: dict[str, Any],
    end_ns: int,
) -> list[ModelCall]:
    """One request goes on the attempt's span. Several get a child each, with their own times."""
    pricing = attempt.recorder.writer.pricing
    others = reported_usage(attempt.children) if attempt.children else []
    calls = watched_calls(call, planned, pricing, others)
    request = call.requests[0]
    is_alone = len(calls) == 1 and not any(map(is_other_model_call, attempt.children))
    if is_alone and (request.outcome is outcome or request.outcome is Outcome.SUCCESS):
        attributes |= calls[0].attributes()
        if request.outcome is not outcome:
            attributes[v.REQUEST_OUTCOME] = request.outcome
        elif outcome is not Outcome.SUCCESS:
            attributes.update(ending(request) | attributes)
        return calls
    attributes[v.REQUESTS] = len(calls)
    write_calls(attempt.recorder, calls, attempt.trace_id, attempt.span_id, end_ns)
    return calls + [priced(pricing, usage) for usage in others]


def report_unwatched(
    attempt: Scope,
    call: Call,
    planned: Limits,
    failure: Failure | None,
    attributes: dict[str, Any],
    end_ns: int,
) -> list[ModelCall]:
    """One call goes on the attempt's span. Several get a child each, unless they have them."""
    recorder = attempt.recorder
    pricing = recorder.writer.pricing
    cut_short = failure is not None and failure.cut_short and not call.held_back
    rejected = call.held_back or (failure is not None and _was_rejected(failure))
    instrumented = reported_usage(attempt.children) if attempt.children else []
    calls = reported_calls(
        call, planned, pricing, cut_short=cut_short, rejected=rejected and not instrumented
    )
    if len(calls) > 1:
        attributes |= total(calls).attributes()  # From which a lost child can be made up.
        if not (instrumented or any(map(is_open_model_call, attempt.children))):
            _write_untimed(attempt, calls, end_ns)
        return calls
    attributes |= calls[0].attributes()
    usage = calls[0].usage
    if usage.input_tokens is None and instrumented:
        return [priced(pricing, each) for each in instrumented]
    if not (failure or v.INPUT_TOKENS in attributes or usage.cost_usd is not None):
        recorder.unreported += 1
    return calls


def _was_rejected(failure: Failure) -> bool:
    return failure.status in v.REJECTED_STATUSES or failure.error_type == "ConnectionRefusedError"


def _write_untimed(attempt: Scope, calls: list[ModelCall], end_ns: int) -> None:
    """Only the whole attempt was timed, so the first child carries all of its duration."""
    recorder, start_ns = attempt.recorder, attempt.start_ns
    for call in calls:
        span_id = recorder.ids.randbytes(8).hex()
        recorder.writer.span(
            FinishedSpan(
                call.name,
                attempt.trace_id,
                span_id,
                attempt.span_id,
                start_ns,
                end_ns,
                call.attributes(),
                CLIENT,
            )
        )
        start_ns = end_ns
