"""Where a recording's spans begin and end: in its own provider, and in one that it has joined."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind

from runoff_exporters.jitter import own_jitter
from runoff_exporters.spans import SCOPE, for_backends, status_of
from runoff_harness.recording.providers import LENT, joined_tracer, private_provider
from runoff_harness.recording.span_processor import RecordingProcessor, redacted
from runoff_harness.recording.writer import Writer
from runoff_harness.redaction import Privacy
from runoff_traces.base.log import Log
from runoff_traces.format import vocabulary as v


class OpenSpan:
    """One of our spans, and its twin in the program's provider if that was joined.

    The two have their own ids, as the program's sampler must not decide what the run holds.
    """

    ended = False

    def __init__(self, own: Span, joined: trace.Span | None, privacy: Privacy) -> None:
        self.own, self.joined, self._privacy = own, joined, privacy
        self.name = own.name

    def end(self, attributes: dict[str, Any], end_ns: int, error: str | None = None) -> None:
        own, joined = self.own, self.joined
        own.set_attributes(attributes)
        if error is not None:
            own.set_status(status_of(error))
        if joined is None or not joined.is_recording():
            own.end(end_ns)
            return
        [shown] = for_backends(redacted(own, self._privacy))
        if joined.get_span_context().trace_flags.sampled:
            name_twins(attributes, [joined])
            if v.OPERATION in attributes:
                attributes[v.SHOWN_ELSEWHERE] = True
            own.set_attributes(attributes)
        own.end(end_ns)
        _end_as(joined, shown, end_ns)


class Tracing:
    """Starts the spans of one recorder."""

    def __init__(self, writer: Writer, privacy: Privacy, log: Log) -> None:
        self.resource, self._privacy = writer.resource, privacy
        self.processor = RecordingProcessor(writer, privacy, log)
        provider = writer.listeners.tracer_provider
        self._joined = None if provider is None else joined_tracer(provider)
        self._held = ExitStack()
        if writer.listeners.span_processors or self._joined:
            self._held.enter_context(own_jitter())
        if writer.keeps_spans or writer.listeners.span_processors:
            self._tracer = private_provider(self.resource, self.processor).get_tracer(SCOPE.name)
        else:
            self._tracer = _unrecorded_tracer()

    def start(
        self,
        name: str,
        kind: SpanKind,
        parent: OpenSpan | SpanContext | None,
        start_ns: int,
    ) -> OpenSpan:
        """A parent that is only a context is in another process. Without one, a trace begins.

        It then links to the program's current span, or to its twin, which is that span's child.
        """
        above: trace.Span
        if isinstance(parent, OpenSpan):
            above, above_joined = parent.own, parent.joined
        elif parent is not None and parent.is_valid:
            above = above_joined = NonRecordingSpan(parent)
        else:
            above, above_joined = trace.INVALID_SPAN, trace.get_current_span()
        joined = None
        if self._joined and above_joined is not None:
            within = trace.set_span_in_context(above_joined)
            joined = self._joined.start_span(name, within, kind, start_time=start_ns)
        links = []
        if not isinstance(parent, OpenSpan):
            linked = (joined or trace.get_current_span()).get_span_context()
            links = [Link(linked)] if linked.is_valid else []
        within = trace.set_span_in_context(above)
        own = self._tracer.start_span(name, within, kind, links=links, start_time=start_ns)
        assert isinstance(own, Span)
        return OpenSpan(own, joined, self._privacy)

    def unrecorded(self, name: str) -> OpenSpan:
        """A span that is never exported, for work that only needs to look like a task."""
        own = _unrecorded_tracer().start_span(name, Context())
        assert isinstance(own, Span)
        return OpenSpan(own, None, self._privacy)

    def close(self) -> None:
        """The program's processors are flushed, but they are its own to shut down."""
        with self._held:
            self.processor.force_flush()


def name_twins(attributes: dict[str, Any], spans: Iterable[Any]) -> None:
    """Note the program's spans of the same work, so that a reader of both counts it once.

    A span of the provider that we lent is in our own trace, where its parent settles that.
    """
    ids = attributes.get(v.ALSO_SENT_AS, "").split()
    for span in spans:
        if getattr(span, "resource", None) is not LENT:
            context = span.get_span_context()
            ids.append(f"{context.trace_id:032x}-{context.span_id:016x}")
    if ids:
        attributes[v.ALSO_SENT_AS] = " ".join(dict.fromkeys(ids))


@cache
def _unrecorded_tracer() -> trace.Tracer:
    """Shared, as each provider leaves a hook behind and `answer` would make one a request."""
    return private_provider(Resource({}), SpanProcessor()).get_tracer(SCOPE.name)


def _end_as(joined: trace.Span, shown: ReadableSpan, end_ns: int) -> None:
    joined.set_attributes(dict(shown.attributes or {}))
    if (run_id := shown.resource.attributes.get(v.RUN_ID)) is not None:
        joined.set_attribute(v.RUN_ID, run_id)
    if not shown.status.is_unset:
        joined.set_status(shown.status)
    joined.end(end_ns)
