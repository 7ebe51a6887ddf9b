"""Rates and their 95% intervals, for labels that may be weighted and clustered.

The weight in each cell of a table is modelled as a gamma variable with the observed mean and
variance. Each bound is taken after adding one more unit, the heaviest seen, on the side that
works against it. With equal weights a rate's interval is exactly Clopper and Pearson's. With
unequal ones, the added unit stands for the rare, heavy case that a small sample tends to miss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from runoff_replay.stats.intervals import Interval

TAIL: Final = 0.025
_DRAWS: Final = 10_000


class Cell(NamedTuple):
    """The rows of one kind. A unit is a row, or all the rows of one group."""

    rows: int = 0
    weight: float = 0.0
    squares: float = 0.0  # The sum of the units' squared weights.

    def plus(self, weight: float, units: float = 1.0) -> "Cell":
        return Cell(self.rows, self.weight + units * weight, self.squares + units * weight**2)

    def times(self, factor: float) -> "Cell":
        return Cell(round(self.rows * factor), self.weight * factor, self.squares * factor)

    @property
    def shape(self) -> float:
        return self.weight**2 / self.squares

    @property
    def scale(self) -> float:
        return self.squares / self.weight


@dataclass(frozen=True, slots=True)
class Rate:
    """The share of hits among hits and misses."""

    hits: Cell
    misses: Cell
    heaviest: float

    @property
    def rows(self) -> int:
        return self.hits.rows + self.misses.rows

    @property
    def value(self) -> float | None:
        return self.hits.weight / (self.hits.weight + self.misses.weight) if self.rows else None

    @property
    def interval(self) -> Interval | None:
        if not self.rows:
            return None
        return (
            _lower_bound(self.hits, self.misses.plus(self.heaviest)),
            1 - _lower_bound(self.misses, self.hits.plus(self.heaviest)),
        )

    def times(self, factor: float) -> "Rate":
        """The same rate on `factor` times the evidence."""
        return Rate(self.hits.times(factor), self.misses.times(factor), self.heaviest)


class Sample:
    """Rows with an optional `weight`, and an optional `group` for those that are correlated."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame
        weights = frame["weight"].to_numpy() if "weight" in frame else np.ones(frame.height)
        self._weights = weights / weights.max()
        self._groups = frame["group"].rank("dense").to_numpy() if "group" in frame else None
        self.weighted = bool(self._weights.min() < 1)
        self.heaviest = float(self._by_unit(self._weights).max())

    def __len__(self) -> int:
        return self._frame.height

    def cells(self, *kinds: pl.Expr) -> list[Cell]:
        """A cell for each condition. A row for which it is null is not in the cell."""
        named = (kind.fill_null(False).alias(str(i)) for i, kind in enumerate(kinds))
        return [self._cell(member.to_numpy()) for member in self._frame.select(named)]

    def rate(self, hit: pl.Expr, among: pl.Expr | bool = True) -> Rate:
        """The share of `hit` among some rows. Rows for which `hit` is null are left out."""
        hits, misses = self.cells(hit & among, ~hit & among)
        return Rate(hits, misses, self.heaviest)

    def interval(
        self,
        statistic: Callable[..., Any],
        cells: Sequence[Cell],
        *,
        lowering: Sequence[float],
        raising: Sequence[float],
    ) -> Interval:
        """Bounds for any function of the cells' weights, from seeded draws.

        `lowering` and `raising` share out the added unit among the cells, for each bound.
        """
        random = np.random.default_rng(0)

        def bound(added: Sequence[float], quantile: float) -> float:
            padded = [c.plus(self.heaviest, units) for c, units in zip(cells, added, strict=True)]
            draws = [random.gamma(c.shape, c.scale, _DRAWS) if c.weight else 0.0 for c in padded]
            return float(np.quantile(statistic(*draws), quantile))

        return bound(lowering, TAIL), bound(raising, 1 - TAIL)

    def _cell(self, member: NDArray[np.bool_]) -> Cell:
        units = self._by_unit(self._weights * member)
        return Cell(int(np.count_nonzero(member)), float(units.sum()), float((units**2).sum()))

    def _by_unit(self, weights: NDArray[Any]) -> NDArray[Any]:
        return weights if self._groups is None else np.bincount(self._groups, weights)


def _lower_bound(hits: Cell, misses: Cell) -> float:
    from scipy.special import betaincinv  # It is slow to import, and reading a report needs none.

    if not hits.weight:
        return 0.0
    beta = float(betaincinv(hits.shape, misses.shape, TAIL))
    return hits.scale * beta / (hits.scale * beta + misses.scale * (1 - beta))
