"""The most that a request can cost: its limits at the run's prices, unless replies cost more."""

from dataclasses import dataclass, replace
from decimal import ROUND_UP, Decimal
from typing import Final

from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.documents import money_text
from runoff_traces.base.log import Log
from runoff_traces.format.vocabulary import MAX_TOKENS

_FACTOR_STEP: Final = Decimal("0.001")
_OR_OVERSHOOT: Final = "or accept the risk with `allow_overshoot=True`"


@dataclass(slots=True)
class _Overrun:
    """How far one model's replies have gone past their bounds.

    Tokens are added and a price is multiplied, so that what one request shows fits any other size.
    """

    output_tokens: int = 0  # Some providers leave reasoning out of the token limit.
    factor: Decimal = Decimal(1)  # A gateway may charge more than the listed price.
    least_usd: Decimal = Decimal(0)  # Or charge for a model that is listed as free.


class CostBounds:
    """With `allow_overshoot`, a request that has no bound may be sent all the same."""

    def __init__(self, pricing: Pricing, log: Log, allow_overshoot: bool = False) -> None:
        self.pricing, self.allow_overshoot = pricing, allow_overshoot
        self._log = log
        self._overruns: dict[str | None, _Overrun] = {}

    def most_usd(self, limits: Limits) -> Decimal | None:
        """None if the limits are open, or the model has no price."""
        overrun = self._overruns.get(limits.model)
        if overrun is None or limits.max_output_tokens is None:
            return self.pricing.worst_case_usd(limits)
        listed_usd = self._listed_usd(limits, overrun)
        return None if listed_usd is None else max(listed_usd * overrun.factor, overrun.least_usd)

    def objection(self, limits: Limits) -> str | None:
        """Why a request within these limits cannot be allowed, whatever money is left."""
        if limits.model and not self.pricing.has_price(limits.model):
            return no_price(limits.model)
        if not self.allow_overshoot and self.pricing.worst_case_usd(limits) is None:
            return _no_bound(limits)
        return None

    def learn(self, limits: Limits, output_tokens: int, cost_usd: Decimal) -> bool:
        """Raise the model's bounds to what a reply used. Returns whether they rose."""
        bound_usd = self.most_usd(limits)
        if bound_usd is None or limits.max_output_tokens is None:
            return False
        overrun = self._overruns.get(limits.model) or _Overrun()
        extra_tokens = output_tokens - limits.max_output_tokens
        if cost_usd <= bound_usd and extra_tokens <= overrun.output_tokens:
            return False
        overrun.output_tokens = max(overrun.output_tokens, extra_tokens)
        if listed_usd := self._listed_usd(limits, overrun):
            factor = (cost_usd / listed_usd).quantize(_FACTOR_STEP, ROUND_UP)
            overrun.factor = max(overrun.factor, factor)
        else:
            overrun.least_usd = max(overrun.least_usd, cost_usd)
        self._overruns[limits.model] = overrun
        self._log.warning(
            "a reply went past its bound, so the budget now sets more aside for each call",
            model=limits.model,
            cost_usd=money_text(cost_usd),
            bound_usd=money_text(bound_usd),
            output_tokens=output_tokens,
            max_output_tokens=limits.max_output_tokens,
        )
        return True

    def _listed_usd(self, limits: Limits, overrun: _Overrun) -> Decimal | None:
        tokens = min((limits.max_output_tokens or 0) + overrun.output_tokens, MAX_TOKENS)
        return self.pricing.worst_case_usd(replace(limits, max_output_tokens=tokens))


def no_price(model: str | None) -> str:
    name = model or "a call that names no model"
    return f"`max_cost` cannot be kept: there is no price for {name}. Give one with `prices`"


def _no_bound(limits: Limits) -> str:
    request = f"a request to {limits.model}" if limits.model else "a request"
    if limits.max_output_tokens is None:
        return (
            f"`max_cost` cannot be kept: {request} has no limit on the length of its reply. "
            f"Set `max_tokens` (for a verifier, in `verifier_param`), {_OR_OVERSHOOT}"
        )
    return (
        f"`max_cost` cannot be kept: {request} has input or fees that cannot be told in advance, "
        "as with images and tools. State its limits in the eval file, as GENERATE_LIMITS or "
        f"VERIFY_LIMITS, {_OR_OVERSHOOT}"
    )


UNSEEN_REQUESTS: Final = (
    "`max_cost` cannot be kept: Runoff cannot see the eval's requests before they are sent, so "
    "their cost has no bound. State one as GENERATE_LIMITS = runoff.Limits(model, "
    f"max_input_tokens, max_output_tokens), and likewise VERIFY_LIMITS, {_OR_OVERSHOOT}"
)
UNPRICED_USAGE: Final = (
    "`max_cost` cannot be kept: a reply was billed for something that has no price, such as audio "
    f"or a service tier. Give its rates with `prices`, {_OR_OVERSHOOT}"
)
NO_USAGE: Final = (
    "`max_cost` cannot be kept: a call reported no usage. "
    "Pass its reply to call.usage(), or say call.no_model()"
)
