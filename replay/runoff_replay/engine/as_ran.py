"""A live run under its own policy. Nothing is simulated: the spans say what was launched."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.askers import alike
from runoff_replay.engine.performance import Performance
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN, Pool
from runoff_replay.policies.step import arm_names, final_pick, standing_pick, step


class StageAsRan(NamedTuple):
    """What one stage did with the tasks on which it launched equally many candidates."""

    stage: Policy
    tasks: Ints  # Their places in the task set.
    rows: Ints  # [task, launch]: in the candidates table.
    ended: Flags  # [task, launch]: by the time that it picked.
    pick: Ints  # Among all of the task's candidates, or -1.
    expired: Flags  # The deadline cut it short.


def stages_as_ran(task_set: TaskSet, policy: Policy) -> Iterator[StageAsRan]:
    """The picks are made again from what had ended, so that they can be held to the live ones."""
    candidates, launched = task_set.candidates, task_set.launched
    began_ms, before = np.zeros(len(task_set)), 0
    for stage in policy.stages:
        draws = candidates.draws(stage.score)
        unfinished = candidates.cancelled & ~draws.pool.eligible
        if policy.deadline_ms is not None:
            unfinished |= draws.settled_ms > policy.deadline_ms
        for count, tasks in alike(np.clip(launched - before, 0, stage.draws)):
            if count:
                rows = task_set.first_row[tasks, None] + before + np.arange(count)
                pool = _pool(stage, draws.pool, rows, began_ms[tasks])
                pool = pool.while_running(unfinished[rows])
                pick = final_pick(stage, pool)
                pick = np.where(pick == ABSTAIN, ABSTAIN, before + pick)
                expired = ~step(stage, pool).done & (policy.deadline_ms is not None)
                yield StageAsRan(stage, tasks, rows, ~pool.in_flight, pick, expired)
                began_ms[tasks] = draws.settled_ms[rows].max(axis=1)
        before += stage.draws


def as_ran(task_set: TaskSet, policy: Policy) -> Performance:
    candidates, size = task_set.candidates, len(task_set)
    pick, finish, cost = np.full(size, ABSTAIN), np.zeros(size), np.zeros(size)
    spent: dict[str, Fraction] = defaultdict(Fraction)
    for stage, tasks, rows, _, own, expired in stages_as_ran(task_set, policy):
        pick[tasks] = standing_pick(pick[tasks], own, expired)
        finish[tasks] = candidates.draws(stage.score).settled_ms[rows].max(axis=1)
        for part in candidates.spending.parts(stage.score).values():
            for name, amounts in part.items():
                spent[name] += int(amounts[rows].sum())
            if "known" in part:
                cost[tasks] += part["known"][rows].sum(axis=1).astype(float)
    found = performance_of(task_set, policy, pick, spent, cost)
    return found._replace(latency_ms=np.where(np.isnan(found.latency_ms), finish, found.latency_ms))


def performance_of(
    task_set: TaskSet, policy: Policy, pick: Ints, spent: dict[str, Fraction], cost: Floats
) -> Performance:
    """Of these picks among the candidates that were really launched, at their real times."""
    size, launched = len(task_set), task_set.launched
    quality, best = task_set.picked_quality(pick), np.zeros(size)
    for launch in range(launched.max(initial=0)):
        best = np.fmax(best, task_set.picked_quality(np.where(launch < launched, launch, ABSTAIN)))
    # A stage takes over only when all before it have run out.
    before = np.cumsum([stage.draws for stage in policy.stages[:-1]])
    return Performance(
        counted=np.ones(size, bool),
        picked=(pick != ABSTAIN).astype(float),
        answered=task_set.picked_flags(task_set.candidates.is_answer, pick).astype(float),
        correct=np.nan_to_num(quality),
        unknown=np.isnan(quality).astype(float),
        available=best,
        drawn=launched.astype(float),
        handed_over=(launched[:, None] > before).astype(float),
        lag_sensitive=np.zeros(size, bool),
        pick=pick,
        latency_ms=task_set.tasks["wall_ms"].to_numpy(),
        path_tokens=np.full(size, np.nan),
        relative_cost=cost,
        spent=spent,
        at_risk={},
    )


def _pool(stage: Policy, every: Pool, rows: Ints, began_ms: Floats) -> Pool:
    pool = every.map(lambda known: known[rows])
    # A task that was resumed has no times, and its candidates counted as ready at once.
    end_ms = np.nan_to_num(pool.end_ms - began_ms[:, None])
    return pool._replace(end_ms=end_ms, arm=arm_names(stage, *rows.shape))
