"""List prices from the genai-prices package, frozen into a price file.

The package's own look-up matches names by prefix and by substring, and prices whatever it does not
understand at zero. Here a model has a price only if the catalogue spells out its name and its
whole price can be stated in a price file.
"""

import datetime
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Final

from runoff_accounting.model_names import bedrock_id, without_region_and_version
from runoff_accounting.prices import Prices
from runoff_accounting.rates import FEES, TOKEN_RATES, ModelPrice, Tier, TieredRates
from runoff_traces.base.documents import money_text
from runoff_traces.format.service_tiers import STANDARD_TIERS

if TYPE_CHECKING:
    from genai_prices import types as listed

SOURCE: Final = "genai-prices"

# The catalogue's name for each of our rates.
_RATES: Final = {
    **{field: field.replace("_per_million", "_mtok") for field in TOKEN_RATES.values()},
    **{field: field.replace("_per_thousand", "_kcount") for field in FEES.values()},
}
_TIER_KEYS: Final = ("service_tier", "speed", "processing")
# Charges that every call incurs, and that a price file cannot express.
_INEXPRESSIBLE: Final = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
# Nobody else can serve these makers' models, so behind a gateway they still cost the list price.
_CLOSED_WEIGHTS: Final = ("anthropic", "google", "openai", "x-ai")
_SNAPSHOT: Final = re.compile(r"(?P<family>.+?)[-@](?:latest|(?P<date>\d{4}-\d\d-\d\d|\d{8}))")


def freeze_prices(
    models: Iterable[str],
    date: datetime.date,
    base_url: str | None = None,
    provider: str | None = None,
) -> Prices:
    """The rates in force on `date` for those of the models that have one. The rest are left out.

    `base_url` or `provider` says who sells the models. Without either, or behind a gateway, that
    is their maker.
    """
    prices = {model: _price(model, date, base_url, provider) for model in models}
    return Prices(
        currency="USD",
        price_date=date,
        price_provenance="estimated_unit_prices",
        source=f"{SOURCE} {version(SOURCE)}",
        models={model: price for model, price in prices.items() if price},
    )


def is_from_catalogue(prices: Prices) -> bool:
    return (prices.source or "").startswith(SOURCE)


def _price(
    model: str, date: datetime.date, base_url: str | None, provider: str | None
) -> ModelPrice | None:
    from genai_prices.data import providers  # Takes a quarter of a second.

    name = model.lower().removeprefix("models/")
    if on_bedrock := bedrock_id(name):
        name, base_url, provider = on_bedrock, None, "aws"
    seller = _seller(providers, name, base_url, provider)
    entry = seller.find_model(name, all_providers=providers) if seller else None
    if seller is None or entry is None or not _is_named(entry, name, date):
        return None
    midnight = datetime.datetime.combine(date, datetime.time(), datetime.UTC)
    rates, *later = (entry.get_prices(midnight + datetime.timedelta(hours=h)) for h in range(24))
    if (
        any(vars(other) != vars(rates) for other in later)
        or None in (rates.input_mtok, rates.output_mtok)
        or any(getattr(rates, key, None) for key in _INEXPRESSIBLE)
    ):
        return None
    return ModelPrice(
        **_tiered(rates),
        service_tiers=dict(_service_tiers(entry, midnight)),
        matched_model=f"{seller.id}/{entry.id}",
    )


def _service_tiers(
    entry: "listed.ModelInfo", moment: datetime.datetime
) -> Iterator[tuple[str, TieredRates]]:
    """The tiers whose rates the catalogue knows at that moment."""
    for variant in entry.price_variants or ():
        is_known = variant.constraint is None or variant.constraint.active(moment)
        for key in _TIER_KEYS:
            tier = variant.when.get(key)
            if is_known and tier and tier not in STANDARD_TIERS and len(variant.when) == 1:
                yield tier, TieredRates(**_tiered(entry.get_prices(moment, {key: tier})))


def _seller(
    providers: "list[listed.Provider]", name: str, base_url: str | None, named: str | None
) -> "listed.Provider | None":
    for provider in providers:
        if base_url and re.match(provider.api_pattern, base_url):
            return provider
        if named and _goes_by(provider, named.lower()) and provider.find_model(name):
            # OpenAI's client also talks to other servers, and so names OpenAI for their models.
            return None if _is_only_published(name) and provider.id == "openai" else provider
    maker = next((p for p in providers if p.model_match and p.model_match.is_match(name)), None)
    if maker is None or _is_only_published(name):
        return None
    is_unsaid = base_url is None and named is None
    return maker if is_unsaid or maker.id in _CLOSED_WEIGHTS else None


def _goes_by(provider: "listed.Provider", name: str) -> bool:
    match = provider.provider_match
    return provider.id == name or (match is not None and match.is_match(name))


def _is_only_published(name: str) -> bool:
    """Whether the maker gives this model's weights away, so that anyone may be serving it."""
    return name.startswith(("gpt-oss", "gemma"))


def _is_named(entry: "listed.ModelInfo", name: str, today: datetime.date) -> bool:
    """Whether the entry spells out this name, or the family of which it is a snapshot."""
    spellings = {spelling.lower() for spelling in (entry.id, *_literals(entry.match))}
    if bedrock_id(name):  # The entry was found by the whole id, so its region is right.
        name = without_region_and_version(name)
        spellings = set(map(without_region_and_version, spellings))
    if name in spellings:
        return True
    snapshot = _SNAPSHOT.fullmatch(name)
    if snapshot is None or snapshot["family"] not in spellings:
        return False
    try:
        return not snapshot["date"] or datetime.date.fromisoformat(snapshot["date"]) <= today
    except ValueError:
        return False


def _literals(clause: object) -> Iterator[str]:
    for inner in getattr(clause, "or_", ()):
        yield from _literals(inner)
    for kind in ("equals", "starts_with", "ends_with", "contains"):
        if literal := getattr(clause, kind, None):
            yield literal


def _tiered(rates: "listed.ModelPrice") -> dict[str, Any]:
    tiers = [Tier(above_input_tokens=size, **_rates_above(rates, size)) for size in _cliffs(rates)]
    return {**_rates_above(rates, -1), "tiers": tuple(tiers)}


def _cliffs(rates: "listed.ModelPrice") -> list[int]:
    tiered = (getattr(getattr(rates, key, None), "tiers", ()) for key in _RATES.values())
    return sorted({tier.start for tiers in tiered for tier in tiers})


def _rates_above(rates: "listed.ModelPrice", input_tokens: int) -> dict[str, Any]:
    """The rates of a call with more input tokens than this."""

    def text(rate: "Decimal | listed.TieredPrices | None") -> str | None:
        if rate is None or isinstance(rate, Decimal):
            return money_text(rate)
        reached = [tier.price for tier in rate.tiers if tier.start <= input_tokens]
        return money_text(reached[-1] if reached else rate.base)

    return {ours: text(getattr(rates, theirs, None)) for ours, theirs in _RATES.items()}
