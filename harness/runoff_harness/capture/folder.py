"""The `run.json` of a recorded program. Each process that sends a request adds a segment to it."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import filelock
from msgspec.structs import replace

from runoff_harness.recording.writer import save_manifest
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.base.files import cause, line_blocks
from runoff_traces.format import run_folder
from runoff_traces.format.run_folder import Closing, Manifest, Segment, read_manifest

JOINING_LOCK: Final = ".joining"


def join(folder: Path) -> tuple[str, int]:
    """The run's id, and the number of a segment for this process. Raises WriteError."""
    with _manifest_of(folder) as manifest:
        number = manifest.segments[-1].number
        if run_folder.marker_file(folder, number).exists():
            number += 1
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            segment = Segment(number=number, purpose="run", started_at=now)
            save_manifest(folder, replace(manifest, segments=(*manifest.segments, segment)))
        run_folder.span_file(folder, number).touch()
        run_folder.marker_file(folder, number).touch()
    return manifest.run_id, number


def close(folder: Path, stopped_by: str | None) -> None:
    """Close each segment for its process, since pools end their workers without warning."""
    with _manifest_of(folder) as manifest:
        segments = []
        for segment in manifest.segments:
            spans = _whole_lines(run_folder.span_file(folder, segment.number))
            sent = _whole_lines(run_folder.marker_file(folder, segment.number))
            closing = Closing(ended="finished", spans=spans, attempts=sent, tasks=0)
            if stopped_by:
                closing = replace(closing, ended="interrupted", reason=stopped_by)
            segments.append(replace(segment, closing=closing))
        save_manifest(folder, replace(manifest, segments=tuple(segments)))


@contextmanager
def _manifest_of(folder: Path) -> Iterator[Manifest]:
    try:
        with filelock.FileLock(folder / JOINING_LOCK):
            yield read_manifest(folder)
    except OSError as error:
        raise WriteError(f"{folder}: cannot be written: {cause(error)}.") from None
    except InputError as error:
        raise WriteError(str(error)) from None


def _whole_lines(path: Path) -> int:
    return sum(block.count(b"\n") for _, block in line_blocks(path)) if path.exists() else 0
