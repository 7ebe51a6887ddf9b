"""Numerals in other countries' forms, rewritten as English writes them, or else made unreadable."""

import re
import unicodedata
from functools import cache
from typing import Final

_NO_VALUE: Final = r"\frac{0}{0}"  # It stands where a number does, so no other is taken for it.

_GAP: Final = r"(?:[ \xa0\N{THIN SPACE}\u202f'\N{RIGHT SINGLE QUOTATION MARK}\u066c]|\\[,;: ] ?)"
_COMMA: Final = r"(?:\{,\}|,(?:\\! ?)?)"
_NUMERAL: Final = re.compile(
    r"\d(?<!\d\d)(?!(?<=[0-9])[0-9]*+(?:[-+*/=<>)\n]|\. |$))"  # Most need no rewriting.
    rf"\d*+(?:(?:{_GAP}|\uff0c)\d{{3}}(?!\d)|(?:{_COMMA}|[.:\uff0e\u066b])\d++)*+"
    # Words that multiply it. Those of English from a thousand up are read with it.
    r"(?P<scale> ?(?:[万萬億亿百만억천]|千(?![米克瓦]))[\d万萬千百만천]*+"
    r"| (?i:mil|mill[eó]n?|mila|millon\w+|milh\w+|milion\w*|million[a-z]+|mill?iard\w*|mio|mrd"
    r"|mille|tausend|tysi\w+|bin|ribu|juta|nghìn|triệu|lakhs?|crores?|लाख|آلاف|ألف|hundred|dozen|bn"
    r"|тыс\w*|млн|млрд|(?:миллион|миллиард)\w*)\b)?"
)
# In these forms a gap is _, the decimal mark that Arabic has of its own is ;, and each digit is 0.
_WITH_POINT: Final = re.compile(
    r"(?:0+|0{1,3}(?:,000)+|0{1,2}(?:,00)+,000|0{1,3}(?:_000)+)(?:[.;]0+)?"
)
_WITH_COMMA: Final = re.compile(r"(?:0+|0{1,3}(?:\.000)+|0{1,3}(?:_000)+)(?:,0+)?")

_ENGLISH: Final = re.compile(r"\b(?:the|are|and|that|with|has|have)\b", re.IGNORECASE)
# Signs of a language in which the comma is the decimal mark: its letters, or its commonest words.
_COMMA_LANGUAGE: Final = re.compile(
    r"[À-ÖØ-öø-žЀ-ӿẠ-ỹ]++|[\u03ac-\u03ce]{3,}|\b(?i:ist|sind|das|der|est|sont|les|el|es|los|il|sono"
    r"|het|zijn|och|er|je|jest|adalah|rp|antwort|antwoord|respuesta|resposta|risposta|svaret|vastaus"
    r"|cevap|jawaban\w*|hasil\w*|ergebnis|resulta[dt]o|risultato|totale)\b"
)


def in_english_form(text: str, reply: str) -> str:
    """Some text of a reply, with ASCII digits, a decimal point and no marks between thousands.

    1,234 and 1.234 are read as in English, unless the reply seems to be in a language that reads
    them otherwise. 7,5 is a decimal only in such a language, since it may also be a list.
    """

    @cache
    def has_decimal_commas() -> bool:
        """By a count, since a prompt may have any language end with "The answer is"."""
        return len(_COMMA_LANGUAGE.findall(reply)) > len(_ENGLISH.findall(reply))

    def rewritten(found: re.Match[str]) -> str:
        if found["scale"]:
            return _NO_VALUE
        if found[0].isascii() and found[0].isdigit():
            return found[0]
        numeral = _with_plain_signs(found[0])
        form = re.sub(r"\d", "0", numeral)
        with_point = _WITH_POINT.fullmatch(form) and not re.match(r"0,", numeral)
        with_comma = _WITH_COMMA.fullmatch(form) and not re.match(r"0\.", numeral)
        as_point = re.sub("[,_]", "", numeral).replace(";", ".")
        as_comma = re.sub("[._]", "", numeral).replace(",", ".")
        if with_point and (not with_comma or as_point == as_comma or not has_decimal_commas()):
            return as_point
        if with_comma and not with_point and (re.search("[._]", form) or has_decimal_commas()):
            return as_comma
        return _NO_VALUE

    return _NUMERAL.sub(rewritten, text)


def _with_plain_signs(numeral: str) -> str:
    numeral = re.sub(_COMMA, ",", re.sub(_GAP, "_", numeral))
    numeral = numeral.replace("\uff0e", ".").replace("\u066b", ";")
    return "".join(str(unicodedata.decimal(sign, sign)) for sign in numeral)
