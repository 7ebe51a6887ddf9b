"""Best-of-N in rational arithmetic, for independent draws from weighted types of answer."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import groupby, pairwise, product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Final, NamedTuple

import msgspec

from runoff_traces.base.documents import Result, decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import read_bytes, sha256

BUDGETS: Final = (1, 2, 4, 8, 16)
MAX_TYPES: Final = 10_000
MAX_DIGITS: Final = 4_000  # Of an exact probability. Python prints no integer of over 4,300.
MAX_SCORE_DIGITS: Final = 300
_ENUMERATED: Final = range(1, 6)
_MOST_SEQUENCES: Final = 20_000
_MONOTONIC: Final = range(1, 33)

# A verifier that likes one rare wrong answer best: selection improves up to n=2, then decays.
EXAMPLE: Final = b"""{"expected_answer": 323, "candidates": [
  {"id": "correct", "answer": 323, "weight": 6, "proxy_score": 80},
  {"id": "ordinary_error", "answer": 313, "weight": 3, "proxy_score": 20},
  {"id": "confident_error", "answer": 333, "weight": 1, "proxy_score": 99}]}
"""


class _Entry(msgspec.Struct):
    id: str | int
    answer: Any
    weight: Annotated[int, msgspec.Meta(gt=0)]
    proxy_score: Decimal  # As written, so that 0.1 is one tenth.


class _Fixture(msgspec.Struct):
    expected_answer: Any
    candidates: Annotated[list[_Entry], msgspec.Meta(min_length=1, max_length=MAX_TYPES)]


class AnswerType(NamedTuple):
    weight: int
    score: Fraction
    correct: bool


class Chances(NamedTuple):
    selected_correct: Fraction
    available: Fraction
    mean_score: Fraction


@dataclass(frozen=True, slots=True, kw_only=True)
class Exact(Result):
    chances: dict[int, Chances]  # By n.
    validation: dict[str, Any]
    fixture_sha256: str

    def contents(self) -> dict[str, Any]:
        return {
            "kind": "exact synthetic calculation, not an LLM benchmark",
            "fixture_sha256": self.fixture_sha256,
            "assumptions": [
                "independent draws with replacement",
                "fixed invented scores",
                "exact-answer ground truth",
            ],
            "validation": self.validation,
            "rows": [
                {
                    "candidates": n,
                    "correct_available_pct": round(float(100 * chances.available), 4),
                    "selected_correct_pct": round(float(100 * chances.selected_correct), 4),
                    "mean_selected_proxy_score": round(float(chances.mean_score), 4),
                    "selected_correct_exact": str(chances.selected_correct),
                    "correct_available_exact": str(chances.available),
                }
                for n, chances in self.chances.items()
            ],
        }


def exact(path: Path | None, budgets: Sequence[int] = BUDGETS) -> Exact:
    """Raises InputError for a malformed fixture, or for an n whose result would be too long."""
    types = _answer_types(read_bytes(path) if path else EXAMPLE, path)
    digits = len(str(sum(kind.weight for kind in types)))
    most = MAX_DIGITS // digits
    if most < _MONOTONIC[-1]:
        raise InputError(f"{path}: the weights must add up to at most 125 digits.")
    for n in budgets:
        if type(n) is not int or not 1 <= n <= most:
            raise InputError(f"n must be a whole number from 1 to {most:,} here, not {n!r}.")
    return Exact(
        chances={n: best_of(types, n) for n in budgets},
        validation=_validated(types, budgets),
        fixture_sha256=sha256(path) if path else hashlib.sha256(EXAMPLE).hexdigest(),
    )


def best_of(types: Sequence[AnswerType], n: int) -> Chances:
    """Types with equal scores win together, and the earliest draw among them goes by weight."""
    below, correct, score_sum = 0, Fraction(), Fraction()
    for score, group in groupby(sorted(types, key=lambda t: t.score), key=lambda t: t.score):
        tied = list(group)
        weight = sum(kind.weight for kind in tied)
        wins = (below + weight) ** n - below**n
        correct += wins // weight * sum(kind.weight for kind in tied if kind.correct)
        score_sum += wins * score
        below += weight
    wrong = sum(kind.weight for kind in types if not kind.correct)
    return Chances(correct / below**n, 1 - Fraction(wrong, below) ** n, score_sum / below**n)


def enumerated(types: Sequence[AnswerType], n: int) -> Chances:
    """The same figures from every sequence of n draws."""
    won: Counter[AnswerType] = Counter()
    available = 0
    for draws in product(types, repeat=n):
        weight = prod(draw.weight for draw in draws)
        won[max(draws, key=lambda draw: draw.score)] += weight
        available += weight * any(draw.correct for draw in draws)
    return Chances(
        Fraction(sum(weight for kind, weight in won.items() if kind.correct), won.total()),
        Fraction(available, won.total()),
        Fraction(sum(weight * kind.score for kind, weight in won.items()), won.total()),
    )


def _answer_types(content: bytes, place: object) -> list[AnswerType]:
    fixture = decode(content, _Fixture, place)
    name, times = Counter(entry.id for entry in fixture.candidates).most_common(1)[0]
    if times > 1:
        raise InputError(f"{place}: the candidate id {name} is repeated. Ids must be unique.")
    for entry in fixture.candidates:
        score = entry.proxy_score
        if not score.is_finite() or max(len(str(score)), abs(score.adjusted())) > MAX_SCORE_DIGITS:
            raise InputError(
                f"{place}: the proxy_score of {entry.id} must be a finite number "
                f"of at most {MAX_SCORE_DIGITS} digits."
            )
    expected, answers = fixture.expected_answer, [entry.answer for entry in fixture.candidates]
    if expected not in answers and str(expected) in map(str, answers):
        raise InputError(
            f"{place}: {expected} is text in one place and a number in another, so no answer "
            "would be correct. Write expected_answer as the candidates' answers are written."
        )
    return [
        AnswerType(e.weight, Fraction(e.proxy_score), e.answer == expected)
        for e in fixture.candidates
    ]


def _validated(types: Sequence[AnswerType], budgets: Sequence[int]) -> dict[str, Any]:
    """Check the formula on this very input, and say how. A failure is a fault of ours."""
    small = [n for n in _ENUMERATED if len(types) ** n <= _MOST_SEQUENCES]
    curve = [best_of(types, n) for n in _MONOTONIC]
    oracle = [kind._replace(score=Fraction(kind.correct)) for kind in types]
    checks = {
        "enumeration": all(enumerated(types, n) == curve[n - 1] for n in small),
        "bounds": all(0 <= point.selected_correct <= point.available <= 1 for point in curve),
        "monotonicity": all(
            fewer.available <= more.available and fewer.mean_score <= more.mean_score
            for fewer, more in pairwise(curve)
        ),
        "oracle": all(
            point.selected_correct == point.available
            for point in (best_of(oracle, n) for n in budgets)
        ),
    }
    if failed := [name for name, passed in checks.items() if not passed]:
        raise AssertionError(f"The exact calculation failed its own checks: {failed}")
    return {
        "exhaustive_enumeration_n": small,
        "probability_and_monotonicity_n": [_MONOTONIC[0], _MONOTONIC[-1]],
        "oracle_control": "passed",
    }
