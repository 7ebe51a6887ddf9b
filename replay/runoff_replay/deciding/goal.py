"""What the user asks of `decide`: a tolerance, and limits that a policy has to meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Final

from runoff_replay.engine.latency import deadline_within
from runoff_replay.policies.rule import in_range
from runoff_replay.policies.settings import checked
from runoff_replay.trials.trials import Trial
from runoff_traces.base.errors import InputError

# What each limit is on.
LIMITS: Final = {"max_cost_per_task": "cost", "max_p95_ms": "time", "max_error_rate": "errors"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Goal:
    """The cheapest policy that meets the limits and is within `tolerance` of the baseline."""

    tolerance: float = 1  # Points of accuracy.
    max_n: int | None = None
    max_cost_per_task: Decimal | None = None  # Dollars, or tokens where there are no prices.
    max_p95_ms: float | None = None
    max_error_rate: float | None = None  # Of the answers given.
    deadlines_ms: Sequence[float] = ()  # Tried beside none, and beside one for `max_p95_ms`.
    allow_unknown: bool = False  # Rank on known cost even where unknown cost could change it.
    unproven: bool = False  # Freeze the cheapest policy that only looks good enough.
    best: bool = False  # Freeze the policy that is clearly more accurate than the baseline.
    choices: int = 1  # The most candidates to ask for in one request.
    score_max: float | None = None

    def __post_init__(self) -> None:
        in_range("tolerance", self.tolerance, 0, 100, "from 0 to 100 points")
        if self.best and self.unproven:
            raise InputError("One policy is frozen, so give `best` or `unproven`, and not both.")
        checked("choices", self.choices)
        if self.score_max is not None:
            in_range("score_max", self.score_max, -1e300, 1e300, "a finite number")
        if self.max_n is not None:
            checked("max_n", self.max_n)
        if self.max_error_rate is not None:
            in_range("max_error_rate", self.max_error_rate, 1e-9, 1 - 1e-9, "between 0 and 1")
        cost = self.max_cost_per_task
        if cost is not None and not (cost.is_finite() and cost >= 0 and abs(cost.adjusted()) < 30):
            raise InputError(f"`max_cost_per_task` must be 0, or from 1e-29 to 1e29, not {cost}.")
        if self.max_p95_ms is not None:
            in_range("max_p95_ms", self.max_p95_ms, 0, 1e12, "from 0 to 1e12 milliseconds")
        for deadline in self.deadlines_ms:
            checked("deadline_ms", deadline)

    @property
    def deadlines(self) -> list[float]:
        deadlines = list(self.deadlines_ms)
        if self.max_p95_ms is not None:
            deadlines.append(deadline_within(self.max_p95_ms))
        return list(dict.fromkeys(deadlines))

    @property
    def has_limits(self) -> bool:
        """Whether anything but the tolerance and the number of candidates narrows the choice."""
        limits = (self.max_cost_per_task, self.max_error_rate)
        return bool(self.deadlines) or limits != (None, None)

    def broken_by(self, trial: Trial) -> list[str]:
        """The keywords of the limits that a trial breaks, or cannot be shown to meet."""
        broken = []
        if self.max_cost_per_task is not None:
            cost = trial.known_cost if self.allow_unknown else trial.upper_cost
            if cost is None or cost > Fraction(self.max_cost_per_task):
                broken.append("max_cost_per_task")
        if self.max_p95_ms is not None and not _keeps_p95(trial, self.max_p95_ms):
            broken.append("max_p95_ms")
        rate = self.max_error_rate
        if rate is not None and (not trial.picked or trial.errors > rate * trial.picked + 1e-9):
            broken.append("max_error_rate")
        return broken


def _keeps_p95(trial: Trial, limit_ms: float) -> bool:
    """Only a deadline that leaves room, or a timing under the policy's own load, is a promise."""
    deadline_ms = trial.policy.deadline_ms
    if deadline_ms is not None and deadline_ms <= deadline_within(limit_ms):
        return True
    latency = trial.latency
    if latency.source != "measured" or latency.p95_interval_ms is None:
        return False
    highest_ms = latency.p95_interval_ms[1] or latency.p95_ms or math.inf
    return highest_ms <= deadline_within(limit_ms)
