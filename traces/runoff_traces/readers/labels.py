"""Labels: a table with a row for each candidate, or the lab's nested `labels.json`."""

import re
from pathlib import Path

import msgspec
import polars as pl

from runoff_traces.base.documents import UNDECODABLE, by_field, decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import head, line_blocks, read_bytes
from runoff_traces.format.run_folder import Label, belongs_to_run
from runoff_traces.format.vocabulary import FORMAT_VERSION
from runoff_traces.readers.tabular import read_table
from runoff_traces.tables.assembly import are_distinct
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import IDS, LABELS

_NESTED = re.compile(rb'\s*\{\s*(\}\s*$|"(?:[^"\\]|\\.)*"\s*:\s*\{)')


class _OnlyLabel(Label, frozen=True, gc=False, forbid_unknown_fields=True):
    """A line that has nothing for the reader of tables to interpret."""


def read_labels(path: Path, names: Names | None = None) -> pl.DataFrame:
    """One row for each labelled candidate. A row whose `correct` is empty labels nothing.

    Raises InputError if a candidate is labelled both ways.
    """
    start = head(path)
    if not start.strip():
        return pl.DataFrame(schema=LABELS)
    if _NESTED.match(start) and not re.search(rb"\}\s*\n\s*\{", start):
        return _nested(path)
    is_of_run = belongs_to_run(path)
    if is_of_run and not (names and names.theirs) and (own := _as_runoff_wrote(path)) is not None:
        return own if are_distinct(own, IDS) else _latest(own)

    table = read_table(path, list(LABELS), names, may_be_torn=True)
    if "format_version" in table:
        table.refuse(
            table.integers("format_version") > FORMAT_VERSION,
            lambda _: "this label is from a later release. Upgrade Runoff.",
        )
    labels = pl.DataFrame(
        [table.ids("task_id"), table.ids("candidate_id"), table.booleans("correct")]
    )
    if "answer_key" in table:
        labels = labels.with_columns(table.text("answer_key"))
    known = pl.col("correct").is_not_null()
    if are_distinct(labels, IDS):
        return labels.filter(known)
    if is_of_run:
        return _latest(labels.filter(known))
    first = pl.col("correct").drop_nulls().first().over(IDS)
    table.refuse(
        labels.select(pl.col("correct") != first).to_series(),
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
    return pl.concat(frames, rechunk=True)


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
    return pl.DataFrame(
        {
            "task_id": [task_id for task_id, labels in tasks.items() for _ in labels],
            "candidate_id": [name for labels in tasks.values() for name in labels],
            "correct": [label for labels in tasks.values() for label in labels.values()],
        },
        schema=LABELS,
    )
