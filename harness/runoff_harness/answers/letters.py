"""The letter that a reply chooses among the options of a multiple-choice question."""

import re
from functools import lru_cache
from typing import Final

from runoff_harness.answers.marks import marked
from runoff_harness.answers.notation import without_fonts

_MARKUP: Final = re.compile(r"[*_`$\"“”]|\\[()\[\]]")
# "A" and "I" are also words, which they are taken for unless what follows shows otherwise.
_NOT_A_WORD: Final = (
    r"(?!I['\N{RIGHT SINGLE QUOTATION MARK}]|[AI] (?!(?:is|because|since|as|and|or)\b)[a-z])"
)
_LETTER: Final = (
    r"(?:(?i:option|choice|letter) ?)?(?:"
    r"[(\[] ?(?P<enclosed>[A-Ja-j]) ?[)\]]"
    rf"|{_NOT_A_WORD}(?P<capital>[A-J])(?![\w'-]|\.\w| ?[=^+])"
    r"|(?P<small>[a-j])(?=\)|\.?[ \t\r]*+$|\. )"
    r")(?!,? (?:or|and) \(?[A-J]\b(?! (?:is|are)\b)| ?[,/] ?\(?[A-J]\b(?! [a-z]))"
)
_STATEMENTS: Final = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"(?i:\banswer(?: to [^.:\n]{1,40}?)?"
        r"(?: (?:is|would be|should be|must be|will be)\b| ?[:=])"
        r"(?:[\s:,]++(?:therefore|thus|then|clearly|(?:most )?likely|probably))?)"
        rf"[\s:,]*+{_LETTER}",
        r"(?i:\b(?:correct|best|right|closest|final) (?:option|choice)(?: is\b| ?:)"
        rf"|\bI(?: would| will|'d|'ll)? (?:choose|pick|select|go with))[\s:]*+{_LETTER}",
        rf"(?<!\w){_LETTER} is (?:the )?(?:correct|right|best|answer)\b",
        r"(?i:\b(?:it is|it's|it must be|I think(?: it is| it's)?)) "
        rf"{_LETTER}\.?\s*+\Z",
        rf"^(?i:answer) {_LETTER}\.?[ \t\r]*+$",
    )
]
_OPENING: Final = re.compile(rf"{_LETTER}(?=[).:]|\s*$|(?<=[)\]]) )")
_MENTION: Final = re.compile(r"(?<!\w)\(([A-J])\)|\b(?i:option|choice) ([A-J])\b")
_DENIAL: Final = re.compile(r"\b(?:not|none|neither|cannot|wrong|incorrect)\b|n't", re.IGNORECASE)


def chosen_letter(text: str) -> str | None:
    """The letter that is marked, or else the last one stated, or else that of the last line."""
    mark = marked(text)
    if mark and (letter := _marked_letter(mark)):
        return letter
    lines = [line for line in map(_plain, text.splitlines()) if line]
    if not lines:
        return None
    if letter := _stated("\n".join(lines)):
        return letter
    listed = {letter for line in lines if (letter := _opening(line))}
    if len(listed) == 1 and (letter := _opening(lines[-1]) or _opening(lines[0])):
        return letter
    if len(lines[-1]) <= len("(A).") and (letter := _opening(lines[-1])):
        return letter
    return None if _opening(lines[-1]) else _only_mention(lines[-1])


@lru_cache(maxsize=1024)
def _marked_letter(mark: str) -> str | None:
    plain = _plain(mark)
    return _opening(plain) or _stated(plain)


def _plain(text: str) -> str:
    return without_fonts(_MARKUP.sub("", text))


def _stated(text: str) -> str | None:
    for statement in _STATEMENTS:
        if found := list(statement.finditer(text)):
            return _letter(found[-1])
    return None


def _opening(line: str) -> str | None:
    found = _OPENING.match(line)
    return _letter(found) if found else None


def _only_mention(line: str) -> str | None:
    sentence = re.split(r"(?<=[.!?]) (?=[A-Z])", line)[-1]
    letters = {enclosed or named for enclosed, named in _MENTION.findall(sentence)}
    if len(letters) != 1 or _DENIAL.search(sentence):
        return None
    return str(letters.pop())


def _letter(found: re.Match[str]) -> str:
    return (found["enclosed"] or found["capital"] or found["small"]).upper()
