"""Give up on the server's calls that make no progress, with one timer for them all."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, Final

from runoff_harness.usage.call import Call

OUT_OF_TIME: Final = object()
_LOOKS: Final = 30  # In the time that a call may be silent.


class Watchdog:
    """It cancels as asyncio does, which costs a tenth as much as an anyio scope for each call."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._tasks: dict[Call, asyncio.Task[Any]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None  # While the timer is set.

    async def run(self, work: Callable[[Call], Awaitable[Any]], call: Call) -> Any:
        """What the work returns, or else OUT_OF_TIME."""
        task = asyncio.current_task(self._loop)
        assert task
        self._tasks[call] = task
        if not self._loop:
            self._look(task.get_loop())
        try:
            return await work(call)
        except asyncio.CancelledError:
            if call in self._tasks or task.uncancel():  # Somebody else cancelled it.
                raise
            return OUT_OF_TIME
        finally:
            self._tasks.pop(call, None)

    def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        silent_since_ns = time.monotonic_ns() - self._limit_s * 1e9
        for call in list(self._tasks):
            if call.requests and call.active_ns < silent_since_ns:
                self._tasks.pop(call).cancel()
        self._loop = loop if self._tasks else None
        if self._tasks:
            loop.call_later(self._limit_s / _LOOKS, self._look, loop)
