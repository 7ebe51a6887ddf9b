"""Rows as points: their cost and time as positions on an axis, and the frontier."""

from collections.abc import Sequence
from typing import NamedTuple

from runoff_replay.data.costs import Unit
from runoff_replay.trials.rows import Row


class CostRange(NamedTuple):
    """For a task, as a position on an axis. `high` is None where it has no ceiling."""

    low: float
    high: float | None


def available_pct(row: Row) -> float:
    return 100 * (row.available_correct_tasks or 0) / row.tasks


def cost_range(row: Row, unit: Unit) -> CostRange:
    if unit == "usd":
        upper = None if row.upper_cost_usd is None else float(row.upper_cost_usd / row.tasks)
        return CostRange(float((row.known_cost_usd or 0) / row.tasks), upper)
    known = (row.mean_tokens if unit == "tokens" else row.mean_candidates) or 0
    return CostRange(known, None if row.unknown_cost_calls else known)


def frontier(rows: Sequence[Row], unit: Unit) -> list[Row]:
    """The rows that are better than every other of no greater known cost, cheapest first."""
    best: list[Row] = []
    for row in sorted(rows, key=lambda row: (cost_range(row, unit).low, -_merit(row))):
        if not best or _merit(row) > _merit(best[-1]):
            best.append(row)
    return best


def _merit(row: Row) -> float:
    return row.merit_tasks / row.tasks


def p95(row: Row) -> float | None:
    """In milliseconds or, where the source has no times, in output tokens on the longest path."""
    return row.latency.p95_tokens if row.latency.p95_ms is None else row.latency.p95_ms
