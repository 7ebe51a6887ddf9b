"""`max_cost`: the most that a request can cost is set aside before the request is sent."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Final

from runoff_harness.calling.cost_bounds import (
    NO_USAGE,
    UNPRICED_USAGE,
    UNSEEN_REQUESTS,
    CostBounds,
    no_price,
)
from runoff_harness.calling.pacing import Changes
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.model_calls import ModelCall
from runoff_harness.usage.request import Request
from runoff_traces.base.documents import money_text

_ZERO: Final = Decimal(0)


class OverBudget(Exception):
    """The budget does not allow a call. Those in flight finish."""


@dataclass(slots=True)
class Allowance:
    """One task's part of the budget."""

    held_usd: Decimal = _ZERO  # Set aside for calls that must all be paid for, or else none.
    # By kind of step: the most that one of the task's has needed beyond the limits that it stated.
    unstated_usd: dict[Hashable, Decimal] = field(default_factory=dict)


class Budget:
    """What calls may still cost. A call whose usage stays unknown is charged its bound.

    A step reserves its expected cost first, so that any waiting is done before its clock starts.
    Each of its requests is then checked as it is about to be sent.

    Args:
        limit_usd: The most that may be spent.
        bounds: They give the most that each request can cost.
        spent_usd: The most that has been spent already.
        is_service: Whether other calls go on when the limit cannot be kept for one of them.
    """

    def __init__(
        self,
        limit_usd: Decimal,
        bounds: CostBounds,
        spent_usd: Decimal = _ZERO,
        is_service: bool = False,
    ) -> None:
        self.limit_usd, self.bounds, self.spent_usd = limit_usd, bounds, spent_usd
        self._is_service = is_service
        self.reserved_usd = _ZERO
        self.guessed = False  # Some call had no true bound, so the limit may be passed.
        self.refusal: str | None = None  # Why the limit cannot be kept.
        self.lock = threading.Lock()  # Synchronous clients send their requests from threads.
        self.changes = Changes()
        self.open: set[Reservation] = set()
        # By kind of step: what the latest one needed beyond the limits that it stated, and the
        # cost of the dearest that had no bound.
        self.unstated_usd: dict[Hashable, Decimal] = {}
        self.dearest_usd: dict[Hashable, Decimal] = {}

    @property
    def left_usd(self) -> Decimal:
        return self.limit_usd - self.spent_usd - self.reserved_usd

    def expected_usd(self, kind: Hashable, limits: Limits) -> Decimal | None:
        """What a step will probably have to reserve. None while nothing is known of it."""
        return self._needed_usd(kind, limits, self.unstated_usd)

    def require(self, requests: Sequence[Limits]) -> Decimal:
        """The bound of these requests together. Raises OverBudget if they can never fit."""
        total_usd = sum((self.bounds.most_usd(limits) or _ZERO for limits in requests), _ZERO)
        if total_usd > self.limit_usd - self.spent_usd:
            raise self.exhausted()
        return total_usd

    async def hold(self, allowance: Allowance, requests: Sequence[Limits]) -> None:
        """Wait until all these requests fit, and keep the money for them. Raises OverBudget."""
        while True:
            total_usd = self.require(requests)
            with self.lock:
                if total_usd <= self.left_usd:
                    self.reserved_usd += total_usd
                    allowance.held_usd += total_usd
                    return
            await self.changes.wait()

    def release(self, allowance: Allowance) -> None:
        if allowance.held_usd:
            with self.lock:
                self.reserved_usd -= allowance.held_usd
                allowance.held_usd = _ZERO
            self.changes.announce()

    async def reserve(self, kind: Hashable, limits: Limits, allowance: Allowance) -> "Reservation":
        """Wait until a step fits. Raises OverBudget as soon as it is plain that it never will."""
        if limits.model and (reason := self.bounds.objection(limits)):
            raise self.refuse(reason)
        while not self.refusal:
            if reservation := self._try_to_reserve(kind, limits, allowance):
                return reservation
            self.release(allowance)  # Or two tasks could each wait for what the other holds.
            await self.changes.wait()
        raise OverBudget(self.refusal)

    def _try_to_reserve(
        self, kind: Hashable, limits: Limits, allowance: Allowance
    ) -> "Reservation | None":
        needed_usd = self._needed_usd(kind, limits, allowance.unstated_usd)
        expected_usd = self.expected_usd(kind, limits)
        unspent_usd = self.limit_usd - self.spent_usd
        if needed_usd is None and unspent_usd <= 0:
            raise self.exhausted()
        if (needed_usd := needed_usd or _ZERO) > unspent_usd:
            raise self.exhausted()
        if expected_usd is None and any(other.kind == kind for other in self.open):
            return None  # The first step of unknown cost runs alone.
        amount_usd = max(needed_usd, expected_usd or _ZERO)
        with self.lock:
            room_usd = self.left_usd + allowance.held_usd
            if amount_usd > room_usd and not self.open:
                amount_usd = needed_usd  # What other tasks needed is no reason to refuse this one.
            if amount_usd > room_usd:
                return None
            from_allowance_usd = min(amount_usd, allowance.held_usd)
            allowance.held_usd -= from_allowance_usd
            self.reserved_usd += amount_usd - from_allowance_usd
            reservation = Reservation(self, kind, amount_usd, limits, allowance)
            self.open.add(reservation)
        return reservation

    def _needed_usd(
        self, kind: Hashable, limits: Limits, unstated_usd: Mapping[Hashable, Decimal]
    ) -> Decimal | None:
        """A step that has no bound is taken to cost as much as the dearest such step so far."""
        if (stated_usd := self.bounds.most_usd(limits)) is not None:
            return stated_usd + unstated_usd.get(kind, _ZERO)
        known = (unstated_usd.get(kind), self.dearest_usd.get(kind))
        return max((usd for usd in known if usd is not None), default=None)

    def refuse(self, reason: str) -> OverBudget:
        if not self._is_service:
            self.refusal = self.refusal or reason
        return OverBudget(reason)

    def exhausted(self) -> OverBudget:
        limit = money_text(self.limit_usd)
        return OverBudget(f"another call could take the cost past the `max_cost` of ${limit}")


class Reservation:
    """The money that is set aside for one attempt. It is the observer of the attempt's requests."""

    def __init__(
        self,
        budget: Budget,
        kind: Hashable,
        held_usd: Decimal,
        planned: Limits,
        allowance: Allowance,
    ) -> None:
        self.kind = kind
        # Clients wrap and retry what `before` raises, so it is remembered here.
        self.was_refused = False
        self.objection: OverBudget | None = None  # Trying again would be no use.
        self._budget, self._bounds, self._allowance = budget, budget.bounds, allowance
        self._held_usd, self._planned = held_usd, planned
        self._planned_usd = budget.bounds.most_usd(planned)
        self._unpaid: dict[Request | None, Limits] = {}  # Requests whose cost is not known yet.
        self._paid_usd = self._most_needed_usd = self._taken_over_usd = _ZERO
        self._saw_request = self._saw_unbounded = self._is_settled = False

    def before(self, request: Request) -> None:
        """Raises OverBudget, so that the request is not sent, unless its bound fits."""
        self._let_through(request.limits, request)

    async def before_async(self, request: Request) -> None:
        self.before(request)
        self._budget.changes.announce()  # Other steps may have been waiting to learn the bound.

    def declared(self, limits: Limits) -> None:
        if earlier := self._unpaid.pop(None, None):
            self._paid_usd += self._bounds.most_usd(earlier) or _ZERO
        self._let_through(limits, None)

    def expect(self, limits: Limits) -> None:
        """Its next request may be shared. Other steps must not wait for it to learn the bound."""
        if self._planned_usd is None:
            self.declared(limits)
            self._budget.changes.announce()

    def take_over(self, other: "Reservation") -> None:
        """Pay for the other attempt's choice too, with what was set aside for that."""
        with self._budget.lock:
            other._unpaid.clear()
            self._held_usd += other._held_usd
            self._taken_over_usd += other._held_usd
            other._held_usd = _ZERO

    def after(self, request: Request) -> None:
        """What a request turns out not to have cost is there for the step's next one."""
        pricing, usage, model = self._bounds.pricing, request.usage, request.limits.model
        cost_usd = None
        if request.rejected:
            cost_usd = _ZERO
        elif usage.known and (cost := pricing.cost(usage, model)) and cost.is_exact:
            cost_usd = cost.usd
        with self._budget.lock:
            if cost_usd is not None and (limits := self._unpaid.pop(request, None)):
                self._paid_usd += cost_usd
                self._learn(limits, usage.output_tokens or 0, cost_usd)

    def settle(self, calls: Sequence[ModelCall], *, succeeded: bool) -> None:
        """Charge what the attempt's calls can have cost, and free the rest."""
        budget, kind = self._budget, self.kind
        cost_usd = sum((self._charge_usd(call, succeeded) for call in calls), _ZERO)
        is_stated = self._saw_request or self._planned_usd is not None
        if cost_usd and not is_stated and not self._bounds.allow_overshoot:
            budget.refuse(UNSEEN_REQUESTS)
        with budget.lock:
            self._is_settled = True
            budget.open.remove(self)
            budget.reserved_usd -= self._held_usd
            budget.spent_usd += cost_usd
            budget.guessed |= cost_usd > (self._held_usd if is_stated else 0)
            self._learn_from_reports(calls)
            if (succeeded or cost_usd) and (self._saw_unbounded or not is_stated):
                budget.dearest_usd[kind] = max(cost_usd, budget.dearest_usd.get(kind, _ZERO))
            if succeeded or cost_usd:
                budget.unstated_usd[kind] = self._unstated_usd()
        budget.changes.announce()

    def _let_through(self, limits: Limits, request: Request | None) -> None:
        budget = self._budget
        limits = limits.filled_from(self._planned)
        if self._planned.model and not self._bounds.pricing.has_price(limits.model):
            limits = replace(limits, model=self._planned.model)  # A deployment's name has no price.
        if reason := self._bounds.objection(limits):
            self.was_refused, self.objection = True, budget.refuse(reason)
            raise self.objection
        bound_usd = self._bounds.most_usd(limits)
        with budget.lock:
            self._unpaid.pop(None, None)  # This is the request that the code has just declared.
            needed_usd = self._needed_usd() + (bound_usd or _ZERO)
            self._most_needed_usd = max(self._most_needed_usd, needed_usd - self._taken_over_usd)
            if bound_usd is None:
                budget.guessed = self._saw_unbounded = True
            else:
                budget.unstated_usd.setdefault(self.kind, self._unstated_usd())
            own = self._allowance.unstated_usd
            own[self.kind] = max(self._unstated_usd(), own.get(self.kind, _ZERO))
            fits = needed_usd - self._held_usd <= max(budget.left_usd, _ZERO)
            if budget.refusal or self._is_settled or not fits:
                self.was_refused = True
                raise OverBudget(budget.refusal) if budget.refusal else budget.exhausted()
            self._hold_at_least(needed_usd)
            self._unpaid[request] = limits
            self._saw_request = True

    def _needed_usd(self) -> Decimal:
        bounds_usd = (self._bounds.most_usd(limits) or _ZERO for limits in self._unpaid.values())
        return sum(bounds_usd, self._paid_usd)

    def _unstated_usd(self) -> Decimal:
        return max(self._most_needed_usd - (self._planned_usd or _ZERO), _ZERO)

    def _hold_at_least(self, usd: Decimal) -> None:
        if usd > self._held_usd and not self._is_settled:
            self._budget.reserved_usd += usd - self._held_usd
            self._held_usd = usd

    def _learn(self, limits: Limits, output_tokens: int, cost_usd: Decimal) -> None:
        """The requests in flight may go as far past their bounds as this one did."""
        bound_usd = self._bounds.most_usd(limits)
        self._budget.guessed |= bound_usd is not None and cost_usd > bound_usd
        if self._bounds.learn(limits, output_tokens, cost_usd):
            for reservation in self._budget.open:
                reservation._hold_at_least(reservation._needed_usd())

    def _learn_from_reports(self, calls: Sequence[ModelCall]) -> None:
        """The limits of a step whose requests were not seen are for all its calls together."""
        if self._saw_request:
            for call in calls:
                self._learn(call.limits, call.usage.output_tokens or 0, call.cost_usd or _ZERO)
        else:
            tokens = sum(call.usage.output_tokens or 0 for call in calls)
            self._learn(self._planned, tokens, sum((c.cost_usd or _ZERO for c in calls), _ZERO))

    def _charge_usd(self, call: ModelCall, succeeded: bool) -> Decimal:
        budget, usage = self._budget, call.usage
        if call.exact:
            return call.cost_usd or _ZERO
        if call.cost_usd is None:
            budget.refuse(no_price(usage.model or call.limits.model))
            return _ZERO
        if usage.known:
            budget.guessed = True
            if not self._bounds.allow_overshoot:
                budget.refuse(UNPRICED_USAGE)
        own_usd = self._bounds.most_usd(call.limits)
        bounds = (own_usd, self._planned_usd, budget.dearest_usd.get(self.kind))
        bound_usd = next((usd for usd in bounds if usd is not None), None)
        if bound_usd is None and succeeded and not usage.known:
            budget.refuse(NO_USAGE)
        return max(call.cost_usd, bound_usd or _ZERO)
