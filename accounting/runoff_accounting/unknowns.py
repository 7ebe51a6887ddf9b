"""What a ledger could not settle, and which replies were of no use, put into words."""

from collections.abc import Iterator
from typing import Final

import polars as pl

from runoff_accounting.costs import RATE_OF_OTHER, SIZE_OF_REQUESTS, other_counts
from runoff_accounting.prices import Tariff
from runoff_traces.base.errors import counted, listed
from runoff_traces.base.findings import Finding, gap, note, warning
from runoff_traces.format.vocabulary import Outcome, Role
from runoff_traces.tables.schema import IS_CUT_OFF, IS_FREE, Recording

_RATE_OTHERS: Final = 'In a price file, "other_per_million" gives the rate of any count, even "0".'
_NAME: Final = pl.concat_str("task_id", "candidate_id", separator="/", ignore_nulls=True)


def has_output_only(calls: pl.DataFrame) -> bool:
    """Whether the source counts output tokens and never input, as many published tables do."""
    is_paid = calls.select(~IS_FREE).to_series()
    if calls["input_tokens"].count() > calls.height - is_paid.sum():
        return False
    return calls["output_tokens"].filter(is_paid).count() > 0


def unknown_costs(
    unknown: pl.DataFrame, tariff: Tariff | None, output_only: bool
) -> Iterator[Finding]:
    """`unknown` are the calls whose cost, or without a tariff whose usage, is not known."""
    if output_only and tariff and unknown.height:
        said = "The source counts output tokens only, so its cost in dollars is a lower bound."
        yield gap("output_tokens_only", said, fix='Add the column "input_tokens".')
    elif output_only:
        yield note("output_tokens_only", "The source counts output tokens only.")
    silent = unknown.filter(~pl.col("usage_known"))
    if silent.height:
        calls = silent.select(pl.format("{} ({})", _NAME, "outcome")).to_series()
        said = f"Usage is unknown for {counted(silent.height, 'call')}: {listed(calls, 3)}."
        yield gap("unknown_usage", said, silent.height, calls)
    if tariff is None:
        return
    # A call that failed before it named a model lacks usage, which is said already.
    unpriced = unknown.filter(
        ~pl.col("has_price"), pl.col("model").is_not_null() | pl.col("usage_known")
    )
    if unpriced.height:
        names = [model or "calls that name no model" for model in unpriced["model"].unique().sort()]
        said = f"There is no price for {listed(names)}."
        yield gap("no_price", said, unpriced.height, names, "Add it to a file for `prices`.")
    if len(reasons := unknown["missing_rate"].drop_nulls()):
        names = sorted({name for listing in reasons.unique() for name in listing.split(", ")})
        said = f"To price {counted(len(reasons), 'call')} exactly, Runoff lacks {listed(names)}."
        yield gap("no_rate", said, len(reasons), names, " ".join(_ways_to_price(names)))


def unknown_counts(calls: pl.DataFrame) -> Iterator[Finding]:
    """For a source without prices, in which no rate can settle what such a count means."""
    if len(texts := calls["other_counts"].drop_nulls()):
        names = sorted({name for text in texts.unique() for name in other_counts(text)})
        said = f"Runoff does not know these counts, so tokens may be missing: {listed(names)}."
        yield gap("unread_usage", said, len(texts), names, _RATE_OTHERS)


def _ways_to_price(lacking: list[str]) -> Iterator[str]:
    if SIZE_OF_REQUESTS in lacking:
        yield 'In a table, the column "requests" says how many requests a row adds up.'
    if lacking != [SIZE_OF_REQUESTS]:
        yield "Rates can be given in a file for `prices`."
    if any(name.startswith(RATE_OF_OTHER) for name in lacking):
        yield _RATE_OTHERS


def cut_off_replies(recording: Recording) -> pl.DataFrame:
    """The replies that were cut off, filtered or aborted: a `name` and the `finish_reason`."""
    # A verifier that is asked for one token always stops at its limit, and has done its work.
    has_scored = pl.col("role").eq_missing(Role.VERIFICATION.value) & (
        pl.col("outcome") == Outcome.SUCCESS
    )
    is_one_token = (pl.col("finish_reason") == "length") & pl.col("output_tokens").eq_missing(1)
    calls = recording.calls.lazy().filter(IS_CUT_OFF, ~has_scored, ~is_one_token)
    # A table, or one choice of a reply with several, gives the reason only for the candidate.
    generations = calls.filter(role=Role.GENERATION.value)
    candidates = recording.candidates.lazy().filter(IS_CUT_OFF)
    others = candidates.join(generations, on=["task", "launch"], how="anti", maintain_order="left")
    return pl.concat(
        table.select("finish_reason", name=_NAME) for table in (calls, others)
    ).collect()


def unused_replies(recording: Recording, cut_off: pl.DataFrame) -> Iterator[Finding]:
    if cut_off.height:
        names = cut_off.select(pl.format("{} ({})", "name", "finish_reason")).to_series()
        said = (
            f"{counted(len(names), 'reply', 'replies')} ended early and had to be paid for: "
            f"{listed(names.unique(maintain_order=True), 3)}."
        )
        hit_limit = (cut_off["finish_reason"] == "length").any()
        fix = "A higher token limit would avoid that." if hit_limit else None
        yield warning("cut_off_replies", said, len(names), names, fix)
    if recording.calls["cached"].any():
        names = recording.calls.filter("cached").select(_NAME).to_series()
        said = (
            f"{counted(len(names), 'reply', 'replies')} came from a local cache and cost nothing: "
            f"{listed(names, 3)}."
        )
        yield note("cached_replies", said, len(names), names)
