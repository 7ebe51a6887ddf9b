"""A prediction beside its live run, as `runoff compare` shows it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from runoff.views import merit, text
from runoff.views.model import Aside, Block, Table
from runoff.views.wording import both
from runoff_replay.comparing.comparison import Comparison
from runoff_replay.comparing.prediction import (
    ACCURACY,
    AGREEMENT,
    ANSWERS,
    MEDIAN,
    P95,
    Check,
    Range,
)

Form = Callable[[Any], str]

_FIGURES: dict[str, tuple[str, Form]] = {
    ACCURACY: ("accuracy", text.percent),
    ANSWERS: ("answer rate", text.percent),
    AGREEMENT: ("agreement", text.percent),
    MEDIAN: ("median latency", text.duration),
    P95: ("p95 latency", text.duration),
    "mean_candidates": ("draws a task", text.count),
    "mean_output_tokens": ("output tokens a task", text.count),
    "mean_tokens": ("tokens a task", text.count),
    "cost_per_task_usd": ("cost per 1,000 tasks", lambda amount: text.usd(1000 * Decimal(amount))),
}
_OUTCOMES = {True: "agrees", False: "differs", None: "cannot tell"}


def whether_it_held(comparison: Comparison) -> str:
    judged = [check for check in comparison.prediction or () if check.margin is not None]
    if comparison.held:
        return f"The prediction held for {_names(comparison, judged)}."
    if comparison.held is False:
        moved = [_moved(comparison, check) for check in judged if check.agrees is False]
        return f"The prediction did not hold: {both(moved)}."
    if comparison.too_few_tasks:
        return "Too few tasks to tell if the prediction held."
    if unsure := [check for check in judged if check.agrees is None]:
        names = _names(comparison, unsure)
        return f"Cannot tell if the prediction held: the data leaves {names} open."
    return "Cannot tell if the prediction held, since the run is unfinished."


def prediction_table(comparison: Comparison) -> Iterator[Block]:
    checks, cells = comparison.prediction or [], []
    for check in checks:
        name, form = _named(comparison, check)
        predicted = _predicted(comparison, check)
        measured = _figure(form, check.measured, check.measured_range)
        if check.margin is not None:
            cells.append([name, predicted, measured, _change(check), _OUTCOMES[check.agrees]])
        elif measured != text.UNDEFINED and check.figure != "mean_output_tokens":
            cells.append([name, predicted, measured, text.UNDEFINED, text.UNDEFINED])
    yield Table(["", "predicted", "measured", "change (95%)", ""], cells)
    by_margin = defaultdict(list)
    for check in checks:
        if check.margin is not None:
            by_margin[f"{check.margin:g}{_unit(check)}"].append(check)
    within = "; ".join(
        f"{margin} for {_names(comparison, some)}" for margin, some in by_margin.items()
    )
    yield Aside(f"A figure agrees if the whole interval of its change is within: {within}.")
    if any(_is_extrapolated(comparison, check) for check in checks):
        yield Aside(
            "~ Predicted from times that were taken under another load than this policy's, so a "
            "difference may come from the load alone."
        )
    if any(check.figure == AGREEMENT and check.measured is not None for check in checks):
        yield Aside("Agreement is how often an explored request got the baseline's answer.")


def _named(comparison: Comparison, check: Check) -> tuple[str, Form]:
    """What a figure is called, and how its values are written."""
    if check.figure == ACCURACY and comparison.b.row.quality_scale:
        return "mean quality", partial(merit.shown, comparison.b.row)
    return _FIGURES[check.figure]


def _names(comparison: Comparison, checks: Sequence[Check]) -> str:
    return both([_named(comparison, check)[0] for check in checks])


def _is_extrapolated(comparison: Comparison, check: Check) -> bool:
    """A live run's own times are always measured, so any other source is the prediction's."""
    sources = (comparison.a.row.latency.source, comparison.b.row.latency.source)
    is_time = check.figure in (MEDIAN, P95) and check.predicted is not None
    return is_time and "extrapolated" in sources


def _predicted(comparison: Comparison, check: Check) -> str:
    _, form = _named(comparison, check)
    shown = _figure(form, check.predicted, check.predicted_range)
    return f"~{shown}" if _is_extrapolated(comparison, check) else shown


def _moved(comparison: Comparison, check: Check) -> str:
    name, form = _named(comparison, check)
    predicted = _predicted(comparison, check)
    return f"{name} went from {predicted} to {_figure(form, check.measured, check.measured_range)}"


def _figure(form: Form, value: object, ends: Range | None) -> str:
    if ends is None:
        return text.UNDEFINED if value is None else form(value)
    if ends[1] is None:
        return f"{form(ends[0])} or more"
    return f"{form(ends[0])} to {form(ends[1])}"


def _change(check: Check) -> str:
    estimate = "" if check.change is None else f"{check.change:+.0f}{_unit(check)} "
    if check.change_interval is None:
        return estimate.strip() or text.UNDEFINED
    low, high = check.change_interval
    return f"{estimate}({low:+.0f} " + ("or more)" if high is None else f"to {high:+.0f})")


def _unit(check: Check) -> str:
    return " points" if check.figure in (ACCURACY, ANSWERS, AGREEMENT) else "%"
