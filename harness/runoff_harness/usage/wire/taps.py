"""Where each library is watched, and for how long."""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Final

from runoff_harness.usage.wire import caches, of_aiohttp, of_dspy, of_httpx
from runoff_harness.usage.wire.watch import FindSender, Patch
from runoff_traces.base.process import patched

_TAPS: Final[dict[str, Callable[[ModuleType, FindSender], list[Patch]]]] = {
    "httpx": of_httpx.patches,
    "httpx2": of_httpx.patches,
    "aiohttp": of_aiohttp.patches,
    "dspy": of_dspy.patches,
    "dspy.clients.cache": caches.of_dspy,
    "litellm.caching.caching": caches.of_litellm,
    "langchain_core.caches": caches.of_langchain,
}
# Code may import its client inside its first block, so these two are watched from the start.
_ALWAYS: Final = ("httpx", "httpx2")


class Taps:
    """The taps on the libraries that the program has imported, for as long as any block is open."""

    def __init__(self, find: FindSender) -> None:
        self._find = find
        self._lock = threading.RLock()
        self._blocks = 0
        self._modules_seen = 0
        self._tapped: set[tuple[type, str]] = set()
        self._undo = ExitStack()

    @contextmanager
    def open(self) -> Iterator[None]:
        for name in _ALWAYS:
            with suppress(ImportError):
                importlib.import_module(name)
        with self._lock:
            self._blocks += 1
            self._modules_seen = 0
        try:
            self.refresh()
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                if not self._blocks:
                    self._tapped.clear()
                    self._undo.close()

    def refresh(self) -> None:
        """Tap the libraries that were imported since the last look."""
        if len(sys.modules) == self._modules_seen or not self._blocks:
            return
        with self._lock:
            for name, patches in _TAPS.items():
                # A release that is laid out otherwise goes unwatched, and its usage is unknown.
                with suppress(AttributeError, ImportError):
                    if self._blocks and (module := sys.modules.get(name)):
                        self._apply(patches(module, self._find))
            self._modules_seen = len(sys.modules)

    def _apply(self, patches: list[Patch]) -> None:
        for owner, name, wrap in patches:
            if (owner, name) not in self._tapped:
                self._undo.enter_context(patched(owner, name, wrap))
                self._tapped.add((owner, name))
