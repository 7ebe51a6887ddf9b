"""Calling users' functions, whether or not they are asynchronous."""

import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import anyio

from runoff_traces.base.errors import InputError

# Called when a running thread is left behind. It returns what to call when that thread has ended.
OnAbandoned = Callable[[], Callable[[], None]]


def awaitable(
    function: Callable[..., Any], on_abandoned: OnAbandoned | None = None
) -> Callable[..., Awaitable[Any]]:
    """The function itself if it is asynchronous, or else one that runs it in a thread.

    A thread cannot be cancelled: it is left to finish, and what it reports from then on is unknown.
    """
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        return function
    threads = anyio.CapacityLimiter(math.inf)  # The caller bounds concurrency, and times the wait.

    async def in_thread(*arguments: Any) -> Any:
        work = _ThreadWork(function, arguments)
        try:
            result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=threads)
        finally:
            work.abandon(on_abandoned)
        return await result if inspect.isawaitable(result) else result

    return in_thread


class _ThreadWork:
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._function, self._arguments = function, arguments
        self._lock = threading.Lock()
        self._is_running = self._is_abandoned = False
        self._on_end: Callable[[], None] | None = None

    def __call__(self) -> Any:
        with self._lock:
            if self._is_abandoned:
                return None
            self._is_running = True
        try:
            return self._function(*self._arguments)
        finally:
            with self._lock:
                self._is_running = False
            if self._on_end:
                with suppress(RuntimeError):  # The event loop may have ended meanwhile.
                    anyio.from_thread.run_sync(self._on_end)

    def abandon(self, on_abandoned: OnAbandoned | None) -> None:
        with self._lock:
            self._is_abandoned = True
            if self._is_running and on_abandoned:
                self._on_end = on_abandoned()


def check_signature(place: object, name: str, function: Any, parameters: Sequence[str]) -> None:
    """Raises InputError unless the function can be called with these arguments."""
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(function).bind(*parameters)
    except TypeError:
        raise InputError(f"{place}: must define {name}({', '.join(parameters)}).") from None
