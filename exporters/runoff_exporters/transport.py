"""One OTLP request over HTTP or gRPC, and what the endpoint really answered.

The OpenTelemetry exporters are not used, because they report success for a redirect, a web page
or a partial rejection, and draw from the program's `random`.
"""

import gzip
import ssl
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Final, Protocol

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest as Request,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceResponse as Response,
)

from runoff_exporters.destination import Destination
from runoff_exporters.settings import Settings
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import cause

_EXPORT: Final = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_COMPRESSORS: Final[dict[str, Callable[[bytes], bytes]]] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
}
_GRPC_COMPRESSIONS: Final = {"none": "NoCompression", "gzip": "Gzip", "deflate": "Deflate"}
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


class Undelivered(Exception):
    """A request was not accepted. `retry_in_s` is None where trying again cannot help."""

    def __init__(self, reason: str, retry_in_s: float | None = None) -> None:
        super().__init__(reason)
        self.retry_in_s = retry_in_s


class Transport(Protocol):
    timeout_s: float

    def post(self, request: Request) -> Response:
        """Try once. Raises Undelivered unless the answer is an OTLP response."""

    def close(self) -> None: ...


def connect(destination: Destination) -> Transport:
    """Raises InputError for an unusable `OTEL_EXPORTER_OTLP_*` variable. Sends nothing yet."""
    settings = Settings.from_environment()
    try:
        if destination.protocol == "grpc":
            return _Grpc(destination, settings)
        return _Http(destination, settings)
    except (OSError, ImportError, ValueError) as error:
        raise InputError(f"{destination}: cannot set up the connection: {cause(error)}.") from None


class _Http:
    def __init__(self, destination: Destination, settings: Settings) -> None:
        import httpx2

        self.timeout_s = settings.timeout_s
        self._url = destination.url.geturl()
        self._compress = _COMPRESSORS.get(settings.compression)
        self._headers = {"content-type": "application/x-protobuf", **settings.headers}
        if self._compress:
            self._headers["content-encoding"] = settings.compression
        if settings.authority:
            trust = ssl.create_default_context(cafile=settings.authority)
        else:
            trust = httpx2.create_ssl_context()
        if settings.client_certificate:
            trust.load_cert_chain(settings.client_certificate, settings.client_key)
        self._client = httpx2.Client(verify=trust, timeout=settings.timeout_s)

    def post(self, request: Request) -> Response:
        import httpx2

        body = request.SerializeToString()
        if self._compress:
            body = self._compress(body)
        try:
            reply = self._client.post(self._url, content=body, headers=self._headers)
        except (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError) as error:
            raise Undelivered(_root_cause(error), retry_in_s=0) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError, RuntimeError) as error:
            # Its message may quote a header, and so a key. A closed client raises RuntimeError.
            raise Undelivered(f"the request failed with {type(error).__name__}") from None
        status = f"HTTP {reply.status_code} {reply.reason_phrase}".strip()
        if reply.status_code in _RETRYABLE_HTTP:
            wait = reply.headers.get("retry-after", "")
            raise Undelivered(status, retry_in_s=float(wait) if wait.isdecimal() else 0)
        if not reply.is_success:
            raise Undelivered(status)
        return _response(reply.content, reply.headers.get("content-type", ""), status)

    def close(self) -> None:
        self._client.close()


class _Grpc:
    def __init__(self, destination: Destination, settings: Settings) -> None:
        import grpc

        self.timeout_s = settings.timeout_s
        self._headers = tuple(settings.headers.items())
        address = destination.url.netloc
        compression = grpc.Compression[_GRPC_COMPRESSIONS[settings.compression]]
        # gRPC otherwise waits up to two minutes before it tries a lost endpoint again.
        options = [("grpc.max_reconnect_backoff_ms", 1000)]
        if destination.url.scheme == "http":
            self._channel = grpc.insecure_channel(address, options, compression)
        else:
            credentials = grpc.ssl_channel_credentials(
                root_certificates=_content(settings.authority),
                private_key=_content(settings.client_key),
                certificate_chain=_content(settings.client_certificate),
            )
            self._channel = grpc.secure_channel(address, credentials, options, compression)
        self._export = self._channel.unary_unary(
            _EXPORT, Request.SerializeToString, Response.FromString
        )

    def post(self, request: Request) -> Response:
        import grpc

        try:
            response: Response = self._export(
                request, metadata=self._headers, timeout=self.timeout_s
            )
        except grpc.RpcError as error:
            code = error.code().name
            # RESOURCE_EXHAUSTED is throttling if it comes with this, and otherwise a size limit.
            throttled = "grpc-status-details-bin" in dict(error.trailing_metadata() or ())
            retry = code in _RETRYABLE_GRPC or (code == "RESOURCE_EXHAUSTED" and throttled)
            raise Undelivered(f"gRPC {code}: {error.details()}", 0 if retry else None) from None
        except ValueError:
            raise Undelivered("gRPC refused a header, or the connection was closed") from None
        return response

    def close(self) -> None:
        self._channel.close()


def _content(path: Path | None) -> bytes | None:
    return path.read_bytes() if path else None


def _response(body: bytes, content_type: str, status: str) -> Response:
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
    raise Undelivered(f"{status}, but with {content_type or 'a body'} that is no OTLP response")


def _root_cause(error: BaseException) -> str:
    """`connection refused`, without the layers of the HTTP library around it."""
    while isinstance(inner := error.__cause__ or error.__context__, Exception):
        error = inner
    return cause(error) if isinstance(error, Exception) else repr(error)
