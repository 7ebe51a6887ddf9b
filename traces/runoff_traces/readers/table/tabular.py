"""Tables as people save them: CSV, JSON lines, JSON and Parquet."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

import polars as pl

from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import head, read_bytes
from runoff_traces.base.json_text import as_text, is_nested
from runoff_traces.readers.table import nested
from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.table.delimited import Delimited
from runoff_traces.readers.table.json_rows import JsonRows, Record
from runoff_traces.readers.table.limits import MAX_COLUMNS, check_size
from runoff_traces.tables.mapping import Names

_JSON_START: Final = re.compile(rb"\s*(\{\s*[\"}]|\[\s*[{\]])")


class MissingColumnError(InputError):
    """A table lacks a column that is required."""


class Cells(NamedTuple):
    """A file's rows, read a batch at a time. For JSON, each batch has its objects too."""

    batches: Iterable[tuple[pl.DataFrame, list[Record] | None]]
    locate: Callable[[int], str]
    headers: list[str] | None = None
    separator: str | None = None
    nested: Collection[str] = ()  # As in Table. It grows as the batches are read.


def read_table(
    path: Path, required: Sequence[str], names: Names | None = None, *, may_be_torn: bool = False
) -> Table:
    """Read a table whose columns get our names: `Task ID` and `taskId` become `task_id`.

    A name in `names` may be a path into a column of JSON. `may_be_torn` is for JSON lines that
    Runoff appends to, where a crash can cut the last one short.

    Raises InputError if the file is not a table or lacks a required column.
    """
    columns = Columns(path, required, names)
    cells = cells_of(path, columns, may_be_torn=may_be_torn)
    return columns.table(cells, whole_frame(path, cells))


def read_batches(path: Path, required: Sequence[str], names: Names | None) -> Iterator[Table]:
    """The same table in bounded memory, with JSON's nested values kept for `Table.records`."""
    columns = Columns(path, required, names)
    cells, first_row = cells_of(path, columns), 0

    def locate(first: int, row: int) -> str:
        return cells.locate(first + row)

    for frame, records in cells.batches:
        if frame.width and frame.height:
            yield columns.table(cells._replace(locate=partial(locate, first_row)), frame, records)
        elif frame.width:
            columns.table(cells, frame)  # A header alone is checked too.
        first_row += frame.height


class Columns:
    """Gives a file's columns our names, and checks that the required ones are there."""

    def __init__(self, path: Path, required: Sequence[str], names: Names | None) -> None:
        self._path, self._required = path, required
        self._theirs = (names or Names()).theirs
        self._ours = {column_name(theirs): our for our, theirs in self._theirs.items()}

    def rename(self, header: str) -> str:
        return self._ours.get(column_name(header), column_name(header))

    def are_in(self, row: list[str]) -> bool:
        return set(self._required) <= set(map(self.rename, row))

    def table(
        self, cells: Cells, frame: pl.DataFrame, records: list[Record] | None = None
    ) -> Table:
        table = Table.of(
            self._path,
            frame,
            cells.locate,
            records,
            headers=cells.headers,
            separator=cells.separator,
            nested=frozenset(cells.nested),
        )
        for theirs in self._theirs.values():
            table = _with_path(table, theirs)
        table = table.renamed(self.rename, lambda header: column_name(header) in self._ours)
        table = self._with_shared(table)
        if missing := [name for name in self._required if name not in table]:
            found = f"Its columns are {listed(table.headers.values(), 20)}" if table.headers else ""
            raise MissingColumnError(
                f"{self._path}: has no column {listed(missing)}. {found or 'It is empty'}. "
                f'If one of them means the same, pass `map={{"{missing[0]}": "COLUMN"}}`.'
            )
        if not self._required:
            return table
        return nested.row_for_each_id(table, self._required[0], self._theirs)

    def _with_shared(self, table: Table) -> Table:
        """Two of our columns may be mapped to one of theirs, as when a question is its own id."""
        for ours, theirs in self._theirs.items():
            if ours not in table and (other := self.rename(theirs)) in table:
                frame = table.frame.with_columns(table.frame[other].alias(ours))
                headers = {**table.headers, ours: table.headers[other]}
                table = replace(table, frame=frame, headers=headers)
        return table


@lru_cache(maxsize=4 * MAX_COLUMNS)
def column_name(header: str) -> str:
    """A header in lower case, with underscores between its words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header.strip())
    return re.sub(r"[\s_-]+", "_", spaced).lower()


def cells_of(path: Path, columns: Columns, *, may_be_torn: bool = False) -> Cells:
    start = head(path)
    if start.startswith(b"PAR1"):
        return Cells([(parquet_frame(path), None)], lambda row: f"{path} row {row + 1}")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: is a workbook or an archive. Save the table as CSV.")
    if _JSON_START.match(start) or path.suffix.lower() in (".json", ".jsonl"):
        return _json_cells(path, JsonRows(path, may_be_torn=may_be_torn))
    file = Delimited(path, columns.are_in)
    batches = ((frame, None) for frame in file.frames())
    return Cells(batches, file.locate, file.header, file.separator)


def whole_frame(path: Path, cells: Cells) -> pl.DataFrame:
    frames, rows = [], 0
    for frame, _ in cells.batches:
        frames.append(frame)
        rows += frame.height
        check_size(path, rows=rows, columns=frame.width)
    return pl.concat(frames or [pl.DataFrame()], how="diagonal", rechunk=True)


def parquet_frame(path: Path) -> pl.DataFrame:
    try:
        file = pl.scan_parquet(read_bytes(path))
        rows = file.select(pl.len()).collect().item()
        check_size(path, rows=rows, columns=len(file.collect_schema()))
        return file.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path}: is not a readable Parquet file: {error}") from None


def _json_cells(path: Path, rows: JsonRows) -> Cells:
    nested_keys: set[str] = set()

    def frame(records: list[Record]) -> pl.DataFrame:
        keys = dict.fromkeys(chain.from_iterable(records))
        check_size(path, rows=len(records), columns=len(keys))
        columns = {key: [record.get(key) for record in records] for key in keys}
        nested_keys.update(key for key, values in columns.items() if is_nested(values))
        return pl.DataFrame({key: as_text(values) for key, values in columns.items()})

    batches = ((frame(batch), batch) for batch in rows.batches())
    return Cells(batches, rows.locate, nested=nested_keys)


def _with_path(table: Table, path: str) -> Table:
    """The table with a column for a path such as `reply.usage.tokens`, if that leads anywhere."""
    if column_name(path) in map(column_name, table.headers.values()):
        return table
    for column, header in table.headers.items():
        if path.startswith(f"{header.strip()}."):
            rest = path.removeprefix(f"{header.strip()}.")
            found = [nested.value_at(value, rest) for value in nested.values(table, column)]
            if not found or any(value is not None for value in found):
                return table.with_values(path, found)
    return table
