"""A run as it really went: every call that it made, and the answers that it picked."""

from collections import defaultdict
from fractions import Fraction
from typing import Final

import numpy as np

from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.as_ran import performance_of
from runoff_replay.engine.performance import Performance
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.trials.profile import launches_of
from runoff_traces.base.findings import Finding

_UNFINISHED: Final = ("unfinished_tasks", "missing_tasks", "run_not_closed", "run_not_finished")


def made_picks(task_set: TaskSet) -> bool:
    """Whether a live policy or the user's own program chose the answers."""
    return task_set.ran_live or task_set.candidates.recording.tasks["pick"].count() > 0


def what_ran(task_set: TaskSet, plain: Policy, sweep: Sweep) -> Performance:
    """`plain` picks from the whole pool of each task, where the run itself picked nothing."""
    spend = task_set.candidates.spending.by_task
    paid = {name: amounts[task_set.numbers] for name, amounts in spend.items()}
    totals = {name: Fraction(int(amounts.sum())) for name, amounts in paid.items()}
    cost = paid.get("known", np.zeros(len(task_set))).astype(float)
    pick = launches_of(task_set, "pick").copy()
    performance = performance_of(task_set, plain, pick, defaultdict(Fraction, totals), cost)
    if made_picks(task_set):
        return performance
    return _from_whole_pools(task_set, performance, plain, sweep)


def says_unfinished(finding: Finding) -> bool:
    """The tasks that a run has finished are seldom a fair sample: the slow ones are missing."""
    return finding.is_gap and finding.code in _UNFINISHED


def _from_whole_pools(
    task_set: TaskSet, performance: Performance, plain: Policy, sweep: Sweep
) -> Performance:
    sizes = task_set.sizes
    performance = performance._replace(latency_ms=np.full(len(sizes), np.nan))
    for size in np.unique(sizes[sizes > 0]):
        alike = task_set.where(sizes == size)
        policy = plain.with_n(max(1, alike.largest_n(plain.arms)))
        (part,) = sweep.performances(alike, [policy])
        for name in ("picked", "answered", "correct", "unknown", "available", "pick", "latency_ms"):
            getattr(performance, name)[sizes == size] = getattr(part, name)
    return performance
