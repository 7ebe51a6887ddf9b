"""How many candidates a policy draws, from which arms, and how many it has in flight."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Final, Self

import numpy as np

from runoff_replay.arrays import Ints
from runoff_replay.policies.rule import Rule

NO_LIMIT: Final = 2**30  # What is still to come, for a stage that another one can take over from.


class Schedule:
    """The part of a Policy that follows from its settings before any candidate is seen."""

    definition: Rule
    parameters: Mapping[str, Any]
    n: int
    deadline_ms: float | None
    spare: int
    max_in_flight: int | None
    arms: tuple[str, ...]
    then: Self | None

    @cached_property
    def stages(self) -> tuple[Self, ...]:
        """This policy, and each one that may take over from it."""
        if self.then is None:
            return (self,)
        return (self, *self.then.stages)

    @cached_property
    def needs_times(self) -> bool:
        """Whether only real times, and no count of tokens, can say what it picks."""
        timed_rule = any(stage.definition.needs_times for stage in self.stages)
        return timed_rule or self.deadline_ms is not None

    @cached_property
    def all_arms(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(arm for stage in self.stages for arm in stage.arms))

    @cached_property
    def draws(self) -> int:
        """The most candidates that this stage draws."""
        return min(self.n, self.definition.most)

    @cached_property
    def most_drawn(self) -> int:
        """The most candidates that the whole cascade draws."""
        return sum(stage.draws for stage in self.stages)

    @cached_property
    def pool_sizes(self) -> dict[str | None, int]:
        """How many candidates of each arm the whole cascade draws on. None is an only arm."""
        if self.then is None:
            return self.shares(self.n)
        return dict(Counter(self.shares(self.draws)) + Counter(self.then.pool_sizes))

    def shares(self, launches: int) -> dict[str | None, int]:
        """How many of this stage's first launches go to each arm."""
        shares: dict[str | None, int] = {}
        turns = len(self.arms) or 1
        for turn in range(min(launches, turns)):
            arm = self.arm_at(turn)
            shares[arm] = shares.get(arm, 0) + len(range(turn, launches, turns))
        return shares

    def arm_at(self, launch: int) -> str | None:
        return self.arms[launch % len(self.arms)] if self.arms else None

    @cached_property
    def batch(self) -> int:
        """The most candidates that this stage's rule is ever sure to need together."""
        rule = self.definition
        if rule.lacks is not None:
            tied = np.arange(self.n // 2 + 1)  # It lacks the most when two answers are level.
            lacking = rule.lacks(tied, tied, self.to_come(2 * tied), **self.parameters)
            return int(np.minimum(lacking, self.n - 2 * tied).max())
        batch = self.parameters.get(str(rule.batch), rule.batch)
        return min(int(batch or self.n), self.draws)

    @cached_property
    def opening(self) -> int:
        """How many candidates this stage launches at its start."""
        needed, lacks = self.batch, self.definition.lacks
        if lacks is not None:
            none = np.zeros(1, np.int64)
            needed = int(lacks(none, none, self.to_come(none), **self.parameters)[0])
        return min(needed + self.spare, self.cap)

    @cached_property
    def cap(self) -> int:
        return min(self.max_in_flight or self.draws, self.draws)

    @cached_property
    def fan_out(self) -> int:
        """The most candidates that any of its stages has in flight together."""
        return max(min(stage.batch + stage.spare, stage.cap) for stage in self.stages)

    def to_come(self, ended: Ints) -> Ints:
        """How many more candidates can end. Running out is no reason to keep a task from `then`."""
        return (self.n if self.then is None else NO_LIMIT) - ended


def deepest(policies: Iterable[Schedule]) -> dict[str | None, int]:
    """For each arm, the most of its candidates that any of the policies draws on."""
    depths: dict[str | None, int] = {}
    for policy in policies:
        for arm, size in policy.pool_sizes.items():
            depths[arm] = max(size, depths.get(arm, 0))
    return depths
