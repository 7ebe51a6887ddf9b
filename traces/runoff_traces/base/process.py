"""Every effect that Runoff has on the whole process.

Runoff is a guest in the process of whoever imports it, so each effect is undone when its block
ends. The few that have to last are at the end of this file, with their reasons. `tuned_for_calls`,
`interrupted_once` and `printing_to` change how the process behaves, and are for commands only.
"""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Final, NoReturn, TextIO
from weakref import WeakValueDictionary

if sys.platform != "win32":
    import resource

_ALLOCATIONS_TO_A_COLLECTION: Final = 60_000  # More than 256 calls in flight hold.
_YOUNG_COLLECTIONS_TO_A_FULL_ONE: Final = 100
_MOST_OPEN_FILES: Final = 1 << 20
_SAME_INTERRUPTION_S: Final = 1.0

_lock: Final = threading.RLock()
_holders: Final[Counter[Hashable]] = Counter()
_undoing: Final[dict[Hashable, ExitStack]] = {}
_heard: Final[WeakValueDictionary[int, Any]] = WeakValueDictionary()  # By id: some have no hash.


@contextmanager
def _shared(key: Hashable, change: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Blocks with one key may overlap: the first makes the change, and the last undoes it."""
    with _lock:
        if not _holders[key]:
            _undoing[key] = ExitStack()
            _undoing[key].enter_context(change())
        _holders[key] += 1
    try:
        yield
    finally:
        with _lock:
            _holders[key] -= 1
            if not _holders[key]:
                del _holders[key]
                _undoing.pop(key).close()


def importable(folder: Path) -> AbstractContextManager[None]:
    """Let the code inside the block import the modules in `folder`."""
    entry = str(folder.resolve())
    return _shared(entry, partial(_on_path, entry))


@contextmanager
def _on_path(entry: str) -> Iterator[None]:
    if entry in sys.path:
        yield
        return
    sys.path.insert(0, entry)
    yield
    with suppress(ValueError):  # The program may have removed it.
        sys.path.remove(entry)


def patched(owner: object, name: str, wrap: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Replace the attribute `name` of a class or a module with `wrap(original)`."""
    return _shared((owner, name), partial(_replaced, owner, name, wrap))


@contextmanager
def _replaced(owner: object, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    original = getattr(owner, name)
    replacement = wrap(original)
    setattr(owner, name, replacement)
    yield
    # If another library has wrapped ours since, restoring the original would remove its wrapper.
    if vars(owner).get(name) is replacement:
        setattr(owner, name, original)


@contextmanager
def at_exit(close: Callable[[], None]) -> Iterator[None]:
    """Call `close` when the block ends, or when a process exits that never reaches that end."""
    atexit.register(close)
    try:
        yield
    finally:
        atexit.unregister(close)
        close()


class _Termination:
    """A handler for SIGTERM that does what Ctrl-C would."""

    received = False

    def __call__(self, _: int, frame: FrameType | None) -> None:
        self.received = True
        # asyncio and trio each have a handler for Ctrl-C that knows a safe moment to unwind.
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler):
            raise KeyboardInterrupt
        handler(signal.SIGINT, frame)


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, then exit with its code.

    A program's own handler stays, and a process that is forked inside the block dies as usual.
    """
    if not _in_main_thread() or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    _watch_forks()
    termination = _Termination()
    signal.signal(signal.SIGTERM, termination)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is termination:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if termination.received:
            raise SystemExit(128 + signal.SIGTERM)


@cache
def _watch_forks() -> None:
    """Python cannot remove these hooks. They do nothing unless our handler is installed."""
    if sys.platform == "win32":
        return
    forking = threading.local()

    def before() -> None:
        # Python discards a signal that reaches a child before the child has started to run, so
        # it is held back until the child has the default handler again.
        forking.mask = None
        if isinstance(signal.getsignal(signal.SIGTERM), _Termination):
            forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def in_parent() -> None:
        if getattr(forking, "mask", None) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def in_child() -> None:
        if isinstance(signal.getsignal(signal.SIGTERM), _Termination):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        in_parent()

    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


class _Interruption:
    """A handler for Ctrl-C that passes only the first one on to the event loop."""

    def __init__(self) -> None:
        self.first_at: float | None = None
        self._unwind: Any = None

    def take_over(self) -> None:
        """Call this on the running event loop, which has installed its own handler by then."""
        self._unwind = signal.getsignal(signal.SIGINT)
        if _in_main_thread() and callable(self._unwind):
            signal.signal(signal.SIGINT, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.first_at is None:
            self.first_at = time.monotonic()
            self._unwind(number, frame)
        elif time.monotonic() - self.first_at > _SAME_INTERRUPTION_S:
            os.write(2, b"runoff: stopped at once. What was recorded is kept.\n")
            os._exit(128 + signal.SIGINT)


@contextmanager
def interrupted_once() -> Iterator[Callable[[], None]]:
    """Keep a second Ctrl-C from being raised in the middle of the code that closes a run.

    One that follows within a second is ignored, and a later one ends the process. Call what this
    gives from the event loop. After a Ctrl-C the handler stays, since the process is exiting.
    """
    before, interruption = signal.getsignal(signal.SIGINT), _Interruption()
    try:
        yield interruption.take_over
    finally:
        if interruption.first_at is None and signal.getsignal(signal.SIGINT) is interruption:
            signal.signal(signal.SIGINT, before)


@contextmanager
def on_stop_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on SIGTERM or Ctrl-C, and raise nothing. A server can then finish its work."""
    with ExitStack() as undo:
        if _in_main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                undo.callback(signal.signal, number, signal.signal(number, lambda *_: stop()))
        yield


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Send the standard library's log records to a handler, unless the program has its own."""
    root = logging.getLogger()
    with ExitStack() as undo:
        if not root.handlers:
            root.addHandler(handler)
            undo.callback(root.removeHandler, handler)
        yield


def printing_to(stream: TextIO) -> AbstractContextManager[object]:
    """Send what users' code prints to a stream, so that stdout holds only a command's result."""
    return redirect_stdout(stream)


@contextmanager
def signals_passed_to(send: Callable[[int], None]) -> Iterator[None]:
    """Pass on to a child the signals that would end this process, and outlive them.

    A terminal sends Ctrl-C to the child itself, which must not get it twice.
    """

    def pass_on(number: int, _: FrameType | None) -> None:
        if signal.Signals(number).name not in ("SIGINT", "SIGQUIT") or not _is_in_foreground():
            send(number)

    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    with ExitStack() as undo:
        for number in (getattr(signal, name) for name in names if hasattr(signal, name)):
            if _in_main_thread() and signal.getsignal(number) is not signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, pass_on))
        yield


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def hook_for_good(
    modules: Iterable[str],
    *,
    on_import: Callable[[str], None],
    in_fork: Callable[[], None],
    at_end: Callable[[], None],
) -> None:
    """These are never undone. They are only for a process that `runoff record` has started."""
    import wrapt

    def imported(name: str, _: ModuleType) -> None:
        on_import(name)

    for name in modules:
        wrapt.register_post_import_hook(partial(imported, name), name)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_fork)
    atexit.register(at_end)


def exit_as(code: int) -> NoReturn:
    """End as a child did: with its exit code, or by its signal if the code is negative."""
    if code < 0:
        sys.stderr.flush()
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def open_file_limit() -> int | None:
    """How many files and connections the process may have open. None if there is no limit."""
    if sys.platform == "win32":
        return None
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if soft == resource.RLIM_INFINITY else soft


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Keep the garbage collector's pauses few and short.

    A full collection walks every module and every call in flight, and is timed as part of each
    call. So what exists already is left out of collections, and they come less often.
    """
    with ExitStack() as undo:
        undo.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_ALLOCATIONS_TO_A_COLLECTION, 10, _YOUNG_COLLECTIONS_TO_A_FULL_ONE)
        undo.callback(gc.unfreeze)
        gc.freeze()
        yield


@contextmanager
def tuned_for_calls() -> Iterator[None]:
    """Allow as many connections as the system does, and collect garbage seldom."""
    with collecting_seldom(), ExitStack() as undo:
        if sys.platform != "win32":
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            most = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else hard
            with suppress(ValueError, OSError):  # macOS allows fewer than its hard limit says.
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
                undo.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        yield


def keep_module(module: ModuleType) -> None:
    """This lasts: dataclasses and pickle look an eval file's module up by its name."""
    sys.modules[module.__name__] = module


def listen_to_spans(provider: Any, processor: object) -> None:
    """This lasts: OpenTelemetry cannot remove a processor. Each provider gets it only once."""
    with _lock:
        if hasattr(provider, "add_span_processor") and id(provider) not in _heard:
            _heard[id(provider)] = provider
            provider.add_span_processor(processor)


def escape_unprintable_output() -> None:
    """This lasts, and is for commands only. A pipe on Windows is not UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def tune_for_analysis(*, uses_linear_algebra: bool) -> None:
    """This lasts, and is for commands only. Call it before Polars and NumPy are imported."""
    # Collecting takes a tenth of a short command, mostly to look through imported modules.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # The allocator of Polars keeps four pools a core, and what one frees the others cannot use.
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{os.cpu_count() or 1}")
    if not uses_linear_algebra:  # OpenBLAS's idle threads spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
