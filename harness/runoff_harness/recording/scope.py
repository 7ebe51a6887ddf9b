"""One of our open spans, and how it becomes current for the code inside it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

from opentelemetry import context as otel
from opentelemetry import trace

from runoff_exporters.span_file import Event
from runoff_harness.recording.open_span import OpenSpan
from runoff_harness.recording.recorder import Recorder
from runoff_harness.redaction import Privacy
from runoff_harness.usage.request import Sender

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import Span

_SCOPE: Final = otel.create_key("runoff-scope")
[_CURRENT_SPAN] = trace.set_span_in_context(trace.INVALID_SPAN, otel.Context())  # Its one key.


class Scope:
    """An open span of ours. Make it current with `enter`."""

    sender: Sender  # It holds the requests that the code inside makes.
    _outer: otel.Context | None = None

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        parent: "Scope | None",
        remote: tuple[str, str] | None = None,
    ) -> None:
        """`remote` is the trace id and span id, in hex, of a parent in another process."""
        self.recorder, self.parent = recorder, parent
        self.span_id: str = recorder.ids.getrandbits(64).to_bytes(8).hex()
        self.trace_id: str
        self.parent_id: str | None
        if parent:
            self.trace_id, self.parent_id = parent.trace_id, parent.span_id
        elif remote:
            self.trace_id, self.parent_id = remote
        else:
            self.trace_id, self.parent_id = recorder.ids.randbytes(16).hex(), None
        self.children: list[Child] = []  # Other libraries' spans inside this one.
        self.taken_ids: set[str] = parent.taken_ids if parent else set()  # Theirs, in this trace.
        self.span = OpenSpan(name, self.trace_id, self.span_id)
        self.start_ns = recorder.now_ns()

    def enter(self) -> None:
        self._outer = outer = otel.get_current()
        inner = otel.Context({**outer, _SCOPE: self, _CURRENT_SPAN: self.span})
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
        # Whoever opened a stream still holds our context, so it now stands for the outer one.
        self.span.stands_for = trace.get_current_span(self._outer)

    def added_by_others(self) -> tuple[dict[str, Any], list[Event]]:
        """What may be exported of the attributes and events that other code put on the span."""
        privacy, span = self.recorder.privacy, self.span
        if not (span.attributes or span.events):
            return {}, []
        kept = privacy.exportable(dict(span.attributes), ours=True)
        return kept, exportable_events(span.events, privacy)


@dataclass(slots=True)
class Child:
    """A library's span, with the ids that it has in our file."""

    span: "Span"
    span_id: str
    parent_id: str
    scope: Scope
    first_request: int  # How many requests its scope had made when it began.
    repeated: bool = False  # It reports a request that we saw ourselves.


def exportable_events(events: Iterable[Event], privacy: Privacy) -> list[Event]:
    """Events carry messages and stack traces, so they count as content."""
    if not privacy.record_content:
        return []
    return [
        Event(privacy.redact(event.name), event.time_ns, privacy.redact_value(event.attributes))
        for event in events
    ]


def current_scope(context: otel.Context | None = None) -> Scope | None:
    scope: Scope | None = otel.get_value(_SCOPE, context)  # type: ignore[assignment]
    while scope is not None and scope.span.stands_for is not None:
        scope = otel.get_value(_SCOPE, scope._outer)  # type: ignore[assignment]
    return scope
