"""What the two arguments of a comparison stand for: a policy on some tasks, each."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final, NamedTuple, TypeAlias

import msgspec
import polars as pl

from runoff_replay.data.scores import score_among
from runoff_replay.data.task_set import TaskSet
from runoff_replay.policies.policy import Policy, as_policy
from runoff_replay.policies.policy_file import PolicyFile
from runoff_replay.policies.rules.best_of import PROXY
from runoff_replay.policies.settings import AnyRule
from runoff_replay.trials.lineup import plain_policies
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding, blocking, warning
from runoff_traces.format.policy_text import is_text
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Split
from runoff_traces.tables.assembly import refuse

_LARGEST_POLICY_FILE: Final = 1 << 20


class PolicyOnTasks(NamedTuple):
    task_set: TaskSet
    policy: Policy
    as_it_ran: bool  # Otherwise the policy is replayed on the tasks.


class _HasRule(msgspec.Struct):
    rule: str


class GivenPolicy(NamedTuple):
    """A policy as it was given: as a value, as text such as `vote:n=8`, or in a file."""

    place: str
    policy: Policy
    file: PolicyFile | None = None

    @staticmethod
    def is_one(given: object) -> bool:
        if not isinstance(given, str | os.PathLike):
            return isinstance(given, Policy)
        if not os.path.exists(given):  # noqa: PTH110, since pathlib raises for an overlong name
            return is_text(given)
        path = Path(given)
        if not path.is_file() or path.stat().st_size > _LARGEST_POLICY_FILE:
            return False
        try:
            return bool(msgspec.json.decode(read_bytes(path), type=_HasRule))
        except (msgspec.DecodeError, ValueError, RecursionError):
            return False

    @staticmethod
    def of(given: Policy | str | os.PathLike[str], rules: Sequence[AnyRule] = ()) -> "GivenPolicy":
        if isinstance(given, Policy) or is_text(given):
            return GivenPolicy(str(given), as_policy(given, rules))
        file = PolicyFile.read(given)
        return GivenPolicy(str(given), Policy.from_file(file, rules), file)


Argument: TypeAlias = TaskSet | GivenPolicy


def both_sides(
    a: Argument, b: Argument, on: TaskSet | None, policy: Policy | None, rules: Sequence[AnyRule]
) -> tuple[PolicyOnTasks, PolicyOnTasks]:
    """A run stands for what it really did. `policy` is replayed on those that no policy ran."""
    runs = [side for side in (a, b) if isinstance(side, TaskSet)]
    recorded = [run for run in runs if not run.ran_live]
    if on is not None and len(runs) == 2:
        raise InputError("`on` is where policies are replayed, and both sides are runs.")

    def resolved(side: Argument) -> PolicyOnTasks:
        if isinstance(side, TaskSet):
            if side.ran_live:
                return PolicyOnTasks(side, side.live_policy(rules), as_it_ran=True)
            if policy is not None:
                return _replayed(side, policy)
            for run in runs:  # Beside a live run of other tasks, a recording is its prediction.
                if run.ran_live and not _shared_ids(run, side).len():
                    return _replayed(side, run.live_policy(rules))
            return PolicyOnTasks(side, _plain(side, recorded), as_it_ran=True)
        task_set = on if on is not None else next(iter(recorded), None)
        if task_set is None or task_set.ran_live:
            raise InputError(
                f"{side.place} is a policy. Name a recording to replay it on, with `on`."
            )
        return _replayed(task_set, side.policy)

    return resolved(a), resolved(b)


def held_out(compared: PolicyOnTasks) -> PolicyOnTasks:
    """A recording predicts from its test tasks, since the policy may be fitted to the others."""
    test = compared.task_set.split(Split.TEST)
    return compared._replace(task_set=test) if len(test) and not test.ran_live else compared


def on_shared_tasks(
    a: PolicyOnTasks, b: PolicyOnTasks
) -> tuple[PolicyOnTasks, PolicyOnTasks] | None:
    """Both on the tasks that they have in common, in one order. None if there are none."""
    shared = _shared_ids(a.task_set, b.task_set)
    if shared.is_empty():
        return None
    return on_tasks(a, shared), on_tasks(b, shared)


def on_tasks(compared: PolicyOnTasks, task_ids: pl.Series) -> PolicyOnTasks:
    """Raises InputError if an id recurs, as it may in a service's recording."""
    task_set = compared.task_set
    tasks = task_set.tasks.filter(pl.col("task_id").is_in(task_ids.implode())).sort("task_id")
    refuse(
        task_set.name,
        tasks,
        pl.col("task_id").is_duplicated(),
        "several tasks have the id {task_id}, so they cannot be paired with the other side's",
    )
    return compared._replace(task_set=replace(task_set, tasks=tasks))


def unshared(whole: PolicyOnTasks, shared: PolicyOnTasks, *, gated: bool) -> Iterator[Finding]:
    """A gate needs every task, since those that a run lacks may be the ones that it fails."""
    alone = whole.task_set.tasks.join(shared.task_set.tasks, on="task", how="anti")["task_id"]
    if alone.is_empty():
        return
    said = f"Only {whole.task_set.name} has {counted(len(alone), 'task')}: {listed(alone)}."
    if gated:
        fix = "A gate needs the same tasks on both sides."
        yield blocking("unshared_tasks", said, len(alone), alone, fix)
    else:
        yield warning("unshared_tasks", f"{said} They are left out.", len(alone), alone)


def _replayed(task_set: TaskSet, policy: Policy) -> PolicyOnTasks:
    return PolicyOnTasks(task_set, task_set.fit(policy), as_it_ran=False)


def _plain(task_set: TaskSet, recorded: Sequence[TaskSet]) -> Policy:
    """The rule that picks from a run's whole pools, if the run picked nothing itself."""
    n = max(1, task_set.largest_n(task_set.arms))
    names = set.intersection(*(set(run.candidates.score_names) for run in recorded))
    if len(names) == 1 or DEFAULT_SCORE in names:
        policy = Policy(PROXY, n, score=score_among(sorted(names), None, task_set.name))
    else:
        policy = plain_policies(task_set, [], n)[0]
    return replace(policy, arms=task_set.arms)


def _shared_ids(one: TaskSet, other: TaskSet) -> pl.Series:
    return one.tasks.join(other.tasks, on="task_id", how="semi")["task_id"]
