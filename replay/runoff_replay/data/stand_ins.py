"""Pools made whole for a decision, with a stand-in for each candidate that is unknown.

Dropping a task that lacks a candidate would drop the hard ones. A stand-in keeps it: it has no
answer, counts as unknown, and costs and takes what a like candidate of a nearby task did.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Final, TypeAlias

import numpy as np
import polars as pl

from runoff_replay.arrays import Ints
from runoff_replay.data.candidates import Candidates
from runoff_replay.data.labels import COUNTS
from runoff_replay.data.task_set import TaskSet
from runoff_replay.policies.policy import parse_policy
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.format.vocabulary import Outcome, Split
from runoff_traces.tables.schema import Recording

Sizes: TypeAlias = Mapping[str | None, int]  # Of each arm's pools.

_WHOLE_FROM: Final = 0.9  # Among pools of many sizes, the largest tenth are taken to be whole.


def with_whole_pools(task_set: TaskSet, max_n: int | None) -> TaskSet:
    """With its interrupted tasks, and every pool at least of its arm's usual size, or `max_n`.

    Raises InputError for a live run that never drew a whole pool.
    """
    task_set = _with_interrupted(task_set)
    if task_set.ran_live:
        task_set = _as_recorded(task_set)
    finished = task_set.where(pl.col("whole"))
    usual = {arm: _usual_size(finished.sizes_of(arm)) for arm in task_set.arms or (None,)}
    wanted = {arm: min(size, max_n or size) for arm, size in usual.items()}
    trusted = _taken_as_whole(task_set, usual, wanted)
    task_set = replace(task_set, left_out=(*task_set.left_out, *trusted))
    candidates, places = task_set.candidates, _places(task_set, wanted)
    if not places["is_unknown"].any():
        return task_set
    recording = _with_stand_ins(candidates.recording, places.filter("is_unknown"))
    whole = Candidates(recording, candidates.tariff, as_recorded=candidates)
    return replace(
        task_set,
        tasks=task_set.tasks.with_columns(pool_size=whole.pool_size[task_set.numbers]),
        candidates=whole,
        left_out=(*task_set.left_out, *_short_pools(task_set, places)),
    )


def _with_interrupted(task_set: TaskSet) -> TaskSet:
    """The slow tasks are the likeliest to be in flight when a run stops, so they have to count."""
    candidates, tasks = task_set.candidates, task_set.tasks
    every = candidates.recording.tasks.with_columns(pool_size=candidates.pool_size)
    # A task that was killed never wrote the span that would give its split.
    split = Split.CALIBRATION if len(task_set.split(Split.CALIBRATION)) else Split.TEST
    broken = every.filter(COUNTS, ~pl.col("whole")).with_columns(
        pl.col("split").fill_null(split.value)
    )
    if broken.is_empty():
        return task_set
    return replace(task_set, tasks=pl.concat([tasks, broken]).sort("task"))


def _as_recorded(live: TaskSet) -> TaskSet:
    """The tasks whose whole pools were drawn, whatever their answers, as if no policy had run."""
    texts = live.tasks["policy"].drop_nulls().unique()
    whole = [text for text in texts if _draws_all(text, live.name)]
    kept = live
    if len(whole) < len(texts):
        kept = live.where(pl.col("policy").is_in(whole) | pl.col("served_candidates").is_not_null())
    if not len(kept):
        raise InputError(
            f"{live.name}: is a live run whose policy stopped drawing when it had seen enough, so "
            "it does not show what other policies would have answered. Record a run without "
            "`policy`, serve a plain vote, or serve with `explore`."
        )
    findings = live.left_out
    if len(kept) < len(live):
        said = f"Whole pools were drawn for {len(kept):,} of the {counted(len(live), 'task')}"
        findings += (note("whole_pools_only", f"{said}. The decision rests on those.", len(kept)),)
    unpicked = [
        pl.lit(None, live.tasks.schema[name]).alias(name)
        for name in ("policy", "pick", "served_candidates", "baseline_pick")
    ]
    recording = live.candidates.recording
    recording = replace(recording, tasks=recording.tasks.with_columns(unpicked))
    candidates = Candidates(recording, live.candidates.tariff)
    return TaskSet(kept.tasks.with_columns(unpicked), candidates, live.kept_arms, findings)


def _draws_all(document: str, place: str) -> bool:
    policy = parse_policy(document.encode(), f"{place}, its policy")
    return not (policy.then or policy.definition.stops_early or policy.needs_times)


def _usual_size(sizes: Ints) -> int:
    """The size that most pools share. Without one, most may have lost a candidate."""
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return 1
    median, large = np.quantile(sizes, [0.5, _WHOLE_FROM], method="higher")
    return int(median if np.mean(sizes == median) > 0.5 else large)


def _taken_as_whole(task_set: TaskSet, usual: Sizes, wanted: Sizes) -> Iterator[Finding]:
    is_short = np.zeros(len(task_set), bool)
    for arm, size in usual.items():
        is_short |= (task_set.sizes_of(arm) < size) & (task_set.sizes_of(arm) >= wanted[arm])
    if len(names := task_set.tasks["task_id"].filter(is_short)):
        said = (
            f"The pools of {counted(len(names), 'task')} are smaller than the others, and count as "
            f"whole within the limit on n: {listed(names)}. The guarantee holds only if what they "
            "lack is like what they have."
        )
        yield warning("short_pools_trusted", said, len(names), names, task_set.how_to_mend)


def _places(task_set: TaskSet, wanted: Sizes) -> pl.DataFrame:
    """A row for each place that a pool has or should have, with the candidate that it is like."""
    candidates = task_set.candidates
    table = candidates.recording.candidates.select("task", "launch").with_columns(
        number=pl.Series(candidates.arm, dtype=pl.Int64), is_unknown=candidates.unknown(None)
    )
    table = table.filter(task_set.holds())
    has_enough = all(task_set.smallest_pool(arm) >= size for arm, size in wanted.items())
    if has_enough and not table["is_unknown"].any():
        return table

    table = table.with_columns(place=pl.int_range(pl.len()).over("task", "number"))
    grid = pl.concat(
        pl.select(number=pl.lit(task_set.arm_number(arm), pl.Int64), place=pl.int_range(size))
        for arm, size in wanted.items()
    ).join(task_set.tasks.select("task"), how="cross")
    places = grid.join(table, on=grid.columns, how="full", coalesce=True)
    places = places.with_columns(pl.col("is_unknown").fill_null(True)).sort(grid.columns)
    # What a prompt costs depends on the place, so a stand-in is like one in the same place.
    known = pl.when(~pl.col("is_unknown")).then(pl.col("task", "launch"))
    places = places.with_columns(
        known.forward_fill().over("number", "place").name.prefix("like_")
    ).with_columns(pl.col("like_task", "like_launch").backward_fill().forward_fill().over("number"))
    is_added = pl.col("launch").is_null()
    added_launch = pl.col("recorded") + is_added.cum_sum().over("task") - 1
    names = pl.Series(candidates.arms or [None], dtype=pl.String)
    return places.with_columns(
        recorded=candidates.pool_size[places["task"].to_numpy()], arm=names.gather(places["number"])
    ).with_columns(is_added=is_added, launch=pl.coalesce("launch", added_launch).cast(pl.UInt32))


def _with_stand_ins(recording: Recording, unknown: pl.DataFrame) -> Recording:
    key = ["task", "launch"]
    stand_ins = unknown.select(
        *key,
        "like_task",
        "like_launch",
        pl.col("arm").cast(pl.Categorical),
        task_id=recording.tasks["task_id"].gather(unknown["task"]),
        candidate_id=pl.format("(unknown {})", "launch"),
    )

    def filled(table: pl.DataFrame, how: str, **values: object) -> pl.DataFrame:
        like = table.drop("task_id", "candidate_id", "arm", strict=False)
        copies = stand_ins.join(
            like,
            left_on=["like_task", "like_launch"],
            right_on=key,
            how="left" if how == "left" else "inner",
        )
        changed = {name: pl.lit(value, table.schema[name]) for name, value in values.items()}
        kept = table.join(stand_ins, on=key, how="anti", maintain_order="left")
        return pl.concat([kept, copies.with_columns(**changed).select(table.columns)])

    blank = {"outcome": Outcome.CANCELLED.value, "answer_key": None, "finish_reason": None}
    return replace(
        recording,
        candidates=filled(recording.candidates, "left", **blank).sort(key),
        scores=filled(recording.scores, "inner", score=None).sort("task", maintain_order=True),
        calls=filled(recording.calls, "inner", own_fault=None).sort("task", maintain_order=True),
    )


def _short_pools(task_set: TaskSet, places: pl.DataFrame) -> Iterator[Finding]:
    for (arm,), added in places.filter("is_added").group_by("arm", maintain_order=True):
        names = task_set.candidates.recording.tasks["task_id"].gather(added["task"].unique().sort())
        missing = counted(added.height, "candidate") + (f" of {arm}" if arm else "")
        yield warning(
            "short_pools",
            f"Pools are short by {missing}, in {counted(len(names), 'task')}: {listed(names)}. "
            "What is missing counts against the cheaper policy.",
            len(names),
            names,
            f"{task_set.how_to_mend} Or ask for fewer candidates with `max_n`.",
        )
