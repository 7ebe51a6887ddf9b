"""`max_cost`: the most that a request can cost is set aside before the request is sent."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Final

from runoff_harness.calling.pacing import Changes
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.model_calls import ModelCall
from runoff_harness.usage.pricing import Pricing
from runoff_harness.usage.request import Request
from runoff_traces.base.documents import money_text

_ZERO: Final = Decimal(0)
_OR_OVERSHOOT: Final = "or accept the risk with `allow_overshoot=True`"


class OverBudget(Exception):
    """No further call may start. Those in flight finish."""


class Budget:
    """What calls may still cost. A call whose usage stays unknown is charged its bound.

    A step first reserves what steps of its kind have needed, so that any waiting is done before
    its clock starts. Each of its requests is then checked as it is about to be sent.

    Args:
        limit_usd: The most that may be spent.
        pricing: The run's prices.
        spent_usd: The most that has been spent already.
        allow_overshoot: Whether to go on when a call has no bound, taking it to cost as much as
            the dearest so far.
        is_service: Whether other calls go on when the limit cannot be kept for one of them.
    """

    def __init__(
        self,
        limit_usd: Decimal,
        pricing: Pricing,
        spent_usd: Decimal = _ZERO,
        allow_overshoot: bool = False,
        is_service: bool = False,
    ) -> None:
        self._is_service = is_service
        self.limit_usd, self.spent_usd = limit_usd, spent_usd
        self.pricing, self.allow_overshoot = pricing, allow_overshoot
        self.guessed = False  # Some call had no true bound, so the limit may be passed.
        self.refusal: str | None = None  # Why the limit cannot be kept.
        self.lock = threading.Lock()  # Synchronous clients send their requests from threads.
        self.reserved_usd = _ZERO
        self.needs: dict[Hashable, Decimal] = {}  # The most that one step of each kind has needed.
        self.changes = Changes()
        self.open: set[Reservation] = set()

    @property
    def left_usd(self) -> Decimal:
        return self.limit_usd - self.spent_usd - self.reserved_usd

    def affords(self, calls: int) -> bool:
        """Whether so many calls like those so far could be in flight, and none have to wait."""
        if not self.needs:
            return False
        return calls * max(self.needs.values()) <= self.limit_usd - self.spent_usd

    async def reserve(self, kind: Hashable, limits: Limits) -> "Reservation":
        """Wait until a step fits. The first of unknown cost runs alone. Raises OverBudget."""
        if limits.model and (reason := self.objection(limits)):
            raise self.refuse(reason)
        declared_usd = self.pricing.worst_case_usd(limits)
        while not self.refusal:
            known = [usd for usd in (declared_usd, self.needs.get(kind)) if usd is not None]
            amount_usd = max(known, default=_ZERO)
            is_scouted = not known and any(other.kind == kind for other in self.open)
            with self.lock:
                if not is_scouted and (amount_usd <= self.left_usd if known else self.left_usd > 0):
                    self.reserved_usd += amount_usd
                    reservation = Reservation(self, kind, amount_usd, limits)
                    self.open.add(reservation)
                    return reservation
            if not self.open:
                raise self.exhausted()
            await self.changes.wait()
        raise OverBudget(self.refusal)

    def objection(self, limits: Limits) -> str | None:
        """Why a request within these limits cannot be allowed, whatever money is left."""
        if limits.model and not self.pricing.has_price(limits.model):
            return no_price(limits.model)
        if not self.allow_overshoot and self.pricing.worst_case_usd(limits) is None:
            return no_bound(limits)
        return None

    def refuse(self, reason: str) -> OverBudget:
        if not self._is_service:
            self.refusal = self.refusal or reason
        return OverBudget(reason)

    def exhausted(self) -> OverBudget:
        limit = money_text(self.limit_usd)
        return OverBudget(f"another call could take the cost past the `max_cost` of ${limit}")

    def note_need(self, kind: Hashable, usd: Decimal) -> None:
        self.needs[kind] = max(usd, self.needs.get(kind, usd))


class Reservation:
    """The money that is set aside for one attempt. It is the observer of the attempt's requests."""

    def __init__(self, budget: Budget, kind: Hashable, held_usd: Decimal, planned: Limits) -> None:
        self.kind = kind
        # Clients wrap and retry what `before` raises, so it is remembered here.
        self.was_refused = False
        self.objection: OverBudget | None = None  # Trying again would be no use.
        self._budget, self._held_usd, self._planned = budget, held_usd, planned
        self._declared_usd = budget.pricing.worst_case_usd(planned)
        self._bounds_usd: dict[Request | None, Decimal] = {}
        self._used_usd = _ZERO
        self._saw_request = self._is_settled = False

    def before(self, request: Request) -> None:
        """Raises OverBudget, so that the request is not sent, unless its bound fits."""
        self._let_through(request.limits, request)

    def declared(self, limits: Limits) -> None:
        self._let_through(limits, None)

    def _let_through(self, limits: Limits, request: Request | None) -> None:
        budget = self._budget
        limits = limits.filled_from(self._planned)
        if self._planned.model and not budget.pricing.has_price(limits.model):
            limits = replace(limits, model=self._planned.model)  # A deployment's name has no price.
        if reason := budget.objection(limits):
            self.was_refused, self.objection = True, budget.refuse(reason)
            raise self.objection
        bound_usd = budget.pricing.worst_case_usd(limits)
        with budget.lock:
            if request:  # It may be the one that the code has just declared.
                self._used_usd -= self._bounds_usd.pop(None, _ZERO)
            if bound_usd is None:
                budget.guessed, bound_usd = True, _ZERO
            else:
                budget.note_need(self.kind, self._used_usd + bound_usd)
            lacking_usd = max(self._used_usd + bound_usd - self._held_usd, _ZERO)
            if budget.refusal or self._is_settled or lacking_usd > max(budget.left_usd, _ZERO):
                self.was_refused = True
                raise OverBudget(budget.refusal) if budget.refusal else budget.exhausted()
            budget.reserved_usd += lacking_usd
            self._held_usd += lacking_usd
            self._used_usd += bound_usd
            self._bounds_usd[request] = bound_usd
            self._saw_request = True

    async def before_async(self, request: Request) -> None:
        self.before(request)
        self._budget.changes.announce()  # Other steps may have been waiting to learn the bound.

    def after(self, request: Request) -> None:
        """What a request turns out not to have cost is there for the step's next one."""
        pricing, usage, model = self._budget.pricing, request.usage, request.limits.model
        cost_usd = None
        if request.rejected:
            cost_usd = _ZERO
        elif usage.known and pricing.is_exact(usage, model):
            cost_usd = pricing.cost_usd(usage, model)
        with self._budget.lock:
            if cost_usd is not None:
                self._used_usd += cost_usd - self._bounds_usd.pop(request, cost_usd)

    def settle(self, calls: Sequence[ModelCall], *, succeeded: bool) -> None:
        """Charge what the attempt's calls can have cost, and free the rest."""
        budget = self._budget
        cost_usd = sum((self._most_usd(call, succeeded) for call in calls), _ZERO)
        is_bounded = self._saw_request or self._declared_usd is not None
        if cost_usd and not is_bounded and not budget.allow_overshoot:
            budget.refuse(UNSEEN_REQUESTS)
        with budget.lock:
            self._is_settled = True
            budget.open.remove(self)
            budget.reserved_usd -= self._held_usd
            budget.spent_usd += cost_usd
            budget.guessed |= cost_usd > (self._held_usd if is_bounded else 0)
            if succeeded or cost_usd:
                budget.note_need(self.kind, max(cost_usd, self._declared_usd or _ZERO))
        budget.changes.announce()

    def _most_usd(self, call: ModelCall, succeeded: bool) -> Decimal:
        budget, usage = self._budget, call.usage
        if call.exact:
            return call.cost_usd or _ZERO
        if call.cost_usd is None:
            budget.refuse(no_price(usage.model or call.limits.model))
            return _ZERO
        if usage.known:
            budget.guessed = True
            if not budget.allow_overshoot:
                budget.refuse(_UNPRICED_USAGE)
        own_usd = budget.pricing.worst_case_usd(call.limits)
        bounds = (own_usd, self._declared_usd, budget.needs.get(self.kind))
        bound_usd = next((usd for usd in bounds if usd is not None), None)
        if bound_usd is None and succeeded and not usage.known:
            budget.refuse(_NO_USAGE)
        return max(call.cost_usd, bound_usd or _ZERO)


def no_price(model: str | None) -> str:
    name = model or "a call that names no model"
    return f"`max_cost` cannot be kept: there is no price for {name}. Give one with `prices`"


def no_bound(limits: Limits) -> str:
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
_UNPRICED_USAGE: Final = (
    "`max_cost` cannot be kept: a reply was billed for something that has no price, such as audio "
    f"or a service tier. Give its rates with `prices`, {_OR_OVERSHOOT}"
)
_NO_USAGE: Final = (
    "`max_cost` cannot be kept: a call reported no usage. "
    "Pass its reply to call.usage(), or say call.no_model()"
)
