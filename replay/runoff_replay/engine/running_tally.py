"""The state of a vote after each candidate, from one pass. Every rule on vote counts shares it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runoff_replay.arrays import Ints
from runoff_replay.policies.pool import ABSTAIN, NO_ANSWER


@dataclass(frozen=True)
class RunningTally:
    """Arrays are [position, row], and describe the vote up to and including that position.

    An answer's standing is one number, its votes in the high bits and its earliness in the low
    ones, so that the largest standing is the leader's and ties go to the earlier launch.
    """

    standing: Ints  # Of the answer at this position.
    best: Ints
    low_bits: int

    @cached_property
    def leader(self) -> Ints:
        """The leader's votes."""
        return self.best >> self.low_bits

    @cached_property
    def runner_up(self) -> Ints:
        """The runner-up's votes: the highest count that a second answer has reached."""
        votes = self.standing >> self.low_bits
        votes[0] = 0
        votes[1:] *= votes[1:] <= self.leader[:-1]  # A vote that raises the lead is left out.
        return _running_highest(votes)

    def pick(self, drawn: Ints | int) -> Ints:
        """For each row, the first position of the answer that leads after so many candidates."""
        best = self.best[drawn - 1, np.arange(self.best.shape[1])]
        earliness = best & ((1 << self.low_bits) - 1)
        return np.where(best > 0, len(self.best) - earliness, ABSTAIN)


def running_tally(answer: Ints) -> RunningTally:
    """`answer` is [position, row], with -1 for no answer."""
    width, rows = answer.shape
    low_bits = width.bit_length()
    cells, answers = _cells_by_answer(answer)
    kind = np.int32 if 2 * low_bits < 31 else np.int64
    table, standing = np.zeros(answers * rows, kind), np.empty((width, rows), kind)
    for position, column in enumerate(cells):
        now = standing[position]
        np.maximum(table.take(column), width - position, out=now)  # A new answer is this early.
        now += 1 << low_bits
        table[column] = now
    standing *= answer != NO_ANSWER  # Those without an answer have none.
    return RunningTally(standing, _running_highest(standing.copy()), low_bits)


def _cells_by_answer(answer: Ints) -> tuple[Ints, int]:
    """The place of each of [position, row] in a flat table of [answer, row], and its height.

    The table's first line gathers the candidates that have no answer.
    """
    rows = answer.shape[1]
    cells = np.multiply(answer, rows, dtype=np.intp)
    cells += np.arange(rows, 2 * rows)
    return cells, max(int(answer.max()), 0) + 2


def _running_highest(values: Ints) -> Ints:
    """In place, down the first axis. It is several times faster than `maximum.accumulate`."""
    for position in range(1, len(values)):
        np.maximum(values[position - 1], values[position], out=values[position])
    return values
