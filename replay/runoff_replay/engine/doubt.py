"""Whether a policy's answer could have been another, had the unknown candidates been known."""

from typing import Final

import numpy as np

from runoff_replay.arrays import Flags, Ints
from runoff_replay.engine.block import Block
from runoff_replay.engine.cascades import Played
from runoff_replay.engine.queues import Queue
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN

_WIDTHS: Final = (16, 64, 256)  # Most votes stop early, so few rows are followed to their ends.


def in_doubt(block: Block, policy: Policy, played: Played) -> Flags:
    """For each row. A policy that drew an unknown candidate is in doubt, unless it won a vote."""
    doubt = np.zeros(len(played.cell), bool)
    for stage, drawn in played.launches:
        if block.unknown[stage.score].any():
            doubt |= stage.queue.first_unknown < drawn
    if not policy.counts_votes_in_order:
        return doubt
    ((stage, _),) = played.launches
    rows = np.flatnonzero(doubt & (played.cell != ABSTAIN))
    for width in (*(width for width in _WIDTHS if width < policy.draws), policy.draws):
        if rows.size:
            picked = block.known[None].answer.take(played.cell[rows])
            has_stopped, wins = _at_worst(block, policy, stage.queue, rows, picked, width)
            doubt[rows[has_stopped & wins]] = False
            rows = rows[~has_stopped]
    return doubt


def _at_worst(
    block: Block, policy: Policy, queue: Queue, rows: Ints, picked: Ints, width: int
) -> tuple[Flags, Flags]:
    """Whether the vote stops within `width` draws, and with the answer that was `picked`.

    Every unknown candidate is taken to have voted for that answer's strongest rival at the time.
    """
    cells, leader, runner_up = (
        by_position[:width].take(rows, axis=1)
        for by_position in (queue.by_position, queue.tally.leader, queue.tally.runner_up)
    )
    votes = (block.known[None].answer.take(cells) == picked).cumsum(axis=0, dtype=np.int32)
    lost = block.unknown[None].take(cells).cumsum(axis=0, dtype=np.int32)
    rival = np.where(votes == leader, runner_up, leader) + lost
    stops = np.zeros(votes.shape, bool)
    if (lacks := policy.definition.lacks) is not None:
        to_come = policy.to_come(np.arange(1, width + 1))[:, None]
        leader, runner_up = np.maximum(votes, rival), np.minimum(votes, rival)
        stops = lacks(leader, runner_up, to_come, **policy.parameters) <= 0
    stops[-1] |= width == policy.draws
    first_stop = stops.argmax(axis=0), np.arange(len(rows))
    return stops[first_stop], (votes > rival)[first_stop]
