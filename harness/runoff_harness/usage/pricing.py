"""The run's frozen prices. They serve the budget and the cost tag; the ledger prices afresh."""

import datetime
import threading
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from runoff_accounting.catalogue import freeze_prices, is_from_catalogue
from runoff_accounting.prices import (
    FORMAT_VERSION,
    Cost,
    Prices,
    Tariff,
    changed_models,
    read_prices,
)
from runoff_harness.usage.bounds import Limits
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import write_atomically
from runoff_traces.format.service_tiers import tier_named
from runoff_traces.usage.counts import Usage
from runoff_traces.usage.figures import OTHER

if TYPE_CHECKING:
    import polars as pl

_FREE: Final = Cost(Decimal(0), is_exact=True)


class Pricing:
    """The user's prices, or else the catalogue's for each model that the run calls.

    Raises InputError if `given` would change a price that the run has frozen.
    """

    def __init__(
        self,
        path: Path | None = None,
        given: Prices | None = None,
        base_urls: Mapping[str, str] | None = None,
        *,
        saves: bool = True,
    ) -> None:
        """`path` is the run's price file, which is only read unless `saves`.

        Without `base_urls` the catalogue is not asked.
        """
        self._path = path
        self._saves = saves
        self._base_urls = dict(base_urls or {})
        frozen = read_prices(path) if path and path.exists() else None
        prices = _merged(frozen, given, path) if frozen and given else frozen or given
        self.tariff = Tariff(prices) if prices else None
        self._unsaved = prices != frozen
        self._from_catalogue = base_urls is not None and (
            prices is None or (given is None and is_from_catalogue(prices))
        )
        self._looked_up: set[tuple[str | None, str | None, str | None]] = set()
        self._only_named: set[tuple[str | None, str | None]] = set()
        self._lock = threading.Lock()
        if self._from_catalogue:  # Loading it takes a moment, which must not be a call's.
            freeze_prices(["gpt-4o"], datetime.date.today())

    def note_model(
        self, model: str | None, requested: str | None = None, base_url: str | None = None
    ) -> None:
        """Freeze a model's list price, if it has one. `base_url` is where its request went."""
        name = requested or model
        if not (name and self._from_catalogue):
            return
        if base_url:
            self._base_urls.setdefault(name, base_url)
        base_url = self._base_urls.get(name)
        if (model, requested, base_url) not in self._looked_up:
            with self._lock:
                for each in filter(None, (model, requested)):
                    self._look_up(each, base_url)
                self._looked_up.add((model, requested, base_url))
                self._save()

    def freeze(self) -> None:
        """Write the price file, also with the models that calls have named and not used."""
        for model, requested in self._only_named.copy():
            self.note_model(model, requested)
        with self._lock:
            self._save()

    def has_price(self, model: str | None) -> bool:
        self.note_model(model)
        return bool(self.tariff and self.tariff.schedule(model).cards)

    def worst_case_usd(self, limits: Limits | None) -> Decimal | None:
        """The most that a request can cost at the tier that it asks for. None if that is open."""
        if limits is None or limits.max_input_tokens is None or limits.max_output_tokens is None:
            return None
        self.note_model(limits.model)
        if self.tariff is None:
            return None
        units = self.tariff.worst_case_units(
            limits.model,
            input_tokens=limits.max_input_tokens,
            output_tokens=limits.max_output_tokens,
            service_tier=tier_named(limits.service_tier),
        )
        return None if units is None else self.tariff.usd(units)

    def most_spent_usd(self, calls: "pl.DataFrame") -> tuple[Decimal, list[str]]:
        """The most that recorded calls can have cost, and the models that have no price.

        A call without a bound counts for what it is known to have cost.
        """
        import polars as pl

        from runoff_accounting.costs import priced
        from runoff_traces.tables.schema import MONEY

        for model, requested in calls.select("model", "requested_model").unique().iter_rows():
            self.note_model(model, requested)
        tariff = Tariff(self.tariff.prices, MONEY.scale) if self.tariff else None
        calls = priced(calls, tariff)
        unpriced = calls.filter(~pl.col("has_price") & pl.col("usage_known"))["model"]
        names = sorted(unpriced.unique().cast(pl.String).fill_null("a call that names no model"))
        if tariff is None:
            return Decimal(0), names
        units = calls.select(pl.coalesce("bound_units", "known_units").sum()).item()
        return tariff.usd(units), names

    def cost(self, usage: Usage, requested: str | None) -> Cost | None:
        """The stated cost, or else that of the reported counts. None without a price."""
        is_used = usage.input_tokens or usage.output_tokens or usage.units
        if is_used:
            self.note_model(usage.model, requested)
        else:  # A later request may yet show that the model is on the user's own server.
            self._only_named.add((usage.model, requested))
        if usage.cached:
            return _FREE
        if (stated := usage.cost_usd) is not None:
            return Cost(stated, is_exact=True)
        if not is_used:
            return _FREE
        if self.tariff is None:
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        counts = {
            "input_tokens": usage.input_tokens or read + written,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "output_tokens": usage.output_tokens or 0,
            **usage.units,
        }
        for name, count in usage.other_counts.items():
            counts[OTHER + name] = count
        cost = self.tariff.cost(
            usage.model,
            requested,
            counts=counts,
            service_tier=tier_named(usage.service_tier, usage.speed, usage.processing),
            is_sum=usage.summed > 1,
            longest=usage.most_input_tokens,
        )
        if cost and usage.surcharged:
            return Cost(cost.usd, is_exact=False)
        return cost

    def _look_up(self, model: str, base_url: str | None) -> None:
        known = self.tariff.prices if self.tariff else None
        if not known or model not in known.models:
            date = known.price_date if known else datetime.date.today()
            if (found := freeze_prices([model], date, base_url)).models:
                self.tariff = Tariff(_merged(known, found, self._path) if known else found)
                self._unsaved = True

    def _save(self) -> None:
        if self._saves and self._unsaved and self._path and self.tariff:
            save_prices(self._path, self.tariff.prices)
            self._unsaved = False


def save_prices(path: Path, prices: Prices) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(prices)) + b"\n")


def _merged(frozen: Prices, added: Prices, path: Path | None) -> Prices:
    if changed := changed_models(frozen, added.models):
        raise InputError(
            f"{path}: has other prices for {listed(changed)}, and a run's prices are frozen. "
            "Leave out `prices` here. `runoff account --prices` reprices the whole run."
        )
    models = frozen.models | added.models
    if models == frozen.models:
        return frozen
    return msgspec.structs.replace(frozen, format_version=FORMAT_VERSION, models=models)
