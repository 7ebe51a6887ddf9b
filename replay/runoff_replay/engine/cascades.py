"""Whole policies on a block: each stage's run, cut at the deadline and joined to the next one's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.costs import Spend
from runoff_replay.engine import shortcuts
from runoff_replay.engine.block import Block, barely_late
from runoff_replay.engine.charges import Charges
from runoff_replay.engine.queues import Queue, Queues, StageResult
from runoff_replay.engine.simulator import cut_short
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN
from runoff_replay.policies.schedule import deepest
from runoff_replay.policies.step import standing_pick


class Played(NamedTuple):
    """What a whole policy did with each row."""

    cell: Ints  # The pick's place in the block's flattened arrays, or -1.
    spent: Spend
    launches: list[tuple[Charges, Ints]]  # For each stage, how many it drew.
    runs: list[StageResult]  # For each stage, what it would do with a row that reached it.
    finish: Floats | None
    expired: Flags | None  # The deadline cut it short. None where there is no deadline.
    lag_sensitive: Flags | None


class Player:
    """Plays policies on one block, and works out each later stage once for all that share it."""

    def __init__(self, block: Block, policies: Sequence[Policy], *, timed: bool) -> None:
        self.block, self.policies, self.timed = block, policies, timed
        self._queues = Queues(block, deepest(policies))
        self._later: dict[tuple[Any, ...], tuple[Charges, StageResult]] = {}
        self._later_played: dict[tuple[Any, ...], Played] = {}

    def play(self) -> Iterator[tuple[Policy, Played]]:
        """Every policy, in the order that lets them share the most work."""
        for families in _grouped(self.policies):
            widest = max((family[-1][0] for family in families), key=lambda one: one.draws)
            charges = Charges(self.block, self._queues.queue(widest, {}), widest.score)
            for family in families:
                timed = self.timed or any(
                    policy.deadline_ms is not None for alike in family for policy in alike
                )
                runs = shortcuts.runs([alike[0] for alike in family], charges.queue, timed=timed)
                for alike, run in zip(family, runs, strict=True):
                    for policy in alike:
                        deadline = None
                        if policy.deadline_ms is not None:
                            deadline = np.full(len(run.pick), float(policy.deadline_ms))
                        yield policy, self._played(policy, charges, run, {}, deadline)

    def _played(
        self,
        stage: Policy,
        charges: Charges,
        run: StageResult,
        used: Mapping[str | None, int],
        deadline: Floats | None,
    ) -> Played:
        queue, expired, sensitive, time_left = charges.queue, None, None, None
        if deadline is not None:
            assert run.finish is not None
            expired, time_left = run.finish > deadline, np.maximum(deadline - run.finish, 0)
            run = cut_short(stage, queue, run, deadline)
            sensitive = self._lag_sensitive(stage, queue, run, deadline) & expired
        cell = np.where(run.pick == ABSTAIN, ABSTAIN, queue.cells_at(run.pick))
        spent, launches = charges.of(run), [(charges, run.drawn)]
        played = Played(cell, spent, launches, [run], run.finish, expired, sensitive)
        if stage.then is None:
            return played
        used = Counter(used) + Counter(stage.shares(stage.draws))
        return _joined(played, self._taken_over(stage.then, used, time_left), run.hands_over)

    def _taken_over(
        self, stage: Policy, used: Mapping[str | None, int], time_left: Floats | None
    ) -> Played:
        timed = self.timed or time_left is not None
        key = (stage, timed, tuple(used.get(arm, 0) for arm in stage.pool_sizes))
        if key not in self._later:
            charges = Charges(self.block, self._queues.queue(stage, used), stage.score)
            self._later[key] = charges, next(shortcuts.runs([stage], charges.queue, timed=timed))
        charges, run = self._later[key]
        if time_left is not None:
            return self._played(stage, charges, run, used, time_left)
        if key not in self._later_played:
            self._later_played[key] = self._played(stage, charges, run, used, None)
        return self._later_played[key]

    def _lag_sensitive(
        self, stage: Policy, queue: Queue, run: StageResult, deadline: Floats
    ) -> Flags:
        lag_ms, rows = self.block.lag_ms, len(queue.rows)
        if not lag_ms.any():
            return np.zeros(rows, bool)
        assert run.start is not None
        assert run.lengths is not None
        overdue = run.start[:, : stage.draws] + run.lengths - deadline[:, None]
        late = barely_late(overdue, lag_ms.repeat(rows // len(lag_ms)), stage.opening)
        late &= queue.eligible[:, : stage.draws] & (np.arange(stage.draws) < run.drawn[:, None])
        return np.asarray(late.any(axis=1))


def _joined(first: Played, later: Played, handed_over: Flags) -> Played:
    cell, expired, sensitive, finish = later.cell, None, None, None
    if first.expired is not None and later.expired is not None:
        cell = standing_pick(first.cell, later.cell, later.expired)
        expired = first.expired | (handed_over & later.expired)
    if first.lag_sensitive is not None and later.lag_sensitive is not None:
        sensitive = first.lag_sensitive | (handed_over & later.lag_sensitive)
    if first.finish is not None and later.finish is not None:
        finish = first.finish + np.where(handed_over, later.finish, 0)
    spent = dict(first.spent)
    for name, amount in later.spent.items():
        spent[name] = spent.get(name, 0) + amount * handed_over
    launches = first.launches + [
        (charges, drawn * handed_over) for charges, drawn in later.launches
    ]
    cell = np.where(handed_over, cell, first.cell)
    return Played(cell, spent, launches, first.runs + later.runs, finish, expired, sensitive)


def _grouped(policies: Sequence[Policy]) -> Iterator[list[list[list[Policy]]]]:
    """By the queue of their first stage, then by its family, and then by n, smallest first.

    A family differs only in n. Those that are alike in n too differ in deadline or in `then`.
    """
    queues: dict[Any, dict[Any, dict[int, list[Policy]]]] = {}
    for policy in policies:
        schedule = (policy.spare, policy.max_in_flight, policy.choices, policy.then is None)
        family = (policy.rule, tuple(policy.parameters.items()), schedule)
        families = queues.setdefault((policy.arms, policy.score), {})
        families.setdefault(family, {}).setdefault(policy.draws, []).append(policy)
    for families in queues.values():
        yield [[by_n[n] for n in sorted(by_n)] for by_n in families.values()]
