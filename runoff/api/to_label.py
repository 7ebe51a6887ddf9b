"""The file of answers to label that `decide` writes, and `labels` reads back."""

from pathlib import Path

import polars as pl

from runoff.render.spreadsheet import csv
from runoff.views.model import Table
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import write_atomically
from runoff_traces.base.findings import Finding, warning
from runoff_traces.format.scale import Scale
from runoff_traces.sources import read_content
from runoff_traces.tables.schema import IDS, Recording


def write_to_label(
    path: Path, wanted: pl.DataFrame, recording: Recording, scale: Scale | None
) -> list[Finding]:
    """The labels that are known follow the empty rows, since `labels` replaces a source's own."""
    label = pl.col("quality").eq(1).alias("correct")
    if scale is not None:
        label = scale.quality_at(pl.col("quality")).round(12).alias("quality")
    rows = wanted.with_columns(quality=pl.lit(None, pl.Float64))
    if recording.labels is not None:
        rows = pl.concat([rows, recording.labels.select(rows.columns)])
    answers = recording.candidates.select(*IDS, "answer")
    rows = rows.join(answers, on=IDS, how="left", maintain_order="left")
    if rows["answer"].head(wanted.height).has_nulls():  # Spans do not hold a whole reply.
        saved = read_content(recording, wanted["task_id"].unique().to_list()).candidates
        texts = saved.select(*IDS, saved=pl.coalesce("answer", "output"))
        rows = rows.join(texts, on=IDS, how="left", maintain_order="left")
        rows = rows.with_columns(pl.coalesce("answer", "saved"))
    table = rows.select(*IDS, "answer", label)
    write_atomically(path, csv(Table(table.columns, [], data=table)).encode())
    if wanted.is_empty() or table["answer"].head(wanted.height).count():
        return []
    said = "The source did not keep the answers' texts, so the list to label has only their ids."
    return [warning("no_answer_texts", said, fix="A server keeps them with `keep_outputs`.")]


def refuse_to_replace_work(path: Path) -> None:
    """Raises InputError if the file is there already, since someone may have begun to fill it."""
    if path.exists():
        raise InputError(f"{path}: exists already, and may hold labels. Choose another `to_label`.")
