"""Phoenix's exports, restated as OTLP: the pages of its REST API, and its data frame of spans.

The OpenTelemetry SDK's `span.to_json()` has the fields of a REST span, and so is read here too.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec
import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.base.files import head, reading
from runoff_traces.format.otlp_json import (
    STATUS_ERROR,
    Attribute,
    ResourceSpans,
    ScopeSpans,
    Span,
    Status,
    Value,
)
from runoff_traces.readers.reader import FileHead
from runoff_traces.readers.table import nested, tabular
from runoff_traces.readers.table.json_rows import JsonRows, Record

_FRAME_COLUMNS: Final = ("context.trace_id", "context.span_id", "start_time")
_KIND: Final = "openinference.span.kind"
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_PAGE: Final = re.compile(rb'\s*\{\s*("next_cursor"\s*:[^,]*,\s*)?"data"\s*:\s*\[')
_PAGE_FIELDS: Final = re.compile(
    rb'"context"\s*:\s*\{[^{}]*"span_id"|"string_value"\s*:|"start_time_unix_nano"'
    rb'|"data"\s*:\s*\[\s*\]\s*,\s*"next_cursor"'
)
_PYTHON_VALUE: Final = re.compile(r"\[?\{'|\['")  # How pandas writes a dict or a list in CSV.
# The most spans that the client's get_spans and get_spans_dataframe give, unless told otherwise.
_LIMIT_OF_LIST, _LIMIT_OF_FRAME = 100, 1000


class Export(NamedTuple):
    resources: list[ResourceSpans]
    has_more: bool  # Phoenix holds further spans, or seems to.


class _Context(msgspec.Struct):
    trace_id: str
    span_id: str


class _Row(msgspec.Struct):
    context: _Context
    start_time: Any
    end_time: Any = None
    name: str | None = None
    parent_id: str | None = None
    span_kind: str | None = None
    status_code: int | str | None = None
    attributes: Record | None = None


def claims(file: FileHead) -> bool:
    if _PAGE.match(file.start) and _PAGE_FIELDS.search(file.start):
        return True
    return "task_id" not in (columns := _columns(file)) and (
        columns >= set(_FRAME_COLUMNS) or _is_span(file)
    )


def parse_phoenix(path: Path) -> Export:
    """Raises InputError, naming the span by its number in the file, for one that is malformed."""
    records, cursors = [], []
    for record in _records(path):
        if isinstance(record.get("data"), list):
            records += record["data"]
            cursors.append(record.get("next_cursor"))
        elif isinstance(ids := record.get("context.span_id"), dict):  # pandas' JSON of columns.
            records += [{name: nested.value_at(record[name], at) for name in record} for at in ids]
        else:
            records.append(record)
    spans = []
    for number, record in enumerate(records, 1):
        try:
            spans.append(_span(msgspec.convert(_as_rest(record), _Row)))
        except (msgspec.ValidationError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{path}, span {number}: {error}.") from None
    limit = _LIMIT_OF_FRAME if records and "context.span_id" in records[0] else _LIMIT_OF_LIST
    has_more = all(cursors) if cursors else len(spans) == limit and "resource" not in records[0]
    return Export([ResourceSpans(scope_spans=(ScopeSpans(spans=tuple(spans)),))], has_more)


def _columns(file: FileHead) -> set[str]:
    if file.start.startswith(b"PAR1"):
        unreadable = pl.exceptions.PolarsError, pl.exceptions.PanicException
        with reading(file.path) as content, suppress(*unreadable, OSError):
            return set(pl.read_parquet_schema(content))  # type: ignore[arg-type]
        return set()
    lines = file.start.decode(errors="replace").splitlines()
    header = next((line for line in lines if "context.span_id" in line), None)
    return set(file.record or re.findall(r"[\w.]+", header)) if header else set()


def _is_span(file: FileHead) -> bool:
    return (
        b'"span_id"' in file.start
        and file.has("context", "start_time")
        and b'"span_id"' in bytes(file.record["context"])
        and not file.has("task_id")
    )


def _records(path: Path) -> Iterator[Record]:
    start = head(path)
    if start.startswith(b"PAR1"):
        yield from tabular.parquet_frame(path).iter_rows(named=True)
    elif start.lstrip().startswith((b"{", b"[")):
        yield from JsonRows(path)
    else:
        cells = tabular.cells_of(path, tabular.Columns(path, _FRAME_COLUMNS, None))
        headers = [header.strip() for header in cells.headers or ()]
        for row in tabular.whole_frame(path, cells).iter_rows():
            if any(row) and list(row) != headers:
                yield {name: _from_csv(name, cell) for name, cell in zip(headers, row, strict=True)}


def _from_csv(column: str, cell: str | None) -> Any:
    if not cell or not column.startswith("attributes.") or column.endswith(".value"):
        return cell or None
    if re.fullmatch(r"-?[0-9]{1,15}\.(0|[0-9]+[eE]\+?[0-9]{1,2})", cell):
        return float(cell)
    return nested.parsed(cell) if _PYTHON_VALUE.match(cell) else cell


def _as_rest(record: Any) -> Any:
    """A row of the data frame, or a span of the route `spans/otlpv1`, as the other route has it."""
    if not isinstance(record, dict):
        return record
    status = record.get("status_code") or nested.value_at(record, "status.status_code")
    if "context.span_id" in record:
        context = {name: record.get(f"context.{name}") for name in _Context.__struct_fields__}
        attributes = {
            name.removeprefix("attributes."): value
            for name, value in record.items()
            if name.startswith("attributes.")
        }
        return record | {"context": context, "attributes": attributes}
    if "span_id" not in record:
        return record | {"status_code": status}
    pairs = msgspec.convert(record.get("attributes") or [], list[Record])
    return {
        "context": record,
        "name": record.get("name"),
        "parent_id": record.get("parent_span_id"),
        "start_time": record.get("start_time_unix_nano"),
        "end_time": record.get("end_time_unix_nano"),
        "status_code": nested.value_at(record, "status.code"),
        "attributes": {str(pair.get("key")): _plain(pair.get("value")) for pair in pairs},
    }


def _without_fraction(value: Any) -> Any:
    """pandas holds a column of integers as floats, if some of its cells are empty."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _plain(value: Any) -> Any:
    """The one field that is set in an OTLP value."""
    fields = msgspec.convert(value or {}, Record)
    if isinstance(items := nested.value_at(fields, "array_value.values"), list):
        return list(map(_plain, items))
    return next((field for field in fields.values() if field is not None), None)


def _span(row: _Row) -> Span:
    attributes = dict(_flattened("", row.attributes))
    if row.span_kind not in (None, "UNKNOWN"):
        attributes.setdefault(_KIND, row.span_kind)
    failed = row.status_code in (*STATUS_ERROR, "ERROR")
    return Span(
        trace_id=row.context.trace_id.removeprefix("0x"),
        span_id=row.context.span_id.removeprefix("0x"),
        parent_span_id=row.parent_id and row.parent_id.removeprefix("0x"),
        name=row.name,
        start_time_unix_nano=_unix_ns(row.start_time),
        end_time_unix_nano=_unix_ns(row.end_time),
        attributes=tuple(Attribute(key, Value.of(value)) for key, value in attributes.items()),
        status=Status(STATUS_ERROR[0]) if failed else None,
    )


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Phoenix nests attributes at the dots in their names. This gives them those names again."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}" if key else str(name), inner)
    elif value is not None and value == value:
        yield key, _without_fraction(value)


def _unix_ns(time: Any) -> int:
    """From a date, or from seconds, milliseconds, microseconds or nanoseconds since 1970."""
    if isinstance(time, str):
        time = int(time) if time.isdecimal() else datetime.fromisoformat(time.strip())
    if isinstance(time, datetime):
        moment = time.replace(tzinfo=time.tzinfo or UTC)
        return (moment - _EPOCH) // timedelta(microseconds=1) * 1000
    number = msgspec.convert(time or 0, int | float)
    while 1 <= number < 10**17:
        number *= 1000
    return int(number)
