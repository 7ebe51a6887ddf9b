"""The leader of a weighted vote at each of several n, from one pass along the candidates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.engine.running_tally import cells_by_answer
from runoff_replay.policies.pool import ABSTAIN, NO_ANSWER
from runoff_replay.policies.rules import ROUNDING, softmax_weights


class Ballots(NamedTuple):
    """What every weighted vote on one queue shares."""

    cells: Ints  # [position, row], as `cells_by_answer` gives them.
    score: Floats  # [position, row]. It is -inf for a candidate without an answer.
    first: Ints  # [answer, row]: the first position with that answer, or one past the last.


def ballots_of(answer: Ints, score: Floats) -> Ballots:
    """Both arrays are [position, row]."""
    width, rows = answer.shape
    cells, answers = cells_by_answer(answer)
    first = np.full(answers * rows, width, np.int32)
    for position in reversed(range(width)):
        first[cells[position]] = position
    score = np.where(answer == NO_ANSWER, -np.inf, score)
    return Ballots(cells, score, first.reshape(answers, rows)[1:])


def heaviest(ballots: Ballots, sizes: Sequence[int], temperature: float | None) -> Iterator[Ints]:
    """The picks at each n, smallest first. Without a temperature, a score is its own weight."""
    cells, score, first = ballots
    answers, rows = first.shape
    weight, top, added = np.zeros(first.shape), np.full(rows, -np.inf), 0
    for n in sizes:
        weights = score[added:n]
        if temperature is not None:
            earlier_top, top = top, np.maximum(top, weights.max(axis=0))
            weight *= softmax_weights(earlier_top, top, temperature)
            weights = softmax_weights(weights, top, temperature)
        sums = np.bincount(cells[added:n].ravel(), weights.ravel(), (answers + 1) * rows)
        weight += sums.reshape(-1, rows)[1:]
        leading = weight >= weight.max(axis=0) * (1 - ROUNDING)
        pick = np.where(leading, first, n).min(axis=0)
        yield np.where(pick < n, pick, ABSTAIN).astype(np.int64)
        added = n
