"""What the folder of a service's recording holds.

`service.json` gives the recording's id. Each sub-folder is a *part*: an ordinary run folder with
one segment, which one process wrote between two rotations. A task stays in the part where it
began. A part whose lock is held is still being written.
"""

from pathlib import Path
from typing import Final

import msgspec

from runoff_traces.base.documents import check_version, decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import read_bytes
from runoff_traces.format import run_folder

MANIFEST: Final = "service.json"
LOST: Final = "lost.json"
FORMAT_VERSION: Final = 2


class Service(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `service.json`."""

    format_version: int = FORMAT_VERSION
    run_id: str


class Lost(msgspec.Struct, frozen=True, kw_only=True):
    """The content of a part's `lost.json`: what could not be written, as on a full disk."""

    format_version: int = FORMAT_VERSION
    lines: int = 0
    calls: int = 0  # Attempts that have neither a start marker nor a span.


def is_service(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_service(folder: Path) -> Service:
    """Raises InputError if `service.json` is missing, malformed or from a later release."""
    path = folder / MANIFEST
    content = read_bytes(path)
    check_version(content, FORMAT_VERSION, path)
    return decode(content, Service, path)


def parts(folder: Path) -> list[Path]:
    """The parts, oldest first. One that is being created or deleted has no `run.json`.

    Another run that lies in the folder is no part. A damaged one is listed, so that its reader
    says what is wrong.
    """
    run_id = read_service(folder).run_id
    runs = sorted(path.parent for path in folder.glob(f"*/{run_folder.MANIFEST}"))
    return [run for run in runs if _run_id(run) in (run_id, None)]


def _run_id(run: Path) -> str | None:
    try:
        return run_folder.read_manifest(run).run_id
    except InputError:
        return None


def read_lost(part: Path) -> Lost:
    """Raises InputError if `lost.json` is malformed. An ordinary run folder has lost nothing."""
    path = part / LOST
    if not path.exists():
        return Lost()
    return decode(read_bytes(path), Lost, path)
