"""The simulator: it follows `step` on a clock made of recorded lengths, for many rows at once."""

from collections.abc import Callable

import numpy as np

from runoff_replay.arrays import Floats
from runoff_replay.engine.askers import Asker, alike, quickest
from runoff_replay.engine.clock import Clock
from runoff_replay.engine.queues import Queue, StageResult
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN
from runoff_replay.policies.step import final_pick, hands_over


def simulate(
    policy: Policy, queue: Queue, asker_for: Callable[[Policy, Queue, Clock], Asker] = quickest
) -> StageResult:
    """One stage, without its deadline. Candidates that end at the same moment are seen together."""
    clock = Clock(policy, queue)
    asker = asker_for(policy, queue, clock)
    rows = len(queue.rows)
    pick, settled = np.full(rows, ABSTAIN), np.zeros(rows, bool)

    active = queue.rows
    while active.size:
        ended_rows, ended_positions = clock.advance(active)
        move = asker.move(active, ended_rows, ended_positions)
        done = active[move.done]
        pick[done], settled[done] = move.pick[move.done], move.settled[move.done]
        clock.launch(active, move.launch)
        active = active[~move.done]

    over = hands_over(policy, settled, clock.launched - clock.flying)
    finish = np.where(clock.unknown, np.nan, clock.now)
    return StageResult(
        pick, clock.launched, over, clock.start, finish, clock.lengths, clock.opens_request
    )


def cut_short(policy: Policy, queue: Queue, run: StageResult, deadline: Floats) -> StageResult:
    """The run, made to answer at each row's deadline with what it has by then.

    What was launched before the deadline is still paid for in full.
    """
    assert run.start is not None
    assert run.finish is not None
    assert run.lengths is not None
    pick, drawn = run.pick.copy(), run.drawn.copy()
    if (cut := np.flatnonzero(run.finish > deadline)).size:
        start, limit = run.start[cut, : policy.draws], deadline[cut, None]
        begun = np.minimum((start < limit).sum(axis=1), run.drawn[cut])
        drawn[cut] = np.maximum(begun, policy.opening)
        end = run.start[:, : policy.draws] + run.lengths
        # A built-in rule picks the same from a pool that is padded with candidates in flight.
        widths = np.full(len(cut), drawn[cut].max()) if policy.is_built_in else drawn[cut]
        for width, places in alike(widths):
            rows = cut[places]
            running = ~(end[rows, :width] <= deadline[rows, None])
            running |= np.arange(width) >= drawn[rows, None]
            pool = queue.pool(policy, rows, width, end).while_running(running)
            pick[rows] = (
                policy.choose(pool).pick if policy.is_built_in else final_pick(policy, pool)
            )
    in_time = run.finish < deadline
    finish = np.minimum(run.finish, deadline)
    return run._replace(pick=pick, drawn=drawn, hands_over=run.hands_over & in_time, finish=finish)
