"""The one of a closed set of options that a reply chooses: a letter, or a label such as yes."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Final

from runoff_harness.answers import wording
from runoff_harness.answers.marks import marked
from runoff_harness.answers.notation import without_fonts
from runoff_harness.answers.wording import AND, DENIAL, OR, RETRACTION, WORD_CHARACTER, is_supposed

_MARKUP: Final = re.compile(r"[*_`$\"“”«»„「」]|\\[()\[\]]|\\(?=&)")
_BOLD: Final = re.compile(r"\*\*([^*\n]++)\*\*")
_CLAUSE: Final = re.compile(r"(?:[^\n.。!?,;]|\.\d)++\??")
_SENTENCE_END: Final = re.compile(r"(?<=[.!?]) (?=[A-Z])|(?<!:)\n")
_IN_A_CLAUSE: Final = r"[^\n.。!?,;)]"
# What is said of a bare option. After a bracket, a colon or a dash comes the option's own text.
_REMARK: Final = re.compile(
    r"(?<![)\]】])(?:(?! [-—]|[:【]| (?:because|since|as(?! well| [A-Z])|which|over|than)\b)"
    rf"{_IN_A_CLAUSE}){{1,30}}{WORD_CHARACTER}*"
)


class ClosedSet:
    """Reads replies for one kind of option. What is ambiguous chooses none."""

    def __init__(
        self,
        option: str,
        mention: str,
        spelled: Callable[[str], str | None],
        *,
        is_rare: bool,
        rival: str = "(?!)",
    ) -> None:
        """`option` is a pattern for an option where one is expected, and `mention` for one that
        stands anywhere. If a mention `is_rare`, one anywhere in a reply counts, and otherwise only
        one in its last sentence. An option that `rival` follows is not chosen.
        """
        self._spelled, self._is_rare = spelled, is_rare
        self._mention = re.compile(mention)
        found = f"(?P<option>{option})"
        self._opening = re.compile(rf"{found}(?=[).,:;!。]| [-—]|\s*$|(?<=[)\]]) )")
        self._stated = wording.from_the_end(
            rf"(?:{wording.STATEMENT}"
            r"|(?i:\b(?:correct|best|right|closest|final) (?:option|choice)(?: is\b| ?:)))"
            rf"[\s:,']*+{found}"
        )
        self._implied = [
            re.compile(pattern, re.MULTILINE)
            for pattern in (
                rf"(?i:\bI(?: would| will|'d|'ll)? (?:choose|pick|select|go with))[\s:]*+{found}",
                rf"{found} is (?:the )?(?:correct|right|best|answer)\b",
                rf"(?i:\b(?:it is|it's|it must be|I think(?: it is| it's)?)) {found}\.?\s*+\Z",
                rf"^(?i:answer) {found}\.?$",
                rf"(?<!不)(?:选择?(?!项)|应该是|正确的是){found}",
            )
        ]
        self._after_answer = re.compile(
            rf"{wording.OTHER_WORD_FOR_ANSWER}{_IN_A_CLAUSE}{{0,30}}?{found}", re.MULTILINE
        )
        self._after_colon = re.compile(rf":\s*+{found}(?:[.。]?$|,\s\w+:|\s?\}})", re.MULTILINE)
        self._option = re.compile(option, re.MULTILINE)
        self._doubt = re.compile(
            rf"(?:[ ,(]*+{OR}(?: \w+)??|,? ?{AND}| ?[,/]) ?(?:{option})(?! is\b)"
            rf"|\?| is (?:wrong|incorrect)|{rival}"
        )

    def chosen(self, reply: str) -> str | None:
        """The option that is marked, or else stated, or else on its own, or else the only one."""
        if (mark := marked(reply)) and (option := self._chosen_in(mark)):
            return option
        return self._chosen_in(reply)

    def _chosen_in(self, reply: str) -> str | None:
        lines = [line for line in map(plain, filter(None, reply.splitlines())) if line]
        if not lines:
            return None
        text = "\n".join(lines)
        if statement := self._stated.match(text):
            if is_supposed(text, statement.start("last")):
                return None
            return self._unless_taken_back(statement)
        if implied := self._implied_from(text, 0):
            return _only(implied)
        if loose := list(self._after_answer.finditer(text)):
            return _only(None if self._is_denied(one[0]) else self._read(one) for one in loose)
        first, last = self._opening.match(text), self._opening.match(lines[-1])
        openings = {self._read(found) for line in lines if (found := self._opening.match(line))}
        if len(openings) == 1 and (found := last or first):
            return self._unless_taken_back(found)
        if last:  # A list of the options ends in one, but not in one that stands alone.
            return None if lines[-1][last.end() :].strip(").。") else self._read(last)
        scope = text
        if not self._is_rare:
            scope = _SENTENCE_END.split("\n".join(lines[-2:]))[-1]
        return self._after_a_colon(scope) or self._only_named(scope, reply)

    def _after_a_colon(self, text: str) -> str | None:
        fields = list(self._after_colon.finditer(text))
        if not fields or self._is_denied(text[: fields[-1].end()].rpartition("\n")[2]):
            return None
        return _only({*map(self._read, fields), self._unless_taken_back(fields[-1])})

    def _only_named(self, text: str, reply: str) -> str | None:
        named = self._named(text)
        if len(named) > 1:
            named &= self._named("\n".join(map(plain, _BOLD.findall(reply))))
        return _only(named)

    def _unless_taken_back(self, statement: re.Match[str]) -> str | None:
        text, end = statement.string, statement.end()
        later = self._implied_from(text, end)
        if retraction := RETRACTION.search(text, end):
            later |= self._named(text[retraction.end() :])
        return _only({self._read(statement), *later})

    def _implied_from(self, text: str, start: int) -> set[str | None]:
        found = [one for pattern in self._implied for one in pattern.finditer(text, start)]
        return {None if is_supposed(text, one.start()) else self._read(one) for one in found}

    def _named(self, text: str) -> set[str | None]:
        """The options that a text names, other than to deny them or to ask about them."""
        clauses = _CLAUSE.findall(text)
        kept = [one for one in clauses if not one.endswith("?") and not self._is_denied(one)]
        return {self._spelled(found[0]) for one in kept for found in self._mention.finditer(one)}

    def _is_denied(self, clause: str) -> bool:
        """An option may itself be a word of denial, as "no" and "not spam" are."""
        return bool(DENIAL.search(self._mention.sub(" ", clause)))

    def _read(self, found: re.Match[str]) -> str | None:
        """None if the rest of its clause denies the option, or names another, in any language."""
        text, end = found.string, found.end("option")
        chosen = self._spelled(found["option"])
        if remark := _REMARK.match(text, end):
            others = {self._spelled(one[0]) for one in self._option.finditer(text, *remark.span())}
            if others - {chosen} or self._is_denied(remark[0]):
                return None
        return None if self._doubt.match(text, end) else chosen


def plain(text: str) -> str:
    """Without markup, and with the usual forms of full-width letters and signs."""
    return without_fonts(_MARKUP.sub("", unicodedata.normalize("NFKC", text)))


def _only(options: Iterable[str | None]) -> str | None:
    distinct = set(options)
    return distinct.pop() if len(distinct) == 1 else None


def word(pattern: str) -> str:
    """The pattern, where it is no part of a longer word."""
    return rf"(?<!{WORD_CHARACTER})(?<!\w-)(?<!\d\.)(?:{pattern})(?!{WORD_CHARACTER}|-\w|\.\d)"
