"""The calls in a candidate table: each row's generation, and perhaps one call to a verifier."""

from collections.abc import Callable
from typing import Final

import polars as pl

from runoff_traces.format.service_tiers import tier_named
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Outcome, Role
from runoff_traces.readers.cells import Table
from runoff_traces.tables.schema import EXTRA_COLUMNS, IDS, TOKEN_COLUMNS, as_money

_COUNTS: Final = TOKEN_COLUMNS + EXTRA_COLUMNS
NAMES: Final = ("model", "provider", "service_tier")
MEASURES: Final = ("cost_usd", "latency_ms", *_COUNTS)
FLAGS: Final = ("call_failed", "call_rejected", "from_cache", "usage_shared")
OF_VERIFIER: Final = tuple(f"verifier_{column}" for column in NAMES + MEASURES)


def latency_ms(table: Table, column: str) -> pl.Series:
    latency = table.numbers(column)
    table.refuse(latency < 0, lambda _: f"{column} is negative.")
    return latency


def generations(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        **_usage(table, ""),
        role=pl.lit(Role.GENERATION.value),
        rejected=table.booleans("call_rejected"),
        cached=table.booleans("from_cache"),
        usage_shared=table.booleans("usage_shared"),
    )


def scoring_steps(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """For each row, the verifier that gave its scores and when, or else its generation's times."""
    steps = rows.select(*IDS, "start_ms", "end_ms")
    if not any(column in table for column in OF_VERIFIER):
        return steps
    has_usage = pl.any_horizontal(
        table.text(f"verifier_{column}").is_not_null() for column in MEASURES
    )
    verifier = pl.coalesce(table.text("verifier"), pl.when(has_usage).then(pl.lit(DEFAULT_SCORE)))
    was_called = verifier.is_not_null()
    ended = pl.col("end_ms") + latency_ms(table, "verifier_latency_ms")
    return steps.with_columns(
        verifier=verifier,
        start_ms=pl.when(was_called).then("end_ms").otherwise("start_ms"),
        end_ms=pl.when(was_called).then(ended).otherwise("end_ms"),
    )


def verifications(table: Table, steps: pl.DataFrame) -> pl.DataFrame:
    """A call for each of the scoring steps that has a verifier."""
    if "verifier" not in steps:
        return pl.DataFrame()
    calls = steps.with_columns(
        **_usage(table, "verifier_"),
        role=pl.lit(Role.VERIFICATION.value),
        outcome=pl.lit(Outcome.SUCCESS.value),
    )
    return calls.drop_nulls("verifier")


def reworded(words: pl.Series, in_our_words: Callable[[str], str | None]) -> pl.Series:
    ours = {word: in_our_words(word) for word in words.drop_nulls().unique()}
    return words.replace_strict(ours, default=None, return_dtype=pl.String) if ours else words


def _usage(table: Table, prefix: str) -> dict[str, pl.Series | pl.Expr]:
    return {
        "model": table.text(f"{prefix}model"),
        "provider": table.text(f"{prefix}provider"),
        "service_tier": reworded(table.text(f"{prefix}service_tier"), tier_named),
        "stated_cost_usd": as_money(pl.lit(table.dollars(f"{prefix}cost_usd"))),
        **{name: table.integers(prefix + name) for name in _COUNTS if prefix + name in table},
    }
