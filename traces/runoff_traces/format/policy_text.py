"""A policy's settings as one line of text, such as `vote:n=8,deadline_ms=500`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Final
from urllib.parse import quote, unquote

import msgspec

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError

_TEXT: Final = re.compile(r"\s*[^\s:/\\]+: *\w+ *=")
_THEN: Final = re.compile(r"\s+then\s+(?=[^\s,=]+:)")
_SEPARATORS: Final = re.compile(r"[%,+=\s]")
_HOW_TO_WRITE: Final = "Write it like vote:n=8,deadline_ms=500."


def is_text(given: object) -> bool:
    """Whether this is meant as a policy's text form, and not as a rule's name or a file's."""
    return isinstance(given, str) and _TEXT.match(given) is not None


def to_text(fields: Mapping[str, Any]) -> str:
    """As in `lead_vote:n=2,margin=2,arms=a+b then first:n=1,arms=large`."""
    settings = [
        f"{name}={_written(name, value)}"
        for name, value in fields.items()
        if name not in ("format_version", "rule", "then")
    ]
    text = f"{fields['rule']}:{','.join(settings)}"
    if "then" in fields:
        return f"{text} then {to_text(fields['then'])}"
    return text


def text_of_json(document: str, place: str) -> str:
    """From a policy as a task's span holds it. Raises InputError for anything else."""
    try:
        return to_text(decode(document.encode(), dict[str, Any], place))
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{place}: {document[:80]} is not a policy.") from None


def from_text(text: str) -> dict[str, Any]:
    """The reverse of `to_text`. Raises InputError for text of another shape."""
    fields: dict[str, Any] = {}
    for stage in reversed(_THEN.split(text.strip())):
        rule, _, settings = stage.partition(":")
        later, fields = fields, {"rule": rule.strip()}
        for name, value in _settings(settings):
            if name in fields:
                raise InputError(f"{name} is given twice. {_HOW_TO_WRITE}")
            fields[name] = value
        if "n" not in fields:
            raise InputError(f"n is missing. {_HOW_TO_WRITE}")
        if later:
            fields["then"] = later
    return fields


def _settings(text: str) -> Iterator[tuple[str, Any]]:
    for setting in filter(str.strip, text.split(",")):
        name, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"{name!r} has no value. {_HOW_TO_WRITE} Join arms with +.")
        yield name, _read(name, value)


def _written(name: str, value: Any) -> str:
    if name == "arms":
        return "+".join(map(_escaped, value))
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return str(value)
    if _read(name, _escaped(value)) == value:
        return _escaped(value)
    return _escaped(msgspec.json.encode(value).decode())  # Or "3" would come back as a number.


def _read(name: str, text: str) -> Any:
    if name == "arms":
        return [unquote(arm.strip()) for arm in text.split("+")]
    if name != "score":
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(unquote(text), type=bool | int | float | str)
        with suppress(ValueError):
            return float(text)
    return unquote(text)


def _escaped(text: str) -> str:
    return _SEPARATORS.sub(lambda found: quote(found[0]), text)
