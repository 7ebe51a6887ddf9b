"""One of our open spans, and what the code inside it sees.

Our own span is never OpenTelemetry's current one. If it were, it would be the parent of the
program's spans, and would override the program's sampler.
"""

from dataclasses import dataclass
from typing import Any, Final

from opentelemetry import context as otel
from opentelemetry import trace
from opentelemetry.sdk.trace import Span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from runoff_harness.recording.providers import LENT
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.tracing import OpenSpan
from runoff_harness.usage.request import Sender

_SCOPE: Final = otel.create_key("runoff-scope")
_PROPAGATOR: Final = TraceContextTextMapPropagator()


class Scope:
    """An open span of ours. Put the running code inside it with `enter`."""

    sender: Sender  # It holds the requests that the code inside makes.
    _outer: otel.Context | None = None
    _stand_in: "_StandIn | None" = None
    _is_left = False  # A context that could not be detached still names it.

    def __init__(self, recorder: Recorder, span: OpenSpan, parent: "Scope | None") -> None:
        self.recorder, self.span, self.parent = recorder, span, parent
        self.start_ns: int = span.own.start_time or 0
        self.trace_id = f"{span.own.context.trace_id:032x}"
        self.span_id = f"{span.own.context.span_id:016x}"
        self.children: list[Child] = []  # Other libraries' spans inside this one.
        self.taken_ids: set[int] = parent.taken_ids if parent else set()  # Theirs, in this trace.

    def enter(self) -> None:
        self._outer = otel.get_current()
        inner = otel.set_value(_SCOPE, self, self._outer)
        if self.span.joined is not None:
            inner = trace.set_span_in_context(self.span.joined, inner)
        elif not program_is_tracing():
            self._stand_in = _StandIn(self)
            inner = trace.set_span_in_context(self._stand_in, inner)
        self._entered: otel.Context | None = inner
        self._token = otel.attach(inner)

    def leave(self) -> None:
        """Stop being current, even from another asynchronous task or out of order."""
        if self._outer is None or self._entered is None:
            return
        inner, self._entered = self._entered, None
        current = otel.get_current()
        try:
            if current.get(_SCOPE) is self:
                # `otel.detach` would log an error for a token from another task, and not tell us.
                self._token.var.reset(self._token)
                if current is inner:
                    return
        except ValueError:
            pass
        self._is_left = True

    def added_by_others(self) -> dict[str, Any]:
        """The attributes that the code inside set on a current span that stood for ours."""
        stand_in, self._stand_in = self._stand_in, None
        added = getattr(stand_in or self.span.joined, "attributes", None) or {}
        return {name: value for name, value in added.items() if not name.startswith("runoff.")}


class _StandIn(trace.NonRecordingSpan):
    """The current span in a program that has none. It has no ids, so it is nobody's parent."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(trace.INVALID_SPAN_CONTEXT)
        self._span, self._now_ns = scope.span, scope.recorder.now_ns
        self.attributes: dict[str, Any] = {}

    def is_recording(self) -> bool:
        return not self._span.ended

    def set_attribute(self, key: str, value: Any) -> None:
        if isinstance(key, str) and value is not None:
            self.attributes[key] = value

    def set_attributes(self, attributes: Any) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if self.is_recording():
            self._span.own.add_event(name, attributes, timestamp or self._now_ns())

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        if self.is_recording():
            when_ns = timestamp or self._now_ns()
            self._span.own.record_exception(exception, attributes, when_ns, escaped)


@dataclass(slots=True)
class Child:
    """A library's span, with the ids that it has in our file."""

    span: Span
    span_id: int
    parent: "Child | None"  # None where it is directly inside its scope.
    scope: Scope
    first_request: int  # How many requests its scope had made when it began.
    repeated: bool = False  # It reports a request that we saw ourselves.
    holds_usage: bool = False  # A span inside it reports tokens.


def program_is_tracing() -> bool:
    """Whether the program has set a tracer provider, or has a span of its own open here."""
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return True
    span = trace.get_current_span()
    return span.get_span_context().is_valid and getattr(span, "resource", None) is not LENT


def current_scope(context: otel.Context | None = None) -> Scope | None:
    scope: Scope | None = otel.get_value(_SCOPE, context)  # type: ignore[assignment]
    while scope is not None and scope._is_left:
        scope = otel.get_value(_SCOPE, scope._outer)  # type: ignore[assignment]
    return scope


def trace_headers() -> dict[str, str]:
    """W3C headers that make a server's spans children of the innermost open span of ours."""
    headers: dict[str, str] = {}
    if scope := current_scope():
        span = scope.span.joined or scope.span.own
        _PROPAGATOR.inject(headers, trace.set_span_in_context(span))
    return headers
