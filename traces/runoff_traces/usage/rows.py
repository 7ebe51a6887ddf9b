"""Usage as rows of the table of calls."""

from collections.abc import Sequence
from typing import Any, Final

import polars as pl

from runoff_traces.base.documents import money_text
from runoff_traces.format.service_tiers import tier_named
from runoff_traces.tables.schema import EXTRA_COLUMNS, TOKEN_COLUMNS
from runoff_traces.usage.counts import Usage
from runoff_traces.usage.replies import Reply

Row = dict[str, Any]
_TEXTS: Final = ("model", "requested_model", "other_counts", "service_tier", "stated_cost_usd")
_NUMBERS: Final = ("summed_requests", "max_input_tokens", "max_output_tokens", "created_s")
_SCHEMA: Final = pl.Schema(
    {
        **dict.fromkeys(_TEXTS, pl.String()),
        **dict.fromkeys(TOKEN_COLUMNS + EXTRA_COLUMNS + _NUMBERS, pl.Int64()),
        "surcharged": pl.Boolean(),
    }
)


def call_rows(reply: Reply, requested: str | None = None) -> list[Row]:
    """The request, and then the calls that its server made for it. Money is text.

    A model that stood in for the one `requested` never takes that one's price.
    """
    rows = [call_row(reply.usage) | {"requested_model": reply.fallback_model or requested}]
    for usage in reply.side_calls:
        model = usage.model or requested
        rows.append(call_row(usage) | {"model": model, "requested_model": model})
    return rows


def call_row(usage: Usage) -> Row:
    return {
        "model": usage.model,
        "input_tokens": usage.input_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        **usage.units,
        "other_counts": usage.other_counts_text,
        "service_tier": tier_named(usage.service_tier, usage.speed, usage.processing),
        "surcharged": usage.surcharged or usage.partial or None,
        "stated_cost_usd": money_text(usage.cost_usd),
        "summed_requests": usage.summed,
        "max_input_tokens": usage.most_input_tokens,
        "max_output_tokens": 0 if usage.may_be_free else None,
    }


def call_frame(rows: Sequence[Row]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=_SCHEMA)


def side_call_frame(hosts: pl.DataFrame, side_calls: Sequence[Sequence[Row]]) -> pl.DataFrame:
    """Each host's side calls, beside its own columns."""
    each = [at for at, rows in enumerate(side_calls) for _ in rows]
    calls = call_frame([row for rows in side_calls for row in rows]).hstack(hosts[each])
    return calls.with_columns(usage_known=pl.col("input_tokens").is_not_null())
