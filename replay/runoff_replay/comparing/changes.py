"""How much more one trial cost, took and drew than another, paired by task."""

from decimal import Decimal

import numpy as np

from runoff_accounting.money import quotient
from runoff_accounting.rates import EXACT
from runoff_replay.arrays import Floats, Ints
from runoff_replay.comparing.comparison import Change, Source
from runoff_replay.comparing.gate import percent_change
from runoff_replay.stats.intervals import ratio_interval
from runoff_replay.trials.rows import Row
from runoff_replay.trials.trials import Trial


def change(values: Floats, base: Floats, groups: Ints | None, source: Source) -> Change | None:
    """Over the tasks on which both are known. None if the base is nothing on all of those."""
    known = ~np.isnan(values + base)
    values, base = values[known], base[known]
    if not base.any():
        return None
    bounds = ratio_interval(values, base, None if groups is None else groups[known])
    return Change(
        source=source,
        pct=percent_change(values.sum() / base.sum()),
        interval_pct=bounds and (percent_change(bounds[0]), percent_change(bounds[1])),
    )


def cost_change(a: Trial, b: Trial, groups: Ints | None, source: Source) -> Change:
    """Unknown calls widen the interval by the most that they may have cost."""
    cost_a, cost_b = (trial.performance.relative_cost / trial.units for trial in (a, b))
    most_a, most_b = _headroom(a), _headroom(b)
    bounds = ratio_interval(cost_b, cost_a, groups)
    pct = interval_pct = None
    if most_a == most_b == 1 and cost_a.any():
        pct = percent_change(cost_b.sum() / cost_a.sum())
    if bounds and np.isfinite(most_b):
        interval_pct = percent_change(bounds[0] / most_a), percent_change(bounds[1] * most_b)
    return Change(source=source, pct=pct, interval_pct=interval_pct)


def saving_usd(a: Row, b: Row) -> tuple[Decimal | None, Decimal | None] | None:
    def less(first: Decimal | None, second: Decimal | None) -> Decimal | None:
        if first is None or second is None:
            return None
        return quotient(EXACT.subtract(first, second), a.tasks)

    if a.known_cost_usd is None or b.known_cost_usd is None or a.untimed_tasks or b.untimed_tasks:
        return None
    return less(a.known_cost_usd, b.upper_cost_usd), less(a.upper_cost_usd, b.known_cost_usd)


def _headroom(trial: Trial) -> float:
    """The most that its cost can be, as a multiple of what is known of it."""
    upper = trial.upper_cost
    if upper is None or trial.task_set.origin.gaps:
        return np.inf
    if upper == trial.known_cost:
        return 1
    return float(upper / trial.known_cost) if trial.known_cost else np.inf
