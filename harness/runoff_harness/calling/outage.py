"""Tell an endpoint that is down from requests that fail for reasons of their own.

While an endpoint is down, one call at a time tries it. That call is the probe. The others wait in a
run, and fail at once in a service.
"""

import math
from abc import ABC, abstractmethod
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
_PROBE_PATIENCE_S: Final = 30.0  # After that, a probe that has not ended holds up no other.
_TASKS_REMEMBERED: Final = 256
_EAGER_PROBES: Final = 8  # So many each try another task, where a request may be to blame.
_OTHER_TASK_EVERY_S: Final = 30.0
_LAST_TASKS_PATIENCE_S: Final = (
    120.0  # For 500s, in a run's last tasks, if none of them was answered.
)
_FAILURES_TO_REFUSE: Final = 8


class Tries(Struct, eq=False, gc=False):
    """The attempts at one step so far. Times are on the event loop's clock."""

    task_id: str
    retries: int  # The most that it may use.
    retried: int = 0
    failures: int = 0  # Those that used a retry, and those that the endpoint was to blame for.
    began_at: float = 0  # Of the latest attempt.
    failed_began_at: float = 0  # Of the attempt that failed last.
    failed_at: float = 0
    is_suspect: bool = False  # It kept failing while later calls were answered.


class _Streak(Struct):
    """The failures since the endpoint last showed that it works."""

    since: float = math.inf
    tasks: set[str] = set()
    steps: int = 0
    attempts: int = 0


class Health(ABC):
    """Whether one endpoint is up, going by the calls that are made to it."""

    def __init__(self, log: Log) -> None:
        self.failure: Failure | None = None  # The latest, while it is down.
        self.down_since = self.failed_at = 0.0
        self.outages = 0
        self.down_s = 0.0  # In the outages that are over.
        self._log = log
        self._streak = _Streak()
        self._answered_at = self._answered_began_at = -math.inf
        self._probe: Tries | None = None
        self._probe_at = 0.0
        self._failed_probes = 0
        self._turns = Changes()

    @abstractmethod
    async def wait_turn(self, tries: Tries) -> Failure | None:
        """None when the step may make its call, or else the failure that it must end with."""

    @abstractmethod
    def excuses(self, tries: Tries, failure: Failure, oldest_began_at: float) -> bool:
        """Note a passing failure, and say whether it is the endpoint's and uses up no retry.

        `oldest_began_at` is of the other calls in flight.
        """

    def answered(self, tries: Tries, *, succeeded: bool) -> None:
        """An attempt ended in some other way than a passing failure."""
        if succeeded or self.failure:
            self._answered_at = anyio.current_time()
            self._answered_began_at = max(self._answered_began_at, tries.began_at)
        if tries.began_at >= self._streak.since:
            self._streak = _Streak()
            self._end_outage()

    def end_turn(self, tries: Tries) -> None:
        """If that was the probe, and it was neither answered nor refused, another may go."""
        if self._probe is tries:
            self._probe, self._probe_at = None, anyio.current_time()
            self._turns.announce()

    def _note(self, tries: Tries, failure: Failure) -> bool:
        """Returns whether the failure says anything of the endpoint."""
        now, streak = anyio.current_time(), self._streak
        if tries.failures and self._answered_began_at > tries.failed_began_at:
            tries.is_suspect = True
        is_evidence = failure.unreachable or not tries.is_suspect
        if is_evidence:
            streak.since = min(streak.since, now)
            streak.tasks.add(tries.task_id)
            streak.steps += not tries.failures
            streak.attempts += 1
        tries.failures += 1
        tries.failed_at, tries.failed_began_at = now, tries.began_at
        return is_evidence

    def _is_wide(self, tries: Tries, failure: Failure) -> bool:
        """Whether the failures cannot be put down to what one task asks."""
        if failure.unreachable or failure.throttled or len(self._streak.tasks) > 1:
            return True
        # A 500 is how a server says that it broke on this very request.
        return self._streak.steps > 1 and failure.status != 500

    def _start_probe(self, tries: Tries) -> None:
        self._probe, self._probe_at = tries, anyio.current_time() + _PROBE_PATIENCE_S

    def _found_down(self, failure: Failure) -> None:
        """Begin an outage, or go on with one whose probe has failed."""
        now = anyio.current_time()
        if self.failure:
            self._failed_probes += 1
        else:
            self.down_since, self._failed_probes = now, 0
            self.outages += 1
            self._say_down(failure)
        self.failure, self.failed_at = failure, now
        wait_s = min(_FIRST_PROBE_S * 2.0 ** min(self._failed_probes, 16), _LONGEST_PROBE_S)
        self._probe, self._probe_at = None, now + max(failure.retry_after_s, wait_s)
        self._turns.announce()

    def _end_outage(self) -> None:
        if self.failure:
            down_s = anyio.current_time() - self.down_since
            self.failure, self._probe, self.down_s = None, None, self.down_s + down_s
            self._say_up(round(down_s, 1))
            self._turns.announce()

    @abstractmethod
    def _say_down(self, failure: Failure) -> None: ...

    @abstractmethod
    def _say_up(self, down_s: float) -> None: ...


class RunHealth(Health):
    """A run pauses in an outage, which loses nothing. So it pauses as soon as it suspects one.

    That is when a call has failed twice, and no later call has been answered. The probes are then
    of other tasks, and one that is answered shows that the fault was in the tasks that failed.

    Args:
        log: Where pauses are announced.
        max_pause_s: How long to wait for an outage to end.
        changes: Announced when the run may have to start a task.
    """

    def __init__(self, log: Log, max_pause_s: float, changes: Changes) -> None:
        super().__init__(log)
        self.wants_other_task = False  # For the next probe. The run clears it.
        self.has_other_tasks = True  # The run clears it when it has begun them all.
        self._max_pause_s, self._changes = max_pause_s, changes
        self._answered_tasks: deque[str] = deque(maxlen=_TASKS_REMEMBERED)
        self._waiting: dict[Tries, None] = {}
        self._asked_at = 0.0

    @property
    def is_probing(self) -> bool:
        """Whether it is down, and has a step with which to find out when it is back."""
        return self.failure is not None and bool(self._waiting or self._probe)

    async def wait_turn(self, tries: Tries) -> None:
        """Raises RunError if the outage lasts too long."""
        self._waiting[tries] = None
        try:
            while self.failure and self._probe is not tries:
                now, give_up_at = anyio.current_time(), self.down_since + self._max_pause_s
                if now >= give_up_at:
                    raise RunError(
                        f"The endpoint has been failing for {now - self.down_since:,.0f} s, with "
                        f"{self.failure.summary}. Nothing is lost: go on with `resume=True` when "
                        "it is back. A higher `max_pause` waits longer."
                    )
                if now >= self._probe_at:
                    self._start_probe(min(reversed(self._waiting), key=self._suspicion))
                    self._turns.announce()
                else:
                    with anyio.CancelScope(deadline=min(self._probe_at, give_up_at)):
                        await self._turns.wait()
        finally:
            del self._waiting[tries]

    def excuses(self, tries: Tries, failure: Failure, oldest_began_at: float) -> bool:
        if not tries.retries:
            return False
        is_repeat, earlier_at = tries.failures > 0, tries.failed_at
        is_evidence = self._note(tries, failure)
        if self.failure:
            if not self._may_be_outage(tries, failure):
                self._end_outage()
                return False
            if self._probe is not tries:
                return True
        else:
            is_busy = self._answered_at > earlier_at or oldest_began_at < earlier_at
            if is_repeat and failure.throttled and is_busy:
                return True  # The server is taking other calls, and has no room for this one yet.
            has_worked = self._answered_at > -math.inf
            if not (is_repeat and is_evidence and has_worked):
                return False
            if not self._may_be_outage(tries, failure):
                return False
        self._found_down(failure)
        self._ask_for_other_task(failure)
        return True

    def answered(self, tries: Tries, *, succeeded: bool) -> None:
        if succeeded:
            self._answered_tasks.append(tries.task_id)
        super().answered(tries, succeeded=succeeded)

    def _ask_for_other_task(self, failure: Failure) -> None:
        """Not for every probe, since a live task that waits through a pause loses its time."""
        is_early = self._failed_probes < (_EAGER_PROBES if failure.status == 500 else 1)
        if is_early or self.failed_at - self._asked_at >= _OTHER_TASK_EVERY_S:
            self.wants_other_task, self._asked_at = True, self.failed_at
        self._changes.announce()

    def _suspicion(self, tries: Tries) -> tuple[bool, int]:
        return tries.task_id in self._streak.tasks, tries.failures

    def _may_be_outage(self, tries: Tries, failure: Failure) -> bool:
        """It may, while there is another task to try. After that, the failures have to tell."""
        failing = self._streak.tasks
        if self.has_other_tasks or any(other.task_id not in failing for other in self._waiting):
            return True
        if failure.unreachable or failure.throttled:
            return True
        if not failing.isdisjoint(self._answered_tasks):
            return self._is_wide(tries, failure)
        has_waited = anyio.current_time() - self._streak.since > _LAST_TASKS_PATIENCE_S
        return len(failing) > 1 and not (failure.status == 500 and has_waited)

    def _say_down(self, failure: Failure) -> None:
        self._log.warning(
            "the endpoint is failing, so the run is paused until it answers again",
            error=failure.summary,
            waits_at_most_s=self._max_pause_s,
        )

    def _say_up(self, down_s: float) -> None:
        self._log.warning("the pause is over, and the run goes on", paused_s=down_s)


class ServiceHealth(Health):
    """A service turns its clients away in an outage. So it waits until it is sure of one.

    That is when a call has used up its retries, after many failures with no answer between them,
    and no call from before the first of them is still being worked on.
    """

    async def wait_turn(self, tries: Tries) -> Failure | None:
        """The other calls of the probe's own request wait for it, to be made if it is answered."""
        while self.failure:
            if anyio.current_time() >= self._probe_at:
                self._start_probe(tries)
                return None
            if self._probe is None or self._probe.task_id != tries.task_id:
                return self.failure
            await self._turns.wait()
        return None

    def excuses(self, tries: Tries, failure: Failure, oldest_began_at: float) -> bool:
        is_evidence, streak = self._note(tries, failure), self._streak
        is_many = streak.attempts >= _FAILURES_TO_REFUSE and self._is_wide(tries, failure)
        is_busy = oldest_began_at < streak.since > anyio.current_time() - _PROBE_PATIENCE_S
        is_sure = is_evidence and is_many and tries.retried == tries.retries and not is_busy
        if self._probe is tries or (is_sure and not self.failure):
            self._found_down(failure)
        return False

    def answered(self, tries: Tries, *, succeeded: bool) -> None:
        super().answered(tries, succeeded=succeeded)
        if succeeded and not self.failure:
            self._streak = _Streak()

    def _say_down(self, failure: Failure) -> None:
        said = "the upstream is down, so requests fail at once until it answers again"
        self._log.warning(said, f"down {self.down_since}", error=failure.summary)

    def _say_up(self, down_s: float) -> None:
        self._log.warning("the upstream answers again", f"up {self.down_since}", down_s=down_s)
