"""Two versions of a judge on the same labels, compared case by case."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from runoff_judging.rates import Sample
from runoff_replay.stats.intervals import Interval
from runoff_traces.base.errors import InputError, listed

Direction = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    """This judge minus the other on one rate. A missing verdict counts as wrong for either."""

    name: str
    this: float
    other: float
    difference: float
    interval: Interval
    only_this_right: int
    only_other_right: int
    finding: Direction


@dataclass(frozen=True, slots=True)
class VersionComparison:
    other: str
    differences: tuple[Difference, ...]


def compare_verdicts(this: pl.DataFrame, other: pl.DataFrame) -> list[Difference]:
    """Agreement, TPR and TNR of two binary judges. Raises InputError unless the labels match."""
    this, other = (frame.drop_nulls("human").sort("case_id") for frame in (this, other))
    ours, theirs = (frame.select("case_id", "human") for frame in (this, other))
    if not ours.equals(theirs):
        apart = pl.concat([ours, theirs]).unique(keep="none")["case_id"].unique().sort()
        raise InputError(f"`against`: the cases or their labels differ, in {listed(apart)}.")
    human = pl.col("human")
    rates = {"Agreement": pl.lit(True), "TPR": human, "TNR": ~human}
    return differences(this, other, human.eq_missing(pl.col("judge")), rates)


def differences(
    this: pl.DataFrame, other: pl.DataFrame, right: pl.Expr, rates: Mapping[str, pl.Expr]
) -> list[Difference]:
    """For each named set of rows that is not empty, the difference in the share that is right."""
    sample = Sample(this.with_columns(this=right, other=other.select(right).to_series()))
    ours, theirs = pl.col("this"), pl.col("other")

    def gain(won: Any, lost: Any, same: Any) -> Any:
        return (won - lost) / (won + lost + same)

    found = []
    for name, among in rates.items():
        this_rate, other_rate = sample.rate(ours, among).value, sample.rate(theirs, among).value
        if this_rate is None or other_rate is None:
            continue
        cells = sample.cells(
            among & ours & ~theirs, among & ~ours & theirs, among & (ours == theirs)
        )
        low, high = sample.interval(gain, cells, lowering=(0, 1, 0), raising=(1, 0, 0))
        found.append(
            Difference(
                name=name,
                this=this_rate,
                other=other_rate,
                difference=gain(*(cell.weight for cell in cells)),
                interval=(low, high),
                only_this_right=cells[0].rows,
                only_other_right=cells[1].rows,
                finding=_direction(low, high),
            )
        )
    return found


def _direction(low: float, high: float) -> Direction:
    if low > 0:
        return "better"
    return "worse" if high < 0 else "cannot tell"
