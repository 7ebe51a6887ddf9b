"""The most that a call of unknown usage may have used: its limits, or what like calls used."""

from collections.abc import Iterator, Sequence
from typing import Final

import polars as pl

from runoff_accounting.prices import Tariff
from runoff_traces.format.service_tiers import DEARER_TIERS
from runoff_traces.tables.schema import EXTRA_COLUMNS, IS_FREE

SIDES: Final = ("input_tokens", "output_tokens")
_MODEL: Final = pl.coalesce("requested_model", "model")


def largest_counts(calls: pl.DataFrame) -> pl.DataFrame:
    """The largest known counts of each role and model; under a null model, of the whole role."""
    if calls["usage_known"].all():
        calls = calls.clear()
    largest = pl.col(SIDES + EXTRA_COLUMNS).max().name.prefix("like_")
    tier = pl.col("service_tier").cast(pl.String)
    dearer_tier = tier.filter(tier.is_in(DEARER_TIERS)).max().alias("like_tier")
    known = calls.lazy().filter(pl.col("usage_known") & ~IS_FREE)
    by_model = (
        known.group_by("role", like=_MODEL)
        .agg(largest, dearer_tier, like_named=pl.col("model").cast(pl.String).max())
        .drop_nulls("like")
    )
    return pl.concat([by_model, known.group_by("role").agg(largest)], how="diagonal").collect()


def with_ceilings(calls: pl.DataFrame, like: pl.DataFrame, extras: Sequence[str]) -> pl.DataFrame:
    """Add the `most_` of each count, and the model and tier as which each call is priced."""
    if calls["usage_known"].all():
        return calls.with_columns(
            pl.col([*SIDES, *extras]).name.prefix("most_"),
            bound_assumed=False,
            priced_as="model",
            priced_tier="service_tier",
        )

    def most(count: str, ceiling: pl.Expr) -> pl.Expr:
        return (
            pl.when("usage_known")
            .then(count)
            .when(ceiling.is_not_null())
            .then(pl.max_horizontal(ceiling, count))
            .alias(f"most_{count}")
        )

    is_unknown = ~pl.col("usage_known")
    is_limited = pl.all_horizontal(pl.col(f"max_{side}").is_not_null() for side in SIDES)
    # A call that got no reply would have been answered as the others were.
    like_model = pl.when(is_unknown & (pl.col("model") == pl.col("requested_model"))).then(
        pl.col("like_named").cast(pl.Categorical)
    )
    like_tier = pl.when(is_unknown).then(pl.col("like_tier").cast(pl.Categorical))
    return (
        calls.with_columns(like=_MODEL)
        .join(like, on=["role", "like"], how="left", nulls_equal=True, maintain_order="left")
        .with_columns(most(side, pl.coalesce(f"max_{side}", f"like_{side}")) for side in SIDES)
        .with_columns(most(name, pl.col(f"like_{name}")) for name in extras)
        .with_columns(
            bound_assumed=is_unknown & ~is_limited,
            priced_as=pl.coalesce(like_model, "model"),
            priced_tier=pl.coalesce("service_tier", like_tier),
        )
        .drop(pl.selectors.starts_with("like"))
    )


def dearest_of_role(like: pl.DataFrame, tariff: Tariff | None) -> Iterator[pl.Expr]:
    """A call that failed before it named a model may have been to any that its role used."""
    if tariff is None:
        return
    for row in like.drop_nulls("like").iter_rows(named=True):
        units = tariff.worst_case_units(
            row["like_named"],
            row["like"],
            input_tokens=row["like_input_tokens"],
            output_tokens=row["like_output_tokens"],
            service_tier=row["like_tier"],
        )
        is_alike = _MODEL.is_null() & pl.col("role").eq_missing(row["role"])
        yield pl.when(is_alike).then(pl.lit(units, pl.Int128))
