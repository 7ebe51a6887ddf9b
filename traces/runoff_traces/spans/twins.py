"""A Collector's file may hold a program's own span of a request beside Runoff's, which names it."""

from dataclasses import replace

import polars as pl

from runoff_traces.spans.partitions import SpanBatch


def without_twins(batches: list[SpanBatch]) -> list[SpanBatch]:
    named = [batch.spans["also_sent_as"] for batch in batches if "also_sent_as" in batch.spans]
    if not named:
        return batches
    ids = pl.concat(named).drop_nulls().str.split(" ").explode(empty_as_null=True)
    twins = pl.DataFrame(
        {
            "trace": ids.str.head(32).str.to_integer(base=16, dtype=pl.UInt128, strict=False),
            "span": ids.str.tail(16).str.to_integer(base=16, dtype=pl.UInt64, strict=False),
        }
    )
    twins = twins.unique().with_columns(is_named=True)
    return [_without(twins, batch) for batch in batches]


def _without(twins: pl.DataFrame, batch: SpanBatch) -> SpanBatch:
    is_twin = pl.col("is_named").fill_null(False)
    if "run" in batch.spans and "scope" in batch.spans:
        # A run's own copy of a library's span has the same ids, where both continue a remote trace.
        is_twin &= pl.col("run").is_null() | (pl.col("scope") == "runoff").fill_null(True)
    spans = batch.spans.join(twins, ["trace", "span"], "left", maintain_order="left")
    left = SpanBatch.of(spans.filter(~is_twin).drop("is_named", "also_sent_as", strict=False))
    return replace(batch, spans=left.spans, traces=left.traces, counts=left.counts)
