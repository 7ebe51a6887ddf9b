"""Many policies over many tasks: cut the tasks into blocks, and put the performances together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from runoff_replay.arrays import Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.as_ran import as_ran
from runoff_replay.engine.block import Shuffle, block_of
from runoff_replay.engine.orders import ROWS_WANTED, order_count
from runoff_replay.engine.performance import BY_TASK, NOT_PLAYED, Performance, evaluate
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.schedule import deepest
from runoff_traces.base.errors import InputError
from runoff_traces.base.workers import map_on

PoolKind: TypeAlias = Literal["prefix", "all"]

_BLOCK_CELLS: Final = 1 << 21  # Tasks x orders x candidates of the largest arm.
_BLOCK_ROWS: Final = 1 << 15  # Tasks x orders.
_OUTCOMES_AT_ONCE: Final = 1 << 21  # Tasks x policies.


class _Part(NamedTuple):
    """The tasks and the shape of a block, which is only built when its turn comes."""

    members: Ints
    widths: Mapping[str | None, int]
    shuffle: Shuffle | None


@dataclass(frozen=True, slots=True)
class Sweep:
    """How to replay.

    Attributes:
        pools: `prefix` takes each arm's first candidates, and `all` the mean over all pools.
        seed: For the orders that are sampled over all pools.
        executor: Where blocks are worked on. It never changes a result.
        timed: Whether to work out latencies, and over all pools the picks in the recorded order.
        paired: Whether to keep the pick in every order, by which two policies can be paired.
        rows_wanted: About how many orders to sample, over all tasks together.
    """

    pools: PoolKind = "prefix"
    seed: int = 0
    executor: Executor | None = None
    _: KW_ONLY
    timed: bool = True
    paired: bool = False
    rows_wanted: int = ROWS_WANTED

    def __post_init__(self) -> None:
        if self.pools not in ("prefix", "all"):
            raise InputError(f"`pools` must be prefix or all, not {self.pools!r}.")
        if type(self.seed) is not int or not 0 <= self.seed < 2**63:
            raise InputError(
                f"`seed` must be a whole number from 0 to 2^63 - 1, not {self.seed!r}."
            )

    def performances(self, task_set: TaskSet, policies: Sequence[Policy]) -> Iterator[Performance]:
        """A performance for each policy, in their order. Pass them through `TaskSet.fit` first.

        Raises InputError if some task has too few candidates for one of them.
        """
        if self.pools == "all":
            task_set.require_whole_pools()
        if not task_set.ran_live:
            yield from self._simulated(task_set, policies)
            return
        own = {policy for policy in policies if task_set.was_run_by(policy)}
        others = self._simulated(task_set, [policy for policy in policies if policy not in own])
        for policy in policies:
            yield as_ran(task_set, policy) if policy in own else next(others)

    def _simulated(self, task_set: TaskSet, policies: Sequence[Policy]) -> Iterator[Performance]:
        if not policies:
            return
        depths = deepest(policies)
        for arm, depth in depths.items():
            task_set.require(depth, arm)
        parts = list(self._parts(task_set, depths))
        place = np.concatenate([part.members for part in parts]).argsort()
        step = max(1, _OUTCOMES_AT_ONCE // len(task_set))
        for start in range(0, len(policies), step):
            yield from self._of_some(task_set, policies[start : start + step], parts, place)

    def _of_some(
        self, task_set: TaskSet, policies: Sequence[Policy], parts: list[_Part], place: Ints
    ) -> Iterator[Performance]:
        blocks = (
            block_of(replace(task_set, tasks=task_set.tasks[members]), widths, policies, shuffle)
            for members, widths, shuffle in parts
        )
        timed = self.timed and self.pools == "prefix"
        work = partial(evaluate, policies=policies, timed=timed, paired=self.paired)
        results = zip(*map_on(work, blocks, self.executor), strict=True)
        joined = (_joined(performances, place) for performances in results)
        if self.pools == "prefix" or not self.timed:
            yield from joined
            return
        in_order = replace(self, pools="prefix", paired=False).performances(task_set, policies)
        for over_all, recorded in zip(joined, in_order, strict=True):
            yield over_all._replace(
                pick=recorded.pick, latency_ms=recorded.latency_ms, path_tokens=recorded.path_tokens
            )

    def _parts(self, task_set: TaskSet, depths: Mapping[str | None, int]) -> Iterator[_Part]:
        """Over all pools, a part has tasks of the same sizes, so that a huge one pads no other."""
        if self.pools == "prefix":
            for members in _in_blocks(np.arange(len(task_set)), max(depths.values()), 1):
                yield _Part(members, depths, None)
            return
        every_size = np.stack([task_set.sizes_of(arm) for arm in task_set.arms or (None,)], axis=1)
        by_size = np.lexsort(every_size.T)
        changes = np.flatnonzero(np.diff(every_size[by_size], axis=0).any(axis=1)) + 1
        own_sizes = {arm: task_set.sizes_of(arm) for arm in depths}
        for alike in np.split(by_size, changes):
            sizes = tuple(every_size[alike[0]].tolist())
            widths = {arm: int(own_sizes[arm][alike[0]]) for arm in depths}
            orders = order_count(len(task_set), sizes, self.rows_wanted)
            for members in _in_blocks(alike, max(sizes), orders):
                yield _Part(members, widths, Shuffle(orders, sizes, (self.seed, int(members[0]))))


def _in_blocks(tasks: Ints, width: int, orders: int) -> Iterator[Ints]:
    step = max(1, min(_BLOCK_CELLS // width, _BLOCK_ROWS) // orders)
    for start in range(0, len(tasks), step):
        yield tasks[start : start + step]


def _joined(parts: Sequence[Performance], place: Ints) -> Performance:
    spent: dict[str, Fraction] = defaultdict(Fraction)
    for part in parts:
        for name, amount in part.spent.items():
            spent[name] += amount

    def joined(arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(list(arrays))[place]

    by_task = {name: joined(getattr(part, name) for part in parts) for name in BY_TASK}
    at_risk = {key: np.concatenate([p.at_risk[key] for p in parts]) for key in parts[0].at_risk}
    picks = None
    if each := [part.picks for part in parts if part.picks is not None]:
        orders = max(some.shape[1] for some in each)
        picks = joined(
            np.pad(some, [(0, 0), (0, orders - some.shape[1])], constant_values=NOT_PLAYED)
            for some in each
        )
    return Performance(**by_task, spent=spent, at_risk=at_risk, picks=picks)
