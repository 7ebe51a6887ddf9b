"""Values inside values: paths into JSON, and columns that hold a list in each row."""

import ast
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, Final

import msgspec
import polars as pl

from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.table.limits import check_size

_LONGEST_LITERAL: Final = 16 << 20
_POSITION: Final = re.compile(r"-?[0-9]{1,9}")


def value_at(value: Any, path: str) -> Any:
    """The value at a path such as `reply.choices.0.text`, or None if there is none.

    A number picks an item of a list, and a name is looked up in each item. A key may hold dots.
    """
    if isinstance(value, dict):
        if path in value:
            return value[path]
        key, _, rest = path.partition(".")
        while rest and key not in value:
            more, _, rest = rest.partition(".")
            key = f"{key}.{more}"
        return value_at(value[key], rest) if rest else None
    if not isinstance(value, list):
        return None
    key, _, rest = path.partition(".")
    if not _POSITION.fullmatch(key):
        found = [value_at(item, path) if isinstance(item, dict) else None for item in value]
        return found if any(item is not None for item in found) else None
    if not -len(value) <= int(key) < len(value):
        return None
    return value_at(value[int(key)], rest) if rest else value[int(key)]


def values(table: Table, column: str) -> list[Any]:
    """A column's cells, with lists and objects as such. A CSV file holds them as text."""
    cells = table.frame[column]
    if cells.dtype == pl.String and (table.separator or table.headers[column] in table.nested):
        return [parsed(cell) for cell in cells]
    return cells.to_list()


def holds_lists(table: Table, column: str) -> bool:
    cells = table.frame[column]
    if cells.dtype != pl.String:
        return isinstance(cells.dtype, pl.List | pl.Array)
    if not table.separator and table.headers[column] not in table.nested:
        return False
    first = cells.filter(cells.str.starts_with("[")).head(1)
    return any(isinstance(parsed(cell), list) for cell in first)


def row_for_each_id(table: Table, key: str, mapped: Collection[str]) -> Table:
    """Where the column `key` holds lists of ids, a row for each of them.

    The lists that are `mapped`, and any others of the same lengths, are spread with the ids. A list
    with nothing to go with it is one id, such as ["algebra", 3], unless a path led to it.
    """
    if not holds_lists(table, key):
        return table
    lists = [column for column in table.headers if holds_lists(table, column)]
    columns = [
        column
        for column in lists
        if column in mapped or _lengths(table, column) == _lengths(table, key)
    ]
    if columns == [key] and "." not in table.headers[key]:
        return table
    return replace(spread(table, columns), repeated=table.headers.keys() - columns)


def spread(table: Table, columns: Sequence[str]) -> Table:
    """A row for each item of the lists in these columns. The other cells are repeated.

    Raises InputError for a row whose lists differ in length.
    """
    for column in columns:
        if isinstance((cells := table.frame[column]).dtype, pl.List):  # Parquet packs them tightly.
            check_size(table.path, rows=int(cells.list.len().sum()))
    lists = {column: values(table, column) for column in columns}
    lengths = [
        _length(table, row, dict(zip(columns, cells, strict=True)))
        for row, cells in enumerate(zip(*lists.values(), strict=True))
    ]
    check_size(table.path, rows=sum(lengths), columns=table.frame.width)
    rows = pl.Series(
        [row for row, size in enumerate(lengths) for _ in range(size)], dtype=pl.UInt32
    )
    originals = table.originals and [dict(table.originals[row]) for row in rows]
    kept = table.without(columns, keep_headers=True)
    frame = kept.frame[rows] if kept.frame.width else pl.DataFrame(height=len(rows))
    table = replace(kept, frame=frame, rows=table.rows[rows], originals=originals)
    for column, own in lists.items():
        filled = (cell or [None] * length for cell, length in zip(own, lengths, strict=True))
        table = table.with_values(column, list(chain.from_iterable(filled)))
    return table


def _lengths(table: Table, column: str) -> list[int]:
    return [len(cell) if isinstance(cell, list) else 0 for cell in values(table, column)]


def _length(table: Table, row: int, cells: dict[str, Any]) -> int:
    lengths = {}
    for column, cell in cells.items():
        if isinstance(cell, list):
            lengths[table.headers[column]] = len(cell)
        elif cell is not None:
            table.fail(row, f"{table.headers[column]} is not a list, as it is in other rows.")
    if len(set(lengths.values())) > 1:
        told = ", ".join(f"{header} has {length:,}" for header, length in lengths.items())
        table.fail(row, f"its lists must be equally long, but {told} items.")
    return next(iter(lengths.values()), 0)


def parsed(cell: str | None) -> Any:
    """pandas writes a list into a CSV file as Python spells it, and other tools as JSON."""
    if cell and cell.startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(cell)
        if len(cell) <= _LONGEST_LITERAL:
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return ast.literal_eval(cell)
    return cell or None
