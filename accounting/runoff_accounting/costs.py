"""A cost for each call: what is known to have been spent, and the most that may have been."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Final, NamedTuple

import msgspec
import polars as pl

from runoff_accounting.ceilings import SIDES, dearest_of_role, largest_counts, with_ceilings
from runoff_accounting.prices import ModelRates, Tariff
from runoff_accounting.rates import FEES, TOKEN_RATES, RateCard, charge
from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import MAX_TOKENS, USAGE_OTHER
from runoff_traces.tables.schema import EXTRA_COLUMNS, MONEY, TOKEN_COLUMNS
from runoff_traces.usage.figures import OTHER

# Two of the things that `missing_rate` may name.
SIZE_OF_REQUESTS: Final = "the size of each request"
RATE_OF_OTHER: Final = "a rate for the count"

_PRICED_BY: Final = ("priced_as", "requested_model", "priced_tier", "period")
_MAY_LACK_RATES: Final = ("priced_tier", "other_lacking", "surcharged")
_UNITS: Final = pl.Int128()
_ZERO: Final = pl.lit(0, _UNITS)
_NOTHING: Final = pl.lit(None, pl.String)
_IS_SUM: Final = pl.col("summed_requests").fill_null(1) != 1
_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]
_TOO_MANY_DIGITS: Final = "The total cost needs over 35 digits. Give the prices fewer decimals."
_LARGEST_SUM: Final = 10**35  # Of one slice. Polars' integers wrap silently at about 1.7e38.


def copies_as_unknown(calls: pl.DataFrame) -> pl.DataFrame:
    """The calls as a policy would have to pay for them, with no local cache to answer from."""
    if not calls["cached"].any():
        return calls
    is_own = ~pl.col("cached").fill_null(False)
    return calls.with_columns(
        pl.when(is_own).then(pl.col(TOKEN_COLUMNS)), usage_known=pl.col("usage_known") & is_own
    )


def other_counts(text: str) -> dict[str, int]:
    """A value of the column `other_counts`. Raises InputError if it holds anything but counts."""
    return decode(text.encode(), dict[str, _Count], f"the attribute {USAGE_OTHER}")


def priced(
    calls: pl.DataFrame, tariff: Tariff | None, like: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Add these columns to the calls. `tariff.usd` turns units into dollars.

    - `has_price`: its model has a price, its cost was stated, or it is known to have used nothing.
    - `missing_rate`: what that price lacks for this call, with commas between, or else null.
    - `cost_known`: its cost was stated, or else its usage is known and no rate is missing.
    - `known_units`: the cost of what it reported; a lower bound unless `cost_known`.
    - `bound_units`: its cost if known, else the cost of its token ceilings, else null.
    - `most_input_tokens`, `most_output_tokens`: those ceilings. Each is the count if known, else
      the request's limit, else the largest count among calls of the same role and model.
    - `bound_assumed`: a ceiling comes from other calls, so the bound is no guarantee.

    Where `calls` is a slice, pass the `largest_counts` of the whole as `like`.
    """
    like = largest_counts(calls) if like is None else like
    extras = [name for name in EXTRA_COLUMNS if calls[name].count() or like[f"like_{name}"].count()]
    period = pl.coalesce(pl.col("price_file", "day").cast(pl.String))
    calls = with_ceilings(calls, like, extras).with_columns(
        period=period if tariff and tariff.periods else _NOTHING
    )
    rates = _RatesByCall(calls, tariff)
    calls = _with_known(_with_other_counts(calls, tariff), rates, extras)
    if tariff and calls["stated_cost_usd"].count():
        calls = _with_stated(calls, tariff)
    if calls["cost_known"].all():
        return calls.with_columns(bound_units="known_units")
    bound = _bound(rates, extras, list(dearest_of_role(like, tariff)))
    return calls.with_columns(
        bound_units=pl.when("cost_known").then("known_units").otherwise(bound),
        bound_assumed=pl.col("bound_assumed") & ~pl.col("cost_known"),
    )


class _Level(NamedTuple):
    """Every call's card for one size of call, as expressions. A missing rate is null."""

    above_input_tokens: pl.Expr
    adds: dict[str, pl.Expr]

    def charge(self, counts: dict[str, pl.Expr]) -> pl.Expr:
        extras = {name: self.adds[name].fill_null(0) for name in counts if name in EXTRA_COLUMNS}
        return charge(self.adds | extras, counts)

    def lacking(self, counts: dict[str, pl.Expr]) -> list[pl.Expr]:
        """For each extra count, the name of its rate if the call needs it and there is none."""
        return [
            pl.when((counts[name] > 0) & self.adds[name].is_null()).then(pl.lit(rate))
            for name, rate in (TOKEN_RATES | FEES).items()
            if name in counts and name in EXTRA_COLUMNS
        ]


class _RatesByCall:
    """Each call's schedule, looked up once for each model and spread over the calls."""

    def __init__(self, calls: pl.DataFrame, tariff: Tariff | None) -> None:
        self._schedules: list[ModelRates] = [ModelRates()]
        self._of_call = pl.Series(dtype=pl.UInt32)
        if tariff and calls.height:
            kinds = calls.select(_PRICED_BY).unique()
            self._schedules = [
                tariff.schedule(model, requested, service_tier=tier, period=period)
                for model, requested, tier, period in kinds.iter_rows()
            ]
            _refuse_overflow(calls, self._schedules)
            if len(self._schedules) > 1:
                self._of_call = calls.select(_PRICED_BY).join(
                    kinds.with_row_index(),
                    on=_PRICED_BY,
                    how="left",
                    nulls_equal=True,
                    maintain_order="left",
                )["index"]
        self.has_tiers = any(len(schedule.cards) > 1 for schedule in self._schedules)
        self.is_floor = self._spread([s.is_floor for s in self._schedules], pl.Boolean())
        self.is_ceiling = self._spread([s.is_ceiling for s in self._schedules], pl.Boolean())

    def levels(self, *, dearest: bool = False) -> Iterator[_Level]:
        """Smallest calls first."""
        for level in range(max(len(schedule.cards) for schedule in self._schedules)):
            cards: list[RateCard | None] = []
            for schedule in self._schedules:
                if level >= len(schedule.cards):
                    cards.append(None)
                else:
                    card = schedule.cards[level]
                    cards.append(card.dearest() if dearest else card)
            yield _Level(
                self._spread([card and card.above_input_tokens for card in cards], _UNITS),
                {
                    name: self._spread([card and card.adds.get(name) for card in cards], _UNITS)
                    for name in TOKEN_COLUMNS + EXTRA_COLUMNS
                },
            )

    def _spread(self, values: Sequence[object], dtype: pl.DataType) -> pl.Expr:
        if len(set(values)) == 1:
            return pl.lit(values[0], dtype)
        return pl.lit(pl.Series(values, dtype=dtype)).gather(self._of_call)


def _counts(names: Sequence[str], prefix: str = "") -> dict[str, pl.Expr]:
    return {name: pl.col(prefix + name).fill_null(0).cast(_UNITS) for name in names}


def _used(extras: Sequence[str]) -> dict[str, pl.Expr]:
    used = _counts([*TOKEN_COLUMNS, *extras])
    cached = used["cache_read_tokens"] + used["cache_write_tokens"]
    return used | {"input_tokens": pl.max_horizontal(used["input_tokens"], cached)}


def _with_other_counts(calls: pl.DataFrame, tariff: Tariff | None) -> pl.DataFrame:
    """Add what the counts that Runoff does not know cost, and the names of those without a rate."""
    if tariff is None or not calls["other_counts"].count():
        return calls.with_columns(other_units=_ZERO, other_lacking=_NOTHING)
    kinds = calls.select(*_PRICED_BY, "other_counts").drop_nulls("other_counts").unique()
    units, lacking = [], []
    for model, requested, tier, period, text in kinds.iter_rows():
        cards = tariff.schedule(model, requested, service_tier=tier, period=period).cards
        adds = cards[0].adds if cards else {}
        counts = other_counts(text)
        units.append(sum(count * adds.get(OTHER + name, 0) for name, count in counts.items()))
        unrated = [f"{RATE_OF_OTHER} {name}" for name in counts if OTHER + name not in adds]
        lacking.append(", ".join(unrated) if cards and unrated else None)
    if max(units) * calls.height > _LARGEST_SUM:
        raise InputError(_TOO_MANY_DIGITS)
    found = kinds.with_columns(
        other_units=pl.Series(units, dtype=_UNITS),
        other_lacking=pl.Series(lacking, dtype=pl.String),
    )
    calls = calls.join(found, on=kinds.columns, how="left", nulls_equal=True, maintain_order="left")
    return calls.with_columns(pl.col("other_units").fill_null(0))


def _longest(input_tokens: pl.Expr) -> pl.Expr:
    """The most input that any one of a call's requests had."""
    return pl.min_horizontal(input_tokens, pl.when(_IS_SUM).then("max_input_tokens"))


def _with_known(calls: pl.DataFrame, rates: _RatesByCall, extras: Sequence[str]) -> pl.DataFrame:
    used = _used(extras)
    longest = _longest(used["input_tokens"])
    known = pl.lit(None, _UNITS)
    lacks = [_NOTHING]
    for number, level in enumerate(rates.levels()):
        is_reached = (longest > level.above_input_tokens).fill_null(False)
        # Of several requests that were added up, none may have been long enough for this tier.
        is_unsure = _IS_SUM if number else pl.lit(False)
        known = pl.when(is_reached & ~is_unsure).then(level.charge(used)).otherwise(known)
        lacks = [pl.when(~is_reached).then(lack) for lack in lacks]
        lacks += [pl.when(is_reached).then(lack) for lack in level.lacking(used)]
        lacks.append(pl.when(is_reached & is_unsure).then(pl.lit(SIZE_OF_REQUESTS)))
    lacks.append(pl.col("other_lacking"))
    is_surcharged = pl.col("surcharged").fill_null(False)
    tier = pl.format("rates for the service tier {}", "priced_tier")
    lacks.append(pl.when(~(rates.is_floor & rates.is_ceiling)).then(tier))
    lacks.append(pl.when(is_surcharged).then(pl.lit("a charge that the reply does not count")))
    is_free = pl.col("usage_known") & (pl.sum_horizontal(used.values()) == 0) & ~is_surcharged
    may_lack = extras or any(calls[name].count() for name in _MAY_LACK_RATES)
    may_lack = may_lack or (rates.has_tiers and calls["summed_requests"].count() > 0)
    lacked = pl.concat_str(lacks, separator=", ", ignore_nulls=True).replace("", None)
    has_known = pl.col("known_units").is_not_null()
    return calls.with_columns(
        known_units=known + pl.col("other_units"),
        missing_rate=pl.when(~is_free).then(lacked) if may_lack else _NOTHING,
    ).with_columns(
        has_price=has_known | is_free,
        cost_known=is_free | (has_known & pl.col("usage_known") & pl.col("missing_rate").is_null()),
        known_units=pl.when(rates.is_floor).then("known_units").fill_null(_ZERO),
    )


def _with_stated(calls: pl.DataFrame, tariff: Tariff) -> pl.DataFrame:
    """A call whose cost was stated is charged that. A coarser tariff rounds it up."""
    stated = pl.col("stated_cost_usd").to_physical()
    if tariff.scale >= MONEY.scale:
        units = stated * pl.lit(10 ** (tariff.scale - MONEY.scale), _UNITS)
    else:
        step = 10 ** (MONEY.scale - tariff.scale)
        units = (stated + step - 1) // step
    return calls.with_columns(
        pl.col("has_price", "cost_known") | stated.is_not_null(),
        known_units=pl.coalesce(units, "known_units"),
        missing_rate=pl.when(stated.is_null()).then("missing_rate"),
    )


def _bound(rates: _RatesByCall, extras: Sequence[str], of_role: Sequence[pl.Expr]) -> pl.Expr:
    """The most that a call can have cost. It is null where a missing rate leaves that open."""
    used, most = _used(extras), _counts(extras, "most_")
    most |= {side: pl.col(f"most_{side}").cast(_UNITS) for side in SIDES}
    costs = [pl.lit(None, _UNITS), *of_role]
    is_bounded = rates.is_ceiling & ~pl.col("surcharged").fill_null(False)
    is_bounded &= pl.col("other_lacking").is_null()
    longest = (
        pl.when("usage_known").then(_longest(most["input_tokens"])).otherwise(most["input_tokens"])
    )
    for level, dearest in zip(rates.levels(), rates.levels(dearest=True), strict=True):
        may_reach = (longest > level.above_input_tokens).fill_null(False)
        cost = pl.when("usage_known").then(level.charge(used)).otherwise(dearest.charge(most))
        costs.append(pl.when(may_reach).then(cost))
        is_bounded &= ~may_reach | pl.coalesce(_NOTHING, *level.lacking(most)).is_null()
    return pl.when(is_bounded).then(pl.max_horizontal(costs) + pl.col("other_units"))


def _refuse_overflow(calls: pl.DataFrame, schedules: Sequence[ModelRates]) -> None:
    counts = pl.selectors.by_name(TOKEN_COLUMNS) | pl.selectors.starts_with("most_")
    total = calls.select(pl.sum_horizontal(counts.sum())).item()
    cards = (card for schedule in schedules for card in schedule.cards)
    if total * max((max(card.adds.values()) for card in cards), default=0) > _LARGEST_SUM:
        raise InputError(_TOO_MANY_DIGITS)
