"""The unit of work: some tasks as rectangular arrays.

A block holds all that it needs, so it can be sent to another process or machine.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.costs import Spend
from runoff_replay.data.prompts import Placed
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.lag import LAGS_IN_A_DRAW
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import NO_ANSWER


class Visible(NamedTuple):
    """What a policy with one score, or with none, can learn of candidates. It has no label.

    Lengths are in milliseconds, or in output tokens where the source has no times.
    """

    eligible: Flags
    answer: Ints
    score: Floats
    output_tokens: Floats
    length: Floats  # Of the calls that the policy needs, without any wait for a slot.
    length_together: Floats  # The same, plus the delay in starting a whole pool at once.
    verifying: Floats  # The part of either that comes after the generation.


class Shuffle(NamedTuple):
    """How the tasks of a block are put in other orders."""

    orders: int
    sizes: tuple[int, ...]  # Of each arm's pool.
    seed: tuple[int, int]


class Columns(NamedTuple):
    """Where one arm's candidates are in a block."""

    arm: int  # Its place in `Shuffle.sizes`.
    first: int
    size: int

    @property
    def all(self) -> slice:
        return slice(self.first, self.first + self.size)


@dataclass(frozen=True, slots=True)
class Block:
    """Arrays are [task] or [task, column]. Dictionaries go by score, with None for none."""

    columns: dict[str | None, Columns]  # By arm, as the policies name it.
    launch: Ints  # Each candidate's place among all of its task's.
    known: dict[str | None, Visible]
    unknown: dict[str | None, Flags]  # A call was lost, so it could have been anything.
    quality: Floats  # From 0 to 1, or NaN without a label.
    is_answer: Flags
    spend: dict[str | None, Spend]  # Of the generations, and of what each score adds to them.
    premiums: dict[str | None, Placed]  # The parts of those that a shuffle must leave in place.
    prompts: Placed | None  # Of the generations, if some policy has several choices to a request.
    lag_ms: Floats
    has_times: bool
    shuffle: Shuffle | None  # None takes the recorded order alone.

    def spend_with(self, score: str | None) -> Spend:
        """What each candidate costs a policy that uses this score, or none."""
        total: Spend = {}
        for part in {None, score}:
            for name, amounts in self.spend[part].items():
                total[name] = total.get(name, 0) + amounts
        return total

    def premiums_with(self, score: str | None) -> list[Placed]:
        return [self.premiums[part] for part in {None, score} if part in self.premiums]

    def spend_of_any(self, n: int, arm: str | None, score: str | None) -> Spend:
        """[task]: what n of an arm's m candidates cost, as the mean over all pools times m."""
        own = self.columns[arm]
        spend = self.spend_with(score)
        total = {name: n * amounts[:, own.all].sum(axis=1) for name, amounts in spend.items()}
        for of_candidate, of_place in self.premiums_with(score):
            placed = own.size * of_place[:, own.first : own.first + n].sum(axis=1)
            total["known"] = total["known"] + placed - n * of_candidate[:, own.all].sum(axis=1)
        return total


def block_of(
    task_set: TaskSet,
    widths: Mapping[str | None, int],
    policies: Sequence[Policy],
    shuffle: Shuffle | None,
) -> Block:
    """The first `widths` candidates of each arm, with all that the policies need of them."""
    stages = [stage for policy in policies for stage in policy.stages]
    scores = {stage.score for stage in stages}
    candidates, tasks = task_set.candidates, task_set.tasks
    columns, first = {}, 0
    for arm, width in widths.items():
        place = task_set.arms.index(arm) if arm in task_set.arms else 0
        columns[arm], first = Columns(place, first, width), first + width
    rows = np.hstack([task_set.rows_of(arm, width) for arm, width in widths.items()])
    staggered = (tasks["fan_out"] < tasks["pool_size"]).fill_null(False).to_numpy()

    @cache
    def length_with(score: str | None) -> Floats:
        if candidates.has_times:
            return candidates.draws(score).duration_ms.take(rows)
        return candidates.tokens_waited_for(score).take(rows)

    def known(score: str | None) -> Visible:
        pool, _, settled_ms, _ = candidates.draws(score)
        length = together = length_with(score)
        if candidates.has_times:
            together = np.where(staggered[:, None], length, settled_ms.take(rows))
        return Visible(
            eligible=pool.eligible.take(rows),
            answer=_renumbered(pool.answer.take(rows)),
            score=pool.score.take(rows),
            output_tokens=pool.output_tokens.take(rows),
            length=length,
            length_together=together,
            verifying=np.nan_to_num(length - length_with(None)),
        )

    spending, spend, premiums = candidates.spending, {}, {}
    for part in {None, *scores}:
        spend[part] = {name: cost.take(rows) for name, cost in spending.parts(part)[part].items()}
        if shuffle and part in spending.prompts and (placed := spending.prompts[part].premiums):
            premiums[part] = placed.take(rows)
    shares_prompts = any(stage.choices > 1 for stage in stages)
    return Block(
        columns=columns,
        launch=rows - task_set.first_row[:, None],
        known={score: known(score) for score in scores},
        unknown={score: candidates.unknown(score).take(rows) for score in scores},
        quality=candidates.quality.take(rows),
        is_answer=candidates.is_answer.take(rows),
        spend=spend,
        premiums=premiums,
        prompts=spending.prompts[None].requests.take(rows) if shares_prompts else None,
        lag_ms=tasks["loop_lag_ms"].fill_null(0).to_numpy(),
        has_times=candidates.has_times,
        shuffle=shuffle,
    )


def barely_late(overdue_ms: Floats, lag_ms: Floats, together: int) -> Flags:
    """[row, launch]: late by no more than the lag can explain, with so many drawn together."""
    draws_so_far = np.arange(overdue_ms.shape[1]) // together + 1
    return (overdue_ms > 0) & (overdue_ms <= LAGS_IN_A_DRAW * draws_so_far * lag_ms[:, None])


def _renumbered(answer: Ints) -> Ints:
    """Numbers below the block's width, so that one task's many answers widen no table of votes."""
    if answer.max() < answer.shape[1]:
        return answer
    order = answer.argsort(axis=1)
    ranked = np.take_along_axis(answer, order, axis=1)
    is_new = np.diff(ranked, axis=1, prepend=NO_ANSWER) > 0
    numbers = np.empty_like(answer)
    np.put_along_axis(numbers, order, is_new.cumsum(axis=1) - 1, axis=1)
    return numbers
