"""What a source cost, in all and in parts."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

import polars as pl

from runoff.views.model import Aside, Block, Headline, Table, main_table, view
from runoff.views.steps import cost_or_bound, steps_table, steps_view
from runoff.views.text import UNDEFINED, count, duration, usd, usd_per_task
from runoff_accounting.ledger import Ledger
from runoff_accounting.money import quotient
from runoff_traces.base.errors import counted, listed

_MOST_ROWS = 10
_MOST_VALUES = 60
_USAGE = {"provider_usage": "reported by the provider", "synthetic_fixture": "synthetic"}


@view.register
def ledger_view(ledger: Ledger) -> Iterator[Block]:
    yield Headline(summary(ledger))
    yield from (finding for finding in ledger.findings if finding.is_gap)
    if remarks := list(_remarks(ledger)):
        yield " ".join(remarks)
    if "kind" in ledger.by_value:
        yield from steps_view(ledger.by_value)
        yield _small_print(ledger)
        return
    parts = [
        part.head(_MOST_VALUES if part["by"][0] == ledger.by else _MOST_ROWS)
        for part in _breakdowns(ledger)
        if part.height > 1 or part["by"][0] in ("role", ledger.by)
    ]
    yield _table(pl.concat(parts, how="diagonal"), ledger)
    if ledger.by_value.height > _MOST_VALUES:
        yield Aside(f"Only the first {_MOST_VALUES} values are shown. A CSV file has them all.")
    yield from _tasks(ledger)
    if ledger.policies:
        yield from _deadlines(ledger)
    yield _small_print(ledger)


@main_table.register
def _every_breakdown(ledger: Ledger) -> Table:
    """With `by`, its rows alone. Otherwise the calls by role, outcome, arm and model."""
    if "kind" in ledger.by_value:
        return steps_table(ledger.by_value)
    parts = list(_breakdowns(ledger))
    return _table(parts[0] if ledger.by else pl.concat(parts), ledger)


def summary(ledger: Ledger) -> str:
    """The total in one sentence, as a range where it is not known in full."""
    totals = ledger.totals
    work = f"{counted(totals.call_count, 'call')} in {counted(ledger.tasks.height, 'task')}"
    if samples := ledger.timing_samples.height:
        work += f" and {counted(samples, 'timing sample')}"
    if totals.known_cost_usd is not None:
        spent = usd(totals.known_cost_usd)
    elif totals.input_tokens is None and totals.output_tokens is None:
        return f"Incomplete: the usage of {work} is unknown."
    else:
        counts = ((totals.input_tokens, "input"), (totals.output_tokens, "output"))
        spent = " and ".join(f"{n:,} {side}" for n, side in counts if n is not None) + " tokens"
    if ledger.complete:
        return f"{spent} for {work}."
    if totals.upper_bound_usd is None:
        return f"Incomplete: at least {spent} for {work}."
    about = "about " if totals.upper_bound_assumed else ""
    return f"Incomplete: between {spent} and {about}{usd(totals.upper_bound_usd)} for {work}."


def provenance(ledger: Ledger) -> str:
    usage = " and ".join(_USAGE[name] for name in ledger.usage_provenance)
    said = f"Usage is {usage or 'unknown'}."
    prices = ledger.prices
    if prices is None:
        return f"{said} There are no prices."
    if not prices.models:
        return f"{said} Costs are as the source states them."
    kind = "synthetic" if prices.price_provenance == "synthetic_fixture" else "estimates"
    source = f" ({prices.source.rstrip('.')})" if prices.source else ""
    return f"{said} Prices are {kind}, dated {prices.price_date}{source}."


def _small_print(ledger: Ledger) -> Aside:
    advice = "" if ledger.prices else " Pass `prices` to get dollars."
    return Aside(provenance(ledger) + advice)


def _remarks(ledger: Ledger) -> Iterator[str]:
    totals = ledger.totals
    if ledger.tasks.height > 1 and (cost := ledger.tasks_cost_usd):
        yield f"That is {usd_per_task(quotient(cost, ledger.tasks.height))}."
    if totals.calls_outside_tasks:
        yield f"The total also has {counted(totals.calls_outside_tasks, 'call')} outside any task."
    if totals.rejected_calls:
        yield f"The provider turned {counted(totals.rejected_calls, 'call')} away, at no cost."
    if totals.reported_cost_usd is not None and ledger.prices and ledger.prices.models:
        yield f"Of the total, {usd(totals.reported_cost_usd)} is what the replies stated."


def _breakdowns(ledger: Ledger) -> Iterator[pl.DataFrame]:
    """Each way of splitting the calls, with what it is split `by` and each row's `value`."""
    by_model = ledger.by_model
    if by_model.rows() == ledger.by_arm.rows():  # Each arm is a model, and has its name.
        by_model = by_model.clear()
    for by, frame in (
        (ledger.by, ledger.by_value),
        ("role", ledger.by_role),
        ("outcome", ledger.by_outcome),
        ("arm", ledger.by_arm),
        ("model", by_model),
    ):
        if frame.height:
            value = frame.to_series().cast(pl.String).alias("value")
            yield frame.select(pl.lit(by).alias("by"), value, pl.exclude(frame.columns[0]))


def _table(rows: pl.DataFrame, ledger: Ledger) -> Table:
    cells = []
    for row in rows.with_columns(is_first=pl.col("by").is_first_distinct()).iter_rows(named=True):
        tokens = (row[f"{side}_tokens"] for side in ("input", "cache_read", "output"))
        cells.append(
            [
                row["by"] if row["is_first"] else "",
                row["value"] or "(none)",
                count(row["call_count"]),
                count(row["unknown_usage_calls"]),
                *(UNDEFINED if n is None else count(n) for n in tokens),
                cost_or_bound(row) if ledger.prices else UNDEFINED,
            ]
        )
    headers = ["by", "", "calls", "unknown", "input", "cached", "output", "cost"]
    return Table(headers, cells, text_columns=2, data=rows)


def _tasks(ledger: Ledger) -> Iterator[Block]:
    tasks, title = ledger.tasks, "task"
    if tasks.height > _MOST_ROWS:
        cost = pl.col("known_cost_usd" if ledger.prices else "output_tokens")
        tasks = tasks.sort(cost, descending=True, nulls_last=True, maintain_order=True).head(5)
        title = "costliest tasks"
    columns = {title: tasks["task_id"].to_list(), "calls": list(map(count, tasks["call_count"]))}
    if ledger.tasks["recorded_wall_ms"].count():
        columns["wall time"] = list(map(duration, tasks["recorded_wall_ms"]))
    if ledger.tasks["summed_call_ms"].count():
        columns["in calls"] = list(map(duration, tasks["summed_call_ms"]))
    if ledger.prices:
        columns["cost"] = list(map(cost_or_bound, tasks.iter_rows(named=True)))
        if ledger.by_role["role"].count():
            columns["verifying"] = list(map(usd, tasks["verification_cost_usd"]))
        columns["failed"] = list(map(usd, tasks["failed_call_cost_usd"]))
    else:
        columns["output tokens"] = list(map(count, tasks["output_tokens"]))
    yield Table(list(columns), list(zip(*columns.values(), strict=True)))


def _deadlines(ledger: Ledger) -> Iterator[Block]:
    def picks(decisions: pl.DataFrame | None) -> str:
        if decisions is None or decisions.height > _MOST_ROWS:
            return UNDEFINED
        return listed(Counter(pick or "none" for pick in decisions["selected_id"]), 4)

    def money(text: str | None) -> str:
        return UNDEFINED if text is None else usd(Decimal(text))

    cells = []
    for row in ledger.policies:
        deadline_ms = row.counterfactual_deadline_ms
        cells.append(
            [
                row.policy,
                picks(row.decisions),
                "none" if deadline_ms is None else duration(deadline_ms),
                f"{count(row.answered)}/{row.attempted:,}",
                f"{count(row.correct)}/{row.attempted:,}",
                money(row.accounted_cost_usd),
                money(row.estimated_cost_per_correct_usd),
            ]
        )
    headers = ["policy", "picks", "deadline", "answered", "correct", "cost", "per correct"]
    yield Table(headers, cells, text_columns=2)
    yield Aside(
        "These deadlines are replayed, so each row keeps the full cost. Only a live run can show "
        "what cancelling the late calls would save."
    )
