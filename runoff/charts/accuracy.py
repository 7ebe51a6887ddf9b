"""Replayed accuracy, quality or agreement, against n, deadline and cost."""

import math
from collections.abc import Sequence
from typing import Any, Final

from msgspec.structs import replace

from runoff.charts import style
from runoff.charts.measure import Measure
from runoff.charts.style import FAINT, INK, MUTED, PALETTE, SHAPES, WIDTH, label_of
from runoff.charts.vega_lite import Spec, category, either, keyed, mark, number, tooltip
from runoff.views import names
from runoff_replay.deciding.decision import Decision
from runoff_replay.replaying.replay import Replay
from runoff_replay.stats.intervals import Interval
from runoff_replay.trials.curves import available_pct, cost_range, frontier
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import InputError

_PANEL_WIDTH, _PANEL_GAP = 175, 22
_FIGURES: Final = ["correct", "low", "high"]
_SOLID, _DASHED, _DOTTED = [1, 0], [5, 4], [2, 3]

Point = dict[str, Any]


def accuracy_by_n(replay: Replay, *, width: int = WIDTH) -> Spec:
    """A panel for each rule, with its 95% band, under the best that its pools hold.

    Args:
        replay: A result of `runoff.replay`.
        width: The width of the plot, in pixels.
    """
    rows, measure = _drawable(curve_rows(replay))
    points = [
        {
            **_point(row),
            "available": measure.value(available_pct(row)) if measure.has_labels else None,
            "key": "ceiling: the best answer in the pool",
            "label": f"{measure.shown(row.merit_pct)} at n={row.n}",
        }
        for row in rows
    ]
    data = style.data_of(points, "rows")
    panels = len({point["series"] for point in points})
    lines = math.ceil(panels / max(2, width // _PANEL_WIDTH))
    columns = math.ceil(panels / lines)  # As few gaps as that many lines allow.
    panel_width = (width - _PANEL_GAP * (columns - 1)) // columns

    x, y = _n_axis(rows, "n"), style.merit_axis("correct", measure, 6, tickCount=4, title=None)
    colours = style.colours({point["rule"]: point["rule"] for point in points})
    curve = {"x": x, "y": y, "color": keyed("rule", colours, None)}
    legend = {"labelLimit": width, "labelColor": MUTED, "symbolSize": 400, "offset": 10}
    dash = category("key", scale={"range": [_DASHED]}, legend=legend)
    ceiling = {"x": x, "y": y | {"field": "available"}, "strokeDash": dash}
    caption = mark("text", {"text": category("last.label")}, align="left", color=MUTED, x=0, y=-12)
    last = {"op": "argmax", "field": "n", "as": "last"}
    caption["transform"] = [{"aggregate": [last], "groupby": ["series"]}]
    layers = [
        mark("area", _band(curve), opacity=0.14),
        mark("line", ceiling, color=MUTED, strokeWidth=1.2),
        mark("line", curve, strokeWidth=2),
        mark("circle", _with_tooltip(curve, "available"), size=22, opacity=1),
        caption,
    ]
    header = {"labelLimit": panel_width, "labelPadding": 3}
    return style.panels(
        style.plot(layers, data, panel_width, min(170, panel_width * 0.9)),
        category("series", sort=style.AS_LISTED, title=None, header=header),
        columns=columns,
        spacing=_PANEL_GAP,
        resolve={"axis": {"x": "independent"}},
    )


def accuracy_overlay(
    replay: Replay, *, chosen: Row | None = None, role: str = "chosen", width: int = WIDTH
) -> Spec:
    """Accuracy against n for every rule in one plot, with pass@n, and a 95% band for each.

    Args:
        replay: A result of `runoff.replay`. Give that only the rules that you want to show.
        chosen: A policy's row, to mark its accuracy with a level line. If its rule is among the
            curves, that one is drawn thick, and has the only band.
        role: What the chart calls that policy.
        width: The width of the plot, in pixels.
    """
    rows, measure = _drawable(curve_rows(replay))
    own = next((row for row in rows if chosen and row.text == chosen.text), chosen)
    points = [_point(row) for row in rows]
    for row in {(row.arms, row.n): row for row in rows if not row.then}.values():
        if (ceiling_pct := measure.ceiling_pct(row)) is not None:
            points.append(_figure(row, measure.ceiling, ceiling_pct, row.pass_at_n_interval_pct))
    x = _n_axis(rows, "n, the most answers drawn for a task")
    return _lines(points, x, measure, own, names.of_role(role), width)


def pass_rates(replay: Replay, *, width: int = WIDTH) -> Spec:
    """pass@n, with its 95% band, and pass^n, against n.

    Args:
        replay: A result of `runoff.replay`, on labels that say right or wrong.
        width: The width of the plot, in pixels.
    """
    rated = {(row.arms, row.n): row for row in reported_rows(replay) if not row.then}
    rows, measure = _drawable([row for row in rated.values() if row.pass_at_n_pct is not None])
    points = []
    for row in rows:
        any_right = _figure(row, "pass@n", row.pass_at_n_pct, row.pass_at_n_interval_pct)
        points += [any_right | {"dashed": False}, _figure(row, "pass^n", row.pass_all_n_pct, None)]
    x = _n_axis(rows, "n, the tries at a task")
    return _lines(points, x, measure, None, "", width, title="Share of tasks")


def accuracy_by_deadline(
    replay: Replay, *, chosen: Row | None = None, role: str = "chosen", width: int = WIDTH
) -> Spec:
    """Accuracy against deadline for each rule at the replay's largest n, with its 95% band.

    Args:
        replay: A result of `runoff.replay` with deadlines.
        chosen: A policy's row, to mark its accuracy with a level line.
        role: What the chart calls that policy.
        width: The width of the plot, in pixels.
    """
    timed = [row for row in reported_rows(replay) if row.deadline_ms is not None]
    n = max((row.n for row in timed), default=0)
    rows, measure = _drawable([row for row in timed if row.n == n])
    points = [{**_point(row), "deadline_ms": row.deadline_ms} for row in rows]
    ticks = sorted({point["deadline_ms"] for point in points})
    axis = style.time_axis(len(ticks)) | {
        "values": ticks,
        "labelSeparation": 8,
        "labelOverlap": "greedy",
    }
    x = number("deadline_ms", title="Deadline", scale=style.padded(8), axis=axis)
    level = names.of_role(role)
    if chosen and chosen.deadline_ms is None:
        level += ", with no deadline"
    return _lines(points, x, measure, chosen, level, width)


def accuracy_by_cost(
    result: Replay | Decision,
    *,
    chosen: Row | None = None,
    role: str = "chosen",
    width: int = WIDTH,
) -> Spec:
    """A point for each policy, and the frontier: the most accuracy that each cost buys.

    Args:
        result: A replay, or a decision, of which it shows every policy that was ranked.
        chosen: A policy's row to add and to ring. A decision's own choice is the default.
        role: What the chart calls that policy.
        width: The width of the plot, in pixels.
    """
    if chosen is None and isinstance(result, Decision) and result.frozen:
        chosen = result.frozen.calibration
    shown, measure = _drawable(with_chosen(reported_rows(result), chosen))
    unit = result.cost_unit
    best = {row.text for row in frontier(shown, unit)}
    costs = [cost_range(row, unit) for row in shown]
    x, tasks = style.cost_axis([cost.low for cost in costs], unit, width)
    points = [
        {
            **_point(row),
            "family": label_of(names.family(row) + (f" by {row.score}" if row.score else "")),
            "cost": tasks * cost.low,
            "most": None if cost.high is None else tasks * cost.high,
            "frontier": row.text in best,
            "chosen": chosen is not None and row.text == chosen.text,
        }
        for row, cost in zip(shown, costs, strict=True)
    ]
    families = {point["family"]: point["rule"] for point in points}
    legend = style.legend_of(list(families), width)
    colour = keyed("family", style.colours(families), legend)
    if len(arms := style.in_turn((point["arm"] for point in points), PALETTE)) > 1:
        colour = keyed("arm", arms, style.legend_of(list(arms), width, orient="top"))
        legend |= {"symbolFillColor": MUTED}
    shape = keyed("family", style.in_turn(families, SHAPES), legend)
    place = {"x": x, "y": style.merit_axis("correct", measure, 26)}
    whisker = place | {"x2": {"field": "most"}, "color": colour}
    opacity = either("datum.frontier || datum.chosen", 1, 0.7)
    policy = place | {"color": colour, "shape": shape, "opacity": opacity}
    layers = [
        mark("line", place, where="datum.frontier", interpolate="step-after", color=FAINT),
        mark("rule", whisker, where="datum.most > datum.cost", opacity=0.4),
        mark("point", _with_tooltip(policy, "cost"), filled=True, size=70),
        mark("point", policy, where="datum.chosen", filled=True, size=70),  # Others may cover it.
        *style.ringed(place, role),
    ]
    return style.plot(layers, style.data_of(points, "policies"), width, min(320, width))


def with_chosen(rows: Sequence[Row], chosen: Row | None) -> list[Row]:
    if chosen is None or any(row.text == chosen.text for row in rows):
        return list(rows)
    return [*rows, chosen]


def curve_rows(replay: Replay) -> list[Row]:
    """The rows without a deadline. A single answer is left out, as every curve starts there."""
    rows = [row for row in reported_rows(replay) if row.deadline_ms is None]
    return [row for row in rows if not row.is_single] or rows


def reported_rows(result: Replay | Decision) -> list[Row]:
    """The test rows, or the calibration rows where there are no others."""
    return [row for row in result.records if row.tasks and row.split == result.records[-1].split]


def _drawable(rows: Sequence[Row]) -> tuple[list[Row], Measure]:
    """The rows with short names for their arms, and what they measure."""
    if not rows or rows[0].merit_pct is None:
        raise InputError("There are no rows to chart.")
    short = names.short_names(arm for row in rows for arm in row.arms)
    renamed = [replace(row, arms=tuple(short[arm] for arm in row.arms)) for row in rows]
    return renamed, Measure.of(rows[0])


def _lines(
    points: list[Point],
    x: Spec,
    measure: Measure,
    chosen: Row | None,
    level: str,
    width: int,
    **y_axis: str,
) -> Spec:
    """A line and a band for each series, and a level line for the chosen row."""
    solid = [point for point in points if not point["dashed"]]
    colours = style.colours({point["series"]: point["rule"] for point in solid})
    of_arm = {point["arm"]: colours[point["series"]] for point in reversed(solid)}
    for point in points:  # A dashed line is grey, or among several arms has the colour of its own.
        colours.setdefault(point["series"], of_arm[point["arm"]] if len(of_arm) > 1 else MUTED)
    dashes = {point["series"]: _DASHED if point["dashed"] else _SOLID for point in points}
    own = None
    if chosen:
        colours[level], dashes[level] = INK, _DOTTED
        own = _point(chosen)["series"]
    for point in points:
        point["is_own"] = point["series"] == own
    legend = style.legend_of(
        list(colours), width, symbolType="stroke", symbolStrokeWidth=2, symbolSize=300
    )
    y = style.merit_axis("correct", measure, 6, **y_axis)
    height = {"y": y, "color": keyed("series", colours, legend)}
    dash = {"strokeDash": keyed("series", dashes, legend)}
    curve = {"x": x, **height}
    layers = [
        mark("area", _band(curve), where="datum.is_own" if own in colours else None, opacity=0.1),
        # A rule that stops early often runs along the vote's curve, which must not hide it.
        mark("line", curve | dash, where="datum.is_own", strokeWidth=4.5),
        mark("line", curve | dash, where="!datum.is_own", strokeWidth=1.8),
        mark("circle", _with_tooltip(curve), size=24, opacity=1),
    ]
    if chosen:
        data = {"values": [{"series": level, "correct": measure.value(chosen.merit_pct)}]}
        layers.append(mark("rule", height | dash, strokeWidth=1.5) | {"data": data})
    return style.plot(layers, style.data_of(points, "rows"), width, min(320, round(0.8 * width)))


def _band(curve: Spec) -> Spec:
    return curve | {"y": curve["y"] | {"field": "low"}, "y2": {"field": "high"}}


def _with_tooltip(encoding: Spec, *more: str) -> Spec:
    return encoding | {"tooltip": tooltip("policy", [*_FIGURES, *more])}


def _n_axis(rows: Sequence[Row], title: str) -> Spec:
    """Labels at the values of n that were replayed, without any that would crowd the last."""
    budgets = sorted({row.n for row in rows})
    every = len(budgets) // 9 + 1
    ticks = [n for n in budgets[:-1] if n * 1.7 < budgets[-1]][::every]
    axis = {"values": ticks + budgets[-1:], "format": "d", "labelOverlap": True, "grid": False}
    return number("n", title=title, scale={"type": "log", "nice": False, "padding": 8}, axis=axis)


def _point(row: Row) -> Point:
    return _figure(row, "", row.merit_pct, Measure.of(row).bounds(row)) | {
        "rule": None if row.then else label_of(row.policy),
        "series": label_of(names.series(row)),
        "policy": label_of(row.text),
        "dashed": False,
    }


def _figure(row: Row, name: str, pct: float | None, bounds: Interval | None) -> Point:
    """A figure of a row's candidates, whichever rule picks among them."""
    value, label = Measure.of(row).value, label_of(names.with_arms(name, row))
    low, high = bounds or (None, None)
    figures = {"n": row.n, "correct": value(pct), "low": value(low), "high": value(high)}
    arm = label_of("several arms" if row.then else " + ".join(row.arms))
    return {"rule": None, "series": label, "policy": label, "arm": arm, "dashed": True, **figures}
