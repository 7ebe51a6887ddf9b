"""Replayed accuracy, against n, deadline and cost."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any, Final

from runoff.charts import style
from runoff.charts.style import FAINT, INK, MARKS, MUTED, OWN_RULE, PALETTE, WIDTH, label_of
from runoff.charts.vega_lite import Spec, category, either, keyed, mark, number, tooltip
from runoff.views import names, text
from runoff_replay.deciding.decision import Decision
from runoff_replay.replaying.replay import Replay
from runoff_replay.trials.curves import available_pct, cost_range, frontier
from runoff_replay.trials.rows import Row

_PANEL_WIDTH, _PANEL_GAP = 175, 22
_FIGURES: Final = ["correct", "low", "high"]
_SOLID, _DASHED, _DOTTED = [1, 0], [5, 4], [2, 3]

Point = dict[str, Any]


def accuracy_by_n(replay: Replay, *, width: int = WIDTH) -> Spec:
    """A panel for each rule, with its 95% band, under the share of pools with a right answer.

    Args:
        replay: A result of `runoff.replay`.
        width: The width of the plot, in pixels.
    """
    rows = curve_rows(replay)
    points = [
        {
            **_point(row),
            "n": row.n,
            "available": available_pct(row),
            "key": "ceiling: the pool holds a right answer",
            "label": f"{text.percent(row.correct_per_task_pct)} at n={row.n}",
        }
        for row in rows
    ]
    data = style.data_of(points, "rows")
    panels = len({point["series"] for point in points})
    lines = math.ceil(panels / max(2, width // _PANEL_WIDTH))
    columns = math.ceil(panels / lines)  # As few gaps as that many lines allow.
    panel_width = (width - _PANEL_GAP * (columns - 1)) // columns

    x, y = _n_axis(rows, "n"), number("correct", title=None, scale={"zero": False})
    y["axis"] = style.percent_axis(4)
    colours = {point["rule"]: MARKS.get(point["rule"], OWN_RULE)[0] for point in points}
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
    rows = curve_rows(replay)
    points = [{**_point(row), "n": row.n} for row in rows]
    ceilings = {(row.arms, row.n): row for row in rows if row.pass_at_n_pct is not None}
    for row in ceilings.values():
        low, high = row.pass_at_n_interval_pct or (None, None)
        name = label_of(names.with_arms("pass@n", row))
        figures = {"correct": row.pass_at_n_pct, "low": low, "high": high}
        points.append({"rule": None, "series": name, "policy": name, "n": row.n, **figures})
    x = _n_axis(rows, "n, the most answers drawn for a task")
    return _lines(points, x, chosen, names.of_role(role), width)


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
    points = [{**_point(row), "deadline_ms": row.deadline_ms} for row in timed if row.n == n]
    axis = style.time_axis(max(3, width // 110))
    x = number("deadline_ms", title="Deadline", scale=style.padded(8), axis=axis)
    level = names.of_role(role)
    if chosen and chosen.deadline_ms is None:
        level += ", with no deadline"
    return _lines(points, x, chosen, level, width)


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
    if chosen is None and isinstance(result, Decision) and result.chosen:
        chosen = result.chosen.calibration
    shown, unit = with_chosen(reported_rows(result), chosen), result.cost_unit
    best = {row.text for row in frontier(shown, unit)}
    costs = [cost_range(row, unit) for row in shown]
    x, tasks = style.cost_axis([cost.low for cost in costs], unit, width)
    points = [
        {
            **_point(row),
            "family": label_of(names.family(row)),
            "cost": tasks * cost.low,
            "most": None if cost.high is None else tasks * cost.high,
            "frontier": row.text in best,
            "chosen": chosen is not None and row.text == chosen.text,
        }
        for row, cost in zip(shown, costs, strict=True)
    ]
    marks = {point["family"]: MARKS.get(point["rule"], OWN_RULE) for point in points}
    legend = style.legend_of(list(marks), width)
    colour = keyed("family", {name: colour for name, (colour, _) in marks.items()}, legend)
    shape = keyed("family", {name: shape for name, (_, shape) in marks.items()}, legend)
    place = {"x": x, "y": _accuracy_axis(26)}
    whisker = place | {"x2": {"field": "most"}, "color": colour}
    opacity = either("datum.frontier || datum.chosen", 1, 0.55)
    policy = place | {"color": colour, "shape": shape, "opacity": opacity}
    layers = [
        mark("line", place, where="datum.frontier", interpolate="step-after", color=FAINT),
        mark("rule", whisker, where="datum.most > datum.cost", opacity=0.4),
        mark("point", _with_tooltip(policy, "cost"), filled=True, size=55),
        mark("point", policy, where="datum.chosen", filled=True, size=55),  # Others may cover it.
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


def _lines(points: list[Point], x: Spec, chosen: Row | None, level: str, width: int) -> Spec:
    """A line and a band for each series. One without a rule is a ceiling, and is dashed."""
    rules = {point["series"]: point["rule"] for point in points}
    colours = _series_colours(rules)
    dashes = {series: _SOLID if rule else _DASHED for series, rule in rules.items()}
    own = None
    if chosen:
        colours[level], dashes[level] = INK, _DOTTED
        own = _point(chosen)["series"]
    for point in points:
        point["is_own"] = point["series"] == own
    legend = style.legend_of(
        list(colours), width, symbolType="stroke", symbolStrokeWidth=2, symbolSize=300
    )
    height = {"y": _accuracy_axis(6), "color": keyed("series", colours, legend)}
    dash = {"strokeDash": keyed("series", dashes, legend)}
    curve = {"x": x, **height}
    layers = [
        mark("area", _band(curve), where="datum.is_own" if own in rules else None, opacity=0.1),
        # A rule that stops early often runs along the vote's curve, which must not hide it.
        mark("line", curve | dash, where="datum.is_own", strokeWidth=4.5),
        mark("line", curve | dash, where="!datum.is_own", strokeWidth=1.8),
        mark("circle", _with_tooltip(curve), size=24, opacity=1),
    ]
    if chosen:
        data = style.data_of([{"series": level, "correct": chosen.correct_per_task_pct}], "rows")
        layers.append(mark("rule", height | dash, strokeWidth=1.5) | {"data": data})
    return style.plot(layers, style.data_of(points, "rows"), width, min(320, round(0.8 * width)))


def _series_colours(rules: dict[str, str | None]) -> dict[str, str]:
    """Each rule's own colour. A rule that has several series takes spare ones for the rest."""
    own = {name: MARKS.get(rule, OWN_RULE)[0] if rule else MUTED for name, rule in rules.items()}
    spare = cycle([colour for colour in PALETTE if colour not in own.values()] or PALETTE)
    colours: dict[str, str] = {}
    for series, colour in own.items():
        colours[series] = next(spare) if colour in colours.values() else colour
    return colours


def _band(curve: Spec) -> Spec:
    return curve | {"y": curve["y"] | {"field": "low"}, "y2": {"field": "high"}}


def _with_tooltip(encoding: Spec, *more: str) -> Spec:
    return encoding | {"tooltip": tooltip("policy", [*_FIGURES, *more])}


def _accuracy_axis(padding: int) -> Spec:
    scale, axis = style.padded(padding), style.percent_axis(6)
    return number("correct", title="Accuracy", scale=scale, axis=axis)


def _n_axis(rows: Sequence[Row], title: str) -> Spec:
    """Labels at the values of n that were replayed, without any that would crowd the last."""
    budgets = sorted({row.n for row in rows})
    every = len(budgets) // 9 + 1
    ticks = [n for n in budgets[:-1] if n * 1.7 < budgets[-1]][::every]
    axis = {"values": ticks + budgets[-1:], "format": "d", "labelOverlap": True, "grid": False}
    return number("n", title=title, scale={"type": "log", "nice": False, "padding": 8}, axis=axis)


def _point(row: Row) -> Point:
    low, high = row.interval_pct or (None, None)
    return {
        "rule": label_of(row.policy),
        "series": label_of(names.series(row)),
        "policy": label_of(row.text),
        "correct": row.correct_per_task_pct,
        "low": low,
        "high": high,
    }
