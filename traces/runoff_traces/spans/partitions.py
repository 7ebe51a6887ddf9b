"""Spans regrouped into partitions of whole tasks, so that memory holds one partition at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Final, Self

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.spans import reading
from runoff_traces.spans.flatten import Flattener
from runoff_traces.spans.migration import migrated
from runoff_traces.tables.mapping import Names

PARTITION_SPANS: Final = 80_000

SegmentCounts = Counter[tuple[str, int]]  # Spans by run id and segment.


@dataclass(frozen=True, slots=True)
class SpanBatch:
    """Flattened spans, with what is needed to route them."""

    spans: pl.DataFrame
    traces: pl.DataFrame  # trace, task_id, start_ns, spans
    counts: SegmentCounts
    roles: frozenset[str]
    keys: frozenset[str] = frozenset()
    unread_usage: frozenset[str] = frozenset()
    torn: tuple[Path, ...] = ()  # The files whose last line was cut short.
    has_more: frozenset[bool] = frozenset()  # As its pages say, where it came in pages.

    @classmethod
    def of(cls, spans: pl.DataFrame) -> Self:
        task_id = pl.col("task_id") if "task_id" in spans else pl.lit(None, pl.String)
        traces = (
            spans.select("trace", "start_ns", task_id=task_id)
            .group_by("trace", "task_id")
            .agg(pl.col("start_ns").min(), spans=pl.len())
        )
        roles = frozenset(spans["role"].drop_nulls().unique() if "role" in spans else ())
        return cls(spans, traces, count_by_segment(spans), roles)


@dataclass(frozen=True, slots=True)
class Partition:
    """Every span of some traces, which hold every span of some tasks."""

    shares: Sequence[tuple[pl.DataFrame, pl.Series | None]]  # A batch, and which traces if not all.

    def spans(self) -> pl.DataFrame:
        def share(spans: pl.DataFrame, traces: pl.Series | None) -> pl.DataFrame:
            return spans if traces is None else spans.filter(spans["trace"].is_in(traces.implode()))

        return pl.concat(starmap(share, self.shares), how="diagonal", rechunk=True)


def flatten_sections(sections: Sequence[reading.Section], names: Names) -> list[SpanBatch]:
    """Parse some sections of files. This is most of the work of reading, and runs on any worker."""
    with suppress(InputError):
        return [_flattened(sections, names)]
    return [_flattened([section], names) for section in sections]  # To name the file of the fault.


def _flattened(sections: Sequence[reading.Section], names: Names) -> SpanBatch:
    flattener, torn, has_more = Flattener(sections[0].path, names), [], set()
    for section in sections:
        for parsed in reading.parse(section):
            flattener.add(parsed)
            if parsed.torn:
                torn.append(section.path)
            if parsed.has_more is not None:
                has_more.add(parsed.has_more)
    spans = migrated(sections[0].path, flattener.frame())
    if "logfire_type" in spans:  # A placeholder that Logfire sends when a span starts.
        spans = spans.filter(pl.col("logfire_type").ne_missing("pending_span"))
    if "untimed" in spans:
        spans = spans.with_columns(end_ns=pl.when(pl.col("untimed").is_null()).then("end_ns"))
    batch = SpanBatch.of(spans.drop("logfire_type", "untimed", strict=False))
    keys, unread = frozenset(flattener.keys), frozenset(flattener.unread_usage)
    return replace(
        batch, keys=keys, unread_usage=unread, torn=tuple(torn), has_more=frozenset(has_more)
    )


def partitions(batches: list[SpanBatch]) -> Iterator[Partition]:
    """Partitions in the order in which their tasks began. Empties `batches`, to free memory."""
    index = pl.concat(
        batch.traces.with_columns(batch=pl.lit(n, pl.UInt32)) for n, batch in enumerate(batches)
    )
    contents = dict(enumerate(batch.spans for batch in batches))
    batches.clear()
    routes = _routes(index) if index["spans"].sum() > PARTITION_SPANS else None
    del index
    if routes is None:
        yield Partition([(content, None) for content in contents.values()])
        return
    shares = (
        routes.group_by("partition", "batch")
        .agg("trace")
        .sort("partition", "batch")
        .with_columns(
            is_whole=pl.col("batch").is_unique(), is_last=pl.col("batch").is_last_distinct()
        )
    )
    for own in shares.partition_by("partition"):
        found = zip(own["batch"], own["trace"], own["is_whole"], own["is_last"], strict=True)
        yield Partition(
            [
                (contents.pop(batch) if is_last else contents[batch], None if is_whole else traces)
                for batch, traces, is_whole, is_last in found
            ]
        )


def count_by_segment(spans: pl.DataFrame) -> SegmentCounts:
    if "run" not in spans:
        return Counter()
    segment = pl.col("segment").fill_null(1) if "segment" in spans else pl.lit(1)
    counts = spans.select("run", segment=segment).group_by("run", "segment").len()
    return Counter({(run, number): count for run, number, count in counts.iter_rows()})


def _routes(index: pl.DataFrame) -> pl.DataFrame | None:
    """The partition of each trace in each batch. None if a trace ties several tasks together."""
    traces = index.group_by("trace").agg(
        pl.col("start_ns").min(),
        pl.col("spans").sum(),
        task_id=pl.col("task_id").min(),
        other_id=pl.col("task_id").max(),
    )
    if (traces["task_id"] != traces["other_id"]).any():
        return None
    has_task = pl.col("task_id").is_not_null()
    began = pl.when(has_task).then(pl.col("start_ns").min().over("task_id")).otherwise("start_ns")
    filled = pl.col("spans").cast(pl.UInt64).cum_sum() // PARTITION_SPANS
    routes = traces.sort(began, "task_id", "trace").select(
        "trace",
        partition=pl.when(~has_task | pl.col("task_id").is_first_distinct())
        .then(filled)
        .forward_fill(),
    )
    return index.select("trace", "batch").join(routes, on="trace")
