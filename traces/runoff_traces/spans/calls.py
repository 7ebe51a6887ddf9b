"""One row for each model call, however many layers of spans report it."""

from typing import Final

import msgspec
import polars as pl

from runoff_traces.format.spellings import EMBEDDING_OPERATIONS, MODEL_OPERATIONS, REJECTIONS
from runoff_traces.format.vocabulary import REJECTED_STATUSES, Outcome
from runoff_traces.spans.claims import CACHED, plain_model, settled
from runoff_traces.spans.layers import counted_once, with_terms_from_above
from runoff_traces.spans.tools import with_tool_spans
from runoff_traces.spans.tree import Tree
from runoff_traces.tables.schema import EXTRA_COLUMNS, TOKEN_COLUMNS
from runoff_traces.usage.rows import side_call_frame

_CUT_SHORT: Final = [Outcome.CANCELLED.value, Outcome.TIMEOUT.value, Outcome.UNFINISHED.value]
_MLFLOW_SINCE_3_12: Final = r"^(3\.(1[2-9]|[2-9]\d)|[4-9]|\d\d)\."
_REQUEST: Final = ("requested_model", "max_input_tokens", "max_output_tokens", "choices")
# What decides a call's price, besides its model and its four counts.
_TERMS: Final = (
    "provider",
    "service_tier",
    "speed",
    "processing",
    "rejected",
    "cached",
    "stated_cost_usd",
    "other_counts",
    "side_calls",
    "summed_requests",
    "usage_shared",
    "surcharged",
    *EXTRA_COLUMNS,
)


def model_calls(spans: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """The lowest layer of spans that report calls, and whatever their ancestors claim beyond it.

    A step with nothing under it is one call, of unknown usage unless it says otherwise. The result
    has the usage, the request, and the `row` of the span that stands for each call.
    """
    spans = _inclusive(_as_billed(spans))
    claims = pl.any_horizontal(pl.col(TOKEN_COLUMNS).is_not_null())
    operation = pl.col("operation")
    calls_model = operation.is_in(MODEL_OPERATIONS).fill_null(
        pl.col("requested_model").is_not_null()
    )
    is_request = pl.col("request_outcome").is_not_null() | pl.col("stated_cost_usd").is_not_null()
    # An attempt that counts its requests has a child for each, and hides no other.
    says_call = claims | calls_model | is_request | pl.col("is_step")
    may_report = says_call & pl.col("requests").is_null()
    spans, reports = counted_once(spans, tree, spans.select(may_report).to_series())
    above = tree.above(reports).zip_with(reports, pl.Series([None], dtype=pl.UInt32))
    has_below = pl.repeat(False, spans.height, eager=True).scatter(
        above.drop_nulls().unique(), True
    )
    spans = with_terms_from_above(spans, above, reports & ~has_below)
    # A step that was cut short may hold a call whose instrumentation never wrote a span.
    cut_short = pl.col("is_step") & pl.col("outcome").is_in(_CUT_SHORT)
    settles = reports & has_below & spans.select(claims | cut_short).to_series()

    request = {name: tree.inherited(spans[name]) for name in _REQUEST}
    rows = spans.select(
        *_stated_counts(claims),
        pl.col("model", "start_ns", "end_ns", "ours"),
        **request,
        row=pl.int_range(pl.len(), dtype=pl.UInt32),
        owner=tree.above(settles),
        depth=tree.depth,
        named=pl.coalesce("model", "requested_model"),
        embeds=operation.is_in(EMBEDDING_OPERATIONS).fill_null(False),
        succeeded=pl.coalesce("request_outcome", "outcome") == Outcome.SUCCESS,
        cut_short=cut_short,
        partial=pl.col("usage_partial").fill_null(False),
    ).with_columns(
        usage_known=~pl.col("partial")
        & pl.all_horizontal(pl.col("input_tokens", "output_tokens").is_not_null())
    )
    if not request["requested_model"].equals(spans["requested_model"]):
        # A reply from another model is not priced as what its ancestor asked for.
        inherited = pl.lit(spans["requested_model"].is_null())
        is_other = inherited & (plain_model("model") != plain_model("requested_model"))
        rows = rows.with_columns(pl.when(~is_other.fill_null(False)).then("requested_model"))
    calls, parents = rows.filter(reports & ~has_below), rows.filter(settles)
    for layer in parents.sort("depth", descending=True).partition_by("depth"):
        is_below = calls["owner"].is_in(layer["row"].implode()).fill_null(False)
        calls = pl.concat([calls.filter(~is_below), settled(calls.filter(is_below), layer)])
    terms = spans.select(*_TERMS, "tools_called")[calls["row"]]
    calls = calls.select(
        pl.col(TOKEN_COLUMNS),
        pl.col("row", "usage_known", "start_ns", "end_ns", "requested_model", "max_input_tokens"),
        model=pl.coalesce("model", "requested_model"),
        max_output_tokens=pl.col("max_output_tokens") * pl.col("choices").fill_null(1),
    ).hstack(terms)
    return _with_side_calls(with_tool_spans(calls, spans, tree)).drop("side_calls")


def _with_side_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Add the calls to other models that a span's usage object lists. They have no times."""
    listing = calls.drop_nulls("side_calls")
    if listing.is_empty():
        return calls
    rows = [msgspec.json.decode(text) for text in listing["side_calls"]]
    hosts = listing.select("row", "provider", "start_ns", end_ns="start_ns")
    side_calls = side_call_frame(hosts, rows).with_columns(
        pl.col(name).cast(calls[name].dtype)
        for name in ("model", "requested_model", "service_tier")
    )
    return pl.concat([calls, side_calls], how="diagonal_relaxed")


def _as_billed(spans: pl.DataFrame) -> pl.DataFrame:
    """What Runoff settles as it writes a request, settled for other libraries' spans.

    A request that was turned away used nothing. A reply cannot have used nothing, so a count of 0
    and 0 beside one is no count.
    """
    if spans["ours"].all():
        return spans
    is_foreign = ~pl.col("ours") & pl.col("request_outcome").is_null()
    counts = ("input_tokens", "output_tokens")
    is_empty = pl.sum_horizontal(counts) == 0
    statuses = [str(status) for status in REJECTED_STATUSES]
    error = pl.col("error_type").cast(pl.String)
    is_turned_away = pl.any_horizontal(
        pl.col("http_status").is_in(statuses), error.is_in(statuses), error.str.contains(REJECTIONS)
    )
    names_model = pl.coalesce("requested_model", "model").is_not_null()
    is_rejected = (is_foreign & is_empty & names_model & is_turned_away).fill_null(False)
    has_reply = pl.any_horizontal(
        pl.col("model", "response_id", "reply_reason", "answer").is_not_null()
    )
    is_paid_elsewhere = (pl.col("usage_shared") | pl.col("cached") | pl.col("rejected")).fill_null(
        False
    )
    is_silent = is_foreign & is_empty & has_reply & ~is_paid_elsewhere
    return spans.with_columns(
        pl.when(is_rejected).then(0).when(~is_silent).then(name).alias(name) for name in counts
    ).with_columns(rejected=pl.coalesce("rejected", pl.when(is_rejected).then(True)))


def _inclusive(spans: pl.DataFrame) -> pl.DataFrame:
    """Add cached tokens to input and reasoning to output, where a span shows that it left them out.

    Its total proves that, and so do more cached tokens than input on any span of the same library
    and model. More reasoning than output only suggests it, so that count is partial.
    """
    if not any(spans[name].count() for name in ("total_tokens", "reasoning_tokens", *CACHED)):
        return spans
    cached, reasoning = pl.sum_horizontal(CACHED), pl.col("reasoning_tokens").fill_null(0)
    rest = pl.col("total_tokens") - pl.col("input_tokens") - pl.col("output_tokens")
    overflows = (cached > pl.col("input_tokens")).any().over("scope", "requested_model")
    lacks_cached = (rest == cached) | (rest == cached + reasoning) | (overflows & ~pl.col("ours"))
    # Before version 3.12, MLflow copied Anthropic's input count as it was, and totalled that.
    adds_cached = pl.col("sdk_version").cast(pl.String).str.contains(_MLFLOW_SINCE_3_12)
    lacks_cached |= pl.col("may_lack_cached") & ~adds_cached.fill_null(False)
    lacks_reasoning = ((rest == reasoning) & (rest != cached)) | (rest == cached + reasoning)
    suspect = (reasoning > pl.col("output_tokens")) & ~lacks_reasoning.fill_null(False)
    return spans.with_columns(
        pl.col("input_tokens") + pl.when(lacks_cached).then(cached).otherwise(0),
        pl.col("output_tokens") + pl.when(lacks_reasoning | suspect).then(reasoning).otherwise(0),
        pl.col("usage_partial") | suspect,
    )


def _stated_counts(claims: pl.Expr) -> list[pl.Expr]:
    """The counts, with the zeros that pydantic-ai and embedding calls leave out."""
    omits_zeros = claims & (pl.col("scope") == "pydantic-ai")
    no_output = omits_zeros | (claims & pl.col("operation").is_in(EMBEDDING_OPERATIONS))
    return [
        pl.coalesce("input_tokens", pl.when(omits_zeros).then(0)),
        pl.coalesce("output_tokens", pl.when(no_output).then(0)),
        pl.col(CACHED),
    ]
