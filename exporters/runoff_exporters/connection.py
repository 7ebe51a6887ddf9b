"""OpenTelemetry's own OTLP exporters, and what the endpoint really answered them.

They own TLS, headers, compression and retries. All that they return is success or failure, so the
reason is taken from the HTTP session that they are given, or from what the gRPC one logs.
"""

import logging
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import msgspec
import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry import context
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceResponse as Response,
)
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from runoff_exporters.destination import Destination, choice, setting
from runoff_exporters.jitter import own_jitter
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import cause
from runoff_traces.base.log import Log
from runoff_traces.base.process import patched

_DEFAULT_TIMEOUT_S: Final = 10.0
_NO_LIMIT_S: Final = 86_400.0
_COMPRESSIONS: Final = {"none": "NoCompression", "gzip": "Gzip", "deflate": "Deflate"}
_LOGGERS: Final = (
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
)
# What the OTLP specification lets a client try again.
_RETRYABLE_HTTP: Final = (429, 502, 503, 504)
_RETRYABLE_GRPC: Final = (
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
    "DATA_LOSS",
)
_exporting: Final[ContextVar["Connection | None"]] = ContextVar("runoff_exporting", default=None)


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a request was not accepted whole."""

    reason: str
    retry_in_s: float | None = None  # None where trying again cannot help.
    spans: int | None = None  # How many were refused, if not all.


class Connection:
    """Sends nothing until `export`. Raises InputError if a certificate or key cannot be used."""

    def __init__(self, destination: Destination) -> None:
        self.timeout_s = _timeout_s()
        self.refusal: Refusal | None = None  # Of the latest try, also while `export` is retrying.
        for suffix in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"):
            name, path = setting(suffix)
            if path and not Path(path).is_file():
                raise InputError(f"{name}: {path}: no such file.")
        compression = _COMPRESSIONS[choice("COMPRESSION", _COMPRESSIONS) or "none"]
        make = self._grpc_exporter if destination.protocol == "grpc" else self._http_exporter
        try:
            self._exporter: SpanExporter = make(destination, compression)
        except (OSError, ImportError, ValueError) as error:
            said = f"{destination}: cannot set up the connection: {cause(error)}."
            raise InputError(said) from None

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """Call `export` inside this, so that the program's log, traces and `random` are spared."""
        with ExitStack() as undo:
            undo.enter_context(own_jitter())
            for logger in map(logging.getLogger, _LOGGERS):
                undo.enter_context(patched(logger, "filters", lambda rest: [_take_log, *rest]))
            undo.callback(_exporting.reset, _exporting.set(self))
            untraced = context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True)
            undo.callback(context.detach, context.attach(untraced))
            yield

    def export(self, spans: Sequence[ReadableSpan]) -> Refusal | None:
        """None if the endpoint acknowledged every span."""
        self.refusal = None
        try:
            is_sent = self._exporter.export(spans) is SpanExportResult.SUCCESS
        except Exception as error:  # Its message may quote a header, and so a key.
            return self.refusal or Refusal(f"the request failed with {type(error).__name__}")
        if not is_sent:
            return self.refusal or Refusal("the exporter gave up")
        if self.refusal and self.refusal.spans is None:  # An earlier try's.
            self.refusal = None
        return self.refusal

    def close(self) -> None:
        """Also ends an `export` that is waiting to try again."""
        with self.exporting():
            self._exporter.shutdown()

    def _http_exporter(self, destination: Destination, compression: str) -> SpanExporter:
        from opentelemetry.exporter.otlp.proto.http import Compression, trace_exporter

        return trace_exporter.OTLPSpanExporter(
            destination.url.geturl(),
            timeout=self.timeout_s,
            compression=Compression[compression],
            session=_CheckedSession(self),
        )

    def _grpc_exporter(self, destination: Destination, compression: str) -> SpanExporter:
        from grpc import Compression
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter

        return trace_exporter.OTLPSpanExporter(
            destination.url.geturl(),
            insecure=destination.url.scheme == "http",
            timeout=self.timeout_s,
            compression=Compression[compression],
        )


class _CheckedSession(requests.Session):
    """The exporter would take a redirect, a web page or a partial rejection for a success."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def request(self, *args: Any, **options: Any) -> requests.Response:
        options.setdefault("verify", self.verify)  # Or REQUESTS_CA_BUNDLE would come first.
        options["allow_redirects"] = False
        try:
            reply = super().request(*args, **options)
        except (requests.ConnectionError, requests.Timeout) as error:
            self._connection.refusal = Refusal(_root_cause(error), retry_in_s=0)
            raise
        except Exception as error:
            self._connection.refusal = Refusal(f"the request failed with {type(error).__name__}")
            raise
        self._connection.refusal = refusal = _refusal_in(reply)
        if refusal and refusal.retry_in_s is None:
            raise requests.HTTPError(refusal.reason)
        return reply


def _refusal_in(reply: requests.Response) -> Refusal | None:
    status = f"HTTP {reply.status_code} {reply.reason}".strip()
    if reply.status_code in _RETRYABLE_HTTP:
        wait = reply.headers.get("retry-after", "")
        return Refusal(status, retry_in_s=float(wait) if wait.isdecimal() else 0)
    if reply.status_code >= 300:
        return Refusal(status)
    content_type = reply.headers.get("content-type", "")
    if (response := _response(reply.content, content_type)) is None:
        return Refusal(f"{status}, but with {content_type or 'a body'} that is no OTLP response")
    partial = response.partial_success
    if partial.rejected_spans > 0:
        reason = f"the endpoint rejected some ({partial.error_message or 'no reason given'})"
        return Refusal(reason, spans=partial.rejected_spans)
    return None


def _response(body: bytes, content_type: str) -> Response | None:
    """Receivers answer in protobuf, and some hosted ones in JSON or with nothing.

    OTLP has unknown fields ignored. One that reports an error is still no acknowledgement.
    """
    try:
        if "json" in content_type and body:
            fields = msgspec.json.decode(body, type=dict[str, object])
            if not (fields.get("error") or fields.get("errors")):
                return json_format.ParseDict(fields, Response(), ignore_unknown_fields=True)
        elif "protobuf" in content_type or not (body or "html" in content_type):
            return Response.FromString(body)
    except (DecodeError, json_format.ParseError, msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    return None


def _take_log(record: logging.LogRecord) -> bool:
    """A filter that keeps our own exports out of the program's log, and notes gRPC's status."""
    if (connection := _exporting.get()) is None:
        return True
    if connection.refusal and connection.refusal.retry_in_s is None:
        return False  # The exporter also retries a request that is too large, and may time out.
    grpc, values = sys.modules.get("grpc"), tuple(record.args or ())
    for code in values:
        if grpc and isinstance(code, grpc.StatusCode):
            details = f": {values[-1]}" if isinstance(values[-1], str) else ""
            retry_in_s = 0 if code.name in _RETRYABLE_GRPC else None
            connection.refusal = Refusal(f"gRPC {code.name}{details}", retry_in_s)
    return False


def _timeout_s() -> float:
    """The variable is in seconds, as Python's SDK has it. The specification makes 0 no limit."""
    name, text = setting("TIMEOUT")
    try:
        seconds = float(text or _DEFAULT_TIMEOUT_S)
    except ValueError:
        seconds = math.nan
    if seconds >= 0:
        return min(seconds or _NO_LIMIT_S, _NO_LIMIT_S)
    Log().warning("a setting is ignored", setting=f"{name}={text}", allowed="seconds from 0")
    return _DEFAULT_TIMEOUT_S


def _root_cause(error: BaseException) -> str:
    """`connection refused`, without the layers of the HTTP library around it."""
    while isinstance(inner := error.__cause__ or error.__context__, Exception):
        error = inner
    return cause(error) if isinstance(error, Exception) else repr(error)
