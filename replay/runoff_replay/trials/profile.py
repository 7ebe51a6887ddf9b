"""What holding a prediction against a live run needs of each side, beside its row."""

import msgspec
import polars as pl

from runoff_replay.arrays import Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.policies.pool import ABSTAIN
from runoff_replay.stats.intervals import Interval, in_percent, share_interval, spread_of
from runoff_replay.trials.trials import Trial


class Agreement(msgspec.Struct, frozen=True, kw_only=True):
    """How often a policy gives the same answer as the baseline does from the same candidates."""

    tasks: int
    pct: float
    interval_pct: Interval | None


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """A spread is the standard deviation from task to task, as a share of the mean."""

    cost_spread: float | None = None
    draws_spread: float | None = None
    agreement: Agreement | None = None


def profile_of(trial: Trial, baseline: Trial | None = None) -> Profile:
    """Without a baseline's trial, agreement comes from the requests that a server explored."""
    task_set, performance = trial.task_set, trial.performance
    if baseline is not None:
        kept = performance.counted
        agreement = _agreement(
            task_set.where(kept), performance.pick[kept], baseline.performance.pick[kept]
        )
    else:
        # A request that neither could answer is no agreement. The answer rate counts it.
        either = pl.coalesce("pick", "baseline_pick").is_not_null()
        explored = task_set.where(pl.col("served_candidates").is_not_null() & either)
        agreement = _agreement(
            explored, launches_of(explored, "pick"), launches_of(explored, "baseline_pick")
        )
    return Profile(
        cost_spread=spread_of(performance.relative_cost, task_set.clusters),
        draws_spread=spread_of(performance.drawn, task_set.clusters),
        agreement=agreement,
    )


def launches_of(task_set: TaskSet, column: str) -> Ints:
    """For each task, the launch of the candidate that this column of it names, or ABSTAIN."""
    candidates = task_set.candidates.recording.candidates.select("task", "candidate_id", "launch")
    named = task_set.tasks.select("task", candidate_id=column)
    found = named.join(candidates, on=["task", "candidate_id"], how="left", maintain_order="left")
    return found["launch"].cast(pl.Int64).fill_null(ABSTAIN).to_numpy()


def _agreement(task_set: TaskSet, ours: Ints, theirs: Ints) -> Agreement | None:
    if not len(task_set):
        return None
    our_keys = task_set.picked_values("answer_key", ours)
    their_keys = task_set.picked_values("answer_key", theirs)
    same_answer = (our_keys == their_keys).fill_null(False).to_numpy()
    alike = (same_answer | (ours == theirs)).astype(float)
    return Agreement(
        tasks=len(alike),
        pct=round(100 * float(alike.mean()), 2),
        interval_pct=in_percent(share_interval(alike, task_set.clusters)),
    )
