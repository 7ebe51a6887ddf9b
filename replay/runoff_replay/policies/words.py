"""What a rule is called in a sentence, and what it is told in order to explain a pick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec


class Asking(NamedTuple):
    """One stage of a policy, for a rule that has its own way to say what that does."""

    n: int
    parameters: Mapping[str, Any]
    spare: int
    arms: int  # How many it names.
    whom: str  # Their names, as in "a and b".
    source: str  # As in " from a and b in turn". Empty without arms.
    is_followed: bool  # Another policy can take over.


@dataclass(frozen=True, kw_only=True)
class Words:
    """In each text, `{n}`, `{score}` and the parameters' names stand for their values.

    Attributes:
        family: What a chart's legend calls it, such as "majority vote".
        known_as: The name of its figure in papers, such as "maj@n".
        noun: What stands for a policy within a sentence, such as "a vote of {n}".
        glossary: A sentence for readers who meet its parameter.
        asks: What a stage does, where "Draw 8 answers and" would be a poor start. Else None.
    """

    family: str = ""
    known_as: str = ""
    noun: str = ""
    glossary: str = ""
    asks: Callable[[Asking], str | None] | None = None


class Seen(NamedTuple):
    """A candidate that a rule could have picked."""

    candidate_id: str
    answer: str | None  # None where the source did not keep its text.
    answer_key: str | None
    score: Any  # A number wherever the rule uses a score.


class Evidence(NamedTuple):
    """What one stage knew of one task when it picked. It holds no label."""

    candidates: list[Seen]  # In launch order.
    picked: Seen | None
    is_final: bool  # No later stage took over.
    score: str | None  # Its name.
    parameters: Mapping[str, Any]


class Votes(msgspec.Struct, frozen=True, kw_only=True):
    """One answer in a vote."""

    answer: str | None  # None where the source did not keep its text.
    votes: int
    weight: float | None  # Where the rule weighs votes by a score.
    candidate_ids: list[str]


class Reasons(NamedTuple):
    """Why a stage picked as it did."""

    sentences: list[str]
    tally: tuple[Votes, ...] = ()  # The winner first.
