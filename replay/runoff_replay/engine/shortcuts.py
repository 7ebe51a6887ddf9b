"""Fast paths beside the simulator, for policies that draw what they would draw one at a time.

Such a policy's pick does not depend on the clock, and one pass along the queue serves every n.
Tests hold each of these paths to the simulator. A rule without one of its own takes `_by_asking`.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Final, TypeAlias

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.engine.queues import Queue, Run, reads_times
from runoff_replay.engine.running_weights import heaviest
from runoff_replay.engine.simulator import simulate
from runoff_replay.policies import rules
from runoff_replay.policies.policy import NO_LIMIT, Policy
from runoff_replay.policies.pool import ABSTAIN, earliest
from runoff_replay.policies.step import hands_over, waits_for_all

# From stages that differ only in n, smallest first, to each one's pick, draws and settled rows.
_Selections: TypeAlias = Iterator[tuple[Ints, Ints, Flags]]

_FIRST_STRETCH: Final = 8


def runs(stages: Sequence[Policy], queue: Queue, *, timed: bool) -> Iterator[Run]:
    """A run for each of some stages that differ only in n, smallest first, with no deadline."""
    if stages[0].choices > 1:  # Only the clock says which candidates share a request.
        yield from (simulate(stage, queue) for stage in stages)
        return
    quick = _in_order([stage for stage in stages if draws_in_order(stage)], queue, timed=timed)
    for stage in stages:
        if draws_in_order(stage):
            yield next(quick)
        elif stage.rule == "fastest" and stage.opening == stage.n and queue.has_times:
            yield _race(stage, queue)
        else:
            yield simulate(stage, queue)


def _in_order(stages: Sequence[Policy], queue: Queue, *, timed: bool) -> Iterator[Run]:
    selections = list(_path_of(stages[0])(stages, queue))
    # A smaller n launches at the same times as the largest, unless the rule can see its n.
    shared = None
    if timed and not stages[0].definition.reads_to_come:
        shared = _timeline(stages[-1], queue, selections[-1][1])
    for stage, (pick, drawn, settled) in zip(stages, selections, strict=True):
        start = finish = lengths = None
        if timed:
            start, all_ended = shared or _timeline(stage, queue, drawn)
            finish = all_ended[queue.rows, drawn - 1]
            lengths = queue.lengths(stage)
        yield Run(pick, drawn, hands_over(stage, settled, drawn), start, finish, lengths)


def _timeline(stage: Policy, queue: Queue, drawn: Ints) -> tuple[Floats, Floats]:
    """When each candidate is launched, and when it and all before it have ended."""
    lengths = queue.lengths(stage)
    if stage.opening == stage.draws or waits_for_all(stage):
        start = _batch_starts(stage, queue)
    else:
        start = np.zeros(lengths.shape)
        if (topped_up := np.flatnonzero(drawn > stage.opening)).size:
            start[topped_up] = simulate(stage, queue.of_rows(topped_up)).start
    reach = drawn.max()
    return start, np.maximum.accumulate(start[:, :reach] + lengths[:, :reach], axis=1)


def follows_the_clock(policy: Policy) -> bool:
    """Whether what it draws or picks depends on how long its candidates take."""
    return policy.needs_times or not all(map(draws_in_order, policy.stages))


def draws_in_order(stage: Policy) -> bool:
    """Whether it draws and picks the same, however long each candidate takes."""
    rule = stage.definition
    if waits_for_all(stage):
        return True
    no_spare = not stage.spare or (stage.batch == stage.draws and not rule.eager)
    return stage.is_built_in and no_spare and (rule.lacks is not None or not rule.eager)


def _path_of(stage: Policy) -> Callable[[Sequence[Policy], Queue], _Selections]:
    if not stage.is_built_in:
        return _by_asking_each if stage.definition.reads_to_come else _by_asking
    if stage.definition.lacks is not None:
        return _by_counts
    return _OWN_PATHS.get(stage.definition.choose, _by_asking)


def _race(stage: Policy, queue: Queue) -> Run:
    """`fastest`, with all of its candidates launched at once."""
    lengths = queue.lengths(stage)
    pool = queue.pool(stage, slice(None), stage.n, lengths)
    stop, pick, _ = stage.choose(pool)
    last = lengths.max(axis=1)
    quorum = min(stage.finishers, stage.n) - 1
    if quorum:
        enough = np.partition(pool.end_ms, quorum)[:, quorum]
    else:
        enough = np.fmin.reduce(pool.end_ms, axis=1)
    finish = np.where(stop, np.minimum(enough, last), last)
    ended = np.where(finish < last, 0, stage.n)
    over = hands_over(stage, stop & (pick != ABSTAIN), ended)
    start = np.broadcast_to(0.0, lengths.shape)
    return Run(pick, np.full(len(pick), stage.n), over, start, finish, lengths)


def _batch_starts(stage: Policy, queue: Queue) -> Floats:
    """When each candidate is launched, if each batch waits for the slowest of the one before."""
    lengths = queue.lengths(stage)
    if stage.opening == stage.draws:
        return np.broadcast_to(0.0, lengths.shape)
    together = stage.opening
    longest = lengths
    if together > 1:
        longest = np.maximum.reduceat(lengths, np.arange(0, stage.draws, together), axis=1)
    starts = np.zeros_like(longest)
    np.cumsum(longest[:, :-1], axis=1, out=starts[:, 1:])
    return starts.repeat(together, axis=1)[:, : stage.draws]


def _by_asking(stages: Sequence[Policy], queue: Queue) -> _Selections:
    """Ask the rule after each batch, about the rows that have not stopped."""
    largest, size = stages[-1], len(queue.rows)
    every = 1 if largest.definition.eager else largest.batch
    end = _batch_starts(largest, queue) + queue.lengths(largest) if reads_times(largest) else None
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
    """For some rows, the first count past `after` at which the rule lacks nothing, or NO_LIMIT.

    Most rows stop early, so it looks along ever longer stretches at those that are left.
    """
    lacks, tally = stage.definition.lacks, queue.tally
    assert lacks is not None
    stop_at, left = np.full(len(rows), NO_LIMIT), np.arange(len(rows))
    while left.size and after < stage.n:
        until = min(max(2 * after, _FIRST_STRETCH), stage.n)
        leader = tally.leader[after:until].take(rows[left], axis=1)
        runner_up = tally.runner_up[after:until].take(rows[left], axis=1)
        to_come = budget - np.arange(after + 1, until + 1, dtype=np.int32)[:, None]
        stops = lacks(leader, runner_up, to_come, **stage.parameters) <= 0
        stopped = stops.any(axis=0)
        stop_at[left[stopped]] = after + 1 + stops[:, stopped].argmax(axis=0)
        left, after = left[~stopped], until
    return stop_at


def _vote(stages: Sequence[Policy], queue: Queue) -> _Selections:
    for stage in stages:
        yield _of_all(queue.tally.pick(stage.n), stage)


def _window_vote(stages: Sequence[Policy], queue: Queue) -> _Selections:
    stop_at, pick = rules.first_unanimous(queue.answer[:, : stages[-1].n], stages[-1].window)
    for stage in stages:
        stopped = (stop_at > 0) & (stop_at <= stage.n)
        picks = np.where(stopped, pick, queue.tally.pick(stage.n))
        yield picks, np.where(stopped, stop_at, stage.n), stopped


def _first_passing(stages: Sequence[Policy], queue: Queue) -> _Selections:
    pick = earliest(queue.score[:, : stages[-1].n] >= stages[-1].threshold)
    for stage in stages:
        stopped = (pick != ABSTAIN) & (pick < stage.n)
        yield np.where(stopped, pick, ABSTAIN), np.where(stopped, pick + 1, stage.n), stopped


def _by_weights(stages: Sequence[Policy], queue: Queue) -> _Selections:
    picks = heaviest(queue.ballots, [stage.n for stage in stages], stages[-1].score_temperature)
    for stage, pick in zip(stages, picks, strict=True):
        yield _of_all(pick, stage)


def _of_all(pick: Ints, stage: Policy) -> tuple[Ints, Ints, Flags]:
    """The selection of a rule that never stops."""
    return pick, np.full(len(pick), stage.n), np.zeros(len(pick), bool)


_OWN_PATHS: Final[dict[object, Callable[[Sequence[Policy], Queue], _Selections]]] = {
    rules.vote: _vote,
    rules.window_vote: _window_vote,
    rules.first_passing: _first_passing,
    rules.weighted_vote: _by_weights,
    rules.softmax_vote: _by_weights,
}
