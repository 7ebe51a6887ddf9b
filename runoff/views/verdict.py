"""The verdict of a decision in words, for the terminal and for the report's page alike."""

from collections.abc import Callable
from typing import Final, NamedTuple

from runoff.views import text
from runoff.views.wording import both, in_words, name_of, points
from runoff_replay.deciding.decision import Contender, Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.ladder import FEWEST_TASKS

_LIMITS: Final = {"max_cost_per_task": "cost", "max_p95_ms": "time", "max_error_rate": "errors"}


class Wording(NamedTuple):
    """Whole sentences."""

    advice: str  # What to do.
    standing: str  # How good that is, and how sure.


def wording(decision: Decision, describe: Callable[[Policy], str] = in_words) -> Wording:
    """`describe` says what a policy does, in words that follow "to"."""
    chosen = decision.frozen
    if chosen is None:
        baseline = describe(decision.baseline.policy)
        return Wording("No policy meets the limits.", f"The baseline is to {baseline}.")
    doing = describe(chosen.policy)
    if decision.verdict == "blocked":
        return Wording(
            "No verdict: do not act on these figures.",
            "Something is wrong with the data, and it could change the answer.",
        )
    if decision.verdict == "contradicted":
        advice = f"The held-out tasks contradict the choice, which was to {doing}."
        return Wording(advice, _lost(decision, chosen))
    if decision.verdict == "cannot certify":
        return Wording("Cannot certify the error rate.", f"The best choice is to {doing}.")
    if decision.too_few_tasks:
        return Wording(
            f"Too few tasks to decide: it takes at least {FEWEST_TASKS} held-out tasks or groups.",
            f"The best guess so far is to {doing}.",
        )
    accuracy = text.percent(chosen.test.correct_per_task_pct)
    standing = f"It gets {accuracy} right{_how_sure(decision, chosen)}."
    return Wording(f"{_opening(decision)} {doing}.", standing)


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


def _lost(decision: Decision, chosen: Contender) -> str:
    figures = {
        name_of(other.policy): text.percent(other.test.correct_per_task_pct)
        for other in (decision.baseline, decision.single)
        if other.policy != chosen.policy
    }
    others = both([f"{name} gets {figure}" for name, figure in figures.items()])
    accuracy = text.percent(chosen.test.correct_per_task_pct)
    return f"It gets {accuracy} of them right, where {others}."
