"""The position-swap test: does a pairwise judge name the same answer in both orders?"""

from dataclasses import dataclass
from typing import Final

import polars as pl

from runoff_judging.agreement import Disagreement, disagreements
from runoff_judging.gate import Assessment, Criterion, Gate, not_run
from runoff_judging.rates import Sample
from runoff_judging.versions import Difference, differences
from runoff_replay.stats.intervals import Interval
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, warning

SLOTS: Final = pl.Enum(["A", "B", "tie"])
OTHER_SLOT: Final = {"A": "B", "B": "A", "tie": "tie"}

# Each names an answer by the slot that it has in the first order.
_HUMAN: Final = pl.col("human")
_FIRST: Final = pl.col("verdict")
_SECOND: Final = pl.col("verdict_swapped").replace(OTHER_SLOT)

_CONSISTENT: Final = _FIRST == _SECOND  # Null if either verdict is missing.
_JUDGED: Final = _CONSISTENT.is_not_null()
_DECISIVE: Final = _CONSISTENT & (_FIRST != "tie")
_RIGHT: Final = (_CONSISTENT & (_FIRST == _HUMAN)).fill_null(False)
_LABELLED: Final = _HUMAN.is_not_null()


@dataclass(frozen=True, kw_only=True)
class Swap(Assessment):
    """Figures are over the pairs that have a verdict in every order that was judged."""

    n: int
    errors: int  # Pairs that lack a verdict in either order.
    consistency: float | None  # Raw: the same answer, or a tie, in both orders.
    consistency_interval: Interval | None
    decisive_share: float | None  # The same answer in both orders: no tie once order-averaged.
    decisive_interval: Interval | None
    slot_wins: dict[str, int]  # Over both orders. An unbiased judge names A as often as B.
    order_averaged: dict[str, int]  # A win that does not survive the swap is a tie.
    labelled: int
    correct_first: int | None
    correct_swapped: int | None
    correct_both: int | None
    weighted: bool
    disagreements: tuple[Disagreement, ...]
    orders: int = 2  # With 1, every figure that needs the swap is None, or counts nothing.
    agreement: float | None = None  # With the labels, in the first order.
    agreement_interval: Interval | None = None

    def shortfalls(self) -> list[Finding]:
        if not self.errors:
            return []
        where = " in one order or both" if self.orders == 2 else ""
        said = f"{counted(self.errors, 'more pair')} lacked a verdict{where}."
        return [warning("no_verdict", said, self.errors)]


def measure_swap(pairs: pl.DataFrame, gate: Gate, *, needs_labels: bool = False) -> Swap:
    """`pairs` has case_id, verdict, human, note and reason, and may have verdict_swapped.

    With `needs_labels`, a judge cannot be fit unless pairs are labelled.
    """
    if "verdict_swapped" not in pairs:
        return _one_order(pairs, gate)
    sample, judged = Sample(pairs), pairs.filter(_JUDGED)
    agreed = sample.rate(_FIRST == _HUMAN, among=_JUDGED)
    consistent, decisive = sample.rate(_CONSISTENT), sample.rate(_DECISIVE, among=_JUDGED)
    labelled = judged["human"].count()
    first, second, both = (
        cell.rows if pairs["human"].count() else None
        for cell in sample.cells(
            _JUDGED & (_FIRST == _HUMAN), _JUDGED & (_SECOND == _HUMAN), _RIGHT
        )
    )
    averaged = pl.when(_CONSISTENT).then(_FIRST).otherwise(pl.lit("tie", SLOTS))
    return Swap(
        **gate.conclude(_criteria(sample, gate, needs_labels)),
        n=judged.height,
        errors=pairs.height - judged.height,
        consistency=consistent.value,
        consistency_interval=consistent.interval,
        decisive_share=decisive.value,
        decisive_interval=decisive.interval,
        slot_wins=_tally(pl.concat([judged["verdict"], judged["verdict_swapped"]])),
        order_averaged=_tally(judged.select(averaged).to_series()),
        labelled=labelled,
        correct_first=first,
        correct_swapped=second,
        correct_both=both,
        weighted=sample.weighted,
        agreement=agreed.value,
        agreement_interval=agreed.interval,
        disagreements=disagreements(
            pairs.filter(~_CONSISTENT.fill_null(False) | (_LABELLED & ~_RIGHT)).with_columns(
                judge=pl.when(_CONSISTENT)
                .then(_FIRST.cast(pl.String))
                .otherwise(pl.format("{}, then {}", _FIRST, _SECOND))
            )
        ),
    )


def _one_order(pairs: pl.DataFrame, gate: Gate) -> Swap:
    sample, judged = Sample(pairs), pairs.drop_nulls("verdict")
    agreed = sample.rate(_FIRST == _HUMAN)
    right = sample.rate(_FIRST.eq_missing(_HUMAN), among=_LABELLED)
    criteria = [
        gate.hold("Agreement", right, "labelled pairs", right.rows),
        not_run("Position swap", "the pairs were judged in one order only"),
    ]
    wrong = pairs.filter(_FIRST.is_null() | (_FIRST != _HUMAN))
    return Swap(
        **gate.conclude(criteria),
        n=judged.height,
        errors=pairs.height - judged.height,
        consistency=None,
        consistency_interval=None,
        decisive_share=None,
        decisive_interval=None,
        slot_wins=_tally(judged["verdict"]),
        order_averaged={},
        labelled=agreed.rows,
        correct_first=agreed.hits.rows,
        correct_swapped=None,
        correct_both=None,
        weighted=sample.weighted,
        disagreements=disagreements(wrong.with_columns(judge=_FIRST.cast(pl.String))),
        orders=1,
        agreement=agreed.value,
        agreement_interval=agreed.interval,
    )


def compare_swaps(this: pl.DataFrame, other: pl.DataFrame) -> list[Difference]:
    """Two pairwise judges. The frames hold the same pairs in order."""
    return [
        *differences(this, other, _CONSISTENT.fill_null(False), {"Consistency": pl.lit(True)}),
        *differences(this, other, _RIGHT, {"Right in both orders": _LABELLED}),
    ]


def _criteria(sample: Sample, gate: Gate, needs_labels: bool) -> list[Criterion]:
    given, pairs = sample.rate(_JUDGED), len(sample)
    consistent = sample.rate(_CONSISTENT.fill_null(False))
    # A tie is the right verdict on a pair that is labelled a tie.
    decisive = sample.rate(_DECISIVE.fill_null(False), among=_HUMAN.ne_missing("tie"))
    right = sample.rate(_RIGHT, among=_LABELLED)
    criteria = [
        gate.hold("Swap consistency", consistent, "pairs", pairs),
        gate.hold("Decisive share", decisive, "pairs not labelled a tie", pairs),
    ]
    if right.rows or needs_labels:
        criteria.append(gate.hold("Right in both orders", right, "labelled pairs", right.rows))
    else:
        criteria.append(not_run("Right in both orders", "no pair has a label"))
    if given.misses.rows:
        criteria.insert(0, gate.hold("Share with both verdicts", given, "pairs", pairs))
    return criteria


def _tally(slots: pl.Series) -> dict[str, int]:
    return {slot: int((slots == slot).sum()) for slot in OTHER_SLOT}
