"""Ways to find the short answer in an output. Each passes over a reasoning model's thinking."""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Final

from runoff_harness.answers.keys import Latex
from runoff_harness.answers.letters import chosen_letter
from runoff_harness.answers.marks import last_box, marked
from runoff_harness.answers.notation import read_notation
from runoff_harness.answers.numerals import NUMBER, respelled, spelled, value_of
from runoff_harness.answers.reasoning import conclusion
from runoff_traces.base.errors import InputError, listed

Extractor = Callable[[str], str | None]

_STATEMENT: Final = re.compile(
    r"(?:\banswer(?: is\b|[ *]*+:)|^####(?= \S+\s*+$))"
    r"(?:[\s:*$]|\\[(\[]|\b(?:about|approximately|therefore)\b)*+",
    re.IGNORECASE | re.MULTILINE,
)
# A number is no stated answer if it opens a calculation or a numbered list, or is taken back.
_CALCULATION: Final = re.compile(r"(?:[^\n.=]|\.\d){0,80}=| ?(?:[-+*/x] ?[\d$(]|\\(?:times|sqrt))")
_LIST_ITEM: Final = re.compile(r"1[.)] +\S.*\n\s*2[.)] ")
_RETRACTION: Final = re.compile(r"\b(?:wait|wrong|mistake|actually|incorrect)\b", re.IGNORECASE)
_SCALE: Final = re.compile(r" (?:thousand|million|billion|trillion)\b")
_BOLD: Final = re.compile(r"\*\*([^*\n]++)\*\*(?!:)")
_INDEX: Final = re.compile(r"[\^_](?:(?<=[a-zA-Z})]\^)|(?<=\w_))(?:\{-?\d++\}|-?\d++)")
_ALGEBRA: Final = re.compile(r"[\\^_+*/<>!]|\d[a-zA-Z]\b|\b[a-z] ?-|\d ?[a-z]$")


def number(output: str | None) -> str | None:
    """The number that an output gives as its answer, or None if it gives none.

    That is the number in the last box or answer tag, or else the one after "the answer is", or
    else the one in bold on the last line, or else the last. Equal numbers get one spelling, so
    `1,000.50` and `1000.5` vote together.

    Args:
        output: A model's whole reply.
    """
    reply = conclusion(output or "")
    if mark := marked(reply):
        return _marked_number(mark)
    value = _unmarked_number(_INDEX.sub("", respelled(reply)).strip())
    return None if value is None else spelled(value)


def choice(output: str | None) -> str | None:
    """The capital letter, from A to J, that an output chooses, or None if it chooses none.

    Args:
        output: A model's whole reply.
    """
    return chosen_letter(conclusion(output or ""))


def boxed(output: str | None) -> str | None:
    r"""What the last `\boxed{...}` or `\fbox{...}` holds, or None if there is no such box.

    Answers from this function vote together when they are equal as mathematics.

    Args:
        output: A model's whole reply.
    """
    content = last_box(conclusion(output or ""))
    return None if content is None else Latex(content)


def whole_text(output: str) -> str | None:
    return conclusion(output).strip() or None


def last_line(output: str) -> str | None:
    return conclusion(output).strip().rpartition("\n")[2] or None


EXTRACTORS: Final[dict[str, Extractor]] = {
    "text": whole_text,
    "number": number,
    "boxed": boxed,
    "choice": choice,
    "last-line": last_line,
}


def extractor(how: str) -> Extractor:
    """One of EXTRACTORS, or the group in the last match of a regular expression.

    Raises InputError for anything else.
    """
    if how in EXTRACTORS:
        return EXTRACTORS[how]
    try:
        pattern = re.compile(how, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"`extract`: {how} is not a regular expression: {error}.") from None
    if pattern.groups != 1:
        raise InputError(
            f"`extract` is {how}, and must be one of {listed(['auto', *EXTRACTORS], 6)}, "
            "or a regular expression with one (group)."
        )

    def last_match(output: str) -> str | None:
        found = pattern.findall(conclusion(output))
        return found[-1] if found else None

    return last_match


@lru_cache(maxsize=1024)
def _marked_number(mark: str) -> str | None:
    """A mark that holds several numbers, or algebra, holds no number."""
    notation = read_notation(re.split(r"=|\\approx", mark)[-1])
    value = notation.number
    if value is None and not _ALGEBRA.search(notation.text):
        found = list(NUMBER.finditer(notation.text))
        if len(found) == 1:
            value = value_of(found[0])
    return None if value is None else spelled(value)


def _unmarked_number(reply: str) -> Fraction | None:
    found = _stated(reply) or _in_bold(reply) or _last(reply)
    if not found:
        return None
    if scale := _SCALE.match(reply, found.end()):
        return read_notation(found[0] + scale[0]).number
    return value_of(found)


def _stated(reply: str) -> re.Match[str] | None:
    statements = list(_STATEMENT.finditer(reply))
    found = NUMBER.match(reply, statements[-1].end()) if statements else None
    if not found or _LIST_ITEM.match(reply, found.start()):
        return None
    if _CALCULATION.match(reply, found.end()) or _RETRACTION.search(reply, found.end()):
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
