"""A running total of what a run's calls cost, for its progress display and its closing line."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Final

from runoff_harness.usage.model_calls import ModelCall
from runoff_harness.usage.pricing import Pricing

# Loading the price catalogue holds up the calls in flight, so a short run does it at its end.
_MOST_UNPRICED: Final = 10_000


@dataclass(frozen=True, slots=True)
class Spent:
    """What some calls cost. The ledger is the full account.

    Attributes:
        known_usd: The cost of the usage that was reported and has a price.
        most_usd: The most that they can have cost, or None if some call's cost has no bound.
        unknown_calls: How many calls lack their usage or a price.
        input_tokens: The tokens that the calls are known to have read.
        output_tokens: The tokens that they are known to have written.
        unpriced_models: The models that reported usage, and have no price.
    """

    known_usd: Decimal = Decimal(0)
    most_usd: Decimal | None = Decimal(0)
    unknown_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced_models: tuple[str, ...] = ()


class Spending:
    def __init__(self, pricing: Pricing) -> None:
        self._pricing = pricing
        self._known_usd = self._unknown_usd = Decimal(0)
        self._unknown_calls = self._input_tokens = self._output_tokens = 0
        self._unpriced_models: set[str] = set()
        self._is_bounded = True
        self._unpriced: list[ModelCall] | None = []

    def add(self, calls: Iterable[ModelCall]) -> None:
        for call in calls:
            self._input_tokens += call.usage.input_tokens or 0
            self._output_tokens += call.usage.output_tokens or 0
            if call.exact:
                self._known_usd += call.cost_usd or 0
            elif self._unpriced is None:
                self._count(call, call.cost_usd)
            else:
                self._unpriced.append(call)
        if self._unpriced and len(self._unpriced) > _MOST_UNPRICED:
            self.price_all()

    def price_all(self) -> None:
        """Look up the prices that are missing, and from now on do so as each call ends."""
        unpriced, self._unpriced = self._unpriced or [], None
        if any(call.usage.model or call.limits.model for call in unpriced):
            self._pricing.look_up_at_once()
            self._pricing.freeze()
        for call in unpriced:
            self._count(call, self._pricing.cost_usd(call.usage, call.limits.model))

    def so_far(self) -> Spent:
        waiting = len(self._unpriced or ())
        is_bounded = self._is_bounded and not waiting
        most_usd = self._known_usd + self._unknown_usd if is_bounded else None
        return Spent(
            known_usd=self._known_usd,
            most_usd=most_usd,
            unknown_calls=self._unknown_calls + waiting,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            unpriced_models=tuple(sorted(self._unpriced_models)),
        )

    def _count(self, call: ModelCall, cost_usd: Decimal | None) -> None:
        self._known_usd += cost_usd or 0
        if call.usage.known and self._pricing.is_exact(call.usage, call.limits.model):
            return
        self._unknown_calls += 1
        if cost_usd is None:
            self._unpriced_models.add(
                call.usage.model or call.limits.model or "a model without a name"
            )
        bound_usd = None if call.usage.known else self._pricing.worst_case_usd(call.limits)
        if bound_usd is None:
            self._is_bounded = False
        else:
            self._unknown_usd += max(bound_usd - (cost_usd or 0), Decimal(0))
