"""How good a row is: its accuracy, its mean quality or, without labels, its agreement."""

import math
from collections.abc import Callable, Sequence

from runoff.views import text
from runoff_replay.stats.intervals import Interval
from runoff_replay.trials.rows import Row
from runoff_traces.format.scale import Scale


def header(row: Row) -> str:
    if row.correct is None:
        return "agrees"
    return "quality" if row.quality_scale else "correct"


def shown(row: Row, pct: float | None) -> str:
    """A figure like the row's `merit_pct`: `82.5%`, or in the units of its scale, `3.41`."""
    if row.quality_scale is None or pct is None:
        return text.percent(pct)
    return on_scale(row.quality_scale, row.quality_scale.quality_at(pct / 100))


def on_scale(scale: Scale, quality: float) -> str:
    """To about a hundredth of the scale's width, or finer."""
    return f"{quality:.{max(0, 2 - math.floor(math.log10(scale.width) - 0.3))}f}"


def in_words(row: Row, pct: float | None) -> str:
    """`82.5% correct`, `a mean quality of 3.41 on 1..5`."""
    if row.quality_scale:
        return f"a mean quality of {shown(row, pct)} on {row.quality_scale}"
    return f"{shown(row, pct)} {'agreement' if row.correct is None else 'correct'}"


def interval(bounds: Interval | None) -> str:
    """Rounded outwards, so that it still holds its estimate."""
    return text.UNDEFINED if bounds is None else f"{math.floor(bounds[0])}-{math.ceil(bounds[1])}"


def columns(rows: Sequence[Row]) -> dict[str, Callable[[Row], str]]:
    """The figure and its interval, or nothing if no row has one."""
    having = [row for row in rows if row.merit_pct is not None]
    return {header(having[0]): figure, "95%": _interval} if having else {}


def figure(row: Row) -> str:
    """A `+` marks a lower bound."""
    is_floor = row.correct is not None and row.unknown_tasks >= 0.0005 * row.tasks > 0
    return shown(row, row.merit_pct) + ("+" if is_floor else "")


def _interval(row: Row) -> str:
    bounds = row.merit_interval_pct
    if row.quality_scale and bounds:
        return " to ".join(shown(row, end) for end in bounds)
    return interval(bounds)
