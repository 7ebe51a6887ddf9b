"""A row's figures as the page writes them: with their units, and without flags or symbols."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from runoff.views import names, text
from runoff.views.model import Table
from runoff.views.wording import sentence
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Contender, Decision
from runoff_replay.stats.intervals import Interval
from runoff_replay.trials.curves import cost_range, p95
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted


def starred(name: str, is_subject: bool) -> str:
    return f"★ {sentence(name)}" if is_subject else sentence(name)


def interval(bounds: Interval | None) -> str:
    return text.UNDEFINED if bounds is None else f"{bounds[0]:.1f} to {text.percent(bounds[1])}"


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

    def of(self, row: Row) -> str:
        known = cost_range(row, self._unit)
        if self._unit != "usd":
            amount = text.count(known.low)
        else:
            dollars = (row.known_cost_usd or Decimal(0)) * self._tasks / row.tasks
            amount = text.usd(dollars, text.FEW_DIGITS)
        if known.low == known.high:
            return amount
        return f"at least {amount}" if known.low else text.UNKNOWN


def agreements(named: Sequence[tuple[str, Contender]], unit: Unit) -> Table:
    """As `table_of`, where labels are lacking."""
    table = table_of([(name, one.test) for name, one in named], unit)
    cells = [
        [row[0], text.percent(one.test.agreement_pct), *row[3:]]
        for row, (_, one) in zip(table.rows, named, strict=True)
    ]
    return Table([table.headers[0], "Agrees with the baseline", *table.headers[3:]], cells)


def table_of(named: Sequence[tuple[str, Row]], unit: Unit, first: str = "Policy") -> Table:
    """Rows from one set of tasks, each under its name."""
    costs = Costs((row for _, row in named), unit)
    has_waits = any(p95(row) is not None for _, row in named)
    headers = [first, "Accuracy", "95% interval", costs.header]
    cells = []
    for name, row in named:
        accuracy = text.percent(row.correct_per_task_pct)
        cells.append([sentence(name), accuracy, interval(row.interval_pct), costs.of(row)])
        if has_waits:
            cells[-1].append(wait(row))
    return Table([*headers, "p95 wait"] if has_waits else headers, cells)
