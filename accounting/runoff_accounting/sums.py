"""Sums over priced calls, in a form that can be summed again across slices of a recording."""

from decimal import Decimal
from typing import Final

import polars as pl

from runoff_accounting.costs import priced
from runoff_accounting.prices import Tariff
from runoff_accounting.steps import own_ms
from runoff_traces.format.vocabulary import Outcome, Role
from runoff_traces.tables.schema import MONEY, TOKEN_COLUMNS

SHARES: Final = {
    "verification_cost_usd": pl.col("role").eq_missing(Role.VERIFICATION),
    "failed_call_cost_usd": pl.col("outcome").is_in([Outcome.FAILED.value, Outcome.TIMEOUT.value]),
    "cancelled_call_cost_usd": pl.col("outcome") == Outcome.CANCELLED,
}
# A further choice of a reply is a candidate of its own, but no further call.
_IS_SHARED: Final = pl.col("usage_shared").fill_null(False)
_CALL_COUNTS: Final = ("call_count", "unknown_usage_calls", "rejected_calls", "cached_calls")
COUNTS: Final = _CALL_COUNTS + TOKEN_COLUMNS
_KINDS: Final = ("role", "model", "arm", "outcome", "usage_provenance", "by")
# Sums over calls, which can be summed again. A token count is null if no call reported it.
ADDED: Final = (
    pl.col(_CALL_COUNTS).sum(),
    pl.col("unpriced_calls", "unknown_cost_calls", "shared_replies", "known_units").sum(),
    pl.when(pl.col(TOKEN_COLUMNS).count() > 0).then(pl.col(TOKEN_COLUMNS).sum()),
)
ADDED_FOR_TOTALS: Final = (
    *ADDED,
    pl.col("unbounded_calls", "bound_assumed", "bound_units").sum(),
)
_IS_ONLY_SHARED: Final = (pl.col("call_count") == 0) & (pl.col("shared_replies") > 0)
KNOWN: Final = pl.when((pl.col("unpriced_calls") < pl.col("call_count")) | _IS_ONLY_SHARED).then(
    "known_units"
)
IN_FULL: Final = pl.when(unknown_cost_calls=0).then("known_units")


def slice_sums(
    part: tuple[pl.DataFrame, pl.DataFrame],
    tariff: Tariff | None,
    like: pl.DataFrame,
    output_only: bool,
    by_call: pl.Expr | None,
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """A slice's rows by task, its sums by kind of call, and its calls of unknown cost.

    The sums are split by `by_call`, or else by the column `by` of the tasks.
    """
    tasks, calls = part
    calls = priced(calls, tariff, like)
    if output_only:
        calls = calls.with_columns(usage_known=pl.col("output_tokens").is_not_null())
    if by_call is not None:
        calls = calls.with_columns(by=by_call)
    elif tasks["by"].count():
        calls = calls.join(tasks.select("task", "by"), on="task", maintain_order="left")
    else:
        calls = calls.with_columns(by=pl.lit(None, pl.String))
    calls = calls.with_columns(
        call_count=~_IS_SHARED,
        shared_replies=_IS_SHARED,
        summed_ms=pl.when(pl.col("rescored") | _IS_SHARED).then(0).otherwise(own_ms(calls)),
        unknown_usage_calls=~pl.col("usage_known"),
        rejected_calls=pl.col("rejected").fill_null(False) & ~_IS_SHARED,
        cached_calls=pl.col("cached").fill_null(False) & ~_IS_SHARED,
        unpriced_calls=~pl.col("has_price"),
        unknown_cost_calls=~pl.col("cost_known"),
        unbounded_calls=pl.col("bound_units").is_null(),
        # A count of cached tokens that is left out is 0, where the input was reported at all.
        **{name: pl.coalesce(name, pl.col("input_tokens") * 0) for name in TOKEN_COLUMNS[1:3]},
    )
    kinds = calls.group_by(_KINDS).agg(*ADDED_FOR_TOTALS, sum_in_full(pl.col("summed_ms")))
    unknown = calls.filter(~pl.col("cost_known" if tariff else "usage_known")).select(
        pl.col("task_id", "candidate_id", "role", "attempt", "model", "outcome", "error_type"),
        pl.col("usage_known", "has_price", "surcharged", "missing_rate"),
        upper_bound_usd=in_dollars(pl.col("bound_units"), tariff),
    )
    return _by_task(tasks, calls, tariff), kinds, unknown


def _by_task(tasks: pl.DataFrame, calls: pl.DataFrame, tariff: Tariff | None) -> pl.DataFrame:
    """A task's amounts are null unless they are known in full, but for `known_cost_usd`."""
    units, zero = pl.when("cost_known").then("known_units"), pl.lit(0, pl.Int128)
    terms = {
        "summed_call_ms": pl.col("summed_ms"),
        "queue_wait_ms": pl.col("queue_wait_ms"),
        **{name: pl.when(share).then(units).otherwise(zero) for name, share in SHARES.items()},
    }
    sums = calls.with_columns(**terms).group_by("task").agg(*ADDED, sum_in_full(pl.col(*terms)))
    if not calls["role"].count():  # Nothing tells verification from generation.
        sums = sums.with_columns(verification_cost_usd=pl.lit(None, pl.Int128))
    amounts = {"estimated_cost_usd": IN_FULL, **{name: pl.col(name) for name in SHARES}}
    return tasks.join(sums, on="task", how="left", maintain_order="left").select(
        "task_id",
        pl.col("wall_ms").round(4).alias("recorded_wall_ms"),
        pl.col("summed_call_ms", "queue_wait_ms").round(4),
        *(in_dollars(pl.when("whole").then(n), tariff).alias(name) for name, n in amounts.items()),
        in_dollars(KNOWN, tariff).alias("known_cost_usd"),
        pl.col(_CALL_COUNTS).fill_null(0),
        pl.col(TOKEN_COLUMNS),
    )


def sum_in_full(values: pl.Expr) -> pl.Expr:
    """A sum that is unknown if any of its terms is."""
    return pl.when(values.count() == pl.len()).then(values.sum())


def in_dollars(units: pl.Expr, tariff: Tariff | None) -> pl.Expr:
    if tariff is None:
        return pl.lit(None, pl.Decimal(38, 1))
    if tariff.scale <= MONEY.scale:
        # A Decimal literal would make Polars import NumPy, which takes longer than most ledgers.
        unit = pl.lit(f"{Decimal(1).scaleb(-tariff.scale):f}").cast(pl.Decimal(38, tariff.scale))
        return units.cast(pl.Decimal(38, 0)) * unit
    # With more decimals that product can overflow before Polars 2. Text is slower, and cannot.
    digits = units.cast(pl.String).str.zfill(tariff.scale + 1)
    amount = digits.str.head(-tariff.scale) + "." + digits.str.tail(tariff.scale)
    return amount.cast(pl.Decimal(38, tariff.scale))
