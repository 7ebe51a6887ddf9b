"""What `runoff decide` prints."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from shlex import quote

from runoff.views import rows, text
from runoff.views.model import Aside, Block, Headline, NextStep, view
from runoff.views.wording import both, in_words, name_of, points, sentence
from runoff_replay.deciding.decision import Certificate, Contender, Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.ladder import FEWEST_TASKS
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted

_LONGEST_IN_HEADLINE = 45
_LIMITS = {"max_cost_per_task": "cost", "max_p95_ms": "time", "max_error_rate": "errors"}
_THAT = {  # How a sentence refers back to the baseline, by its rule.
    "first": "that answer",
    "vote": "that vote",
    "weighted_vote": "that vote",
    "proxy": "that best-of-N",
}


@view.register
def decision_view(decision: Decision, frozen_in: Path | None = None) -> Iterator[Block]:
    yield Headline(" ".join(verdict(decision)))
    named = {
        "chosen": decision.chosen,
        "unproven": decision.unproven,
        "baseline": decision.baseline,
        "single": decision.single,
    }
    shown: dict[str, Row] = {}
    for name, contender in named.items():
        if contender and contender.test not in shown.values():
            shown[name] = contender.test
    yield from rows.side_by_side(shown, decision.cost_unit)
    if decision.frozen and _is_long(decision.frozen.policy):
        yield f"As the commands take it: {decision.frozen.policy}"
    if decision.certificate:
        yield _errors(decision.certificate)
    yield from what_more_tasks_would_buy(decision)
    yield Aside(how_it_was_chosen(decision))
    if frozen_in is None:
        return
    if not decision.can_freeze:
        yield f"Nothing was written to {frozen_in}."
        return
    which = "The policy" if decision.frozen is decision.chosen else "The unproven policy"
    run = "runoff run" if decision.policy.setup.arms else "runoff run eval.py"
    command = f"{run} --tasks tasks.csv --policy {quote(str(frozen_in))}"
    yield NextStep(f"{which} is frozen in {frozen_in}. Run it live, with your own files", command)


def verdict(decision: Decision) -> list[str]:
    """One or two sentences: what to do, how accurate and costly that is, and how sure we are."""
    chosen = decision.frozen
    if chosen is None:
        return ["No policy meets the limits."]
    if decision.verdict == "blocked":
        return ["No verdict: something is wrong with the data that could change the answer."]
    doing = in_words(chosen.policy)
    if not _is_long(chosen.policy):
        doing += f" ({chosen.policy})"
    if decision.verdict == "contradicted":
        return [f"The held-out tasks contradict the choice, which was to {doing}.", _lost(decision)]
    if decision.verdict == "cannot certify":
        return [f"Cannot certify the error rate of the best choice, which is to {doing}."]
    if decision.too_few_tasks:
        return [
            f"Too few tasks to decide: a choice needs at least {FEWEST_TASKS} held-out tasks or "
            "groups to be tested on.",
            f"The best guess so far is to {doing}.",
        ]
    accuracy = text.percent(chosen.test.correct_per_task_pct)
    choice = f"{_opening(decision)} {doing}, which gets {accuracy} right"
    sentences = [f"{choice}{_how_sure(decision, chosen)}."]
    if spending := _spending(decision, chosen):
        sentences.append(spending)
    return sentences


def what_more_tasks_would_buy(
    decision: Decision, named: Callable[[Policy], str] = str
) -> Iterator[str]:
    """A sentence on the unproven policy, and one on the next rung if that is easier to prove."""
    if decision.verdict not in ("ship", "cannot tell") or decision.too_few_tasks:
        return
    failed = next((rung for rung in decision.ladder if rung.passed is False), None)
    unproven, more = decision.unproven, decision.unproven_more_tasks
    if decision.chosen is None or failed is None:
        return
    if unproven is None:
        if failed.points < -decision.goal.tolerance and not decision.forced_by:
            yield (
                "More tasks are unlikely to prove anything cheaper. The safest cheaper policy, "
                f"{named(failed.policy)}, was {points(round(-failed.points, 1))} below the "
                "baseline on the tasks that tested it."
            )
        return
    proof = "It is too near the edge of the tolerance for more tasks to prove it."
    if more == 0:
        proof = "A safer policy failed the test before its turn came."
    elif more is not None:
        proof = f"About {counted(more, 'more task')} should prove it."
    cost = _cost(decision, unproven, decision.chosen)
    yield f"The unproven policy looks good enough, and costs {cost} as much as the chosen. {proof}"
    if failed.policy != unproven.policy and 0 < (failed.more_tasks or 0) < (more or math.inf):
        tasks = counted(failed.more_tasks or 0, "more task")
        yield f"About {tasks} should prove the next step down, {named(failed.policy)}."


def how_it_was_chosen(decision: Decision) -> str:
    tried = counted(decision.policies_tried, "policy", "policies")
    said = f"Ranked {tried} on {counted(decision.ordering_tasks, 'task')}"
    if decision.guarantee and decision.ladder:
        tested = sum(rung.passed is not None for rung in decision.ladder)
        said += f", and tested {tested:,} of them in turn on {decision.guarantee.tasks:,} others"
    reported = len(decision.reported_on)
    if decision.split == "declared":
        return f"{said}. The table is from the {counted(reported, 'test task')}."
    return f"{said}. The table is from the {reported:,} held out by seed {decision.seed}."


def _is_long(policy: Policy) -> bool:
    """Whether its text form would swamp the headline."""
    return len(str(policy)) > _LONGEST_IN_HEADLINE


def _opening(decision: Decision) -> str:
    if decision.frozen is not decision.chosen:
        return "Unproven, as you asked:"
    if decision.verdict == "ship":
        return "Ship this:"
    limits = both([_LIMITS[limit] for limit in decision.forced_by]) or "cost or time"
    loses = "loses" if decision.verdict == "worse" else "may lose"
    return f"Your limit on {limits} {loses} accuracy, and the best within it is to"


def _how_sure(decision: Decision, chosen: Contender) -> str:
    """The end of the first sentence."""
    name, tolerance = name_of(decision.baseline.policy), decision.goal.tolerance
    if decision.certificate:
        rate = text.percent(100 * decision.certificate.upper_bound)
        return f" and, with 95% confidence, errs on at most {rate} of the tasks that it answers"
    if chosen.policy == decision.baseline.policy and not decision.ladder:
        return "; the recording offers nothing cheaper or better"
    if chosen.policy == decision.baseline.policy:
        return f"; nothing cheaper can be shown to be within {points(tolerance)} of that"
    if decision.verdict == "ship" and not tolerance:
        return f" and, with 95% confidence, is at least as accurate as {name}"
    if decision.verdict == "ship":
        # The promise is the tolerance. The rung's own bound was selected for being above it.
        most = points(tolerance)
        return f" and, with 95% confidence, is at most {most} less accurate than {name}"
    baseline_pct = decision.baseline.test.correct_per_task_pct or 0
    gap = round((chosen.test.correct_per_task_pct or 0) - baseline_pct, 1)
    said = f", the same as {name}"
    if gap:
        said = f", {points(abs(gap))} {'less' if gap < 0 else 'more'} than {name}"
    difference = decision.against_baseline
    if chosen is decision.chosen and difference and difference.interval_points:
        low, high = difference.interval_points
        said += f" (95% interval {low:+.1f} to {high:+.1f})"
    return said


def _spending(decision: Decision, chosen: Contender) -> str | None:
    """The second sentence: its cost and time against the baseline's and a single answer's."""
    baseline, single = decision.baseline, decision.single
    clauses = []
    if chosen.policy != baseline.policy:
        # A sentence about the error rate has not named the baseline yet.
        name = name_of(baseline.policy) if decision.certificate else _THAT[baseline.policy.name]
        clauses.append(f"against {name}, {_spends(decision, chosen, baseline)}")
    if single.policy not in (chosen.policy, baseline.policy):
        accuracy = text.percent(single.test.correct_per_task_pct)
        clauses.append(
            f"against a single answer, which gets {accuracy}, {_spends(decision, chosen, single)}"
        )
    if not clauses:
        return None
    return sentence("; ".join(clauses)) + "."


def _spends(decision: Decision, ours: Contender, theirs: Contender) -> str:
    cost = _cost(decision, ours, theirs)
    said = "it costs the same" if cost == text.multiple(1) else f"it costs {cost} as much"
    if not ours.test.latency.p95_ms or not theirs.test.latency.p95_ms:
        return said
    return f"{said} and takes {rows.wait_multiple(ours.test, theirs.test)} as long at p95"


def _cost(decision: Decision, ours: Contender, theirs: Contender) -> str:
    multiple = rows.cost_multiple(ours.test, theirs.test, decision.cost_unit)
    return multiple or "an unknown number of times"


def _lost(decision: Decision) -> str:
    assert decision.frozen is not None
    figures = {
        name_of(other.policy): text.percent(other.test.correct_per_task_pct)
        for other in (decision.baseline, decision.single)
        if other.policy != decision.frozen.policy
    }
    others = both([f"{name} gets {figure}" for name, figure in figures.items()])
    accuracy = text.percent(decision.frozen.test.correct_per_task_pct)
    return f"It gets {accuracy} of them right, where {others}."


def _errors(certificate: Certificate) -> str:
    limit = text.percent(100 * certificate.max_error_rate)
    said = (
        f"It made {counted(certificate.errors, 'error')} in "
        f"{counted(certificate.accepted, 'test answer')}. With 95% confidence, its error rate is "
        f"at most {text.percent(100 * certificate.upper_bound)}"
    )
    if certificate.certified:
        return f"{said}, which is within your limit of {limit}."
    if certificate.more_tasks is None:
        return f"{said}. More tasks are unlikely to bring that within your limit of {limit}."
    more = counted(certificate.more_tasks, "more test task")
    return f"{said}. About {more} would bring that within your limit of {limit}."
