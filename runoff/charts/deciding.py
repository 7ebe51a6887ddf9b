"""A decision: the ladder that it walked down, the arms, and the trade of cost against time."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, Final

from runoff.charts import style
from runoff.charts.style import CAUTION, FAILURE, FAINT, GRID, INK, MUTED, PALETTE, WIDTH, label_of
from runoff.charts.vega_lite import Spec, category, either, keyed, mark, number, tooltip
from runoff.views import names, text
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Decision
from runoff_replay.trials.curves import cost_range, p95
from runoff_replay.trials.rows import Row

TEST_RESULTS: Final = {True: "passed", False: "failed", None: "not tested"}
_RUNG_COLOURS: Final = {"passed": "#009e73", "failed": FAILURE, "not tested": FAINT}
_RUNG_SHAPES: Final = {"passed": "circle", "failed": "cross", "not tested": "diamond"}
_DASH: Final = "M-1,-0.15H1V0.15H-1Z"  # A legend's symbol for a line.
_SHAPES: Final = ["circle", "square", "diamond", "triangle-up", "triangle-down", "cross"]
_LINE_HEIGHT: Final = 14
# Rungs this many tolerances below the baseline would squeeze those that were tested into a line.
_DEPTH_SHOWN: Final = 4


def ladder(decision: Decision, *, width: int = WIDTH) -> Spec:
    """Each rung's accuracy less the baseline's, against its cost, over the line of the tolerance.

    Args:
        decision: A result of `runoff.decide`.
        width: The width of the plot, in pixels.
    """
    tolerance, role = decision.goal.tolerance, names.role(decision)
    chosen = decision.chosen.policy if decision.chosen else None
    rungs = [
        rung
        for rung in decision.ladder
        if rung.passed is not None or rung.points >= -_DEPTH_SHOWN * max(tolerance, 1)
    ]
    x, tasks = style.cost_axis([rung.cost for rung in rungs], decision.cost_unit, width)
    points = [
        {
            "policy": label_of(str(rung.policy)),
            "cost": tasks * rung.cost,
            "points": rung.points,
            "lower": rung.lower_points,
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
    axis = {"format": "+~f", "tickCount": 6, "labelExpr": "datum.value ? datum.label : '0'"}
    title = "Points of accuracy against the baseline"
    y = number("points", title=title, scale=style.padded(28), axis=axis)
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
    rows = {" + ".join(arm.test.arms): arm.test for arm in decision.arms}
    if rows and decision.chosen:
        rows = {names.of_role(names.role(decision)): decision.chosen.test, **rows}
    points: list[dict[str, Any]] = []
    top = 0
    for name, row in rows.items():
        cost = names.cost(row, decision.cost_unit)
        said = f"{label_of(name)}: {text.percent(row.correct_per_task_pct)} for {cost}"
        label = style.wrapped(said, width)
        low, high = row.interval_pct or (None, None)
        level = top + _LINE_HEIGHT * (label.count("\n") + 1) + 6
        figures = {"correct": row.correct_per_task_pct, "low": low, "high": high}
        is_chosen = decision.chosen is not None and not points
        points.append({"label": label, "top": top, "level": level, "chosen": is_chosen, **figures})
        top = level + 22
    axis = style.percent_axis(max(3, width // 90), grid=False)
    title = "Accuracy, with its 95% interval"
    x = number("correct", title=title, scale=style.padded(14), axis=axis)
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
        "color": keyed("name", dict(zip(timed, cycle(PALETTE))), legend),
        "shape": keyed("name", dict(zip(timed, cycle(_SHAPES))), legend),
        "tooltip": tooltip("name", ["cost", "p95"]),
    }
    layers = [mark("point", policy, filled=True, size=80, opacity=1), *style.ringed(place, role)]
    return style.plot(layers, style.data_of(points, "policies with times"), width, 260)
