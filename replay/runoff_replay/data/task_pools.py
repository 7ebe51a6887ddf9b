"""Some tasks of a recording, and the pool of candidates that each has in each arm."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, Self

import numpy as np
import polars as pl

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.candidates import QUESTION, Candidates
from runoff_replay.data.labels import Labelled
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.format.vocabulary import Split
from runoff_traces.tables.schema import Origin, task_values

_FEW: Final = 0.05


@dataclass(frozen=True)
class TaskPools:
    """Arrays have an entry for each of these tasks, in their order.

    Attributes:
        tasks: Their part of the tasks table, with `pool_size` added.
        candidates: The whole recording's candidates.
        kept_arms: The arms to which they are limited, if they are.
        labelled_as: How the whole is labelled, where its parts must all report the same figures.
    """

    tasks: pl.DataFrame
    candidates: Candidates
    kept_arms: tuple[str, ...] = ()
    labelled_as: Labelled | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return self.tasks.height

    @property
    def origin(self) -> Origin:
        return self.candidates.recording.origin

    @property
    def name(self) -> str:
        return self.origin.name

    @cached_property
    def numbers(self) -> Ints:
        """Each task's row in the recording's tasks table."""
        return self.tasks["task"].to_numpy().astype(np.int64)

    @property
    def first_row(self) -> Ints:
        rows: Ints = self.candidates.first_row[self.numbers]
        return rows

    @property
    def sizes(self) -> Ints:
        """How many candidates each task has, of every arm together."""
        return self.tasks["pool_size"].to_numpy()

    @property
    def launched(self) -> Ints:
        """How many candidates each task had launched when it was answered."""
        served = pl.min_horizontal("pool_size", "served_candidates").cast(pl.Int64)
        return self.tasks.select(served).to_series().to_numpy()

    def picked_values(self, column: str, pick: Ints) -> pl.Series:
        """A column of the candidate at one launch of each task. It is null for an abstention."""
        rows = pl.Series(self.first_row + pick).scatter(np.flatnonzero(pick == ABSTAIN), None)
        return self.candidates.recording.candidates[column].gather(rows)

    def picked_flags(self, flags: Flags, pick: Ints) -> Flags:
        """Whether the candidate at one launch of each task has a flag. An abstention has none."""
        has_pick = pick != ABSTAIN
        picked: Flags = has_pick & flags[np.where(has_pick, self.first_row + pick, 0)]
        return picked

    def picked_quality(self, pick: Ints) -> Floats:
        """That of the candidate at one launch of each task: NaN if unknown, and 0 without one."""
        has_pick = pick != ABSTAIN
        rows = np.where(has_pick, self.first_row + pick, 0)
        return np.where(has_pick, self.candidates.quality[rows], 0)

    @cached_property
    def ran_live(self) -> bool:
        return self.tasks["policy"].count() > 0

    @cached_property
    def fan_outs(self) -> Ints:
        """How many of each task's candidates were in flight together. 0 is unknown."""
        return self.tasks["fan_out"].fill_null(0).to_numpy()

    @cached_property
    def loads(self) -> Floats:
        """For each task, the most calls of the whole run that were in flight with it, or NaN."""
        loads: Floats = self.candidates.load[self.numbers]
        return loads

    @property
    def has_times(self) -> bool:
        return self.candidates.has_times

    @property
    def has_labels(self) -> bool:
        return self.candidates.has_labels

    @property
    def arms(self) -> tuple[str, ...]:
        """The names of its arms. There are none where the only arm has no name."""
        return self.kept_arms or self.candidates.arms

    def only_arms(self, names: Sequence[str]) -> Self:
        """Raises InputError for an arm that is not there. No names leave it as it is."""
        for name in names:
            self.arm_number(name)
        if not names or not self.arms:
            return self
        return replace(self, kept_arms=tuple(dict.fromkeys(names)))

    def only_arm(self, arm: str | None) -> Self:
        """None is the only arm."""
        return self.only_arms([arm] if arm else [])

    def arm_number(self, arm: str | None) -> int:
        """An arm's number among the recording's. None is the only arm. Raises InputError."""
        if arm is None and len(self.arms) > 1:
            raise InputError(
                f"{self.name}: has {len(self.arms)} arms ({listed(self.arms)}), whose candidates "
                f"are never mixed. Say which a policy draws from, as in "
                f"vote:n=4,arms={self.arms[0]}, or keep one with `arms`."
            )
        if self.arms and (arm is None or arm in self.arms):
            return self.candidates.arms.index(arm or self.arms[0])
        if not self.arms and (arm is None or arm in self._only_model):
            return 0
        there = f"Its arms are {listed(self.arms, 20)}." if self.arms else "It has only one."
        raise InputError(f"{self.name}: has no arm named {arm}. {there}")

    def sizes_of(self, arm: str | None) -> Ints:
        """How many candidates of this arm each task has."""
        sizes: Ints = self.candidates.arm_sizes[self.numbers, self.arm_number(arm)]
        return sizes

    def rows_of(self, arm: str | None, count: int) -> Ints:
        """[task, place]: the rows of the candidates table that hold an arm's first candidates."""
        return self.candidates.rows_of(self.numbers, self.arm_number(arm), count)

    def holds(self) -> Flags:
        """For each candidate of the recording, whether it is of these tasks and arms."""
        held = np.isin(self.candidates.task, self.numbers, kind="table")
        if self.kept_arms:
            held &= np.isin(self.candidates.arm, [self.arm_number(arm) for arm in self.kept_arms])
        return held

    def has_any(self, flags: Flags) -> Flags:
        """For each task, whether a candidate of these arms has a flag."""
        return np.isin(self.numbers, self.candidates.task[flags & self.holds()], kind="table")

    @cached_property
    def has_unknowns(self) -> Flags:
        """For each task, whether an answer lacks its label, or a candidate or a score was lost."""
        return self.has_any(self.candidates.labels.missing) | self.has_lost_candidates

    @cached_property
    def has_lost_candidates(self) -> Flags:
        candidates = self.candidates
        lost = [candidates.unknown(score) for score in (None, *candidates.score_names)]
        return self.has_any(np.logical_or.reduce(lost))

    @cached_property
    def labelled(self) -> Labelled:
        if self.labelled_as is not None:
            return self.labelled_as
        labels = self.candidates.labels
        if not self.has_any(labels.given).any():
            return Labelled.NONE
        lacking = self.has_any(labels.missing).mean()
        if lacking > _FEW:
            return Labelled.SOME
        return Labelled.MOST if lacking else Labelled.ALL

    def largest_n(self, arms: Sequence[str] = ()) -> int:
        """The most candidates that every task can give to a rotation over these arms."""
        if not arms:
            return self.smallest_pool(None)
        rounds = min(self.smallest_pool(arm) // turns for arm, turns in Counter(arms).items())
        n, used = rounds * len(arms), Counter(list(arms) * rounds)
        for arm in arms:
            if used[arm] == self.smallest_pool(arm):
                break
            used[arm] += 1
            n += 1
        return n

    def supports(self, policy: Policy) -> bool:
        """Whether every task has all the candidates that the policy may draw."""
        return all(size <= self.smallest_pool(arm) for arm, size in policy.pool_sizes.items())

    def require(self, n: int, arm: str | None = None) -> None:
        """Raises InputError naming the tasks that have fewer than n candidates of the arm."""
        if n <= self.smallest_pool(arm):
            return
        short = self.tasks.with_columns(has=self.sizes_of(arm)).filter(pl.col("has") < n)
        names = short.select(pl.format("{} (has {})", "task_id", "has")).to_series()
        fix = "Ask for a smaller n, or record more."
        if len(self.arms) > 1:
            fix += f" To vote across arms, name them: vote:n=2,arms={'+'.join(self.arms[:2])}."
        of_arm = f" of {arm}" if arm else ""
        raise InputError(
            f"{self.name}: n={n} needs {counted(n, 'candidate')}{of_arm} a task. "
            f"Too few in: {listed(names)}. {fix}"
        )

    def where(self, kept: pl.Expr | Flags) -> Self:
        return replace(self, tasks=self.tasks.filter(kept))

    def split(self, split: Split) -> Self:
        return self.where(pl.col("split") == split.value)

    def by(self, column: str) -> dict[str | None, Self]:
        """The tasks of each value of a column or of their metadata. None gathers those without."""
        values = task_values(self.candidates.recording, column).gather(self.numbers)
        parts = self.tasks.with_columns(by=values).sort("by", nulls_last=True, maintain_order=True)
        return {
            value: replace(self, tasks=tasks)
            for (value,), tasks in parts.partition_by("by", include_key=False, as_dict=True).items()
        }

    @cached_property
    def clusters(self) -> Ints | None:
        """Each task's group as a number; one without is its own. None if there are no groups.

        Tasks that repeat one another are one group too, unless all the tasks are alike.
        """
        tasks, groups = self.tasks, None
        if tasks["group"].count():
            alone = pl.when(pl.col("group").is_null()).then("task_id")
            groups = (
                tasks.select(pl.struct("group", alone).rank("dense") - 1).to_series().to_numpy()
            )
        if not self.candidates.has_repeats:
            return groups
        questions = tasks.select(QUESTION.rank("dense") - 1).to_series().to_numpy()
        return questions if groups is None else _merged(groups, questions)

    def smallest_pool(self, arm: str | None) -> int:
        """The fewest candidates of this arm that any task has."""
        return int(self._smallest_pools[self.arm_number(arm)])

    @cached_property
    def _smallest_pools(self) -> Ints:
        sizes = self.candidates.arm_sizes
        smallest: Ints = sizes[self.numbers].min(axis=0, initial=sizes.max())
        return smallest

    @cached_property
    def _only_model(self) -> set[str]:
        """The names by which an unnamed only arm is known: those of its model."""
        calls = self.candidates.recording.calls.filter(role="generation")
        models = [calls[column].drop_nulls().unique() for column in ("model", "requested_model")]
        return {names[0] for names in models if len(names) == 1}


def _merged(groups: Ints, others: Ints) -> Ints:
    """The finest grouping of the tasks that keeps both of these together."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    count = int(groups.max(initial=0)) + 1
    size = count + int(others.max(initial=0)) + 1
    links = coo_matrix((np.ones(len(groups)), (groups, count + others)), shape=(size, size))
    merged: Ints = connected_components(links, directed=False)[1][groups]
    return merged
