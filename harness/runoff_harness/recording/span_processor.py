"""The processor that every span of a recording goes through: redact, write, and pass on."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanProcessor

from runoff_exporters.spans import changed, for_backends, is_ours, status_of
from runoff_harness.recording.writer import Writer
from runoff_harness.redaction import Privacy
from runoff_traces.base.errors import WriteError
from runoff_traces.base.log import Log

_LONGEST_NAME: Final = 100


class RecordingProcessor(SpanProcessor):
    """It is synchronous: once a span has ended, it is in the file."""

    def __init__(self, writer: Writer, privacy: Privacy, log: Log) -> None:
        self._writer, self._privacy, self._log = writer, privacy, log
        self._others = writer.listeners.span_processors

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self._tell_others("on_start", span, parent_context)

    def _on_ending(self, span: Span) -> None:
        self._tell_others("_on_ending", span)

    def on_end(self, span: ReadableSpan) -> None:
        span = redacted(span, self._privacy)
        with suppress(WriteError):  # The writer remembers it, and refuses the next call.
            self._writer.span(span)
        if self._others:
            for shown in for_backends(span):
                self._tell_others("on_end", shown)

    def force_flush(self, timeout_millis: int = 3000) -> bool:
        """The SDK's processors overrun their time limit where an endpoint is down."""
        if not self._others:
            return True
        flushing = threading.Thread(
            target=self._tell_others, args=("force_flush", timeout_millis), daemon=True
        )
        flushing.start()
        flushing.join(timeout_millis / 1000)
        return not flushing.is_alive()

    def _tell_others(self, method: str, *args: Any) -> None:
        """A fault in one of the program's processors fails no call, and loses no span."""
        for processor in self._others:
            told: Callable[..., object] | None = getattr(processor, method, None)
            try:
                if told:
                    told(*args)
            except Exception as error:
                place = f"{type(processor).__name__}.{method}"
                self._log.warning("a span processor failed", at=place, error=type(error).__name__)


def redacted(span: ReadableSpan, privacy: Privacy) -> ReadableSpan:
    """Events, and a library's error messages, carry text and stack traces: they are content."""
    ours = is_ours(span)
    fields: dict[str, Any] = {"events": []}
    fields["attributes"] = privacy.exportable(span.attributes or {}, ours=ours)
    if privacy.record_content:
        fields["events"] = [
            Event(privacy.redact(e.name), privacy.redact_value(e.attributes or {}), e.timestamp)
            for e in span.events
        ]
    if not ours:
        message = privacy.redact(span.status.description or "") if privacy.record_content else ""
        fields["name"] = privacy.redact(span.name)[:_LONGEST_NAME]
        fields["status"] = status_of(None if span.status.is_ok else message)
    return changed(span, **fields)
