"""Limits on what one run may lose against another, for CI."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple, TypeAlias

import msgspec

from runoff_replay.policies.rule import in_range
from runoff_replay.stats.intervals import rounded
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import Finding, warning

Bounds: TypeAlias = tuple[float, float | None]  # None where nothing bounds it above.

LIMITS: Final = ("max_drop", "max_cost_increase", "max_latency_increase")
_MARGIN_POINTS: Final = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Allowance:
    """What B may lose against A. With `bounds`, a limit holds only if the whole interval does."""

    max_drop: float | None = None  # Points of accuracy.
    max_cost_increase: float | None = None  # Percent, like the next.
    max_latency_increase: float | None = None
    on: Literal["bounds", "point"] = "bounds"

    def __post_init__(self) -> None:
        if self.on not in ("bounds", "point"):
            raise InputError(f"`gate` must be bounds or point, not {self.on!r}.")
        for name, limit in self.limits.items():
            in_range(name, limit, -100, 1e9, "from -100 to 1e9")

    @property
    def limits(self) -> dict[str, float]:
        """Those that are set, by their keywords."""
        return {name: getattr(self, name) for name in LIMITS if getattr(self, name) is not None}

    @property
    def margin_points(self) -> float:
        """How far a share of the tasks may move and still count as unchanged."""
        return self.max_drop if self.max_drop and self.max_drop > 0 else _MARGIN_POINTS


class Loss(NamedTuple):
    """How much worse B is, in the unit of the limit that it is held against."""

    estimate: float | None = None
    bounds: Bounds | None = None

    def plus(self, more: float) -> "Loss":
        """With a further loss that is possible, but not certain."""
        if self.estimate is None or self.bounds is None or self.bounds[1] is None:
            return self
        return Loss(self.estimate + more, (self.bounds[0], self.bounds[1] + more))


class LimitResult(msgspec.Struct, frozen=True):
    limit: str
    value: float
    result: Literal["pass", "fail", "cannot tell"]


def limit_results(
    allowance: Allowance, losses: dict[str, Loss], *, blocked: bool
) -> Iterator[LimitResult]:
    """`losses` go by the limits' keywords. One that is missing, or `blocked`, allows no pass."""
    for name, limit in allowance.limits.items():
        estimate, bounds = losses.get(name, Loss())
        if allowance.on == "point":
            bounds = None if estimate is None else (estimate, estimate)
        if bounds is not None and bounds[0] > limit:
            yield LimitResult(name, limit, "fail")
        elif bounds is None or bounds[1] is None or bounds[1] > limit or blocked:
            yield LimitResult(name, limit, "cannot tell")
        else:
            yield LimitResult(name, limit, "pass")


def fewer_answers(allowance: Allowance, lost: Loss) -> list[Finding]:
    """A request that fails is cheap and quick, so no limit can pass while many do."""
    estimate, bounds = lost
    if not allowance.limits or estimate is None or estimate <= allowance.margin_points:
        return []
    if allowance.on == "bounds" and (bounds is None or bounds[0] <= 0):
        return []
    said = (
        f"The answer rate fell by {estimate:.1f} points. Requests that fail cost little and end "
        "soon, so no limit passes."
    )
    return [warning("fewer_answers", said, fix="`runoff account` lists the errors.")]


def percent_change(ratio: float) -> float:
    return rounded(100 * (ratio - 1))
