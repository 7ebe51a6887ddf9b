"""A judge that gives ratings, against labels that may be ratings too. No threshold is needed."""

import math
from dataclasses import dataclass
from typing import Final

import polars as pl

from runoff_judging.gate import Assessment, Criterion, Gate
from runoff_replay.stats.intervals import Interval, Z, share_interval
from runoff_replay.stats.pairs import ordered_pairs
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, note, warning

_NAME: Final = "Pairs in the right order"


@dataclass(frozen=True, kw_only=True)
class Ratings(Assessment):
    """How well a judge's ratings follow the labels. A figure is null where it is undefined."""

    n: int  # Labelled cases with a rating.
    errors: int  # Labelled cases without one.
    unlabelled: int
    mixed_tasks: int  # With two rated cases of different quality.
    auc: float | None  # The share of such pairs that it orders rightly, averaged over those tasks.
    auc_interval: Interval | None
    rank_correlation: float | None  # Spearman's, over all cases.
    rank_correlation_interval: Interval | None

    def shortfalls(self) -> list[Finding]:
        found = []
        if self.errors:
            said = (
                f"{counted(self.errors, 'more case')} had no rating. The figures leave them out, "
                "and the gate counts their pairs as wrongly ordered."
            )
            found.append(warning("no_verdict", said, self.errors))
        if self.unlabelled:
            said = f"Left out, because there is no label: {counted(self.unlabelled, 'case')}."
            found.append(note("unlabelled_cases", said, self.unlabelled))
        return found


def measure_ratings(cases: pl.DataFrame, gate: Gate) -> Ratings:
    """`cases` has `task`, `quality` and `score`. A case that is of no task is one of its own."""
    labelled = cases.drop_nulls("quality")
    rated = labelled.drop_nulls("score")
    shares = ordered_pairs(rated)["auc"]
    correlation, bounds = _rank_correlation(rated)
    return Ratings(
        **gate.conclude([_criterion(labelled, gate)]),
        n=rated.height,
        errors=labelled.height - rated.height,
        unlabelled=cases.height - labelled.height,
        mixed_tasks=len(shares),
        auc=_mean(shares),
        auc_interval=share_interval(shares.to_numpy(), None),
        rank_correlation=correlation,
        rank_correlation_interval=bounds,
    )


def _criterion(labelled: pl.DataFrame, gate: Gate) -> Criterion:
    """A task's share is scaled down by that of its pairs in which both cases have a rating."""
    rated = labelled.drop_nulls("score")
    tasks = (
        _pair_counts(labelled)
        .join(_pair_counts(rated), on="task", how="left", suffix="_rated")
        .join(ordered_pairs(rated), on="task", how="left")
    )
    shares = (tasks["auc"] * tasks["pairs_rated"] / tasks["pairs"]).fill_null(0)
    value, interval = _mean(shares), share_interval(shares.to_numpy(), None)
    if value is None or interval is None:
        reason = f"{_NAME} is unknown: it takes tasks that each have cases of different quality."
        return Criterion(name=_NAME, status="open", reason=reason)
    status = gate.status(value, interval)
    side = {"met": "reaching", "failed": "below"}.get(status, "which may or may not reach")
    reason = (
        f"{_NAME} is {value:.2f} on {counted(len(shares), 'task')} "
        f"({interval[0]:.2f} to {interval[1]:.2f}), {side} {gate.bar:g}."
    )
    return Criterion(name=_NAME, status=status, reason=reason, value=value, interval=interval)


def _pair_counts(cases: pl.DataFrame) -> pl.DataFrame:
    """How many pairs of different quality each task has, if it has any."""
    alike = pl.col("len").cast(pl.Int64)
    counts = cases.group_by("task", "quality").len().group_by("task")
    return counts.agg(pairs=(alike.sum() ** 2 - (alike**2).sum()) / 2).filter(pl.col("pairs") > 0)


def _rank_correlation(rated: pl.DataFrame) -> tuple[float | None, Interval | None]:
    """The interval is Fisher's, with each task counted once, as its cases are not independent."""
    value = rated.select(pl.corr("quality", "score", method="spearman")).item()
    if value is None or math.isnan(value):
        return None, None
    tasks = rated["task"].n_unique()
    if tasks <= 3 or abs(value) > 1 - 1e-12:
        return value, None
    reach = Z * math.sqrt((1 + value**2 / 2) / (tasks - 3))
    return value, (math.tanh(math.atanh(value) - reach), math.tanh(math.atanh(value) + reach))


def _mean(shares: pl.Series) -> float | None:
    return float(shares.to_numpy().mean()) if len(shares) else None
