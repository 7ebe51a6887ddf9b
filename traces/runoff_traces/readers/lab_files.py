"""The reader of the lab's `traces.json`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

from runoff_traces.format import run_folder
from runoff_traces.readers import lab
from runoff_traces.readers.reader import FileHead, Reader
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part
from runoff_traces.tables.schema import Recording

NAME: Final = "the lab's traces"


def _claims(file: FileHead) -> bool:
    if b'"eval_set_id"' in file.start:
        return False
    is_usual = file.start.lstrip(b"{ \t\r\n").startswith(b'"kind"') and b'"tasks"' in file.start
    if is_usual and b'"task_id"' not in file.start:  # This spares parsing a large file twice.
        return True
    return file.opens_with("tasks") or file.is_document_with("tasks")


def _read(paths: Sequence[Path], names: Names) -> Iterator[Recording]:
    for path in paths:
        recording = lab.read_lab(path)
        part = Part(name=str(path), format=NAME, files=(path,), names=names)
        yield replace(recording, origin=replace(recording.origin, parts=(part,)))


def _files_in(folder: Path) -> list[Path]:
    traces = folder / lab.TRACES
    return [traces] if traces.is_file() and _claims(FileHead(traces)) else []


def _beside(path: Path) -> list[Path]:
    return [path.with_name(lab.LABELS), path.with_name(run_folder.POLICIES)]


READER: Final = Reader(name=NAME, claims=_claims, read=_read, beside=_beside, files_in=_files_in)
