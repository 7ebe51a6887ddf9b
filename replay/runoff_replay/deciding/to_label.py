"""The answers whose labels would prove the most."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
import polars as pl

from runoff_replay.data.splits import Parts
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.baseline import Baselines
from runoff_replay.deciding.decision import Rung
from runoff_replay.engine.pairing import answers_of
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_traces.tables.schema import IDS

_NEXT_RUNG: Final = 0.8  # What a rung is worth, beside the one before it.


def to_label(
    parts: Parts, baselines: Baselines, ladder: Sequence[Rung], sweep: Sweep
) -> pl.DataFrame:
    """The ids of a candidate for each answer that matters, with the most useful tasks first.

    An answer matters where a policy that is not yet proven gives another one than the baseline.
    Labels on the tasks that only order the ladder prove nothing, unless they settle the baseline.
    """
    passed = sum(bool(rung.passed) for rung in ladder)
    worth = dict(
        zip((rung.policy for rung in ladder), worth_of_rungs(len(ladder), passed), strict=True)
    )
    worth |= dict.fromkeys(baselines.arms[1:], 1.0)
    tasks = parts.choosing if len(baselines.arms) > 1 else parts.certifying
    rows = _disputed(tasks, baselines.policy, worth, replace(sweep, timed=False, paired=True))
    return tasks.candidates.recording.candidates.select(IDS)[rows]


def worth_of_rungs(count: int, passed: int) -> list[float]:
    """The first to fail counts most. One that passed matters only if the order changes."""
    return [_NEXT_RUNG ** (place - passed if place >= passed else count) for place in range(count)]


def _disputed(
    task_set: TaskSet, baseline: Policy, worth: dict[Policy, float], sweep: Sweep
) -> pl.Series:
    """Rows of the candidates table."""
    candidates = task_set.candidates
    (reference,) = sweep.performances(task_set, [baseline])
    theirs = answers_of(task_set, reference)
    use, is_wanted = np.zeros(len(candidates.pool_size)), np.zeros(len(candidates.task), bool)
    for policy, performance in zip(worth, sweep.performances(task_set, list(worth)), strict=True):
        ours = answers_of(task_set, performance)
        differs, disputes = ~ours.same_as(theirs), np.zeros(len(task_set))
        for side in (ours, theirs):
            unlabelled = differs & np.isnan(side.quality) & ~side.in_doubt
            is_wanted[side.row[unlabelled]] = True
            disputes += side.mean(unlabelled)
        if disputes.any():  # A task's use to a policy is its share of that policy's disputes.
            use[task_set.numbers] += worth[policy] * disputes / disputes.sum()
    rows = np.flatnonzero(is_wanted)
    task, answer = candidates.task[rows], candidates.draws(None).pool.answer[rows]
    wanted = pl.DataFrame({"row": rows, "task": task, "answer": answer, "use": -use[task]})
    distinct = wanted.unique(["task", "answer"], keep="first", maintain_order=True)
    return distinct.sort("use", "row")["row"]
