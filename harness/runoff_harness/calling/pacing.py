"""When a call may start: slots for the calls in flight, and a limit on their rate."""

from collections import deque

import anyio


class Changes:
    """Lets tasks wait until something that they depend on may have changed."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()

    def announce(self) -> None:
        if self._event:
            self._event.set()
            self._event = None


class Slots:
    """A semaphore whose size can change, and whose waiters are served in order.

    Whoever asks for more slots than there are gets them when all the others are free.
    """

    def __init__(self, total: int) -> None:
        self.total = total
        self.busy = 0
        self._queue: deque[tuple[int, anyio.Event]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def has_room(self, count: int = 1) -> bool:
        """Whether `take` would return at once."""
        return not self._queue and self._fits(count)

    async def take(self, count: int = 1) -> None:
        if self.has_room(count):
            self.busy += count
            return
        granted = anyio.Event()
        self._queue.append((count, granted))
        try:
            await granted.wait()
        except BaseException:
            if granted.is_set():
                self.busy -= count
            else:
                self._queue.remove((count, granted))
            self._serve()
            raise

    def take_now(self, count: int = 1) -> None:
        """Take them even if they are not free."""
        self.busy += count

    def give_back(self, count: int = 1) -> None:
        self.busy -= count
        self._serve()

    def resize(self, total: int) -> None:
        self.total = total
        self._serve()

    def _fits(self, count: int) -> bool:
        return self.busy == 0 or self.busy + count <= self.total

    def _serve(self) -> None:
        while self._queue and self._fits(self._queue[0][0]):
            count, granted = self._queue.popleft()
            self.busy += count
            granted.set()


class RateLimit:
    """A token bucket that holds one fan-out, so that a task's candidates still start together."""

    def __init__(self, per_minute: float, burst: int) -> None:
        self._interval_s = 60 / per_minute
        self._slack_s = (burst - 1) * self._interval_s
        self._full_at = self._admits_at = float("-inf")

    async def admit(self, calls: int) -> None:
        """Wait for a full bucket before a task's clock starts, so that the wait is no latency."""
        while (wait_s := max(self._full_at, self._admits_at) - anyio.current_time()) > 0:
            await anyio.sleep(wait_s)
        self._admits_at = anyio.current_time() + calls * self._interval_s

    async def take(self) -> None:
        now = anyio.current_time()
        start = max(self._full_at, now)
        self._full_at = start + self._interval_s
        if (wait_s := start - self._slack_s - now) > 0:
            await anyio.sleep(wait_s)
