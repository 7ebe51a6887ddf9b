"""A trial: one policy replayed on some tasks, with its figures worked out when they are wanted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.latency import Latency, latency_of
from runoff_replay.engine.performance import Performance
from runoff_replay.engine.sweep import PoolKind, Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.trials.figures import row_of
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Split


@dataclass(frozen=True)
class Trial:
    """Costs are for a task: in dollars, or where there are no prices in tokens or calls."""

    task_set: TaskSet
    split: str
    policy: Policy
    performance: Performance
    pools: PoolKind

    @cached_property
    def row(self) -> Row:
        return row_of(self.task_set, self.split, self.policy, self.performance, self.pools)

    @cached_property
    def tasks(self) -> int:
        return int(np.count_nonzero(self.performance.counted))

    @property
    def picked(self) -> float:
        """The tasks on which it did not abstain."""
        return float(self.performance.picked @ self.performance.counted)

    @property
    def errors(self) -> float:
        """Its wrong picks. One that holds no answer is wrong too, since it is handed out."""
        return max(0, self.picked - self.correct)

    @property
    def correct(self) -> float:
        return float(self.performance.correct @ self.performance.counted)

    @property
    def accuracy(self) -> float:
        return round(self.correct / self.tasks, 9)

    @property
    def latency(self) -> Latency:
        return latency_of(self.task_set, self.policy, self.performance)

    @property
    def units(self) -> int:
        """How many of a performance's whole units of cost make a dollar, a token or a call."""
        tariff = self.task_set.candidates.tariff
        return int(10**tariff.scale) if tariff else 1

    @cached_property
    def known_cost(self) -> Fraction:
        return Fraction(self.performance.spent["known"], self.tasks * self.units)

    @property
    def upper_cost(self) -> Fraction | None:
        """With each unknown call at its ceiling. None if some call has no ceiling."""
        spent = self.performance.spent
        if spent["unbounded"]:
            return None
        return Fraction(spent["known"] + spent["slack"], self.tasks * self.units)


def trials(
    task_set: TaskSet, split: Split, policies: Sequence[Policy], sweep: Sweep
) -> Iterator[Trial]:
    """Those of the policies that can be judged on at least one task."""
    for policy, performance in zip(policies, sweep.performances(task_set, policies), strict=True):
        trial = Trial(task_set, split.value, policy, performance, sweep.pools)
        if trial.tasks:
            yield trial


def trial_of_each(
    task_set: TaskSet, split: Split, policies: Iterable[Policy], sweep: Sweep
) -> dict[Policy, Trial]:
    """Raises InputError for a policy that cannot be judged on any of the tasks."""
    wanted = list(dict.fromkeys(policies))
    tried = {trial.policy: trial for trial in trials(task_set, split, wanted, sweep)}
    for policy in wanted:
        if policy not in tried:
            raise InputError(f"{task_set.name}: no {split} task has the times that {policy} needs.")
    return tried
