"""Which libraries are watched, and for how long."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Final

from runoff_harness.usage.wire.libraries import LIBRARIES
from runoff_harness.usage.wire.watch import FindSender, finders
from runoff_traces.base.process import patched

# Code may import its client inside its first block, so these two are watched from the start.
_ALWAYS: Final = ("httpx", "httpx2")


class _Taps:
    """The taps on the libraries that the program has imported, for as long as any block is open."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._modules_seen = 0
        self._tapped: set[tuple[type, str]] = set()
        self._undo = ExitStack()

    @contextmanager
    def open(self, find: FindSender, *, is_fallback: bool = False) -> Iterator[None]:
        """A fallback gets the requests that no other block takes, and must `tap` each library."""
        with self._lock:
            finders.insert(len(finders) if is_fallback else 0, find)
            self._modules_seen = 0
        try:
            if not is_fallback:
                for name in _ALWAYS:
                    with suppress(ImportError):
                        importlib.import_module(name)
                self.refresh()
            yield
        finally:
            with self._lock:
                finders.remove(find)
                if not finders:
                    self._tapped.clear()
                    self._undo.close()

    def refresh(self) -> None:
        """Tap the libraries that were imported since the last look."""
        if len(sys.modules) != self._modules_seen and finders:
            for name in LIBRARIES.keys() & sys.modules.keys():
                self.tap(name)
            self._modules_seen = len(sys.modules)

    def tap(self, name: str) -> None:
        """A release that is laid out otherwise goes unwatched, and its usage is unknown."""
        module, function = LIBRARIES[name]
        patches_of = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        with suppress(AttributeError, ImportError):
            patches = patches_of(sys.modules[name])
            with self._lock:
                for owner, method, wrap in patches if finders else ():
                    if (owner, method) not in self._tapped:
                        self._undo.enter_context(patched(owner, method, wrap))
                        self._tapped.add((owner, method))


taps: Final = _Taps()
