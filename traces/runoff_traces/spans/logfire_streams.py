"""Logfire reports a stream twice: a span until it begins, and a log with its usage at its end."""

from collections import defaultdict

import polars as pl

from runoff_traces.spans.tree import Tree


def with_streams_joined(
    spans: pl.DataFrame, tree: Tree, reports: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """Let each such log stand for its request, from the start of the span that opened it.

    Nothing links the two but their parent, their model and their times.
    """
    if not spans["stream_s"].count():
        return spans, reports
    parents = tree.above(reports).filter(reports).drop_nulls().unique()
    stream_ns = (pl.col("stream_s").cast(pl.Float64, strict=False) * 1e9).cast(
        pl.Int64, strict=False
    )
    is_log = stream_ns.is_not_null() & (pl.col("start_ns") == pl.col("end_ns"))
    is_opening = pl.col("input_tokens").is_null() & (pl.col("outcome") == "success")
    events = (
        spans.with_row_index("row")
        .filter(reports, ~pl.col("row").is_in(parents.implode()), is_log | is_opening)
        .filter(pl.col("scope").cast(pl.String).str.starts_with("logfire."))
        .with_columns(
            is_log=is_log, at=pl.col("end_ns") - pl.when(is_log).then(stream_ns).otherwise(0)
        )
        .sort("at", "is_log")
    )
    waiting: dict[object, list[int]] = defaultdict(list)
    logs, openings = [], []
    for row, ends, *alike in events.select(
        "row", "is_log", "parent", "requested_model"
    ).iter_rows():
        unread = waiting[tuple(alike)]
        if not ends:
            unread.append(row)
        elif unread:
            logs.append(row)
            openings.append(unread.pop())
    if not logs:
        return spans, reports
    starts = spans["start_ns"].clone().scatter(logs, spans["start_ns"].gather(openings))
    return spans.with_columns(starts), reports.clone().scatter(sorted(openings), False)
