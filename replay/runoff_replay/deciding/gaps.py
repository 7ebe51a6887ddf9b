"""One policy's quality less another's, task by task, with everything unknown taken both ways.

Two policies that give the same answer differ by nothing, with or without a label. Otherwise a
missing label, a missing candidate or a lost call could be anything. No task is left out.
"""

from typing import Final, NamedTuple

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.engine.pairing import answers_of, difference_range
from runoff_replay.stats.intervals import Difference, paired
from runoff_replay.trials.trials import Trial

_UNLUCKY_ORDERS: Final = 3  # Sampled orders may show so many losses by chance.


class Gap(NamedTuple):
    """Arrays are [task]. The least and the most are equal where everything is known."""

    least: Floats
    most: Floats
    groups: Ints | None
    worst_loss: float  # The most that can be lost on any task, also on one that was not seen.

    @property
    def least_mean(self) -> float:
        return round(float(self.least.mean()), 9)

    def difference(self, margin_points: float) -> Difference:
        return paired(self.least, self.groups, margin_points, most=self.most)


def gap_of(ours: Trial, theirs: Trial, worst_loss: float = 1) -> Gap:
    """The trials are on the same tasks, and from a paired sweep if anything there is unknown."""
    task_set = ours.task_set
    if ours.policy == theirs.policy:
        return Gap(np.zeros(len(task_set)), np.zeros(len(task_set)), task_set.clusters, 0)
    (our_least, our_most), (their_least, their_most) = _quality_range(ours), _quality_range(theirs)
    least, most = our_least - their_most, our_most - their_least
    if task_set.has_unknowns.any():
        answers = answers_of(task_set, ours.performance), answers_of(task_set, theirs.performance)
        low, high = map(answers[0].mean, difference_range(*answers))
        # Whatever the missing candidates are, they make no task worse than the worst there is.
        chance = _UNLUCKY_ORDERS / answers[0].played.sum(axis=1) if worst_loss else 0
        in_doubt = (answers[0].in_doubt | answers[1].in_doubt).any(axis=1)
        low = np.where(in_doubt, np.maximum(low, -np.maximum(worst_loss, chance)), low)
        least = np.where(task_set.has_unknowns, low, least)
        most = np.where(task_set.has_unknowns, high, most)
    return Gap(least, most, task_set.clusters, worst_loss)


def _quality_range(trial: Trial) -> tuple[Floats, Floats]:
    """It could be anything on a task that lacks the times that the policy needs."""
    counted, correct = trial.performance.counted, trial.performance.correct
    return np.where(counted, correct, 0), np.where(counted, correct, 1)
