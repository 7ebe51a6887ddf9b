"""Which answers are equal as mathematics. Plain cases are settled here, the rest by the worker."""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Final

from runoff_harness.answers.notation import MAX_LENGTH, Notation, read_notation
from runoff_harness.answers.numerals import spelled
from runoff_harness.answers.worker import WORKER

_ROUNDED_DIGITS: Final = 6  # A decimal with this many significant digits may stand for a value.
_SIMPLE_DENOMINATOR: Final = 100
_DECIMAL: Final = re.compile(r"-?\d*\.\d+")
_ENCLOSED: Final = re.compile(r"([(\[]|\\\{)(.*)([)\]]|\\\})")
_THOUSANDS: Final = re.compile(r"\d,\d{3}(?!\d)")
_NO_MATHEMATICS: Final = re.compile(r"[\W_]*")
_CONSTANT: Final = re.compile(r"~?(-?[\d./]+(?:e[-+]\d{1,3})?)")
_VALUE: Final = re.compile(r"~?-?\d|complex\(|formula\(|huge\(")
# Sentences, and sets that are given by a condition.
_BEYOND_GRAMMAR: Final = re.compile(
    r"(?<![\\{a-zA-Z])[a-zA-Z]{12}|(?:(?<![\\a-zA-Z])[a-zA-Z]{4,} ){3}|^\\\{.*(?::|\\mid)"
)
_NOT_ONE_VALUE: Final = re.compile(r"[=<>\[\]&]|\\(?:pm|mp|[lg]e|in|cup|begin|[{}])")
# math-verify also accepts some different things for each other, such as an equation for its right
# side, an inequality for an interval, a bare list for a pair, and rounded members of either.
_LOOSE: Final = re.compile(r"relation\(|other\(|words\(")
_ROUNDED: Final = re.compile(r"\.\d{6}|%")


@lru_cache(maxsize=4096)
def plain_key(answer: str) -> str | None:
    """The answer's key if it can be made without algebra, and so without waiting."""
    return _plain_key(read_notation(answer))


@lru_cache(maxsize=4096)
def math_key(answer: str) -> str:
    """Text that answers share when they are equal as mathematics.

    It depends on this answer alone. One that cannot be worked out in time is keyed by its text.
    """
    notation = read_notation(answer)
    key = _plain_key(notation) or _list_key(notation.text, _worked_member_key)
    return key or _fingerprint(notation.text) or _text_key(notation)


@lru_cache(maxsize=4096)
def equal(answer: str, reference: str) -> bool:
    given, expected = read_notation(answer), read_notation(reference)
    if given.base and expected.base and given.base != expected.base:
        return False
    if given.variable and expected.variable and given.variable != expected.variable:
        return _accepts(_equation(expected), _equation(given))
    if _text_key(given) == _text_key(expected):
        return True
    key, expected_key = math_key(answer), math_key(reference)
    if key == expected_key:
        return True
    value, expected_value = _constant(key), _constant(expected_key)
    if value is not None and expected_value is not None:
        return _stands_for(given, value, expected, expected_value)
    if not _may_be_accepted(given, key, expected, expected_key):
        return False
    return _accepts(_equation(expected), _equation(given))


def _may_be_accepted(given: Notation, key: str, expected: Notation, expected_key: str) -> bool:
    """Whether math-verify could still call these equal, although their keys differ."""
    if key == _text_key(given) or expected_key == _text_key(expected):
        return False
    if _is_word(given) or _is_word(expected) or (given.is_plain and expected.is_plain):
        return False
    if _is_single(key) and _is_single(expected_key):
        return False
    if _LOOSE.search(key + expected_key) or _ROUNDED.search(given.text + expected.text):
        return True
    return key.startswith("FiniteSet") and expected_key.startswith("(")


@lru_cache(maxsize=4096)
def _plain_key(notation: Notation) -> str | None:
    if notation.number is not None:
        return spelled(_unrounded(notation, notation.number))
    if notation.words is not None:
        return f"words({notation.words})"
    text = notation.text
    if len(text) > MAX_LENGTH or _NO_MATHEMATICS.fullmatch(text) or _BEYOND_GRAMMAR.search(text):
        return _text_key(notation)
    return _list_key(text, _member_key)


def _member_key(member: Notation) -> str | None:
    return None if member.number is None else _plain_key(member)


def _worked_member_key(member: Notation) -> str | None:
    """The grammar reads a list's members several times faster one by one than together."""
    if member.text.count("(") != member.text.count(")") or _NOT_ONE_VALUE.search(member.text):
        return None
    key = _member_key(member) or _fingerprint(member.text)
    return key if key and _VALUE.match(key) else None


def _list_key(text: str, key_of: Callable[[Notation], str | None]) -> str | None:
    """The key of a tuple, an interval or a set of values, as the worker would write it."""
    enclosed = _ENCLOSED.fullmatch(text)
    opening, inner, closing = enclosed.groups() if enclosed else ("", text, "")
    if "," not in inner or (_THOUSANDS.search(inner) and (", " in inner or not enclosed)):
        return None
    keys = []
    for member in map(read_notation, inner.split(",")):
        key = key_of(member)
        if key is None or member.variable or member.is_percentage:
            return None
        keys.append(key)
    if opening in ("(", "["):
        return opening + ",".join(keys) + closing
    distinct = sorted(set(keys))
    return distinct[0] if len(distinct) == 1 else f"FiniteSet{{{','.join(distinct)}}}"


def _text_key(notation: Notation) -> str:
    return f"text({re.sub(r'(?<![0-9]) | (?![0-9])', '', notation.text)})"


def _unrounded(notation: Notation, value: Fraction) -> Fraction:
    """The simple fraction that a long decimal stands for, as 0.333333 stands for a third."""
    simple = value.limit_denominator(_SIMPLE_DENOMINATOR)
    return simple if _is_rounding(notation, simple) else value


def _is_rounding(notation: Notation, value: Fraction) -> bool:
    """Whether this is a decimal with enough places, all of which are those of the value."""
    if notation.number is None or not _DECIMAL.fullmatch(notation.text):
        return False
    places = len(notation.text.partition(".")[2])
    if min(places, len(Decimal(notation.text).as_tuple().digits) + 1) < _ROUNDED_DIGITS:
        return False
    return round(value, places) == notation.number


def _stands_for(given: Notation, value: Fraction, expected: Notation, wanted: Fraction) -> bool:
    """Whether two different constants are a percentage and its share, or a value and its digits."""
    if given.is_percentage and not expected.is_percentage:
        return value / 100 == wanted
    if expected.is_percentage and not given.is_percentage:
        return wanted / 100 == value
    return _is_rounding(given, wanted) or _is_rounding(expected, value)


def _constant(key: str) -> Fraction | None:
    found = _CONSTANT.fullmatch(key)
    return Fraction(found[1]) if found else None


def _is_single(key: str) -> bool:
    """Whether it is one value or formula, so that a different key proves that it is different."""
    return bool(_VALUE.match(key))


def _is_word(notation: Notation) -> bool:
    return len(notation.words or "") > 3  # Fewer letters may be a product of variables.


def _equation(notation: Notation) -> str:
    if notation.variable is None:
        return notation.text
    return f"{notation.variable}={notation.text}"


@lru_cache(maxsize=65_536)
def _fingerprint(latex: str) -> str | None:
    fingerprint: str | None = WORKER.ask("fingerprint", latex)
    return fingerprint


@lru_cache(maxsize=65_536)
def _accepts(reference: str, answer: str) -> bool:
    return bool(WORKER.ask("accepts", reference, answer))
