"""The one of a closed set of options that a reply chooses: a letter, or a label such as yes."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Final

from runoff_harness.answers import wording
from runoff_harness.answers.marks import marked
from runoff_harness.answers.notation import without_fonts
from runoff_harness.answers.wording import AND, DENIAL, OR, RETRACTION, WORD_CHARACTER

_MARKUP: Final = re.compile(r"[*_`$\"“”«»„「」]|\\[()\[\]]|\\(?=&)")
_BOLD: Final = re.compile(r"\*\*([^*\n]++)\*\*")
_CLAUSE: Final = re.compile(r"[^\n.。!?,;]++\??")
_REST_OF_CLAUSE: Final = r"[^\n.。!?,;)]"


class ClosedSet:
    """Reads replies for one kind of option. What is ambiguous chooses none."""

    def __init__(
        self, option: str, mention: str, spelled: Callable[[str], str | None], *, is_rare: bool
    ) -> None:
        """`option` is a pattern for an option where one is expected, and `mention` for one that
        stands anywhere. If a mention `is_rare`, one anywhere in a reply counts, and otherwise only
        one in its last sentence.
        """
        self._spelled, self._is_rare = spelled, is_rare
        self._mention = re.compile(mention)
        found = f"(?P<option>{option})"
        self._opening = re.compile(rf"{found}(?=[).,:;!。]| [-—]|\s*$|(?<=[)\]]) )")
        self._stated = re.compile(
            rf"(?:{wording.STATEMENT}"
            r"|(?i:\b(?:correct|best|right|closest|final) (?:option|choice)(?: is\b| ?:)))"
            rf"[\s:,']*+{found}",
            re.MULTILINE,
        )
        self._implied = [
            re.compile(pattern, re.MULTILINE)
            for pattern in (
                rf"(?i:\bI(?: would| will|'d|'ll)? (?:choose|pick|select|go with))[\s:]*+{found}",
                rf"{found} is (?:the )?(?:correct|right|best|answer)\b",
                rf"(?i:\b(?:it is|it's|it must be|I think(?: it is| it's)?)) {found}\.?\s*+\Z",
                rf"^(?i:answer) {found}\.?$",
            )
        ]
        self._after_answer = re.compile(
            rf"{wording.OTHER_WORD_FOR_ANSWER}{_REST_OF_CLAUSE}{{0,30}}?{found}"
            rf"(?P<rest>{_REST_OF_CLAUSE}{{0,30}})",
            re.MULTILINE,
        )
        self._after_colon = re.compile(rf":\s*+{found}[.。]?\Z")
        self._option = re.compile(option, re.MULTILINE)
        # An option that another follows at once, or that is denied after it, is not chosen.
        self._doubt = re.compile(
            rf"(?:,? ?(?:{OR}|{AND})| ?[,/]) ?(?:{option})(?! is\b)"
            r"|\?|.?.? ?(?:아[니닙]|では[なあ])"
        )

    def chosen(self, reply: str) -> str | None:
        """The option that is marked, or else stated, or else on its own, or else the only one."""
        if (mark := marked(reply)) and (option := self._chosen_in(mark)):
            return option
        return self._chosen_in(reply)

    def _chosen_in(self, reply: str) -> str | None:
        lines = [line for line in map(plain, reply.splitlines()) if line]
        if not lines:
            return None
        text = "\n".join(lines)
        if statements := list(self._stated.finditer(text)):
            return self._unless_taken_back(statements[-1])
        if implied := self._implications(text, 0):
            return self._read(implied[-1])
        if loose := list(self._after_answer.finditer(text)):
            return _only(map(self._read_clause, loose))
        first, last = self._opening.match(lines[0]), self._opening.match(lines[-1])
        openings = {self._read(found) for line in lines if (found := self._opening.match(line))}
        if len(openings) == 1 and (last or first):
            return openings.pop()
        if last:  # A list of the options ends in one, but not in one that stands alone.
            return None if lines[-1][last.end() :].strip(").。") else self._read(last)
        if (found := self._after_colon.search(text)) and not self._is_denied(lines[-1]):
            return self._read(found)
        scope = text if self._is_rare else re.split(r"(?<=[.!?]) (?=[A-Z])", lines[-1])[-1]
        named = self._named(scope)
        if len(named) > 1:
            named &= self._named("\n".join(map(plain, _BOLD.findall(reply))))
        return _only(named)

    def _unless_taken_back(self, statement: re.Match[str]) -> str | None:
        text, end = statement.string, statement.end()
        later = {self._read(found) for found in self._implications(text, end)}
        if retraction := RETRACTION.search(text, end):
            later |= self._named(text[retraction.end() :])
        return _only({self._read(statement), *later})

    def _implications(self, text: str, start: int) -> list[re.Match[str]]:
        found = [one for pattern in self._implied for one in pattern.finditer(text, start)]
        return sorted(found, key=re.Match.start)

    def _named(self, text: str) -> set[str | None]:
        """The options that a text names, other than to deny them or to ask about them."""
        clauses = _CLAUSE.findall(text)
        kept = [one for one in clauses if not one.endswith("?") and not self._is_denied(one)]
        return {self._spelled(found[0]) for one in kept for found in self._mention.finditer(one)}

    def _is_denied(self, clause: str) -> bool:
        """An option may itself be a word of denial, as "no" and "not spam" are."""
        return bool(DENIAL.search(self._mention.sub(" ", clause)))

    def _read_clause(self, found: re.Match[str]) -> str | None:
        if self._is_denied(found[0]) or self._option.search(found["rest"]):
            return None
        return self._read(found)

    def _read(self, found: re.Match[str]) -> str | None:
        if self._doubt.match(found.string, found.end("option")):
            return None
        return self._spelled(found["option"])


def plain(text: str) -> str:
    """Without markup, and with the usual forms of full-width letters and signs."""
    return without_fonts(_MARKUP.sub("", unicodedata.normalize("NFKC", text)))


def _only(options: Iterable[str | None]) -> str | None:
    distinct = set(options)
    return distinct.pop() if len(distinct) == 1 else None


def word(pattern: str) -> str:
    """The pattern, where it is no part of a longer word."""
    return rf"(?<!{WORD_CHARACTER})(?:{pattern})(?!{WORD_CHARACTER}|-\w)"
