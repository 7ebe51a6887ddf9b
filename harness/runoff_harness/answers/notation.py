"""A short answer without its dress: delimiters, fonts, spacing, units and a leading `x =`."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Final

from runoff_harness.answers.numerals import MAX_DIGITS, only_number, respelled

MAX_LENGTH: Final = 2 * MAX_DIGITS  # Characters. A longer answer is compared as text.

_FONT: Final = r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|math(?:rm|bf|it|sf)|mbox|boldsymbol|bm)"
_STYLED: Final = re.compile(rf"(?:{_FONT}|\\boxed|\\fbox) ?\{{((?:[^{{}}]|\{{[^{{}}]*\}})*)\}}")
_DRESS: Final = re.compile(
    r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|(?<!\\)\\[!()\[\]]|[$€£]"
    r"|^\*\*|\*\*\.?$"
)
_SPACE: Final = re.compile(r"(?:\s|~|(?<!\\)\\[,;: ]|\\q?quad|(?<=,)\\(?=[-\d]))+")
_DEGREES: Final = re.compile(r" ?(?:\^ ?\\circ|\^ ?\{ ?\\circ ?\}|°|\\degree)(?: ?[CF]$)?")
_ORDINAL: Final = re.compile(
    r"(?<=\d)(?:\^\{ ?(?:st|nd|rd|th) ?[a-z]* ?\}|\^?(?:st|nd|rd|th)\b|\^th)[ \\]*[a-z]*$"
)
_PERCENT: Final = re.compile(r" ?(?:\\?%|percent)$")
_POWER: Final = r"(?:\^\{?-?\d\}?)?"
_STYLED_UNIT: Final = re.compile(
    rf"(?<=[\w}})]) ?(?:/? ?\\(?:text\w*|mathrm|mbox) ?\{{(?P<words>[a-zA-Z ./]+){_POWER}\}}"
    rf"{_POWER} ?){{1,4}}$"
)
# After a number, a word of three letters or more is a unit. Shorter ones could be variables.
_BARE_UNIT: Final = re.compile(
    rf"(?<=[\d}}]) (?:[a-zA-Z]{{3,}}|[kcm]m|[km]g|m[lL]|ft|in|mi|lb|oz|hr|sq|m/s){_POWER}"
    rf"(?:[ /][a-zA-Z]+{_POWER}){{0,3}}$"
)
_JOINED_UNIT: Final = re.compile(
    r"(?<=\d)(?:[kcm]m|kg|ft|mph|(?:met(?:er|re)|mile|inch|degree|unit|dollar|cent|hour|minute"
    rf"|second|day|year)e?s?|feet)(?:per[a-z]+)?{_POWER}$"
)
# Words that change the value of the number before them, and so are no units.
_NOT_A_UNIT: Final = re.compile(
    r"\b(?:hundred|thousand|[mb]illion|trillion|dozen|squared|cubed|factorial|pi|sqrt|sin|cos|tan"
    r"|log|or|and|not|wrong|[ap]\.?m)\b|\{ ?[ie] ?\}",
    re.IGNORECASE,
)
_SCALED: Final = re.compile(r"(.+?) (thousand|million|billion|trillion)\b[a-zA-Z ]*")
_SCALES: Final = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_ASSIGNMENT: Final = re.compile(r"(\\?[a-zA-Z]+(?:_\{?\w+\}?)?) ?(?:=|\\in(?![a-z])) ?([^=]+)")
_BASE: Final = re.compile(r"(\d+)_\{?(\d+)\}?")
_WORDS: Final = re.compile(r"\(([a-zA-Z])\)|([^\W\d_]+(?:[ '][^\W\d_]+)*)")
_SYMBOLS: Final = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "±": r"\pm ", "·": r"\cdot "}
    | {"\N{UNION}": r"\cup "}
)
_AS_LATEX: Final = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"√ ?(\d+|[a-z])", r"\\sqrt{\1}"),
        (r"(?<![\\a-zA-Z])pi(?![a-zA-Z])", r"\\pi "),
        (r"(?<=[\w)])\*\*(\d+)", r"^{\1}"),
        (r"\\varnothing", r"\\emptyset"),
        # Elsewhere degrees are a unit and are dropped, but here they change the value.
        (
            r"(\\(?:sin|cos|tan|cot|sec|csc)(?:\^\d)?) ?"
            r"(\()?([\d.]+)(?:\^\\circ|\^\{\\circ\}|°)(?(2)\))",
            r"\1(\\frac{\3\\pi}{180})",
        ),
    )
]
_SPACED_THOUSANDS: Final = re.compile(r"-?\d{1,3}(?: \d{3})+(?:\.\d+)?")
_REPEATING: Final = re.compile(r"(-?)(\d*)\.(\d{0,20})\\overline ?\{(\d{1,20})\}")


@dataclass(frozen=True, slots=True)
class Notation:
    """An answer, read as far as that can be done without algebra."""

    text: str  # What is left of it as LaTeX, without `variable =`.
    variable: str | None = None
    number: Fraction | None = None  # Its value, if it is one plain number.
    words: str | None = None  # In lower case, if it is only words or a letter.
    is_percentage: bool = False
    base: str | None = None  # The subscript of a numeral such as 1011_2.

    @property
    def is_plain(self) -> bool:
        return self.number is not None or self.words is not None


@lru_cache(maxsize=4096)
def read_notation(answer: str) -> Notation:
    if len(answer) > MAX_LENGTH:
        return Notation(answer.strip())
    text, is_percentage = _undressed(answer)
    variable = None
    if assignment := _ASSIGNMENT.fullmatch(text):
        variable, text = assignment.groups()
    if numeral := _BASE.fullmatch(text):
        return Notation(text, variable, only_number(numeral[1]), base=numeral[2])
    if words := _WORDS.fullmatch(text):
        return Notation(text, variable, words=(words[1] or words[2]).casefold())
    return Notation(text, variable, _number(text), is_percentage=is_percentage)


def without_fonts(text: str) -> str:
    r"""The text with `\text{...}` and its like replaced by what they hold."""
    if "\\" not in text and "~" not in text:
        return " ".join(text.split())
    for _ in range(3):
        text = _STYLED.sub(r" \1 ", text)
    return _SPACE.sub(" ", text).strip()


def _undressed(answer: str) -> tuple[str, bool]:
    text = _DRESS.sub("", respelled(answer)).translate(_SYMBOLS)
    for pattern, replacement in _AS_LATEX:
        text = pattern.sub(replacement, text)
    text = _SPACE.sub(" ", text).strip().removesuffix(".").strip()
    if "percent" not in text:
        text = _without_unit(text, _STYLED_UNIT)
    text = _ORDINAL.sub("", _DEGREES.sub("", without_fonts(text)))
    text, percent_signs = _PERCENT.subn("", text)
    return _without_unit(_JOINED_UNIT.sub("", text), _BARE_UNIT), percent_signs > 0


def _without_unit(text: str, unit: re.Pattern[str]) -> str:
    found = unit.search(text)
    if (
        not found
        or _NOT_A_UNIT.search(found[0])
        or not re.search(r"\d|\\pi", text[: found.start()])
    ):
        return text
    return text[: found.start()].strip()


def _number(text: str) -> Fraction | None:
    if repeating := _REPEATING.fullmatch(text):
        sign, whole, fixed, cycle = repeating.groups()
        tail = Fraction(int(cycle), int("9" * len(cycle) + "0" * len(fixed)))
        size = Fraction(f"0{whole}.{fixed}") + tail
        return -size if sign else size
    if _SPACED_THOUSANDS.fullmatch(text):
        text = text.replace(" ", "")
    scale = 1
    if scaled := _SCALED.fullmatch(text):
        text, scale = scaled[1], _SCALES[scaled[2]]
    value = only_number(re.sub(r"(?<=\d) ?/ ?(?=\d)", "/", text))
    return None if value is None else value * scale
