"""What sets a service's recording apart: task ids that recur, and each part's own files."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from runoff_traces.base.files import is_filled
from runoff_traces.format import run_folder
from runoff_traces.readers.labels import read_labels
from runoff_traces.spans.folders import Folder
from runoff_traces.tables.regraded import with_regraded_answers
from runoff_traces.tables.schema import LABELS, Recording


def with_tasks_apart(spans: pl.DataFrame, services: Collection[str]) -> pl.DataFrame:
    """A service is never resumed, so a task id that a later part uses again is another task."""
    segment = pl.col("segment")
    recurs = pl.col("run").is_in(list(services)) & (segment > segment.min().over("run", "task_id"))
    return spans.with_columns(
        task_id=pl.when(recurs).then(pl.format("{}@{}", "task_id", segment)).otherwise("task_id")
    )


def with_prices_of_parts(recording: Recording, folder: Folder) -> Recording:
    """The recording with each call's own price file named, if the parts' files differ."""
    documents = recording.origin.prices
    if len({document.content for document in documents}) < 2:
        return recording
    places = {
        home.last_segment.number: str(home.path / run_folder.PRICES) for home in folder.members
    }
    of_task = recording.tasks["segment"].replace_strict(
        places, default=None, return_dtype=pl.String
    )
    of_call = of_task.cast(pl.Categorical).gather(recording.calls["task"])
    documents = tuple(replace(document, is_of_part=True) for document in documents)
    return replace(
        recording,
        calls=recording.calls.with_columns(price_file=of_call),
        origin=replace(recording.origin, prices=documents),
    )


def with_grades_of_parts(recording: Recording, folder: Folder) -> Recording:
    """The recording with the labels and the newer answers that its parts hold."""
    homes = [home.path for home in folder.members]
    numbers = [home.last_segment.number for home in folder.members]
    segment = pl.col("segment")
    written = recording.tasks.select(
        pl.col("task_id").str.strip_suffix(pl.format("@{}", segment).fill_null("")),
        folder=segment.replace_strict(
            {number: at for at, number in enumerate(numbers)}, default=None, return_dtype=pl.UInt32
        ),
    )
    recording = with_regraded_answers(recording, homes, written)

    paths = enumerate(home / run_folder.LABELS for home in homes)
    files = {at: path for at, path in paths if is_filled(path)}
    if not files:
        return recording
    labels = pl.concat(
        read_labels(path).select(*LABELS, folder=pl.lit(at, pl.UInt32))
        for at, path in files.items()
    )
    ids = written.with_columns(apart=recording.tasks["task_id"])
    labels = labels.join(ids, on=["folder", "task_id"], maintain_order="left")
    return replace(
        recording,
        labels=labels.with_columns(task_id="apart").select(LABELS.names()),
        origin=replace(recording.origin, label_files=tuple(files.values())),
    )
