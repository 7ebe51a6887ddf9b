"""How the simulator asks a rule for its next move, each time that candidates end.

`ByPools` calls `step`, as a live run does. For rules that need only vote counts, `_ByCounts`
reaches the same moves with less work, and tests hold it to them.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from runoff_replay.arrays import Ints
from runoff_replay.engine.clock import Clock
from runoff_replay.engine.queues import Queue
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN, NO_ANSWER, Choice
from runoff_replay.policies.step import Move, eager_move, step


class Asker(Protocol):
    def move(self, active: Ints, ended_rows: Ints, ended_positions: Ints) -> Move:
        """The move for each active row, given what has just ended, sorted by row."""


def quickest(policy: Policy, queue: Queue, clock: Clock) -> Asker:
    if (lacks := policy.definition.lacks) is not None and policy.definition.eager:
        return _ByCounts(policy, queue, clock, lacks)
    return ByPools(policy, queue, clock)


class ByPools:
    """Rows that have launched as many are asked together, so that a pool is never padded."""

    def __init__(self, policy: Policy, queue: Queue, clock: Clock) -> None:
        self.policy, self.queue, self.clock = policy, queue, clock

    def move(self, active: Ints, ended_rows: Ints, ended_positions: Ints) -> Move:
        size = len(active)
        move = Move(
            np.empty(size, bool), np.empty(size, bool), np.empty(size, int), np.empty(size, int)
        )
        for launched, places in alike(self.clock.launched[active]):
            rows = active[places]
            pool = self.queue.pool(self.policy, rows, launched, self.clock.end)
            pool = pool.while_running(self.clock.in_flight(rows, launched))
            for whole, part in zip(move, step(self.policy, pool), strict=True):
                whole[places] = part
        return move


class _ByCounts:
    """A rule that needs only vote counts gets those, kept up as candidates end in any order."""

    def __init__(
        self, policy: Policy, queue: Queue, clock: Clock, lacks: Callable[..., Ints]
    ) -> None:
        rows = len(queue.rows)
        self.policy, self.clock, self.lacks = policy, clock, lacks
        self.answer = queue.answer
        self.cells, columns = queue.answer_cells
        self.votes = np.zeros(rows * columns, np.int32)
        self.earliest = np.full(rows * columns, policy.draws, np.int32)
        self.leader, self.runner_up = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
        self.pick = np.full(rows, ABSTAIN)

    def move(self, active: Ints, ended_rows: Ints, ended_positions: Ints) -> Move:
        self._add(ended_rows, ended_positions)
        policy = self.policy
        launched, flying = self.clock.launched[active], self.clock.flying[active]
        counts = self.leader[active], self.runner_up[active]
        lacking = self.lacks(*counts, policy.to_come(launched - flying), **policy.parameters)
        choice = Choice(lacking <= 0, self.pick[active], lacking)
        return eager_move(policy, choice, launched, flying)

    def _add(self, rows: Ints, positions: Ints) -> None:
        """Where a row comes several times, its votes are taken in turn."""
        voting = self.answer[rows, positions] != NO_ANSWER
        rows, positions = rows[voting], positions[voting]
        while rows.size:
            first = np.ones(len(rows), bool)
            first[1:] = rows[1:] != rows[:-1]
            self._add_one_each(rows[first], positions[first])
            rows, positions = rows[~first], positions[~first]

    def _add_one_each(self, rows: Ints, positions: Ints) -> None:
        cells, leader, pick = self.cells[rows, positions], self.leader[rows], self.pick[rows]
        self.votes[cells] = votes = self.votes[cells] + 1
        self.earliest[cells] = earliest = np.minimum(self.earliest[cells], positions)
        leads = (votes > leader) | ((votes == leader) & (earliest < pick))
        self.pick[rows] = np.where(leads, earliest, pick)
        self.runner_up[rows] = np.maximum(self.runner_up[rows], np.where(votes > leader, 0, votes))
        self.leader[rows] = np.maximum(leader, votes)


def alike(counts: Ints) -> Iterator[tuple[int, Ints]]:
    """Each count, with the places that have it."""
    for count in np.flatnonzero(np.bincount(counts)):
        yield int(count), np.flatnonzero(counts == count)
