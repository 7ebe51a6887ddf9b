"""What a stage pays for the candidates that it launches."""

from functools import cached_property

import numpy as np

from runoff_replay.arrays import Flags, Ints
from runoff_replay.data.costs import Spend
from runoff_replay.data.prompts import Amounts, Placed
from runoff_replay.engine.block import Block
from runoff_replay.engine.queues import Queue, StageResult


class Charges:
    """What it costs to launch the first so many candidates of a queue."""

    def __init__(self, block: Block, queue: Queue, score: str | None) -> None:
        self.block, self.queue, self.score = block, queue, score

    def of(self, run: StageResult) -> Spend:
        last = (run.drawn - 1) * len(run.drawn) + self.queue.rows
        spent = {name: totals.take(last) for name, totals in self._running_totals.items()}
        if run.opens_request is not None and "known" in spent:
            spent["known"] = spent["known"] + self._change_by_sharing(run.opens_request, run.drawn)
        return spent

    @cached_property
    def _running_totals(self) -> Spend:
        """[position, row]: the amounts up to and including each position."""
        spend = self.block.spend_with(self.score)
        totals = {name: amounts.take(self.queue.by_position) for name, amounts in spend.items()}
        for premiums in self.block.premiums_with(self.score):
            totals["known"] = totals["known"] + self._moved(premiums).T
        for running in totals.values():
            for position in range(1, len(running)):  # This is several times faster than `cumsum`.
                running[position] += running[position - 1]
        return totals

    def _change_by_sharing(self, opens_request: Flags, drawn: Ints) -> Amounts:
        """Only the first choice of a request pays for the prompt, and its premium with it."""
        assert self.block.prompts is not None
        width = opens_request.shape[1]
        places, cells = self._at_places(self.block.prompts)[:, :width], self.queue.cells[:, :width]
        change = places * opens_request - self.block.prompts.of_candidate.take(cells)
        for premiums in self.block.premiums_with(None):
            change = change - self._moved(premiums)[:, :width]
        return np.asarray((change * (np.arange(width) < drawn[:, None])).sum(axis=1))

    def _moved(self, placed: Placed) -> Amounts:
        """[row, position]: what the place is charged, less what its candidate paid elsewhere."""
        return np.asarray(self._at_places(placed) - placed.of_candidate.take(self.queue.cells))

    def _at_places(self, placed: Placed) -> Amounts:
        orders = len(self.queue.rows) // len(placed.of_place)
        return placed.of_place[:, self.queue.places].repeat(orders, axis=0)
