"""What each policy comes to on the tasks of a block. This is where picks meet labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.costs import Spend
from runoff_replay.engine import closed_forms
from runoff_replay.engine.block import Block, barely_late
from runoff_replay.engine.cascades import Played, Player
from runoff_replay.engine.doubt import in_doubt
from runoff_replay.engine.shortcuts import follows_the_clock
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN

# In `Performance.picks`, beside launches and ABSTAIN.
IN_DOUBT: Final = -2  # It depends on a candidate that is unknown.
NOT_PLAYED: Final = -3  # The task has fewer orders than others.

_OF_PICKS: Final = ("picked", "answered", "correct", "unlabelled")


class Performance(NamedTuple):
    """A policy on some tasks. Arrays are [task], with means over its pools."""

    counted: Flags  # False where the policy needs times that are unknown: ignore the rest.
    picked: Floats  # It did not abstain.
    answered: Floats  # Its pick has an answer.
    correct: Floats  # The quality of its pick, from 0 to 1. What is unknown adds nothing.
    unknown: Floats  # Its pick has no label, or it has none after a call that was lost.
    available: Floats  # The best known quality among the candidates that it may draw.
    drawn: Floats
    handed_over: Floats  # [task, stage after the first]: that stage was reached.
    lag_sensitive: Flags
    pick: Ints  # The launch picked in the recorded order, among all of the task's candidates.
    latency_ms: Floats  # In the recorded order too. NaN if unknown.
    path_tokens: Floats  # Where the source has no times: output tokens on the longest path.
    relative_cost: Floats  # For paired intervals only. Amounts come from `spent`.
    spent: dict[str, Fraction]  # Exact totals over the counted tasks, by Spend's measures.
    at_risk: dict[str | None, Floats]  # The slack that it pays for, by candidate that has any.
    picks: Ints | None = None  # [task, order]: as `pick`, in every order. Only if `paired`.


BY_TASK: Final = Performance._fields[: Performance._fields.index("spent")]  # Those that are arrays.


class _Sums(NamedTuple):
    """Arrays are [task]. The last three are summed over `pools` pools, and stay whole numbers."""

    picked: Floats
    answered: Floats
    correct: Floats
    handed_over: Floats
    unlabelled: Floats
    lag_sensitive: Flags
    pools: int
    drawn: Ints
    spent: Spend
    paid: dict[str | None, Ints]  # [task, column], for the parts of the spend that have slack.


def evaluate(
    block: Block, policies: Sequence[Policy], *, timed: bool, paired: bool = False
) -> list[Performance]:
    """Picks and latencies are given only for the recorded order, and latencies only if `timed`."""
    summariser = _Summariser(block)
    exact = dict(_exactly(block, [one for one in policies if block.shuffle and _is_best_of_n(one)]))
    performances = {
        policy: summariser.performance(policy, sums, None)
        for policy, sums in exact.items()
        if _pays_for_n(policy)
    }
    others = [policy for policy in policies if paired or policy not in performances]
    for policy, played in Player(block, others, timed=timed).play():
        if policy not in performances:
            sums = _summed(block, played)
            if policy in exact:
                sums = sums._replace(**{name: getattr(exact[policy], name) for name in _OF_PICKS})
            recorded = None if block.shuffle else played
            performances[policy] = summariser.performance(policy, sums, recorded)
        if paired:
            picks = np.where(in_doubt(block, policy, played), IN_DOUBT, _launches(block, played))
            picks = picks.astype(np.int32).reshape(len(block.quality), -1)
            performances[policy] = performances[policy]._replace(picks=picks)
    return [performances[policy] for policy in policies]


def _launches(block: Block, played: Played) -> Ints:
    return np.where(played.cell == ABSTAIN, ABSTAIN, block.launch.take(played.cell))


def _summed(block: Block, played: Played) -> _Sums:
    tasks = len(block.quality)
    pools = len(played.cell) // tasks

    def by_task(values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(values.reshape(tasks, pools).sum(axis=1))

    picked = played.cell != ABSTAIN
    quality = np.where(picked, block.quality.take(played.cell), 0)
    sensitive = np.zeros(tasks, bool)
    if played.lag_sensitive is not None:
        sensitive = by_task(played.lag_sensitive) > 0
    paid: dict[str | None, Ints] = {}
    for charges, drawn in played.launches:
        cells = charges.queue.cells
        for part in {None, charges.score}:
            if "slack" in block.spend[part]:
                launched = cells[np.arange(cells.shape[1]) < drawn[:, None]]
                times = np.bincount(launched, minlength=block.quality.size)
                paid[part] = paid.get(part, 0) + times.reshape(tasks, -1)
    reached = np.stack([by_task(drawn > 0) for _, drawn in played.launches], axis=1)
    return _Sums(
        picked=by_task(picked) / pools,
        answered=by_task(block.is_answer.take(played.cell) & picked) / pools,
        handed_over=reached[:, 1:] / pools,
        correct=by_task(np.fmax(quality, 0)) / pools,
        unlabelled=by_task(np.isnan(quality)) / pools,
        lag_sensitive=sensitive,
        pools=pools,
        drawn=by_task(reduce(np.add, (drawn for _, drawn in played.launches))),
        spent={name: by_task(amounts) for name, amounts in played.spent.items()},
        paid=paid,
    )


def _is_best_of_n(policy: Policy) -> bool:
    """Whether its picks over all pools have a closed form."""
    all_at_once = policy.max_in_flight is None and _pays_for_n(policy)
    one_pool = len(policy.arms) < 2 and policy.then is None
    in_order = not policy.spare or not policy.definition.stops_early
    is_untimed = policy.deadline_ms is None and in_order
    keeps_highest = policy.definition.keeps_highest or policy.stop_at is not None
    return keeps_highest and one_pool and (all_at_once or is_untimed)


def _pays_for_n(policy: Policy) -> bool:
    """Whether its cost has one too."""
    return policy.choices == 1 and not policy.definition.stops_early


def _exactly(block: Block, policies: Sequence[Policy]) -> Iterator[tuple[Policy, _Sums]]:
    """Best of n over all pools. `first` is the best of one, whatever its score."""
    families: dict[tuple[Any, ...], list[Policy]] = {}
    for policy in policies:
        key = (policy.arm_at(0), policy.score, policy.threshold, policy.stop_at, policy.deadline_ms)
        families.setdefault(key, []).append(policy)

    for (arm, score, threshold, stop_at, deadline_ms), family in families.items():
        known, columns = block.known[score], block.columns[arm]
        own, m = (slice(None), columns.all), columns.size
        running = known.eligible[own] if threshold is None else known.score[own] >= threshold
        sensitive = np.zeros(len(running), bool)
        if deadline_ms is not None:
            overdue = known.length_together[own] - deadline_ms
            sensitive |= (barely_late(overdue, block.lag_ms, m) & running).any(axis=1)
            running = running & (overdue <= 0)
        merit = np.where(running, np.nan_to_num(known.score[own]), -np.inf)
        if stop_at is not None:  # The first to reach it wins, as in a tie.
            merit = np.minimum(merit, stop_at)
        below, not_above = closed_forms.standings(merit)
        quality, unlabelled = np.fmax(block.quality[own], 0), np.isnan(block.quality[own])

        for policy in family:
            n = policy.draws  # Each candidate is launched in n of every m pools.
            chance = closed_forms.chance_of_winning(below, not_above, n) * running
            paid = np.zeros(block.quality.shape, np.int64)
            paid[own] = n
            sums = _Sums(
                picked=np.einsum("tl->t", chance),
                answered=np.einsum("tl,tl->t", chance, block.is_answer[own]),
                handed_over=np.empty((len(running), 0)),
                correct=np.einsum("tl,tl->t", chance, quality),
                unlabelled=np.einsum("tl,tl->t", chance, unlabelled),
                lag_sensitive=sensitive,
                pools=m,
                drawn=np.full(len(running), n * m),
                spent=block.spend_of_any(n, arm, score),
                paid={part: paid for part in (None, score) if "slack" in block.spend[part]},
            )
            yield policy, sums


class _Summariser:
    """Turns sums into performances, and keeps what the policies of a block have in common."""

    def __init__(self, block: Block) -> None:
        tasks = len(block.quality)
        self.block = block
        self._every, self._unknown = np.ones(tasks, bool), np.full(tasks, np.nan)
        self._no_pick = np.full(tasks, ABSTAIN)
        self._available: dict[tuple[tuple[str | None, int], ...], Floats] = {}

    def performance(self, policy: Policy, sums: _Sums, recorded: Played | None) -> Performance:
        block, pools, counted = self.block, sums.pools, self._counted(policy)
        pick, finish = self._no_pick, self._unknown
        if recorded is not None:
            pick = _launches(block, recorded)
            if recorded.finish is not None:
                finish = recorded.finish
        at_risk = {}
        for part, paid in sums.paid.items():
            slack = block.spend[part]["slack"]
            at_risk[part] = (slack * paid)[slack > 0].astype(float) / pools
        return Performance(
            counted=counted,
            picked=sums.picked,
            answered=sums.answered,
            correct=sums.correct,
            unknown=sums.unlabelled + (1 - sums.picked) * self._may_draw_unknown(policy),
            available=self._best_available(policy.pool_sizes),
            drawn=sums.drawn / pools,
            handed_over=sums.handed_over,
            lag_sensitive=sums.lag_sensitive & counted,
            pick=pick,
            latency_ms=finish if block.has_times else self._unknown,
            path_tokens=self._unknown if block.has_times else finish,
            relative_cost=sums.spent.get("known", np.zeros(len(counted))).astype(float) / pools,
            spent={
                name: Fraction(int(amounts[counted].sum()), pools)
                for name, amounts in sums.spent.items()
            },
            at_risk=at_risk,
        )

    def _counted(self, policy: Policy) -> Flags:
        """Where its picks depend on lengths, the tasks in which it may draw no unknown one."""
        if not follows_the_clock(policy):
            return self._every
        block, counted = self.block, self._every.copy()
        drawn: Counter[str | None] = Counter()
        for stage in policy.stages:
            drawn.update(stage.shares(stage.draws))
            known = block.known[stage.score]
            for arm in stage.shares(stage.draws):
                own = block.columns[arm].all
                lengths = known.length[:, own] + known.length_together[:, own]
                reach = None if block.shuffle else drawn[arm]
                counted &= ~np.isnan(lengths[:, :reach].sum(axis=1))
        return counted

    def _may_draw_unknown(self, policy: Policy) -> Flags:
        found = ~self._every
        for score in {stage.score for stage in policy.stages}:
            if (unknown := self.block.unknown[score]).any():
                for arm, n in policy.pool_sizes.items():
                    found |= self._within_reach(unknown, arm, n).any(axis=1)
        return found

    def _best_available(self, pool_sizes: Mapping[str | None, int]) -> Floats:
        """The expected best known quality among so many candidates of each arm."""
        key = tuple(pool_sizes.items())
        if key not in self._available:
            pools = [self._within_reach(self.block.quality, arm, n) for arm, n in key]
            pools = [np.fmax(pool, 0) for pool in pools]
            self._available[key] = closed_forms.expected_best(pools, list(pool_sizes.values()))
        return self._available[key]

    def _within_reach(self, values: NDArray[Any], arm: str | None, n: int) -> NDArray[Any]:
        """The columns from which n candidates of an arm may come."""
        own = values[:, self.block.columns[arm].all]
        return own if self.block.shuffle else own[:, :n]
