"""The sections that hold the page's policy against the others."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Final

from runoff.charts import accuracy, deciding
from runoff.charts.accuracy import curve_rows, reported_rows, with_chosen
from runoff.charts.deciding import TEST_RESULTS
from runoff.charts.measure import Measure
from runoff.page import figures
from runoff.page.figures import starred, these_tasks
from runoff.page.parts import Figure, Parts, Piece, Section, Subject
from runoff.render.html import MOST_ROWS
from runoff.views import names, text
from runoff.views.model import Aside, Items, Table
from runoff.views.wording import in_words, sentence
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rules.best_of import FIRST, PROXY
from runoff_replay.policies.rules.votes import VOTE
from runoff_replay.replaying.replay import Replay
from runoff_replay.trials.curves import cost_range, frontier, p95
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted

_PLAIN_RULES: Final = (FIRST, VOTE, PROXY)
_MOST_CURVES: Final = 4
_MOST_CEILINGS: Final = 2

Pieces = list[Piece]


def sections(parts: Parts, subject: Subject, replay: Replay) -> Iterator[Section]:
    decision, answers, costs = parts.decision, parts.has_invented_answers, parts.has_invented_costs
    if decision and decision.ladder:
        yield Section("ladder", "How it was tested", "replayed", costs, _ladder(decision, subject))
    if decision and decision.arms:
        yield Section("arms", "Which model", "replayed", costs, _arms(decision, subject))
    # Agreement with any other policy than the page's baseline would be another figure.
    is_comparable = not decision or replay.agreement_with in (None, str(decision.baseline.policy))
    if is_comparable and max(row.n for row in replay.records) > 1:
        if not parts.tries:
            pieces = _by_n(replay, subject)
            yield Section("by-n", "What more answers buy", "replayed", answers, pieces)
        if len(rows := _different_policies(replay, subject.row, decision)) > 1:
            title = f"What {subject.measure.name.removeprefix('mean ')} costs"
            yield Section("by-cost", title, "replayed", costs, _by_cost(replay, rows, subject))
    if pieces := _cost_against_wait(decision, subject, replay.cost_unit):
        yield Section("by-wait", "What speed costs", "replayed", costs, pieces)
    if parts.deadlines:
        pieces = _by_deadline(parts.deadlines, subject)
        yield Section("by-deadline", "What a deadline would do", "replayed", answers, pieces)


def _ladder(decision: Decision, subject: Subject) -> Pieces:
    measure, tasks = subject.measure, decision.ladder[0].row.tasks
    where = f"the {counted(tasks, 'held-out task')}"
    if decision.split == "declared":
        where = f"{counted(tasks, 'further task')}, which no other section uses"
    lede = (
        f"Runoff ranked {counted(decision.policies_tried, 'policy', 'policies')} on "
        f"{counted(decision.ordering_tasks, 'task')} set aside for that, and lined some of them up "
        f"from the safest to the cheapest. It then tested each in turn against the baseline, on "
        f"{where}, and stopped at the first that failed. The line under a mark ends at the worst "
        "that the policy could be, with 95% confidence. It passes if that is above the tolerance, "
        f"a loss of {measure.shown_gap(decision.goal.tolerance)}. The chart is stretched near zero."
    )
    if not measure.has_labels:
        lede += " Any other answer than the baseline's is a loss, unless labels say otherwise."
    pieces: Pieces = [lede]
    if decision.chosen and subject.policy == decision.baseline.policy:
        pieces.append(f"None of them could replace the baseline, so that is {subject.name}.")
    elif decision.chosen and all(rung.policy != subject.policy for rung in decision.ladder):
        pieces.append(f"{sentence(subject.name)} is not one of these, so none of them is ringed.")

    costs = figures.Costs((rung.row for rung in decision.ladder), decision.cost_unit)
    cells = [
        [
            starred(in_words(rung.policy), rung.policy == subject.policy),
            costs.of(rung.row),
            _signed(measure, rung.points),
            _signed(measure, rung.lower_points),
            TEST_RESULTS[rung.passed],
        ]
        for rung in decision.ladder
    ]
    gap = f"{measure.title if measure.scale else 'Points'} against the baseline"
    table = Table(["Policy", costs.header, gap, "At worst", "Test"], cells)
    label = "Each policy of the ladder against the baseline, by its cost"
    return [*pieces, Figure(label, partial(deciding.ladder, decision), table)]


def _signed(measure: Measure, gap_points: float | None) -> str:
    """To a hundredth of a point, or finer."""
    if gap_points is None:
        return text.UNDEFINED
    decimals = max(0, 2 - math.floor(math.log10(measure.gap(1)) + 0.5))
    return f"{measure.gap(gap_points):+z.{decimals}f}"


def _arms(decision: Decision, subject: Subject) -> Pieces:
    which = "its best simple policy" if subject.measure.has_labels else "a simple policy"
    lede = (
        f"The recording has answers from {len(decision.arms)} arms. An arm is a model with its "
        f"prompt and settings. Each is shown under {which}, on {these_tasks(subject.row)}."
    )
    rows = {arm.policy: arm.test for arm in decision.arms}
    if decision.frozen:
        rows = {subject.policy: subject.row} | rows
    named = [(starred(in_words(one), one == subject.policy), row) for one, row in rows.items()]
    table = figures.table_of(named, decision.cost_unit)
    label = f"Each arm's {subject.measure.name} and cost"
    return [lede, Figure(label, partial(deciding.arms, decision), table)]


def _by_n(replay: Replay, subject: Subject) -> Pieces:
    rows, measure = _leading_curves(curve_rows(replay), subject.row), subject.measure
    lede = (
        f"Each line is one way to pick among n answers, on {these_tasks(subject.row)}. The dotted "
        f"line is the {measure.shown(subject.row.merit_pct)} of {subject.name}."
    )
    headers = ["Way of picking", "n", measure.title]
    if measure.has_labels:
        lede += " A band is a 95% interval."
        headers += ["95% interval", "Best available" if measure.scale else measure.ceiling]
    if measure.scale:
        lede += " Best available is what always picking the best of the n answers would get."
    elif measure.has_labels:
        lede += (
            " pass@n is the share of tasks on which any of the n answers is right, so no way of "
            "picking can beat it."
        )
    cells = [
        [
            starred(names.series(row), row.text == subject.row.text),
            f"{row.n:,}",
            figures.merit_of(row),
            measure.interval(row.interval_pct),
            measure.shown(measure.ceiling_pct(row)),
        ][: len(headers)]
        for row in sorted(rows, key=names.series)
    ]
    curves = replace(replay, records=rows)
    draw = partial(accuracy.accuracy_overlay, curves, chosen=subject.row, role=subject.role)
    return [lede, Figure(f"{measure.title} against n", draw, Table(headers, cells)), _key(rows)]


def _leading_curves(rows: list[Row], ours: Row) -> list[Row]:
    """The page's own rule, and then the best plain ones, as many as can be read."""
    ends = {names.series(row): row for row in sorted(rows, key=lambda row: row.n)}

    def is_ours(row: Row) -> bool:
        return (row.policy, row.score, row.arms) == (ours.policy, ours.score, ours.arms)

    plain = [row for row in ends.values() if is_ours(row) or row.built_in in _PLAIN_RULES]
    plain = plain or list(ends.values())
    plain.sort(key=lambda row: (is_ours(row), row.merit_pct or 0), reverse=True)
    arms = list(dict.fromkeys(row.arms for row in plain))[:_MOST_CEILINGS]
    kept = [names.series(row) for row in plain if row.arms in arms][:_MOST_CURVES]
    return [row for row in rows if names.series(row) in kept]


def _different_policies(replay: Replay, ours: Row, decision: Decision | None) -> list[Row]:
    """Each policy once, cheapest first. Of more than a table can hold, the worst are left out."""
    rows, unit = with_chosen(reported_rows(replay), ours), replay.cost_unit
    rows = with_chosen(rows, decision.baseline.test if decision else None)
    singles = {row.arms: row for row in rows if row.is_single and row.n == 1}

    def repeats_a_single_answer(row: Row) -> bool:
        single = singles.get(row.arms)
        if single is None or row is single or row.text == ours.text:
            return False
        return row.is_single or (row.n == 1 and row.merit_pct == single.merit_pct)

    rows = [row for row in rows if not repeats_a_single_answer(row)]
    first = {ours.text, *(row.text for row in frontier(rows, unit))}
    rows.sort(key=lambda row: (row.text not in first, -(row.merit_pct or 0)))
    return sorted(rows[:MOST_ROWS], key=lambda row: (cost_range(row, unit).low, row.n))


def _by_cost(replay: Replay, rows: list[Row], subject: Subject) -> Pieces:
    measure = subject.measure
    lede = (
        f"Each mark is a policy, on {these_tasks(subject.row)}, and the table lists them from left "
        f"to right. The grey line follows the highest {measure.name} that each cost buys. Some "
        f"marks are high by luck, so one that beats {subject.name} here is not proven by that."
    )
    if any(row.unknown_cost_calls for row in rows):
        lede += (
            " Some calls are of unknown cost. A mark stands at the cost that is known, and a "
            "whisker runs to the most that it could be, where that is known."
        )
    named = [(starred(_as_in_the_legend(row), row.text == subject.row.text), row) for row in rows]
    marks = replace(replay, records=rows)
    draw = partial(accuracy.accuracy_by_cost, marks, chosen=subject.row, role=subject.role)
    table = figures.table_of(named, replay.cost_unit)
    return [lede, Figure(f"{measure.title} against cost", draw, table), _key(rows)]


def _as_in_the_legend(row: Row) -> str:
    if row.then or row.deadline_ms is not None:
        return f"{names.family(row)}: {in_words(Policy.parse(row.text))}"
    return names.series(row) if row.is_single else f"{names.series(row)}, n = {row.n:,}"


def _cost_against_wait(decision: Decision | None, subject: Subject, unit: Unit) -> Pieces:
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
            " The source has no times, so the wait is counted in the output tokens that have "
            "to be written one after another."
        )
    draw = partial(deciding.cost_against_p95, rows, unit, role=subject.role)
    named = [(starred(name, row is subject.row), row) for name, row in rows.items()]
    table = figures.table_of(named, unit, any_wait=True)
    return [lede, Figure("Cost against the p95 wait", draw, table)]


def _by_deadline(deadlines: Replay, subject: Subject) -> Pieces:
    rows, measure = deadlines.records, subject.measure
    lede = (
        f"The curve is the {measure.name} of {subject.name} if it has to answer by a deadline, "
        f"from what has arrived by then. It is from the {counted(rows[0].tasks, 'task')} whose "
        "times are known. Calls that the deadline cuts off are still charged in full."
    )
    # The level line is drawn only where it is from the same tasks as the curve.
    chosen = subject.row if rows[0].tasks == subject.row.tasks else None
    peak, unhurried = max(rows, key=lambda row: row.merit_tasks), chosen or rows[-1]
    gain_tasks = peak.merit_tasks - unhurried.merit_tasks
    if gain_tasks > 0 and measure.shown(peak.merit_pct) != measure.shown(unhurried.merit_pct):
        lede += (
            f" At {text.duration(peak.deadline_ms)} it does better than with more time, by as much "
            f"as {text.count(round(gain_tasks, 1))} of those tasks. There the deadline cut off "
            "late answers that would have won and were worse, which may be luck."
        )
    named = [(text.duration(row.deadline_ms), row) for row in rows]
    draw = partial(accuracy.accuracy_by_deadline, deadlines, chosen=chosen, role=subject.role)
    table = figures.table_of(named, deadlines.cost_unit, first="Deadline")
    pieces: Pieces = [lede, Figure(f"{measure.title} against deadline", draw, table)]
    return pieces + [Aside(finding.message) for finding in deadlines.findings]


def _key(rows: list[Row]) -> Items:
    """What each rule in a legend does."""
    meanings = {}
    for row in rows:
        if row.then:
            meanings["cascade"] = "ask the next model when the first do not settle it"
        elif not row.is_single:
            meanings[names.rule(row)] = Policy.parse(row.text).says
    return Items([f"{sentence(name)}: {meaning}." for name, meaning in meanings.items()])
