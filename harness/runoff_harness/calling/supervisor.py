"""Watch over a run's calls: their time limits, their concurrency, outages, and what they cost."""

import math
from collections.abc import Hashable
from typing import Final

import anyio

from runoff_harness.calling.concurrency import Burst, Concurrency, Timing
from runoff_harness.calling.flights import NO_PROGRESS_LIMIT_S, Flights
from runoff_harness.calling.outage import Outage, Tries
from runoff_harness.calling.spending import Spending
from runoff_harness.calling.throttle import Throttle
from runoff_harness.recording.attempt import Attempt
from runoff_harness.recording.failures import NOT_SENT, Failure
from runoff_harness.spec.options import DEFAULT_CONCURRENCY, Options
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.errors import RunError
from runoff_traces.base.log import Log
from runoff_traces.format.vocabulary import Outcome

_SLOW_CALL_S: Final = 20.0  # A call that is silent for less than this is never named as slow.
_CHARACTERS_A_TOKEN: Final = 4
_READ_FOR_ONE_WRITTEN: Final = 50  # About so many tokens are read in the time that one is written.
_UNANSWERED: Final = (Outcome.TIMEOUT, Outcome.CANCELLED)


class Supervisor:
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
        self.flights = Flights(options.timeout)
        self.spending = Spending(pricing)
        self.outages: dict[Hashable, Outage] = {}
        self.more_to_come = True  # Whether the run has tasks that it has not begun.
        self.resting = 0  # Steps that are waiting to try again.
        self.most_in_flight = 0
        self.has_sent = False  # Whether any attempt got as far as making its call.
        self._throttle, self._options, self._log = throttle, options, log
        self._adaptive = adaptive
        self._level = throttle.concurrency
        self._least = 1
        self._goes_over_http = False
        self._longest_s = 0.0
        self._named_at_s = 0.0

    def outage(self, kind: Hashable) -> Outage:
        if kind not in self.outages:
            self.outages[kind] = Outage(self._options.max_pause, self._log, self._throttle.changes)
        return self.outages[kind]

    def pauses_over(self) -> int:
        outages = self.outages.values()
        return sum(outage.pauses - (outage.paused_at is not None) for outage in outages)

    def wants_work(self, starting: int) -> bool:
        """Whether a new step could do any good. In an outage, one at a time tries the endpoint."""
        outages = self.outages.values()
        for outage in outages:
            if outage.paused_at is not None:
                return not starting and not any(each.holds_new_work for each in outages)
        return self.resting < max(self._throttle.concurrency, DEFAULT_CONCURRENCY)

    def keep_at_least(self, slots: int) -> None:
        """Let a task have its exact fan-out, even if the concurrency has fallen below it."""
        self._least = slots
        self._throttle.resize(max(self._level, slots))

    def begin(self) -> Burst | None:
        """Note that an attempt begins. What this returns is for `learn`."""
        if self._adaptive is None:
            return None
        return self._adaptive.join_burst(self._throttle.concurrency, self._throttle.load)

    def learn(self, attempt: Attempt, tries: Tries, burst: Burst | None) -> None:
        """Note the end of an attempt."""
        failure, kind = attempt.failure, (attempt.step.role, attempt.step.arm)
        self.spending.add(attempt.calls)
        self.most_in_flight = max(self.most_in_flight, attempt.load)
        if attempt.call.requests or failure is not NOT_SENT:
            self.has_sent = True
        now = anyio.current_time()
        if failure is None:
            self._longest_s = max(self._longest_s, now - tries.began_at)
        if failure is None or not (failure.retryable or failure.outcome in _UNANSWERED):
            self.outage(kind).answered(tries, now, succeeded=failure is None)
        self._goes_over_http = self._goes_over_http or bool(attempt.call.requests)
        if self._adaptive and burst and self._goes_over_http:
            self._adapt(self._adaptive, attempt, burst, Timing(kind, 1, tries.began_at, now))

    def excuses(self, kind: Hashable, tries: Tries, failure: Failure) -> bool:
        """Whether a passing failure is the endpoint's, and so uses up none of a step's retries."""
        oldest = self.flights.oldest
        return self.outage(kind).excuses(
            tries,
            failure,
            oldest_began_at=oldest.began_at if oldest else math.inf,
            more_to_come=self.more_to_come,
        )

    def look_around(self) -> None:
        """End the calls that have stalled, and name one that is slow. Raises RunError if stuck."""
        self.flights.cancel_stalled()
        now, throttle = anyio.current_time(), self._throttle
        if throttle.stuck_since is not None and now - throttle.stuck_since > NO_PROGRESS_LIMIT_S:
            raise RunError(
                "Every slot is held by a thread that timed out and has never returned. Give "
                "the client a timeout of its own, or make the function `async def`."
            )
        slowest = min(self.flights, key=lambda flight: flight.active_at, default=None)
        silent_s = now - slowest.active_at if slowest else 0
        if silent_s >= max(_SLOW_CALL_S, 3 * self._longest_s, 2 * self._named_at_s):
            self._named_at_s = silent_s
            self._log.warning(
                "still waiting for a reply",
                kind=f"slow call {silent_s}",
                call=str(slowest),
                silent_s=round(silent_s),
                fails_after_s=self._options.timeout or NO_PROGRESS_LIMIT_S,
            )

    def _adapt(self, adaptive: Concurrency, attempt: Attempt, burst: Burst, timing: Timing) -> None:
        requests, failure = attempt.call.requests, attempt.failure
        if (failure and failure.throttled) or any(request.status == 429 for request in requests):
            adaptive.ended(burst, None)
            adaptive.throttled(len(self.flights))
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
