"""A model's rates as a price file gives them, and the one formula that turns usage into money."""

from collections.abc import Iterator, Mapping
from decimal import MAX_PREC, Context, Decimal, Inexact, InvalidOperation
from typing import Annotated, Any, Final, NamedTuple, TypeVar

import msgspec

from runoff_traces.usage.figures import OTHER

MAX_DECIMALS: Final = 20
MAX_RATE: Final = Decimal(1_000_000)

# Python's default context rounds to 28 digits without a word. This one never rounds a sum.
EXACT: Final = Context(prec=MAX_PREC, traps=[Inexact, InvalidOperation])

# The field of Rates for each count of tokens, and then for each count of a tool's uses.
TOKEN_RATES: Final = {
    "input_tokens": "input_per_million",
    "cache_read_tokens": "cache_read_per_million",
    "cache_write_tokens": "cache_write_per_million",
    "output_tokens": "output_per_million",
    "cache_write_1h_tokens": "cache_write_1h_per_million",
    "cache_write_12h_tokens": "cache_write_12h_per_million",
    "input_audio_tokens": "input_audio_per_million",
    "cache_audio_read_tokens": "cache_audio_read_per_million",
    "input_image_tokens": "input_image_per_million",
    "cache_image_read_tokens": "cache_image_read_per_million",
    "input_video_tokens": "input_video_per_million",
    "cache_video_read_tokens": "cache_video_read_per_million",
    "output_audio_tokens": "output_audio_per_million",
    "output_image_tokens": "output_image_per_million",
    "output_video_tokens": "output_video_per_million",
}
FEES: Final = {
    "web_searches": "web_searches_per_thousand",
    "storage_searches": "storage_searches_per_thousand",
    "code_executions": "code_executions_per_thousand",
}
_LONG_WRITES: Final = ("cache_write_1h_tokens", "cache_write_12h_tokens")
_OF_TEXT: Final = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
# The wider counts that each count is a part of. A token is in all of them at once.
_PART_OF: Final = {
    "cache_read_tokens": ("input_tokens",),
    "cache_write_tokens": ("input_tokens",),
    "cache_write_1h_tokens": ("input_tokens", "cache_write_tokens"),
    "cache_write_12h_tokens": ("input_tokens", "cache_write_tokens"),
    "input_audio_tokens": ("input_tokens",),
    "cache_audio_read_tokens": ("input_tokens", "cache_read_tokens", "input_audio_tokens"),
    "input_image_tokens": ("input_tokens",),
    "cache_image_read_tokens": ("input_tokens", "cache_read_tokens", "input_image_tokens"),
    "input_video_tokens": ("input_tokens",),
    "cache_video_read_tokens": ("input_tokens", "cache_read_tokens", "input_video_tokens"),
    "output_audio_tokens": ("output_tokens",),
    "output_image_tokens": ("output_tokens",),
    "output_video_tokens": ("output_tokens",),
}
# Providers charge for these as plain input, unless they give a rate of their own.
_AS_PLAIN_INPUT: Final = (
    "cache_read_tokens",
    "cache_write_tokens",
    "input_image_tokens",
    "input_video_tokens",
)

N = TypeVar("N", bound=Any)  # An integer, or a Polars expression of integers.


class Rates(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """US dollars, as text. A cache rate that is left out is the input rate."""

    input_per_million: str | int
    cache_read_per_million: str | int | None = None
    cache_write_per_million: str | int | None = None
    output_per_million: str | int
    cache_write_1h_per_million: str | int | None = None
    cache_write_12h_per_million: str | int | None = None
    input_audio_per_million: str | int | None = None
    cache_audio_read_per_million: str | int | None = None
    input_image_per_million: str | int | None = None
    cache_image_read_per_million: str | int | None = None
    input_video_per_million: str | int | None = None
    cache_video_read_per_million: str | int | None = None
    output_audio_per_million: str | int | None = None
    output_image_per_million: str | int | None = None
    output_video_per_million: str | int | None = None
    web_searches_per_thousand: str | int | None = None
    storage_searches_per_thousand: str | int | None = None
    code_executions_per_thousand: str | int | None = None

    def __post_init__(self) -> None:
        self.per_million()

    def per_million(self) -> dict[str, Decimal]:
        """Dollars for a million of each count that has a rate."""
        rates = {}
        for fields, times in ((TOKEN_RATES, 1), (FEES, 1000)):
            for count, field in fields.items():
                if (text := getattr(self, field)) is not None:
                    rates[count] = EXACT.multiply(_rate(text), times)
        return rates


class Tier(Rates, frozen=True, kw_only=True):
    """Rates for the whole of any call with more input tokens than this."""

    above_input_tokens: Annotated[int, msgspec.Meta(ge=0)]


class TieredRates(Rates, frozen=True, kw_only=True):
    tiers: tuple[Tier, ...] = ()

    def by_size(self) -> Iterator[tuple[int, Rates]]:
        """Each set of rates, after the number of input tokens above which it applies."""
        yield -1, self
        for tier in sorted(self.tiers, key=lambda tier: tier.above_input_tokens):
            yield tier.above_input_tokens, tier


class ModelPrice(TieredRates, frozen=True, kw_only=True):
    service_tiers: dict[str, TieredRates] = {}  # By the reply's word, such as priority or flex.
    matched_model: str | None = None  # The catalogue entry that these rates were frozen from.
    other_per_million: dict[str, str | int] = {}  # What each count that Runoff does not know adds.

    def __post_init__(self) -> None:
        self.per_million()
        self.other_rates()

    def other_rates(self) -> dict[str, Decimal]:
        return {OTHER + name: _rate(text) for name, text in self.other_per_million.items()}

    def every_rate(self) -> Iterator[Decimal]:
        yield from self.other_rates().values()
        for tiered in (self, *self.service_tiers.values()):
            for _, rates in tiered.by_size():
                yield from rates.per_million().values()

    def text_rates(self) -> list[tuple[int, list[Decimal | None]]]:
        """The standard rates for text, which are all that a price file of version 1 holds."""
        return [
            (above, [rates.per_million().get(count) for count in _OF_TEXT])
            for above, rates in self.by_size()
        ]


class RateCard(NamedTuple):
    """A set of rates in whole units, where a unit is `10 ** -Tariff.scale` dollars.

    `adds` is what one of each count adds to the cost, beyond what the wider counts that include it
    have charged. So it is negative for a cache read. A count without a rate is left out.
    """

    above_input_tokens: int
    adds: Mapping[str, int]

    @classmethod
    def of(cls, above: int, rates: Rates, model: ModelPrice, decimals: int) -> "RateCard":
        """A tool's fee does not depend on the tier, so a tier without one takes the model's."""
        fees = {count: rate for count, rate in model.per_million().items() if count in FEES}
        given = fees | rates.per_million()
        adds: dict[str, int] = {}
        for count in TOKEN_RATES | FEES:
            if count in given:
                charged = sum(adds.get(wider, 0) for wider in _PART_OF.get(count, ()))
                adds[count] = int(given[count].scaleb(decimals, EXACT)) - charged
            elif count in _AS_PLAIN_INPUT:
                adds[count] = 0
        for kind in ("image", "video"):
            if not adds[f"input_{kind}_tokens"]:
                adds.setdefault(f"cache_{kind}_read_tokens", 0)
        for count, rate in model.other_rates().items():
            adds[count] = int(rate.scaleb(decimals, EXACT))
        return cls(above, adds)

    def dearest(self) -> "RateCard":
        """For a call whose caching is unknown: every token at the highest rate that it may have."""
        write = self.adds["cache_write_tokens"]
        long_write = write + max(self.adds.get(count, 0) for count in _LONG_WRITES)
        adds = {count: max(units, 0) for count, units in self.adds.items()}
        adds["input_tokens"] += max(0, self.adds["cache_read_tokens"], write, long_write)
        adds.update(cache_read_tokens=0, cache_write_tokens=0)
        adds.update((count, 0) for count in _LONG_WRITES if count in adds)
        return RateCard(self.above_input_tokens, adds)


def charge(adds: Mapping[str, N], counts: Mapping[str, N]) -> N:
    """The cost of one call in units. A count without a rate adds nothing."""
    units: N = counts["input_tokens"] * adds["input_tokens"]
    for name, count in counts.items():
        if name != "input_tokens" and name in adds:
            units = units + count * adds[name]
    return units


def decimals_of(amount: Decimal) -> int:
    return max(0, -int(amount.normalize(EXACT).as_tuple().exponent))


def _rate(text: str | int) -> Decimal:
    try:
        rate = Decimal(text)
    except InvalidOperation:
        raise ValueError(f'{text!r} is not a price. Write it like "0.10"') from None
    is_in_range = rate.is_finite() and 0 <= rate <= MAX_RATE
    if not is_in_range or rate.adjusted() < -100 or decimals_of(rate) > MAX_DECIMALS:
        raise ValueError(
            f"the price {text} must be between 0 and {MAX_RATE:,}, "
            f"with at most {MAX_DECIMALS} decimals"
        )
    return rate
