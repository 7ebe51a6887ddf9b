"""One part of a service's recording. What it cannot write is counted, and never raised."""

import secrets
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan

from runoff_harness.recording.opening import Opening, next_manifest
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.service_retention import new_part_name
from runoff_harness.recording.writer import RunWriter, Writer, locked
from runoff_harness.usage.pricing import Pricing, save_prices
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.base.files import write_atomically
from runoff_traces.base.log import Log
from runoff_traces.format import run_folder, service_folder
from runoff_traces.format.markers import Marker
from runoff_traces.format.outputs import Output
from runoff_traces.format.run_folder import Closing, Label

# Its length never changes, so overwriting it needs no room on the disk.
_LOST: Final = '{{"format_version": {}, "lines": {:15d}, "calls": {:15d}}}\n'


class Losses:
    """What could not be written. It is kept in the part's `lost.json` as soon as there is one."""

    def __init__(self, log: Log) -> None:
        self.lines = self.calls = 0
        self._log = log
        self._unmarked: set[str] = set()  # The calls in flight whose start marker was lost.
        self._path: Path | None = None
        self._saved = (0, 0)
        self._lock = threading.RLock()

    def keep_in(self, part: Path) -> None:
        """Raises WriteError if the file cannot be created."""
        with self._lock:
            write_atomically(part / service_folder.LOST, self._content())
            self._path, self._saved = part / service_folder.LOST, (self.lines, self.calls)

    def lose(self, error: InputError, marker: Marker | None = None) -> None:
        self._log.warning("the recording has a gap", error=str(error))
        with self._lock:
            self.lines += 1
            if marker and marker.span_id not in self._unmarked:
                self.calls += 1
                self._unmarked.add(marker.span_id)
            self.save()

    def settle(self, span_id: str, *, written: bool) -> None:
        """A span that was written makes up for its lost marker."""
        if span_id in self._unmarked:
            with self._lock:
                self._unmarked.discard(span_id)
                if written:
                    self.lines -= 1
                    self.calls -= 1
                    self.save()

    def save(self) -> None:
        with self._lock, suppress(OSError):
            if self._path and self._saved != (self.lines, self.calls):
                with self._path.open("r+b") as file:
                    file.write(self._content())
                self._saved = self.lines, self.calls

    def _content(self) -> bytes:
        return _LOST.format(service_folder.FORMAT_VERSION, self.lines, self.calls).encode()


class LosingWriter(Writer):
    """Stands in while no part can be created, and counts everything as lost."""

    keeps_spans = True

    def __init__(
        self, opening: Opening, pricing: Pricing, losses: Losses, cause: InputError
    ) -> None:
        super().__init__(pricing, opening.listeners)
        self.losses, self._cause = losses, cause

    def mark(self, marker: Marker) -> None:
        self.losses.lose(self._cause, marker)

    def span(self, span: ReadableSpan) -> None:
        self.losses.lose(self._cause)
        self.losses.settle(f"{span.context.span_id:016x}", written=False)


class PartWriter(RunWriter):
    """A new part in a service's folder. Raises InputError if it cannot be created."""

    recovers = True

    def __init__(
        self, service: Path, run_id: str, opening: Opening, pricing: Pricing, losses: Losses
    ) -> None:
        self.losses = losses
        self._saved_tariff: object = None
        folder = service / new_part_name()
        manifest = next_manifest(folder, opening)
        segment = replace(manifest.segments[0], number=time.time_ns() // 1000)
        manifest = replace(manifest, run_id=run_id, segments=(segment,))
        with ExitStack() as undo, ExitStack() as held:
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            held.enter_context(locked(folder))
            losses.keep_in(folder)
            super().__init__(folder, opening, manifest, pricing)
            self._held = held.pop_all()
            undo.pop_all()

    @property
    def is_empty(self) -> bool:
        return not (self.losses.lines or any(file.lines for file in self._files))

    @property
    def failure(self) -> None:
        """One file's failure keeps no other from being written."""

    def mark(self, marker: Marker) -> None:
        try:
            super().mark(marker)
        except WriteError as error:
            self.losses.lose(error, marker)

    def span(self, span: ReadableSpan) -> None:
        self._save_prices()
        self.losses.settle(f"{span.context.span_id:016x}", written=self._write(super().span, span))

    def output(self, output: Output) -> None:
        self._write(super().output, output)

    def labels(self, labels: list[Label]) -> None:
        self._write(super().labels, labels)

    def close(self, closing: Closing) -> None:
        with self._held, suppress(WriteError):  # It is then read as if its process was killed.
            self.pricing.freeze()
            self._sync()
            super().close(closing)

    def _write(self, write: Callable[[Any], None], line: object) -> bool:
        try:
            write(line)
        except WriteError as error:
            self.losses.lose(error)
            return False
        return True

    def _sync(self) -> None:
        super()._sync()
        self._save_prices()
        self.losses.save()

    def _save_prices(self) -> None:
        """All the parts share one Pricing, and each holds the prices that its spans need."""
        tariff = self.pricing.tariff
        if tariff and tariff is not self._saved_tariff:
            with suppress(WriteError):  # It is tried again with the next span.
                save_prices(self.folder / run_folder.PRICES, tariff.prices)
                self._saved_tariff = tariff


class PartRecorder(Recorder):
    """The recorder of one part."""

    leases = 0  # The tasks that are using it.

    def claim(self, task_id: str) -> str:
        """Clients repeat requests, so a repeated id gets a suffix and is a task of its own."""
        with self.lock:
            if task_id not in self.task_ids:
                self.task_ids.add(task_id)
                return task_id
        return f"{task_id}#{secrets.token_hex(4)}"
