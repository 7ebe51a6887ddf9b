"""The simulator's clock: when each row's candidates start and end."""

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.engine.queues import Queue
from runoff_replay.policies.policy import Policy


class Clock:
    """Arrays are [row] or [row, position]. An unknown length counts as 0, and is noted."""

    def __init__(self, policy: Policy, queue: Queue) -> None:
        self.policy, self.queue = policy, queue
        self.lengths = queue.lengths(policy)
        self.opens_request: Flags | None = None
        if policy.choices > 1:
            self.lengths = self.lengths.copy()
            self.opens_request = np.zeros(self.lengths.shape, bool)
        rows = len(queue.rows)
        self.now, self.unknown = np.zeros(rows), np.zeros(rows, bool)
        self.launched, self.flying = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
        self.start: Floats = np.full(self.lengths.shape, np.inf)
        self.end = self.start.copy()
        self._due = self.start.copy()  # The ends of those in flight.
        self._oldest = 0  # No active row has a candidate in flight before this position.
        self.launch(queue.rows, np.full(rows, policy.opening))

    def launch(self, active: Ints, counts: Ints) -> None:
        rows = active.repeat(counts)
        before = counts.cumsum() - counts
        positions = np.arange(len(rows)) + (self.launched[active] - before).repeat(counts)
        if rows.size and self.policy.choices > 1:
            self._share_requests(rows, positions)
        now, lengths = self.now[rows], self.lengths[rows, positions]
        self.unknown[rows[np.isnan(lengths)]] = True
        cells = rows * self.start.shape[1] + positions
        end = now + np.fmax(lengths, 0)
        self.start.put(cells, now)
        self.end.put(cells, end)
        self._due.put(cells, end)
        self.launched[active] += counts
        self.flying[active] += counts

    def _share_requests(self, rows: Ints, positions: Ints) -> None:
        """Group launches as `step.requests` does. A request takes as long as its longest choice."""
        assert self.opens_request is not None
        arms = self.policy.arms
        arm_by_turn = np.array([arms.index(arm) for arm in arms] or [0])
        group = rows * len(arm_by_turn) + arm_by_turn[positions % len(arm_by_turn)]
        order = group.argsort(kind="stable")
        rows, positions, group = rows[order], positions[order], group[order]
        opens = (np.arange(len(group)) - group.searchsorted(group)) % self.policy.choices == 0
        verifying = self.queue.verifying[rows, positions]
        generating = self.lengths[rows, positions] - verifying
        longest = np.maximum.reduceat(generating, np.flatnonzero(opens))
        self.lengths[rows, positions] = longest[opens.cumsum() - 1] + verifying
        self.opens_request[rows, positions] = opens

    def advance(self, active: Ints) -> tuple[Ints, Ints]:
        """Go on to each row's next ending. Returns the rows and positions of what has ended."""
        while np.isinf(self._due[active, self._oldest]).all():
            self._oldest += 1
        due = self._due[active, self._oldest : self.launched[active].max()]
        now = due[np.arange(len(active)), due.argmin(axis=1)]
        places, offsets = np.divmod(np.flatnonzero(due == now[:, None]), due.shape[1])
        rows, positions = active[places], self._oldest + offsets
        self.now[active] = now
        self._due[rows, positions] = np.inf
        self.flying[active] -= np.bincount(places, minlength=len(active))
        return rows, positions

    def in_flight(self, rows: Ints, count: int) -> Flags:
        """[row, position]: which of the first candidates are still running."""
        running: Flags = np.isfinite(self._due[rows, :count])
        return running
