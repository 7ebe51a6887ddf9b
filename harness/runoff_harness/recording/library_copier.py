"""Copy the spans that instrumented libraries open inside our blocks into the run's file."""

from functools import cache
from typing import Final

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from runoff_exporters.spans import changed, is_ours, span_context
from runoff_harness.recording.library_spans import (
    is_about_a_model,
    models,
    reply_id,
    shows_tokens,
    usage_of,
)
from runoff_harness.recording.providers import LENT, SystemIds, private_provider
from runoff_harness.recording.scope import Child, current_scope
from runoff_harness.usage.request import Request
from runoff_traces.format import vocabulary as v
from runoff_traces.usage.counts import Usage


class _Copier(SpanProcessor):
    """It changes nothing of a span. The copy is in the task's trace, under the open block."""

    def __init__(self) -> None:
        self._open: dict[int, Child] = {}  # By the identity of the span's context.

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        parent = self._open.get(id(span.parent))
        scope = current_scope(parent_context) or current_scope() or (parent and parent.scope)
        if not scope or is_ours(span):
            return
        span_id = span.context.span_id
        if span_id in scope.taken_ids:  # The SDK's ids repeat once the program seeds `random`.
            span_id = SystemIds().generate_span_id()
        scope.taken_ids.add(span_id)
        if parent and parent.scope is not scope:
            parent = None
        child = Child(span, span_id, parent, scope, len(scope.sender.requests))
        self._open[id(span.context)] = child
        scope.children.append(child)

    def on_end(self, span: ReadableSpan) -> None:
        if (child := self._open.pop(id(span.context), None)) and not child.scope.recorder.closed:
            if is_about_a_model(span):
                _match_requests(child)
            if child.parent and (child.holds_usage or usage_of(span)):
                child.parent.holds_usage = True
            child.scope.recorder.tracing.processor.on_end(_copy(child))


COPIER: Final = _Copier()


@cache
def lent_provider() -> TracerProvider:
    """For libraries in a program that has no provider."""
    return private_provider(LENT, COPIER)


def _match_requests(child: Child) -> None:
    """Settle whether the requests that we saw while it was open account for what it reports.

    If one of them had usage that only the library could read, the request is given it.
    """
    requests, usage = child.scope.sender.requests, usage_of(child.span)
    its_id = reply_id(child.span)
    same = [request for request in requests if its_id and request.reply.id == its_id]
    if not (during := same[-1:] or requests[child.first_request :]):
        return
    answered = [r for r in during if (r.status or 300) < 300 or r.usage.cached]
    if usage and len(answered) == 1 and answered[0].outcome is v.Outcome.SUCCESS:
        answered[0].fill_in(usage)
    child.repeated = usage is None or bool(same) or _may_add_up_to(usage, answered)
    if shows_tokens(child.span):
        for request in answered:
            request.span = child.span


def _may_add_up_to(usage: Usage, requests: list[Request]) -> bool:
    if any(request.usage.cached or not request.usage.known for request in requests):
        return True
    return usage.tokens[1] <= sum(request.usage.tokens[1] for request in requests)


def _copy(child: Child) -> ReadableSpan:
    span, recorder, block = child.span, child.scope.recorder, child.scope.span.own.context
    given = span.attributes or {}
    attributes = {name: value for name, value in given.items() if not name.startswith("runoff.")}
    if child.repeated:
        attributes[v.USAGE_REPEATED] = True
    else:
        recorder.writer.pricing.note_model(*models(attributes))
    if span.resource is not LENT:
        attributes[v.SENT_BY_PROGRAM] = True
    elif child.holds_usage and usage_of(span):
        attributes[v.SHOWN_ELSEWHERE] = True
    return changed(
        span,
        context=span_context(block.trace_id, child.span_id),
        parent=span_context(block.trace_id, child.parent.span_id) if child.parent else block,
        resource=recorder.tracing.resource,
        attributes=attributes,
        links=(),
    )
