"""Spans as a frame: a row for each, and a column for each attribute that Runoff reads."""

from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import Any, Final

import msgspec
import polars as pl

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.json_text import as_text
from runoff_traces.format import vocabulary as v
from runoff_traces.format.otlp_json import Attribute, Resource, ResourceSpans, Span, Value
from runoff_traces.format.spellings import DETAILS, MLFLOW_TEXTS, SPAN_NAME, looks_like_usage
from runoff_traces.readers.candidates import MAX_SCORE_NAMES
from runoff_traces.spans.columns import (
    COLUMNS,
    COUNT,
    FLAG,
    NUMBER,
    SCOPE,
    SCORE,
    TEXT,
    sources_of_columns,
)
from runoff_traces.spans.fields import fields_of, identities
from runoff_traces.spans.packed_usage import PACKED_KEYS, unpack
from runoff_traces.spans.reading import Parsed
from runoff_traces.spans.tools import with_tool_names
from runoff_traces.tables.assembly import refuse
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import TOKEN_COLUMNS

_MOST_KEYS_REMEMBERED: Final = 2_000
_BATCH_BYTES: Final = 256 << 10
_KINDS: Final[dict[pl.DataType, tuple[type, str]]] = {
    COUNT: (int, "a count"),
    NUMBER: (float, "a number"),
    FLAG: (bool, "true or false"),
}


class Flattener:
    """Collects spans, a batch at a time, and then gives them as one frame.

    Each batch becomes columns at once, while its objects are still in the CPU's cache.
    """

    def __init__(self, place: object, names: Names) -> None:
        self._place = place
        self._sources = sources_of_columns(names)
        self._wanted = {key for keys, _ in self._sources.values() for key in keys}
        self._wanted.update(PACKED_KEYS, MLFLOW_TEXTS)
        self.unread_usage: set[str] = set()  # Attributes that look like usage, and are not read.
        self.keys: set[str] = set()  # The attributes that were seen, for suggesting a mapping.
        self._batches: list[pl.DataFrame] = []
        self._waiting: list[ResourceSpans] = []  # For the next batch.
        self._waiting_bytes = 0
        self._resources: list[Resource] = []  # Each with its scope's name as one more attribute.
        self._resource_rows: dict[tuple[bytes, str], int] = {}

    def add(self, parsed: Parsed) -> None:
        """Raises InputError for an attribute that is not of its type."""
        self._waiting += parsed.resources
        self._waiting_bytes += parsed.size
        if self._waiting_bytes >= _BATCH_BYTES:
            self._end_batch()

    def _end_batch(self) -> None:
        self._batches.append(self._rows(self._waiting))
        self._waiting, self._waiting_bytes = [], 0

    def _rows(self, resources: Iterable[ResourceSpans]) -> pl.DataFrame:
        spans: list[Span] = []
        rows: list[int] = []
        resource, scope, row = msgspec.Raw(), "", [0]
        for entry in resources:
            for group in entry.scope_spans or entry.instrumentation_library_spans:
                if entry.resource != resource or group.scope.name != scope:
                    resource, scope = entry.resource, group.scope.name
                    row = [self._resource_row(bytes(resource), scope)]
                spans += group.spans
                rows += row * len(group.spans)
        own = self._attributes(spans, lambda at: f"span {spans[at].span_id}")
        resource_rows = pl.Series("resource", rows, pl.UInt32)
        return pl.DataFrame([*fields_of(spans), resource_rows, *own])

    def frame(self) -> pl.DataFrame:
        """The spans, with only the columns that some of them have.

        Raises InputError for an id, a time or a count that cannot be one.
        """
        self._end_batch()
        own = pl.concat(self._batches, how="diagonal", rechunk=False)
        shared = self._attributes(self._resources, lambda _: "a resource")
        holders = own, pl.DataFrame([values.gather(own["resource"]) for values in shared])
        spellings = {
            column: found
            for column, (keys, _) in self._sources.items()
            if (found := [h[n] for k in keys for h in holders if (n := _cell(column, k)) in h])
        }
        frame = identities(self._place, own).with_columns(
            _best(column, found) for column, found in spellings.items()
        )
        for column in TOKEN_COLUMNS:
            _check_count(self._place, frame, column, spellings.get(column, []))
        return with_tool_names(frame, own["name"])

    def _resource_row(self, resource: bytes, scope: str) -> int:
        if (resource, scope) not in self._resource_rows:
            own = decode(resource, Resource, f"{self._place}, in a resource", strict=False)
            attributes = [*(own.attributes or ()), Attribute(SCOPE, Value(scope))]
            self._resources.append(Resource(tuple(attributes)))
        return self._resource_rows.setdefault((resource, scope), len(self._resource_rows))

    def _attributes(
        self, holders: Sequence[Span | Resource], name: Callable[[int], str]
    ) -> list[pl.Series]:
        """A typed column for each spelling of each of our columns that these holders have."""
        cells = _cells(holders, self._wanted)
        if SPAN_NAME in self._wanted:
            cells[SPAN_NAME] = [getattr(holder, "name", None) or None for holder in holders]
        for key in sorted(cells.keys() - self.keys):
            self._notice(key)
        self._unpack(cells)
        for key in cells.keys() - self._wanted - self.unread_usage:
            if looks_like_usage(key) and any(cells[key]):
                self.unread_usage.add(key)

        def where(key: str, row: int) -> str:
            return f"{self._place}: {name(row)} has {key}"

        return [
            _typed(cells[key], dtype, partial(where, key)).alias(_cell(column, key))
            for column, (keys, dtype) in self._sources.items()
            for key in dict.fromkeys(keys)
            if key in cells
        ]

    def _unpack(self, cells: dict[str, list[Any]]) -> None:
        """Turn the attributes that hold JSON or a list into plain ones."""
        marks = (enumerate(cells[key]) for key in cells.keys() & MLFLOW_TEXTS)
        if encoded := {row for texts in marks for row, text in texts if _is_quoted(text)}:
            for key in cells.keys() & self._wanted - {SPAN_NAME}:
                for row in encoded:
                    cells[key][row] = _unquoted(cells[key][row])
        self.unread_usage.update(filter(looks_like_usage, unpack(cells)))
        for key in cells.keys() & {v.FINISH_REASONS, v.HIDDEN_PREFIX + v.FINISH_REASONS}:
            cells[key] = [_first(reasons) for reasons in cells[key]]

    def _notice(self, key: str) -> None:
        if key.startswith(v.SCORE_PREFIX):
            self._sources.setdefault(SCORE + key.removeprefix(v.SCORE_PREFIX), ([key], NUMBER))
            if len(self._sources) - len(COLUMNS) > MAX_SCORE_NAMES:
                raise InputError(
                    f"{self._place}: has over {MAX_SCORE_NAMES} score names, the limit."
                )
        if key in self._wanted or len(self.keys) < _MOST_KEYS_REMEMBERED:
            self.keys.add(key)


def _cells(holders: Sequence[Span | Resource], wanted: Set[str]) -> dict[str, list[Any]]:
    """The values of each attribute, by row. Unwanted attributes share a list that is not read."""
    cells: dict[str, list[Any]] = {}
    unread: list[Any] = [None] * len(holders)
    # The hottest loop in reading: a method call or a dict subclass here would double its time.
    for row, holder in enumerate(holders):
        for attribute in holder.attributes or ():
            if (value := attribute.value) is None:
                continue
            scalar = value.string_value or value.int_value or value.double_value or value.scalar()
            try:
                cells[attribute.key][row] = scalar
            except KeyError:
                key = attribute.key
                is_read = key in wanted or key.startswith(v.SCORE_PREFIX) or looks_like_usage(key)
                cells[key] = [None] * len(holders) if is_read else unread
                cells[key][row] = scalar
    return cells


def _is_quoted(text: Any) -> bool:
    return type(text) is str and text.startswith('"')


def _unquoted(text: Any) -> Any:
    """JSON's text or null as such. Its numbers and objects can be read from their text."""
    if _is_quoted(text) or text == "null":
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(text)
    return text


def _first(listed: Any) -> Any:
    """The first item of a list, which Jaeger gives as JSON text."""
    if type(listed) is str:
        return listed.lstrip('["').partition('"')[0].rstrip("]") or None
    if type(listed) is Value and listed.array_value and listed.array_value.values:
        first = listed.array_value.values[0]
        return first and first.string_value
    return None


def _cell(column: str, key: str) -> str:
    return f"{column} from {key}"


def _best(column: str, spellings: Sequence[pl.Series]) -> pl.Expr:
    """The first spelling that each span has. A negative limit means none, as in llama.cpp."""
    value = pl.coalesce(spellings)
    is_limit = spellings[0].dtype == COUNT and column not in TOKEN_COLUMNS
    return (pl.when(value >= 0).then(value) if is_limit else value).alias(column)


def _check_count(
    place: object, frame: pl.DataFrame, column: str, spellings: Sequence[pl.Series]
) -> None:
    if spellings:
        problem = f"span {{span:016x}} has {column} = {{{column}}}, which is not a count"
        refuse(place, frame, pl.col(column) < 0, problem)
    for other in spellings[1:]:
        if DETAILS in other.name:
            continue  # A provider's own figure may be counted in another way.
        problem = f"span {{span:016x}} gives two different counts of {column}"
        is_foreign = pl.col("outcome").is_null() if "outcome" in frame else True
        refuse(place, frame, (pl.col(column) != other) & is_foreign, problem)


def _typed(values: list[Any], dtype: pl.DataType, name: Callable[[int], str]) -> pl.Series:
    """A column of this type, though a number may have been written as text or an id as a number."""
    kind, meant = _KINDS.get(dtype, (str, "a known value"))
    types = set(map(type, values))
    if Value in types:  # A list or a map is no value of any column.
        values = [None if type(value) is Value else value for value in values]
    if types <= {Value, kind, type(None), int if kind is float else kind}:
        given = pl.Series(
            values,
            dtype=TEXT if kind is str else pl.Int128 if kind is int else dtype,
            strict=False,
        )
    else:
        given = as_text([str(value) if type(value) is float else value for value in values])
        if kind is int:  # JavaScript writes a count as a float, and an unknown one as NaN.
            given = given.replace("nan", None).str.strip_suffix(".0")
        elif kind is float:  # A verdict is a score too.
            given = given.str.to_lowercase().replace({"true": "1", "false": "0"})
    is_word = kind is bool and given.dtype == TEXT
    typed = given.str.to_lowercase() == "true" if is_word else given.cast(dtype, strict=False)
    if typed.null_count() > given.null_count():
        row = (typed.is_null() & given.is_not_null()).arg_true()[0]
        raise InputError(f"{name(row)} = {values[row]!r:.60}, which is not {meant}.")
    return typed
