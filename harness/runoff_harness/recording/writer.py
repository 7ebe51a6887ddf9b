"""One process's turn at writing a run folder: the lock, `run.json` and the files of lines."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Final

import filelock
import msgspec
from msgspec.structs import replace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from runoff_exporters.destination import Destination
from runoff_exporters.line_file import LineFile, json_line
from runoff_exporters.resource import run_resource
from runoff_exporters.span_file import FileSpanExporter
from runoff_harness.recording.opening import Opening
from runoff_harness.redaction import Privacy
from runoff_harness.spec.options import Listeners
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.base.files import cause, write_atomically
from runoff_traces.format import run_folder
from runoff_traces.format.markers import Marker
from runoff_traces.format.outputs import Output
from runoff_traces.format.run_folder import Closing, Label, Manifest
from runoff_traces.format.scale import Scale

if TYPE_CHECKING:
    from runoff_exporters.delivery import Delivery
    from runoff_exporters.otlp import OtlpCopy

_SYNC_EVERY_S: Final = 1.0
_COPY_GRACE_S: Final = 3.0


class Writer:
    """Where a recorder's lines go. This one keeps nothing, for requests that are not recorded."""

    keeps_spans = keeps_outputs = False
    resource = Resource({"service.name": "runoff"})
    quality_scale: Scale | None = None

    def __init__(self, pricing: Pricing | None = None, listeners: Listeners | None = None) -> None:
        self.pricing, self.listeners = pricing or Pricing(), listeners or Listeners()

    def mark(self, marker: Marker) -> None:
        """Raises WriteError if the call must not be made, because it could not be recorded."""

    def span(self, span: ReadableSpan) -> None: ...

    def output(self, output: Output) -> None: ...

    def labels(self, labels: list[Label]) -> None: ...


class RunWriter(Writer):
    """Writes the last segment of `manifest`, in a folder that the caller has locked."""

    keeps_spans = True
    recovers = False  # Whether its files take more lines after one could not be written.

    def __init__(
        self, folder: Path, opening: Opening, manifest: Manifest, pricing: Pricing
    ) -> None:
        super().__init__(pricing, opening.listeners)
        self.folder, self.manifest = folder, manifest
        self.quality_scale = manifest.quality_scale
        self.delivery: Delivery | None = None
        self._pid = os.getpid()
        number = self.manifest.segments[-1].number
        resource = Privacy().redact_value(run_resource(self.manifest.run_id, number))
        self.service = str(resource["service.name"])
        self.resource = Resource(resource)

        with ExitStack() as stack:
            self._copy = opening.destination and self._start_copy(opening.destination, stack)
            self._files: list[LineFile] = []
            self._spans = self._open(run_folder.span_file(folder, number), stack)
            self._exporter = FileSpanExporter(self._spans)
            self._markers = self._open(run_folder.marker_file(folder, number), stack)
            self._outputs, self.keeps_outputs = None, opening.outputs
            if opening.outputs:
                self._outputs = self._open(folder / run_folder.OUTPUTS, stack, private=True)
            self._labels = self._open(folder / run_folder.LABELS, stack)
            save_manifest(self.folder, self.manifest)
            self.pricing.freeze()
            self._start_syncing(stack)
            self._stack = stack.pop_all()

    @property
    def failure(self) -> WriteError | None:
        for file in self._files:
            if file.failure:
                return file.failure
        return None

    def mark(self, marker: Marker) -> None:
        if failure := self.failure:
            raise failure
        self._markers.append(json_line(marker))

    def span(self, span: ReadableSpan) -> None:
        """Raises WriteError."""
        if self._copy:
            self._copy.on_end(span)
        if self._exporter.export([span]) is SpanExportResult.FAILURE:
            raise self._exporter.failure or WriteError(f"{self._spans.path}: cannot be written.")

    def output(self, output: Output) -> None:
        if self._outputs:
            self._outputs.append(json_line(output))

    def labels(self, labels: list[Label]) -> None:
        if labels:
            self._labels.append(b"".join(map(json_line, labels)))

    def close(self, closing: Closing) -> None:
        """Raises WriteError if any line could not be written. The segment then stays unclosed."""
        if os.getpid() != self._pid:  # A forked process leaves the segment to its parent.
            return
        self._stack.close()
        if failure := self.failure:
            raise WriteError(
                f"{failure} No call was started after that, and what was recorded is intact."
            )
        *earlier, last = self.manifest.segments
        last = replace(last, closing=replace(closing, spans=self._spans.lines))
        self.manifest = replace(self.manifest, segments=(*earlier, last))
        save_manifest(self.folder, self.manifest)
        self.pricing.freeze()

    def _open(self, path: Path, stack: ExitStack, *, private: bool = False) -> LineFile:
        self._files.append(file := LineFile(path, private=private, recovers=self.recovers))
        stack.callback(file.close)
        return file

    def _start_copy(self, destination: Destination, stack: ExitStack) -> "OtlpCopy":
        from runoff_exporters.otlp import OtlpCopy

        copy = OtlpCopy(destination)
        stack.callback(lambda: setattr(self, "delivery", copy.close(_COPY_GRACE_S)))
        return copy

    def _start_syncing(self, stack: ExitStack) -> None:
        def sync() -> None:
            while not closing.wait(_SYNC_EVERY_S):
                self._sync()

        closing = threading.Event()
        thread = threading.Thread(target=sync, name="runoff-fsync", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(closing.set)

    def _sync(self) -> None:
        for file in self._files:
            file.sync()


def save_manifest(folder: Path, manifest: Manifest) -> None:
    write_atomically(folder / run_folder.MANIFEST, msgspec.json.format(json_line(manifest)) + b"\n")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder and be its only writer. The lock dies with the process."""
    lock = filelock.FileLock(folder / run_folder.LOCK, blocking=False, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"{folder}: is being written by another run. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be a run folder: {cause(error)}.") from None
    try:
        yield
    finally:
        lock.release()
