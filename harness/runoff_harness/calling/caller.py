"""Make one step's call: wait for its turn, time it, record it, and try again if that may help."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Final

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec import Struct

from runoff_harness.calling.budget import Reservation
from runoff_harness.calling.flights import NO_PROGRESS_LIMIT_S
from runoff_harness.calling.outage import Tries
from runoff_harness.calling.supervisor import Supervisor
from runoff_harness.calling.throttle import Throttle
from runoff_harness.calling.watchdog import OUT_OF_TIME, Watchdog
from runoff_harness.recording.attempt import Attempt, Step
from runoff_harness.recording.failures import (
    CANCELLED,
    NOT_SENT,
    Failure,
    diagnose,
    stalled,
    timed_out,
)
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.spec.options import Options
from runoff_harness.usage.call import Call

Work = Callable[[Call], Awaitable[Any]]
Keep = Callable[[Attempt, Any], Awaitable[None]]  # Puts what the work returned on the attempt.

_SHORTEST_WAIT_NS: Final = 200_000  # Less than this is bookkeeping, and no wait.
_MOST_DOUBLINGS: Final = 3  # Of the wait before a retry that the endpoint is to blame for.


class Progress(Struct):
    """How far one step has come."""

    attempts: int = 0
    succeeded: bool | None = None  # None while it has no final outcome.
    failure: Failure | None = None  # Only where it failed in this process.
    end_ns: int = 0


class Caller:
    """Makes calls within a throttle's limits. One can serve any number of tasks at once.

    Args:
        options: They give the timeout and the retries.
        throttle: The limits that all calls share.
        supervisor: Only a run has one. It waits out outages and adapts the concurrency.
        runs_user_code: False if every call is the built-in client's. That reports its own requests,
            so its attempt need not be the current span. It must then run on asyncio.
        in_bare_tasks: Whether a live policy's candidates run in asyncio's tasks, and not anyio's.
    """

    def __init__(
        self,
        options: Options,
        throttle: Throttle,
        supervisor: Supervisor | None = None,
        *,
        runs_user_code: bool = True,
        in_bare_tasks: bool = False,
    ) -> None:
        self.throttle, self._supervisor = throttle, supervisor
        self.in_bare_tasks = in_bare_tasks
        self._watchdog = None
        if not (runs_user_code or options.timeout):
            self._watchdog = Watchdog(NO_PROGRESS_LIMIT_S)
        self._timeout_s, self._retries = options.timeout, options.retries

    async def step(
        self,
        task: TaskSpan,
        step: Step,
        work: Work,
        keep: Keep,
        progress: Progress,
        queued_ns: int = 0,
    ) -> Attempt:
        """The last attempt. `queued_ns` is how long the step has waited already.

        The work's exceptions end up on the attempt. Raises OverBudget, WriteError and RunError.
        """
        tries, now_ns = Tries(task.task.id), task.recorder.now_ns
        if not self.in_bare_tasks:  # An anyio task starts even if it was cancelled before it could.
            await checkpoint_if_cancelled()
        ready_ns = now_ns() - queued_ns
        while True:
            kind, supervisor = (step.role, step.arm), self._supervisor
            if supervisor and (outage := supervisor.outage(kind)).paused_at is not None:
                await outage.wait_turn(tries)
            reservation = await self.throttle.take_slot(kind, step.limits)
            progress.attempts += 1
            waited_ns = now_ns() - ready_ns
            if waited_ns < _SHORTEST_WAIT_NS:
                waited_ns = 0
            try:
                attempt = Attempt(task, step, progress.attempts, waited_ns)
            except BaseException:
                self._release(reservation, None)
                raise
            counted = tries.counted
            wait_s = await self._attempt(attempt, work, keep, tries, reservation)
            if reservation and reservation.objection:
                raise reservation.objection
            if wait_s is None:
                return attempt
            # An ordinary retry's wait is part of what the candidate took. Any other is queueing.
            is_queueing = counted == tries.counted or bool(
                attempt.failure and attempt.failure.throttled
            )
            ready_ns = now_ns()
            await self._rest(wait_s)
            if not is_queueing:
                ready_ns = now_ns()

    async def _attempt(
        self,
        attempt: Attempt,
        work: Work,
        keep: Keep,
        tries: Tries,
        reservation: Reservation | None,
    ) -> float | None:
        """Make and record one attempt. Returns how long to wait for the next, if one is due."""
        supervisor = self._supervisor
        burst = supervisor.begin() if supervisor else None
        attempt.call.observer = reservation
        failure: Failure | None = CANCELLED
        wait_s = None
        try:
            failure = await self._try(attempt, work, keep, tries)
            if reservation and reservation.was_refused:
                failure, wait_s = NOT_SENT, 0.0
                if not attempt.call.requests:
                    attempt.call.no_model()
            elif failure and failure.retryable and self._retries:
                wait_s = self._wait_before_retry_s(attempt.step, tries, failure)
        finally:
            try:
                attempt.end(failure, will_retry=wait_s is not None)
                if supervisor:
                    supervisor.learn(attempt, tries, burst)
            finally:
                self._release(reservation, attempt)
        return wait_s

    async def _try(self, attempt: Attempt, work: Work, keep: Keep, tries: Tries) -> Failure | None:
        try:
            if self._watchdog:
                result = await self._watchdog.run(work, attempt.call)
                attempt.stop_clock()
            else:
                result = await self._in_scope(attempt, work, tries)
            if result is OUT_OF_TIME:
                if self._timeout_s:
                    return timed_out(self._timeout_s)
                return stalled(NO_PROGRESS_LIMIT_S)
            if aborted := attempt.aborted():
                return replace(aborted, passing=True)
            await keep(attempt, result)
        except Exception as error:
            attempt.stop_clock()
            return diagnose(error, attempt.recorder.privacy)
        finally:
            attempt.leave()
        return None

    async def _in_scope(self, attempt: Attempt, work: Work, tries: Tries) -> Any:
        """What the work returns, with the attempt as its current span, or else OUT_OF_TIME."""
        tries.began_at = now = anyio.current_time()
        flights = self._supervisor.flights if self._supervisor else None
        if flights is None:
            flight, limit_s = None, self._timeout_s or NO_PROGRESS_LIMIT_S
            scope = anyio.CancelScope(deadline=now + limit_s)
        else:
            flight = flights.begin(attempt, now)
            scope = flight.scope
        attempt.enter()
        try:
            with scope:
                return await work(attempt.call)
        finally:
            attempt.stop_clock()
            if flights is not None and flight:
                flights.end(flight)
        return OUT_OF_TIME

    def _wait_before_retry_s(self, step: Step, tries: Tries, failure: Failure) -> float | None:
        """None if the step has used up its retries."""
        supervisor, kind = self._supervisor, (step.role, step.arm)
        if supervisor and supervisor.excuses(kind, tries, failure):
            if supervisor.outage(kind).paused_at is not None:
                return 0.0
            return failure.backoff_s(min(tries.failures - 1, _MOST_DOUBLINGS))
        if tries.counted == self._retries:
            return None
        tries.counted += 1
        return failure.backoff_s(tries.counted - 1)

    async def _rest(self, seconds: float) -> None:
        if self._supervisor is None:
            await anyio.sleep(seconds)
            return
        self._supervisor.resting += 1
        try:
            await anyio.sleep(seconds)
        finally:
            self._supervisor.resting -= 1
            self.throttle.changes.announce()

    def _release(self, reservation: Reservation | None, attempt: Attempt | None) -> None:
        if reservation and attempt:
            reservation.settle(attempt.calls, succeeded=not attempt.failure)
        elif reservation:
            reservation.settle((), succeeded=False)
        self.throttle.free_slot()
