"""One process's turn at recording a run, closed however it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runoff_harness.recording.instrumentation import listening
from runoff_harness.recording.opening import Opening, next_manifest
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.writer import RunWriter, locked
from runoff_harness.redaction import Privacy
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.errors import InputError
from runoff_traces.base.log import Log
from runoff_traces.base.process import sigterm_as_interrupt
from runoff_traces.format.run_folder import PRICES
from runoff_traces.format.service_folder import is_service


@contextmanager
def recording(
    folder: Path, opening: Opening, privacy: Privacy, *, verbose: bool = False
) -> Iterator[tuple[Recorder, RunWriter]]:
    """Record one segment of a run, and close it however the block ends."""
    if is_service(folder):
        raise InputError(
            f"{folder}: holds a service's recording, which only a service can add to. "
            "Choose another folder."
        )
    with sigterm_as_interrupt(), locked(folder), listening(opening.listeners.tracer_provider):
        log = Log(verbose=verbose)
        manifest = next_manifest(folder, opening)
        pricing = Pricing(folder / PRICES, opening.prices, opening.base_urls)
        writer = RunWriter(folder, opening, manifest, pricing)
        recorder = Recorder(writer, privacy, log, synthetic=opening.kind is not None)
        error = None
        try:
            yield recorder, writer
        except BaseException as raised:
            error = raised
            raise
        finally:
            writer.close(recorder.close(error))
