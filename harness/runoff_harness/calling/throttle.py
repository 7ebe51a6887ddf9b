"""The limits that all calls share: how many are in flight, how often they start, what they cost."""

import sys
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager

import anyio

from runoff_harness.calling.budget import Allowance, Budget, Reservation
from runoff_harness.calling.pacing import Changes, RateLimit, Slots
from runoff_harness.usage.bounds import Limits


class Throttle:
    """One of these serves a whole run, or every request of a service, on one event loop.

    Args:
        concurrency: The most calls in flight. None is no limit.
        rate_limit: The most calls a minute. None is no limit.
        burst: How many calls may start together under the rate limit.
        budget: What the calls may cost in all.
    """

    def __init__(
        self,
        concurrency: int | None = None,
        rate_limit: float | None = None,
        burst: int = 1,
        budget: Budget | None = None,
    ) -> None:
        self.calls = Slots(concurrency or sys.maxsize)
        # What is set aside for tasks whose candidates must not wait for each other.
        self.set_aside = Slots(self.calls.total)
        self.rate = RateLimit(rate_limit, burst) if rate_limit else None
        self.budget = budget
        self.changes = Changes()  # Announced whenever there may be room for another call.
        self.held_up = 0  # Calls that have a slot, and are waiting for the budget or the rate.
        self._threads = 0  # Those that were left behind by their calls, and are still running.
        self._last_thread_at = 0.0

    @property
    def concurrency(self) -> int:
        return self.calls.total

    @property
    def load(self) -> int:
        """How many slots are in use or set aside."""
        return max(self.calls.busy, self.set_aside.busy)

    @property
    def waiting(self) -> int:
        """How many tasks are waiting in `admit`."""
        return self.set_aside.waiting

    @property
    def stuck_since(self) -> float | None:
        """Since when every slot has been held by a thread that nobody waits for, if it is so."""
        return self._last_thread_at if self._threads >= self.concurrency else None

    def has_room(self, calls: int = 1) -> bool:
        """Whether so many more calls could start without waiting."""
        return not self.held_up and self.calls.has_room(calls)

    def resize(self, concurrency: int) -> None:
        if concurrency != self.calls.total:
            self.calls.resize(concurrency)
            self.set_aside.resize(concurrency)
            self.changes.announce()

    async def take_slot(
        self, kind: Hashable, limits: Limits, allowance: Allowance
    ) -> Reservation | None:
        """Wait until a call may start, and reserve its cost. Raises OverBudget."""
        await self.calls.take()
        if not (self.budget or self.rate):
            return None
        reservation = None
        self.held_up += 1
        try:
            if self.budget:
                reservation = await self.budget.reserve(kind, limits, allowance)
            if self.rate:
                await self.rate.take()
        except BaseException:
            if reservation:
                reservation.settle((), succeeded=False)
            self.calls.give_back()
            raise
        finally:
            self.held_up -= 1
            self.changes.announce()
        return reservation

    def hold_for_thread(self) -> Callable[[], None]:
        """A thread that timed out is still at the server, so it keeps a slot until it returns."""
        self.calls.take_now()
        self._threads += 1
        self._last_thread_at = anyio.current_time()
        return self._thread_ended

    def _thread_ended(self) -> None:
        self._threads -= 1
        self.free_slot()

    def free_slot(self) -> None:
        self.calls.give_back()
        self.changes.announce()

    @asynccontextmanager
    async def admit(self, fan_out: int) -> AsyncIterator[None]:
        """Wait until `fan_out` calls can be in flight together, and keep their slots for them."""
        await self.set_aside.take(fan_out)
        try:
            yield
        finally:
            self.set_aside.give_back(fan_out)
