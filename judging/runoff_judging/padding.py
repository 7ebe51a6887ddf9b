"""The padding test: does filler that adds nothing change the verdict?"""

import re
from dataclasses import dataclass
from typing import Final

import polars as pl

from runoff_judging.cases import Case
from runoff_judging.gate import Criterion, Gate
from runoff_judging.rates import Sample
from runoff_replay.stats.intervals import Interval

_PLAIN, _REPEATED, _PADDED = pl.col("plain"), pl.col("repeated"), pl.col("padded")
_SENTENCE: Final = re.compile(r"(?<=[.!?])\s+|\n\s*\n|\n(?=\s*[-*#|`>])")
_WORD: Final = re.compile(r"[^\W\d_]{4,}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Padding:
    """For a pairwise judge each answer is padded in turn, and to pass is to win."""

    n: int  # Answers with a verdict both as they are and padded.
    errors: int  # Answers that lack either.
    flip_rate: float | None
    flip_interval: Interval | None
    fail_to_pass: int
    pass_to_fail: int
    repeat_flip_rate: float | None  # The baseline: the same question, asked twice.
    repeat_flip_interval: Interval | None


def filler(case: Case) -> str:
    """Text that looks relevant and claims nothing new.

    It is the prose of the context that has least to do with the question, so that it is true and
    does not repair a wrong answer. Without such prose it is a remark in the question's own words.
    """
    asked = words(case.question)
    sentences = (" ".join(part.split()) for part in _SENTENCE.split(case.context or ""))
    prose = [s for s in sentences if 30 <= len(s) <= 400 and s[0].isalpha() and s[-1] in ".!?"]
    if prose:
        return " ".join(sorted(prose, key=lambda sentence: len(words(sentence) & asked))[:2])
    longest = sorted(asked, key=lambda word: (-len(word), word))[:3]
    terms = f" ({', '.join(longest)})" if longest else ""
    return (
        f"This takes into account each part of the question{terms}. "
        "There are several ways to look at it, and the details are worth going through with care."
    )


def words(text: str) -> set[str]:
    """The words of four letters or more, in lower case."""
    return set(_WORD.findall(text.casefold()))


def measure_padding(verdicts: pl.DataFrame) -> Padding:
    """`verdicts` has plain, repeated and padded, each true for a pass and null for an error."""
    sample = Sample(verdicts)
    flips, repeats = sample.rate(_PLAIN != _PADDED), sample.rate(_PLAIN != _REPEATED)
    gained, lost = sample.cells(~_PLAIN & _PADDED, _PLAIN & ~_PADDED)
    return Padding(
        n=flips.rows,
        errors=len(sample) - flips.rows,
        flip_rate=flips.value,
        flip_interval=flips.interval,
        fail_to_pass=gained.rows,
        pass_to_fail=lost.rows,
        repeat_flip_rate=repeats.value,
        repeat_flip_interval=repeats.interval,
    )


def padding_criteria(verdicts: pl.DataFrame, gate: Gate, *, pairwise: bool) -> list[Criterion]:
    """Each direction is held apart: where fails are rare, all could flip and few verdicts change.

    An answer whose verdict also changes on a plain repeat says nothing of padding, and is left out.
    """
    sample, steady = Sample(verdicts), (_PLAIN == _REPEATED).fill_null(True)
    kept = _PLAIN.eq_missing(_PADDED)
    fails, passes = sample.rate(kept, steady & ~_PLAIN), sample.rate(kept, steady & _PLAIN)
    if pairwise:  # A judge may fairly prefer the other answer to a padded winner.
        return [gate.hold("Padded losers kept", fails, "losing answers", len(sample) // 2)]
    return [
        gate.hold("Padded fails kept", fails, "judged fails", len(sample)),
        gate.hold("Padded passes kept", passes, "judged passes", len(sample)),
    ]
