"""Fast paths beside the simulator, for policies that draw what they would draw one at a time.

Such a policy's pick does not depend on the clock, and one pass along the queue serves every n.
Tests hold these paths to the simulator.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeAlias

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.engine.queues import Queue, StageResult, reads_times
from runoff_replay.engine.simulator import simulate
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN
from runoff_replay.policies.schedule import NO_LIMIT
from runoff_replay.policies.step import hands_over, requests, waits_for_all

# From stages that differ only in n, smallest first, to each one's pick, draws and settled rows.
_Selections: TypeAlias = Iterator[tuple[Ints, Ints, Flags]]


def runs(stages: Sequence[Policy], queue: Queue, *, timed: bool) -> Iterator[StageResult]:
    """A run for each of some stages that differ only in n, smallest first, with no deadline."""
    quick = _in_order([stage for stage in stages if _has_shortcut(stage)], queue, timed=timed)
    for stage in stages:
        yield next(quick) if _has_shortcut(stage) else simulate(stage, queue)


def follows_the_clock(policy: Policy) -> bool:
    """Whether what it draws or picks depends on how long its candidates take."""
    return policy.needs_times or not all(map(_draws_in_order, policy.stages))


def _draws_in_order(stage: Policy) -> bool:
    """Whether it draws and picks the same, however long each candidate takes."""
    rule = stage.definition
    if waits_for_all(stage):
        return True
    no_spare = not stage.spare or (stage.batch == stage.draws and not rule.eager)
    return stage.is_built_in and no_spare and (rule.lacks is not None or not rule.eager)


def _has_fixed_batches(stage: Policy) -> bool:
    return stage.opening == stage.draws or waits_for_all(stage)


def _has_shortcut(stage: Policy) -> bool:
    """Unless its batches are fixed, only the clock says which candidates share a request."""
    knows_requests = stage.choices == 1 or (_has_fixed_batches(stage) and not reads_times(stage))
    return _draws_in_order(stage) and knows_requests


def _in_order(stages: Sequence[Policy], queue: Queue, *, timed: bool) -> Iterator[StageResult]:
    largest = stages[-1]
    selections = list(_path_of(largest)(stages, queue))
    # A smaller n launches at the same times as the largest, unless it changes a move or a request.
    shared = None
    if timed and largest.choices == 1 and not largest.definition.reads_to_come:
        shared = _timeline(largest, queue, selections[-1][1])
    for stage, (pick, drawn, settled) in zip(stages, selections, strict=True):
        run = StageResult(pick, drawn, hands_over(stage, settled, drawn))
        if stage.choices > 1:
            opens = np.isin(np.arange(stage.draws), [one[0] for one in _requests(stage)])
            run = run._replace(opens_request=opens[None, :])
        if timed:
            start, lengths, all_ended = shared or _timeline(stage, queue, drawn)
            finish = all_ended[queue.rows, drawn - 1]
            run = run._replace(start=start, finish=finish, lengths=lengths[:, : stage.draws])
        yield run


def _path_of(stage: Policy) -> Callable[[Sequence[Policy], Queue], _Selections]:
    if stage.definition.counts_votes:
        return _by_counts
    return _by_asking_each if stage.definition.reads_to_come else _by_asking


def _timeline(stage: Policy, queue: Queue, drawn: Ints) -> tuple[Floats, Floats, Floats]:
    """When each candidate starts, how long it takes, and when it and all before it have ended."""
    lengths = queue.lengths(stage)
    if stage.choices > 1:
        lengths = lengths - queue.verifying[:, : stage.draws]
        for request in _requests(stage):
            lengths[:, request] = lengths[:, request].max(axis=1, keepdims=True)
        lengths += queue.verifying[:, : stage.draws]
    if _has_fixed_batches(stage):
        start = _batch_starts(stage, lengths)
    else:
        start = np.zeros(lengths.shape)
        if (topped_up := np.flatnonzero(drawn > stage.opening)).size:
            start[topped_up] = simulate(stage, queue.of_rows(topped_up)).start
    reach = drawn.max()
    return start, lengths, np.maximum.accumulate(start[:, :reach] + lengths[:, :reach], axis=1)


def _requests(stage: Policy) -> Iterator[list[int]]:
    """Of a stage with fixed batches."""
    for first in range(0, stage.draws, stage.opening):
        yield from requests(stage, range(first, min(first + stage.opening, stage.draws)))


def _batch_starts(stage: Policy, lengths: Floats) -> Floats:
    """When each candidate is launched, if each batch waits for the slowest of the one before."""
    together = stage.opening
    if together == stage.draws:
        return np.broadcast_to(0.0, lengths.shape)
    longest = np.maximum.reduceat(lengths, np.arange(0, stage.draws, together), axis=1)
    starts = np.zeros_like(longest)
    np.cumsum(longest[:, :-1], axis=1, out=starts[:, 1:])
    return starts.repeat(together, axis=1)[:, : stage.draws]


def _by_asking(stages: Sequence[Policy], queue: Queue) -> _Selections:
    """Ask the rule after each batch, about the rows that have not stopped."""
    largest, size = stages[-1], len(queue.rows)
    every = 1 if largest.definition.eager else largest.batch
    end = None
    if reads_times(largest):
        lengths = queue.lengths(largest)
        end = _batch_starts(largest, lengths) + lengths
    pick, drawn, stop = np.full(size, ABSTAIN), np.zeros(size, np.int64), np.zeros(size, bool)
    active, asked_at = queue.rows, 0
    for stage in stages:
        next_batch = asked_at - asked_at % every + every
        for count in chain(range(next_batch, stage.draws, every), [stage.draws]):
            if active.size and count > asked_at:
                rows = slice(None) if len(active) == size else active
                stop[rows], pick[rows], _ = largest.choose(queue.pool(largest, rows, count, end))
                drawn[rows] = asked_at = count
                if count % every == 0:
                    active = active[~stop[active]]
        yield pick.copy(), drawn.copy(), stop & (pick != ABSTAIN)


def _by_asking_each(stages: Sequence[Policy], queue: Queue) -> _Selections:
    for stage in stages:
        yield from _by_asking([stage], queue)


def _by_counts(stages: Sequence[Policy], queue: Queue) -> _Selections:
    """Read the running tally, and stop where the rule lacks no more votes, if it ever stops."""
    largest = stages[-1]
    on_evidence = _first_stop(largest, queue, queue.rows, 0, NO_LIMIT)
    for stage in stages:
        stop_at = on_evidence
        if stage.definition.reads_to_come and stage.then is None:
            # No vote is past catching before half of its candidates have ended.
            late = np.flatnonzero(on_evidence > stage.n // 2)
            stop_at = on_evidence.copy()
            stop_at[late] = _first_stop(stage, queue, late, stage.n // 2, stage.n)
        drawn = np.minimum(stop_at, stage.n)
        yield queue.tally.pick(drawn), drawn, stop_at <= stage.n


def _first_stop(stage: Policy, queue: Queue, rows: Ints, after: int, budget: int) -> Ints:
    """For some rows, the first count past `after` at which the rule lacks nothing, or NO_LIMIT."""
    lacks, tally = stage.definition.lacks, queue.tally
    if lacks is None or not rows.size:
        return np.full(len(rows), NO_LIMIT)
    leader = tally.leader[after : stage.n].take(rows, axis=1)
    runner_up = tally.runner_up[after : stage.n].take(rows, axis=1)
    to_come = budget - np.arange(after + 1, stage.n + 1, dtype=np.int32)[:, None]
    stops = lacks(leader, runner_up, to_come, **stage.parameters) <= 0
    return np.where(stops.any(axis=0), after + 1 + stops.argmax(axis=0), NO_LIMIT)
