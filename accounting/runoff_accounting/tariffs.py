"""Which prices apply to a recording: the user's, its own, the list prices, or stated costs."""

import datetime
import re
from pathlib import Path
from typing import Final

import msgspec
import polars as pl

from runoff_accounting.catalogue import freeze_prices, is_from_catalogue
from runoff_accounting.prices import ANY_MODEL, Prices, Tariff, merged, parse_prices, read_prices
from runoff_accounting.rates import ModelPrice
from runoff_traces.base.errors import listed
from runoff_traces.base.findings import Finding, note
from runoff_traces.format.vocabulary import UsageProvenance
from runoff_traces.tables.schema import Origin, Recording

_MOST_MODELS_LOOKED_UP: Final = 200
# With no provider named, only these have a list price. Asking first saves loading the catalogue.
_SOLD_BY_ITS_MAKER: Final = re.compile(r"(^|/)(gpt-(?!oss)|chatgpt|o\d|claude|gemini|grok|text-)")


def tariff_of(recording: Recording, prices: Path | None = None) -> Tariff | None:
    """The prices in the given file, or else the source's own, or else the list prices.

    None if nothing says what any call cost. Raises InputError for a malformed price file.
    """
    findings: list[Finding] = []
    chosen = read_prices(prices) if prices else _own_prices(recording.origin)
    if prices is None and _takes_list_prices(recording, chosen):
        chosen = _with_list_prices(recording, chosen, findings)
    stated = recording.calls["stated_cost_usd"].drop_nulls()
    if chosen is None and not stated.is_empty():
        chosen = Prices(
            currency="USD",
            price_date=_date(recording),
            price_provenance="estimated_unit_prices",
            source="the costs that the replies stated",
            models={},
        )
    if chosen is None:
        return None
    return Tariff(chosen, _decimals(stated), findings)


def _own_prices(origin: Origin) -> Prices | None:
    places = {file.content: file.place for file in origin.prices}  # A service's are mostly equal.
    if not places:
        return None
    joint = merged({place: parse_prices(content, place) for content, place in places.items()})
    if not all(file.for_every_source for file in origin.prices):
        joint.models.pop(ANY_MODEL, None)
    return joint


def _takes_list_prices(recording: Recording, own: Prices | None) -> bool:
    """A run that closed has frozen all the list prices that apply to it."""
    manifests, calls = recording.origin.manifests, recording.calls
    is_closed = all(segment.closing for manifest in manifests for segment in manifest.segments)
    if (manifests and is_closed) or (own and not is_from_catalogue(own)):
        return False
    is_synthetic = (calls["usage_provenance"] == UsageProvenance.SYNTHETIC).any()
    return calls["input_tokens"].count() > 0 and not is_synthetic


def _with_list_prices(
    recording: Recording, own: Prices | None, findings: list[Finding]
) -> Prices | None:
    """A source that has no prices gets them for all of its models, or else is costed in tokens."""
    used = pl.col("input_tokens").fill_null(0) + pl.col("output_tokens").fill_null(0) > 0
    models = (
        recording.calls.lazy()
        .group_by("model", "requested_model", "provider")
        .agg(needs_price=(used & pl.col("stated_cost_usd").is_null()).any())
        .sort("model", "requested_model", "provider")
        .collect()
    )
    if models.height > _MOST_MODELS_LOOKED_UP:
        return own
    date = own.price_date if own else _date(recording)
    known = Tariff(own) if own else None
    found: dict[str, ModelPrice] = {}
    is_lacking = False
    for model, requested, provider, needs_price in models.iter_rows():
        if known and known.schedule(model, requested).cards:
            continue
        price = _list_price(model, provider, date) or _list_price(requested, provider, date)
        if price:
            found[model or requested] = price
        elif needs_price:
            is_lacking = True
    has_money = own is not None or recording.calls["stated_cost_usd"].count() > 0
    if not found or (is_lacking and not has_money):
        return own
    prices = own or freeze_prices([], date)
    if not recording.origin.manifests:
        said = (
            f"The source has no prices of its own. Runoff used the list prices of {date} for "
            f"{listed(found)}."
        )
        fix = "If you pay other rates, give a file for `prices`."
        findings.append(note("list_prices", said, len(found), found, fix))
    return msgspec.structs.replace(prices, models=prices.models | found)


def _list_price(model: str | None, provider: str | None, date: datetime.date) -> ModelPrice | None:
    """Inspect and LiteLLM put the provider in front of the model's name, as in openai/gpt-4o."""
    if model is None or not (provider or _SOLD_BY_ITS_MAKER.search(model.lower())):
        return None
    prefix, _, rest = model.partition("/")
    readings = [(model, provider or "unknown")]
    if rest:
        readings.append((rest, provider or prefix))
    for name, seller in readings:
        if price := freeze_prices([name], date, provider=seller).models.get(name):
            return price
    return None


def _date(recording: Recording) -> datetime.date:
    """The day on which the recording began, or today if it does not say."""
    began_ns = recording.tasks["start_unix_ns"].min()
    if not isinstance(began_ns, int):
        return datetime.date.today()
    return datetime.datetime.fromtimestamp(began_ns // 10**9, datetime.UTC).date()


def _decimals(amounts: pl.Series) -> int:
    """The fewest decimals that hold every amount exactly."""
    digits = amounts.cast(pl.String).str.strip_chars_end("0").str.extract(r"\.(\d*)")
    return max(digits.str.len_bytes().unique(), default=0)
