"""Whether the policy that was chosen may be shipped, going by the held-out tasks."""

from runoff_replay.deciding.decision import Decision, Verdict
from runoff_replay.deciding.gaps import gap_of
from runoff_replay.stats.intervals import Difference
from runoff_replay.trials.trials import Trial
from runoff_traces.base.findings import blockers


def against(ours: Trial, theirs: Trial, margin_points: float) -> Difference:
    if ours.policy != theirs.policy:
        return gap_of(ours, theirs).difference(margin_points)
    return Difference(
        tasks=ours.tasks,
        points=0,
        interval_points=(0, 0),
        margin_points=margin_points,
        above_margin=True,
        more_tasks=0,
    )


def verdict_of(decision: Decision, frozen: Trial, baseline: Trial, single: Trial) -> Verdict:
    """The trials are on the held-out tasks, and `frozen` is of the policy that would be frozen."""
    goal = decision.goal
    if blockers(decision.findings):
        return "blocked"
    if decision.certificate:  # Abstaining lowers accuracy on purpose, so the rate decides.
        if not decision.certificate.certified:
            return "cannot certify"
        return "cannot tell" if decision.too_few_tasks else "ship"

    # A policy that costs less than a single answer may lose to it, within the tolerance.
    single_would_do = not goal.broken_by(single) and (
        single.known_cost <= frozen.known_cost or frozen.policy.all_arms == single.policy.all_arms
    )
    beaten_by_single = against(frozen, single, 0).above_margin is False
    if beaten_by_single and single_would_do:
        return "contradicted"
    if against(frozen, baseline, -goal.tolerance).above_margin is False:
        return "worse" if decision.forced_by else "contradicted"
    if beaten_by_single and single.known_cost <= frozen.known_cost:
        return "worse"  # Only a limit keeps the single answer from being the better choice.
    is_proven = not (
        decision.forced_by or decision.unsettled_arms or decision.freezes == "unproven"
    )
    if decision.too_few_tasks or not (is_proven or decision.freezes == "best"):
        return "cannot tell"
    return "ship"
