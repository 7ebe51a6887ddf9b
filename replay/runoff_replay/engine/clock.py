"""The simulator's clock: when each row's candidates start and end."""

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints


class Clock:
    """Arrays are [row] or [row, position]. An unknown length counts as 0, and is noted."""

    def __init__(self, lengths: Floats, opening: int) -> None:
        rows, first = len(lengths), lengths[:, :opening]
        self.lengths = lengths
        self.now = np.zeros(rows)
        self.unknown: Flags = np.asarray(np.isnan(first).any(axis=1))
        self.launched = np.full(rows, opening)
        self.flying = np.full(rows, opening)
        self.start: Floats = np.full(lengths.shape, np.inf)
        self.start[:, :opening] = 0
        self._due = np.full(lengths.shape, np.inf)  # The ends of those in flight.
        self._due[:, :opening] = np.fmax(first, 0)
        self.end = self._due.copy()
        self._oldest = 0  # No active row has a candidate in flight before this position.

    def launch(self, active: Ints, counts: Ints) -> None:
        rows = active.repeat(counts)
        before = counts.cumsum() - counts
        positions = np.arange(len(rows)) + (self.launched[active] - before).repeat(counts)
        now, lengths = self.now[rows], self.lengths[rows, positions]
        self.unknown[rows[np.isnan(lengths)]] = True
        cells = rows * self.start.shape[1] + positions
        end = now + np.fmax(lengths, 0)
        self.start.put(cells, now)
        self.end.put(cells, end)
        self._due.put(cells, end)
        self.launched[active] += counts
        self.flying[active] += counts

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

    def ended_in_a_row(self, active: Ints) -> Ints:
        """How many candidates, from the first on, have all ended."""
        launched = self.launched[active]
        running = np.isfinite(self._due[active, self._oldest : launched.max()])
        return np.where(self.flying[active] > 0, self._oldest + running.argmax(axis=1), launched)
