"""Where labels meet candidates. Nothing that selects imports this module."""

from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Outcome, Split
from runoff_traces.tables.assembly import refuse
from runoff_traces.tables.parts import grading_advice
from runoff_traces.tables.schema import IDS, IS_CUT_OFF, Recording, task_slices

if TYPE_CHECKING:  # Accounting reads labels too, and has no other need of NumPy.
    from runoff_replay.arrays import Flags

# Of the tasks table: those whose answers count.
SCORED = pl.col("whole") & pl.col("split").ne_missing(Split.TIMING.value)


class Labels(NamedTuple):
    """Arrays with an entry for each row of the candidates table."""

    correct: "Flags"
    missing: "Flags"  # It has an answer, and no label says whether that is right.


def labels_of(recording: Recording) -> Labels:
    flags = _flags(recording)
    return Labels(flags["correct"].to_numpy(), flags["missing"].to_numpy())


def _flags(recording: Recording) -> pl.DataFrame:
    candidates, labels = recording.candidates, recording.labels
    if labels is None or labels.is_empty():
        correct = pl.repeat(None, candidates.height, dtype=pl.Boolean, eager=True)
    elif labels.select(IDS).equals(candidates.select(IDS)):
        correct = labels["correct"]
    else:
        correct = _looked_up(candidates, labels)

    generated = (pl.col("outcome") == Outcome.SUCCESS.value).fill_null(False)
    answered = pl.col("answer_key").is_not_null() | (
        pl.col("answer_key").is_null().all() & ~IS_CUT_OFF
    )
    return candidates.with_columns(correct=correct).select(
        correct=generated & pl.col("correct").fill_null(False),
        missing=generated & answered & pl.col("correct").is_null(),
    )


def has_labels(recording: Recording) -> bool:
    return recording.labels is not None and not recording.labels.is_empty()


def require_labels(recording: Recording) -> None:
    if not has_labels(recording):
        fix = grading_advice(recording.origin.parts) or "Give them in a file, with `labels`."
        raise InputError(
            f"{recording.origin.name}: has no labels, so no answer can be called correct. {fix}"
        )


def every_label(recording: Recording) -> pl.Series:
    """Whether each candidate is correct. Raises InputError if a scored task lacks any label."""
    require_labels(recording)
    flags, candidates = _flags(recording), recording.candidates
    scored = recording.tasks.select(SCORED).to_series().gather(candidates["task"])
    refuse(
        recording.origin.name,
        candidates.with_columns(missing=scored & flags["missing"]),
        pl.col("missing"),
        "task {task_id} has no label for candidate {candidate_id}. Add it to the labels",
    )
    return flags["correct"]


def _looked_up(candidates: pl.DataFrame, labels: pl.DataFrame) -> pl.Series:
    """A large table is joined in slices, each with only its own tasks' labels, to save memory."""
    slices, found = list(task_slices(candidates, 500_000)), []
    for some in slices:
        theirs = labels
        if len(slices) > 1:
            theirs = labels.filter(pl.col("task_id").is_in(some["task_id"].unique().implode()))
        joined = some.select(IDS).join(theirs, on=IDS, how="left", maintain_order="left")
        found.append(joined["correct"])
    return pl.concat(found)
