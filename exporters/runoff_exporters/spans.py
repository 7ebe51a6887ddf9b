"""Finished SDK spans: how to make one, and what a backend is shown of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from runoff_traces.format import vocabulary as v

SCOPE: Final = InstrumentationScope("runoff")
_SAMPLED: Final = TraceFlags(TraceFlags.SAMPLED)
_TOKENS: Final = ("gen_ai.usage.", "llm.token_count.", "llm.usage.", "ai.usage.")
_FIELDS: Final = (
    "name",
    "context",
    "parent",
    "resource",
    "attributes",
    "events",
    "links",
    "kind",
    "status",
    "start_time",
    "end_time",
    "instrumentation_scope",
)


def span_context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=_SAMPLED)


def status_of(error: str | None) -> Status:
    return Status() if error is None else Status(StatusCode.ERROR, error)


def is_ours(span: ReadableSpan) -> bool:
    scope = span.instrumentation_scope
    return scope is not None and scope.name == SCOPE.name


def changed(span: ReadableSpan, **fields: Any) -> ReadableSpan:
    """A copy with other values for some fields, as the SDK's spans cannot be edited."""
    for name in _FIELDS:
        if name not in fields:
            fields[name] = getattr(span, name)
    return ReadableSpan(**fields)


def for_backends(span: ReadableSpan) -> Sequence[ReadableSpan]:
    """The span as it may be sent, or nothing if the program sends it itself.

    Backends add up the tokens of every span, so only one span may show those of a request.
    """
    attributes = span.attributes or {}
    if v.SENT_BY_PROGRAM in attributes:
        return []
    if v.SHOWN_ELSEWHERE not in attributes:
        return [span]
    hidden = ("gen_ai.",) if is_ours(span) else _TOKENS
    return [changed(span, attributes=_prefixed(attributes, hidden))]


def _prefixed(attributes: Mapping[str, Any], hidden: tuple[str, ...]) -> dict[str, Any]:
    return {
        v.HIDDEN_PREFIX + name if name.startswith(hidden) else name: value
        for name, value in attributes.items()
    }
