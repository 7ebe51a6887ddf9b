"""95% intervals over tasks or groups. `benchmarks/interval_coverage.py` tests them."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from typing import Final, TypeAlias

import msgspec
import numpy as np

from runoff_replay.arrays import Floats, Ints

Interval: TypeAlias = tuple[float, float]

Z: Final = 1.959963984540054
_ROUND_NUMBERS: Final = sorted({lead * 10**zeros for lead in range(1, 100) for zeros in range(5)})
_PADDING: Final = 2
_STRETCH: Final = 3


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """A paired difference in accuracy, and whether it clears a margin."""

    tasks: int
    points: float
    interval_points: Interval | None
    margin_points: float
    above_margin: bool | None  # None where the interval holds the margin.
    more_tasks: int | None  # About how many more would settle that, if the figures held.


def share_interval(
    values: Floats, clusters: Ints | None, *, graded: bool = False
) -> Interval | None:
    """For the mean of values from 0 to 1. With 0s and 1s it is the plus-four interval.

    Padding draws an interval toward the middle. That suits right and wrong, but `graded` values
    can bunch near an end without reaching it, so theirs also spans the unpadded interval.
    """
    totals = cluster_totals(values, clusters)
    padded = _padded(*totals, low=0)
    if not (graded and padded and (plain := _padded(*totals, low=0, padding=0))):
        return padded
    return min(padded[0], plain[0]), max(padded[1], plain[1])


def paired(
    differences: Floats,
    clusters: Ints | None,
    margin_points: float = 0,
    *,
    most: Floats | None = None,
) -> Difference:
    """For the mean of differences from -1 to 1, one for each task.

    Where some are not known, `differences` are the least that they can be, and `most` the most.
    """
    most = differences if most is None else most
    totals = cluster_totals(differences, clusters), cluster_totals(most, clusters)

    def interval(times: float) -> Interval | None:
        low, high = (_padded(*some, low=-1, times=times) for some in totals)
        return low and high and (low[0], high[1])

    def above(times: float) -> bool | None:
        bounds = interval(times)
        if bounds is None or bounds[0] <= margin_points / 100 <= bounds[1]:
            return None
        return bounds[0] > margin_points / 100

    return Difference(
        tasks=len(differences),
        points=rounded(50 * (differences.mean() + most.mean())),
        interval_points=in_percent(interval(1)),
        margin_points=margin_points + 0.0,
        above_margin=above(1),
        more_tasks=more_tasks(len(differences), lambda times: above(times) is not None),
    )


def more_tasks(tasks: int, settled: Callable[[float], bool]) -> int | None:
    """How many to add before `settled(how many times the data)`. None if no likely number will."""
    if settled(1):
        return 0
    found = bisect_left(_ROUND_NUMBERS, True, key=lambda more: settled(1 + more / tasks))
    return _ROUND_NUMBERS[found] if found < len(_ROUND_NUMBERS) else None


def ratio_interval(values: Floats, base: Floats, clusters: Ints | None) -> Interval | None:
    """For the ratio of two paired totals, such as costs. None without two clusters or a base."""
    sums, base_sums = cluster_totals(values, clusters)[0], cluster_totals(base, clusters)[0]
    if len(sums) < 2 or not base_sums.any():
        return None
    if not sums.any():
        return 0.0, 0.0
    return 1 / _highest_ratio(base_sums, sums), _highest_ratio(sums, base_sums)


def spread_of(values: Floats, clusters: Ints | None) -> float | None:
    """The standard deviation of a task as a share of the mean, allowing for groups.

    The task that strays furthest counts twice, since a sample tends to miss the longest ones.
    """
    sums, sizes = cluster_totals(values, clusters)
    if len(sums) < 2 or not sums.any():
        return None
    squares = np.square(sums - sizes * sums.sum() / sizes.sum())
    error = np.sqrt((squares.sum() + squares.max()) * len(sums) / (len(sums) - 1)) / sums.sum()
    return float(error * np.sqrt(sizes.sum()))


def unpaired_ratio_interval(ratio: float, spread: float, tasks: tuple[int, int]) -> Interval:
    """For the ratio of two means on different tasks, at least two of each, given `spread_of`."""
    error = spread * math.sqrt(1 / tasks[0] + 1 / tasks[1])
    factor = math.exp(_student(min(tasks) - 1) * error)
    return ratio / factor, ratio * factor


def difference_interval(
    value: float, interval: Interval, base: float, base_interval: Interval
) -> Interval:
    """For one estimate less an independent one, from their own intervals (Newcombe's method)."""
    below = math.hypot(value - interval[0], base_interval[1] - base)
    above = math.hypot(interval[1] - value, base - base_interval[0])
    return value - base - below, value - base + above


def quotient_interval(
    value: float, interval: Interval, base: float, base_interval: Interval
) -> Interval:
    """The same for one positive estimate over another. An interval may run from 0 to infinity."""

    def logs(bounds: Interval) -> Interval:
        return math.log(bounds[0]) if bounds[0] else -math.inf, math.log(bounds[1])

    low, high = difference_interval(
        math.log(value), logs(interval), math.log(base), logs(base_interval)
    )
    return math.exp(low), math.exp(high)


def quantile_interval(ordered: Floats, level: float) -> tuple[float, float | None]:
    """From the order statistics of times. A sample too small to bound it above gives None."""
    low, high = _ranks(len(ordered), level)
    return (
        float(ordered[low - 1]) if low else 0.0,
        float(ordered[high]) if high < len(ordered) else None,
    )


def error_bound(errors: float, trials: float) -> float:
    """The exact one-sided 95% upper bound of a rate (Clopper and Pearson)."""
    from scipy.special import betaincinv

    return float(betaincinv(errors + 1, trials - errors, 0.95)) if errors < trials else 1.0


def rounded(value: float, digits: int = 2) -> float:
    return round(float(value), digits) + 0.0  # Adding zero turns -0.0 into 0.0.


def in_percent(interval: Interval | None) -> Interval | None:
    return interval and (round(100 * interval[0], 2), round(100 * interval[1], 2))


def cluster_totals(values: Floats, clusters: Ints | None) -> tuple[Floats, Floats]:
    """The sum and the size of each cluster that has a task."""
    if clusters is None:
        return values, np.ones(len(values))
    sizes = np.bincount(clusters).astype(float)
    return np.bincount(clusters, values)[sizes > 0].astype(float), sizes[sizes > 0]


def _highest_ratio(sums: Floats, base_sums: Floats) -> float:
    """The upper end of a jackknife interval for the ratio's logarithm, with one imagined cluster.

    A few long tasks carry much of a run's cost, and a small sample often has none of them. The
    imagined cluster stands for those: it strays further above the ratio than any real one.
    """
    ratio, typical = sums.sum() / base_sums.sum(), base_sums.mean()
    furthest = max(0, (sums - ratio * base_sums).max())
    sums = np.append(sums, ratio * typical + _STRETCH * furthest)
    base_sums = np.append(base_sums, typical)
    without_each = np.log((sums.sum() - sums) / (base_sums.sum() - base_sums))
    error = without_each.std() * np.sqrt(len(sums) - 1)
    return float(sums.sum() / base_sums.sum() * np.exp(_student(len(sums) - 2) * error))


def _student(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def _padded(
    sums: Floats, sizes: Floats, *, low: int, times: float = 1, padding: int = _PADDING
) -> Interval | None:
    """A cluster-robust normal interval, after adding two clusters at each end of the range.

    They stand for the rare task that a small sample has not met, so the interval cannot collapse
    when every task agrees. `times` imagines that many copies of the data.
    """
    if len(sums) < 2:
        return None
    mean, typical = sums.sum() / sizes.sum(), np.square(sizes).sum() / sizes.sum()
    ends = np.array([low, 1])
    weight = times * sizes.sum() + 2 * padding * typical
    centre = (times * sums.sum() + padding * typical * ends.sum()) / weight

    def spread(sums: Floats, sizes: Floats | float) -> float:
        return float(np.square((sums - centre * sizes) / (1 - sizes / weight)).sum())

    variance = times * spread(sums, sizes) + padding * spread(ends * typical, typical)
    half = Z * np.sqrt(variance) / weight
    return float(max(low, min(mean, centre - half))), float(min(1, max(mean, centre + half)))


@lru_cache(maxsize=64)
def _ranks(count: int, level: float) -> tuple[int, int]:
    """The 2.5% and 97.5% points of how many of a sample fall below the true quantile."""
    k = np.arange(count)
    steps = np.log((count - k) / (k + 1) * level / (1 - level))
    cumulative = np.exp(count * np.log1p(-level) + np.append(0, steps.cumsum())).cumsum()
    low, high = cumulative.searchsorted([0.025, 0.975])
    return int(low), int(high)
