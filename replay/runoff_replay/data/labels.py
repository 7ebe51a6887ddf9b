"""Where labels meet candidates. Nothing that selects imports this module."""

from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Outcome, Split
from runoff_traces.tables.assembly import refuse
from runoff_traces.tables.parts import grading_advice
from runoff_traces.tables.schema import IDS, IS_CUT_OFF, IS_TASK, Recording, task_slices

if TYPE_CHECKING:  # Accounting reads labels too, and has no other need of NumPy.
    from runoff_replay.arrays import Flags, Floats

# Of the tasks table: those whose answers count, and those of them that ran to their end.
COUNTS = IS_TASK & pl.col("split").ne_missing(Split.TIMING.value)
SCORED = pl.col("whole") & COUNTS


class Labelled(StrEnum):
    """How many of some tasks have a label for every answer."""

    NONE = "none"  # There is no label at all.
    SOME = "some"
    MOST = "most"  # At least 95%.
    ALL = "all"

    @property
    def shows_accuracy(self) -> bool:
        return self in (Labelled.MOST, Labelled.ALL)


class Labels(NamedTuple):
    """Arrays with an entry for each row of the candidates table."""

    quality: "Floats"  # From 0 to 1: right is 1, and wrong or unanswered 0. NaN is unknown.
    correct: "Flags"  # Its quality is 1.
    missing: "Flags"  # It has an answer, and no label says how good that is.
    given: "Flags"  # It has a label of its own.


def labels_of(recording: Recording) -> Labels:
    columns = _columns(recording)
    return Labels._make(columns[name].to_numpy() for name in Labels._fields)


def _columns(recording: Recording) -> pl.DataFrame:
    candidates, labels = recording.candidates, recording.labels
    if labels is None or labels.is_empty():
        given = pl.repeat(None, candidates.height, dtype=pl.Float64, eager=True)
    elif labels.select(IDS).equals(candidates.select(IDS)):
        given = labels["quality"]
    else:
        given = _looked_up(candidates, labels)

    generated = (pl.col("outcome") == Outcome.SUCCESS.value).fill_null(False)
    has_key = pl.col("answer_key").is_not_null()
    answered = generated & (has_key | (~has_key.any() & ~IS_CUT_OFF))
    label = pl.col("label")
    table = candidates.with_columns(label=pl.when(generated).then(given))
    table = table.with_columns(given=label.is_not_null())
    if given.count() and table.select((has_key & label.is_null()).any()).item():
        # A label belongs to an answer, so it holds for every candidate that gave the same one.
        agreed = pl.when(label.min() == label.max()).then(label.min()).over("task", "answer_key")
        table = table.with_columns(pl.coalesce(label, pl.when(has_key).then(agreed)))
    quality = pl.coalesce(label, pl.when(~answered).then(0.0))
    return table.select(
        "given", quality=quality, correct=quality.eq_missing(1), missing=quality.is_null()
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
    flags, candidates = _columns(recording), recording.candidates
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
        found.append(joined["quality"])
    return pl.concat(found)
