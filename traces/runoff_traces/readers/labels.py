"""Labels: a table with a row for each candidate, or the lab's nested `labels.json`."""

import re
from pathlib import Path

import msgspec
import polars as pl

from runoff_traces.base.documents import UNDECODABLE, by_field, decode
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import head, line_blocks, read_bytes
from runoff_traces.format.run_folder import Label, belongs_to_run
from runoff_traces.format.vocabulary import FORMAT_VERSION
from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.table.tabular import read_table
from runoff_traces.tables.assembly import are_distinct, as_labels
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import IDS, LABELS

_LABEL_COLUMNS = ("correct", "quality")
_NESTED = re.compile(rb'\s*\{\s*(\}\s*$|"(?:[^"\\]|\\.)*"\s*:\s*\{)')


class _OnlyLabel(Label, frozen=True, gc=False, forbid_unknown_fields=True):
    """A line that has nothing for the reader of tables to interpret."""


def label_column(table: Table, names: Names) -> str | None:
    """The column that holds a table's labels. `correct` comes first, unless ratings are named."""
    wants_ratings = names.quality_scale or "quality" in names.theirs
    order = reversed(_LABEL_COLUMNS) if wants_ratings else _LABEL_COLUMNS
    return next((name for name in order if name in table), None)


def label_cells(table: Table, column: str) -> pl.Series:
    return table.booleans(column) if column == "correct" else table.scores(column)


def read_labels(path: Path, names: Names | None = None) -> pl.DataFrame:
    """One row for each labelled candidate. A row with an empty label labels nothing.

    Raises InputError if a candidate is labelled in two ways.
    """
    start = head(path)
    if not start.strip():
        return pl.DataFrame(schema=LABELS)
    if _NESTED.match(start) and not re.search(rb"\}\s*\n\s*\{", start):
        return _nested(path)
    is_of_run = belongs_to_run(path)
    if is_of_run and not (names and names.theirs) and (own := _as_runoff_wrote(path)) is not None:
        return own if are_distinct(own, IDS) else _latest(own)

    table = read_table(path, IDS, names, may_be_torn=True)
    column = label_column(table, names or Names())
    if column is None:
        raise InputError(
            f"{path}: has no column correct or quality. Its columns are "
            f"{listed(table.headers.values(), 20)}. If one of them holds the labels, pass "
            '`map={"correct": "COLUMN"}`.'
        )
    if "format_version" in table:
        table.refuse(
            table.integers("format_version") > FORMAT_VERSION,
            lambda _: "this label is from a later release. Upgrade Runoff.",
        )
    columns = _LABEL_COLUMNS if is_of_run else [column]  # A run's lines may be of both kinds.
    cells = [table.ids("task_id"), table.ids("candidate_id")]
    cells += [label_cells(table, name) for name in columns]
    labels = as_labels(pl.DataFrame(cells), keep_empty=True)
    if "answer_key" in table:
        labels = labels.with_columns(table.text("answer_key"))
    known = pl.col("quality").is_not_null()
    if are_distinct(labels, IDS):
        return labels.filter(known)
    if is_of_run:
        return _latest(labels.filter(known))
    first = pl.col("quality").drop_nulls().first().over(IDS)
    table.refuse(
        labels.select(pl.col("quality") != first).to_series(),
        lambda row: "candidate {}/{} is labelled both ways.".format(*labels.row(row)),
    )
    return labels.filter(known).unique(IDS, maintain_order=True)


def _as_runoff_wrote(path: Path) -> pl.DataFrame | None:
    """A quick reading of a run's labels. None if a line is torn, or was written by hand."""
    decoder, frames = msgspec.json.Decoder(_OnlyLabel), []
    for _, block in line_blocks(path):
        try:
            labels = decoder.decode_lines(block)
        except UNDECODABLE:
            return None
        frames.append(pl.DataFrame(by_field(labels, Label), schema=LABELS))
    return as_labels(pl.concat(frames, rechunk=True))


def _latest(labels: pl.DataFrame) -> pl.DataFrame:
    """A run appends a correction."""
    return labels.unique(IDS, keep="last", maintain_order=True)


def _nested(path: Path) -> pl.DataFrame:
    content = read_bytes(path)
    try:
        tasks = decode(content, dict[str, dict[str, bool]], path)
    except InputError:
        for task_id, labels in decode(content, dict[str, dict[str, object]], path).items():
            for candidate_id, label in labels.items():
                if not isinstance(label, bool):
                    raise InputError(
                        f"{path}: the label of {task_id}/{candidate_id} must be true or false."
                    ) from None
        raise
    flat = pl.DataFrame(
        {
            "task_id": [task_id for task_id, labels in tasks.items() for _ in labels],
            "candidate_id": [name for labels in tasks.values() for name in labels],
            "correct": [label for labels in tasks.values() for label in labels.values()],
        },
        schema={name: LABELS[name] for name in (*IDS, "correct")},
    )
    return as_labels(flat)
