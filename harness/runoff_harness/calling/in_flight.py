"""The attempts that are under way, each inside the cancel scope that is its time limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final

import anyio

from runoff_harness.recording.attempt import Attempt
from runoff_harness.recording.failures import Failure, stalled, timed_out

# OpenAI's and Anthropic's own clients wait 10 minutes, and the slowest reasoning models can
# think for longer than that before they send anything.
NO_PROGRESS_LIMIT_S: Final = 30 * 60
_LOOK_EVERY_S: Final = 5


@dataclass(slots=True, eq=False)
class OpenAttempt:
    """Times are on the event loop's clock."""

    attempt: Attempt
    scope: anyio.CancelScope
    began_at: float
    active_at: float  # When it was last seen to make progress.
    seen_ns: int = 0  # The call's own note of its last progress, when we last looked.

    def __str__(self) -> str:
        return f"{self.attempt.span.name} of task {self.attempt.task.task.id}"


class InFlight:
    """Without `timeout_s`, an attempt may go on for as long as it makes progress."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
        self.limit_s = timeout_s or NO_PROGRESS_LIMIT_S
        self._open: dict[OpenAttempt, None] = {}  # In the order in which they began.

    def __len__(self) -> int:
        return len(self._open)

    def __iter__(self) -> Iterator[OpenAttempt]:
        return iter(self._open)

    @property
    def oldest(self) -> OpenAttempt | None:
        return next(iter(self._open), None)

    @property
    def out_of_time(self) -> Failure:
        return timed_out(self.limit_s) if self._timeout_s else stalled(self.limit_s)

    @contextmanager
    def time_limit(self, attempt: Attempt, now: float) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope(deadline=now + self.limit_s) as scope:
            opened = OpenAttempt(attempt, scope, now, now)
            self._open[opened] = None
            try:
                yield scope
            finally:
                del self._open[opened]

    async def follow_progress(self) -> None:
        """Move back the deadlines of the attempts that make progress, until cancelled.

        Progress is reported from any thread, and only the event loop may touch a scope.
        """
        while True:
            await anyio.sleep(_LOOK_EVERY_S)
            now = anyio.current_time()
            for opened in self._open:
                if (active_ns := opened.attempt.call.active_ns) != opened.seen_ns:
                    opened.seen_ns, opened.active_at = active_ns, now
                    if not self._timeout_s:
                        opened.scope.deadline = now + self.limit_s
