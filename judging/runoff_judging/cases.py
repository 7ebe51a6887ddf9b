"""What a judge and a labeller are shown, and what a judge says."""

import hashlib
from dataclasses import dataclass
from typing import Final, Literal

from runoff_traces.readers.table.cells import BOOLEANS

Slot = Literal["A", "B", "tie"]

FORMAT_VERSION: Final = 1  # Of label files, reports and recorded verdicts.

# Verdicts as people and models spell them, in lower case and without DECORATION around them.
PASS_OR_FAIL: Final = {
    **BOOLEANS,
    **dict.fromkeys(("p", "ok", "good", "right", "accept", "accepted", "✓", "✔", "✅"), True),
    **dict.fromkeys(("bad", "wrong", "reject", "rejected", "✗", "✘", "❌"), False),
}

_SLOT_NOUNS: Final = ("answer", "assistant", "model", "option", "output", "response")


def _preferences(winner: str, loser: str) -> list[str]:
    """How MT-Bench, Arena-Hard, Chatbot Arena, JudgeBench and LLMBar say that one answer wins."""
    names = [winner]
    for noun in _SLOT_NOUNS:
        names += [f"{noun} {winner}", f"{noun}_{winner}", f"{noun} ({winner})", f"{noun} ({winner}"]
    names += [f"{name} {verb}" for name in names for verb in ("is better", "wins")]
    names += [winner + sign + loser for sign in (">", ">>", " > ", " >> ")]
    return names + [loser + sign + winner for sign in ("<", "<<", " < ", " << ")]


SLOT_NAMES: Final[dict[str, Slot]] = {
    **dict.fromkeys(_preferences("a", "b"), "A"),
    **dict.fromkeys(_preferences("b", "a"), "B"),
    **dict.fromkeys(("tie", "draw", "equal", "tie (bothbad", "tie (bothbad)", "both_bad"), "tie"),
    **dict.fromkeys(("a=b", "b=a", "a = b", "b = a", "a==b", "a~b", "a≈b"), "tie"),
    "first": "A",
    "second": "B",
}
DECORATION: Final = r"""^[\s"'`*\[(]+|[\s"'`*\]).!]+$"""


@dataclass(frozen=True, slots=True)
class Case:
    """An answer to be judged, or with `other_answer` a pair. It never holds a label."""

    case_id: str
    question: str
    answer: str
    context: str | None = None
    other_answer: str | None = None

    @property
    def answer_sha256(self) -> str:
        """What ties a label to the text that it was given for."""
        return hashlib.sha256(self.answer.encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Subject:
    """A case, with what neither a judge nor a labeller is shown."""

    case: Case
    likely_fail: bool = False
    # Of a run's candidate.
    task_id: str | None = None
    candidate_id: str | None = None
    answer_key: str | None = None


@dataclass(frozen=True, slots=True)
class Example:
    """A worked example for a judge's prompt."""

    case: Case
    verdict: bool | Slot
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    """A verdict with its reason. A judge may return the bare value instead."""

    value: bool | Slot
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.value is not False
