"""How to connect to an OTLP endpoint, from the standard `OTEL_EXPORTER_OTLP_*` variables."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Self
from urllib.parse import unquote

from runoff_exporters.destination import setting
from runoff_traces.base.errors import InputError

_DEFAULT_TIMEOUT_S: Final = 10.0
_LONGEST_TIMEOUT_S: Final = 60.0
_COMPRESSIONS: Final = ("none", "gzip", "deflate")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    timeout_s: float
    compression: str
    headers: dict[str, str] = field(repr=False)  # Their values are often keys.
    authority: Path | None
    client_certificate: Path | None
    client_key: Path | None

    @classmethod
    def from_environment(cls) -> Self:
        """Raises InputError for a variable that cannot be used."""
        return cls(
            timeout_s=_timeout_s(),
            compression=_compression(),
            headers=_headers(),
            authority=_file("CERTIFICATE"),
            client_certificate=_file("CLIENT_CERTIFICATE"),
            client_key=_file("CLIENT_KEY"),
        )


def pairs(text: str) -> dict[str, str]:
    """OpenTelemetry's `name=value,name=value`, with percent escapes. Other entries are left out."""
    entries = (entry.partition("=") for entry in text.split(","))
    return {
        unquote(name.strip()): unquote(value.strip())
        for name, equals, value in entries
        if equals and name.strip()
    }


def _headers() -> dict[str, str]:
    return {name.lower(): value for name, value in pairs(setting("HEADERS")[1]).items()}


def _timeout_s() -> float:
    name, text = setting("TIMEOUT")
    try:
        if (seconds := float(text or _DEFAULT_TIMEOUT_S)) > 0:
            return min(seconds, _LONGEST_TIMEOUT_S)
    except ValueError:
        pass
    raise InputError(f"{name}: is {text}, and must be a number of seconds above zero.")


def _compression() -> str:
    name, text = setting("COMPRESSION")
    compression = text.lower() or "none"
    if compression not in _COMPRESSIONS:
        raise InputError(f"{name}: is {text}, and must be gzip, deflate or none.")
    return compression


def _file(suffix: str) -> Path | None:
    name, text = setting(suffix)
    if text and not Path(text).is_file():
        raise InputError(f"{name}: {text}: no such file.")
    return Path(text) if text else None
