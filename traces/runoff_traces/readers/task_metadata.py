"""The metadata by which a run's tasks can be grouped.

It is read from the run's private file. Spans may leave the machine, so they do not carry it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import msgspec
import polars as pl

from runoff_traces.base.documents import UNDECODABLE
from runoff_traces.base.files import line_blocks
from runoff_traces.format import run_folder
from runoff_traces.readers.candidates import LONGEST_METADATA
from runoff_traces.tables.schema import Recording

_HAS_METADATA: Final = b'"metadata":{'


class _Question(msgspec.Struct, gc=False):
    metadata: dict[str, Any] = {}


class _Line(msgspec.Struct, gc=False):
    task_id: str
    question: _Question


def with_task_metadata(recording: Recording, folder: Path) -> Recording:
    """The recording, with the short values of each task's metadata that the folder has kept."""
    path = folder / run_folder.OUTPUTS
    found = {}
    for line in _lines_with_metadata(path) if path.exists() else ():
        short = {
            name: value
            for name, value in line.question.metadata.items()
            if isinstance(value, str | int | float) and len(str(value)) <= LONGEST_METADATA
        }
        if short:
            found[line.task_id] = msgspec.json.encode(short).decode()
    if not found:
        return recording
    saved = pl.col("task_id").replace_strict(found, default=None, return_dtype=pl.String)
    tasks = recording.tasks.with_columns(pl.coalesce("metadata", saved))
    return replace(recording, tasks=tasks)


def _lines_with_metadata(path: Path) -> Iterator[_Line]:
    """Only one line of each task has any, so the others are not parsed."""
    for _, block in line_blocks(path):
        for line in block.split(b"\n"):
            if _HAS_METADATA in line:
                # An output may have such a field too, and a crash may have torn the last line.
                with suppress(*UNDECODABLE):
                    yield msgspec.json.decode(line, type=_Line)
