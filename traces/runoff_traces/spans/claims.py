"""A span's claim of usage, settled against the calls below it, so that each token counts once."""

from typing import Final

import polars as pl

from runoff_traces.format.vocabulary import MODEL_DATE
from runoff_traces.tables.schema import TOKEN_COLUMNS

CACHED: Final = ("cache_read_tokens", "cache_write_tokens")
_SIDES: Final = ("input_tokens", "output_tokens")


def settled(calls: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
    """The calls under some parents, and one more for each parent that claims what they lack."""
    is_apart = _of_another_model(calls, parents)
    covered = calls.filter(~is_apart)
    parents = _surpluses(covered, parents)
    further = (
        parents.filter("is_call")
        .with_columns(pl.col(CACHED[0]).clip(0, "input_tokens"))
        .with_columns(
            pl.col(CACHED[1]).clip(0, pl.col("input_tokens") - pl.col(CACHED[0]).fill_null(0)),
            usage_known=pl.col("usage_known") & ~pl.col("hides_call"),
            start_ns=pl.coalesce("end_ns", "start_ns"),  # Its time is counted by the other calls.
        )
    )
    below = (_completed(_beside(covered, parents)), _beside(calls.filter(is_apart), parents))
    frames = (further, *(frame.with_columns(owner="parent_owner") for frame in below))
    return pl.concat(frame.select(calls.columns) for frame in frames)


def plain_model(column: str) -> pl.Expr:
    """A model's name without its provider and its date."""
    return pl.col(column).cast(pl.String).str.replace_all(f"^.*/|{MODEL_DATE}", "")


def _beside(calls: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
    claims = parents.select(pl.all().name.prefix("parent_"))
    return calls.join(claims, left_on="owner", right_on="parent_row", maintain_order="left")


def _of_another_model(calls: pl.DataFrame, parents: pl.DataFrame) -> pl.Series:
    """Our own claim is of the replies that were passed to it, and other models' are not in it."""
    repeats = pl.all_horizontal(
        pl.col(side).sum().over("owner") == pl.col(f"parent_{side}") for side in _SIDES
    )
    differs = (plain_model("named") != plain_model("parent_named")) & (
        pl.col("requested_model") != pl.col("parent_named")
    ).fill_null(True)
    apart = pl.col("parent_ours") & ~repeats & (differs | pl.col("embeds"))
    return _beside(calls, parents).select(apart.fill_null(False)).to_series()


def _surpluses(calls: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
    """Each parent with the counts that it claims beyond its calls, and where they belong."""
    is_silent = ~pl.col("usage_known") & (pl.col("succeeded") | (pl.len() == 1))
    below = calls.group_by(row="owner").agg(
        pl.col(TOKEN_COLUMNS).sum().name.prefix("below_"),
        count=pl.len(),
        all_known=pl.col("usage_known").all(),
        silent=pl.col("row").sort_by("start_ns").filter(is_silent.sort_by("start_ns")).first(),
        last=pl.col("row").sort_by("start_ns").last(),
    )
    parents = parents.join(below, on="row", how="left").with_columns(
        pl.col("^below_.*$", "count").fill_null(0), pl.col("all_known").fill_null(True)
    )
    claims_more = pl.sum_horizontal(_SIDES) > 0
    is_lower_bound = pl.col("partial") & pl.col("all_known")
    return (
        parents.with_columns(
            *((pl.col(name) - pl.col(f"below_{name}")).clip(0) for name in TOKEN_COLUMNS),
            saw_no_more=pl.col("output_tokens") >= pl.col("below_output_tokens"),
        )
        .with_columns(
            # A surplus belongs to a call that reported no usage, if there is one.
            taker=pl.when(claims_more | (pl.col("count") == 1)).then("silent"),
            # A stream that was left early looks whole to an instrumentation.
            cut=pl.when(is_lower_bound, "succeeded", "saw_no_more", ~claims_more).then("last"),
            hides_call=(pl.col("cut_short") & pl.col("all_known"))
            | (is_lower_bound & ~pl.col("succeeded")),
        )
        .with_columns(is_call=pl.col("taker").is_null() & (claims_more | pl.col("hides_call")))
    )


def _completed(calls: pl.DataFrame) -> pl.DataFrame:
    """Calls beside their parents, with whatever the parent knows and they do not."""
    takes = pl.col("row").eq_missing(pl.col("parent_taker"))
    calls = calls.sort("owner", "start_ns", "row").with_columns(
        *(
            pl.when(takes & pl.col(f"parent_{side}").is_not_null())
            .then(pl.col(side).fill_null(0) + pl.col(f"parent_{side}"))
            .otherwise(side)
            .alias(side)
            for side in _SIDES
        ),
        usage_known=(pl.col("usage_known") & pl.col("row").ne_missing(pl.col("parent_cut")))
        | (takes & pl.col("parent_usage_known")),
        model=pl.when(takes | pl.col("named").is_null())
        .then(pl.coalesce("model", "parent_model"))
        .otherwise("model"),
    )
    # Some instrumentations leave out cached tokens, which the parent may know from the reply.
    for name in CACHED:
        silent = pl.col(name).is_null() & ~pl.col("parent_is_call")
        room = pl.when(silent).then(pl.col("input_tokens") - pl.sum_horizontal(CACHED)).fill_null(0)
        left = pl.col(f"parent_{name}") - (room.cum_sum().over("owner") - room)
        calls = calls.with_columns(pl.coalesce(name, pl.when(silent).then(left.clip(0, room))))
    return calls
