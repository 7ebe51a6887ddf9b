"""Which prices apply to a recording: the user's, its own, the list prices, or stated costs."""

import datetime
import re
from pathlib import Path
from typing import Final

import msgspec
import polars as pl

from runoff_accounting.catalogue import freeze_prices, is_from_catalogue
from runoff_accounting.model_names import bedrock_id, best_name_first
from runoff_accounting.prices import (
    ANY_MODEL,
    Prices,
    Tariff,
    agree,
    merged,
    parse_prices,
    read_prices,
)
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
    periods: dict[str, Prices] = {}
    chosen = read_prices(prices) if prices else _own_prices(recording.origin, periods, findings)
    if prices is None and _takes_list_prices(recording, chosen):
        chosen = _with_list_prices(recording, chosen, periods, findings)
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
    return Tariff(chosen, _decimals(stated), findings, periods)


def _own_prices(
    origin: Origin, periods: dict[str, Prices], findings: list[Finding]
) -> Prices | None:
    """The source's price files as one. Those of a service that disagree are added to `periods`."""
    places = {file.content: file.place for file in origin.prices}  # A service's are mostly equal.
    if not places:
        return None
    parsed = {content: parse_prices(content, place) for content, place in places.items()}
    files = {place: parsed[content] for content, place in places.items()}
    parts = [file for file in origin.prices if file.is_of_part]
    if parts and not agree(list(parsed.values())):
        periods.update((file.place, parsed[file.content]) for file in parts)
        others = [file for file in origin.prices if not file.is_of_part]
        files = {file.place: parsed[file.content] for file in others or parts[-1:]}
        said = "The service's prices changed, so each part is priced at those that it had."
        findings.append(note("prices_changed", said))
    joint = merged(files)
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
    recording: Recording, own: Prices | None, periods: dict[str, Prices], findings: list[Finding]
) -> Prices | None:
    """A source that has no prices gets them for all of its models, or else is costed in tokens.

    Each day on which some model had another price than at first is added to `periods`.
    """
    used = pl.col("input_tokens").fill_null(0) + pl.col("output_tokens").fill_null(0) > 0
    models = (
        recording.calls.lazy()
        .group_by("model", "requested_model", "provider")
        .agg(
            needs_price=(used & pl.col("stated_cost_usd").is_null()).any(),
            days=pl.col("day").drop_nulls().unique().sort(),
        )
        .sort("model", "requested_model", "provider")
        .collect()
    )
    if models.height > _MOST_MODELS_LOOKED_UP:
        return own
    date = own.price_date if own else _date(recording)
    known = Tariff(own) if own else None
    found: dict[str, ModelPrice] = {}
    later: dict[datetime.date, dict[str, ModelPrice]] = {}
    is_lacking = False
    for model, requested, provider, needs_price, days in models.iter_rows():
        if known and known.schedule(model, requested).cards:
            continue
        names = best_name_first([model, requested])
        for day in [date] if own or not days else days:
            prices_of_day = (_list_price(name, provider, day) for name in names)
            if price := next(filter(None, prices_of_day), None):
                if found.setdefault(names[0], price) != price:
                    later.setdefault(day, {})[names[0]] = price
            elif needs_price:
                is_lacking = True
    has_money = own is not None or recording.calls["stated_cost_usd"].count() > 0
    if not found or (is_lacking and not has_money):
        return own
    prices = own or freeze_prices([], date)
    for day, changed in later.items():
        periods[day.isoformat()] = msgspec.structs.replace(prices, price_date=day, models=changed)
    if not recording.origin.manifests:
        when = "each call's day" if later else date
        said = (
            f"The source has no prices of its own. Runoff used the list prices of {when} for "
            f"{listed(found)}."
        )
        fix = "If you pay other rates, give a file for `prices`."
        findings.append(note("list_prices", said, len(found), found, fix))
    return msgspec.structs.replace(prices, models=prices.models | found)


def _list_price(model: str, provider: str | None, date: datetime.date) -> ModelPrice | None:
    """Inspect and LiteLLM put the provider in front of the model's name, as in openai/gpt-4o."""
    if not (provider or bedrock_id(model) or _SOLD_BY_ITS_MAKER.search(model.lower())):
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
    began = recording.calls["day"].min()
    return began if isinstance(began, datetime.date) else datetime.date.today()


def _decimals(amounts: pl.Series) -> int:
    """The fewest decimals that hold every amount exactly."""
    digits = amounts.cast(pl.String).str.strip_chars_end("0").str.extract(r"\.(\d*)")
    return max(digits.str.len_bytes().unique(), default=0)
