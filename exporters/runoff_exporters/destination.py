"""Where spans and metrics go: the URL in `otlp`, or else the standard environment variables."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Final, Literal
from urllib.parse import SplitResult, urlsplit

from runoff_traces.base.errors import InputError
from runoff_traces.base.log import Log

Signal = Literal["traces", "metrics"]

_TRACES_PATH: Final = "/v1/traces"
_GRPC_PORT: Final = 4317
_GRPC_SCHEMES: Final = {"grpc": "http", "grpcs": "https"}


@dataclass(frozen=True, slots=True)
class Destination:
    protocol: Literal["http", "grpc"]
    url: SplitResult  # With the scheme http or https, for either protocol.
    given: str | None = field(default=None, compare=False)  # None if a variable named it.

    def __str__(self) -> str:
        """The address as `otlp` takes it, less a password or query, which may hold a key."""
        scheme = self.url.scheme.replace("http", self.protocol)
        return f"{scheme}://{self.url.netloc.rpartition('@')[2]}{self.url.path}"

    __repr__ = __str__


def find_destination(url: str | None, signal: Signal = "traces") -> Destination | None:
    """The destination that was asked for, if any. Raises InputError for an unusable address."""
    if url is not None:
        return replace(_parse("`otlp`", url, signal, is_base=True), given=url)
    if not is_exported(signal):
        return None
    name, address = setting("ENDPOINT", signal)
    # The specification has a signal's own variable used as it is, with no path added.
    return _parse(name, address, signal, is_base=signal.upper() not in name) if address else None


def is_exported(signal: Signal) -> bool:
    """Whether the standard variables allow a signal to go by OTLP."""
    exporters = _variable(f"OTEL_{signal.upper()}_EXPORTER").lower() or "otlp"
    is_disabled = _variable("OTEL_SDK_DISABLED").lower() == "true"
    return "otlp" in exporters.replace(",", " ").split() and not is_disabled


def setting(suffix: str, signal: Signal = "traces") -> tuple[str, str]:
    """The name and value of the standard variable in force: the signal's, or the general one."""
    name = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{suffix}"
    if not _variable(name):
        name = f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, _variable(name)


def choice(suffix: str, allowed: Collection[str], signal: Signal = "traces") -> str | None:
    """A standard variable's word. The specification has any other ignored, with a warning."""
    name, word = setting(suffix, signal)
    if word.lower() in allowed:
        return word.lower()
    if word:
        Log().warning("a setting is ignored", setting=f"{name}={word}", allowed=", ".join(allowed))
    return None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _parse(place: str, address: str, signal: Signal, *, is_base: bool) -> Destination:
    address = address.strip()
    protocol = choice("PROTOCOL", ("grpc", "http/protobuf", "http/json"), signal)
    if "://" not in address and _means_grpc(protocol, address):
        is_insecure = choice("INSECURE", ("true", "false"), signal) == "true"
        address = f"{'grpc' if is_insecure else 'grpcs'}://{address}"
    try:
        url = urlsplit(address)
        usable = url.scheme in ("http", "https", *_GRPC_SCHEMES) and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"{place}: needs a URL with a scheme, a host and a valid port, such as "
            "http://localhost:4318, or grpc://localhost:4317 for gRPC."
        )
    path = url.path.rstrip("/")
    is_grpc = not path.endswith(_TRACES_PATH) and _means_grpc(protocol, url.netloc)
    if is_grpc or url.scheme in _GRPC_SCHEMES:
        scheme = _GRPC_SCHEMES.get(url.scheme, url.scheme)
        host = url.netloc.rpartition("@")[2]
        if url.scheme == "grpc" and url.port is None:
            host = f"{host}:{_GRPC_PORT}"
        return Destination("grpc", SplitResult(scheme, host, "", "", ""))
    if is_base:
        url = url._replace(path=f"{path.removesuffix(_TRACES_PATH)}/v1/{signal}")
    return Destination("http", url)


def _means_grpc(protocol: str | None, host: str) -> bool:
    return protocol == "grpc" if protocol else host.endswith(f":{_GRPC_PORT}")
