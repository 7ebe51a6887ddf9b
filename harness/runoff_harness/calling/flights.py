"""The calls in flight: which is the oldest, and which have run out of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Final

import anyio

from runoff_harness.recording.attempt import Attempt

# OpenAI's and Anthropic's own clients wait 10 minutes, and the slowest reasoning models can
# think for longer than that before they send anything.
NO_PROGRESS_LIMIT_S: Final = 30 * 60


@dataclass(slots=True, eq=False)
class Flight:
    """One attempt that has not ended. Times are on the event loop's clock."""

    attempt: Attempt
    scope: anyio.CancelScope
    began_at: float
    active_at: float  # When it was last seen to make progress.
    seen_ns: int = 0  # The call's own note of its last progress, when we last looked.

    def __str__(self) -> str:
        return f"{self.attempt.span.name} of task {self.attempt.task.task.id}"


class Flights:
    """One timer serves every call, since a timer for each would cost a tenth of the recording."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
        self._flights: dict[Flight, None] = {}  # In the order in which they began.

    def __len__(self) -> int:
        return len(self._flights)

    def __iter__(self) -> Iterator[Flight]:
        return iter(self._flights)

    @property
    def oldest(self) -> Flight | None:
        return next(iter(self._flights), None)

    def begin(self, attempt: Attempt, now: float) -> Flight:
        flight = Flight(attempt, anyio.CancelScope(), now, now)
        self._flights[flight] = None
        return flight

    def end(self, flight: Flight) -> None:
        del self._flights[flight]

    async def enforce_timeout(self) -> None:
        """Cancel each call when its time is up. All have the same, so the oldest is due first."""
        while self._timeout_s:
            now = anyio.current_time()
            next_at = now + self._timeout_s
            for flight in self._flights:
                if (due_at := flight.began_at + self._timeout_s) > now:
                    next_at = due_at
                    break
                flight.scope.cancel()
            await anyio.sleep_until(next_at)

    def cancel_stalled(self) -> None:
        """Cancel the calls that have been silent too long, unless they have a timeout instead."""
        now = anyio.current_time()
        for flight in takewhile(lambda flight: flight.began_at < now, self._flights):
            if (active_ns := flight.attempt.call.active_ns) != flight.seen_ns:
                flight.seen_ns, flight.active_at = active_ns, now
            if self._timeout_s is None and now - flight.active_at >= NO_PROGRESS_LIMIT_S:
                flight.scope.cancel()
