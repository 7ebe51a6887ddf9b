"""Record code that makes its own calls."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Unpack

from runoff.options.calling import harness_options
from runoff.options.declare import File, with_options
from runoff.options.record import RecordOptions
from runoff.options.rotation import rotation_of
from runoff_harness.recording import wrapping
from runoff_harness.recording.wrapping import generation, label, pick, task, verification
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.handle import AttemptHandle

__all__ = ["Call", "Limits", "generation", "label", "pick", "record", "task", "verification"]

Call = AttemptHandle  # The type of the `call` that users' functions and blocks are given.


@with_options
def record(
    output_dir: File,
    *,
    service: bool = False,
    keep_outputs: bool = False,
    **options: Unpack[RecordOptions],
) -> AbstractContextManager[Path]:
    """Record the `runoff.task` blocks inside this one, from any thread or event loop.

    Args:
        output_dir: The run's folder, which must not hold a run already.
        service: Record an application that keeps running. The files rotate, the folder may be
            shared by several processes and used again, and a failed write fails no request.
        keep_outputs: In a service, store inputs, outputs and answers. By default it stores none.

    Raises:
        WriteError: The run's files could not be written.
        InputError: The folder holds a run already.
    """
    if service:
        checked = harness_options({**options, "outputs": keep_outputs and options["outputs"]})
        return wrapping.record_service(Path(output_dir), checked, rotation_of(options))
    return wrapping.record(Path(output_dir), harness_options(options))
