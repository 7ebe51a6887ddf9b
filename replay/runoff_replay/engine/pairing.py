"""Two policies' picks side by side, on the same orders of the same tasks' candidates.

Both performances must come from a sweep that is `paired`.
"""

from typing import Final, NamedTuple

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.performance import IN_DOUBT, NOT_PLAYED, Performance
from runoff_replay.policies.pool import NO_ANSWER

_ANY_ANSWER: Final = -2


class Answers(NamedTuple):
    """What a policy answered. Arrays are [task, order]."""

    played: Flags  # Some tasks are replayed in fewer orders than others.
    row: Ints  # In the candidates table. It means nothing without an answer.
    code: Ints  # Equal within a task for equal answers. Negative for none, and for one in doubt.
    quality: Floats  # NaN where it is unknown.

    @property
    def in_doubt(self) -> Flags:
        flags: Flags = self.code == _ANY_ANSWER
        return flags

    def same_as(self, other: "Answers") -> Flags:
        same: Flags = (self.code == other.code) & ~self.in_doubt
        return same

    def mean(self, values: Floats | Flags) -> Floats:
        """For each task, over its orders."""
        means: Floats = np.mean(values, axis=1, where=self.played)
        return means


def answers_of(task_set: TaskSet, performance: Performance) -> Answers:
    """An answer is in doubt where it depends on a candidate or a time that is unknown."""
    picks, candidates = performance.picks, task_set.candidates
    assert picks is not None
    row = task_set.first_row[:, None] + np.maximum(picks, 0)
    code = np.where(picks < 0, NO_ANSWER, candidates.draws(None).pool.answer.take(row))
    quality = np.where(picks < 0, 0, candidates.quality.take(row))
    doubt = (picks == IN_DOUBT) | ~performance.counted[:, None]
    code[doubt], quality[doubt] = _ANY_ANSWER, np.nan
    return Answers(picks != NOT_PLAYED, row, code, quality)


def agreement(task_set: TaskSet, ours: Performance, theirs: Performance) -> Floats:
    """For each task, the chance that the two are sure to give the same answer."""
    answers = answers_of(task_set, ours)
    return answers.mean(answers.same_as(answers_of(task_set, theirs)))


def difference_range(ours: Answers, theirs: Answers) -> tuple[Floats, Floats]:
    """[task, order]: the least and the most that our quality less theirs can be."""
    least = np.nan_to_num(ours.quality, nan=0) - np.nan_to_num(theirs.quality, nan=1)
    most = np.nan_to_num(ours.quality, nan=1) - np.nan_to_num(theirs.quality, nan=0)
    cancels = ours.same_as(theirs) & (least < most)
    return np.where(cancels, 0, least), np.where(cancels, 0, most)
