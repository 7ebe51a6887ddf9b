"""A live run under its own policy. Nothing is simulated: the spans say what was launched."""

from collections import defaultdict
from fractions import Fraction

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.candidates import Candidates
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.performance import Performance
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN
from runoff_replay.policies.step import arm_names, last_word, step


def as_ran(task_set: TaskSet, policy: Policy) -> Performance:
    """The picks are made again from what had ended, so that they can be held to the live ones."""
    candidates, size = task_set.candidates, len(task_set)
    launched = task_set.launched
    pick, best, finish = np.full(size, ABSTAIN), np.zeros(size), np.zeros(size)
    spent: dict[str, Fraction] = defaultdict(Fraction)
    latest = pick.copy()  # The pick of the last stage that has one, which stands at a deadline.
    cost, before = np.zeros(size), 0
    for stage in policy.stages:
        counts = np.clip(launched - before, 0, stage.draws)
        for count in set(counts.tolist()) - {0}:
            tasks = np.flatnonzero(counts == count)
            rows = task_set.first_row[tasks, None] + before + np.arange(count)
            own, done = _last_word(candidates, policy, stage, rows, finish[tasks])
            own = np.where(own == ABSTAIN, ABSTAIN, before + own)
            latest[tasks] = np.maximum(latest[tasks], own)
            expired = ~done & (policy.deadline_ms is not None)
            pick[tasks] = np.where(expired, latest[tasks], own)
            best[tasks] = np.fmax(best[tasks], np.fmax.reduce(candidates.quality[rows], axis=1))
            finish[tasks] = candidates.draws(stage.score).settled_ms[rows].max(axis=1)
            for part in candidates.spending.parts(stage.score).values():
                for name, amounts in part.items():
                    spent[name] += int(amounts[rows].sum())
                if "known" in part:
                    cost[tasks] += part["known"][rows].sum(axis=1).astype(float)
        before += stage.draws

    wall_ms, quality = task_set.tasks["wall_ms"].to_numpy(), task_set.picked_quality(pick)
    return Performance(
        counted=np.ones(size, bool),
        picked=(pick != ABSTAIN).astype(float),
        answered=task_set.picked_flags(candidates.is_answer, pick).astype(float),
        correct=np.nan_to_num(quality),
        unknown=np.isnan(quality).astype(float),
        available=best,
        drawn=launched.astype(float),
        handed_over=stages_reached(policy, launched),
        lag_sensitive=np.zeros(size, bool),
        pick=pick,
        latency_ms=np.where(np.isnan(wall_ms), finish, wall_ms),
        path_tokens=np.full(size, np.nan),
        relative_cost=cost,
        spent=spent,
        at_risk={},
    )


def stages_reached(policy: Policy, launched: Ints) -> Floats:
    """[task, stage after the first]. A stage takes over only when all before it have run out."""
    before = np.cumsum([stage.draws for stage in policy.stages[:-1]])
    return (launched[:, None] > before).astype(float)


def _last_word(
    candidates: Candidates, policy: Policy, stage: Policy, rows: Ints, began_ms: Floats
) -> tuple[Ints, Flags]:
    """A stage's picks among these rows, and whether it was done before it was cut short."""
    draws = candidates.draws(stage.score)
    pool = draws.pool.map(lambda known: known[rows])
    unfinished = candidates.cancelled[rows] & ~pool.eligible
    if policy.deadline_ms is not None:
        unfinished |= draws.settled_ms[rows] > policy.deadline_ms
    # A task that was resumed has no times, and its candidates counted as ready at once.
    end_ms = np.nan_to_num(pool.end_ms - began_ms[:, None])
    pool = pool._replace(end_ms=end_ms, arm=arm_names(stage, *rows.shape))
    pool = pool.while_running(unfinished)
    return last_word(stage, pool), step(stage, pool).done
