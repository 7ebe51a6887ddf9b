"""A recording for a program that keeps running: it rotates, restarts and follows forks.

Each process writes parts of its own, so processes share nothing but the folder.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import filelock

from runoff_exporters.line_file import json_line
from runoff_harness.recording.instrumentation import listening
from runoff_harness.recording.opening import Opening
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.service_part import LosingWriter, Losses, PartRecorder, PartWriter
from runoff_harness.recording.service_retention import delete_old_parts
from runoff_harness.redaction import Privacy
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.base.files import cause, write_atomically
from runoff_traces.base.log import Log
from runoff_traces.base.process import at_exit
from runoff_traces.format import run_folder, service_folder

_TEND_EVERY_S: Final = 1.0
_DELETE_EVERY_S: Final = 60.0


@dataclass(frozen=True, slots=True)
class Rotation:
    """When a new part is begun, and how long after its last line an old one is deleted."""

    rotate_s: float = 3600
    keep_s: float | None = None

    def __post_init__(self) -> None:
        for name, seconds in (("rotate", self.rotate_s), ("keep", self.keep_s)):
            if seconds is not None and not seconds > 0:
                raise InputError(f'`{name}` must be a time above zero, such as "1h".')


class Service:
    """Lends each task the recorder of the part that this process is writing."""

    def __init__(
        self, folder: Path, opening: Opening, privacy: Privacy, rotation: Rotation, log: Log
    ) -> None:
        self.folder, self.opening, self.privacy = folder.absolute(), opening, privacy
        self.rotation, self.log = rotation, log
        self.run_id = _run_id(folder)
        self.pricing = Pricing(None, opening.prices, opening.base_urls)
        # A forked process leaves its parent's entry alone, as any lock in it may be held.
        self._by_pid: dict[int, _Parts] = {}

    @contextmanager
    def lease(self) -> Iterator[Recorder]:
        """The recorder for one task. Its part stays open until the block ends."""
        parts = self._own()
        recorder = parts.take()
        try:
            yield recorder
        finally:
            parts.give_back(recorder)

    def rotate(self) -> None:
        """Begin a new part now. Raises InputError if it cannot be created."""
        self._own().rotate()

    def close(self) -> None:
        """Close this process's parts. One with a task in flight is closed when that task ends."""
        if parts := self._by_pid.get(os.getpid()):
            parts.close()

    def _own(self) -> "_Parts":
        pid = os.getpid()
        return self._by_pid.get(pid) or self._by_pid.setdefault(pid, _Parts(self))


@contextmanager
def service_recording(
    folder: Path, opening: Opening, privacy: Privacy, rotation: Rotation, log: Log | None = None
) -> Iterator[Service]:
    """Raises InputError if the folder holds an ordinary run, or cannot be written at the start."""
    service = Service(folder, opening, privacy, rotation, log or Log())
    with at_exit(service.close):
        service.rotate()
        yield service


class _Parts:
    """The open parts of one process. A thread rotates and closes them, so no request waits."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._current: PartRecorder | None = None
        self._open: dict[PartRecorder, ExitStack] = {}
        self._rotate_at = 0.0
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._tender = threading.Thread(target=self._tend, name="runoff-rotation", daemon=True)

    def take(self) -> PartRecorder:
        with self._lock:
            recorder = self._current or self._first()
            recorder.leases += 1
        return recorder

    def give_back(self, recorder: PartRecorder) -> None:
        with self._lock:
            recorder.leases -= 1
        if self._closing.is_set():
            self._close_idle()

    def rotate(self) -> PartRecorder:
        service, losses = self._service, Losses(self._service.log)
        if self._current and isinstance(self._current.writer, LosingWriter):
            losses = self._current.writer.losses
        return self._begin(
            PartWriter(service.folder, service.run_id, service.opening, service.pricing, losses)
        )

    def close(self) -> None:
        self._closing.set()
        if self._tender.is_alive():
            self._tender.join()
        if self._current and isinstance(self._current.writer, LosingWriter):
            with suppress(InputError):  # The last chance to say what was lost.
                self.rotate()
        self._close_idle()

    def _first(self) -> PartRecorder:
        service = self._service
        try:
            return self.rotate()
        except InputError as error:
            writer = LosingWriter(service.opening, service.pricing, Losses(service.log), error)
            writer.quality_scale = service.opening.quality_scale
            return self._begin(writer)

    def _begin(self, writer: PartWriter | LosingWriter) -> PartRecorder:
        service, closing = self._service, ExitStack()
        recorder = PartRecorder(writer, service.privacy, service.log)
        closing.enter_context(listening(service.opening.listeners.tracer_provider))
        if isinstance(writer, PartWriter):
            closing.callback(lambda: writer.close(recorder.close(None)))
        with self._lock:
            self._current, self._open[recorder] = recorder, closing
            self._rotate_at = time.monotonic() + service.rotation.rotate_s
            if self._tender.ident is None:
                self._tender.start()
        return recorder

    def _tend(self) -> None:
        rotation, delete_at = self._service.rotation, 0.0
        while not self._closing.wait(min(rotation.rotate_s / 4, _TEND_EVERY_S)):
            if self._is_due():
                with suppress(InputError):  # The old part carries on until there is room.
                    self.rotate()
            self._close_idle()
            if rotation.keep_s and time.monotonic() >= delete_at:
                delete_old_parts(self._service.folder, time.time() - rotation.keep_s)
                delete_at = time.monotonic() + min(rotation.keep_s, _DELETE_EVERY_S)

    def _is_due(self) -> bool:
        writer = self._current.writer if self._current else None
        if isinstance(writer, PartWriter):
            return time.monotonic() >= self._rotate_at and not writer.is_empty
        return True

    def _close_idle(self) -> None:
        with self._lock:
            if self._closing.is_set():
                self._current = None
            idle = [r for r in self._open if r is not self._current and not r.leases]
            closings = [self._open.pop(recorder) for recorder in idle]
        for closing in closings:
            closing.close()


def _run_id(folder: Path) -> str:
    """The id of the recording in a folder. The first of its processes makes it."""
    if (folder / run_folder.MANIFEST).exists():
        raise InputError(f"{folder}: holds an ordinary run. Give a service a folder of its own.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / run_folder.LOCK):
            if not service_folder.is_service(folder):
                service = service_folder.Service(run_id=secrets.token_hex(8))
                write_atomically(folder / service_folder.MANIFEST, json_line(service))
    except OSError as error:
        raise WriteError(f"{folder}: cannot hold a recording: {cause(error)}.") from None
    return service_folder.read_service(folder).run_id
