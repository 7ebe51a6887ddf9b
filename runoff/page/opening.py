"""The top of the page: what to do, how good that is, and what the words mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from runoff.page import figures, judge
from runoff.page.figures import starred
from runoff.page.parts import Card, Parts, Subject
from runoff.views import names, text
from runoff.views.account import summary
from runoff.views.decide import what_more_tasks_would_buy
from runoff.views.model import Aside, Block
from runoff.views.rows import cost_multiple, wait_multiple
from runoff.views.verdict import wording
from runoff.views.wording import both, in_words, sentence
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.trials.curves import p95
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, Severity, distinct, warning

_SOURCES_OF_TIME: Final = {
    "measured": "Timed under the load that this puts on a server",
    "extrapolated": "Estimated from times that were taken under another load",
    "unknown": "No times were recorded, so this counts the output tokens that a task waits for",
}
_TERMS: Final = (
    "A task is one question. A policy says how many answers to draw from a model for a task, and "
    "which one to keep."
)


@dataclass(frozen=True)
class Opening:
    headline: str
    standing: str  # How sure the headline is.
    cards: list[Card]
    blocks: list[Block]
    findings: list[Finding]

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is Severity.BLOCKING]


def opening(parts: Parts) -> Opening:
    decision, subject, findings = parts.decision, parts.subject, _findings(parts)
    if decision and subject:
        headline, standing = wording(decision)
        cards = _cards(subject.row, decision.cost_unit, decision) if decision.can_freeze else []
        return Opening(
            headline, standing, cards, list(_contenders(parts, decision, subject)), findings
        )
    if subject and parts.replay:
        doing, cards = in_words(subject.policy), _cards(subject.row, parts.replay.cost_unit, None)
        if subject.ran_live:
            standing = f"Its policy was to {doing}."
            return Opening("This run answered its tasks live.", standing, cards, [_TERMS], findings)
        standing = f"The most accurate policy on these tasks is to {doing}, which proves little."
        return Opening("No policy can be recommended yet.", standing, cards, [_TERMS], findings)
    if parts.judges:
        check = parts.judges[0]
        headline, standing = judge.HEADLINES[check.verdict], judge.standing(check)
        return Opening(headline, standing, [], judge.tests(check), findings)
    return Opening(summary(parts.ledger), "That is what the recorded calls used.", [], [], findings)


def _findings(parts: Parts) -> list[Finding]:
    found: list[Finding] = []
    if parts.no_decision and (parts.subject or not parts.judges):
        found.append(warning("no_decision", f"No decision. {parts.no_decision}"))
    for check in parts.judges:
        if parts.subject and check.verdict != "fit":
            name = judge.without_paths(check).judge
            said = f"The check of {name}, further down, has the verdict {check.verdict}."
            found.append(warning("judge_not_fit", said))
    found += (parts.decision or parts.replay or parts.ledger).findings
    return list(distinct(found))


def _cards(row: Row, unit: Unit, decision: Decision | None) -> list[Card]:
    if not row.tasks:
        return []
    others = figures.yardsticks(decision, row) if decision else {}
    accuracy = [f"{text.percent(o.correct_per_task_pct)} for {name}" for name, o in others.items()]
    accuracy.append(f"The share of {counted(row.tasks, 'task')} that it gets right")
    costs = figures.Costs([row], unit)
    cost = [_times(cost_multiple(row, o, unit), name) for name, o in others.items()]
    cost.append(f"Answers drawn, on average: {text.count(row.mean_candidates)}")
    first = Card("Accuracy", text.percent(row.correct_per_task_pct), accuracy)
    if decision and decision.chosen and not decision.labelled.shows_accuracy:
        share = f"The share of {counted(row.tasks, 'task')} on which it answers like the baseline"
        first = Card("Agreement", text.percent(decision.chosen.test.agreement_pct), [share])
    cards = [first, Card(costs.header, costs.of(row), list(filter(None, cost)))]
    if p95(row) is not None:
        waits = [_times(wait_multiple(row, o), name) for name, o in others.items()]
        waits.append(_SOURCES_OF_TIME[row.latency.source])
        name = "95% of tasks wait for at most"
        cards.append(Card(name, figures.wait(row), list(filter(None, waits))))
    return cards


def _times(multiple: str | None, name: str) -> str:
    return f"{sentence(multiple)} that of {name}" if multiple else ""


def _contenders(parts: Parts, decision: Decision, subject: Subject) -> Iterator[Block]:
    shows_accuracy = decision.labelled.shows_accuracy
    which = "the most accurate" if shows_accuracy else "one"
    yield (
        f"{_TERMS} The baseline is {which} of the simple policies, which always draw the most "
        "answers that they may, and pick by a vote or a score."
    )
    roles = {
        names.role(decision): decision.chosen,
        "cheaper, but unproven": decision.unproven,
        "clearly better": decision.best,
        "baseline": decision.baseline,
        "single answer": decision.single,
    }
    rows = {one.policy: one for one in roles.values() if one}
    named = []
    for policy, contender in rows.items():
        name = both([role for role, one in roles.items() if one and one.policy == policy])
        if policy != decision.single.policy or policy.arms:
            name += f": {in_words(policy)}"
        named.append((starred(name, policy == subject.policy), contender))
    if shows_accuracy:
        yield figures.table_of([(name, one.test) for name, one in named], decision.cost_unit)
    else:
        yield figures.agreements(named, decision.cost_unit)
    said = (
        f"These figures are from {len(decision.reported_on):,} of the "
        f"{counted(parts.ledger.tasks.height, 'task')}, which were held out while the policies "
        "were ranked."
    )
    if shows_accuracy:
        said += (
            " The accuracy on new tasks of the same kind is likely to lie in the 95% interval. "
            "A point is one percentage point of accuracy."
        )
    if p95(subject.row) is not None:
        said += " The p95 wait is the longest that 95% of tasks have to wait."
    stages = [stage for policy in rows for stage in policy.stages]
    for meaning in dict.fromkeys(stage.definition.words.glossary for stage in stages):
        said = f"{said} {meaning}".rstrip()
    for score in dict.fromkeys(stage.score for stage in stages):
        if score == "logprob":
            said += " An answer's log probability (logprob) is the model's own confidence in it."
        elif score:
            said += f' "{score}" is the name of a score that each answer got. Higher is better.'
    yield Aside(said)
    yield from what_more_tasks_would_buy(decision, _described)


def _described(policy: Policy) -> str:
    return f"which is to {in_words(policy)}"
