"""A running total of what a run's calls cost, for its progress display and its closing line."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_harness.usage.model_calls import ModelCall
from runoff_harness.usage.pricing import Pricing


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
        self._known_usd = Decimal(0)
        self._input_tokens = self._output_tokens = 0
        self._unpriced_models: set[str] = set()
        # The calls of unknown cost, by the limits that bound it and by the part that is known.
        self._unknown: Counter[tuple[Limits, Decimal]] = Counter()

    def add(self, calls: Iterable[ModelCall]) -> None:
        for call in calls:
            usage, known_usd = call.usage, call.cost_usd or Decimal(0)
            self._input_tokens += usage.input_tokens or 0
            self._output_tokens += usage.output_tokens or 0
            self._known_usd += known_usd
            if not call.exact:
                self._unknown[NO_LIMITS if usage.known else call.limits, known_usd] += 1
            if call.cost_usd is None:
                name = usage.model or call.limits.model or "a model without a name"
                self._unpriced_models.add(name)

    def so_far(self) -> Spent:
        return Spent(
            known_usd=self._known_usd,
            most_usd=self._most_usd(),
            unknown_calls=self._unknown.total(),
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            unpriced_models=tuple(sorted(self._unpriced_models)),
        )

    def _most_usd(self) -> Decimal | None:
        most_usd = self._known_usd
        for (limits, known_usd), calls in self._unknown.items():
            if (bound_usd := self._pricing.worst_case_usd(limits)) is None:
                return None
            most_usd += max(bound_usd - known_usd, Decimal(0)) * calls
        return most_usd
