"""Price files, and the tariff that says what one call costs under them."""

import datetime
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NamedTuple

import msgspec

from runoff_accounting.model_names import best_name_first
from runoff_accounting.rates import EXACT, ModelPrice, RateCard, TieredRates, charge, decimals_of
from runoff_traces.base.documents import check_version, decode, money_text
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding
from runoff_traces.format.service_tiers import CHEAPER_TIERS, DEARER_TIERS, STANDARD_TIERS
from runoff_traces.format.vocabulary import MODEL_DATE

FORMAT_VERSION: Final = 2  # Version 2 only adds optional rates, so version 1 is read as it is.
ANY_MODEL: Final = "*"

_MOST_REMEMBERED: Final = 1_000  # A service's clients choose the names.
_ADVICE: Final = {
    "_per_": 'Each rate is text, such as "input_per_million": "0.10".',
    "price_date": "Write the date as YYYY-MM-DD, which has only one reading.",
    "price_provenance": 'It is "estimated_unit_prices", or "synthetic_fixture" for invented ones.',
    "currency": 'It must be "USD". Convert other currencies first.',
}


class Prices(msgspec.Struct, frozen=True, kw_only=True):
    """A price file."""

    format_version: Annotated[int, msgspec.Meta(le=FORMAT_VERSION)] = FORMAT_VERSION
    currency: Literal["USD"]
    price_date: datetime.date
    price_provenance: Literal["estimated_unit_prices", "synthetic_fixture"]
    source: str | None = None
    models: dict[str, ModelPrice]


class ModelRates(NamedTuple):
    """The cards for a model at a service tier, smallest calls first. None without a price.

    Where the tier has no rates, these are the standard cards, which may still bound its cost.
    """

    cards: tuple[RateCard, ...] = ()
    is_floor: bool = True  # The true cost is no lower than what the cards give.
    is_ceiling: bool = True  # It is no higher.


class Cost(msgspec.Struct, frozen=True, gc=False):
    usd: Decimal
    is_exact: bool  # If not, some rate is missing, and `usd` is a lower bound.


class Tariff:
    """Prices as integers, so that sums are exact and fit in a table."""

    def __init__(
        self,
        prices: Prices,
        scale: int = 6,
        findings: Sequence[Finding] = (),
        periods: Mapping[str, Prices] | None = None,
    ) -> None:
        """`scale` is the fewest decimals that a unit may have, so that stated costs fit too.

        `periods` are other prices that held for some calls, by those calls' price file or day.
        """
        self.prices = prices
        self.findings = tuple(findings)  # What was assumed in choosing these prices.
        self.periods = dict(periods or {})
        every: dict[str | None, Prices] = {None: prices}
        every.update(self.periods.items())
        models = [price for each in every.values() for price in each.models.values()]
        rates = (rate for price in models for rate in price.every_rate())
        self.scale = max(scale, 6 + max(map(decimals_of, rates), default=0))
        self._schedules: dict[object, ModelRates] = {}
        self._cards = {
            period: {model: self._cards_by_tier(price) for model, price in each.models.items()}
            for period, each in every.items()
        }

    def schedule(
        self, *names: str | None, service_tier: str | None = None, period: str | None = None
    ) -> ModelRates:
        """That of the first of a model's names that has a price, or else of a plainer name."""
        key = (names, service_tier, period)
        if len(self._schedules) > _MOST_REMEMBERED:
            self._schedules.clear()
        if (schedule := self._schedules.get(key)) is None:
            schedule = self._schedules[key] = self._schedule(names, service_tier, period)
        return schedule

    def _schedule(
        self, names: Sequence[str | None], service_tier: str | None, period: str | None
    ) -> ModelRates:
        given = best_name_first(names)
        undated = [re.sub(MODEL_DATE, "", name) for name in given]
        for cards in (self._cards.get(period, {}), self._cards[None]):
            for name in [*given, *undated, ANY_MODEL]:
                if by_tier := cards.get(name):
                    tier = None if service_tier in STANDARD_TIERS else service_tier
                    if tier in by_tier:
                        return ModelRates(by_tier[tier])
                    return ModelRates(by_tier[None], tier in DEARER_TIERS, tier in CHEAPER_TIERS)
        return ModelRates()

    def usd(self, units: int) -> Decimal:
        return Decimal(money_text(Decimal(units).scaleb(-self.scale, EXACT)) or 0)

    def cost(
        self,
        *names: str | None,
        counts: Mapping[str, int],
        service_tier: str | None = None,
        is_sum: bool = False,
        longest: int | None = None,
    ) -> Cost | None:
        """The cost of one call, or None if its model has no price.

        `counts` are named as the columns of CALLS are. If they are the sum of several requests,
        nothing but the input of the `longest` says which of them reached a higher tier.
        """
        schedule = self.schedule(*names, service_tier=service_tier)
        reached = _reached(schedule, longest if is_sum and longest else counts["input_tokens"])
        if not reached:
            return None
        if not schedule.is_floor:
            return Cost(Decimal(0), is_exact=False)
        card = reached[0] if is_sum else reached[-1]
        has_rates = all(name in card.adds for name, count in counts.items() if count)
        is_exact = schedule.is_ceiling and has_rates and card is reached[-1]
        return Cost(Decimal(charge(card.adds, counts)).scaleb(-self.scale, EXACT), is_exact)

    def worst_case_units(
        self,
        *names: str | None,
        input_tokens: int,
        output_tokens: int,
        service_tier: str | None = None,
    ) -> int | None:
        """The most that a call within these limits can cost, or None if no price bounds it."""
        schedule = self.schedule(*names, service_tier=service_tier)
        if not schedule.is_ceiling:
            return None
        counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        costs = (charge(card.dearest().adds, counts) for card in _reached(schedule, input_tokens))
        return max(costs, default=None)

    def _cards_by_tier(self, price: ModelPrice) -> dict[str | None, tuple[RateCard, ...]]:
        def cards(tiered: TieredRates) -> tuple[RateCard, ...]:
            return tuple(
                RateCard.of(above, rates, price, self.scale - 6)
                for above, rates in tiered.by_size()
            )

        by_tier: dict[str | None, tuple[RateCard, ...]] = {None: cards(price)}
        for tier, rates in price.service_tiers.items():
            by_tier[tier.strip().lower()] = cards(rates)
        return by_tier


def parse_prices(content: bytes, place: object) -> Prices:
    """Raises InputError for anything but exact US dollar prices with a date and a provenance."""
    fields = decode(content, dict[str, Any], place)
    if "format_version" in fields:
        check_version(content, FORMAT_VERSION, place)
    for key, tidy in (
        ("currency", str.upper),
        ("price_provenance", str.lower),
        ("price_date", _iso_date),
    ):
        if isinstance(fields.get(key), str):
            fields[key] = tidy(fields[key].strip())
    try:
        return msgspec.convert(fields, Prices)
    except msgspec.ValidationError as error:
        advice = (advice for key, advice in _ADVICE.items() if key in str(error))
        raise InputError(f"{place}: {error}. {next(advice, '')}".strip()) from None


def read_prices(path: Path) -> Prices:
    return parse_prices(read_bytes(path), path)


def agree(files: Sequence[Prices]) -> bool:
    """Whether no model has two prices in these files."""
    models = _joint_models(files)
    return not any(
        prices.price_provenance != files[0].price_provenance
        or changed_models(prices, models)
        or (ANY_MODEL in models and prices.models.keys() != models.keys())
        for prices in files
    )


def _joint_models(files: Sequence[Prices]) -> dict[str, ModelPrice]:
    by_version = sorted(files, key=lambda prices: prices.format_version)
    return {name: price for prices in by_version for name, price in prices.models.items()}


def merged(files: Mapping[str, Prices]) -> Prices:
    """Several sources' prices as one, with the oldest date. Raises InputError if they disagree."""
    every = list(files.values())
    if not agree(every):
        raise InputError(f"{listed(files)}: their prices differ. Choose a file with `prices`.")
    oldest = min(every, key=lambda prices: prices.price_date)
    return msgspec.structs.replace(
        oldest, format_version=FORMAT_VERSION, models=_joint_models(every)
    )


def changed_models(earlier: Prices, later: Mapping[str, ModelPrice]) -> list[str]:
    """The models whose price is another later on. Rates that version 1 could not hold are new."""
    changed = []
    for name, price in earlier.models.items():
        other = later.get(name, price)
        if earlier.format_version == 1:
            is_same = price.text_rates() == other.text_rates()
        else:
            is_same = price == other
        if not is_same:
            changed.append(name)
    return changed


def _reached(schedule: ModelRates, input_tokens: int) -> list[RateCard]:
    return [card for card in schedule.cards if input_tokens > card.above_input_tokens]


def _iso_date(text: str) -> str:
    """A date however it is spelled, if it has all three parts and only one reading."""
    with suppress(ValueError):
        return datetime.date.fromisoformat(text).isoformat()
    import dateutil.parser

    with suppress(ValueError, OverflowError):
        readings = {
            dateutil.parser.parse(
                text, default=default, dayfirst=day_first and not text[:4].isdigit()
            ).date()
            for default, day_first in (
                (datetime.datetime(1, 1, 1), False),
                (datetime.datetime(4, 3, 3), True),
            )
        }
        if len(readings) == 1:
            return readings.pop().isoformat()
    return text
