"""The requests of one process: a marker before each, and then its texts and its span."""

import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind

from runoff_exporters.line_file import LineFile, json_line
from runoff_exporters.resource import run_resource
from runoff_exporters.span_file import FileSpanExporter
from runoff_harness.capture.folder import join
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.request_spans import call_attributes, ending, write_calls
from runoff_harness.recording.tracing import OpenSpan
from runoff_harness.recording.writer import Writer
from runoff_harness.redaction import Privacy
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.model_calls import calls_of_request, span_name
from runoff_harness.usage.request import Request, Sender
from runoff_traces.base.errors import WriteError
from runoff_traces.base.log import Log
from runoff_traces.format import run_folder
from runoff_traces.format.exchanges import Exchange
from runoff_traces.format.markers import RequestMarker
from runoff_traces.format.messages import replies_of, request_fields
from runoff_traces.format.vocabulary import Outcome


class _ProcessWriter(Writer):
    """The files of a segment that this process has added to the run. Raises WriteError."""

    keeps_spans = True

    def __init__(self, folder: Path, privacy: Privacy) -> None:
        super().__init__()
        run_id, number = join(folder)
        self.resource = Resource(privacy.redact_value(run_resource(run_id, number)))
        self.markers = LineFile(run_folder.marker_file(folder, number))
        self.requests = LineFile(run_folder.request_file(folder, number), private=True)
        self.spans = LineFile(run_folder.span_file(folder, number))
        self._exporter = FileSpanExporter(self.spans)

    def span(self, span: ReadableSpan) -> None:
        self._exporter.export([span])


class ProcessSender(Sender):
    """It is its own observer. A request that cannot be recorded raises WriteError, unsent."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.observer = self
        self._folder = folder
        self._opened: tuple[_ProcessWriter, Recorder] | None = None
        self._in_flight: dict[Request, OpenSpan] = {}
        self._ended: deque[Request] = deque()
        self._lock = threading.RLock()
        self._is_writing = False

    def before(self, request: Request) -> None:
        writer, recorder = self._open()
        if failure := writer.spans.failure or writer.requests.failure:
            raise failure
        limits, start_ns = request.limits, recorder.now_ns()
        name = span_name(request.operation, limits.model)
        span = recorder.tracing.start(name, SpanKind.CLIENT, None, start_ns)
        ids = span.own.get_span_context()
        marker = RequestMarker(
            trace_id=f"{ids.trace_id:032x}",
            span_id=f"{ids.span_id:016x}",
            start_ns=start_ns,
            operation=request.operation,
            requested_model=limits.model,
            max_input_tokens=limits.max_input_tokens,
            max_output_tokens=limits.max_output_tokens,
        )
        writer.markers.append(json_line(marker))
        request.events = []
        self._in_flight[request] = span

    async def before_async(self, request: Request) -> None:
        self.before(request)

    def declared(self, limits: Limits) -> None:
        """The program has no `call` to declare any with."""

    def begin(self, request: Request) -> Request:
        request.observer = self
        return request

    def after(self, request: Request) -> None:
        """The garbage collector may end an abandoned stream while this thread writes another."""
        with self._lock:
            self._ended.append(request)
            if self._is_writing:
                return
            self._is_writing = True
            try:
                while self._ended:
                    self._write(self._ended.popleft())
            finally:
                self._is_writing = False

    def answered_by_cache(self, copy: object) -> None:
        super().answered_by_cache(copy)
        with suppress(WriteError):  # The next request that is really sent raises it.
            writer, recorder = self._open()
            calls = calls_of_request(self.requests.pop(), writer.pricing)
            write_calls(recorder, calls, None, recorder.now_ns())

    def close(self) -> None:
        """End the requests whose replies nobody has read to their end."""
        for request in list(self._in_flight):
            request.abandon()
        if self._opened:
            writer, _ = self._opened
            for file in (writer.markers, writer.requests, writer.spans):
                file.sync()

    def _open(self) -> tuple[_ProcessWriter, Recorder]:
        if self._opened is None:
            with self._lock:
                if self._opened is None:
                    privacy = Privacy()
                    writer = _ProcessWriter(self._folder, privacy)
                    self._opened = writer, Recorder(writer, privacy, Log())
        return self._opened

    def _write(self, request: Request) -> None:
        writer, recorder = self._open()
        span = self._in_flight.pop(request)
        end_ns = request.end_ns + recorder.now_ns() - time.perf_counter_ns()
        # A reply of a shape that nobody foresaw must not cost the program its reply, or its span.
        with suppress(Exception):
            writer.requests.append(json_line(_exchange(request, span, end_ns)))
        call, *further = calls_of_request(request, writer.pricing)
        span.end(
            call_attributes(call, recorder.privacy) | ending(request), end_ns, request.error_type
        )
        write_calls(recorder, further, None, end_ns)


def _exchange(request: Request, span: OpenSpan, end_ns: int) -> Exchange:
    is_asking = request.body is not None and request.operation != "embeddings"
    is_answered = is_asking and request.outcome is Outcome.SUCCESS
    return Exchange(
        id=f"{span.own.get_span_context().span_id:016x}",
        start_ns=span.own.start_time or end_ns,
        end_ns=end_ns,
        replies=replies_of(request.events or ()) if is_answered else (),
        model=request.limits.model,
        reply_id=request.reply.id,
        url=request.url,
        **(request_fields(request.body or {}) if is_asking else {}),
    )
