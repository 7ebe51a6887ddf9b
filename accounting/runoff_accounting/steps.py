"""Where the candidates' time went: to each model, to each tool, and to neither."""

from typing import Final

import polars as pl

from runoff_traces.format.vocabulary import FinishReason, Role
from runoff_traces.tables.schema import Recording

BY_STEP: Final = "step"
MODEL, TOOL, OTHER = "model", "tool", "other"  # The kinds of step.

_UNNAMED_TOOL: Final = "(a tool)"
_OUTSIDE: Final = "(outside the candidates)"
_BETWEEN: Final = "(between calls)"
_LEAST_SHARE: Final = 0.01  # Of the candidates' time. Less than this between calls is only noise.
_CANDIDATE: Final = ("task", "launch")
_SPANS: Final = pl.List(
    pl.Struct({"name": pl.String(), "ms": pl.Float64(), "within": pl.Boolean()})
)


def own_ms(calls: pl.DataFrame) -> pl.Expr:
    """Each call's time, without that of the tools that ran within it."""
    duration = pl.col("end_ms") - pl.col("start_ms")
    if not calls["tool_spans"].count():
        return duration
    tool = pl.element().struct
    within = (
        pl.col("tool_spans")
        .str.json_decode(_SPANS)
        .list.eval(pl.when(tool.field("within")).then(tool.field("ms")))
    )
    return (duration - within.list.sum().fill_null(0)).clip(0)


def step_of_call(recording: Recording) -> pl.Expr:
    """The step of each call, which is its model unless it belongs to no candidate."""
    model = pl.col("model").cast(pl.String)
    if recording.candidates.is_empty():
        return model
    return pl.when(pl.col("launch").is_null()).then(pl.lit(_OUTSIDE)).otherwise(model)


def with_tools(recording: Recording, models: pl.DataFrame) -> pl.DataFrame:
    """The rows of the models, with those of the other steps and each one's `kind`, slowest first.

    A tool has no tokens, and adds nothing to the cost: a model that it calls has its own row.
    """
    uses = _uses(recording.calls)
    if not recording.candidates.is_empty():
        uses = uses.drop_nulls("launch")
    ms = pl.col("ms")
    tools = uses.group_by("by").agg(
        call_count=pl.col("uses").sum(),
        summed_ms=pl.when(ms.count() == pl.len()).then(ms.sum()),
        kind=pl.lit(TOOL),
    )
    others = pl.concat([tools, _between_calls(recording, uses)], how="diagonal_relaxed")
    zeros = [name for name in models.columns if name not in others and models[name].count()]
    others = others.with_columns(pl.lit(0).cast(models[name].dtype).alias(name) for name in zeros)
    is_outside = pl.col("by").eq_missing(_OUTSIDE)
    models = models.with_columns(
        kind=pl.when(is_outside).then(pl.lit(OTHER)).otherwise(pl.lit(MODEL))
    )
    rows = pl.concat([models, others], how="diagonal_relaxed")
    return rows.with_columns(pl.col("summed_ms").round(4)).sort(
        is_outside, "summed_ms", "by", descending=[False, True, False], nulls_last=True
    )


def _uses(calls: pl.DataFrame) -> pl.DataFrame:
    """Each tool's time: that of its span, or else the gap between its call and the next turn."""
    measured = (
        calls.drop_nulls("tool_spans")
        .select(*_CANDIDATE, pl.col("tool_spans").str.json_decode(_SPANS))
        .explode("tool_spans", empty_as_null=True)
        .unnest("tool_spans")
        .select(*_CANDIDATE, by="name", uses=pl.lit(1, pl.UInt32), ms="ms")
    )
    asks = pl.when(pl.col("finish_reason") == FinishReason.TOOL_CALL.value).then(
        pl.lit(_UNNAMED_TOOL)
    )
    turn = (*_CANDIDATE, "role", "verifier", "attempt")
    timed = (
        calls.select(*turn, "start_ms", "end_ms", names=pl.coalesce("tools_called", asks))
        .filter(pl.col("end_ms") > pl.col("start_ms"))
        .with_columns(turn=pl.struct(turn).rank("dense"))
    )
    asking = timed.drop_nulls("names").join(measured, on=_CANDIDATE, how="anti", nulls_equal=True)
    following = timed.select("turn", next_ms="start_ms").sort("next_ms")
    names = pl.col("names").cast(pl.String).str.split(",")
    gaps = (
        asking.sort("end_ms")
        .join_asof(
            following,
            left_on="end_ms",
            right_on="next_ms",
            by="turn",
            strategy="forward",
            check_sortedness=False,
        )
        .drop_nulls("next_ms")
        .select(
            *_CANDIDATE,
            # Nothing tells apart the times of the tools that one reply called.
            by=names.list.unique().list.sort().list.join(" + "),
            uses=names.list.len(),
            ms=pl.col("next_ms") - pl.col("end_ms"),
        )
    )
    return pl.concat([measured, gaps])


def _between_calls(recording: Recording, uses: pl.DataFrame) -> pl.DataFrame:
    """A row for the time that generations spent in no call and no tool, if there was much."""
    duration = pl.col("end_ms") - pl.col("start_ms")
    calls = recording.calls.filter(role=Role.GENERATION.value)
    calls = calls.select(*_CANDIDATE, ms=own_ms(calls))
    spent = pl.concat([calls, uses.select(*_CANDIDATE, "ms")]).group_by(_CANDIDATE).sum()
    left_ms, whole_ms = (
        recording.candidates.join(spent, on=_CANDIDATE)
        .select(left=(duration - pl.col("ms")).clip(0).sum(), whole=duration.sum())
        .row(0)
    )
    row = pl.DataFrame({"by": _BETWEEN, "call_count": 0, "summed_ms": left_ms, "kind": OTHER})
    return row if left_ms > _LEAST_SHARE * whole_ms else row.clear()
