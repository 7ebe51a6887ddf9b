"""Which tasks order the ladder, which certify it and which report it. No group is in two."""

from typing import NamedTuple

import numpy as np
import polars as pl

from runoff_replay.arrays import Flags, Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.stats.ladder import ordering_count
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Split
from runoff_traces.tables.assembly import refuse


class Parts(NamedTuple):
    """Without declared splits, `calibration` is `ordering` and `test` is `certifying`."""

    choosing: TaskSet  # These choose the baseline.
    ordering: TaskSet
    certifying: TaskSet
    calibration: TaskSet
    test: TaskSet


def declares_splits(task_set: TaskSet) -> bool:
    return task_set.tasks["split"].n_unique() == 2


def group_count(task_set: TaskSet) -> int:
    """How many independent tasks there are, counting each group as one."""
    if task_set.clusters is None:
        return len(task_set)
    return int(task_set.clusters.max()) + 1


def ladder_parts(task_set: TaskSet, seed: int, *, label_free: bool) -> Parts:
    """The ladder is ordered and certified within the calibration tasks, if any are declared."""
    if not declares_splits(task_set):
        count = ordering_count(group_count(task_set), label_free=label_free)
        ordering, certifying = _seeded(task_set, seed, count)
        return Parts(task_set, ordering, certifying, ordering, certifying)
    calibration, test = calibration_and_test(task_set, seed)
    groups = group_count(calibration)
    if groups == 1:  # That is too few for any verdict, but the figures can still be shown.
        return Parts(calibration, calibration, calibration, calibration, test)
    count = ordering_count(groups, label_free=label_free)
    ordering, certifying = _seeded(calibration, seed, count)
    return Parts(calibration, ordering, certifying, calibration, test)


def calibration_and_test(task_set: TaskSet, seed: int) -> tuple[TaskSet, TaskSet]:
    """The declared splits, or else a seeded half of the groups each."""
    if not declares_splits(task_set):
        return _seeded(task_set, seed, group_count(task_set) // 2)
    refuse(
        task_set.name,
        task_set.tasks.drop_nulls("group"),
        pl.col("split").n_unique().over("group") > 1,
        "the group {group} has both calibration and test tasks, so the test would not be "
        "held out. Give the whole group one split",
    )
    return task_set.split(Split.CALIBRATION), task_set.split(Split.TEST)


def seeded_share(groups: Ints, seed: int, count: int) -> Flags:
    """For each task, given by its group's number, whether it is in one of `count` random groups."""
    chosen = np.random.default_rng(seed).permutation(int(groups.max()) + 1) < count
    return chosen[groups]


def _seeded(task_set: TaskSet, seed: int, count: int) -> tuple[TaskSet, TaskSet]:
    """`count` of the groups, and the rest. The order of the tasks in the source does not matter."""
    if group_count(task_set) < 2:
        raise InputError(
            f"{task_set.name}: has a single task or group. That is too few tasks to decide on, "
            "since a policy is chosen on some and tested on others."
        )
    groups = task_set.clusters
    if groups is None:
        groups = task_set.tasks["task_id"].rank("dense").to_numpy() - 1
    first = seeded_share(groups, seed, count)
    return task_set.where(first), task_set.where(~first)
