"""What was recorded: where the cost went, the scores, and one task's calls."""

from collections.abc import Mapping
from typing import Any, Final

from runoff.charts import style
from runoff.charts.style import CAUTION, FAILURE, FAINT, INK, MUTED, WIDTH, label_of
from runoff.charts.vega_lite import Spec, category, either, keyed, mark, number, tooltip
from runoff.views import names, text
from runoff_accounting.ledger import Ledger
from runoff_replay.data.scores import score_among
from runoff_replay.replaying.replay import Replay
from runoff_replay.showing.candidates import candidates_of
from runoff_traces.base.errors import counted
from runoff_traces.tables.schema import Recording

_AXIS_WIDTH: Final = 36
_MOST_MODELS: Final = 8


def spending(ledger: Ledger, *, width: int = WIDTH) -> Spec:
    """Known cost by role, outcome and dearest models. A label counts the calls of unknown usage.

    Args:
        ledger: A result of `runoff.account`.
        width: The width of the plot, in pixels.
    """
    priced = ledger.totals.known_cost_usd is not None
    width += _AXIS_WIDTH  # It has none, and lines up with the charts that do.
    bars = []
    for column in ("role", "outcome", "model"):
        frame = getattr(ledger, f"by_{column}")
        if frame.height > 1:
            group = [_bar(row, column, priced) for row in frame.iter_rows(named=True)]
            bars += sorted(group, key=lambda bar: -bar["amount"])[:_MOST_MODELS]
    bars = bars or [_bar(row, "role", priced) for row in ledger.by_role.iter_rows(named=True)]
    short = names.short_names(ledger.by_model["model"].drop_nulls())
    for bar in bars:
        name = label_of(short.get(bar["name"], bar["name"]))
        bar["name"] = style.wrapped(name, max(60, width - 6 * len(bar["label"])))
    above = 14 * max((bar["name"].count("\n") for bar in bars), default=0)  # Room for long names.
    y = {"field": "order", "type": "ordinal", "axis": None}
    amount = {"y": y, "x": number("amount", axis=None, scale={"nice": False})}
    caption = {"y": y, "x": {"value": 0}, "text": category("name")}
    label = {"y": y, "x": {"value": width}, "text": category("label")}
    label["color"] = either("datum.unknown", CAUTION, INK)
    layers = [
        mark("bar", amount, color=MUTED, height=8, yOffset=8 + above / 2),
        mark("text", caption, align="left", dy=-5 - above / 2, lineHeight=14, color=INK),
        mark("text", label, align="right", dy=-5 - above / 2),
    ]
    return style.panels(
        style.plot(layers, style.data_of(bars, "calls"), width, {"step": 32 + above}),
        category("group", sort=style.AS_LISTED, title=None),
        columns=1,
        spacing=12,
        resolve={"scale": {"y": "independent"}},
    )


def scores(replay: Replay, score: str | None = None, *, width: int = WIDTH) -> Spec:
    """How a verifier scored right answers, above how it scored wrong ones.

    Args:
        replay: A result of `runoff.replay`.
        score: The name of the score, if the replay has several.
        width: The width of the plot, in pixels.
    """
    verifiers = {v.score: v for v in replay.diagnosis.verifiers} if replay.diagnosis else {}
    histogram = verifiers[score_among(list(verifiers), score, "The replay")].histogram
    # Vega multiplies and subtracts the ends of a scale, which overflows near the largest float.
    is_vast = any(max(-cell.low, cell.high) > 1e300 for cell in histogram)
    unit, title = (1e300, "Score / 1e300") if is_vast else (1, "Score")
    bars, (better, worse) = [], kinds_of_answer(replay)
    for cell in histogram:
        margin = 0.5 if cell.low == cell.high else 0  # A single value still needs a bar's width.
        ends = {"low": cell.low / unit - margin, "high": cell.high / unit + margin}
        bars.append({"answers": better, "count": cell.right, **ends})
        bars.append({"answers": worse, "count": cell.wrong, **ends})
    axis = {"grid": False, "tickCount": max(3, width // 90), "format": ".8~g"}
    counts = {"tickCount": 2, "format": ",d", "labelExpr": "datum.value % 1 ? '' : datum.label"}
    encoding = {
        "x": number("low", title=title, scale=style.padded(0), axis=axis),
        "x2": {"field": "high"},
        "y": number("count", title=None, axis=counts),
        "y2": {"datum": 0},
        "color": keyed("answers", {better: MUTED, worse: FAINT}, None),
        "tooltip": tooltip("answers", ["low", "high", "count"]),
    }
    layers = [mark("rect", encoding, xOffset=0.5, x2Offset=-0.5)]
    each = style.plot(layers, style.data_of(bars, "scores"), width, 80)
    return style.panels(
        each, category("answers", sort=style.AS_LISTED, title=None), columns=1, spacing=18
    )


def kinds_of_answer(replay: Replay) -> tuple[str, str]:
    """The two kinds that a histogram of scores counts. Ratings part at the middle of the scale."""
    if scale := replay.records[0].quality_scale:
        middle = scale.quality_at(0.5)
        return f"Quality above {middle:g}", f"Quality of {middle:g} or less"
    return "Right answers", "Wrong answers"


def timeline(recording: Recording, task_id: str, *, width: int = WIDTH) -> Spec:
    """A task's calls, in a row for each candidate. A call that never ended is a mark.

    Args:
        recording: A result of `runoff.load`.
        task_id: The task to show.
        width: The width of the plot, in pixels.
    """
    calls = [
        {
            "candidate": f"candidate {label_of(candidate.candidate_id)}",
            "call": call.role if call.outcome == "success" else "did not succeed",
            "outcome": call.outcome,
            "start_ms": call.start_ms,
            "end_ms": call.start_ms if call.end_ms is None else call.end_ms,
        }
        for candidate in candidates_of(recording, task_id)
        for call in candidate.calls
    ]
    colours = {"generation": MUTED, "verification": FAINT, "did not succeed": FAILURE}
    encoding = {
        "x": number("start_ms", title="From the task's start", axis=style.time_axis(width // 100)),
        "x2": {"field": "end_ms"},
        "y": category("candidate", sort=None, title=None),
        "color": keyed("call", colours, {}),
        "tooltip": tooltip("outcome", ["start_ms", "end_ms"]),
    }
    layers = [mark("bar", encoding, height=10, minBandSize=2)]
    return style.plot(layers, style.data_of(calls, "timed calls"), width, {"step": 20})


def _bar(row: Mapping[str, Any], column: str, priced: bool) -> dict[str, Any]:
    if priced:
        amount = row["known_cost_usd"]
        label = text.usd(amount)
    else:
        counts = [n for n in (row["input_tokens"], row["output_tokens"]) if n is not None]
        amount = sum(counts) if counts else None
        label = f"{text.count(amount)} tokens"
    unknown_calls = row["unknown_usage_calls"]
    lacks_a_price = priced and row["estimated_cost_usd"] is None
    if unknown_calls:
        label = f"{label} + " if amount else ""
        label += counted(unknown_calls, "unknown call")
    elif lacks_a_price and amount is not None:
        label = f"at least {label}"
    return {
        "group": f"By {column}",
        "name": row[column] or f"no {column}",
        "amount": float(amount or 0),
        "label": label,
        "unknown": bool(unknown_calls) or lacks_a_price,
    }
