"""The number that a reply gives as its answer."""

import re
from fractions import Fraction
from typing import Final

from runoff_harness.answers.marks import marked
from runoff_harness.answers.national_numerals import in_english_form
from runoff_harness.answers.notation import read_notation
from runoff_harness.answers.numerals import NUMBER, respelled, spelled, value_of
from runoff_harness.answers.wording import OR, RETRACTION, STATEMENT

_STATEMENT: Final = re.compile(
    rf"(?:{STATEMENT}|^####(?= \S+\s*+$))"
    r"(?:[\s:*$]|\\[(\[]|\b(?:about|approximately|therefore)\b)*+",
    re.IGNORECASE | re.MULTILINE,
)
# A number is no stated answer if it opens a calculation or a numbered list, or is taken back.
_CALCULATION: Final = re.compile(r"(?:[^\n.=]|\.\d){0,80}=| ?(?:[-+*/x] ?[\d$(]|\\(?:times|sqrt))")
_LIST_ITEM: Final = re.compile(r"1[.)] +\S.*\n\s*2[.)] ")
_ALTERNATIVE: Final = re.compile(rf" ?{OR} ?[-$]?\d++(?:\.\d+)?[.。]?$", re.MULTILINE)
_SCALE: Final = re.compile(r" (?:thousand|million|billion|trillion)\b")
_BOLD: Final = re.compile(r"\*\*([^*\n]++)\*\*(?!:)")
_INDEX: Final = re.compile(r"[\^_](?:(?<=[a-zA-Z})]\^)|(?<=\w_))(?:\{-?\d++\}|-?\d++)")
_ALGEBRA: Final = re.compile(r"[\\^_+*/<>!]|\d[a-zA-Z]\b|\b[a-z] ?-|\d ?[a-z]$")


def number_in(reply: str) -> str | None:
    """The number that is marked, or else stated, or else in bold on the last line, or the last."""
    if mark := marked(reply):
        value = _marked_number(in_english_form(mark, reply))
    else:
        text = respelled(in_english_form(reply, reply)).replace("\N{FULLWIDTH COLON}", ":")
        value = _unmarked_number(_INDEX.sub("", text).strip())
    return None if value is None else spelled(value)


def _marked_number(mark: str) -> Fraction | None:
    """A mark that holds several numbers, or algebra, holds no number."""
    notation = read_notation(re.split(r"=|\\approx", mark)[-1])
    value = notation.number
    if value is None and not _ALGEBRA.search(notation.text):
        found = list(NUMBER.finditer(notation.text))
        if len(found) == 1:
            value = value_of(found[0])
    return value


def _unmarked_number(reply: str) -> Fraction | None:
    found = _stated(reply) or _in_bold(reply) or _last(reply)
    if not found or _ALTERNATIVE.match(reply, found.end()):
        return None
    if scale := _SCALE.match(reply, found.end()):
        return read_notation(found[0] + scale[0]).number
    return value_of(found)


def _stated(reply: str) -> re.Match[str] | None:
    statements = list(_STATEMENT.finditer(reply))
    found = NUMBER.match(reply, statements[-1].end()) if statements else None
    if not found or _LIST_ITEM.match(reply, found.start()):
        return None
    if _CALCULATION.match(reply, found.end()) or RETRACTION.search(reply, found.end()):
        return None
    return found


def _in_bold(reply: str) -> re.Match[str] | None:
    start = reply.rfind("\n") + 1
    line, bolds = reply[start:], _BOLD.finditer(reply, start)
    found = [number for bold in bolds for number in NUMBER.finditer(reply, *bold.span(1))]
    if len(found) != 1 or line.startswith("**") or "=" in line.rpartition("**")[2]:
        return None
    return found[0]


def _last(reply: str) -> re.Match[str] | None:
    found = list(NUMBER.finditer(reply))
    return found[-1] if found else None
