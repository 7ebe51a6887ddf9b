"""The one question that a policy answers: stop and pick, or launch how many more?

The simulator asks it of many tasks at once, and the live loop of one. Both ask one stage of a
cascade at a time, after launching `Policy.opening` candidates, and then whenever one ends.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runoff_replay.arrays import Flags, Ints
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN, Choice, Pool


class Move(NamedTuple):
    """What to do next, for each task."""

    done: Flags  # Answer with `pick`, and cancel whatever is in flight.
    settled: Flags  # The rule stopped on its own evidence, and has a pick.
    pick: Ints
    launch: Ints  # Otherwise launch this many more. Their arms follow from `Policy.arm_at`.


def step(policy: Policy, pool: Pool) -> Move:
    """The next move, given every candidate that this stage has launched."""
    tasks, launched = pool.in_flight.shape
    if launched == policy.draws and not np.count_nonzero(pool.in_flight):
        choice = policy.choose(pool)  # Every candidate has ended, so only the pick is left.
        return Move(np.ones(tasks, bool), _settled(choice), choice.pick, np.zeros(tasks, np.int64))
    flying = pool.in_flight.sum(axis=1)
    if policy.definition.eager:
        return eager_move(policy, policy.choose(pool), launched, flying)
    ended = np.where(flying > 0, pool.in_flight.argmax(axis=1), launched)
    seen = np.where(ended == policy.draws, ended, ended - ended % policy.batch)  # Whole batches.
    stop, pick = np.zeros(tasks, bool), np.full(tasks, ABSTAIN)
    counts = set(seen.tolist())
    for count in counts - {0}:
        alike = slice(None) if len(counts) == 1 else np.flatnonzero(seen == count)
        stop[alike], pick[alike], _ = policy.choose(pool.part(alike, count))
    # Keep in flight the batch after those that the rule has seen.
    return _move(policy, Choice(stop, pick), seen + policy.batch - launched, launched, flying)


def eager_move(policy: Policy, choice: Choice, launched: Ints | int, flying: Ints) -> Move:
    """Keep in flight what the rule lacks: it cannot stop on fewer, so none is drawn in vain."""
    needed: Ints | int = policy.batch
    if choice.lacking is not None:
        needed = np.minimum(np.maximum(choice.lacking, 1), policy.batch)
    return _move(policy, choice, needed - flying, launched, flying)


def final_pick(policy: Policy, pool: Pool) -> Ints:
    """The pick when nothing more will end, as at a deadline."""
    move = step(policy, pool)
    if move.done.all():
        return move.pick
    return np.where(move.done, move.pick, policy.choose(pool).pick)


def hands_over(policy: Policy, settled: Flags, ended: Ints | int) -> Flags:
    """Whether `then` takes the task: all n have ended, and the rule was not satisfied."""
    return ~settled & (ended == policy.draws)


def standing_pick(earlier: Ints, later: Ints, expired: Flags | bool) -> Ints:
    """A later stage's pick is the answer, unless the deadline left it without one."""
    return np.where(expired & (later == ABSTAIN), earlier, later)


def waits_for_all(policy: Policy) -> bool:
    """Whether nothing can happen until every candidate in flight has ended."""
    alone = policy.batch == 1 or not policy.definition.eager
    in_step = not policy.spare or policy.batch == policy.draws
    return policy.cap == 1 or (alone and in_step and policy.cap >= policy.batch)


def requests(policy: Policy, launches: range) -> list[list[int]]:
    """How a stage's launches that start together are grouped into requests.

    A request is for one arm, and has at most `choices` of them. Its choices end together.
    """
    by_arm: dict[str | None, list[int]] = {}
    for launch in launches:
        by_arm.setdefault(policy.arm_at(launch), []).append(launch)
    size = policy.choices
    return sorted(own[i : i + size] for own in by_arm.values() for i in range(0, len(own), size))


def arm_names(policy: Policy, tasks: int, launches: int) -> NDArray[np.str_]:
    """The `arm` of a Pool. It is read-only."""
    return _arms_in_turn(policy.arms, tasks, launches)


@lru_cache(maxsize=256)
def _arms_in_turn(arms: tuple[str, ...], tasks: int, launches: int) -> NDArray[np.str_]:
    return np.broadcast_to(np.resize(arms or [""], launches), (tasks, launches))


def _move(policy: Policy, choice: Choice, short: Ints, launched: Ints | int, flying: Ints) -> Move:
    """`short` is how many more the rule is sure to need than it has in flight."""
    left = policy.draws - launched
    done = choice.stop | ((flying == 0) & (left == 0))
    launch = np.minimum(np.minimum(short + policy.spare, policy.cap - flying), left)
    return Move(done, _settled(choice), choice.pick, np.where(done, 0, np.maximum(launch, 0)))


def _settled(choice: Choice) -> Flags:
    settled: Flags = choice.stop & (choice.pick != ABSTAIN)
    return settled
