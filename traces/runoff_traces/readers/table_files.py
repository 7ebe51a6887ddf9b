"""The reader of candidate tables. Files that hold parts of one run are joined into one table."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby
from pathlib import Path
from typing import Final, NamedTuple

import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import note
from runoff_traces.readers import mistaken_files
from runoff_traces.readers.candidates import CandidateTable
from runoff_traces.readers.reader import Reader
from runoff_traces.readers.table import tabular
from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.table.limits import check_size
from runoff_traces.tables.content import Content
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part
from runoff_traces.tables.schema import IDS, Recording

NAME: Final = "candidate table"
_REQUIRED: Final = ("task_id",)
_RESULT_COLUMNS: Final = ("candidate_id", "answer", "output", "correct", "quality", "score")


class _File(NamedTuple):
    path: Path
    cells: tabular.Cells
    frame: pl.DataFrame


def lists_results(path: Path, names: Names) -> bool:
    """Whether a table has tasks and their candidates' results, and is no summary of them."""
    try:
        table = next(tabular.read_batches(path, _REQUIRED, names), None)
    except InputError:
        return False
    return table is not None and any(column in table for column in _RESULT_COLUMNS)


def names_candidates(path: Path, names: Names) -> bool:
    """Whether a table has both ids. Raises InputError for a file that cannot be parsed."""
    try:
        return any(tabular.read_batches(path, IDS, names))
    except tabular.MissingColumnError:
        return False


def _read(paths: Sequence[Path], names: Names) -> Iterator[Recording]:
    for _, alike in groupby(_opened(paths, names), key=lambda file: _shape(file, names)):
        for files, table in _runs(list(alike), names):
            own = [file.path for file in files]
            said = f"Read together: {counted(len(own), 'table')}, {listed(own, 3)}."
            findings = [note("several_sources", said, len(own), own)] if len(own) > 1 else []
            part = Part(name=listed(own, 3), format=NAME, files=tuple(own), names=names)
            yield CandidateTable.of(table, findings).recording(part)


def _content(part: Part) -> Content:
    return CandidateTable.of(_joined(list(_opened(part.files, part.names)), part.names)).content()


def _opened(paths: Sequence[Path], names: Names) -> Iterator[_File]:
    rows = 0
    for path in paths:
        with _naming_mistaken_file(path, names):
            cells = tabular.cells_of(path, tabular.Columns(path, _REQUIRED, names))
            frame = tabular.whole_frame(path, cells)
        rows += frame.height
        check_size(listed(paths, 3), rows=rows)
        yield _File(path, cells._replace(batches=()), frame)


@contextmanager
def _naming_mistaken_file(path: Path, names: Names) -> Iterator[None]:
    try:
        yield
    except InputError:
        mistaken_files.refuse(path, names)
        raise


def _shape(file: _File, names: Names) -> object:
    """What files must have in common to be joined. One trial's JSON may lack another's fields."""
    if file.cells.headers:
        return file.cells.separator, file.cells.headers
    if "candidate_id" in names.theirs and set(file.frame.dtypes) == {pl.String()}:
        return "trials"
    return dict(file.frame.schema)


def _runs(files: list[_File], names: Names) -> Iterator[tuple[list[_File], Table]]:
    """The files in as few tables as will do. Files that repeat candidates are different runs."""
    table = _joined(files, names)
    if len(files) == 1:
        yield files, table
        return
    ends = pl.Series([file.frame.height for file in files], dtype=table.rows.dtype).cum_sum()
    rows = pl.DataFrame(
        {
            "file": ends.search_sorted(table.rows, side="right"),
            "task_id": table.ids("task_id"),
            "arm": table.exact("arm" if "arm" in table else "model"),
            "candidate_id": table.exact("candidate_id"),
        }
    )

    def are_apart(*key: str) -> bool:
        return rows.n_unique(key) == rows.n_unique([*key, "file"])

    by_arm = rows.unique("file", keep="first", maintain_order=True).partition_by("arm")
    if are_apart("task_id") or (len(by_arm) == 1 and are_apart("task_id", "arm", "candidate_id")):
        yield files, table
    elif len(by_arm) > 1:
        for own in by_arm:
            yield from _runs([files[number] for number in own["file"]], names)
    else:
        for file in files:
            yield [file], _joined([file], names)


def _joined(files: Sequence[_File], names: Names) -> Table:
    starts = list(accumulate((file.frame.height for file in files), initial=0))

    def locate(row: int) -> str:
        number = bisect_right(starts, row) - 1
        return files[number].cells.locate(row - starts[number])

    first = files[0]
    nested = {header for file in files for header in file.cells.nested}
    frame = pl.concat([file.frame for file in files], how="diagonal", rechunk=True)
    cells = first.cells._replace(locate=locate, nested=nested)
    with _naming_mistaken_file(first.path, names):
        table = tabular.Columns(first.path, _REQUIRED, names).table(cells, frame)
    if unmapped := [theirs for ours, theirs in names.theirs.items() if ours not in table]:
        raise InputError(
            f"{table.path}: has no column {listed(unmapped)}, which `map` names. "
            f"Its columns are {listed(table.headers.values(), 20)}."
        )
    return table


READER: Final = Reader(name=NAME, claims=lambda glimpse: True, read=_read, content=_content)
