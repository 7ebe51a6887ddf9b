"""pass@n and pass^n, from all of a task's recorded candidates (arXiv 2107.03374, 2406.12045)."""

from collections.abc import Mapping

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.data.task_set import TaskSet


def pass_rates(task_set: TaskSet, pool_sizes: Mapping[str | None, int]) -> tuple[Floats, Floats]:
    """For each task, the chances that some, and that all, of so many of each arm are right."""
    all_wrong, all_right = np.ones(len(task_set)), np.ones(len(task_set))
    for arm, n in pool_sizes.items():
        number = task_set.arm_number(arm)
        sizes = task_set.candidates.arm_sizes[:, number].take(task_set.numbers)
        right = task_set.candidates.arm_correct[:, number].take(task_set.numbers)
        all_wrong *= _all_among(sizes - right, sizes, n)
        all_right *= _all_among(right, sizes, n)
    return 1 - all_wrong, all_right


def _all_among(some: Ints, sizes: Ints, n: int) -> Floats:
    """C(some, n) / C(size, n)."""
    largest = int(sizes.max())
    counts = np.arange(n + 1, largest + 1)
    log_ways = np.full(largest + 1, -np.inf)
    log_ways[n] = 0
    log_ways[n + 1 :] = np.log(counts / (counts - n)).cumsum()
    return np.asarray(np.exp(log_ways.take(some) - log_ways.take(sizes)))
