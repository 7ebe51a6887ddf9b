"""The most accuracy that a policy can lose to the baseline on one task, found without labels.

A vote that stops early can only lose on a close vote, and even there it is often right. So it is
replayed on made-up pools, in which the right answer is a little ahead. Against one wrong answer,
which is usually the worst case, that is worked out exactly. Against several, orders are sampled.

Without labels, or with graded ones, any other answer than the baseline's may be a loss. The worst
task is then an even split.
"""

import math
from abc import ABC, abstractmethod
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

_EVEN_SPLITS: Final = (2, 3, 4, 6)  # Among so many answers. Many pairs are tried too.
_LARGEST_N: Final = 1024  # The work grows with the square of the baseline's n.
_RIVALS: Final = (2, 3, 6)  # Wrong answers with equal votes. They are also tried all different.
_CROWD_VOTES: Final = (2, 3, 4, 5, 7)
_CELLS: Final = 1_200_000  # Pools x orders x candidates.
_FEWEST_ORDERS: Final = 48
_MOST_ORDERS: Final = 2048


class WorstLosses(ABC):
    """Against one baseline, on tasks that have `pool_size` candidates in its arm."""

    def __init__(self, baseline: Policy, pool_size: int) -> None:
        self.baseline = baseline
        self.pool_size = pool_size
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
        worst: Floats = self._on_each_pool(stops).max(axis=1)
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

    @abstractmethod
    def _pools(self) -> Iterable[Ints]:
        """Made-up pools of answers, among which is the worst."""

    @abstractmethod
    def _on_each_pool(self, stops: Flags) -> Floats:
        """[n - 1, pool]: the loss of a rule that stops so."""

    def _answers(self, stops: Flags) -> Ints:
        """[n - 1, pool, order]: what a rule that stops so answers."""
        states, answers = self._sampled_votes
        stopped, answers = stops.take(states), answers.copy()
        for draws in range(1, len(answers)):
            np.copyto(answers[draws], answers[draws - 1], where=stopped[draws - 1])
            stopped[draws] |= stopped[draws - 1]
        return answers

    @cached_property
    def _sampled_votes(self) -> tuple[Ints, Ints]:
        """[n - 1, pool, order]: the state of the vote, and the answer that is ahead."""
        n, size = self.baseline.n, self.pool_size
        pools = np.unique(np.array(list(self._pools())), axis=0)
        count = min(max(_CELLS // (len(pools) * n), _FEWEST_ORDERS), _MOST_ORDERS)
        (drawn,) = orders(np.random.default_rng(0), 1, [size], 0, count, n)
        answers = pools[:, drawn].reshape(-1, n)
        tally, rows = running_tally(np.ascontiguousarray(answers.T)), np.arange(len(answers))
        ahead = np.array([answers[rows, tally.pick(draws)] for draws in range(1, n + 1)], np.int32)
        ahead[tally.leader == 0] = NO_ANSWER
        states = tally.leader.astype(np.intp) * (n // 2 + 1) + tally.runner_up
        return states.reshape(n, len(pools), count), ahead.reshape(n, len(pools), count)


class WorstAccuracyLosses(WorstLosses):
    """Where one answer is right, and the others are wrong."""

    def _pools(self) -> Iterable[Ints]:
        return _split_pools(self.pool_size, self.baseline.n)

    def _on_each_pool(self, stops: Flags) -> Floats:
        return self._full_vote - self._accuracy(stops)

    @cached_property
    def _full_vote(self) -> Floats:
        accuracy: Floats = self._accuracy(self._stops(self.baseline))[-1]
        return accuracy

    def _accuracy(self, stops: Flags) -> Floats:
        """[n - 1, pool]: the chance of the right answer."""
        exact = _against_one_rival(stops, self.pool_size, self.baseline.n)
        return np.hstack([exact, (self._answers(stops) == 0).mean(axis=2)])


class WorstDisagreements(WorstLosses):
    """Where every answer but the baseline's counts as a loss."""

    def _pools(self) -> Iterable[Ints]:
        places = np.arange(self.pool_size)
        yield np.where(places == 0, 0, NO_ANSWER)  # The others failed, or were cut off.
        yield np.where(places < 2, 0, places)
        for answers in (*_EVEN_SPLITS, max(1, self.pool_size // 2)):
            yield places % answers

    def _on_each_pool(self, stops: Flags) -> Floats:
        full_vote = self._sampled_votes[1][-1]
        chances: Floats = (self._answers(stops) != full_vote).mean(axis=2)
        return chances


def worst_losses(task_set: TaskSet, baseline: Policy) -> WorstLosses:
    is_graded = task_set.candidates.recording.origin.quality_scale is not None
    if is_graded or task_set.labelled is Labelled.NONE:
        return WorstDisagreements(baseline, task_set.largest_n(baseline.arms))
    return WorstAccuracyLosses(baseline, task_set.largest_n(baseline.arms))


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


def _split_pools(size: int, n: int) -> Iterator[Ints]:
    """Pools of answers in which 0, the right one, has a few more votes than each of its rivals."""
    for lead in _leads(size, n):
        yield np.where(np.arange(size) < lead, 0, NO_ANSWER)  # The others failed, or were cut off.
        splits = [*_RIVALS, size]
        if lead == 1:  # A crowd of small rivals misleads only a vote that draws part of the pool.
            splits += [max(1, size // votes - 1) for votes in _CROWD_VOTES]
        for rivals in splits:
            votes = max(1, (size - lead) // (rivals + 1))
            right = min(size, votes + lead)
            # The rivals get their votes, and whatever is left over gets one vote each.
            wrong = np.arange(size - right)
            wrong = np.where(wrong < rivals * votes, wrong % rivals, wrong - rivals * (votes - 1))
            yield np.append(np.zeros(right, int), 1 + wrong)
