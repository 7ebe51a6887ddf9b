"""Keys, which say which answers count as the same in a vote.

A key is made from one answer, without the reference and without the other candidates. So a live
policy, a resumed run and a replay all group the same answers.
"""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Final

import anyio

from runoff_harness.answers import graders
from runoff_harness.answers.equivalence import math_key, plain_key
from runoff_harness.answers.json_values import json_key
from runoff_harness.answers.label_sets import label_key
from runoff_harness.answers.letters import letter_set
from runoff_harness.answers.notation import read_notation
from runoff_harness.answers.numerals import spelled

VoteKey = Callable[[str], str]


class Latex(str):
    """An answer that was found in a box, and so votes with the answers that equal it."""

    __slots__ = ()


def text_key(answer: str) -> str:
    return answer


@lru_cache(maxsize=4096)
def number_key(answer: str) -> str:
    value = read_notation(answer).number
    return answer if value is None else spelled(value)


def letters_key(answer: str) -> str:
    return letter_set(answer) or answer


_KEY_OF_GRADER: Final[dict[object, VoteKey]] = {
    graders.exact: text_key,
    graders.numeric: number_key,
    graders.math: math_key,
    graders.choice: letters_key,
    graders.label: label_key,
    graders.json: json_key,
}


def implied_key(grade: object) -> VoteKey | None:
    """The key that groups answers as a built-in grader does, or None for any other grader."""
    return next((key for grader, key in _KEY_OF_GRADER.items() if grader is grade), None)


def vote_key(answer: object, how: VoteKey | None = None) -> str | None:
    """The key of an answer, or None if there is no answer. It may wait for the algebra worker."""
    text = _text(answer)
    if not text:
        return None
    return str(_chosen(answer, how)(text))


async def vote_key_async(answer: object, how: VoteKey | None = None) -> str | None:
    """As `vote_key`, waiting in a thread. An answer was paid for, so this is not cancelled."""
    text, chosen = _text(answer), _chosen(answer, how)
    if not text:
        return None
    if chosen is not math_key and chosen in _KEY_OF_GRADER.values():
        return chosen(text)
    if chosen is math_key and (plain := plain_key(text)):
        return plain
    with anyio.CancelScope(shield=True):
        key = await anyio.to_thread.run_sync(vote_key, answer, how)
    return key  # noqa: RET504  A type checker cannot know that this scope swallows nothing.


def prepare(how: VoteKey | None) -> None:
    """Start what these keys need, so that the first request to a server does not wait for it."""
    if how is math_key:
        math_key("x+1")


def answer_hash(key: str) -> str:
    """What stands for a key on a span, which may leave the machine."""
    return hashlib.blake2b(key.encode(errors="replace"), digest_size=8).hexdigest()


def _text(answer: object) -> str:
    return "" if answer is None else str(answer).strip()


def _chosen(answer: object, how: VoteKey | None) -> VoteKey:
    if how:
        return how
    return math_key if isinstance(answer, Latex) else text_key
