"""What every chart shares: colours, type, axes, legends, and how data gets in."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any, Final

from runoff.charts.measure import Measure
from runoff.charts.vega_lite import Spec, mark, number
from runoff.views import names
from runoff.views.text import clipped
from runoff_replay.data.costs import Unit
from runoff_replay.policies.rules.best_of import FIRST, PROXY
from runoff_replay.policies.rules.votes import VOTE
from runoff_traces.base.errors import InputError

WIDTH: Final = 720
INK, MUTED, FAINT, GRID = "#1c2530", "#5b6673", "#aab3bd", "#e9ecef"
CAUTION, FAILURE = "#855400", "#b3401e"
AS_LISTED: Final = {"field": "order", "op": "min"}

# Colours that differ to colour-blind readers, on white and on black. Neighbours are far apart,
# since most charts use the first few. Shapes are for print.
PALETTE: Final = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#7b6fd0"),
    *("#999933", "#56b4e9", "#aa4499", "#44aa99", "#a6761d", "#6b7580"),
]
SHAPES: Final = [
    *("circle", "square", "diamond", "triangle-up", "triangle-down", "cross"),
    *("triangle-right", "triangle-left"),
    "M0,-1.3L.3,-.3L1.3,0L.3,.3L0,1.3L-.3,.3L-1.3,0L-.3,-.3Z",  # A star.
    "M-1,-1V1L1,-1V1Z",  # A bow tie.
    "M-1,-1H1L-1,1H1Z",  # An hourglass.
    "M-1,-0.4H1V0.4H-1Z",  # A bar.
]
_USUAL_COLOURS: Final = {FIRST.name: "#6b7580", PROXY.name: PALETTE[0], VOTE.name: PALETTE[1]}

_LONGEST_LABEL: Final = 600
_LETTER_WIDTH: Final = 6.4  # In pixels, with room to spare, at the size of a legend.
_CONFIG: Final = {
    "font": "Helvetica, Arial, sans-serif",
    "padding": 2,
    "view": {"stroke": None},
    "text": {"fontSize": 12},
    "lineBreak": "\n",
    "axis": {
        "labelColor": MUTED,
        "labelFontSize": 11,
        "gridColor": GRID,
        "titleColor": MUTED,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "domainColor": FAINT,
        "tickColor": FAINT,
    },
    "axisY": {"domain": False, "ticks": False, "labelPadding": 6},
    "header": {
        "labelAnchor": "start",
        "labelColor": INK,
        "labelPadding": 6,
        "labelFontSize": 12.5,
        "labelFontWeight": 600,
    },
    "legend": {"orient": "bottom", "title": None, "labelFontSize": 12, "labelColor": INK},
}


def plot(layers: list[Spec], data: Spec, width: int, height: float | Spec) -> Spec:
    return {"config": _CONFIG, "data": data, "layer": layers, "width": width, "height": height}


def panels(each: Spec, facet: Spec, **layout: Any) -> Spec:
    """A plot, drawn once for each value of a field."""
    panel = {name: each[name] for name in ("layer", "width", "height")}
    return {"config": _CONFIG, "data": each["data"], "facet": facet, "spec": panel, **layout}


def data_of(values: list[dict[str, Any]], what: str) -> Spec:
    if not values:
        raise InputError(f"There are no {what} to chart.")
    return {"values": [{**value, "order": order} for order, value in enumerate(values)]}


def label_of(name: str) -> str:
    """A user's name for something, with the characters that vl-convert fails on spelled out.

    Those are what XML does not allow, and surrogate pairs, which Vega may cut in two.
    """
    shown = clipped(name, _LONGEST_LABEL)
    return "".join(c if c.isprintable() and c <= "\uffff" else ascii(c)[1:-1] for c in shown)


def time_axis(ticks: int, *, grid: bool = False) -> Spec:
    label = (
        "datum.value >= 120000 ? format(datum.value / 60000, '.1~f') + ' min' : "
        "datum.value >= 1000 ? datum.value / 1000 + ' s' : datum.value + ' ms'"
    )
    return {"labelExpr": label, "tickCount": ticks, "grid": grid, "labelOverlap": True}


def merit_axis(field: str, measure: Measure, padding: int, **axis: Any) -> Spec:
    """Padding may take the scale past its ends, where a label would make no sense."""
    low, high = measure.scale or (0, 100)
    unit = "" if measure.scale else "%"
    label = f"datum.value >= {low} && datum.value <= {high} ? datum.label + '{unit}' : ''"
    axis = {"labelExpr": label, "tickCount": 6, "grid": True, **axis}
    return number(field, title=measure.title, scale=padded(padding), axis=axis)


def colours(rules: Mapping[str, str | None]) -> dict[str, str]:
    """A colour for each label. The first of a plain rule has that rule's colour in every chart."""
    found: dict[str, str] = {}
    spare = cycle([colour for colour in PALETTE if colour not in _USUAL_COLOURS.values()])
    for label, rule in rules.items():
        usual = _USUAL_COLOURS.get(rule or "")
        found[label] = usual if usual and usual not in found.values() else next(spare)
    return found


def in_turn(labels: Iterable[str], styles: Sequence[str]) -> dict[str, str]:
    """A colour or a shape for each different label."""
    return dict(zip(dict.fromkeys(labels), cycle(styles)))


def padded(pixels: int, *, zero: bool = False) -> Spec:
    """A scale that fits the data, with so much room at each end."""
    return {"zero": zero, "nice": False, "padding": pixels}


def cost_axis(costs: Sequence[float], unit: Unit, width: int) -> tuple[Spec, int]:
    """An axis for the field `cost`, and the number of tasks that its values must be the cost of."""
    least, most = min(costs, default=0), max(costs, default=0)
    title, tasks = names.cost_title(least, unit)
    axis: Spec = {
        "format": "$.6~r" if unit == "usd" else ".6~s",
        "tickCount": max(3, width // 110),
        "labelOverlap": True,
        "labelSeparation": 8,
    }
    scale = padded(28, zero=least == most)
    if least > 0 and most > 12 * least:
        title, scale["type"] = f"{title} (log scale)", "log"
        axis["values"] = _round_numbers(tasks * least, tasks * most)
    return number("cost", title=title, scale=scale, axis=axis), tasks


def legend_of(labels: Sequence[str], width: int, **style: Any) -> Spec:
    """In as many columns as fit. A label that is too long for the width takes several lines."""
    entry = 44 + _LETTER_WIDTH * max(map(len, labels), default=0)
    most = int((width - 20) / _LETTER_WIDTH)
    line = f"regexp('(.{{1,{most}}})( |$)|(.{{{most}}})', 'g')"
    lines = rf"split(replace(datum.label, {line}, '$1$3\n'), '\n')"
    return {
        "columns": max(1, int(width // entry)),
        "columnPadding": 16,
        "labelLimit": 0,
        "labelExpr": f"slice({lines}, 0, -1)",
        "symbolOpacity": 1,
        **style,
    }


def wrapped(label: str, width: int) -> str:
    return textwrap.fill(label, int(width / _LETTER_WIDTH))


def ringed(place: Spec, word: str) -> list[Spec]:
    """A ring and a word on the point whose field `chosen` is true."""
    return [
        mark("point", place, where="datum.chosen", size=330, color=INK, strokeWidth=1.5, opacity=1),
        mark("text", place, where="datum.chosen", text=word, dy=-19, color=INK, fontWeight=600),
    ]


def _round_numbers(low: float, high: float) -> list[float]:
    every = (float(f"{digit}e{power}") for power in range(-12, 16) for digit in (1, 2, 5))
    return [number for number in every if low * 0.9 <= number <= high * 1.1]
