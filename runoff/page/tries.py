"""A source that says only whether each try succeeded, as an agent's does: pass@n and pass^n."""

from collections.abc import Iterator
from functools import partial
from typing import Final

import polars as pl

from runoff.charts import accuracy
from runoff.charts.measure import Measure
from runoff.page import figures
from runoff.page.parts import Card, Figure, Opening, Parts, Piece, Section, Tries, measured_unless
from runoff.views import text
from runoff.views.model import Table
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted, listed
from runoff_traces.base.findings import blockers

_MOST_TASKS_NAMED: Final = 20


def opening(parts: Parts, tries: Tries) -> Opening:
    """With several arms, it is about the one whose single try succeeds most often."""
    rows = accuracy.reported_rows(tries.replay)
    one = max((row for row in rows if row.n == 1), key=lambda row: row.pass_at_n_pct or 0)
    most = max((row for row in rows if row.arms == one.arms), key=lambda row: row.n)
    whose = "".join(f" by {arm}, the best arm," for arm in one.arms)
    tasks = counted(one.tasks, "task")
    floor = "at least " if one.unknown_tasks else ""  # A try without a label counts as failed.
    headline = f"One try{whose} succeeds on {floor}{text.percent(one.pass_at_n_pct)} of {tasks}."
    standing = "Each task was tried once, which does not show how far a second try would differ."
    cards = [Card("pass@1", text.percent(one.pass_at_n_pct), [_interval(one), "One try succeeds"])]
    if most.n > 1:
        any_right, all_right = text.percent(most.pass_at_n_pct), text.percent(most.pass_all_n_pct)
        standing = (
            f"Of {most.n:,} tries, at least one succeeds on {any_right} of the tasks, and all "
            f"succeed on {all_right}."
        )
        meaning = f"At least one of {most.n:,} tries succeeds"
        cards.append(Card(f"pass@{most.n}", any_right, [_interval(most), meaning]))
        cards.append(Card(f"pass^{most.n}", all_right, [f"All {most.n:,} tries succeed"]))
    if (unit := tries.replay.cost_unit) != "calls":
        costs = figures.Costs([one], unit)
        cards.append(Card(costs.header, costs.of(one), ["With one try at each, on average"]))
    terms = "A task is one job, and a try is one run at it. A label says whether the try succeeded."
    ours = tries.by_task.filter(arm=one.arms[0]) if one.arms else tries.by_task
    times_ms = ours["ms"].explode(empty_as_null=True)
    if not times_ms.count():
        terms += f" {figures.NO_TIMES}"
    else:
        slow = f"95% take at most {text.duration(times_ms.quantile(0.95, 'linear'))}"
        median = text.duration(times_ms.quantile(0.5, "linear"))
        cards.append(Card("Median time of a try", median, [slow]))
        if parts.steps is None:
            terms += " The source has no times for tools, so it cannot say where the time went."
    if floor:
        terms += " Some tries have no label, and each of those counts as a failure."
    if blockers(tries.replay.findings):
        return Opening("Do not act on these figures.", f"{headline} {standing}", [], [terms])
    return Opening(headline, standing, cards, [terms])


def sections(parts: Parts, tries: Tries) -> Iterator[Section]:
    basis = measured_unless(parts.has_invented_answers)
    rows = accuracy.reported_rows(tries.replay)
    if len(rows) > 1:
        lede = (
            "pass@n is the share of tasks on which at least one of n tries succeeds. You get that "
            "only if something can tell which one it was. pass^n is the share on which all n "
            "succeed, which shows how far it can be relied on. A band is a 95% interval."
        )
        table = _rates(rows, tries)
        figure = Figure("pass@n and pass^n", partial(accuracy.pass_rates, tries.replay), table)
        pieces: list[Piece] = [lede, figure if max(row.n for row in rows) > 1 else table]
        yield Section("by-n", "What more tries buy", basis, parts.has_invented_costs, pieces)
    failing = tries.by_task.filter(pl.col("right") < pl.col("tries"))
    if failing.height:
        yield Section(
            "missed", "Where it fails", basis, parts.has_invented_answers, _failures(failing, tries)
        )


def _interval(row: Row) -> str:
    return f"95% interval: {Measure.of(row).interval(row.pass_at_n_interval_pct)}"


def _rates(rows: list[Row], tries: Tries) -> Table:
    costs = figures.Costs(rows, tries.replay.cost_unit)
    cells = [
        [
            " by ".join([counted(row.n, "try", "tries"), *row.arms]),
            text.percent(row.pass_at_n_pct, 2),
            Measure.of(row).interval(row.pass_at_n_interval_pct),
            text.percent(row.pass_all_n_pct, 2),
            costs.of(row, times=row.n),
        ]
        for row in rows
    ]
    return Table(["", "pass@n", "95% interval", "pass^n", costs.header], cells)


def _failures(failing: pl.DataFrame, tries: Tries) -> list[Piece]:
    """The tasks, grouped by how many of their tries succeeded."""
    has_arms = tries.by_task["arm"].n_unique() > 1
    groups = failing.group_by("arm", "right", "tries", maintain_order=True).agg("task_id")
    cells = []
    for arm, right, count, task_ids in groups.sort("arm", "right", "tries").iter_rows():
        outcome = f"{right:,} of {count:,}" + (f" by {arm}" if has_arms else "")
        cells.append([outcome, listed(task_ids, _MOST_TASKS_NAMED), f"{len(task_ids):,}"])
    return [
        "These are the tasks on which some try failed, the worst first.",
        Table(["Tries that succeeded", "Tasks", "Count"], cells, text_columns=2),
    ]
