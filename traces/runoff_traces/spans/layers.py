"""Where several spans report one request: which of them is the call, and what the others add."""

from typing import Final

import polars as pl

from runoff_traces.spans.claims import CACHED, plain_model
from runoff_traces.spans.logfire_streams import with_streams_joined
from runoff_traces.spans.tree import Tree
from runoff_traces.tables.schema import EXTRA_COLUMNS

_REPLY: Final = ("step", "response_id", "made")
_TIER: Final = ("service_tier", "speed", "processing")
_OF_ONE_REQUEST: Final = ("stated_cost_usd", "cached", "rejected", "other_counts", *EXTRA_COLUMNS)
_SHARED: Final = (*CACHED, "model", "requested_model", "service_tier", "provider")


def counted_once(
    spans: pl.DataFrame, tree: Tree, reports: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """The spans, and which of those that report a call still do so once repeats are set aside."""
    if spans["repeated"].any():
        reports &= ~_repeating_ours(spans, tree, reports)
    ids = spans["response_id"].filter(reports).drop_nulls()
    if ids.n_unique() < len(ids):
        spans, reports = _one_for_each_reply(spans, reports)
    spans, reports = with_streams_joined(spans, tree, reports)
    if spans["scope"].filter(reports & ~spans["ours"]).n_unique() > 1:
        return _one_library_at_a_time(spans, tree, reports)
    return spans, reports


def with_terms_from_above(
    spans: pl.DataFrame, above: pl.Series, is_call: pl.Series
) -> pl.DataFrame:
    """Give each call the terms of its price that only the span above it knows.

    `above` is the row of the nearest ancestor that reports a call. Libraries' spans seldom have the
    service tier, the tools or the stated cost, which Runoff reads from the reply.
    """
    stated = [name for name in _TIER + _OF_ONE_REQUEST if spans[name].count()]
    if not stated or not above.filter(is_call).count():
        return spans
    parent = pl.when(pl.lit(is_call)).then(pl.lit(above))

    def of_parent(name: str) -> pl.Expr:
        return pl.col(name).gather(parent)

    is_only = pl.lit(above).is_unique()
    agrees = (pl.col("output_tokens") == of_parent("output_tokens")).fill_null(True)
    is_same = is_only & (agrees | of_parent("cached").fill_null(False))
    changes = {}
    for name in stated:
        applies = pl.lit(True) if name in _TIER else is_same
        changes[name] = pl.coalesce(name, pl.when(applies).then(of_parent(name)))
    # Counts that belong to several calls cannot be shared out, so those calls' cost is a range.
    extras = [of_parent(name) > 0 for name in stated if name in EXTRA_COLUMNS]
    is_unshared = pl.any_horizontal(of_parent("other_counts").is_not_null(), *extras) & ~is_same
    changes["surcharged"] = pl.coalesce("surcharged", pl.when(is_unshared).then(True))
    passed_on = spans.select(parent.filter(is_same)).to_series().drop_nulls().sort()
    keeps = pl.repeat(True, spans.height, eager=True).scatter(passed_on, False)
    own = [name for name in stated if name not in _TIER]
    return spans.with_columns(**changes).with_columns(pl.when(pl.lit(keeps)).then(pl.col(own)))


def _repeating_ours(spans: pl.DataFrame, tree: Tree, reports: pl.Series) -> pl.Series:
    """A library's span of a request that Runoff recorded, and the library's spans around it."""
    repeats = spans["repeated"].fill_null(False)
    in_a_step = spans["step"].is_not_null() & ~spans["is_step"]
    above = tree.above(reports | spans["is_step"])
    rows = above.filter(repeats).drop_nulls().unique()
    while len(rows := rows.filter(in_a_step.gather(rows) & ~repeats.gather(rows))):
        repeats = repeats.scatter(rows.sort(), True)
        rows = above.gather(rows).drop_nulls().unique()
    return repeats


def _one_for_each_reply(spans: pl.DataFrame, reports: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """Of the spans with one response id, keep the one that knows most.

    Some servers repeat ids, so the spans must also be of one attempt, agree on the output, and
    either overlap in time or come from different libraries.
    """
    made = pl.col("output_tokens")
    layer = pl.struct("scope", "name").hash()
    is_one_reply = (pl.col("start_ns").max() < pl.col("end_ns").min()) | (
        layer.n_unique() == pl.len()
    )
    same = (
        spans.with_row_index("row")
        .filter(reports & spans["response_id"].is_not_null())
        .with_columns(made=made.fill_null(made.min().over("step", "response_id")))
        .filter(((pl.len() > 1) & is_one_reply).over(_REPLY))
        .with_columns(is_whole=~pl.col("usage_partial").fill_null(False) & made.is_not_null())
        .sort("is_whole", "input_tokens", "is_step", "row", descending=True, nulls_last=True)
    )
    kept = same.group_by(_REPLY).agg(pl.col("row").first(), pl.col(_SHARED).drop_nulls().first())
    # An attempt stays, because it is more than a call. Its claim is settled against those below.
    others = same.filter(~pl.col("row").is_in(kept["row"].implode()), ~pl.col("is_step"))
    spans = spans.with_row_index("row").update(kept.select("row", *_SHARED), on="row").drop("row")
    return spans, reports.clone().scatter(others["row"].sort(), False)


def _one_library_at_a_time(
    spans: pl.DataFrame, tree: Tree, reports: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """Two libraries that report the same usage at the same time, side by side, saw one request.

    Of such a group, the spans of the library that saw the most are kept. A reply id is surer
    evidence, so a group in which two libraries give ids is left alone.
    """
    alike = ["task_id", "step", "input_tokens", "output_tokens"]
    group, library = [*alike, "overlap"], [*alike, "overlap", "scope"]
    parents = tree.above(reports).filter(reports).drop_nulls().unique()
    has_gap = pl.col("start_ns") >= pl.col("end_ns").cum_max().shift()
    with_ids = pl.col("scope").filter(pl.col("response_id").is_not_null()).n_unique()
    models = pl.coalesce(plain_model("model"), plain_model("requested_model")).drop_nulls()
    asked = plain_model("requested_model").drop_nulls()
    is_one_model = (models.n_unique() <= 1) | ((asked.n_unique() == 1) & (asked.len() == pl.len()))
    twins = (
        spans.with_row_index("row")
        .with_columns(depth=tree.depth)
        .filter(reports, ~pl.col("ours"), ~pl.col("row").is_in(parents.implode()))
        .filter(pl.col("input_tokens") > 0, pl.col("end_ns").is_not_null())
        .sort("start_ns", "row")
        .with_columns(overlap=has_gap.fill_null(True).cum_sum().over(alike))
        .filter(((pl.col("scope").n_unique() > 1) & (with_ids <= 1) & is_one_model).over(group))
        .with_columns(turn=pl.int_range(pl.len()).over(library), seen=pl.len().over(library))
        # A deeper span may have an ancestor that repeats its usage, and would take its place.
        .sort("seen", "depth", "row", descending=True)
    )
    kept = twins.group_by(*group, "turn").agg(
        pl.col("row").first(), pl.col(*_SHARED, *EXTRA_COLUMNS, "other_counts").drop_nulls().first()
    )
    others = twins.filter(~pl.col("row").is_in(kept["row"].implode()))["row"].sort()
    spans = spans.with_row_index("row").update(kept.drop(*group, "turn"), on="row").drop("row")
    return spans, reports.clone().scatter(others, False)
