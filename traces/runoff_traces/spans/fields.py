"""What every span has, whatever its attributes: its ids, its name and its times."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from runoff_traces.base.documents import by_field
from runoff_traces.base.errors import InputError
from runoff_traces.format import vocabulary as v
from runoff_traces.format.markers import Marker, RequestMarker
from runoff_traces.format.otlp_json import STATUS_ERROR, Span
from runoff_traces.spans.columns import COLUMNS, COUNT, FLAG, TEXT, WORD
from runoff_traces.tables.assembly import refuse


class Markers(NamedTuple):
    """Some of the start markers of one segment."""

    run: str
    segment: int
    lines: Sequence[Marker | RequestMarker]


def flatten_markers(place: object, blocks: Sequence[Markers]) -> pl.DataFrame:
    """Start markers as the spans that they would have become, without an end."""
    markers = [marker for block in blocks for marker in block.lines]
    fields = by_field(markers, type(markers[0]))
    requests = pl.Series(fields.pop("request"), dtype=pl.UInt16, strict=False)
    ids = {n: _ids(place, pl.Series(n, fields.pop(f"{n}_id"), TEXT)) for n in ("trace", "span")}
    starts = pl.Series(fields.pop("start_ns"), dtype=pl.Int64, strict=False)
    return pl.DataFrame(
        {
            name: pl.Series(values, strict=False).cast(COLUMNS[name][1])
            for name, values in fields.items()
        }
    ).with_columns(
        **ids,
        parent=pl.lit(None, pl.UInt64),
        marked_request=requests,
        start_ns=starts,
        end_ns=pl.lit(None, pl.Int64),
        failed=False,
        run=pl.Series([block.run for block in blocks for _ in block.lines], dtype=WORD),
        segment=pl.Series([block.segment for block in blocks for _ in block.lines], dtype=COUNT),
        outcome=pl.lit(v.Outcome.UNFINISHED.value, COLUMNS["outcome"][1]),
    )


def fields_of(spans: Sequence[Span]) -> list[pl.Series]:
    """The fields as they are written."""
    failed = [span.status is not None and span.status.code in STATUS_ERROR for span in spans]
    return [
        pl.Series("trace", [span.trace_id for span in spans], TEXT),
        pl.Series("span", [span.span_id for span in spans], TEXT),
        pl.Series("parent", [span.parent_span_id for span in spans], TEXT),
        pl.Series("name", [span.name for span in spans], TEXT),
        pl.Series("start_ns", [span.start_time_unix_nano for span in spans], COUNT, strict=False),
        pl.Series("end_ns", [span.end_time_unix_nano for span in spans], COUNT, strict=False),
        pl.Series("failed", failed, FLAG),
    ]


def identities(place: object, fields: pl.DataFrame) -> pl.DataFrame:
    """The fields as numbers. Raises InputError for an id or a time that cannot be one."""
    frame = fields.select(
        _ids(place, fields["trace"]),
        _ids(place, fields["span"]),
        _ids(place, fields["parent"]),
        pl.col("name").hash(),
        pl.col("start_ns", "end_ns", "failed"),
    ).rechunk()
    impossible = (pl.col("start_ns") < 0) | (pl.col("end_ns") < 0)
    message = "span {span:016x} has a time that is not nanoseconds since 1970"
    refuse(place, frame, impossible.fill_null(True), message)
    # OTLP leaves out a time that is 0, and a wall clock that steps back can reverse the two.
    timed = (pl.col("start_ns") > 0) & (pl.col("end_ns") >= pl.col("start_ns"))
    return frame.with_columns(
        pl.col("start_ns").replace(0, None), end_ns=pl.when(timed).then("end_ns")
    )


def _ids(place: object, text: pl.Series) -> pl.Series:
    """Ids as integers, from hex or from the base64 that protobuf's own JSON gives."""
    name, dtype = text.name, pl.UInt128 if text.name == "trace" else pl.UInt64
    ids = text.str.to_integer(base=16, dtype=dtype, strict=False)
    may_lack = text.null_count() if name == "parent" else 0
    if ids.null_count() == may_lack and ids.min() != 0:
        return ids
    decoded = text.str.decode("base64", strict=False).bin.encode("hex")
    from_base64 = decoded.str.to_integer(base=16, dtype=dtype, strict=False)
    ids = from_base64.zip_with(text.str.ends_with("=").fill_null(False), ids)
    faults = ids.is_null() & (text != "") if name == "parent" else ids.fill_null(0) == 0
    if faults.any():
        raise InputError(f"{place}: {text.filter(faults)[0][:40]!r} is not a {name} id.")
    return ids.replace(0, None).alias(name)
