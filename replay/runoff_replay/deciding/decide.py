"""Choose the cheapest policy that can be shown to be about as accurate as the baseline.

Some tasks put the cheaper policies in order. Others certify them, one after another,
until one fails. Declared test tasks only report the policy that came out of that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from runoff_replay.data.labels import Labelled
from runoff_replay.data.splits import (
    Parts,
    calibration_and_test,
    declares_splits,
    group_count,
    ladder_parts,
)
from runoff_replay.data.stand_ins import with_whole_pools
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.baseline import baselines_of
from runoff_replay.deciding.certify import error_certificate, refuse_doubtful_ranking
from runoff_replay.deciding.contenders import Contenders
from runoff_replay.deciding.decision import Contender, Decision
from runoff_replay.deciding.findings import (
    obstacles,
    of_the_choice,
    of_the_data,
    what_choices_would_save,
)
from runoff_replay.deciding.goal import Goal
from runoff_replay.deciding.search import Search
from runoff_replay.deciding.setup import recorded_setup
from runoff_replay.deciding.to_label import to_label
from runoff_replay.deciding.verdict import against, verdict_of
from runoff_replay.deciding.walk import Walk
from runoff_replay.engine.pairing import agreement
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.ladder import FEWEST_TASKS
from runoff_replay.trials.figures import row_findings, row_of
from runoff_replay.trials.profile import profile_of
from runoff_replay.trials.rows import Row
from runoff_replay.trials.trials import Trial, trial_of_each, trials
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import distinct
from runoff_traces.format.vocabulary import Split


def decide(
    task_set: TaskSet,
    goal: Goal,
    scores: Sequence[str],
    sweep: Sweep,
    *,
    input_sha256: dict[str, str],
) -> Decision:
    """Raises InputError if the data cannot support the goal."""
    scores = task_set.scores(scores)
    task_set = with_whole_pools(task_set, goal.max_n)
    task_set = replace(task_set, labelled_as=task_set.labelled)
    _require_support(task_set, goal, scores)
    sweep = replace(
        sweep, paired=bool(task_set.has_unknowns.any()) or not task_set.labelled.shows_accuracy
    )
    parts = _parts(task_set, goal, scores, sweep.seed)
    contenders = Contenders(task_set, parts.ordering, scores, goal)
    baselines = baselines_of(contenders, parts.choosing, task_set.labelled, sweep)
    search = Search(contenders, baselines, len(parts.certifying), sweep)
    walk = Walk(search, parts, sweep)

    # The choice is made. Declared test tasks are looked at from here on.
    named = [search.baseline, search.single, *search.arms, walk.policy, walk.unproven, walk.best]
    reported = [policy for policy in dict.fromkeys(named) if policy is not None]
    calibrated = trial_of_each(parts.calibration, Split.CALIBRATION, reported, search.sweep)
    held_out = walk.tried
    if parts.test is not parts.certifying:
        held_out = trial_of_each(parts.test, Split.TEST, reported, sweep)

    def contender(policy: Policy) -> Contender:
        rows = (_row(tried, policy, search.baseline) for tried in (calibrated, held_out))
        return Contender(policy, *rows)

    findings = [*task_set.findings(scores), *of_the_data(task_set, search)]
    findings += row_findings([held_out[policy].row for policy in reported])
    decision = Decision(
        verdict="no policy",
        chosen=None,
        baseline=contender(search.baseline),
        single=contender(search.single),
        arms=[contender(policy) for policy in search.arms if len(search.arms) > 1],
        labelled=task_set.labelled,
        too_few_tasks=min(group_count(parts.certifying), group_count(parts.test)) < FEWEST_TASKS,
        goal=replace(goal, max_n=goal.max_n or max(policy.n for policy in search.arms)),
        seed=sweep.seed,
        split="declared" if declares_splits(task_set) else "seeded",
        cost_unit=task_set.candidates.spending.unit,
        findings=[*obstacles(search), *findings],
        input_sha256=input_sha256,
        setup=recorded_setup(task_set),
        quality_scale=task_set.candidates.recording.origin.quality_scale,
        reported_tasks=parts.test,
        ordering_tasks=len(parts.ordering),
        policies_tried=len(search.entries),
        replay_tried=partial(_rows, parts.ordering, list(search.entries), search.sweep),
        find_disputed=partial(to_label, parts, baselines, walk.rungs, sweep),
    )
    if walk.policy is None:
        return decision
    if walk.tried[walk.policy].row.unknown_cost_calls and not goal.allow_unknown:
        refuse_doubtful_ranking(parts.certifying, walk.policy, search)

    chosen, baseline, single = (held_out[p] for p in (walk.policy, search.baseline, search.single))
    decision = replace(
        decision,
        chosen=contender(walk.policy),
        unproven=contender(walk.unproven) if walk.unproven else None,
        unproven_more_tasks=walk.more_tasks(walk.unproven) if walk.unproven else None,
        best=contender(walk.best) if walk.best else None,
        best_against_baseline=against(held_out[walk.best], baseline, 0) if walk.best else None,
        guarantee=walk.guarantee(),
        ladder=walk.rungs,
        forced_by=walk.forced_by,
        unsettled_arms=[one.arms[0] for one in baselines.possible if walk.is_unsettled],
        assumed_top_scores={
            name: top.value for name, top in contenders.top_scores.items() if top.is_assumed
        },
    )
    if task_set.labelled is not Labelled.NONE:
        decision = replace(
            decision,
            against_baseline=against(chosen, baseline, -goal.tolerance),
            against_single=against(chosen, single, 0),
        )
    if goal.max_error_rate is not None:
        certificate = error_certificate(parts.test, walk.policy, goal.max_error_rate, sweep)
        decision = replace(decision, certificate=certificate)
    frozen = held_out[decision.policy]
    findings += of_the_choice(decision, held_out)
    findings += what_choices_would_save(search, walk, parts.certifying)
    decision = replace(decision, findings=distinct(findings), profile=profile_of(frozen, baseline))
    return replace(decision, verdict=verdict_of(decision, frozen, baseline, single))


def _row(tried: Mapping[Policy, Trial], policy: Policy, baseline: Policy) -> Row:
    """Where labels are lacking, it gives the agreement with the baseline."""
    trial = tried[policy]
    tasks, ours = trial.task_set, trial.performance
    if tasks.labelled.shows_accuracy:
        return trial.row
    alike = np.ones(len(tasks))
    if policy != baseline:
        alike = agreement(tasks, ours, tried[baseline].performance)
    return row_of(tasks, trial.split, policy, ours, trial.pools, agreement=alike)


def _require_support(task_set: TaskSet, goal: Goal, scores: Sequence[str]) -> None:
    recording = task_set.candidates.recording
    if goal.deadlines and not task_set.has_times:
        raise InputError(
            f"{task_set.name}: holds no times, which `max_p95_ms` and `deadline_ms` need."
        )
    if goal.max_error_rate is not None or not (task_set.candidates.has_answers or scores):
        task_set.require_labels()
    if goal.max_error_rate is not None and recording.origin.quality_scale:
        raise InputError(
            f"{task_set.name}: has graded labels, which do not say what an error is. "
            "`max_error_rate` needs labels that are right or wrong."
        )


def _parts(task_set: TaskSet, goal: Goal, scores: Sequence[str], seed: int) -> Parts:
    if goal.max_error_rate is not None:
        calibration, test = calibration_and_test(task_set, seed)
        return Parts(calibration, calibration, test, calibration, test)
    by_scores = bool(scores) and task_set.labelled.shows_accuracy
    one_vote = task_set.candidates.has_answers and len(task_set.arms) < 2 and not by_scores
    return ladder_parts(task_set, seed, label_free=one_vote and not goal.has_limits)


def _rows(task_set: TaskSet, policies: Sequence[Policy], sweep: Sweep) -> list[Row]:
    return [trial.row for trial in trials(task_set, Split.CALIBRATION, policies, sweep)]
