"""The most accuracy that a policy can lose to the baseline on one task, found without labels.

A vote that stops early can only lose on a close vote, and even there it is often right. So it is
replayed on made-up pools, in which the right answer is a little ahead. Against one wrong answer,
which is usually the worst case, that is worked out exactly. Against several, orders are sampled.

Without labels, or with graded ones, any other answer than the baseline's may be a loss. The worst
task is then a tie, or a lead of one vote where the baseline draws the whole pool.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Final

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.labels import Labelled
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.orders import orders
from runoff_replay.engine.running_tally import running_tally
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import NO_ANSWER
from runoff_replay.policies.rules.best_of import FIRST, PROXY
from runoff_replay.policies.rules.votes import VOTE

_LARGEST_N: Final = 1024  # The work grows with the square of the baseline's n.
_RIVALS: Final = (2, 3, 6)  # Wrong answers with equal votes. They are also tried all different.
_LEVEL_RIVALS: Final = (1, 2, 3, 5)  # The same, where every other answer is a loss.
_CROWD_VOTES: Final = (2, 3, 4, 5, 7)
_CELLS: Final = 1_200_000  # Pools x orders x candidates.
_FEWEST_ORDERS: Final = 48
_MOST_ORDERS: Final = 2048


class WorstLosses:
    """Against one baseline, on tasks that have `pool_size` candidates in its arm.

    With `of_agreement`, every answer but the baseline's is a loss. Otherwise one answer is right.
    """

    def __init__(self, baseline: Policy, pool_size: int, *, of_agreement: bool = False) -> None:
        self.baseline = baseline
        self.pool_size = pool_size
        self.of_agreement = of_agreement
        self._by_n: dict[tuple[object, ...], Floats] = {}

    def of(self, policy: Policy) -> float:
        """From 0 to 1. It is 1 wherever no smaller bound is known."""
        baseline = self.baseline
        if policy == baseline:
            return 0
        draws_in_order = not (policy.then or policy.spare or policy.needs_times)
        if policy.arms != baseline.arms or policy.n > baseline.n or not draws_in_order:
            return 1
        # A contender stops only at the top score, after which no candidate could win.
        if baseline.follows(PROXY) and policy.follows(PROXY) and policy.score == baseline.score:
            return 1 - policy.n / baseline.n  # The chance that the best one is not drawn.
        counts_votes = policy.follows(FIRST) or policy.definition.counts_votes
        if not baseline.follows(VOTE) or baseline.n > _LARGEST_N or not counts_votes:
            return 1
        family = policy.name, *policy.parameters.values()
        if family not in self._by_n:
            self._by_n[family] = self._losses(policy)
        return float(self._by_n[family][policy.draws - 1])

    def _losses(self, policy: Policy) -> Floats:
        """The worst loss of the policy's rule at each n, from 1 to the baseline's."""
        stops = self._stops(policy)
        worst: Floats = (self._full_vote - self._chances(stops)).max(axis=1)
        worst = worst.clip(1 / _MOST_ORDERS, 1)  # A loss that was never sampled may still exist.
        if not stops[: self.baseline.n // 2 + 1].any():  # It only stops with a majority of all n.
            worst[-1] = 0
        return worst

    def _stops(self, policy: Policy) -> Flags:
        """[the leader's votes, the runner-up's]: whether the policy's rule stops there."""
        n, lacks = self.baseline.n, policy.definition.lacks
        leader, runner_up = np.indices((n + 1, n // 2 + 1))
        if lacks is None:
            return np.zeros_like(leader, bool)
        # Stopping because nobody can catch the leader changes no pick, so that is left out.
        return lacks(leader, runner_up, np.full_like(leader, 2 * n), **policy.parameters) <= 0

    @cached_property
    def _full_vote(self) -> Floats:
        chances: Floats = self._chances(self._stops(self.baseline))[-1]
        return chances

    def _chances(self, stops: Flags) -> Floats:
        """[n - 1, pool]: the chance that a rule that stops so gives the answer that is wanted."""
        states, leads = self._sampled_votes
        stopped, gives = stops.take(states), leads.copy()
        for draws in range(1, len(gives)):
            before = stopped[draws - 1]
            gives[draws] = (gives[draws - 1] & before) | (gives[draws] & ~before)
            stopped[draws] |= before
        exact = _against_one_rival(stops, self.pool_size, self.baseline.n)
        return np.hstack([exact, gives.mean(axis=2)])

    @cached_property
    def _sampled_votes(self) -> tuple[Ints, Flags]:
        """[n - 1, pool, order]: the state of the vote, and whether the wanted answer leads it."""
        n, size = self.baseline.n, self.pool_size
        made_up = _split_pools(size, _leads(size, n), _RIVALS)
        if self.of_agreement:
            made_up = _split_pools(size, (0, 1), _LEVEL_RIVALS)
        pools = np.unique(np.array(list(made_up)), axis=0)
        count = min(max(_CELLS // (len(pools) * n), _FEWEST_ORDERS), _MOST_ORDERS)
        (drawn,) = orders(np.random.default_rng(0), 1, [size], 0, count, n)
        answers = pools[:, drawn].reshape(-1, n)
        tally, rows = running_tally(np.ascontiguousarray(answers.T)), np.arange(len(answers))
        ahead = np.array([answers[rows, tally.pick(draws)] for draws in range(1, n + 1)], np.int32)
        ahead[tally.leader == 0] = NO_ANSWER
        leads = ahead == (ahead[-1] if self.of_agreement else 0)
        states = tally.leader.astype(np.intp) * (n // 2 + 1) + tally.runner_up
        return states.reshape(n, len(pools), count), leads.reshape(n, len(pools), count)


def worst_losses(task_set: TaskSet, baseline: Policy) -> WorstLosses:
    is_graded = task_set.candidates.recording.origin.quality_scale is not None
    of_agreement = is_graded or task_set.labelled is Labelled.NONE
    return WorstLosses(baseline, task_set.largest_n(baseline.arms), of_agreement=of_agreement)


def _leads(size: int, n: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, up to a lead that a vote of n is sure to find."""
    widest = min(size, math.ceil(2 * size / math.sqrt(n)))
    steps = {half << power for power in range(widest.bit_length()) for half in (2, 3)}
    return sorted(lead for lead in {1, *steps} if lead <= widest)


def _against_one_rival(stops: Flags, size: int, n: int) -> Floats:
    """[n - 1, lead]: the chance of the right answer. An odd candidate out has no answer."""
    leads = np.array(_leads(size, n))[:, None]
    wrong = (size - leads) // 2
    right = wrong + leads
    going = np.ones((len(leads), 1))  # [lead, right votes so far]: the chance of not stopping yet.
    won = np.zeros(len(leads))
    by_votes = np.zeros((n + 1, len(leads)))
    for votes in range(1, n + 1):
        ours = np.arange(votes + 1)
        theirs = votes - ours
        left = right + wrong - (votes - 1)
        gains = going * (right - ours[:-1]) / np.maximum(left, 1)
        before, going = going, np.zeros((len(leads), votes + 1))
        going[:, 1:] = gains
        going[:, :-1] += before - gains
        ahead = (np.sign(ours - theirs) + 1) / 2  # Half of all ties go to the right answer.
        by_votes[votes] = won + going @ ahead
        stopping = stops[np.maximum(ours, theirs), np.minimum(ours, theirs)]
        won += going @ (ahead * stopping)
        going *= ~stopping
    blank_drawn = np.arange(1, n + 1)[:, None] / size * (size - right - wrong).T
    accuracy: Floats = blank_drawn * by_votes[:-1] + (1 - blank_drawn) * by_votes[1:]
    return accuracy


def _split_pools(size: int, leads: Iterable[int], rival_counts: Iterable[int]) -> Iterator[Ints]:
    """Pools of answers in which 0, the right one, has a few more votes than each of its rivals."""
    for lead in leads:
        yield np.where(np.arange(size) < lead, 0, NO_ANSWER)  # The others failed, or were cut off.
        splits = [*rival_counts, size]
        # A crowd of small rivals misleads only a vote that draws part of the pool.
        if lead in (1, 2):
            splits += [max(1, size // votes - 1) for votes in _CROWD_VOTES]
        for rivals in splits:
            votes = max(1, (size - lead) // (rivals + 1))
            right = min(size, votes + lead)
            # The rivals get their votes, and whatever is left over gets one vote each.
            wrong = np.arange(size - right)
            wrong = np.where(wrong < rivals * votes, wrong % rivals, wrong - rivals * (votes - 1))
            yield np.append(np.zeros(right, int), 1 + wrong)
