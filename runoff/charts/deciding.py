"""A decision: the ladder that it walked down, the arms, and the trade of cost against time."""

from collections.abc import Mapping
from typing import Any, Final

from runoff.charts import style
from runoff.charts.measure import Measure
from runoff.charts.style import CAUTION, FAILURE, FAINT, GRID, INK, MUTED, PALETTE, WIDTH, label_of
from runoff.charts.vega_lite import Spec, category, either, keyed, mark, number, tooltip
from runoff.views import names
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Decision
from runoff_replay.trials.curves import cost_range, p95
from runoff_replay.trials.rows import Row

TEST_RESULTS: Final = {True: "passed", False: "failed", None: "not tested"}
_RUNG_COLOURS: Final = {"passed": "#009e73", "failed": FAILURE, "not tested": FAINT}
_RUNG_SHAPES: Final = {"passed": "circle", "failed": "cross", "not tested": "diamond"}
_DASH: Final = "M-1,-0.15H1V0.15H-1Z"  # A legend's symbol for a line.
_LINE_HEIGHT: Final = 14
_STEPS_POINTS: Final = (0.5, 1, 2, 5, 10, 20, 50, 100)


def ladder(decision: Decision, *, width: int = WIDTH) -> Spec:
    """Each rung's accuracy less the baseline's, against its cost, over the line of the tolerance.

    Args:
        decision: A result of `runoff.decide`.
        width: The width of the plot, in pixels.
    """
    measure, role, rungs = Measure.of(decision.baseline.test), names.role(decision), decision.ladder
    tolerance = measure.gap(decision.goal.tolerance)
    chosen = decision.frozen.policy if decision.frozen else None
    x, tasks = style.cost_axis([rung.cost for rung in rungs], decision.cost_unit, width)
    points = [
        {
            "policy": label_of(str(rung.policy)),
            "cost": tasks * rung.cost,
            "points": measure.gap(rung.points),
            "lower": None if rung.lower_points is None else measure.gap(rung.lower_points),
            "test": TEST_RESULTS[rung.passed],
            "chosen": rung.policy == chosen,
        }
        for rung in rungs
    ]
    baseline = f"baseline ({role})" if chosen == decision.baseline.policy else "baseline"
    levels = [{"test": baseline, "points": 0}, {"test": "tolerance", "points": -tolerance}]
    colours = _RUNG_COLOURS | {baseline: MUTED, "tolerance": CAUTION}
    shapes = _RUNG_SHAPES | {baseline: _DASH, "tolerance": _DASH}
    legend = style.legend_of(list(colours), width)
    # On an even scale, the lowest rungs would squeeze those that were tested into a line.
    scale = style.padded(28) | {"type": "symlog", "constant": max(tolerance, measure.gap(1))}
    ticks = [0, *(sign * measure.gap(step) for step in _STEPS_POINTS for sign in (1, -1))]
    label = "datum.value ? datum.label : '0'"
    axis = {
        "format": "+.6~r",
        "values": sorted(ticks),
        "labelExpr": label,
        "labelOverlap": "greedy",
    }
    title = measure.title if measure.scale else f"Points of {measure.name}"
    y = number("points", title=f"{title} against the baseline", scale=scale, axis=axis)
    place, colour = {"x": x, "y": y}, {"color": keyed("test", colours, legend)}
    whisker = place | colour | {"y2": {"field": "lower"}}
    tested = {
        **place,
        **colour,
        "shape": keyed("test", shapes, legend),
        "tooltip": tooltip("policy", ["cost", "points", "lower"]),
    }
    layers = [
        mark("rule", {"y": y} | colour, strokeWidth=1.5) | {"data": {"values": levels}},
        mark("rule", whisker, where="isValid(datum.lower)", strokeWidth=1.5),
        mark("point", tested, filled=True, size=60, opacity=1),
        *style.ringed(place, role),
    ]
    return style.plot(layers, style.data_of(points, "rungs"), width, 280)


def arms(decision: Decision, *, width: int = WIDTH) -> Spec:
    """The chosen policy's accuracy and cost, above those of each arm's best plain rule.

    Args:
        decision: A result of `runoff.decide`, on a source with several arms.
        width: The width of the plot, in pixels.
    """
    measure = Measure.of(decision.baseline.test)
    short = names.short_names(arm.test.arms[0] for arm in decision.arms)
    rows = {short[arm.test.arms[0]]: arm.test for arm in decision.arms}
    if rows and decision.frozen:
        rows = {names.of_role(names.role(decision)): decision.frozen.test, **rows}
    points: list[dict[str, Any]] = []
    top = 0
    for name, row in rows.items():
        cost = names.cost(row, decision.cost_unit)
        said = f"{label_of(name)}: {measure.shown(row.merit_pct)} for {cost}"
        label = style.wrapped(said, width)
        low, high = map(measure.value, measure.bounds(row) or (None, None))
        level = top + _LINE_HEIGHT * (label.count("\n") + 1) + 6
        figures = {"correct": measure.value(row.merit_pct), "low": low, "high": high}
        is_chosen = decision.frozen is not None and not points
        points.append({"label": label, "top": top, "level": level, "chosen": is_chosen, **figures})
        top = level + 22
    title = measure.title + (", with its 95% interval" if measure.has_labels else "")
    x = style.merit_axis(
        "correct", measure, 14, tickCount=max(3, width // 90), grid=False, title=title
    )
    track = {"y": number("level", scale=None)}
    on_track = track | {"color": either("datum.chosen", PALETTE[0], MUTED)}
    caption = {"x": {"value": 0}, "y": number("top", scale=None), "text": category("label")}
    layers = [
        mark("rule", track, color=GRID, strokeWidth=2),
        mark("point", on_track | {"x": x}, filled=True, size=80, opacity=1),
        mark("rule", on_track | {"x": number("low"), "x2": {"field": "high"}}, strokeWidth=2),
        mark("text", caption, align="left", baseline="top", color=INK, lineHeight=_LINE_HEIGHT),
    ]
    return style.plot(layers, style.data_of(points, "arms"), width, top)


def cost_against_p95(
    rows: Mapping[str, Row], unit: Unit, *, role: str = "chosen", width: int = WIDTH
) -> Spec:
    """Each policy's cost against the time within which it answers 95% of tasks.

    Where the source has no times, the output tokens on the longest path stand in for them.

    Args:
        rows: Replayed rows, each under the name that the legend gives it. The first is ringed.
        unit: The `cost_unit` of the result that they are from.
        role: The word above the ring.
        width: The width of the plot, in pixels.
    """
    timed = {label_of(name): row for name, row in rows.items() if p95(row) is not None}
    costs = {name: cost_range(row, unit).low for name, row in timed.items()}
    x, tasks = style.cost_axis(list(costs.values()), unit, width)
    points = [
        {"name": name, "cost": tasks * costs[name], "p95": p95(row), "chosen": position == 0}
        for position, (name, row) in enumerate(timed.items())
    ]
    y = number("p95", scale=style.padded(28, zero=True))
    if any(row.latency.p95_ms is not None for row in timed.values()):
        y |= {"title": "p95 wait", "axis": style.time_axis(5, grid=True)}
    else:
        y |= {"title": "p95 wait, in output tokens", "axis": {"format": ".6~s", "tickCount": 5}}
    place, legend = {"x": x, "y": y}, style.legend_of(list(timed), width)
    policy = {
        **place,
        "color": keyed("name", style.in_turn(timed, PALETTE), legend),
        "shape": keyed("name", style.in_turn(timed, style.SHAPES), legend),
        "tooltip": tooltip("name", ["cost", "p95"]),
    }
    layers = [mark("point", policy, filled=True, size=80, opacity=1), *style.ringed(place, role)]
    return style.plot(layers, style.data_of(points, "policies with times"), width, 260)
