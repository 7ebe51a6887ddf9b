"""Tell an outage from a request that fails for reasons of its own, and wait for it to end."""

import math
from collections import deque
from typing import Final

import anyio
from msgspec import Struct

from runoff_harness.calling.pacing import Changes
from runoff_harness.recording.failures import Failure
from runoff_traces.base.errors import RunError
from runoff_traces.base.log import Log

_FIRST_PROBE_S: Final = 0.25
_LONGEST_PROBE_S: Final = 5.0
_TASKS_REMEMBERED: Final = 256
_PROBE_PATIENCE_S: Final = 30.0  # After that, a probe that has not ended holds up no other.


class Tries(Struct, eq=False, gc=False):
    """The attempts at one step so far. Times are on the event loop's clock."""

    task_id: str
    failures: int = 0
    counted: int = 0  # The failures that count against the step's retries.
    began_at: float = 0  # Of the latest attempt.
    failed_began_at: float = 0  # Of the attempt that failed last.
    failed_at: float = 0
    is_suspect: bool = False  # It kept failing while later calls were answered.


class Outage:
    """The health of one endpoint. While it is down, one call at a time tries it.

    It counts as down when it has answered before, a call fails twice for a passing reason, and no
    later call has been answered. Failures during an outage use up nobody's retries.
    """

    def __init__(self, max_pause_s: float, log: Log, changes: Changes) -> None:
        self.paused_at: float | None = None
        self.cause = ""
        self.pauses = 0
        self.paused_s = 0.0
        self._max_pause_s, self._log, self._changes = max_pause_s, log, changes
        self._answered_at = self._answered_began_at = -math.inf
        self._answered_tasks: deque[str] = deque(maxlen=_TASKS_REMEMBERED)
        self._failing_tasks: set[str] = set()
        self._failing_steps = 0
        self._failing_since = math.inf
        self._waiting: list[Tries] = []
        self._turns = Changes()
        self._probes = 0
        self._probe_at = 0.0

    @property
    def holds_new_work(self) -> bool:
        """Whether a step that has not been tried yet is waiting for the outage to end."""
        return any(not tries.failures for tries in self._waiting)

    async def wait_turn(self, tries: Tries) -> None:
        """Return when the outage has ended, or to try the endpoint. Raises RunError in the end."""
        self._waiting.append(tries)
        try:
            while self.paused_at is not None:
                now, give_up_at = anyio.current_time(), self.paused_at + self._max_pause_s
                if now >= give_up_at:
                    raise RunError(
                        f"The endpoint has been failing for {now - self.paused_at:,.0f} s, with "
                        f"{self.cause}. Nothing is lost: go on with `resume=True` when it is "
                        "back. A higher `max_pause` waits longer."
                    )
                # The step that has failed least is the least likely to be at fault itself.
                if tries is not min(self._waiting, key=lambda waiting: waiting.failures):
                    await self._turns.wait()
                elif now < self._probe_at:
                    with anyio.CancelScope(deadline=min(self._probe_at, give_up_at)):
                        await self._turns.wait()
                    self._turns.announce()
                else:
                    self._probe_at = now + _PROBE_PATIENCE_S
                    return
        finally:
            self._waiting.remove(tries)
            self._turns.announce()
            self._changes.announce()

    def answered(self, tries: Tries, now: float, *, succeeded: bool) -> None:
        """An attempt ended in some other way than a passing failure."""
        if succeeded or self.paused_at is not None:
            self._answered_at = now
            self._answered_tasks.append(tries.task_id)
            self._answered_began_at = max(self._answered_began_at, tries.began_at)
        if tries.began_at >= self._failing_since:
            self._failing_tasks.clear()
            self._failing_steps = 0
            self._failing_since = math.inf
            self._resume()

    def excuses(
        self, tries: Tries, failure: Failure, *, oldest_began_at: float, more_to_come: bool
    ) -> bool:
        """Note a passing failure, and say whether it is the endpoint's and not the request's.

        `oldest_began_at` is of the calls in flight, and `more_to_come` says whether the run has
        other tasks left with which to try the endpoint.
        """
        now = anyio.current_time()
        is_repeat, earlier_at = tries.failures > 0, tries.failed_at
        if is_repeat and self._answered_began_at > tries.failed_began_at:
            tries.is_suspect = True
        tries.failures += 1
        tries.failed_at, tries.failed_began_at = now, tries.began_at
        is_witness = failure.unreachable or not tries.is_suspect
        if is_witness:
            self._failing_tasks.add(tries.task_id)
            self._failing_steps += not is_repeat
            self._failing_since = min(self._failing_since, now)

        is_busy = self._answered_at > earlier_at or oldest_began_at < earlier_at
        if self.paused_at is None and is_repeat and failure.throttled and is_busy:
            return True  # The server is taking other calls, and has no room for this one yet.
        is_wide = self._is_wide(tries, failure)
        if self.paused_at is not None and not (is_wide or more_to_come):
            self._resume()
            return False
        if self.paused_at is None:
            has_worked = self._answered_at > -math.inf
            if not (is_repeat and is_witness and has_worked and (is_wide or more_to_come)):
                return False
            self._pause(failure)
        elif is_wide and tries.began_at >= self.paused_at:
            self._probes += 1
        wait_s = min(_FIRST_PROBE_S * 2.0 ** min(self._probes, 16), _LONGEST_PROBE_S)
        self._probe_at = now + (failure.retry_after_s or wait_s)
        self._turns.announce()
        return True

    def _is_wide(self, tries: Tries, failure: Failure) -> bool:
        """Whether the failures cannot be put down to what one task asks."""
        if failure.unreachable or failure.throttled or len(self._failing_tasks) > 1:
            return True
        # A 500 is how a server says that it broke on this very request.
        is_several = self._failing_steps > 1 and failure.status != 500
        return is_several and tries.task_id in self._answered_tasks

    def _pause(self, failure: Failure) -> None:
        self.paused_at, self.cause = anyio.current_time(), failure.summary
        self._probes = 0
        self.pauses += 1
        self._log.warning(
            "the endpoint is failing, so the run is paused until it answers again",
            error=failure.summary,
            waits_at_most_s=self._max_pause_s,
        )

    def _resume(self) -> None:
        if self.paused_at is None:
            return
        paused_s = anyio.current_time() - self.paused_at
        self.paused_at, self.paused_s = None, self.paused_s + paused_s
        self._log.warning("the pause is over, and the run goes on", paused_s=round(paused_s, 1))
        self._turns.announce()
        self._changes.announce()
