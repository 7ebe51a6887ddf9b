"""Which policies are worth a trial: on one arm, in rotation, as cascades and against the clock."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Final, TypeAlias

import numpy as np

from runoff_replay.data.scores import TopScore, top_score
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.goal import Goal
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import NO_ANSWER
from runoff_replay.policies.rule import MAX_N
from runoff_replay.policies.rules.best_of import FIRST, PROXY
from runoff_replay.policies.rules.stopping import FIRST_PASSING, LEAD_VOTE
from runoff_replay.trials.lineup import plain_policies, supported_rules

Arms: TypeAlias = tuple[str, ...]

_SPARES: Final = (0, 1, 2, 4, 8, 16)
_MOST_PAIRED_ARMS: Final = 12
_MOST_IN_ROTATION: Final = 4
_OPENING_VOTES: Final = ((2, 2), (3, 3), (4, 4), (6, 6), (8, 4), (16, 6))  # n, and the margin.


@dataclass(frozen=True)
class Contenders:
    """Each method gives its policies simplest first, since that order breaks ties.

    `whole` says how many candidates there are. Thresholds come from the scores in `ordering`.
    """

    whole: TaskSet
    ordering: TaskSet
    scores: Sequence[str]
    goal: Goal

    @cached_property
    def top_scores(self) -> dict[str, TopScore]:
        candidates, given = self.whole.candidates, self.goal.score_max
        tops = {name: top_score(candidates, name, given) for name in self.scores}
        return {name: top for name, top in tops.items() if top is not None}

    @property
    def each_arm(self) -> list[Arms]:
        return [(arm,) for arm in self.whole.arms] or [()]

    def largest_n(self, arms: Arms) -> int:
        return max(1, min(self.whole.largest_n(arms), self.goal.max_n or MAX_N))

    def plain(self, arms: Arms, n: int | None = None) -> list[Policy]:
        """The rules with nothing to tune, at the largest n. If none applies, a single answer."""
        n = n or self.largest_n(arms)
        policies = [p for p in plain_policies(self.whole, self.scores, n) if not p.follows(FIRST)]
        if n == 1 or not policies:
            policies = [Policy(FIRST, 1)]
        return [asking_together(replace(one, arms=arms), self.goal.choices) for one in policies]

    def every_rule(self, arms: Arms, *, coarse: bool) -> Iterator[Policy]:
        """Each rule with each of its settings, at each n, or at each doubling if `coarse`."""
        if len(arms) < 2:
            yield Policy(FIRST, 1, arms=arms)
        abstaining = self.goal.max_error_rate is not None  # Otherwise abstaining gains nothing.
        largest = self.largest_n(arms)
        sizes = doublings(largest) if coarse else budgets(largest)
        stopping = [
            Policy(PROXY, 1, score=name, stop_at=top.value, arms=arms)
            for name, top in self.top_scores.items()
        ]
        rules = families(self.ordering, self.scores, arms=arms, abstaining=abstaining)
        for family in [*stopping, *rules]:
            # A lead of one vote is a single answer that is drawn again if it is missing.
            if family.follows(FIRST) or (family.margin == 1 and not self._lacks_answers(arms)):
                continue
            fewest = max(family.fewest_useful, len(arms))
            yield from (family.with_n(n) for n in sizes if n >= fewest)
        # Where nothing may be lost, a vote can still stop once it is decided.
        if not self.goal.tolerance and self.whole.candidates.has_answers and largest > 2:
            yield Policy(LEAD_VOTE, largest, margin=largest // 2 + 1, arms=arms)

    def rotations(self, best_first: Sequence[str]) -> Iterator[Policy]:
        """Over the most accurate arms: the best two, the best three, and so on."""
        for count in range(2, min(len(best_first), _MOST_IN_ROTATION) + 1):
            arms = tuple(best_first[:count])
            yield from self.plain(arms, min(count, self.largest_n(arms)))
            yield from self.every_rule(arms, coarse=True)

    def openings(self, cheapest_first: Sequence[str]) -> Iterator[Policy]:
        """First stages of a cascade: each answers only if its candidates agree or score well."""
        arms = cheapest_first[:_MOST_PAIRED_ARMS]
        if self.whole.candidates.has_answers:
            for arm in arms:
                for n, margin in _OPENING_VOTES:
                    yield Policy(LEAD_VOTE, n, margin=margin, arms=(arm,))
            for pair in combinations(arms, 2):
                yield Policy(LEAD_VOTE, 2, margin=2, arms=pair)
                yield Policy(LEAD_VOTE, 4, margin=4, arms=pair)
            for triple in combinations(arms[:5], 3):
                yield Policy(LEAD_VOTE, 3, margin=3, arms=triple)
        for arm in arms:
            for family in families(self.ordering, self.scores, arms=(arm,)):
                if family.follows(FIRST_PASSING):
                    yield from (family.with_n(n) for n in (1, 2, 4))

    def cascade(self, opening: Policy, endings: Iterable[Policy]) -> Iterator[Policy]:
        """The opening with each ending that the recorded candidates and the limit on n allow."""
        for ending in endings:
            policy = replace(opening, then=ending)
            if policy.most_drawn <= (self.goal.max_n or MAX_N) and self.whole.supports(policy):
                yield policy

    def races(self, arms: Arms) -> Iterator[Policy]:
        """The rules that pick by who ends first, if the source has times."""
        sizes = doublings(self.largest_n(arms))
        for family in families(self.ordering, self.scores, arms=arms, timed=True):
            if family.needs_times:
                yield from (family.with_n(n) for n in sizes if n >= family.fewest_useful)

    def hurried(self, finalists: Iterable[Policy], each_arm: Iterable[Arms]) -> Iterator[Policy]:
        """By each deadline: the finalists with spare candidates, and the plain rules."""
        policies = []
        for policy in finalists:
            spares = _SPARES if policy.definition.stops_early else _SPARES[:1]
            policies += [replace(policy, spare=spare) for spare in spares if spare < policy.n]
        for arms in each_arm:
            for n in doublings(self.largest_n(arms)):
                policies += self.plain(arms, n)
            policies += self.races(arms)
        for deadline_ms in self.goal.deadlines:
            yield from (replace(policy, deadline_ms=deadline_ms) for policy in policies)

    def _lacks_answers(self, arms: Arms) -> bool:
        answers = self.ordering.candidates.draws(None).pool.answer
        return bool((answers[self.ordering.only_arms(arms).holds()] == NO_ANSWER).any())


def asking_together(policy: Policy, choices: int) -> Policy:
    """The policy with so many choices to a request, in each stage that can use more than one."""
    if choices == 1:
        return policy
    together = min(policy.batch + policy.spare, policy.cap)
    most = min(choices, max(policy.shares(together).values()))
    return replace(policy, choices=most, then=policy.then and asking_together(policy.then, choices))


def families(
    task_set: TaskSet,
    scores: Sequence[str],
    arms: Sequence[str] = (),
    *,
    abstaining: bool = False,
    timed: bool = False,
) -> list[Policy]:
    """Each built-in rule that the data supports, on each score, at each point of its grid, at n=1.

    Rules whose only gain is to abstain, or to save time, come only if they are asked for.
    """
    held, seen = task_set.only_arms(arms).holds(), {}
    for name in scores:
        values = task_set.candidates.draws(name).pool.score[held]
        seen[name] = values[~np.isnan(values)]
    return [
        Policy(rule, 1, score=score, arms=arms, parameters=parameters)
        for rule, score in supported_rules(task_set, scores)
        if (abstaining or not rule.abstains) and (timed or not rule.needs_times)
        for parameters in rule.grid(None if score is None else seen[score])
    ]


def budgets(max_n: int) -> list[int]:
    """Every n up to 8, then four to each doubling, and the largest."""
    steps = {quarter << power for power in range(max_n.bit_length()) for quarter in range(4, 8)}
    return sorted(n for n in {1, 2, 3, *steps, max_n} if n <= max_n)


def doublings(max_n: int) -> list[int]:
    """1, 2, 3, 4, 8, 16 and so on, and the largest."""
    steps = {2**power for power in range(max_n.bit_length())}
    return sorted(n for n in {3, *steps, max_n} if n <= max_n)
