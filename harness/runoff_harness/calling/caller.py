"""Make one step's call: wait for its turn, make an attempt, and try again if that may help."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import Any, Final

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec import Struct

from runoff_harness.calling.budget import Allowance, Reservation
from runoff_harness.calling.candidates import Progress
from runoff_harness.calling.in_flight import InFlight
from runoff_harness.calling.outage import Health, ServiceHealth, Tries
from runoff_harness.calling.throttle import Throttle
from runoff_harness.recording.attempt import Attempt
from runoff_harness.recording.failures import CANCELLED, NOT_SENT, Failure, diagnose
from runoff_harness.recording.step import Step
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.spec.options import Options
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.handle import AttemptHandle, Sharing
from runoff_traces.base.log import Log
from runoff_traces.format.vocabulary import Outcome

_SHORTEST_WAIT_NS: Final = 200_000  # Less than this is bookkeeping, and no wait.
_MOST_DOUBLINGS: Final = 3  # Of the wait before a retry that the endpoint is to blame for.
_UNANSWERED: Final = (Outcome.TIMEOUT, Outcome.CANCELLED)


class Work(Struct, frozen=True):
    """One step of one candidate, ready to be tried any number of times."""

    span: TaskSpan
    step: Step
    do: Callable[[AttemptHandle], Awaitable[Any]]
    keep: Callable[[Attempt, Any], Awaitable[None]]  # Puts what `do` returned on the attempt.
    progress: Progress
    allowance: Allowance
    reserves: Limits  # Less than the step's limits, if another candidate is to pay for its prompt.
    sharing: Sharing | None = None

    @property
    def kind(self) -> Hashable:
        """Steps of one kind go to one model."""
        return self.step.role, self.step.arm


class Listener:
    """Hears of every attempt. This one does nothing about them."""

    def began(self, attempt: Attempt) -> None:
        pass

    def ended(self, attempt: Attempt, began_at: float) -> None:
        pass


class Caller:
    """Makes calls within a throttle's limits. One can serve any number of tasks at once.

    Keep `in_flight.follow_progress()` running beside the calls, or long ones will be cut.

    Args:
        options: They give the timeout and the retries.
        throttle: The limits that all calls share.
        new_health: It decides what an outage does, for each kind of step. By default calls fail.
        listener: It hears of every attempt.
    """

    def __init__(
        self,
        options: Options,
        throttle: Throttle,
        new_health: Callable[[], Health] = lambda: ServiceHealth(Log()),
        listener: Listener | None = None,
    ) -> None:
        self.throttle = throttle
        self.in_flight = InFlight(options.timeout)
        self.health: defaultdict[Hashable, Health] = defaultdict(new_health)
        self.backing_off = 0  # Steps that are waiting to try again.
        self._listener, self._retries = listener or Listener(), options.retries

    async def call(self, work: Work, queued_ns: int = 0) -> Attempt | None:
        """The attempt that succeeded, if one did. `queued_ns` is how long it has waited already.

        The work's exceptions end up on its progress. Raises OverBudget, WriteError and RunError.
        """
        await checkpoint_if_cancelled()  # A task starts even if it was cancelled before it could.
        health, progress, now_ns = self.health[work.kind], work.progress, work.span.recorder.now_ns
        tries = Tries(work.span.task.id, self._retries)
        ready_ns = now_ns() - queued_ns
        while True:
            retried = tries.retried
            try:
                if health.failure and (failure := await health.wait_turn(tries)):
                    progress.end(failure, now_ns())
                    return None
                attempt, wait_s = await self._attempt(work, tries, ready_ns)
            finally:
                health.end_turn(tries)
            if wait_s is None:
                progress.end(attempt.failure, attempt.end_ns)
                return None if attempt.failure else attempt
            ready_ns = now_ns()
            await self._back_off(wait_s)
            # An ordinary retry's wait is part of what the candidate took. Any other is queueing.
            if tries.retried > retried and not (attempt.failure and attempt.failure.throttled):
                ready_ns = now_ns()

    async def _attempt(
        self, work: Work, tries: Tries, ready_ns: int
    ) -> tuple[Attempt, float | None]:
        """Make and record one attempt. Also returns the wait before the next, if one is due."""
        reservation = await self.throttle.take_slot(work.kind, work.reserves, work.allowance)
        attempt = None
        try:
            attempt = _begin(work, ready_ns)
            attempt.call.observer = reservation
            if not self.health[work.kind].failure:  # A probe goes alone.
                attempt.call.sharing = work.sharing
            tries.began_at = anyio.current_time()
            self._listener.began(attempt)
            failure: Failure | None = CANCELLED
            wait_s = None
            try:
                failure = await self._do(work, attempt, tries.began_at)
                if reservation and reservation.was_refused:
                    failure, wait_s = _not_sent(attempt), 0.0
                else:
                    wait_s = self._wait_before_retry_s(self.health[work.kind], tries, failure)
            finally:
                attempt.end(failure, will_retry=wait_s is not None)
                self._listener.ended(attempt, tries.began_at)
        finally:
            self._release(reservation, attempt)
        if reservation and reservation.objection:
            raise reservation.objection
        return attempt, wait_s

    async def _do(self, work: Work, attempt: Attempt, now: float) -> Failure | None:
        try:
            with self.in_flight.time_limit(attempt, now) as scope:
                attempt.enter()  # After the scope, whose timer would keep the context alive.
                try:
                    result = await work.do(attempt.call)
                finally:
                    attempt.stop_clock()
            if scope.cancelled_caught:
                return self.in_flight.out_of_time
            if aborted := attempt.aborted():
                return replace(aborted, passing=True)
            await work.keep(attempt, result)
        except Exception as error:
            return diagnose(error, attempt.recorder.privacy)
        finally:
            attempt.leave()
        return None

    def _wait_before_retry_s(
        self, health: Health, tries: Tries, failure: Failure | None
    ) -> float | None:
        """Tell `health` how the attempt ended. None if the step is not to be tried again."""
        if failure is None or not failure.retryable:
            if failure is None or failure.outcome not in _UNANSWERED:
                health.answered(tries, succeeded=failure is None)
            return None
        oldest = self.in_flight.oldest
        if health.excuses(tries, failure, oldest.began_at if oldest else math.inf):
            doublings = min(tries.failures - 1, _MOST_DOUBLINGS)
            return 0.0 if health.failure else failure.backoff_s(doublings)
        if health.failure or tries.retried == tries.retries:
            return None
        tries.retried += 1
        return failure.backoff_s(tries.retried - 1)

    async def _back_off(self, seconds: float) -> None:
        self.backing_off += 1
        try:
            await anyio.sleep(seconds)
        finally:
            self.backing_off -= 1
            self.throttle.changes.announce()

    def _release(self, reservation: Reservation | None, attempt: Attempt | None) -> None:
        if reservation and attempt:
            reservation.settle(attempt.calls, succeeded=not attempt.failure)
        elif reservation:
            reservation.settle((), succeeded=False)
        self.throttle.free_slot()


def _begin(work: Work, ready_ns: int) -> Attempt:
    waited_ns = work.span.recorder.now_ns() - ready_ns
    if waited_ns < _SHORTEST_WAIT_NS:
        waited_ns = 0
    work.progress.attempts += 1
    return Attempt(work.span, work.step, work.progress.attempts, waited_ns)


def _not_sent(attempt: Attempt) -> Failure:
    if not attempt.call.requests:
        attempt.call.no_model()
    return NOT_SENT
