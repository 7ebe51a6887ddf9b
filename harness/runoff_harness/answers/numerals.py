"""Numbers as people and models write them, read exactly."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Final

MAX_DIGITS: Final = 1000
_TOO_LARGE: Final[int] = 10**MAX_DIGITS

_DIGITS: Final = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d++)"
_DECIMAL: Final = rf"(?:{_DIGITS}(?:\.\d++)?|(?<![\w.])\.\d++)"
_EXPONENT: Final = r"\{ ?[-+]?\d{1,3} ?\}|\([-+]?\d{1,3}\)|[-+]?\d{1,3}(?!\d)"
# A minus is a sign only where it cannot be a subtraction or a range: "= -7", but not "14-7".
NUMBER: Final = re.compile(
    r"(?P<sign>(?<![\w)}])-)?[$€£]?(?:"
    r"(?:(?<!\d)(?P<whole>\d++) ?)?"
    rf"\\frac\{{ ?(?P<top>-?{_DECIMAL}) ?\}}\{{ ?(?P<bottom>-?{_DECIMAL}) ?\}}"
    r"|(?<!\d)(?P<mixed>\d++) (?P<part>\d{1,2})/(?P<parts>[1-9]\d?)(?!\.?\d)"
    rf"|(?P<value>{_DECIMAL})(?:"
    r"[eE](?P<e>[-+]?\d{1,3})(?!\d)"
    rf"| ?(?:\\times|\\cdot|[x*]) ?10 ?\^(?P<ten>{_EXPONENT})"
    rf"|\^(?P<power>{_EXPONENT})"
    r"|/(?P<over>0*+[1-9]\d*+)(?!\.\d)"
    r")?)",
    re.ASCII,
)
# The forms of ASCII's digits and signs that Chinese and Japanese keyboards type.
_FULL_WIDTH: Final = {ord(sign) + 0xFEE0: sign for sign in "0123456789+-./%="}
_RAISED: Final = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_RESPELLINGS: Final = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        ("[\N{MINUS SIGN}\N{EN DASH}\N{NON-BREAKING HYPHEN}]", "-"),
        ("\N{MULTIPLICATION SIGN} ?", r"\\times "),
        (r"\\\$", "$"),
        (r"\{,\}|,\\! ?", ","),
        ("(?<=\\d)(?:\\\\[,;: ] ?|[\N{THIN SPACE}\u202f\xa0])(?=\\d{3}(?!\\d))", ","),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\frac ?(\d) ?", r"\\frac{\1}"),
        (r"\\frac ?(\{[^{}]{1,40}\}) ?(\d)", r"\\frac\1{\2}"),
        (r"\\frac ?(\{[^{}]{1,40}\}) ?\{", r"\\frac\1{"),
        (r"(\$|[={(\[] ?)- ", r"\1-"),
    )
]
_ASCII_TO_RESPELL: Final = re.compile(r"\\|\{,\}|- ")  # No respelling matches ASCII without one.
_SUPERSCRIPT: Final = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+")
_VULGAR_FRACTION: Final = re.compile("[¼-¾⅐-⅞]")


def respelled(text: str) -> str:
    """The text with each way to write a sign, a separator or a fraction made the usual one."""
    if not text.isascii():
        text = text.translate(_FULL_WIDTH)
    elif not _ASCII_TO_RESPELL.search(text):
        return text
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    if text.isascii():
        return text
    text = _SUPERSCRIPT.sub(lambda raised: f"^{{{raised[0].translate(_RAISED)}}}", text)
    return _VULGAR_FRACTION.sub(_as_latex_fraction, text)


def only_number(text: str) -> Fraction | None:
    """The value of respelled text that is one number and nothing else."""
    found = NUMBER.fullmatch(re.sub(r"^(?:\+ ?|(-) )", r"\1", text))
    return value_of(found) if found else None


def value_of(found: re.Match[str]) -> Fraction | None:
    """The value of a match of NUMBER. None if it divides by zero or has too many digits."""
    if len(found[0]) > MAX_DIGITS:
        return None
    try:
        size = _size(found)
    except ZeroDivisionError:
        return None
    if not is_writable(size):
        return None
    return -size if found["sign"] else size


def is_writable(value: Fraction) -> bool:
    return max(abs(value.numerator), value.denominator) < _TOO_LARGE


def spelled(value: Fraction) -> str:
    """As a decimal if it has one, or else as a fraction in lowest terms."""
    if value.denominator == 1:
        return str(value.numerator)
    places = value.denominator.bit_length()
    scaled = value * 10**places
    if scaled.denominator != 1 or places > MAX_DIGITS:
        return str(value)
    return f"{Decimal(f'{scaled}e-{places}'):f}".rstrip("0")


def _size(found: re.Match[str]) -> Fraction:
    if found["top"]:
        return int(found["whole"] or 0) + _decimal(found["top"]) / _decimal(found["bottom"])
    if found["mixed"]:
        return int(found["mixed"]) + Fraction(int(found["part"]), int(found["parts"]))
    value = _decimal(found["value"])
    if found["power"]:
        return value ** _exponent(found["power"])
    if exponent := found["e"] or found["ten"]:
        return value * Fraction(10) ** _exponent(exponent)
    if found["over"]:
        return value / int(found["over"])
    return value


@lru_cache(maxsize=4096)
def _decimal(text: str) -> Fraction:
    return Fraction(text.replace(",", ""))


def _exponent(text: str) -> int:
    return int(text.strip("{}() "))


def _as_latex_fraction(found: re.Match[str]) -> str:
    top, bottom = unicodedata.normalize("NFKC", found[0]).split("\N{FRACTION SLASH}")
    return rf"\frac{{{top}}}{{{bottom}}}"
