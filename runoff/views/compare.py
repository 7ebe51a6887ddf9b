"""What `runoff compare` prints. As Markdown, it is a comment for a pull request."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

import polars as pl

from runoff.views import merit, rows, text
from runoff.views.model import Aside, Block, Heading, Headline, Items, Table, main_table, view
from runoff.views.prediction import prediction_table, whether_it_held
from runoff.views.wording import both, points
from runoff_replay.comparing.comparison import Change, Comparison, Comparisons
from runoff_replay.comparing.gate import LimitResult
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import blockers

_LIMITED = {"max_cost_increase": "cost", "max_latency_increase": "latency"}
_BASES = {"measured": "as it really ran", "replayed": "replayed", "predicted": "the prediction"}


@view.register
def comparison_view(comparison: Comparison) -> Iterator[Block]:
    yield Headline(_headline(comparison))
    if comparison.draws:
        yield from rows.side_by_side(
            {"A": comparison.a.row, "B": comparison.b.row}, comparison.cost_unit
        )
        yield f"B against A on {counted(comparison.b.row.tasks, 'task')}, with 95% intervals:"
        yield Items(list(_differences(comparison)))
    if comparison.by:
        yield _changes_table(list(comparison.by.items()))
    if comparison.prediction:
        yield from prediction_table(comparison)
    yield from _gate(comparison)
    for name, side in (("A", comparison.a), ("B", comparison.b)):
        tasks = counted(side.row.tasks, "task")
        yield Aside(f"{name} is {side.source}, {_BASES[side.basis]}, on {tasks}.")


@view.register
def comparisons_view(result: Comparisons) -> Iterator[Block]:
    named = _named(result)
    first = result.comparisons[0].a
    headline = f"Each against the first, {first.source}, with 95% intervals."
    if result.comparisons[0].gate:
        failed = both([name for name, comparison in named if not comparison.passed])
        headline = f"The gate fails for {failed}." if failed else "The gate passes for all."
    yield Headline(headline)
    sides = {"A": first.row, **{name: comparison.b.row for name, comparison in named}}
    yield from rows.side_by_side(sides, result.comparisons[0].cost_unit)
    yield _changes_table(named)
    yield Items([f"{name}: {_headline(comparison, name)}" for name, comparison in named])
    for name, comparison in named:
        if comparison.by:
            yield Heading(f"{name} against A")
            yield _changes_table(list(comparison.by.items()))
    yield Aside(f"A is {first.source}, {_BASES[first.basis]}.")
    for name, comparison in named:
        yield Aside(f"{name} is {comparison.b.source}, {_BASES[comparison.b.basis]}.")


@main_table.register
def _comparison_table(comparison: Comparison) -> Table | None:
    if comparison.prediction and not comparison.draws:
        return next(b for b in prediction_table(comparison) if isinstance(b, Table))
    return _changes_table([("all", comparison), *comparison.by.items()])


@main_table.register
def _comparisons_table(result: Comparisons) -> Table | None:
    return _changes_table(
        [(f"{one.b.source}, {one.b.row.text}", one) for one in result.comparisons]
    )


def _named(result: Comparisons) -> list[tuple[str, Comparison]]:
    """The first is A, so the others are B, C and so on, and past Z their places."""
    return [
        (chr(ord("A") + place) if place < 26 else str(place + 1), comparison)
        for place, comparison in enumerate(result.comparisons, 1)
    ]


def _headline(comparison: Comparison, name: str = "B") -> str:
    sentences = []
    if comparison.gate:
        sentences.append(_whether_it_passed(comparison))
    if blockers(comparison.findings) and comparison.held is not False:
        return " ".join(sentences) or "No verdict: the data has a fault that could change it."
    if comparison.prediction:
        sentences.append(whether_it_held(comparison))
    elif comparison.too_few_tasks:
        sentences.append(f"Too few tasks to tell A and {name} apart.")
    else:
        sentences.append(_how_they_differ(comparison, name))
    return " ".join(sentences)


def _whether_it_passed(comparison: Comparison) -> str:
    if comparison.passed:
        return "The gate passes."
    limited = _LIMITED | {"max_drop": _measure(comparison)}
    if failed := [limited[limit.limit] for limit in comparison.gate if limit.result == "fail"]:
        return f"The gate fails on {both(failed)}."
    if blockers(comparison.findings):
        return "The gate fails, because the data has a fault that could change the answer."
    unsure = [limited[limit.limit] for limit in comparison.gate if limit.result != "pass"]
    return f"The gate fails, because {both(unsure)} cannot be shown to keep the limit."


def _measure(comparison: Comparison) -> str:
    return "quality" if comparison.b.row.quality_scale else "accuracy"


def _how_they_differ(comparison: Comparison, name: str) -> str:
    found = []
    if accuracy := comparison.accuracy:
        low, high = accuracy.interval_points or (0, 0)
        scale = comparison.b.row.quality_scale
        if low <= 0 <= high:
            found.append(f"cannot be told apart in {_measure(comparison)}")
        elif scale:
            gap = merit.on_scale(scale, abs(accuracy.points) * scale.width / 100)
            found.append(f"has a mean quality {gap} {'higher' if low > 0 else 'lower'} on {scale}")
        else:
            gap = points(round(abs(accuracy.points), 1))
            found.append(f"is {gap} {'more' if low > 0 else 'less'} accurate")
    for change, said in (
        (comparison.cost, "costs {} as much"),
        (comparison.latency, "takes {} as long"),
    ):
        if change and change.pct is not None and change.interval_pct:
            low, high = change.interval_pct
            if low > 0 or high < 0:
                about = "about " if change.source == "extrapolated" else ""
                found.append(said.format(about + text.multiple(1 + change.pct / 100)))
    return f"Against A, {name} {both(found) or 'shows no clear difference'}."


def _differences(comparison: Comparison) -> Iterator[str]:
    if comparison.accuracy:
        said = f"{_measure(comparison).capitalize()}: {rows.difference(comparison.accuracy)}"
        if scale := comparison.b.row.quality_scale:
            said += f", where a point is {scale.width / 100:g} on {scale}"
        yield said
    changes = {
        "Cost": comparison.cost,
        "Mean latency": comparison.latency,
        "Draws": comparison.draws,
    }
    for name, change in changes.items():
        if change:
            yield f"{name}: {_change(change)}, {change.source}"
    if comparison.saving_usd and comparison.cost:
        ends = dict.fromkeys(map(_signed_usd, comparison.saving_usd))
        yield f"Saving: {' to '.join(ends)}, {comparison.cost.source}"


def _gate(comparison: Comparison) -> Iterator[Block]:
    if not comparison.gate:
        return
    yield Items([f"{_limit(comparison, limit)}: {limit.result}" for limit in comparison.gate])
    unsure = any(one.limit == "max_drop" and one.result == "cannot tell" for one in comparison.gate)
    if unsure and comparison.accuracy and not blockers(comparison.findings):
        if more := comparison.accuracy.more_tasks:
            yield f"About {counted(more, 'more task')} would settle {_measure(comparison)}."
        yield '`gate="point"` goes by the estimates alone.'


def _limit(comparison: Comparison, limit: LimitResult) -> str:
    if limit.limit == "max_drop":
        return f"{_measure(comparison).capitalize()} may fall by {points(limit.value)}"
    return f"{_LIMITED[limit.limit].capitalize()} may rise by {limit.value:g}%"


def _changes_table(named: Sequence[tuple[str | None, Comparison]]) -> Table:
    cells, data = [], []
    for name, one in named:
        accuracy = rows.difference(one.accuracy, unit="") if one.accuracy else text.UNDEFINED
        shown = [accuracy, _change(one.cost), _change(one.latency)]
        cells.append([name or text.UNDEFINED, f"{one.b.row.tasks:,}", *shown])
        record: dict[str, object] = {"name": name, "tasks": one.b.row.tasks}
        figures = {
            "accuracy_points": one.accuracy and (one.accuracy.points, one.accuracy.interval_points),
            "cost_pct": one.cost and (one.cost.pct, one.cost.interval_pct),
            "latency_pct": one.latency and (one.latency.pct, one.latency.interval_pct),
        }
        for column, figure in figures.items():
            record[column], bounds = figure or (None, None)
            record[f"{column}_low"], record[f"{column}_high"] = bounds or (None, None)
        record["latency_source"] = one.latency.source if one.latency else None
        data.append(record)
    headers = ["", "tasks", f"{_measure(named[0][1])}, points", "cost", "mean latency"]
    if not any(one.latency for _, one in named):
        headers, cells = headers[:-1], [row[:-1] for row in cells]
    return Table(headers, cells, data=pl.DataFrame(data, infer_schema_length=None))


def _change(change: Change | None) -> str:
    if change is None:
        return text.UNDEFINED
    shown = rows.change(change.pct, change.interval_pct, "%")
    return f"~{shown}" if change.source == "extrapolated" else shown


def _signed_usd(amount: Decimal | None) -> str:
    if amount is not None and amount < 0:
        return f"-{text.usd_per_task(-amount)}"
    return text.usd_per_task(amount)
