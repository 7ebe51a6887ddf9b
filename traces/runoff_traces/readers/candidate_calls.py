"""The calls in a candidate table: each row's generation, and perhaps one call to a verifier."""

from collections.abc import Callable, Sequence
from typing import Final

import polars as pl

from runoff_traces.format.service_tiers import tier_named
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Outcome, Role
from runoff_traces.readers.table.cells import Table
from runoff_traces.tables.schema import EXTRA_COLUMNS, IDS, TOKEN_COLUMNS, as_money
from runoff_traces.usage.rows import Row, call_frame, side_call_frame

_COUNTS: Final = TOKEN_COLUMNS + EXTRA_COLUMNS
_MOST_REQUESTS: Final = 10**9
NAMES: Final = ("model", "provider", "service_tier")
MEASURES: Final = ("cost_usd", "latency_ms", "requests", *_COUNTS)
FLAGS: Final = ("call_failed", "call_rejected", "from_cache", "usage_shared")
OF_VERIFIER: Final = tuple(f"verifier_{column}" for column in NAMES + MEASURES)


def latency_ms(table: Table, column: str) -> pl.Series:
    latency = table.numbers(column)
    table.refuse(latency < 0, lambda _: f"{column} is negative.")
    return latency


def generations(table: Table, rows: pl.DataFrame, billed: Sequence[Sequence[Row]]) -> pl.DataFrame:
    """`billed` has the calls of each row, where a reply gave them. The table's own columns win."""
    calls = rows.with_columns(
        **_usage(table, ""),
        role=pl.lit(Role.GENERATION.value),
        rejected=table.booleans("call_rejected"),
        cached=table.booleans("from_cache"),
        usage_shared=table.booleans("usage_shared"),
    )
    if not any(billed):
        return calls
    if "requests" not in table:
        calls = calls.drop("summed_requests", "max_input_tokens")
    read = call_frame([own[0] if own else {} for own in billed])
    read = read.with_columns(as_money(pl.col("stated_cost_usd")))
    calls = calls.with_columns(
        pl.coalesce(column.name, column) if column.name in calls else column for column in read
    )
    hosts = calls.select(
        *IDS, "role", "outcome", "provider", "cached", "start_ms", end_ms="start_ms"
    )
    side_calls = side_call_frame(hosts, [own[1:] for own in billed]).drop("stated_cost_usd")
    calls = pl.concat([calls.with_columns(usage_known=True), side_calls], how="diagonal_relaxed")
    return calls.with_columns(day=pl.from_epoch("created_s").dt.date())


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
    """A row may add up an agent's requests. Its context grows, so its last is twice their mean."""
    requests = table.integers(f"{prefix}requests")
    table.refuse(
        ~requests.is_between(0, _MOST_REQUESTS),
        lambda _: f"{prefix}requests must be from 0 to {_MOST_REQUESTS:,}.",
    )
    doubled = pl.lit(table.integers(f"{prefix}input_tokens")) * 2
    return {
        "summed_requests": requests.fill_null(0),
        "max_input_tokens": pl.when(pl.lit(requests) > 2).then(doubled // pl.lit(requests)),
        "model": table.text(f"{prefix}model"),
        "provider": table.text(f"{prefix}provider"),
        "service_tier": reworded(table.text(f"{prefix}service_tier"), tier_named),
        "stated_cost_usd": as_money(pl.lit(table.dollars(f"{prefix}cost_usd"))),
        **{name: table.integers(prefix + name) for name in _COUNTS if prefix + name in table},
    }
