"""The sections that hold the page's policy against the others."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Final

from runoff.charts import accuracy, deciding
from runoff.charts.accuracy import curve_rows, reported_rows, with_chosen
from runoff.charts.deciding import TEST_RESULTS
from runoff.page import figures
from runoff.page.figures import starred, these_tasks
from runoff.page.parts import Figure, Parts, Section, Subject
from runoff.views import names, text
from runoff.views.model import Aside, Block, Items, Table
from runoff.views.wording import in_words, points, sentence
from runoff_replay.deciding.decision import Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rules.best_of import FIRST, PROXY
from runoff_replay.policies.rules.votes import VOTE
from runoff_replay.replaying.replay import Replay
from runoff_replay.trials.curves import frontier, p95
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted

_PLAIN_RULES: Final = (FIRST, VOTE, PROXY)
_MOST_CURVES: Final = 4
_MOST_CEILINGS: Final = 2

Pieces = list[Block | Figure]


def sections(parts: Parts, subject: Subject, replay: Replay) -> Iterator[Section]:
    decision, answers, costs = parts.decision, parts.has_invented_answers, parts.has_invented_costs
    if decision and decision.ladder:
        yield Section("ladder", "How it was tested", "replayed", costs, _ladder(decision, subject))
    if decision and decision.arms:
        yield Section("arms", "Which model", "replayed", costs, _arms(decision, subject))
    if max(row.n for row in replay.records) > 1:
        yield Section("by-n", "What more answers buy", "replayed", answers, _by_n(replay, subject))
        title = "What accuracy costs"
        yield Section("by-cost", title, "replayed", costs, _by_cost(replay, subject))
    if pieces := _cost_against_wait(decision, subject, replay):
        yield Section("by-wait", "What speed costs", "replayed", costs, pieces)
    if parts.deadlines:
        pieces = _by_deadline(parts.deadlines, subject)
        yield Section("by-deadline", "What a deadline would do", "replayed", answers, pieces)


def of_agreement(parts: Parts, subject: Subject) -> Iterator[Section]:
    """All that can be held against the policy where labels are lacking."""
    decision, costs = parts.decision, parts.has_invented_costs
    if decision and decision.ladder:
        yield Section("ladder", "How it was tested", "replayed", costs, _ladder(decision, subject))


def _ladder(decision: Decision, subject: Subject) -> Pieces:
    tasks = decision.ladder[0].row.tasks
    where = f"the {counted(tasks, 'held-out task')}"
    if decision.split == "declared":
        where = f"{counted(tasks, 'further task')}, which no other section uses"
    lede = (
        f"Runoff ranked {counted(decision.policies_tried, 'policy', 'policies')} on "
        f"{counted(decision.ordering_tasks, 'task')} set aside for that, and lined some of them up "
        f"from the safest to the cheapest. It then tested each in turn against the baseline, on "
        f"{where}, and stopped at the first that failed. The line under a mark ends at the worst "
        "that the policy could be, with 95% confidence. It passes if that is above the tolerance, "
        f"a loss of {points(decision.goal.tolerance)}."
    )
    if not decision.labelled.shows_accuracy:
        lede += " Any other answer than the baseline's is a loss, unless labels say otherwise."
    costs = figures.Costs((rung.row for rung in decision.ladder), decision.cost_unit)
    cells = []
    for rung in decision.ladder:
        worst = text.UNDEFINED if rung.lower_points is None else f"{rung.lower_points:+.2f}"
        name = starred(in_words(rung.policy), rung.policy == subject.policy)
        result = TEST_RESULTS[rung.passed]
        cells.append([name, costs.of(rung.row), f"{rung.points:+.2f}", worst, result])
    table = Table(
        ["Policy", costs.header, "Points against the baseline", "At worst", "Test"], cells
    )
    pieces: Pieces = [lede]
    if decision.chosen and subject.policy == decision.baseline.policy:
        pieces.append(f"None of them could replace the baseline, so that is {subject.name}.")
    elif decision.chosen and all(rung.policy != subject.policy for rung in decision.ladder):
        pieces.append(f"{sentence(subject.name)} is not one of these, so none of them is ringed.")
    if any(rung.passed is not None for rung in decision.ladder):
        label = "Each tested policy against the baseline, by its cost"
        return [*pieces, Figure(label, partial(deciding.ladder, decision), table)]
    return [*pieces, table]


def _arms(decision: Decision, subject: Subject) -> Pieces:
    lede = (
        f"The recording has answers from {len(decision.arms)} arms. An arm is a model with its "
        "prompt and settings. Each is shown under its most accurate simple policy, on "
        f"{these_tasks(subject.row)}."
    )
    named = [(in_words(arm.policy), arm.test) for arm in decision.arms]
    if decision.chosen:
        named.insert(0, (starred(in_words(subject.policy), True), subject.row))
    table = figures.table_of(named, decision.cost_unit)
    return [lede, Figure("Each arm's accuracy and cost", partial(deciding.arms, decision), table)]


def _by_n(replay: Replay, subject: Subject) -> Pieces:
    rows = _leading_curves(curve_rows(replay), subject.row)
    lede = (
        f"Each line is one way to pick among n answers, on {these_tasks(subject.row)}, and a "
        "band is a 95% interval. pass@n is the share of tasks on which any of the n answers is "
        "right, so no way of picking can beat it. The dotted line is the "
        f"{text.percent(subject.row.correct_per_task_pct)} of {subject.name}."
    )
    cells = [
        [
            starred(names.series(row), row.text == subject.row.text),
            f"{row.n:,}",
            text.percent(row.correct_per_task_pct),
            figures.interval(row.interval_pct),
            text.percent(row.pass_at_n_pct),
        ]
        for row in sorted(rows, key=names.series)
    ]
    table = Table(["Way of picking", "n", "Accuracy", "95% interval", "pass@n"], cells)
    curves = replace(replay, records=rows)
    draw = partial(accuracy.accuracy_overlay, curves, chosen=subject.row, role=subject.role)
    return [lede, Figure("Accuracy against n", draw, table), _key(rows, names.series)]


def _leading_curves(rows: list[Row], ours: Row) -> list[Row]:
    """The page's own rule, and then the most accurate plain ones, as many as can be read."""
    ends = {names.series(row): row for row in sorted(rows, key=lambda row: row.n)}

    def is_ours(row: Row) -> bool:
        return (row.policy, row.score, row.arms) == (ours.policy, ours.score, ours.arms)

    plain = [row for row in ends.values() if is_ours(row) or row.built_in in _PLAIN_RULES]
    plain.sort(key=lambda row: (is_ours(row), row.correct_per_task_pct or 0), reverse=True)
    arms = list(dict.fromkeys(row.arms for row in plain))[:_MOST_CEILINGS]
    kept = [names.series(row) for row in plain if row.arms in arms][:_MOST_CURVES]
    return [row for row in rows if names.series(row) in kept]


def _by_cost(replay: Replay, subject: Subject) -> Pieces:
    rows = with_chosen(reported_rows(replay), subject.row)
    lede = (
        f"Each mark is a policy, on {these_tasks(subject.row)}. The grey line follows the most "
        "accuracy that each cost buys. Some marks on it are there by luck, so a policy that beats "
        f"{subject.name} here has not been shown to be better."
    )
    if any(row.unknown_cost_calls for row in rows):
        lede += (
            " Some calls are of unknown cost. A mark stands at the cost that is known, and a "
            "whisker runs to the most that it could be, where that is known."
        )
    best = with_chosen(frontier(rows, replay.cost_unit), subject.row)
    listed = [*best, *(row for row in rows if row not in best)]
    named = [(starred(_words(row), row.text == subject.row.text), row) for row in listed]
    draw = partial(accuracy.accuracy_by_cost, replay, chosen=subject.row, role=subject.role)
    figure = Figure("Accuracy against cost", draw, figures.table_of(named, replay.cost_unit))
    explained = {names.family(row) for row in _leading_curves(curve_rows(replay), subject.row)}
    unexplained = [row for row in rows if names.family(row) not in explained]
    return [lede, figure, _key(unexplained, names.family)]


def _cost_against_wait(decision: Decision | None, subject: Subject, replay: Replay) -> Pieces:
    rows = {subject.name: subject.row}
    rows |= {f"the same rule, {schedule.name}": schedule.row for schedule in subject.schedules}
    if decision:
        rows |= figures.yardsticks(decision, subject.row)
    if len(rows) < 2 or p95(subject.row) is None:
        return []
    lede = f"Each mark is a policy, on {these_tasks(subject.row)}. Lower is faster, and further "
    lede += "left is cheaper."
    if subject.schedules:
        lede += (
            f" {sentence(subject.name)} can stop early. It answers sooner if it asks for spare "
            "answers before it knows that it needs them, and it pays for those that it cancels."
        )
    if subject.row.latency.p95_ms is None:
        lede += (
            " The recording has no times, so the wait is counted in the output tokens that have "
            "to be written one after another."
        )
    draw = partial(deciding.cost_against_p95, rows, replay.cost_unit, role=subject.role)
    named = [(starred(name, row is subject.row), row) for name, row in rows.items()]
    table = figures.table_of(named, replay.cost_unit)
    return [lede, Figure("Cost against the p95 wait", draw, table)]


def _by_deadline(deadlines: Replay, subject: Subject) -> Pieces:
    rows = deadlines.records
    lede = (
        f"The curve is what {subject.name} gets right if it has to answer by a deadline, from what "
        f"has arrived by then. It is from the {counted(rows[0].tasks, 'task')} whose times are "
        "known. Calls that the deadline cuts off are still charged in full."
    )
    named = [(text.duration(row.deadline_ms), row) for row in rows]
    # The level line is drawn only where it is from the same tasks as the curve.
    chosen = subject.row if rows[0].tasks == subject.row.tasks else None
    draw = partial(accuracy.accuracy_by_deadline, deadlines, chosen=chosen, role=subject.role)
    table = figures.table_of(named, deadlines.cost_unit, first="Deadline")
    pieces: Pieces = [lede, Figure("Accuracy against deadline", draw, table)]
    return pieces + [Aside(finding.message) for finding in deadlines.findings]


def _key(rows: list[Row], name_of: Callable[[Row], str]) -> Items:
    """What each name in a legend means."""
    meanings: dict[str, str] = {}
    for row in rows:
        name = sentence(names.without_folders(name_of(row)))
        if row.then:
            meanings.setdefault(name, "ask the next model when the first do not settle it")
        elif not row.is_single:
            meanings.setdefault(name, Policy.parse(row.text).says)
    return Items([f"{name}: {meaning}." for name, meaning in meanings.items()])


def _words(row: Row) -> str:
    return in_words(Policy.parse(row.text))
