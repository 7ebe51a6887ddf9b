"""Single tasks in full, for a person to read: each candidate with its label, scores and calls."""

from collections import Counter, defaultdict
from typing import Final, NamedTuple

import msgspec
import polars as pl

from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.showing.explain import why_picked
from runoff_traces.base.errors import InputError
from runoff_traces.tables.schema import Recording

MOST_CASES: Final = 20


class TimedCall(msgspec.Struct, frozen=True, kw_only=True):
    role: str | None
    outcome: str
    start_ms: float
    end_ms: float | None  # None for a call that never ended.


class ShownCandidate(msgspec.Struct, frozen=True, kw_only=True):
    candidate_id: str
    arm: str | None
    outcome: str
    answer: str | None
    correct: bool | None
    scores: dict[str, float | None]
    calls: list[TimedCall]  # Those that have a start.


class MissedTask(msgspec.Struct, frozen=True, kw_only=True):
    task_id: str
    split: str
    selected_id: str | None
    why: str  # Why the pick won.
    correct_candidates: int
    candidates: list[ShownCandidate]  # Those that the policy may draw.
    drawn: list[str]  # The ids of those that it did draw.


class Losses(NamedTuple):
    """The tasks that a policy gets wrong when it draws in the recorded order."""

    missed_tasks: int  # It could have drawn a right answer.
    missed: list[MissedTask]  # The first few of those.
    hopeless: list[str]  # The ids of the tasks on which it could not.


def losses(recording: Recording, task_set: TaskSet, policy: Policy) -> Losses:
    (performance,) = Sweep("prefix", timed=False).performances(task_set, [policy])
    is_missed = (performance.available > performance.correct) & performance.counted
    is_hopeless = (performance.available == 0) & performance.counted
    missed = []
    for task in task_set.tasks.filter(is_missed).head(MOST_CASES).iter_rows(named=True):
        explanation = why_picked(recording, task["task_id"], policy)
        pool = _within_reach(candidates_of(recording, task["task_id"]), policy)
        missed.append(
            MissedTask(
                task_id=task["task_id"],
                split=task["split"],
                selected_id=explanation.picked_id,
                why=explanation.why,
                correct_candidates=sum(bool(candidate.correct) for candidate in pool),
                candidates=pool,
                drawn=explanation.drawn_ids,
            )
        )
    hopeless = task_set.tasks["task_id"].filter(is_hopeless).to_list()
    return Losses(int(is_missed.sum()), missed, hopeless)


def _within_reach(candidates: list[ShownCandidate], policy: Policy) -> list[ShownCandidate]:
    left = Counter(policy.pool_sizes)
    pool = []
    for candidate in candidates:
        arm = candidate.arm if policy.all_arms else None
        if left[arm] > 0:
            left[arm] -= 1
            pool.append(candidate)
    return pool


def candidates_of(recording: Recording, task_id: str) -> list[ShownCandidate]:
    """In launch order. Raises InputError if the task has none."""
    found = recording.tasks.filter(task_id=task_id)["task"]
    ours = pl.col("task").is_in(found.implode())
    if (table := recording.candidates.filter(ours)).is_empty():
        raise InputError(f"{recording.origin.name}: has no candidates for a task {task_id}.")
    correct = {}
    if recording.labels is not None:
        correct = dict(recording.labels.filter(task_id=task_id).drop("task_id").iter_rows())
    scores: dict[int, dict[str, float | None]] = defaultdict(dict)
    for row in recording.scores.filter(ours).iter_rows(named=True):
        scores[row["launch"]][row["name"]] = row["score"]
    calls = defaultdict(list)
    timed = recording.calls.filter(ours).drop_nulls("start_ms").sort("start_ms")
    for row in timed.iter_rows(named=True):
        calls[row["launch"]].append(msgspec.convert(row, TimedCall))
    return [
        ShownCandidate(
            candidate_id=row["candidate_id"],
            arm=row["arm"],
            outcome=row["outcome"],
            answer=row["answer"],
            correct=correct.get(row["candidate_id"]),
            scores=scores[row["launch"]],
            calls=calls[row["launch"]],
        )
        for row in table.iter_rows(named=True)
    ]
