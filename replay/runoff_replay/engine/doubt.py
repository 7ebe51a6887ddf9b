"""Whether a policy's answer could have been another, had the unknown candidates been known."""

import numpy as np

from runoff_replay.arrays import Flags, Ints
from runoff_replay.engine.block import Block
from runoff_replay.engine.cascades import Played
from runoff_replay.engine.running_tally import running_tally
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN


def in_doubt(block: Block, policy: Policy, played: Played) -> Flags:
    """For each row. A policy that drew an unknown candidate is in doubt, unless it won a vote."""
    doubt = np.zeros(len(played.cell), bool)
    for stage, drawn in played.launches:
        if (unknown := block.unknown[stage.score]).any():
            cells = stage.queue.cells
            doubt |= (unknown.take(cells) & (np.arange(cells.shape[1]) < drawn[:, None])).any(
                axis=1
            )
    rows = np.flatnonzero(doubt & (played.cell != ABSTAIN))
    if policy.counts_votes_in_order and rows.size:
        ((stage, _),) = played.launches
        cells, answers = stage.queue.cells[rows, : policy.draws].T, block.known[None].answer
        picked = answers.take(played.cell[rows])
        unknown = block.unknown[None].take(cells)
        doubt[rows] = ~_wins_anyway(policy, answers.take(cells), unknown, picked)
    return doubt


def _wins_anyway(policy: Policy, answers: Ints, unknown: Flags, picked: Ints) -> Flags:
    """Whether it would, had every unknown candidate voted for its strongest rival at the time.

    `answers` and `unknown` are [position, row].
    """
    tally = running_tally(answers)
    votes = (answers == picked).cumsum(axis=0)
    rival = np.where(votes == tally.leader, tally.runner_up, tally.leader) + unknown.cumsum(axis=0)
    stops = np.zeros(votes.shape, bool)
    if (lacks := policy.definition.lacks) is not None:
        to_come = policy.to_come(np.arange(1, len(votes) + 1))[:, None]
        leader, runner_up = np.maximum(votes, rival), np.minimum(votes, rival)
        stops = lacks(leader, runner_up, to_come, **policy.parameters) <= 0
    stops[-1] = True
    wins: Flags = (votes > rival)[stops.argmax(axis=0), np.arange(len(picked))]
    return wins
