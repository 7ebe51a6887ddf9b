"""Where work runs: in this process, on this machine's cores, or on a Dask cluster."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Final, TypeVar

from runoff_traces.base.errors import InputError

A = TypeVar("A")
R = TypeVar("R")

_IN_FLIGHT: Final = 256


def map_on(
    work: Callable[[A], R], items: Iterable[A], executor: Executor | None, ahead: int = _IN_FLIGHT
) -> Iterator[R]:
    """`map`, in order, on an executor if there is one. Items are drawn only as they are needed."""
    if executor is None:
        yield from map(work, items)
        return
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(work, item))
            if len(pending) == ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_frames(work: Callable[[A], R], items: Iterable[A], executor: Executor | None) -> list[R]:
    """As `map_on`, but on two threads where there is no executor.

    This is for work on frames. Polars lets go of the interpreter, and leaves cores idle in the
    steps that it cannot divide. More threads would only hold more items in memory at once.
    """
    return list(on_threads(work, items) if executor is None else map_on(work, items, executor))


def on_threads(work: Callable[[A], R], items: Iterable[A], ahead: int = _IN_FLIGHT) -> Iterator[R]:
    with ThreadPoolExecutor(2, thread_name_prefix="runoff") as threads:
        yield from map_on(work, items, threads, ahead)


@contextmanager
def processes(most: int) -> Iterator[Executor | None]:
    """A process for each core, up to `most`, or None where that would be only one.

    Unlike the standard library's, loky's processes do not run the user's script again.
    """
    if most < 2:
        yield None
        return
    import loky  # type: ignore[import-untyped]

    if (count := min(most, loky.cpu_count())) < 2:
        yield None
        return
    one_thread = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # These processes are Runoff's own and short-lived. Decoding makes many objects and no cycles.
    executor = loky.ProcessPoolExecutor(count, env=one_thread, initializer=gc.disable)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def cluster(scheduler: str | None) -> Iterator[Executor | None]:
    """The workers of the Dask scheduler at an address, or None without an address."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "`scheduler` needs an extra: `pip install '.[dask]'` in Runoff's folder."
        ) from None
    try:
        client: Any = Client(scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"`scheduler`: cannot connect to {scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)
