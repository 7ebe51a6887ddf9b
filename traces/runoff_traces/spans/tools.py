"""The spans of an agent's tools, each given to the model call whose reply asked for it."""

from typing import Final, Literal

import polars as pl

from runoff_traces.format.spellings import MODEL_OPERATIONS, TOOL_OPERATIONS
from runoff_traces.spans.tree import Tree

_NS_PER_MS: Final = 1e6
_DURATION_NS: Final = pl.col("end_ns") - pl.col("start_ns")


def with_tool_names(spans: pl.DataFrame, span_names: pl.Series) -> pl.DataFrame:
    """A tool's span that has no attribute for the tool's name is named after it."""
    if "operation" not in spans or not spans["operation"].is_in(TOOL_OPERATIONS).any():
        return spans
    name = pl.lit(span_names).str.strip_prefix("execute_tool ").str.strip_suffix(".tool")
    named = pl.when(pl.col("operation").is_in(TOOL_OPERATIONS)).then(name.cast(pl.Categorical))
    return spans.with_columns(tool=pl.coalesce("tool", named) if "tool" in spans else named)


def with_tool_spans(calls: pl.DataFrame, spans: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """Add `tool_spans`: the name and the time of each tool that ran after a call, as JSON."""
    if not spans["tool"].count() or calls.is_empty():
        return calls
    calls = calls.with_row_index("call")
    tools = _tools(spans, calls, tree)
    below = _calls_below(calls, tree)
    has_calls = pl.repeat(False, spans.height, eager=True).scatter(below["owner"].unique(), True)
    tools = tools.with_columns(owner=tree.above(has_calls).gather(tools["row"])).sort("start_ns")

    def nearest_call(strategy: Literal["backward", "forward"]) -> pl.Series:
        return tools.join_asof(
            below, on="start_ns", by="owner", strategy=strategy, check_sortedness=False
        )["call"]

    # A tool may also run before the first call, as a search does for a prompt.
    tools = tools.with_columns(call=pl.coalesce(nearest_call("backward"), nearest_call("forward")))
    # The span of a call whose usage was only reported covers its whole attempt, tools and all.
    host = calls.select("start_ns", "end_ns")[tools["call"].fill_null(0)]
    is_within = (pl.col("start_ns") >= host["start_ns"]) & (pl.col("end_ns") <= host["end_ns"])
    listed = pl.struct("name", "ms", "within").struct.json_encode().str.join(",")
    by_call = (
        tools.with_columns(within=is_within)
        .group_by("call")
        .agg(tool_spans=pl.format("[{}]", listed))
    )
    return calls.join(by_call, on="call", how="left", maintain_order="left").drop("call")


def _tools(spans: pl.DataFrame, calls: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """Each tool with its own time, which leaves out the calls and the other tools inside it."""
    calls_model = spans["operation"].is_in(MODEL_OPERATIONS).fill_null(False)
    is_tool = spans["tool"].is_not_null() & ~calls_model
    # Two libraries may each open a span for one use of a tool.
    is_tool &= spans["tool"].gather(tree.above(is_tool)).ne_missing(spans["tool"])
    tools = spans.select("tool", "start_ns", "end_ns").with_row_index("row").filter(is_tool)
    parts = pl.concat(frame.select("row", ns=_DURATION_NS) for frame in (tools, calls))
    inside = (
        parts.with_columns(row=tree.above(is_tool).gather(parts["row"]))
        .group_by("row")
        .agg(inside_ns=pl.col("ns").sum())
    )
    own_ns = (_DURATION_NS - pl.col("inside_ns").fill_null(0)).clip(0)
    return (
        tools.drop_nulls("start_ns")
        .join(inside, on="row", how="left")
        .select(
            "row", "start_ns", "end_ns", name=pl.col("tool").cast(pl.String), ms=own_ns / _NS_PER_MS
        )
    )


def _calls_below(calls: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """A row for each call under its own span, and under each of that span's ancestors."""
    layer = calls.select("call", "start_ns", owner="row").drop_nulls()
    layers = [layer]
    while layer.height:
        layer = layer.with_columns(owner=tree.parent.gather(layer["owner"])).drop_nulls()
        layers.append(layer)
    return pl.concat(layers).sort("start_ns", "call")
