"""The verdict of a decision in words, for the terminal and for the report's page alike."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from runoff.views import merit, text
from runoff.views.wording import both, in_words, name_of, points
from runoff_replay.data.labels import Labelled
from runoff_replay.deciding.decision import Contender, Decision
from runoff_replay.deciding.goal import LIMITS
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.intervals import Difference
from runoff_replay.stats.ladder import FEWEST_TASKS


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
    if decision.unsettled_arms and decision.freezes == "chosen":
        return Wording(
            f"Cannot tell which is the best of {both(list(decision.unsettled_arms))}: that depends "
            "on calls or labels that are missing.",
            f"The best guess so far is to {doing}.",
        )
    standing = [_standing(decision, chosen), *_remarks(decision, chosen, describe)]
    return Wording(f"{_opening(decision)} {doing}.", " ".join(standing))


def result_of(decision: Decision, contender: Contender) -> str:
    """`gets 80.2% right`, or `has a mean quality of 2.75`. The labels must show the accuracy."""
    row = contender.test
    figure = ("at least " if row.unknown_tasks else "") + merit.shown(row, row.merit_pct)
    return f"has a mean quality of {figure}" if decision.quality_scale else f"gets {figure} right"


def amount(decision: Decision, value: float) -> str:
    """`1 point`, or for graded labels `1 point (0.04 on the scale 1..5)`."""
    if (scale := decision.quality_scale) is None:
        return points(value)
    return f"{points(value)} ({value / 100 * scale.width:.3g} on the scale {scale})"


def _opening(decision: Decision) -> str:
    if decision.freezes == "unproven":
        return "Unproven, as you asked:"
    if decision.verdict == "ship" and not decision.has_proven_gain:
        return "Not shown to beat a single answer. To keep up with the baseline,"
    if decision.verdict == "ship":
        return "Ship this:"
    limits = both([LIMITS[limit] for limit in decision.forced_by]) or "cost or time"
    harm = "may change answers"
    if decision.labelled.shows_accuracy:
        loses = "loses" if decision.verdict == "worse" else "may lose"
        harm = f"{loses} {'quality' if decision.quality_scale else 'accuracy'}"
    return f"Your limit on {limits} {harm}, and the best within it is to"


def _standing(decision: Decision, chosen: Contender) -> str:
    if not decision.labelled.shows_accuracy and not decision.certificate:
        return _agreement(decision, chosen)
    return f"It {result_of(decision, chosen)}{_how_sure(decision, chosen)}."


def _agreement(decision: Decision, chosen: Contender) -> str:
    """What can be said where labels are lacking."""
    name, tolerance = name_of(decision.baseline.policy), decision.goal.tolerance
    is_proven = decision.verdict == "ship" and decision.freezes == "chosen"
    alike = (
        f"gives the same answer as {name} on {text.percent(chosen.test.agreement_pct)} of the tasks"
    )
    said = f"It {alike}."
    if chosen.policy == decision.baseline.policy:
        said = "Nothing cheaper can be shown to give the same answers often enough."
    elif decision.keeps_every_answer:
        said = f"It always gives the same answer as {name}."
    elif is_proven and decision.labelled is Labelled.NONE:
        said = (
            f"With 95% confidence, it agrees with {name} on at least {100 - tolerance:g}% of "
            "requests."
        )
    elif is_proven:
        said += (
            " With 95% confidence, its other answers lose at most "
            f"{amount(decision, tolerance)}, whatever the missing labels are."
        )
    if decision.labelled is Labelled.NONE:
        said += " Without labels, this does not say how often either is right."
    return said


def _how_sure(decision: Decision, chosen: Contender) -> str:
    """The end of the sentence that gives its accuracy."""
    name, tolerance = name_of(decision.baseline.policy), amount(decision, decision.goal.tolerance)
    if decision.certificate:
        rate = text.percent(100 * decision.certificate.upper_bound)
        return f" and, with 95% confidence, errs on at most {rate} of the tasks that it answers"
    if decision.freezes == "best":
        return _gap(decision, chosen, decision.best_against_baseline)
    if chosen.policy == decision.baseline.policy and not decision.ladder:
        return "; the recording offers nothing cheaper"
    if chosen.policy == decision.baseline.policy:
        return f"; nothing cheaper can be shown to be within {tolerance} of that"
    if decision.keeps_every_answer:
        return f", and always gives the same answer as {name}"
    if decision.verdict != "ship":
        return _gap(
            decision, chosen, decision.against_baseline if chosen is decision.chosen else None
        )
    if not decision.goal.tolerance:
        return f" and, with 95% confidence, is at least as good as {name}"
    # The promise is the tolerance. The rung's own bound was selected for being above it.
    worse = "below" if decision.quality_scale else "less accurate than"
    return f" and, with 95% confidence, is at most {tolerance} {worse} {name}"


def _gap(decision: Decision, ours: Contender, difference: Difference | None) -> str:
    """`, 3 points less than a vote of 8 (95% interval -5.0 to -1.0)`."""
    name, row, theirs = name_of(decision.baseline.policy), ours.test, decision.baseline.test
    gap = round(100 * (row.merit_tasks / row.tasks - theirs.merit_tasks / theirs.tasks), 1)
    said = f", the same as {name}"
    if gap:
        said = f", {amount(decision, abs(gap))} {'less' if gap < 0 else 'more'} than {name}"
    if difference and difference.interval_points:
        low, high = difference.interval_points
        said += f" (95% interval {low:+.1f} to {high:+.1f})"
    return said


def _remarks(
    decision: Decision, chosen: Contender, describe: Callable[[Policy], str]
) -> Iterator[str]:
    tops = decision.assumed_top_scores
    for stage in chosen.policy.stages:
        if stage.stop_at is not None and stage.score in tops:
            yield f"This assumes that no score is above {stage.stop_at:g}, the highest recorded."
    best = decision.best
    if best and best.policy != chosen.policy and decision.labelled.shows_accuracy:
        gap = _gap(decision, best, decision.best_against_baseline)
        yield f"To do better, {describe(best.policy)}, which {result_of(decision, best)}{gap}."
    elif best and best.policy != chosen.policy:
        yield f"To do better, whatever the missing labels are, {describe(best.policy)}."
    elif decision.goal.best and not best:
        yield "No policy was shown to be better than the baseline."


def _lost(decision: Decision, chosen: Contender) -> str:
    if not decision.labelled.shows_accuracy:
        return "It does clearly worse there, whatever the missing labels are."
    others = [
        f"{name_of(other.policy)} {result_of(decision, other)}"
        for other in (decision.baseline, decision.single)
        if other.policy != chosen.policy
    ]
    return f"On those it {result_of(decision, chosen)}, where {both(list(dict.fromkeys(others)))}."
