"""A row's figures as the page writes them: with their units, and without flags or symbols."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Final

from runoff.charts.measure import Measure
from runoff.views import merit, names, text
from runoff.views.model import Table
from runoff.views.wording import sentence
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Decision
from runoff_replay.trials.curves import cost_range
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted

NO_TIMES: Final = "The source has no times, so speed cannot be compared in seconds."


def starred(name: str, is_subject: bool) -> str:
    return f"★ {sentence(name)}" if is_subject else sentence(name)


def wait(row: Row) -> str:
    """Its p95, as a time or else in tokens."""
    if row.latency.p95_ms is None:
        tokens = row.latency.p95_tokens
        return text.UNKNOWN if tokens is None else f"{text.count(tokens)} tokens"
    about = "about " if row.latency.source == "extrapolated" else ""
    return about + text.duration(row.latency.p95_ms)


def yardsticks(decision: Decision, row: Row) -> dict[str, Row]:
    """What a policy is held against, by name. One that is the policy itself is left out."""
    single, baseline = decision.single.test, decision.baseline.test
    named = {"a single answer": single, "the baseline": baseline}
    if single.text == baseline.text:
        named = {"the baseline, a single answer": baseline}
    return {name: other for name, other in named.items() if other.text != row.text}


def these_tasks(row: Row) -> str:
    return f"the same {counted(row.tasks + row.untimed_tasks, 'task')}"


class Costs:
    """A column of costs in one unit: for 1,000 tasks, if any of the rows costs under a cent."""

    def __init__(self, rows: Iterable[Row], unit: Unit) -> None:
        least = min((cost_range(row, unit).low for row in rows), default=0)
        self._unit = unit
        self.header, self._tasks = names.cost_title(least, unit)

    def of(self, row: Row, times: int = 1) -> str:
        known = cost_range(row, self._unit)
        if self._unit != "usd":
            amount = text.count(times * known.low)
        else:
            dollars = (row.known_cost_usd or Decimal(0)) * times * self._tasks / row.tasks
            amount = text.usd(dollars, text.FEW_DIGITS)
        if known.low == known.high:
            return amount
        return f"at least {amount}" if known.low else text.UNKNOWN


def table_of(
    named: Sequence[tuple[str, Row]], unit: Unit, first: str = "Policy", *, any_wait: bool = False
) -> Table:
    """Rows from one set of tasks, each under its name. A wait in tokens takes `any_wait`."""
    rows = [row for _, row in named]
    measure, costs = Measure.of(rows[0]), Costs(rows, unit)
    columns: dict[str, Callable[[Row], str]] = {}
    if all(row.merit_pct is not None for row in rows):
        columns[measure.title] = merit_of
    if measure.has_labels:
        columns["95% interval"] = lambda row: measure.interval(row.interval_pct)
    columns[costs.header] = costs.of
    if any_wait or any(row.latency.p95_ms is not None for row in rows):
        columns["p95 wait"] = wait
    cells = [[sentence(name), *(cell(row) for cell in columns.values())] for name, row in named]
    return Table([first, *columns], cells)


def merit_of(row: Row) -> str:
    """Where a label is missing or a call was lost, the worst is assumed."""
    is_floor = merit.figure(row).endswith("+")
    return ("at least " if is_floor else "") + Measure.of(row).shown(row.merit_pct)
