"""The `runoff.record` blocks that are open, and which of them the running code is in."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.request_spans import UnclaimedRequests
from runoff_harness.recording.scope import Scope
from runoff_traces.base.errors import InputError


class Leasing(Protocol):
    """A run's one recorder, or a service's succession of them."""

    def lease(self) -> AbstractContextManager[Recorder]:
        """The recorder for one task, which stays open until the block ends."""


@dataclass(eq=False)
class OpenRecording:
    """One open `runoff.record` block. A service keeps no `unclaimed` requests."""

    source: Leasing
    unclaimed: UnclaimedRequests | None = None
    tasks: set[Scope] = field(default_factory=set)  # Those that a thread may take for its own.


# Thread pools do not carry context variables, so with only one open there is no need for one.
_open: list[OpenRecording] = []
_current: ContextVar[OpenRecording | None] = ContextVar("runoff_recording", default=None)


@contextmanager
def opened(recording: OpenRecording) -> Iterator[None]:
    """Record the tasks of the code inside the block in this recording."""
    outer = _current.get()
    _open.append(recording)
    _current.set(recording)
    try:
        yield
    finally:
        _current.set(outer)  # Not by token: a notebook opens and closes in different cells.
        _open.remove(recording)


def current_recording() -> OpenRecording | None:
    """Raises InputError in a thread that cannot tell which of several it is in."""
    if (recording := _find()) or not _open:
        return recording
    raise InputError(
        "Several runoff.record() blocks are open, and this thread is in none. "
        "Start it with contextvars.copy_context().run."
    )


def outside_tasks() -> UnclaimedRequests | None:
    """Where a request goes that is made in no task."""
    recording = _find()
    return recording.unclaimed if recording else None


def _find() -> OpenRecording | None:
    recordings = _open.copy()
    if (recording := _current.get()) in recordings:
        return recording
    return recordings[0] if len(recordings) == 1 else None
