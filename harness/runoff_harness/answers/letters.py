"""The letters of a multiple-choice question as a closed set. Several may be chosen together."""

import re
from string import ascii_uppercase
from typing import Final

from runoff_harness.answers.closed_sets import ClosedSet, plain, word
from runoff_harness.answers.wording import AND

# "A" and "I" are also words, which they are taken for unless what follows shows otherwise.
_NOT_A_WORD: Final = r"(?![AI] (?!(?:is|because|since|as|and|or|und|oder|et|ou|[yeo])\b)[a-z]|Q:)"
_CAPITAL: Final = _NOT_A_WORD + word(
    r"[A-Z](?!['\N{RIGHT SINGLE QUOTATION MARK}]\w|\.[a-zA-Z]| ?[=^+]|#|\([a-z1])"
)
_ENCLOSED: Final = r"(?<![a-zA-Z])[(\[【] ?[A-Za-w] ?[)\]】]"  # Not x, y or z, which are variables.
_SMALL: Final = r"(?<![\w.'])[a-w](?=\)|\.?$|\. )"
_ONE: Final = f"(?:{_ENCLOSED}|{_CAPITAL})"
# A letter that opens a remark, as in "C, and B is a trap", is not among those that are chosen.
_ANOTHER: Final = rf"(?:,? ?{AND}|[,;]) ?{_ONE}(?! (?!(?:are correct|because|since|and)\b)[a-z])"
# Letters without a gap, as in ABD, are in order. Past J they are more likely to be a word.
_JOINED: Final = word("(?=[A-J]{2})" + "".join(f"{letter}?" for letter in ascii_uppercase[:10]))
_LETTERS: Final = f"{_JOINED}|{_ONE}(?:{_ANOTHER}){{0,25}}+|{_SMALL}"
_OPTION: Final = rf"(?:(?i:\b(?:option|choice|letter)s?) ?|选项)?(?:{_LETTERS})"
# A second option that is written out, as in "A. Rome, C. Oslo", or is set beside the first.
_RIVAL: Final = (
    r"(?:(?<=\))|(?<!\))[.)]) [^\n.:]{1,80}?(?:[,;\n]|(?<!\)) and) ?\(?[A-Z][.)] \S| ?\([A-Z]\)"
)
_MENTION: Final = r"(?<![a-zA-Z\d])\([A-Z]\)|\b(?i:option|choice) [A-Z]\b"
_FILLER: Final = re.compile(rf"(?i:option|choice|letter)s?|(?<= ){AND}(?= )")
_WRITTEN_SET: Final = re.compile(rf"(?:\(?[A-Za-z]\)?(?:$|,? ?{AND} ?|[,;] ?| ))+")


def _spelled(option: str) -> str:
    return ",".join(sorted(set(re.findall("[A-Z]", _FILLER.sub("", option).upper()))))


def letter_set(text: str) -> str | None:
    """`B,D` for text that is only letters, such as "(d), (b)" or "BD". Otherwise None."""
    text = plain(text)
    is_letters = _WRITTEN_SET.fullmatch(text) or re.fullmatch(_JOINED, text)
    return _spelled(text) if is_letters else None


LETTERS: Final = ClosedSet(_OPTION, _MENTION, _spelled, is_rare=False, rival=_RIVAL)
