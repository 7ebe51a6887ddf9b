"""The private files from which a folder's tasks are found."""

from pathlib import Path

import msgspec

from runoff_traces.base.documents import check_version, decode
from runoff_traces.base.files import read_bytes
from runoff_traces.format import run_folder
from runoff_traces.format.exchanges import Exchange
from runoff_traces.format.outputs import whole_lines
from runoff_traces.format.vocabulary import FORMAT_VERSION
from runoff_traces.tables.mapping import KnownTask


class Matching(msgspec.Struct, frozen=True, kw_only=True):
    """A service's `matching.json`: what `runoff grade` was told, which also fits later requests."""

    format_version: int = FORMAT_VERSION
    tasks: tuple[KnownTask, ...] = ()  # Without their references.
    verifier_models: tuple[str, ...] = ()


def read_matching(service: Path) -> Matching:
    path = service / run_folder.MATCHING
    if not path.exists():
        return Matching()
    content = read_bytes(path)
    check_version(content, FORMAT_VERSION, path)
    return decode(content, Matching, path)


def read_exchanges(folder: Path) -> list[Exchange]:
    """Every request that `runoff record` kept in a folder, but for a line that a crash tore."""
    files = run_folder.request_files(folder)
    return [exchange for path in files for exchange in whole_lines(path, Exchange)]
