"""Task tables: the questions that a run asks."""

import math
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Split
from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.table.tabular import read_batches, read_table
from runoff_traces.tables.mapping import Names

_KNOWN = ("id", "input", "reference", "split", "group")


@dataclass(frozen=True, slots=True)
class TaskRow:
    id: str
    input: Any
    reference: Any  # None if the row has none.
    split: Split | None
    group: str | None
    metadata: dict[str, Any]  # The other columns, under the file's own headers.


class TaskFile:
    """A file's tasks, checked and then kept on disk: memory stays flat, and edits change nothing.

    Unless it `needs_input`, it may hold only references, and `task_id` may stand for `id`.

    Raises InputError for an empty table, an empty id or input, or a repeated id.
    """

    def __init__(self, path: Path, names: Names | None = None, *, needs_input: bool = True) -> None:
        required = ["id", "input"] if needs_input else ["id"]
        if not needs_input:
            names = _with_id_column(path, names or Names())
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as this object.
        weakref.finalize(self, self._spool.close)
        self._batches: list[int] = []
        hashes = pl.Series(dtype=pl.UInt64)
        for table in read_batches(path, required, names):
            self._batches.append(self._spool.tell())
            pickle.dump(_rows(table, needs_input), self._spool)
            hashes.append(table.ids("id").hash())
        if hashes.is_empty():
            raise InputError(f"{path}: holds no tasks.")
        if hashes.n_unique() < len(hashes):
            whole = read_table(path, required, names)
            ids = whole.ids("id")
            whole.refuse(~ids.is_first_distinct(), lambda row: f"task {ids[row]} is repeated.")

    def __iter__(self) -> Iterator[TaskRow]:
        for offset in self._batches:
            self._spool.seek(offset)
            yield from pickle.load(self._spool)


def _with_id_column(path: Path, names: Names) -> Names:
    for column in ("id", "task_id"):
        with suppress(InputError):
            mapped = Names({"id": column, **names.theirs})
            next(read_batches(path, ["id"], mapped), None)
            return mapped
    return names


def _rows(table: Table, needs_input: bool) -> list[TaskRow]:
    ids = table.ids("id")
    records = table.records()
    if needs_input:
        is_empty = pl.Series([_is_empty(row.get("input")) for row in records], dtype=pl.Boolean)
        table.refuse(is_empty, lambda row: f"task {ids[row]} has no input.")
    return [
        TaskRow(
            id=task_id,
            input=None if _is_empty(record.get("input")) else record["input"],
            reference=None if _is_empty(record.get("reference")) else record["reference"],
            split=split and Split(split),
            group=group,
            metadata={table.headers[k].strip(): v for k, v in record.items() if k not in _KNOWN},
        )
        for task_id, record, split, group in zip(
            ids, records, splits(table), table.text("group"), strict=True
        )
    ]


def splits(table: Table) -> pl.Series:
    return table.choices(
        "split", {split.value: split.value for split in (Split.CALIBRATION, Split.TEST)}
    )


def _is_empty(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)  # pandas saves a missing value so.
    return value is None or (isinstance(value, str) and not value.strip())
