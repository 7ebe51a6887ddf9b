"""The top of the page: what to do, how good that is, and what the words mean."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from runoff.charts.measure import Measure
from runoff.page import figures, judge, tries
from runoff.page.figures import starred
from runoff.page.parts import Card, Opening, Parts, Subject
from runoff.views import names, text
from runoff.views.account import summary
from runoff.views.decide import later_stages, what_more_tasks_would_buy
from runoff.views.model import Aside, Block
from runoff.views.rows import cost_multiple, wait_multiple
from runoff.views.verdict import wording
from runoff.views.wording import both, in_words, name_of, sentence
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rules.best_of import PROXY
from runoff_replay.policies.rules.votes import VOTE, WEIGHTED_VOTE
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, distinct, warning

_SIMPLE_RULES: Final = (VOTE, PROXY, WEIGHTED_VOTE)
_SOURCES_OF_TIME: Final = {
    "measured": "Timed under the load that this puts on a server",
    "extrapolated": "Estimated from times that were taken under another load",
}
_POLICY: Final = (
    "A policy says how many answers to draw from a model for a task, and which one to keep."
)
_TERMS: Final = f"A task is one question. {_POLICY}"


def opening(parts: Parts) -> Opening:
    return replace(_opening(parts), findings=_findings(parts))


def _opening(parts: Parts) -> Opening:
    decision, subject = parts.decision, parts.subject
    if parts.tries:
        return tries.opening(parts, parts.tries)
    if decision and subject:
        return of_decision(parts, decision, subject)
    if subject and parts.replay:
        doing, cards = in_words(subject.policy), _cards(subject.row, parts.replay.cost_unit, {})
        if subject.ran_live:
            standing = " ".join([f"Its policy was to {doing}.", *_handovers(subject)])
            return Opening("This run answered its tasks live.", standing, cards, [_TERMS])
        standing = f"The best policy on these tasks is to {doing}, which proves little."
        return Opening("No policy can be recommended yet.", standing, cards, [_TERMS])
    if parts.judges:
        check = parts.judges[0]
        return Opening(
            judge.HEADLINES[check.verdict], judge.standing(check), [], judge.tests(check)
        )
    return Opening(summary(parts.ledger), "That is what the recorded calls used.")


def of_decision(parts: Parts, decision: Decision, subject: Subject) -> Opening:
    headline, standing = wording(decision)
    cards = []
    if decision.can_freeze:
        cards = _cards(subject.row, decision.cost_unit, figures.yardsticks(decision, subject.row))
        standing = " ".join([standing, *_handovers(subject)])
    return Opening(headline, standing, cards, list(_contenders(parts, decision, subject)))


def _handovers(subject: Subject) -> Iterator[str]:
    return later_stages(subject.policy, subject.row)


def _findings(parts: Parts) -> tuple[Finding, ...]:
    found: list[Finding] = []
    for check in parts.judges:
        if parts.subject and check.verdict != "fit":
            name = judge.without_paths(check).judge
            said = f"The check of {name}, further down, has the verdict {check.verdict}."
            found.append(warning("judge_not_fit", said))
    about = parts.tries.replay if parts.tries else parts.decision or parts.replay or parts.ledger
    return distinct([*found, *about.findings])


def _cards(row: Row, unit: Unit, others: dict[str, Row]) -> list[Card]:
    if not row.tasks:
        return []
    measure, tasks = Measure.of(row), counted(row.tasks, "task")
    merits = [
        f"{figures.merit_of(other)} for {name}"
        for name, other in others.items()
        if measure.has_labels or name == "a single answer"  # The baseline agrees with itself.
    ]
    meaning = f"The share of {tasks} that it gets right"
    if measure.scale:
        meaning = f"From {measure.scale.low:g} to {measure.scale.high:g}, over {tasks}"
    elif not measure.has_labels:
        meaning = f"The share of {tasks} on which it answers like the baseline"
    cards = [Card(measure.title, figures.merit_of(row), [*merits, meaning])]

    costs = figures.Costs([row], unit)
    details = _multiples({name: cost_multiple(row, other, unit) for name, other in others.items()})
    drawn = f"Answers drawn, on average: {text.count(row.mean_candidates)}"
    details.append("The source has no tokens or prices" if unit == "calls" else drawn)
    cards.append(Card(costs.header, costs.of(row), details))
    if row.latency.p95_ms is not None:
        details = _multiples({name: wait_multiple(row, other) for name, other in others.items()})
        details.append(_SOURCES_OF_TIME[row.latency.source])
        cards.append(Card("95% of tasks wait for at most", figures.wait(row), details))
    return cards


def _multiples(by_name: dict[str, str | None]) -> list[str]:
    return [f"{sentence(times)} that of {name}" for name, times in by_name.items() if times]


def _contenders(parts: Parts, decision: Decision, subject: Subject) -> Iterator[Block]:
    yield _terms(parts, decision)
    roles = {
        names.role(decision): decision.chosen,
        "cheaper, but unproven": decision.unproven,
        "clearly better": decision.best,
        "baseline": decision.baseline,
        "single answer": decision.single,
    }
    rows = {one.policy: one.test for one in roles.values() if one}
    named = []
    for policy, row in rows.items():
        name = both([role for role, one in roles.items() if one and one.policy == policy])
        if policy != decision.single.policy or policy.arms:
            name += f": {in_words(policy)}"
        named.append((starred(name, policy == subject.policy), row))
    yield figures.table_of(named, decision.cost_unit)
    yield Aside(" ".join(_small_print(parts, decision, subject, list(rows))))
    yield from _rival_of_the_baseline(parts, decision)
    if decision.unproven or subject.measure.has_labels:  # Otherwise it only names an option.
        yield from what_more_tasks_would_buy(decision, lambda one: f"which is to {in_words(one)}")


def _terms(parts: Parts, decision: Decision) -> str:
    if parts.tries:
        return f"{_POLICY} Each try is an answer, and the baseline is to take a single one."
    which = "the best" if decision.labelled.shows_accuracy else "one"
    return (
        f"{_TERMS} The baseline is {which} of the simple policies, which always draw the most "
        "answers that they may, and pick by a vote or a score."
    )


def _rival_of_the_baseline(parts: Parts, decision: Decision) -> Iterator[str]:
    """Why the baseline may not be the best simple policy on the tasks that the page shows."""
    baseline, measure = decision.baseline.test, Measure.of(decision.baseline.test)
    rows = [arm.test for arm in decision.arms] + [decision.single.test]
    for row in parts.replay.records if parts.replay else ():
        if row.built_in in _SIMPLE_RULES and row.n == baseline.n and row.tasks == baseline.tasks:
            rows.append(row)
    rival = max(rows, key=lambda row: row.merit_pct or 0)
    ours, theirs = measure.shown(baseline.merit_pct), measure.shown(rival.merit_pct)
    if (rival.merit_pct or 0) > (baseline.merit_pct or 0) and ours != theirs:
        where = "other tasks" if decision.split == "declared" else "other tasks as well as these"
        yield (
            f"On these {counted(baseline.tasks, 'task')}, {name_of(Policy.parse(rival.text))} gets "
            f"{theirs}, which is above the baseline's {ours}. The baseline was chosen on {where}, "
            "and was the best there. Choosing again by these figures would reward luck."
        )


def _small_print(
    parts: Parts, decision: Decision, subject: Subject, policies: list[Policy]
) -> Iterator[str]:
    measure = subject.measure
    yield (
        f"These figures are from {len(decision.reported_on):,} of the "
        f"{counted(parts.ledger.tasks.height, 'task')}, which were held out while the policies "
        "were ranked."
    )
    if parts.tries:
        yield "That is why they may differ from those at the top of the page."
    if measure.has_labels:
        yield f"On new tasks like these, the {measure.name} is likely to lie in the 95% interval."
    if measure.scale:
        yield f"A point is a hundredth of the scale, or {measure.shown_gap(1)}."
    else:
        yield f"A point is one percentage point of {measure.name}."
    if subject.row.latency.p95_ms is None:
        yield figures.NO_TIMES
    else:
        yield "The p95 wait is the longest that 95% of tasks have to wait."
    stages = [stage for policy in policies for stage in policy.stages]
    yield from filter(None, dict.fromkeys(stage.definition.words.glossary for stage in stages))
    for score in dict.fromkeys(stage.score for stage in stages):
        if score == "logprob":
            yield "An answer's log probability (logprob) is how likely the model found it."
        elif score:
            yield f'"{score}" is the name of a score that each answer got. Higher is better.'
