"""What sets a service's recording apart: task ids that recur, and grades that lie in each part."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from runoff_traces import run_folder
from runoff_traces.assembly import only_tasks
from runoff_traces.combine import concatenate
from runoff_traces.files import is_filled, sha256
from runoff_traces.findings import distinct
from runoff_traces.readers.labels import read_labels
from runoff_traces.regraded import with_regraded_answers
from runoff_traces.spans.folders import Folder, Home
from runoff_traces.tables import LABELS, Recording


def with_tasks_apart(spans: pl.DataFrame, services: Collection[str]) -> pl.DataFrame:
    """A service is never resumed, so a task id that a later part uses again is another task."""
    segment = pl.col("segment")
    recurs = pl.col("run").is_in(list(services)) & (segment > segment.min().over("run", "task_id"))
    return spans.with_columns(
        task_id=pl.when(recurs).then(pl.format("{}@{}", "task_id", segment)).otherwise("task_id")
    )


def with_grades_of_parts(recording: Recording, folder: Folder) -> Recording:
    """The recording with the labels and the newer answers that its parts hold."""
    graded = [home for home in folder.members if _is_graded(home)]
    if not graded:
        return recording
    segments = recording.tasks["segment"]
    numbers = [home.manifest.segments[-1].number for home in graded]
    parts = [
        _graded_part(only_tasks(recording, segments == number), home, number)
        for home, number in zip(graded, numbers, strict=True)
    ]
    rest = only_tasks(recording, ~segments.is_in(numbers).fill_null(False))
    label_files = tuple(file for part in parts for file in part.origin.label_files)
    origin = replace(
        parts[-1].origin,
        findings=distinct(finding for part in parts for finding in part.origin.findings),
        label_files=label_files,
        input_sha256={"labels": sha256(label_files[0])} if label_files else {},
    )
    return concatenate(origin, [*parts, rest])


def _is_graded(home: Home) -> bool:
    return is_filled(home.path / run_folder.LABELS) or is_filled(home.path / run_folder.ANSWERS)


def _graded_part(part: Recording, home: Home, number: int) -> Recording:
    """A part's own files know its tasks by the ids that they had before `with_tasks_apart`."""
    ids = part.candidates["task_id"]
    own_ids = ids.str.strip_suffix(f"@{number}")
    as_written = replace(part, candidates=part.candidates.with_columns(own_ids))
    part = with_regraded_answers(as_written, home.path)
    part = replace(part, candidates=part.candidates.with_columns(ids))
    path = home.path / run_folder.LABELS
    if not is_filled(path):
        return part
    names = pl.DataFrame({"task_id": own_ids, "apart": ids}).unique()
    labels = read_labels(path).join(names, on="task_id").with_columns(task_id="apart")
    origin = replace(part.origin, label_files=(path,))
    return replace(part, labels=labels.select(LABELS.names()), origin=origin)
