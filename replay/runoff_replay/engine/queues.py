"""Candidates in the order in which a stage would launch them. No label comes in here."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.engine.block import Block, Visible
from runoff_replay.engine.orders import orders
from runoff_replay.engine.running_tally import RunningTally, running_tally
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import Pool, answer_cells
from runoff_replay.policies.step import arm_names


class StageResult(NamedTuple):
    """What one stage did with each row of its queue. Times count from the start of the stage."""

    pick: Ints  # A position in the queue, or -1.
    drawn: Ints
    hands_over: Flags
    start: Floats | None = None  # [row, position]. It means nothing past `drawn`.
    finish: Floats | None = None  # NaN where a length is unknown. Both are None unless asked for.
    lengths: Floats | None = None  # [row, position], where `start` is given.
    opens_request: Flags | None = None  # [row, position]. None where each has a request of its own.


class Queue:
    """Arrays are [row, position], with a row for each task and order. Each is made on first use."""

    def __init__(
        self, known: Visible, unknown: Flags, cells: Ints, places: Ints, *, has_times: bool
    ) -> None:
        self.cells = cells  # Into the block's flattened arrays.
        self.places = places  # [position]: the block's column that holds it in the recorded order.
        self.has_times = has_times
        self.rows = np.arange(len(cells))
        self._known, self._unknown = known, unknown
        self._by_opening: dict[int, Floats] = {}

    @cached_property
    def eligible(self) -> Flags:
        return self._known.eligible.take(self.cells)

    @cached_property
    def answer(self) -> Ints:
        return self._known.answer.take(self.cells)

    @cached_property
    def score(self) -> Floats:
        return self._known.score.take(self.cells)

    @cached_property
    def verifying(self) -> Floats:
        return self._known.verifying.take(self.cells)

    @cached_property
    def answer_cells(self) -> tuple[Ints, int]:
        return answer_cells(self.answer)

    @cached_property
    def by_position(self) -> Ints:
        """`cells` as [position, row]. Sums along a queue are far quicker in that layout."""
        return np.ascontiguousarray(self.cells.T)

    @cached_property
    def tally(self) -> RunningTally:
        return running_tally(self._known.answer.take(self.by_position))

    @cached_property
    def first_unknown(self) -> Ints:
        """[row]: the position of the first candidate that was lost, or one past the last."""
        lost = self._unknown.take(self.cells)
        first: Ints = np.where(lost.any(axis=1), lost.argmax(axis=1), lost.shape[1])
        return first

    def cells_at(self, positions: Ints) -> Ints:
        """The cell at one position of each row."""
        return self.by_position.take(positions * len(self.rows) + self.rows)

    @cached_property
    def _output_tokens(self) -> Floats:
        return self._known.output_tokens.take(self.cells)

    @cached_property
    def _length(self) -> Floats:
        return self._known.length.take(self.cells)

    @cached_property
    def _length_together(self) -> Floats:
        return self._known.length_together.take(self.cells)

    def of_rows(self, rows: Ints) -> "Queue":
        cells = self.cells[rows]
        return Queue(self._known, self._unknown, cells, self.places, has_times=self.has_times)

    def lengths(self, policy: Policy) -> Floats:
        """How long each of the candidates that the policy may draw would take.

        Those that it launches at its start also take the time that starting them took.
        """
        opening, draws = policy.opening, policy.draws
        if opening == draws:
            return self._length_together[:, :draws]
        if opening not in self._by_opening:
            lengths = self._length.copy()
            lengths[:, :opening] = self._known.length_together.take(self.cells[:, :opening])
            self._by_opening = {opening: lengths}
        return self._by_opening[opening][:, :draws]

    def pool(self, policy: Policy, rows: Ints | slice, count: int, end: Floats | None) -> Pool:
        """Some rows' first candidates, which have all ended. `end` says when, for every row.

        Copying is most of the work, so what a built-in rule never reads is left blank.
        """
        eligible = self.eligible[rows, :count]
        blank = np.broadcast_to(np.nan, eligible.shape)
        score = end_ms = output_tokens = blank
        if policy.needs_score:
            score = self.score[rows, :count]
        if not policy.is_built_in:
            output_tokens = self._output_tokens[rows, :count]
        if end is not None and self.has_times and reads_times(policy):
            end_ms = np.where(eligible, end[rows, :count], np.nan)
        return Pool(
            eligible=eligible,
            answer=self.answer[rows, :count],
            score=score,
            end_ms=end_ms,
            output_tokens=output_tokens,
            in_flight=np.broadcast_to(False, eligible.shape),
            arm=arm_names(policy, len(eligible), count),
        )


def reads_times(policy: Policy) -> bool:
    return policy.definition.needs_times or not policy.is_built_in


class Queues:
    """Puts a block's candidates into queues. Every policy meets the same orders."""

    def __init__(self, block: Block, depths: Mapping[str | None, int]) -> None:
        """`depths` is how many candidates of each arm any policy may draw."""
        self.block, self.depths = block, depths
        self._cells: dict[str | None, Ints] = {}

    def queue(self, stage: Policy, used: Mapping[str | None, int]) -> Queue:
        """The stage's arms in rotation, after the candidates that earlier stages `used`."""
        turns = np.resize(np.array(stage.arms or [None], object), stage.draws)
        by_arm = {arm: self._of_arm(arm) for arm in stage.shares(stage.draws)}
        places = np.empty(stage.draws, np.int64)
        cells = np.empty((max(map(len, by_arm.values())), stage.draws), np.int64)
        for arm, share in stage.shares(stage.draws).items():
            first = used.get(arm, 0)
            places[turns == arm] = self.block.columns[arm].first + first + np.arange(share)
            cells[:, turns == arm] = by_arm[arm][:, first : first + share]
        known, unknown = self.block.known[stage.score], self.block.unknown[stage.score]
        return Queue(known, unknown, cells, places, has_times=self.block.has_times)

    def _of_arm(self, arm: str | None) -> Ints:
        if arm not in self._cells:
            block, depth = self.block, self.depths[arm]
            (tasks, width), columns = block.quality.shape, block.columns[arm]
            order = np.arange(depth)
            if shuffle := block.shuffle:
                # A seed's trailing zero changes nothing, so an only arm needs no special case.
                random = np.random.default_rng([*shuffle.seed, columns.arm])
                order = orders(random, tasks, shuffle.sizes, columns.arm, shuffle.orders, depth)
            first_cell = columns.first + width * np.arange(tasks)[:, None, None]
            self._cells[arm] = (first_cell + order).reshape(-1, depth)
        return self._cells[arm]
