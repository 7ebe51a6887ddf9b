"""The JSON that a reply holds, and one spelling for values that are equal."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, Final

from runoff_harness.answers.reasoning import conclusion

_FENCED: Final = re.compile(r"```[a-zA-Z]*+\s(.*?)```", re.DOTALL)
_OPENING: Final = re.compile(r"\{|(?<!\w)\[")
_STRUCTURE: Final = re.compile(r'\{\s*["}]|\[\s*["{]')  # {city} is a template, and [1] a citation.
_BRACKET_OR_STRING: Final = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)


def json_in(reply: str) -> str | None:
    """The reply if it is JSON, or else its only JSON, in a code fence or in the text.

    None if there are several that differ, even if one of them is malformed or cut off.
    """
    if is_json(reply):  # It may quote the marks of thinking.
        return reply
    text = conclusion(reply)
    if is_json(text):
        return text
    parts = [part for part in _FENCED.findall(text) if is_json(part)]
    parts += filter(_STRUCTURE.match, _bracketed(text))
    if len(set(map(json_key, parts))) == 1 and is_json(parts[0]):
        return str(parts[0])
    return None


def is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        spelled(parsed(text))
        return True
    return False


def json_key(text: str, field: str | None = None) -> str:
    """One spelling of a JSON value, or of its field `a.b` if it has that. Other text is its own."""
    if not is_json(text):
        return text
    value = parsed(text)
    with suppress(LookupError):
        value = field_of(value, field)
    return spelled(value)


def parsed(text: str) -> Any:
    return json.loads(text, parse_float=_number)


def field_of(value: Any, field: str | None) -> Any:
    """Raises LookupError if there is no such field. A number in the path is a place in a list."""
    for name in field.split(".") if field else ():
        if isinstance(value, list) and name.isdecimal():
            value = value[int(name)]
        elif isinstance(value, dict):
            value = value[name]
        else:
            raise LookupError(name)
    return value


def spelled(value: Any) -> str:
    """With sorted keys and no spaces. A string stands without its quotes, unless it is empty."""
    if isinstance(value, str) and value.strip():
        return value.strip()
    return json.dumps(
        value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
    )


def _number(text: str) -> float:
    """JSON has one kind of number, so 2.0 is 2."""
    value = float(text)
    return int(Decimal(repr(value))) if value.is_integer() else value


def _bracketed(text: str) -> Iterator[str]:
    """Each outermost pair of brackets. One that is never closed runs to the end."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth = 0
        for token in _BRACKET_OR_STRING.finditer(text, opening.start()):
            depth += (token[0] in "{[") - (token[0] in "}]")
            if not depth:
                break
        end = len(text) if depth else token.end()
        yield text[opening.start() : end]
