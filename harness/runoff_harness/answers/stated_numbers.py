"""The number that a reply gives as its answer."""

import re
from fractions import Fraction
from typing import Final

from runoff_harness.answers.marks import marked
from runoff_harness.answers.national_numerals import in_english_form
from runoff_harness.answers.notation import read_notation
from runoff_harness.answers.numerals import NUMBER, respelled, spelled, value_of
from runoff_harness.answers.wording import AND, OR, RETRACTION, STATEMENT, from_the_end, is_supposed

_STATEMENT: Final = from_the_end(
    rf"(?:{STATEMENT}|^####(?= \S+\s*+$))"
    r"(?:[\s:*$]|\\[(\[]|(?i:\b(?:about|approximately|therefore)\b))*+"
)
# A number is no stated answer if it opens a calculation or a numbered list, or is taken back.
_CALCULATION: Final = re.compile(r"(?:[^\n.=]|\.\d){0,80}=|\?")
_LIST_ITEM: Final = re.compile(r"1[.)] +\S.*\n\s*2[.)] ")
_SCALE: Final = re.compile(r" (?:thousand|million|billion|trillion)\b", re.IGNORECASE)
_BOLD: Final = re.compile(r"\*\*([^*\n]++)\*\*(?!:)")
_INDEX: Final = re.compile(r"[\^_](?:(?<=[a-zA-Z})]\^)|(?<=[^\W\d]_))(?:\{-?\d++\}|-?\d++)")
_ALGEBRA: Final = re.compile(r"[\\^_+*/<>!]|\d[a-zA-Z]\b|\b[a-z] ?-|\d ?[a-z]$")
_EQUATIONS: Final = re.compile(rf"=[^=]*?(?:[,;]|{OR}|{AND})[^=]*+=")

# What makes a number only a piece of something: of a range, a list, a date or a formula.
_LINK: Final = rf" ?(?:[-+*/x·_€点]|\*\*|分之|{OR}|{AND}|to|out of|hours?|feet|Komma) ?"
_SYMBOL: Final = r"(?:[π√±≤≥]|\^(?!\{?\\circ)|\\(?:pi|sqrt|times|cdot|pm|[lg]eq?|log|ln)(?![a-z]))"
_PIECE_BEFORE: Final = re.compile(
    rf"(?:\d{_LINK}|{OR} \w ?= ?|(?:{_SYMBOL}|sqrt|/|\w [<>]) ?[({{]?|\}}\{{|[a-zA-Z]-|[a-z] —"
    r"|[a-zA-Z](?<!R)(?<!US)|\b(?i:not|than|minus|negative|step|question|confidence:?) |负"
    r"|\d\.?(?:\\overline\{)?|\d, \d+, |illion )\Z"
)
_PIECE_AFTER: Final = re.compile(
    rf"{_LINK}[-$]?\d|\.\d|e\d|, \d++[,.]| \d|[xyzikKMB]\b| ?{_SYMBOL}|\.\\overline| and a half"
)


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
    if _EQUATIONS.search(mark):
        return None
    notation = read_notation(re.split(r"=|\\approx", mark)[-1])
    if notation.number is not None or _ALGEBRA.search(notation.text):
        return notation.number
    found = list(NUMBER.finditer(notation.text))
    return _whole_value(found[0]) if len(found) == 1 else None


def _unmarked_number(reply: str) -> Fraction | None:
    statement = _STATEMENT.match(reply)
    if statement and is_supposed(reply, statement.start("last")):
        return None
    found = _stated(statement) or _in_bold(reply) or _last(reply)
    return _whole_value(found) if found else None


def _whole_value(found: re.Match[str]) -> Fraction | None:
    """None if the number is only a piece of what is said."""
    text, (start, end) = found.string, found.span()
    scale = _SCALE.match(text, end)
    if _PIECE_AFTER.match(text, scale.end() if scale else end):
        return None
    if _PIECE_BEFORE.search(text, max(start - 12, 0), start):
        return None
    return read_notation(found[0] + scale[0].lower()).number if scale else value_of(found)


def _stated(statement: re.Match[str] | None) -> re.Match[str] | None:
    found = statement and NUMBER.match(statement.string, statement.end())
    if not found:
        return None
    reply, (start, end) = found.string, found.span()
    if _LIST_ITEM.match(reply, start) or _CALCULATION.match(reply, end):
        return None
    return None if RETRACTION.search(reply, end) else found


def _in_bold(reply: str) -> re.Match[str] | None:
    start = reply.rfind("\n") + 1
    line, bolds = reply[start:], _BOLD.finditer(reply, start)
    found = [number for bold in bolds for number in NUMBER.finditer(reply, *bold.span(1))]
    if len(found) != 1 or line.startswith("**") or "=" in line.rpartition("**")[2]:
        return None
    return found[0]


def _last(reply: str) -> re.Match[str] | None:
    """None in a JSON object with several numbers, whose order says nothing."""
    found = list(NUMBER.finditer(reply, reply.rfind("\n") + 1)) or list(NUMBER.finditer(reply))
    if not found or (reply.startswith("{") and len(NUMBER.findall(reply)) > 1):
        return None
    return found[-1]
