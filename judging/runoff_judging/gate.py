"""From measured rates to fit, unfit or inconclusive, with the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Final, Literal, TypedDict

from runoff_judging.rates import TAIL, Rate
from runoff_replay.stats.intervals import Interval, more_tasks
from runoff_traces.base.documents import Result
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import Finding, note

Fitness = Literal["fit", "unfit", "inconclusive"]
Status = Literal["met", "failed", "open", "not run"]
GateKind = Literal["bounds", "point"]

MOST_FAILS: Final = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Criterion:
    """One rate that a judge must reach. Missing verdicts are among its misses."""

    name: str
    status: Status
    reason: str
    hits: int = 0
    of: int = 0
    value: float | None = None
    interval: Interval | None = None
    # If open: how many more labels, drawn as before, would settle it if the rate held.
    labels_needed: int | None = None


def not_run(name: str, why: str) -> Criterion:
    return Criterion(name=name, status="not run", reason=f"{name}: not run, as {why}.")


@dataclass(frozen=True, slots=True)
class Gate:
    """`bounds` holds each rate's 95% interval against the bar, and `point` its estimate."""

    method: GateKind = "bounds"
    bar: float = 0.8
    min_fails: int = 8

    def __post_init__(self) -> None:
        if self.method not in ("bounds", "point"):
            raise InputError(f"`gate` is {self.method}, and must be bounds or point.")
        if not 0 < self.bar <= 1 or (self.bar == 1 and self.method == "bounds"):
            raise InputError(f"`bar` is {self.bar}, and must be between 0 and 1, such as 0.8.")
        if not 0 <= self.min_fails <= MOST_FAILS:
            raise InputError(
                f"`min_fails` is {self.min_fails}, and must be from 0 to {MOST_FAILS:,}."
            )

    def hold(self, name: str, rate: Rate, unit: str, labels: int, *, fewest: int = 1) -> Criterion:
        """Hold a rate, measured on the `unit`s among so many labels, against the bar.

        `fewest` is how many units the point method asks for.
        """
        value, interval, needed = rate.value, rate.interval, None
        if value is None or interval is None:
            flawless = fewest if self.method == "point" else math.log(TAIL) / math.log(self.bar)
            needed = max(1, math.ceil(flawless))
            reason = f"{name} is unknown: there are no {unit}, and it takes at least {needed}."
            return Criterion(name=name, status="open", reason=reason, labels_needed=needed)

        status = self._status(rate, fewest)
        found = f"{name} is {self._shown(value)} on {rate.rows:,} {unit}"
        if self.method == "bounds":
            found += f" ({' to '.join(map(self._shown, interval))})"
        if status != "open":
            reason = f"{found}, {'reaching' if status == 'met' else 'below'} {self.bar:g}."
        elif (more := self._more_rows(rate, fewest)) is None:
            reason = f"{found}, too close to {self.bar:g} for more labels to settle this rate."
        else:
            needed = math.ceil(more * labels / rate.rows)
            among = f", out of {needed:,} more labels," if needed != more else ""
            reason = f"{found}; about {more:,} more{among} would settle this rate."
        return Criterion(
            name=name,
            status=status,
            reason=reason,
            hits=rate.hits.rows,
            of=rate.rows,
            value=value,
            interval=interval,
            labels_needed=needed,
        )

    def conclude(self, criteria: Sequence[Criterion]) -> "_Conclusion":
        """One failed criterion makes a judge unfit, and one open criterion keeps it from fit."""
        failed = [c for c in criteria if c.status == "failed"]
        unsettled = [c for c in criteria if c.status == "open"]
        verdict: Fitness = "fit"
        if failed:
            verdict = "unfit"
        elif unsettled:
            verdict = "inconclusive"
        deciding = failed or unsettled or criteria
        return _Conclusion(
            verdict=verdict,
            reasons=tuple(c.reason for c in deciding if c.status != "not run"),
            labels_needed=None if failed else self._labels_needed(unsettled),
            criteria=tuple(criteria),
            gate=self,
        )

    def is_sinking(self, criterion: Criterion) -> bool:
        """Whether more labels would fail it, if its rate held."""
        return criterion.value is not None and self._below(criterion.value)

    def status(self, value: float, interval: Interval, *, is_enough: bool = True) -> Status:
        """`is_enough` is whether the point method has the units that it asks for."""
        if self.method == "point":
            is_failed, is_met = self._below(value), is_enough
        else:
            is_failed, is_met = interval[1] < self.bar, interval[0] >= self.bar
        if is_failed:
            return "failed"
        return "met" if is_met else "open"

    def _status(self, rate: Rate, fewest: int) -> Status:
        assert rate.value is not None
        assert rate.interval is not None
        return self.status(rate.value, rate.interval, is_enough=rate.rows >= fewest)

    def _shown(self, value: float) -> str:
        """With enough decimals to tell which side of the bar it is on."""
        return f"{value:.{4 if 0 < abs(round(value - self.bar, 12)) < 0.005 else 2}f}"

    def _below(self, value: float) -> bool:
        return round(value, 12) < self.bar  # Sums of weights can miss an exact 0.8 by a hair.

    def _more_rows(self, rate: Rate, fewest: int) -> int | None:
        return more_tasks(rate.rows, lambda k: self._status(rate.times(k), fewest) != "open")

    def _labels_needed(self, unsettled: Sequence[Criterion]) -> int | None:
        """Enough for the first criterion that is heading below the bar, or else for all."""
        sinking = [c.labels_needed for c in unsettled if c.labels_needed and self.is_sinking(c)]
        if sinking:
            return min(sinking)
        needs = [c.labels_needed for c in unsettled if c.labels_needed]
        return max(needs, default=0) if len(needs) == len(unsettled) else None


class _Conclusion(TypedDict):
    verdict: Fitness
    reasons: tuple[str, ...]
    labels_needed: int | None
    criteria: tuple[Criterion, ...]
    gate: Gate


class Figures(Result):
    """A dataclass whose fields are its JSON keys."""

    def contents(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, kw_only=True)
class Assessment(Figures):
    """Figures that end in a verdict on the judge."""

    verdict: Fitness
    reasons: tuple[str, ...]
    labels_needed: int | None  # 0 when fit. Null when unfit, or too close to the bar to settle.
    criteria: tuple[Criterion, ...]
    gate: Gate

    @cached_property
    def findings(self) -> Sequence[Finding]:  # type: ignore[override]
        skipped = [note("test_not_run", c.reason) for c in self.criteria if c.status == "not run"]
        return skipped + self.shortfalls()

    def shortfalls(self) -> list[Finding]:
        """What is missing from the data under the figures."""
        return []
