"""Where spans are to go: the URL in `otlp`, or else the standard environment variables."""

import os
from dataclasses import dataclass
from typing import Final, Literal
from urllib.parse import SplitResult, urlsplit

from runoff_traces.base.errors import InputError

_TRACES_PATH: Final = "/v1/traces"
_GRPC_PORT: Final = 4317
_GRPC_SCHEMES: Final = {"grpc": "http", "grpcs": "https"}


@dataclass(frozen=True, slots=True)
class Destination:
    protocol: Literal["http", "grpc"]
    url: SplitResult  # With the scheme http or https, for either protocol.

    def __str__(self) -> str:
        """The address as `otlp` takes it, less a password or query, which may hold a key."""
        scheme = self.url.scheme.replace("http", self.protocol)
        return f"{scheme}://{self.url.netloc.rpartition('@')[2]}{self.url.path}"

    __repr__ = __str__


def find_destination(url: str | None) -> Destination | None:
    """The destination that was asked for, if any. Raises InputError for an unusable address."""
    if url is not None:
        return _parse("`otlp`", url, is_base=True)
    if os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none":
        return None
    name, address = setting("ENDPOINT")
    # The specification has the variable for traces used as it is, with no path added.
    return _parse(name, address, is_base="TRACES" not in name) if address else None


def setting(suffix: str) -> tuple[str, str]:
    """The name and value of the standard variable in force: that for traces, or the general one."""
    name = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
    if not os.environ.get(name, "").strip():
        name = f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, os.environ.get(name, "").strip()


def _parse(place: str, address: str, *, is_base: bool) -> Destination:
    try:
        url = urlsplit(address.strip())
        usable = url.scheme in ("http", "https", *_GRPC_SCHEMES) and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"{place}: needs a URL with a scheme, a host and a valid port, such as "
            "http://localhost:4318, or grpc://localhost:4317 for gRPC."
        )
    path = url.path.rstrip("/")
    if url.scheme in _GRPC_SCHEMES or (not path.endswith(_TRACES_PATH) and _means_grpc(url)):
        scheme = _GRPC_SCHEMES.get(url.scheme, url.scheme)
        host = url.netloc.rpartition("@")[2]
        if url.scheme == "grpc" and url.port is None:
            host = f"{host}:{_GRPC_PORT}"
        return Destination("grpc", SplitResult(scheme, host, "", "", ""))
    if is_base:
        url = url._replace(path=path.removesuffix(_TRACES_PATH) + _TRACES_PATH)
    return Destination("http", url)


def _means_grpc(url: SplitResult) -> bool:
    name, protocol = setting("PROTOCOL")
    if protocol.lower() not in ("", "grpc", "http/protobuf", "http/json"):
        raise InputError(f"{name}: is {protocol}, and must be grpc or http/protobuf.")
    return protocol.lower() == "grpc" if protocol else url.port == _GRPC_PORT
