"""What a reader of a decision has to know, beside what is true of its source."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Final

import numpy as np

from runoff_replay.data.labels import Labelled
from runoff_replay.data.splits import group_count, seeded_share
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.contenders import asking_together
from runoff_replay.deciding.decision import Decision
from runoff_replay.deciding.goal import LIMITS
from runoff_replay.deciding.search import Search
from runoff_replay.deciding.verdict import against
from runoff_replay.deciding.walk import Walk
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rule import MAX_N
from runoff_replay.trials.lineup import ragged_findings
from runoff_replay.trials.trials import Trial, trials
from runoff_traces.base.errors import counted, listed
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.format.vocabulary import Split

_WORTH_SAVING: Final = Fraction(1, 5)
_TASKS_TO_ESTIMATE: Final = 500  # Choices are slow to replay, and this is only advice.


def of_the_data(task_set: TaskSet, search: Search) -> Iterator[Finding]:
    if task_set.labelled in (Labelled.SOME, Labelled.MOST):
        names = task_set.tasks["task_id"].filter(
            task_set.has_any(task_set.candidates.labels.missing)
        )
        said = (
            f"Labels are missing in {len(names):,} of {counted(len(task_set), 'task')}: "
            f"{listed(names)}. Where two policies differ, that counts against the cheaper one."
        )
        fix = "`to_label` lists the labels that would prove the most."
        yield warning("unlabelled_tasks", said, len(names), names, fix)
    if task_set.labelled is Labelled.NONE and len(search.arms) > 1:
        arm = search.baseline.arms[0]
        said = f"No label says which arm is the best, so the baseline is from the first, {arm}."
        yield note("first_arm_is_baseline", said, fix="Put another first with `arms`.")
    if task_set.candidates.has_repeats:
        names = task_set.tasks.drop_nulls("repeats")["task_id"]
        said = (
            "Tasks with the same input, metadata and reference are not independent. The "
            f"{counted(len(task_set), 'task')} count as {counted(group_count(task_set), 'group')}."
        )
        yield note("repeated_tasks", said, len(names), names)
    if any(policy.n < (search.goal.max_n or MAX_N) for policy in search.arms):
        yield from ragged_findings(task_set)
    unit = task_set.candidates.spending.unit
    if len(search.arms) > 1 and unit != "usd":
        said = f"There are no prices, so every arm's {unit} are taken to cost the same."
        yield warning("arms_without_prices", said, fix="Give `prices` to rank by money.")


def obstacles(search: Search) -> Iterator[Finding]:
    """Why no policy meets the limits."""
    broken = Counter(limit for entry in search.entries.values() for limit in entry.broken)
    tried = counted(len(search.entries), "policy", "policies")
    for limit, count in broken.most_common():
        said = f"The limit on {LIMITS[limit]} rules out {count:,} of the {tried}."
        yield note("limit_rules_out", said, count, fix=f"Raise `{limit}` to let more in.")


def of_the_choice(decision: Decision, held_out: Mapping[Policy, Trial]) -> Iterator[Finding]:
    """What the held-out tasks say against the choice, short of contradicting it."""
    goal, frozen = decision.goal, held_out[decision.policy]
    for limit in replace(goal, max_error_rate=None).broken_by(frozen):
        said = (
            f"The policy met the limit on {LIMITS[limit]} on the tasks that chose it, but not on "
            "the held-out ones."
        )
        yield warning("limit_broken_on_test", said)
    if decision.unsettled_arms:
        arms = decision.unsettled_arms
        said = f"What is unknown leaves it open which arm is the best: {listed(arms)}."
        fix = "Add the calls or labels that are missing, or keep one arm with `arms`."
        yield warning("baseline_unsettled", said, len(arms), arms, fix)
    for arm in decision.arms[1:]:
        difference = against(
            held_out[arm.policy], held_out[decision.baseline.policy], goal.tolerance
        )
        if difference.above_margin:
            said = (
                f"On the held-out tasks, the arm {arm.policy.arms[0]} is {difference.points:.1f} "
                "points more accurate than the baseline, which was chosen on other tasks."
            )
            yield warning("better_arm", said, fix="Record more tasks, and decide again.")

    single = held_out[decision.single.policy]
    if decision.certificate or not decision.labelled.shows_accuracy:
        return
    gain = against(frozen, single, 0)
    if frozen.known_cost > single.known_cost and not gain.above_margin:
        said = "The policy costs more than a single answer, and is not shown to beat it"
        if gain.interval_points:
            low, high = gain.interval_points
            said += f": the difference is {gain.points:+.1f} points ({low:+.1f} to {high:+.1f})"
        fix = "A single answer may do as well."
        if gain.points > 0 and gain.more_tasks:
            fix = f"About {counted(gain.more_tasks, 'more held-out task')} could show if it does."
        yield warning("no_proven_gain", f"{said}.", fix=fix)


def what_choices_would_save(search: Search, walk: Walk, task_set: TaskSet) -> Iterator[Finding]:
    """Choices change no pick, so whatever has passed would pass with them too."""
    calls = task_set.candidates.recording.calls
    if walk.policy is None or search.goal.choices > 1 or not calls["input_tokens"].count():
        return
    proven = [walk.policy, *walk.proven]
    if not search.entries[search.baseline].broken and not search.baselines.rivals:
        proven.append(search.baseline)
    together = [asking_together(policy, MAX_N) for policy in dict.fromkeys(proven)]
    sample = task_set.where(seeded_share(np.arange(len(task_set)), 0, _TASKS_TO_ESTIMATE))
    untimed = replace(search.sweep, timed=False, paired=False)
    singly, *tried = trials(sample, Split.CALIBRATION, [walk.policy, *together], untimed)
    cheapest = min(tried, key=lambda one: one.known_cost)
    choices = max(stage.choices for stage in cheapest.policy.stages)
    if choices > 1 and cheapest.known_cost < (1 - _WORTH_SAVING) * singly.known_cost:
        saved = float(1 - cheapest.known_cost / singly.known_cost)
        said = f"Asking for several choices in one request would save about {saved:.0%} of the cost"
        fix = f"If `runoff doctor` says that your endpoint can, decide with `choices={choices}`."
        yield note("choices_would_save", f"{said}.", fix=fix)
