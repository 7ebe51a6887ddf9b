"""What a tool's module has to say: which files are its own, and which column is which."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec
import polars as pl

from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.findings import Finding
from runoff_traces.base.json_text import as_text, is_nested
from runoff_traces.readers.candidates import (
    LONGEST_METADATA,
    MOST_METADATA,
    CandidateTable,
    is_known,
)
from runoff_traces.readers.reader import FileHead, Reader, no_files
from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.table.json_rows import JsonRows, Record
from runoff_traces.readers.table.limits import check_size
from runoff_traces.readers.table.nested import row_for_each_id, value_at
from runoff_traces.readers.table.tabular import column_name
from runoff_traces.tables.content import Content
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part
from runoff_traces.tables.schema import Recording

T = TypeVar("T")
ROW: Final = "#"  # The path of a record's position in its file, from 0.
# Where a record is in its file, such as "line 3". It is worked out only for an error.
BILLED: Final = "#billed"  # Of a record that is one candidate: the `call_rows` of its reply.
Place = Callable[[], str]
Records = Iterable[tuple[Place, Record]]


@dataclass(frozen=True, slots=True)
class Reading:
    """The files of one run while they are read, and what has been noticed in them so far."""

    files: Sequence[Path]
    names: Names
    findings: list[Finding] = field(default_factory=list)

    @property
    def path(self) -> Path:
        """Its one file, or the folder that holds them all."""
        first = self.files[0]
        shared = (
            p for p in (first, *first.parents) if all(f.is_relative_to(p) for f in self.files)
        )
        return next(shared, first.parent)

    def name_of(self, file: Path) -> str:
        """What to call one of its files, after its path."""
        return str(file.relative_to(self.path) if self.path in file.parents else file.name)

    def rows(self, file: Path) -> Iterator[tuple[Place, Record]]:
        """The objects in a file of JSON lines, or in a JSON array."""
        rows = JsonRows(file)

        def place(row: int) -> str:
            line = rows.locate(row).removeprefix(f"{file} ")
            return line if file == self.path else f"{self.name_of(file)} {line}"

        for row, record in enumerate(rows):
            record[ROW] = row
            yield partial(place, row), record

    def checked(self, record: object, shape: type[T], place: Place) -> T:
        """Raises InputError, naming the place and the field, for a record of another shape."""
        try:
            return msgspec.convert(record, shape)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path} {place()}: {error}.") from None


def every_row(reading: Reading) -> Records:
    for file in reading.files:
        yield from reading.rows(file)


def each_alone(paths: Sequence[Path]) -> Iterable[Sequence[Path]]:
    return [[path] for path in paths]


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    """A tool's results, described as a candidate table.

    Attributes:
        name: What the format is called.
        claims: Whether a file is one of this tool's.
        columns: For each column of a candidate table, its path in a record. Of several paths with
            spaces between them, the first that has a value is taken. The user's `map` comes first.
        records: The records, where they are not simply the rows of the files.
        metadata: The path of an object whose short values describe the task. By default they are
            the record's own.
        runs: The files in groups, where one run has several.
        benchmark: The name of the benchmark that a file is for, where its task ids leave that out.
        model: The model that a file's path names, where its records name none.
        settings: Keys of `map` that `records` deals with itself.
        beside: As in Reader.
        files_in: As in Reader.
        companions: As in Reader.
    """

    name: str
    claims: Callable[[FileHead], bool]
    columns: Mapping[str, str]
    records: Callable[[Reading], Records] = every_row
    metadata: str | None = None
    runs: Callable[[Sequence[Path]], Iterable[Sequence[Path]]] = each_alone
    benchmark: Callable[[Path], str | None] = lambda path: None
    model: Callable[[Path], str | None] = lambda path: None
    settings: tuple[str, ...] = ()
    beside: Callable[[Path], Iterable[Path]] = no_files
    files_in: Callable[[Path], Sequence[Path]] = no_files
    companions: Callable[[str], str] | None = None

    def reader(self) -> Reader:
        return Reader(
            name=self.name,
            claims=self.claims,
            read=self._read,
            content=self._content,
            beside=self.beside,
            files_in=self.files_in,
            companions=self.companions,
        )

    def _read(self, paths: Sequence[Path], names: Names) -> Iterator[Recording]:
        for files in self.runs(paths):
            reading = Reading(files, names)
            part = Part(
                name=str(reading.path),
                format=self.name,
                files=tuple(files),
                names=names,
                benchmark=self.benchmark(files[0]),
                model_in_path=self.model(files[0].absolute()),
            )
            yield self._candidates(reading).recording(part)

    def _content(self, part: Part) -> Content:
        return self._candidates(Reading(part.files, part.names)).content()

    def _candidates(self, reading: Reading) -> CandidateTable:
        mapped = {k: path for k, path in reading.names.theirs.items() if k not in self.settings}
        paths = {ours: theirs.split() for ours, theirs in self.columns.items()}
        paths |= {ours: [theirs] for ours, theirs in mapped.items()}
        used = {ROW}.union(*paths.values())
        places: list[Place] = []
        columns: dict[str, list[Any]] = {ours: [] for ours in paths}
        described: list[Record] = []
        billed = []
        record: Record = {}
        for place, record in self.records(reading):
            places.append(place)
            billed.append(record.get(BILLED, ()))
            for ours, choices in paths.items():
                columns[ours].append(_first_value(record, choices))
            described.append(
                _short_values(value_at(record, self.metadata) if self.metadata else record)
            )
        if not places:
            raise InputError(f"{reading.path}: holds no results.")

        columns = {name: cells for name, cells in columns.items() if _has_values(cells)}
        if missing := [theirs for ours, theirs in mapped.items() if ours not in columns]:
            raise InputError(
                f"{reading.path}: has nothing at {listed(missing)}, which `map` names. "
                f"The keys of its records are {listed(record, 20)}."
            )
        columns.setdefault("task_id", [None] * len(places))
        keys = dict.fromkeys(key for values in described for key in values)
        check_size(reading.path, rows=len(places))
        check_size(reading.path, columns=len(keys))
        for key in list(keys)[:MOST_METADATA]:
            if key not in used and not is_known(column_name(key)):
                columns.setdefault(key, [values.get(key) for values in described])
        table = row_for_each_id(_table(reading.path, columns, places), "task_id", mapped)
        candidates = CandidateTable.of(table, reading.findings)
        return replace(candidates, billed=[billed[row] for row in candidates.table.rows])


def in_natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts `q2` before `q10`."""
    pieces = re.split(r"([0-9]+)", text)
    return [(len(piece) if piece.isdecimal() else 0, piece) for piece in pieces]


def _first_value(record: Record, paths: list[str]) -> Any:
    for path in paths:
        if (value := value_at(record, path)) is not None:
            return value
    return None


def _has_values(cells: list[Any]) -> bool:
    return any(cell is not None for cell in cells)


def _short_values(record: object) -> Record:
    """Numbers with a fraction are left out, since tools write their own results in them."""
    if not isinstance(record, dict):
        return {}
    return {
        key: value
        for key, value in record.items()
        if isinstance(value, int) or (isinstance(value, str) and len(value) <= LONGEST_METADATA)
    }


def _table(path: Path, columns: dict[str, list[Any]], places: list[Place]) -> Table:
    frame = pl.DataFrame({name: as_text(cells) for name, cells in columns.items()})
    return Table(
        path=path,
        frame=frame,
        headers={name: name for name in columns},
        rows=pl.int_range(frame.height, dtype=pl.UInt32, eager=True),
        locate=lambda row: f"{path} {places[row]()}",
        originals=None,
        separator=None,
        nested={name for name, cells in columns.items() if is_nested(cells)},
    )
