"""Notice the files that an eval's own code reads, such as its prompts."""

import builtins
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any, Final

from runoff_harness.spec.origin import is_own
from runoff_traces.base.process import patched

_readers: Final[list[Callable[[Path], None]]] = []
_written: Final[set[Path]] = set()


@contextmanager
def watching_reads(note: Callable[[Path], None]) -> Iterator[None]:
    """Tell `note` of each file that the user's code opens for reading, and has not written."""
    with patched(builtins, "open", _noting), patched(io, "open", _noting):
        _readers.append(note)
        try:
            yield
        finally:
            _readers.remove(note)
            if not _readers:
                _written.clear()


def was_written(path: Path) -> bool:
    return path in _written


def _noting(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def open_and_note(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        opened = original(file, mode, *arguments, **keywords)
        if not isinstance(file, int) and _is_for_the_eval(sys._getframe(1)):
            path = Path(os.fsdecode(file)).absolute()
            if not set(mode).isdisjoint("wax+"):
                _written.add(path)
            if is_own(path):
                for note in list(_readers):
                    note(path)
        return opened

    return open_and_note


def _is_for_the_eval(frame: FrameType | None) -> bool:
    """Whether the user's code is on the stack, and was called by Runoff."""
    is_users = False
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("runoff_harness."):
            return is_users
        is_users = is_users or is_own(Path(frame.f_code.co_filename))
        frame = frame.f_back
    return False
