"""A recording in which the live policy changed, as a server's may."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from runoff_replay.data.task_set import TaskSet
from runoff_replay.policies.policy import Policy, parse_policy
from runoff_replay.policies.settings import AnyRule
from runoff_traces.base.errors import InputError, listed
from runoff_traces.tables.schema import IS_TASK


def by_policy(task_set: TaskSet) -> list[tuple[str | None, TaskSet]]:
    """The tasks of each live policy, and apart from those, the whole pools that a server drew."""
    is_live = pl.col("policy").is_not_null()
    kinds = (task_set.where(~is_live), task_set.where(is_live))
    return [part for kind in kinds if len(kind) for part in kind.by("policy").items()]


def has_several_policies(task_set: TaskSet) -> bool:
    return task_set.tasks["policy"].n_unique() > 1 and len(by_policy(task_set)) > 1


def run_by(task_set: TaskSet, policy: Policy, rules: Sequence[AnyRule]) -> TaskSet:
    """The tasks that this policy ran. Raises InputError if there are none."""
    documents = []
    for document in task_set.tasks["policy"].drop_nulls().unique():
        own = task_set.where(pl.col("policy") == document)
        with suppress(InputError):  # Another policy may have a rule or a score that this lacks.
            if own.fit(parse_policy(document.encode(), own.name, rules)) == own.fit(policy):
                documents.append(document)
    if not documents:
        others = listed(text for text in task_set.by("policy") if text)
        raise InputError(f"{task_set.name}: was run by {others}, and not by {policy}.")
    return task_set.where(pl.col("policy").is_in(documents))


def given_up(task_set: TaskSet) -> int:
    """How many more requests its policy began, which were cancelled before they had an answer."""
    has_ended = pl.col("wall_ms").is_not_null()
    is_own = pl.col("policy").is_in(task_set.tasks["policy"].unique().implode())
    return task_set.candidates.recording.tasks.filter(
        IS_TASK, ~pl.col("whole"), has_ended, is_own, pl.col("pick").is_null()
    ).height
