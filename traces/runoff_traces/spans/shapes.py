"""Lines that differ only in their values, read by comparing bytes instead of by a JSON parser.

A run writes one span a line, in a few shapes that recur. Matching many lines against the shape of
one that the parser has read is several times faster. Whatever fits no shape is left to the parser.
"""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final

import msgspec
import polars as pl

if TYPE_CHECKING:
    from runoff_traces.spans.line_block import LineBlock, Template

FEWEST_BYTES: Final = 2 << 20  # Of a block that shapes are learned from. Else the parser is faster.
_RAREST_SHARE: Final = 0.005  # A shape that fewer of a block's lines have is a miss.
_MOST_MISSES: Final = 6  # Where every line differs, trying soon ends.
_LINES_TRIED: Final = 64  # In each block, for a shape that is not known yet.
_LONGEST_LINE: Final = 8_000
_LONGEST_VALUE: Final = 600
_TOO_LONG: Final = re.compile(rb':"(?:[^"\\]|\\.){%d}' % _LONGEST_VALUE)

_SPANS: Final = b'"spans":[{'
_NESTED: Final = (b'"events"', b'"links"', b'"kvlistValue"')
_FIELDS: Final = {
    b"traceId": "trace",
    b"spanId": "span",
    b"parentSpanId": "parent",
    b"name": "name",
    b"startTimeUnixNano": "start_ns",
    b"endTimeUnixNano": "end_ns",
}
# Where a span's values are. One of the groups `field`, `text` and `number` is the value itself.
_VALUE: Final = re.compile(
    rb'"(?P<name>%b)":"(?P<field>[^"]*)"' % b"|".join(_FIELDS)
    + rb'|\{"key":"(?P<key>[^"\\]*)","value":\{"(?P<kind>string|int|double)Value":'
    + rb'(?:"(?P<text>[^"]*)"|(?P<number>[-+.\deE]+))\}\}'
)
_FITS: Final = {
    b"string": (pl.String, pl.Categorical, pl.Enum),
    b"int": (pl.Int64, pl.Float64),
    b"double": (pl.Float64,),
}


class UnfitValueError(Exception):
    """A line had a known shape, but a value that only the parser can read or find fault with."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One span as the parser read it."""

    row: pl.DataFrame
    # The columns that each attribute fills as it stands. One that is not read has none, and one
    # whose value has to be interpreted is left out, so that it is a part of the shape.
    columns: Mapping[str, list[str]]


@dataclass(frozen=True, slots=True)
class _Shape:
    template: Template
    row: pl.DataFrame
    columns: dict[int, list[str]]  # Those that each value fills, by the piece that comes before it.
    tables: list[bytes] = field(default_factory=list)  # The values of the lines that were taken.

    def frame(self) -> pl.DataFrame:
        schema = self.row.schema
        try:
            values = _columns(b"".join(self.tables))
            filled = {
                name: text.cast(schema[name])
                for names, text in zip(self.columns.values(), values, strict=True)
                for name in names
            }
        except (pl.exceptions.PolarsError, msgspec.DecodeError):
            raise UnfitValueError from None
        for column in filled.values():
            if column.dtype.is_float() and not column.is_finite().all():  # JSON has no NaN.
                raise UnfitValueError
        for name in schema.keys() - filled.keys():
            filled[name] = self.row[name].new_from_index(0, len(values[0]))
        return pl.DataFrame(filled)


class Shapes:
    """The shapes met so far, and the lines that had them."""

    def __init__(self, sample_of: Callable[[bytes], Sample | None]) -> None:
        """`sample_of` parses a line, and gives None unless it holds exactly one valid span."""
        self._sample_of = sample_of
        self._known: dict[Template, _Shape] = {}
        self._misses = 0

    def sift(self, content: bytes) -> bytes:
        """Take the lines that have a common shape, and return the rest. Raises UnfitValueError."""
        may_learn = len(content) >= FEWEST_BYTES and self._misses < _MOST_MISSES
        if not (may_learn or self._known):
            return content
        from runoff_traces.spans.line_block import LineBlock  # NumPy is slow to import.

        block = LineBlock(content, _LONGEST_VALUE)
        if self._known:
            self._take(block, list(self._known))
        if may_learn:
            self._learn(block)
        return block.rest()

    def frames(self) -> list[pl.DataFrame]:
        """A row for each line that was taken. Raises UnfitValueError."""
        return [shape.frame() for shape in self._known.values() if shape.tables]

    def _learn(self, block: LineBlock) -> None:
        for number in random.Random(0).choices(range(len(block)), k=_LINES_TRIED):
            if self._misses >= _MOST_MISSES:
                return
            if not (block.is_left(number) and _is_plain(line := block.line(number))):
                continue
            taken = 0
            if (sample := self._sample_of(line)) and (shape := _shape(line, sample)):
                self._known.setdefault(shape.template, shape)
                taken = self._take(block, [shape.template])
            if taken <= _RAREST_SHARE * len(block):
                self._misses += 1

    def _take(self, block: LineBlock, templates: Sequence[Template]) -> int:
        taken = 0
        for template, places in block.take(templates):
            shape = self._known[template]
            # No value holds a quote, so quotes can separate them for Polars' reader.
            if (table := block.table(template, places, shape.columns, separator='"')) is None:
                raise UnfitValueError
            shape.tables.append(table)
            taken += places.shape[1]
        return taken


def may_have_shapes(start: bytes) -> bool:
    """Whether nearly all of a file that starts like this can be read by the shapes of its lines."""
    lines = start.split(b"\n")[:-1]
    return sum(map(len, filter(_is_plain, lines))) > 0.8 * len(start)


def _is_plain(line: bytes) -> bool:
    if len(line) > _LONGEST_LINE or line.count(b'"spanId":"') != 1 or _SPANS not in line:
        return False
    return not (any(nested in line for nested in _NESTED) or _TOO_LONG.search(line))


def _shape(line: bytes, sample: Sample) -> _Shape | None:
    pieces: list[bytes] = []
    columns = {}
    done, schema = 0, sample.row.schema
    seen: set[str] = set()
    for found in _VALUE.finditer(line, line.index(_SPANS)):
        if found["name"]:
            group, names = "field", [_FIELDS[found["name"]]]
        else:
            group = "number" if found["number"] else "text"
            known = sample.columns.get(found["key"].decode())
            if known is None or any(schema[name] not in _FITS[found["kind"]] for name in known):
                continue
            names = known
        if seen.intersection(names):  # A name is there twice, as when the scope comes last.
            return None
        if found[group].endswith(b"\\"):  # The quote after it may be a part of the value.
            return None
        seen.update(names)
        if names:
            columns[len(pieces)] = names
        pieces.append(line[done : found.start(group)])
        done = found.end(group)
    if not seen >= {"trace", "span", "name"}:
        return None
    return _Shape((*pieces, line[done:]), sample.row, columns)


def _columns(table: bytes) -> list[pl.Series]:
    """The contents of JSON strings, with quotes between them and a row on each line, as text."""
    frame = pl.read_csv(table, has_header=False, separator='"', quote_char=None, infer_schema=False)
    columns = [column.fill_null("") if column.has_nulls() else column for column in frame]
    return list(map(_unescaped, columns)) if b"\\" in table else columns


def _unescaped(column: pl.Series) -> pl.Series:
    if not column.str.contains("\\", literal=True).any():
        return column
    listed = '","'.join(column.to_list())
    return pl.Series(msgspec.json.decode(f'["{listed}"]'), dtype=pl.String)
