"""The places where a model marks its answer: a box, a tag, or a field of JSON."""

import json
import re
from typing import Final

_BOX: Final = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*+")
_FLAT_ARGUMENT: Final = re.compile(r"\{([^{}\\]*+)\}")
_BRACE: Final = re.compile(r"\\.|[{}]", re.DOTALL)
_BARE_ARGUMENT: Final = re.compile(r"(?:[^\s$\\]|\\[a-zA-Z])++")
_EMPTY: Final = re.compile(r"(?:[\s{}.?~]|\\[,;:! ]|\\(?:text|q?quad|[lc]?dots|phantom\{\w*\}))*+")
_TAG: Final = re.compile(
    r"<(?:final_)?answer>([^<]*+(?:<(?!/?(?:final_)?answer>)[^<]*+)*+)</", re.I
)
_FIELD: Final = re.compile(
    r'"(?:final[_ ]?)?answer"\s*+:\s*+("(?:[^"\\]|\\.)*+"|-?\d[\d.eE+-]*+)', re.IGNORECASE
)


def last_box(text: str) -> str | None:
    """What the last box that is not empty holds. None if that box was never closed."""
    end = len(text)
    for box in reversed(list(_BOX.finditer(text))):
        content = _argument(text, box.end(), end)
        if content is None and end == len(text):
            return None
        if content is not None and not _EMPTY.fullmatch(content):
            return content.strip()
        end = box.start()
    return None


def marked(text: str) -> str | None:
    """What the last box holds, or else the last <answer> tag, or else the JSON field "answer"."""
    if box := last_box(text):
        return box
    if tagged := _TAG.findall(text):
        return str(tagged[-1]).strip() or None
    if fields := _FIELD.findall(text):
        return _field_text(fields[-1])
    return None


def _argument(text: str, start: int, end: int) -> str | None:
    if flat := _FLAT_ARGUMENT.match(text, start, end):
        return flat[1]
    if not text.startswith("{", start):
        bare = _BARE_ARGUMENT.match(text, start, end)
        return bare[0].rstrip(".,") if bare else ""
    depth = 0
    for brace in _BRACE.finditer(text, start, end):
        if brace[0] == "{":
            depth += 1
        elif brace[0] == "}":
            depth -= 1
        if not depth:
            return text[start + 1 : brace.start()]
    return None


def _field_text(value: str) -> str:
    if not value.startswith('"'):
        return value
    try:
        return str(json.loads(value.replace(r"\frac", r"\\frac").replace(r"\\\f", r"\\f")))
    except ValueError:  # Models leave LaTeX's backslashes unescaped.
        return value[1:-1]
