"""The reader of candidate tables. Many small files of one shape are parsed as if they were one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from pathlib import Path
from typing import Final

import polars as pl

from runoff_traces.base.documents import decode, decode_lines
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.files import head
from runoff_traces.base.findings import note
from runoff_traces.readers import foreign, tabular
from runoff_traces.readers.candidates import CandidateTable
from runoff_traces.readers.cells import Table
from runoff_traces.readers.json_rows import Record
from runoff_traces.readers.reader import Reader
from runoff_traces.tables.content import Content
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part
from runoff_traces.tables.schema import Recording

NAME: Final = "candidate table"
_REQUIRED: Final = ("task_id",)
_SMALL_BYTES: Final = 1 << 20


def _read(paths: Sequence[Path], names: Names) -> Iterator[Recording]:
    files = ((path, head(path, _SMALL_BYTES)) for path in paths)
    for _, alike in groupby(files, key=lambda file: _shape(*file)):
        yield from _recordings(dict(alike), names)


def _recordings(contents: dict[Path, bytes], names: Names) -> list[Recording]:
    """As few as will do. If the files cannot be joined, each is read alone and names its faults."""
    if len(contents) > 1:
        with suppress(InputError):
            table, files = _joined(contents, names)
            homes = pl.DataFrame([table.ids("task_id"), files]).unique()
            if not homes["task_id"].is_duplicated().any():
                said = f"Read together: {counted(len(contents), 'table')}, {listed(contents, 3)}."
                found = note("several_sources", said, len(contents), contents)
                return [CandidateTable.of(table, [found]).recording(_part(list(contents), names))]
            if len(arms := _by_arm(contents, table, files)) > 1:
                return [recording for own in arms for recording in _recordings(own, names)]
    return [_candidates(path, names).recording(_part([path], names)) for path in contents]


def _part(paths: Sequence[Path], names: Names) -> Part:
    return Part(name=listed(paths, 3), format=NAME, files=tuple(paths), names=names)


def _content(part: Part) -> Content:
    if len(part.files) == 1:
        return _candidates(part.files[0], part.names).content()
    table, _ = _joined({path: head(path, _SMALL_BYTES) for path in part.files}, part.names)
    return CandidateTable.of(table).content()


def _candidates(path: Path, names: Names) -> CandidateTable:
    try:
        table = tabular.read_table(path, _REQUIRED, names)
    except InputError:
        foreign.refuse(path, names)
        raise
    return CandidateTable.of(_with_mapped_columns(table, names))


def _with_mapped_columns(table: Table, names: Names) -> Table:
    if unmapped := [theirs for ours, theirs in names.theirs.items() if ours not in table]:
        raise InputError(
            f"{table.path}: has no column {listed(unmapped)}, which `map` names. "
            f"Its columns are {listed(table.headers.values(), 20)}."
        )
    return table


def _shape(path: Path, content: bytes) -> object:
    """What files must have in common to be joined. A large one has only itself."""
    if len(content) >= _SMALL_BYTES - 3:  # A byte order mark may have been taken off.
        return path
    if content.startswith(b"PAR1"):
        return "parquet"
    if tabular.is_json(path, content):
        return content.lstrip()[:1]
    return content.partition(b"\n")[0]


def _joined(contents: dict[Path, bytes], names: Names) -> tuple[Table, pl.Series]:
    """One table of all the files' rows, and the number of the file that each row is from."""
    path = next(iter(contents))
    columns = tabular.Columns(path, _REQUIRED, names)
    cells, heights = _joined_cells(path, list(contents.values()), columns)
    table = _with_mapped_columns(columns.whole_table(cells), names)
    ends = pl.Series(list(accumulate(heights)), dtype=table.rows.dtype)
    files = ends.search_sorted(table.rows, side="right").alias("file")
    if files.n_unique() != len(contents) or table.rows[-1] + 1 != ends[-1]:
        raise InputError(f"{path}: the rows of these tables cannot be told apart.")
    return table, files


def _by_arm(contents: dict[Path, bytes], table: Table, files: pl.Series) -> list[dict[Path, bytes]]:
    """The files in groups, by the arm or model of their first rows."""
    arms = table.text("arm" if "arm" in table else "model").filter(files.is_first_distinct())
    groups: dict[str | None, dict[Path, bytes]] = {}
    for path, arm in zip(contents, arms, strict=True):
        groups.setdefault(arm, {})[path] = contents[path]
    return list(groups.values())


def _joined_cells(
    path: Path, contents: list[bytes], columns: tabular.Columns
) -> tuple[tabular.Cells, list[int]]:
    """The cells of all the files, and how many rows each of them gave."""
    if contents[0].startswith(b"PAR1"):
        frames = tabular.parquet_frames(path, contents)
        if any(frame.schema != frames[0].schema for frame in frames):
            raise InputError(f"{path}: these tables have different columns.")
        return tabular.Cells([(pl.concat(frames), None)], str), [len(frame) for frame in frames]

    if tabular.is_json(path, contents[0]):
        if contents[0].lstrip().startswith(b"["):
            files = [decode(content, list[Record], path) for content in contents]
        else:
            files = [decode_lines(content, Record, path, 1) for content in contents]
        if len({frozenset().union(*records) for records in files}) > 1:
            raise InputError(f"{path}: these tables have different columns.")
        every = [record for records in files for record in records]
        return tabular.json_cells(path, [every], str), [len(records) for records in files]

    header = contents[0].partition(b"\n")[0]
    bodies = [content.partition(b"\n")[2].rstrip(b"\r\n") + b"\n" for content in contents]
    cells = tabular.delimited_cells(path, columns, b"".join([header, b"\n", *bodies]))
    outside_quotes = (b"".join(body.split(b'"')[::2]) for body in bodies)
    return cells, [text.count(b"\n") for text in outside_quotes]


READER: Final = Reader(name=NAME, claims=lambda glimpse: True, read=_read, content=_content)
