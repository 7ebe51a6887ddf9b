"""What runs in each Python process of a recorded program, as it starts.

Most of those processes never call a model, so little is imported until one imports an HTTP library,
and no file is opened until it sends a request.
"""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Final

from runoff_harness.usage.wire.libraries import LIBRARIES
from runoff_traces.base.process import hook_for_good

if TYPE_CHECKING:
    from runoff_harness.capture.sender import ProcessSender

FOLDER_VARIABLE: Final = "RUNOFF_RECORD_FOLDER"
UNWATCHED: Final = ".unwatched"  # A process that could not be watched names its Python in it.


def watch(folder: str) -> None:
    """Record this process's requests to models, and those of its forks, until it ends."""
    watcher = _Watcher(Path(folder))
    hook_for_good(
        LIBRARIES, on_import=watcher.tap, in_fork=watcher.begin_afresh, at_end=watcher.close
    )


class _Watcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tapping: ExitStack | None = None
        self.begin_afresh()

    def tap(self, name: str) -> None:
        from runoff_harness.usage.wire.taps import taps

        if self._tapping is None:
            self._tapping = ExitStack()  # It is never closed, so that exit handlers are seen too.
            self._tapping.enter_context(taps.open(self._sender_here, is_fallback=True))
        taps.tap(name)

    def begin_afresh(self) -> None:
        """A fork has files of its own, and leaves its parent's requests to its parent."""
        self._lock = threading.Lock()
        self._sender: ProcessSender | None = None

    def _sender_here(self) -> "ProcessSender":
        if self._sender is None:
            from runoff_harness.capture.sender import ProcessSender

            with self._lock:
                self._sender = self._sender or ProcessSender(self._folder)
        return self._sender

    def close(self) -> None:
        if self._sender:
            self._sender.close()
