"""Watch over a run's calls: their concurrency, their pauses, and what they cost."""

from typing import Final

import anyio

from runoff_harness.calling.caller import Caller, Listener
from runoff_harness.calling.in_flight import NO_PROGRESS_LIMIT_S
from runoff_harness.calling.outage import RunHealth
from runoff_harness.calling.throttle import Throttle
from runoff_harness.recording.attempt import Attempt
from runoff_harness.recording.failures import NOT_SENT
from runoff_harness.running.concurrency import Burst, Concurrency, Timing
from runoff_harness.running.spending import Spending
from runoff_harness.spec.options import DEFAULT_CONCURRENCY, Options
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.errors import RunError
from runoff_traces.base.log import Log

_SLOW_CALL_S: Final = 20.0  # A call that is silent for less than this is never named as slow.
_CHARACTERS_A_TOKEN: Final = 4
_READ_FOR_ONE_WRITTEN: Final = 50  # About so many tokens are read in the time that one is written.


class Supervisor(Listener):
    """Hears of every attempt in a run, and adjusts the run's throttle.

    With `adaptive`, that sets the concurrency from the first call that is seen to go over HTTP.
    """

    def __init__(
        self,
        throttle: Throttle,
        options: Options,
        pricing: Pricing,
        log: Log,
        adaptive: Concurrency | None,
    ) -> None:
        self.caller = Caller(options, throttle, self._new_health, self)
        self.spending = Spending(pricing)
        self.health: list[RunHealth] = []  # One for each kind of step that has been tried.
        self.most_in_flight = 0
        self.has_sent = False  # Whether any attempt got as far as making its call.
        self._throttle, self._options, self._log = throttle, options, log
        self._adaptive = adaptive
        self._bursts: dict[Attempt, Burst] = {}
        self._level = throttle.concurrency
        self._least = 1
        self._goes_over_http = False
        self._has_other_tasks = True
        self._longest_s = 0.0
        self._named_at_s = 0.0

    def _new_health(self) -> RunHealth:
        health = RunHealth(self._log, self._options.max_pause, self._throttle.changes)
        health.has_other_tasks = self._has_other_tasks
        self.health.append(health)
        return health

    def no_other_tasks(self) -> None:
        """The run has begun every task with which it could try an endpoint."""
        self._has_other_tasks = False
        for health in self.health:
            health.has_other_tasks = False

    def pauses_over(self) -> int:
        return sum(health.outages - (health.failure is not None) for health in self.health)

    def wants_work(self, starting: int) -> bool:
        """Whether a new step could do any good. In an outage, one at a time tries the endpoint."""
        for health in self.health:
            if health.failure:
                return not starting and not any(each.is_probing for each in self.health)
        return self.caller.backing_off < max(self._throttle.concurrency, DEFAULT_CONCURRENCY)

    def keep_at_least(self, slots: int) -> None:
        """Let a task have its exact fan-out, even if the concurrency has fallen below it."""
        self._least = slots
        self._throttle.resize(max(self._level, slots))

    def began(self, attempt: Attempt) -> None:
        if self._adaptive:
            throttle = self._throttle
            self._bursts[attempt] = self._adaptive.join_burst(throttle.concurrency, throttle.load)

    def ended(self, attempt: Attempt, began_at: float) -> None:
        self.spending.add(attempt.calls)
        self.most_in_flight = max(self.most_in_flight, attempt.load)
        if attempt.call.requests or attempt.failure is not NOT_SENT:
            self.has_sent = True
        now, burst = anyio.current_time(), self._bursts.pop(attempt, None)
        if attempt.failure is None:
            self._longest_s = max(self._longest_s, now - began_at)
        self._goes_over_http = self._goes_over_http or bool(attempt.call.requests)
        if self._adaptive and burst and self._goes_over_http:
            kind = attempt.step.role, attempt.step.arm
            self._adapt(self._adaptive, attempt, burst, Timing(kind, 1, began_at, now))

    def look_around(self) -> None:
        """Name a call that is slow. Raises RunError if the run is stuck."""
        now, throttle = anyio.current_time(), self._throttle
        if throttle.stuck_since is not None and now - throttle.stuck_since > NO_PROGRESS_LIMIT_S:
            raise RunError(
                "Every slot is held by a thread that timed out and has never returned. Give "
                "the client a timeout of its own, or make the function `async def`."
            )
        slowest = min(self.caller.in_flight, key=lambda opened: opened.active_at, default=None)
        silent_s = now - slowest.active_at if slowest else 0
        if silent_s >= max(_SLOW_CALL_S, 3 * self._longest_s, 2 * self._named_at_s):
            self._named_at_s = silent_s
            self._log.warning(
                "still waiting for a reply",
                kind=f"slow call {silent_s}",
                call=str(slowest),
                silent_s=round(silent_s),
                fails_after_s=self.caller.in_flight.limit_s,
            )

    def _adapt(self, adaptive: Concurrency, attempt: Attempt, burst: Burst, timing: Timing) -> None:
        requests, failure = attempt.call.requests, attempt.failure
        if (failure and failure.throttled) or any(request.status == 429 for request in requests):
            adaptive.ended(burst, None)
            adaptive.throttled(len(self.caller.in_flight))
        elif not failure and any(not request.usage.cached for request in requests):
            adaptive.ended(burst, timing._replace(size=_size(attempt)))
        else:
            adaptive.ended(burst, None)
        self._level = adaptive.level
        self._throttle.resize(max(self._level, self._least))


def _size(attempt: Attempt) -> float:
    tokens = sum(call.usage.output_tokens or 0 for call in attempt.calls)
    if not tokens and isinstance(attempt.call.kept, str):
        tokens = len(attempt.call.kept) // _CHARACTERS_A_TOKEN
    read = sum(call.usage.input_tokens or 0 for call in attempt.calls)
    return max(tokens + read / _READ_FOR_ONE_WRITTEN, 1)
