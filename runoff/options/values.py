"""From what is typed after a flag to its Python value. Each parser is told the flag's name."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Final

from runoff_traces.base.errors import InputError

_MILLISECONDS: Final = {
    "us": "0.001",
    "ms": "1",
    "s": "1000",
    "m": "60_000",
    "min": "60_000",
    "h": "3_600_000",
    "d": "86_400_000",
}
_DURATION: Final = re.compile(r"(\d{1,20}\.?\d{0,20}|\.\d{1,20}) ?([a-z]*)")


def items(flag: str, values: Iterable[str]) -> list[str]:
    """A flag that may be repeated, and may list several values with commas."""
    return [item.strip() for value in values for item in value.split(",")]


def pairs(flag: str, values: Iterable[str]) -> dict[str, str]:
    """A flag that is repeated, each time with KEY=VALUE."""
    parsed: dict[str, str] = {}
    for text in values:
        key, equals, value = text.partition("=")
        if not key.strip() or not equals:
            raise InputError(f"{flag} {text}: needs two parts with = between them.")
        if parsed.setdefault(key.strip(), value) != value:
            raise InputError(f"{flag}: {key} is given twice, with different values.")
    return parsed


def whole_numbers(flag: str, values: Iterable[str]) -> list[int]:
    numbers = []
    for text in items(flag, values):
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise InputError(f"{flag} {text}: must be whole numbers, such as 1,2,4.")
        numbers.append(int(text))
    return numbers


def milliseconds(flag: str, text: str) -> float:
    """A duration with its unit. A bare number could be either seconds or milliseconds."""
    found = _DURATION.fullmatch(text.strip().lower())
    if found and not Decimal(found[1]) and not found[2]:
        return 0
    if not found or found[2] not in _MILLISECONDS:
        raise InputError(f"{flag} {text}: must be a duration with a unit, such as 50ms or 2s.")
    return float(Decimal(found[1]) * Decimal(_MILLISECONDS[found[2]]))


def seconds(flag: str, text: str) -> float:
    """A number of seconds, or a duration with its unit."""
    try:
        return float(text)
    except ValueError:
        return milliseconds(flag, text) / 1000


def deadlines(flag: str, values: Iterable[str]) -> list[float | None]:
    """Durations in milliseconds, where the word "none" is no deadline."""
    texts = items(flag, values)
    return [None if text.lower() == "none" else milliseconds(flag, text) for text in texts]


def as_list(value: Any) -> list[Any]:
    """A Python argument that may be left out, or be one value, or several."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]
