"""The span file: OTLP JSON, with one span on each line and each line a whole export request."""

import math
import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import SpanContext

from runoff_exporters.line_file import LineFile, json_line
from runoff_traces.base.errors import WriteError
from runoff_traces.base.log import Log

Json = dict[str, Any]


class FileSpanExporter(SpanExporter):
    """Appends spans to a file that Runoff, and a Collector, can read.

    Behind a `SimpleSpanProcessor`, a span that has ended survives a kill of the process. It writes
    spans as they are, with any prompts that they hold.

    Args:
        file: The file's path. Its folder must exist.

    Raises:
        WriteError: The file cannot be opened.

    Attributes:
        failure: Why the last export failed, as on a full disk, or None if it succeeded.
    """

    def __init__(self, file: str | os.PathLike[str] | LineFile) -> None:
        self._file = file if isinstance(file, LineFile) else LineFile(Path(file), shared=True)
        self._log = None if self._file is file else Log()  # A run reports its own files' failures.
        self.failure: WriteError | None = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            for span in spans:
                self._file.append(span_line(span))
        except WriteError as error:
            self.failure = error
            if self._log:
                self._log.warning("spans were lost", error=str(error))
            return SpanExportResult.FAILURE
        self.failure = None
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        self._file.sync()
        return not (self.failure or self._file.failure)

    def shutdown(self) -> None:
        self._file.close()


def span_line(span: ReadableSpan) -> bytes:
    """The SDK's own `to_json` is not OTLP, and protobuf's writes ids in base64."""
    scoped: Json = {"scope": {}, "spans": [_span(span)]}
    if scope := span.instrumentation_scope:
        scoped["scope"]["name"] = scope.name
        if scope.version:
            scoped["scope"]["version"] = scope.version
    resource = {"attributes": _pairs(span.resource.attributes)}
    return json_line({"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]})


def _span(span: ReadableSpan) -> Json:
    written = _ids(span.context)
    written["name"] = span.name
    written["kind"] = span.kind.value + 1  # OTLP keeps 0 for "unspecified".
    written["startTimeUnixNano"] = str(span.start_time or 0)
    written["endTimeUnixNano"] = str(span.end_time or 0)
    written["attributes"] = _pairs(span.attributes)
    if span.parent:
        written["parentSpanId"] = f"{span.parent.span_id:016x}"
    if not (status := span.status).is_unset:
        written["status"] = {"code": status.status_code.value, "message": status.description or ""}
    if events := span.events:
        written["events"] = [
            {"name": e.name, "timeUnixNano": str(e.timestamp), "attributes": _pairs(e.attributes)}
            for e in events
        ]
    if links := span.links:
        written["links"] = [
            _ids(to.context) | {"attributes": _pairs(to.attributes)} for to in links
        ]
    return written


def _ids(context: SpanContext) -> Json:
    return {"traceId": f"{context.trace_id:032x}", "spanId": f"{context.span_id:016x}"}


def _pairs(attributes: Mapping[str, Any] | None) -> list[Json]:
    return [{"key": str(key), "value": _value(value)} for key, value in (attributes or {}).items()]


def _value(value: object) -> Json:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"intValue": str(int(value))}
    if isinstance(value, float) and math.isfinite(value):
        return {"doubleValue": float(value)}
    if isinstance(value, list | tuple):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _pairs(value)}}
    if isinstance(value, bytes):
        return {"bytesValue": b64encode(value).decode()}
    return {} if value is None else {"stringValue": str(value)}
