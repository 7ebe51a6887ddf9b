"""Delete a service's old parts, and nothing that cannot be proved to be the service's own."""

import datetime
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Final

from runoff_harness.recording.writer import locked
from runoff_traces.base.errors import InputError
from runoff_traces.format import run_folder, service_folder

_PART_NAME: Final = re.compile(r"\d{8}T\d{6}\.\d{6}Z-\d+")
_FIXED_NAMES: Final = (
    run_folder.OUTPUTS,
    run_folder.ANSWERS,
    run_folder.LABELS,
    run_folder.PRICES,
    service_folder.LOST,
    run_folder.LOCK,
)


def new_part_name() -> str:
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%fZ}-{os.getpid()}"


def delete_old_parts(folder: Path, before: float) -> None:
    """Delete the parts that no process is writing, and whose last line is from before a time.

    A part has the service's id and the name that the service gave it. So one that somebody
    renamed, copied or linked here stays, and so does any file that they put inside a part.
    """
    with suppress(OSError, InputError):  # The folder is gone or damaged, so nothing is proved.
        for part in service_folder.parts(folder):
            if _PART_NAME.fullmatch(part.name) and not part.is_symlink():
                with suppress(OSError, InputError):  # It is open, or another process was quicker.
                    _delete_if_old(part, before)


def _delete_if_old(part: Path, before: float) -> None:
    files = [part / name for name in _FIXED_NAMES]
    for segment in run_folder.read_manifest(part).segments:
        files.append(run_folder.span_file(part, segment.number))
        files.append(run_folder.marker_file(part, segment.number))
    lines = [file for file in files if file.suffix == ".jsonl" and file.exists()]
    if any(file.stat().st_mtime >= before for file in lines):
        return
    with locked(part):
        (part / run_folder.MANIFEST).unlink(missing_ok=True)  # Readers now skip it.
    for file in files:
        file.unlink(missing_ok=True)
    part.rmdir()
