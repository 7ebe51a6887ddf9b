"""Choose the cheapest policy that can be shown to be about as accurate as the baseline.

Some tasks put the cheaper policies in order. Others certify them, one after another,
until one fails. Declared test tasks only report the policy that came out of that.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from runoff_replay.data.splits import (
    Parts,
    calibration_and_test,
    declares_splits,
    group_count,
    ladder_parts,
)
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.certify import error_certificate, refuse_doubtful_ranking
from runoff_replay.deciding.contenders import Contenders
from runoff_replay.deciding.decision import Contender, Decision
from runoff_replay.deciding.goal import Goal
from runoff_replay.deciding.search import Search, best_of_arms
from runoff_replay.deciding.setup import recorded_setup
from runoff_replay.deciding.verdict import against, doubts, verdict_of
from runoff_replay.deciding.walk import Walk
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rule import MAX_N
from runoff_replay.stats.ladder import FEWEST_TASKS
from runoff_replay.trials.lineup import ragged_findings
from runoff_replay.trials.profile import profile_of
from runoff_replay.trials.rows import Row, row_findings
from runoff_replay.trials.trials import trial_of_each, trials
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.findings import Finding, distinct, note, warning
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
    if goal.deadlines and not task_set.has_times:
        raise InputError(
            f"{task_set.name}: holds no times, which `max_p95_ms` and `deadline_ms` need."
        )
    task_set.require_whole_pools()
    task_set = task_set.with_enough(goal.max_n)
    parts = _parts(task_set, goal, scores, sweep.seed)
    contenders = Contenders(task_set, parts.ordering, scores, goal)
    arms = best_of_arms(contenders, parts.choosing, sweep)
    search = Search(contenders, arms, len(parts.certifying), sweep)
    walk = Walk(search, parts, sweep)

    # The choice is made. Declared test tasks are looked at from here on.
    named = [search.baseline, search.single, *search.arms, walk.policy, walk.unproven]
    reported = [policy for policy in dict.fromkeys(named) if policy is not None]
    calibrated = trial_of_each(parts.calibration, Split.CALIBRATION, reported, search.sweep)
    held_out = walk.tried
    if parts.test is not parts.certifying:
        held_out = trial_of_each(parts.test, Split.TEST, reported, sweep)

    def contender(policy: Policy) -> Contender:
        return Contender(policy, calibrated[policy].row, held_out[policy].row)

    findings = task_set.findings(scores)
    findings += row_findings([held_out[policy].row for policy in reported])
    if any(policy.n < (goal.max_n or MAX_N) for policy in search.arms):
        findings += ragged_findings(task_set)
    unit = task_set.candidates.spending.unit
    if len(search.arms) > 1 and unit != "usd":
        said = f"There are no prices, so every arm's {unit} are taken to cost the same."
        findings.append(warning("arms_without_prices", said, fix="Give `prices` to rank by money."))
    decision = Decision(
        verdict="no policy",
        chosen=None,
        baseline=contender(search.baseline),
        single=contender(search.single),
        arms=[contender(policy) for policy in search.arms if len(search.arms) > 1],
        too_few_tasks=min(group_count(parts.certifying), group_count(parts.test)) < FEWEST_TASKS,
        goal=replace(goal, max_n=goal.max_n or max(policy.n for policy in search.arms)),
        seed=sweep.seed,
        split="declared" if declares_splits(task_set) else "seeded",
        cost_unit=unit,
        findings=[*_obstacles(search), *findings],
        input_sha256=input_sha256,
        setup=recorded_setup(task_set),
        reported_on=tuple(parts.test.tasks["task_id"]),
        ordering_tasks=len(parts.ordering),
        policies_tried=len(search.entries),
        replay_tried=partial(_rows, parts.ordering, list(search.entries), search.sweep),
    )
    if walk.policy is None:
        return decision
    if walk.tried[walk.policy].row.unknown_cost_calls and not goal.allow_unknown:
        refuse_doubtful_ranking(parts.certifying, walk.policy, search)

    chosen, baseline = held_out[walk.policy], held_out[search.baseline]
    findings += doubts(goal, chosen, baseline, [held_out[policy] for policy in search.arms])
    decision = replace(
        decision,
        chosen=contender(walk.policy),
        unproven=contender(walk.unproven) if walk.unproven else None,
        unproven_more_tasks=walk.more_tasks(walk.unproven) if walk.unproven else None,
        guarantee=walk.guarantee(),
        ladder=walk.rungs,
        against_baseline=against(chosen, baseline, -goal.tolerance),
        against_single=against(chosen, held_out[search.single], 0),
        forced_by=walk.forced_by,
        findings=distinct(findings),
    )
    if goal.max_error_rate is not None:
        certificate = error_certificate(parts.test, walk.policy, goal.max_error_rate, sweep)
        decision = replace(decision, certificate=certificate)
    frozen = held_out[decision.policy]
    return replace(
        decision,
        verdict=verdict_of(decision, frozen, baseline, held_out[search.single]),
        profile=profile_of(frozen, baseline),
    )


def _parts(task_set: TaskSet, goal: Goal, scores: Sequence[str], seed: int) -> Parts:
    if goal.max_error_rate is not None:
        calibration, test = calibration_and_test(task_set, seed)
        return Parts(calibration, calibration, test, calibration, test)
    label_free = not scores and len(task_set.arms) < 2 and not goal.has_limits
    return ladder_parts(task_set, seed, label_free=label_free)


def _rows(task_set: TaskSet, policies: Sequence[Policy], sweep: Sweep) -> list[Row]:
    return [trial.row for trial in trials(task_set, Split.CALIBRATION, policies, sweep)]


def _obstacles(search: Search) -> Iterator[Finding]:
    broken = Counter(limit for entry in search.entries.values() for limit in entry.broken)
    tried = counted(len(search.entries), "policy", "policies")
    for limit, count in broken.most_common():
        yield note("limit_rules_out", f"`{limit}` rules out {count:,} of the {tried}.", count)
