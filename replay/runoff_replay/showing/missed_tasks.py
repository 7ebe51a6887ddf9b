"""The tasks that a policy gets wrong, and the first few of them in full."""

from collections import Counter
from typing import Final, NamedTuple

import msgspec

from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.showing.candidates import ShownCandidate, candidates_of
from runoff_replay.showing.explain import why_picked
from runoff_traces.format.scale import UNIT_SCALE
from runoff_traces.tables.schema import Recording

MOST_CASES: Final = 20


class MissedTask(msgspec.Struct, frozen=True, kw_only=True):
    task_id: str
    split: str
    selected_id: str | None
    why: str  # Why the pick won.
    correct_candidates: int  # Those that are better than the pick.
    candidates: list[ShownCandidate]  # Those that the policy may draw.
    drawn: list[str]  # The ids of those that it did draw.


class Losses(NamedTuple):
    """The tasks that a policy gets wrong when it draws in the recorded order."""

    missed_tasks: int  # It could have drawn a better answer.
    missed: list[MissedTask]  # The first few of those.
    hopeless: list[str]  # The ids of the tasks on which it could not.


def losses(recording: Recording, task_set: TaskSet, policy: Policy) -> Losses:
    (performance,) = Sweep("prefix", timed=False).performances(task_set, [policy])
    is_missed = (performance.available > performance.correct) & performance.counted
    is_hopeless = (performance.available == 0) & performance.counted
    missed, scale = [], recording.origin.quality_scale or UNIT_SCALE
    for task in task_set.tasks.filter(is_missed).head(MOST_CASES).iter_rows(named=True):
        explanation = why_picked(recording, task["task_id"], policy)
        pool = _within_reach(candidates_of(recording, task["task_id"]), policy)
        picked = next((one for one in pool if one.candidate_id == explanation.picked_id), None)
        floor = scale.low if picked is None or picked.quality is None else picked.quality
        missed.append(
            MissedTask(
                task_id=task["task_id"],
                split=task["split"],
                selected_id=explanation.picked_id,
                why=explanation.why,
                correct_candidates=sum(
                    one.quality is not None and one.quality > floor for one in pool
                ),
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
