"""Which files a source stands for, and what format each one is in."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Final

from runoff_traces.base.errors import InputError
from runoff_traces.format import run_folder, service_folder
from runoff_traces.readers import lab_files, mistaken_files, table_files
from runoff_traces.readers.inspect import log as inspect_log
from runoff_traces.readers.reader import FileHead, Reader
from runoff_traces.readers.span_files import phoenix
from runoff_traces.readers.tools import (
    batches,
    evalplus,
    harbor,
    human_eval,
    live_code_bench,
    lm_eval,
    nemo_skills,
    promptfoo,
    search_and_learn,
)
from runoff_traces.tables.mapping import Names

# The first that claims a file reads it. The last claims every file.
READERS: Final = (
    lab_files.READER,
    harbor.READER,
    evalplus.READER,
    inspect_log.READER,
    lm_eval.READER,
    nemo_skills.READER,
    search_and_learn.READER,
    human_eval.READER,
    live_code_bench.READER,
    promptfoo.READER,
    batches.OPENAI,
    batches.ANTHROPIC,
    table_files.READER,
)

MAX_FOLDER_DEPTH: Final = 8
_NO_NAMES: Final = Names()
_SUFFIXES: Final = (".json", ".jsonl", ".ndjson", ".eval", ".csv", ".tsv", ".parquet")
_NEVER_SOURCES: Final = re.compile(r"(.*labels|(.*\.)?(prices|policy|policies|tasks|logs))\.")
_RESULTS: Final = re.compile(r"(.*\.)?results\.")
_OTLP_KEYS: Final = ("resourceSpans", "resource_spans", "resourceLogs", "resourceMetrics")
_OTLP_WRAPPERS: Final = ("batches", "result", "error")  # Tempo's export, and Jaeger's v3 reply.


class Format(Enum):
    """Spans have no Reader, because the spans of one run may be in any number of files."""

    RUN_FOLDER = auto()
    OTLP = auto()
    JAEGER = auto()
    PHOENIX = auto()


Kind = Format | Reader


def expand(path: Path, names: Names = _NO_NAMES, depth: int = 0) -> Iterator[tuple[Path, Kind]]:
    """A file or run folder itself, or else the sources in a folder, in name order.

    Raises InputError for a path that is missing or holds no source.
    """
    if not path.is_dir():
        yield path, recognise(path, names)
    elif (path / run_folder.MANIFEST).exists() or service_folder.is_service(path):
        yield path, Format.RUN_FOLDER
    elif own := [(file, reader) for reader in READERS for file in reader.files_in(path)]:
        yield from own
    elif depth == MAX_FOLDER_DEPTH:
        raise InputError(f"{path}: is nested past the limit of {MAX_FOLDER_DEPTH} folders.")
    else:
        found = list(_in_folder(path, names, depth))
        if not found and not depth:
            mapped = " with the ids that `map` names" if "candidate_id" in names.theirs else ""
            raise InputError(
                f"{path}: holds no run, traces, tool's results or candidate table{mapped}."
            )
        yield from found


def recognise(path: Path, names: Names = _NO_NAMES) -> Kind:
    """Tell a file's format from its content."""
    file = FileHead(path)
    if not file.start.strip():
        raise InputError(f"{path}: is empty.")
    if spans := _opening_of_spans(file):
        return spans
    reader = next(reader for reader in READERS if reader.claims(file))
    mapped_key = names.theirs.get("task_id", "").partition(".")[0]
    if mapped_key and file.has(mapped_key) and reader in (lab_files.READER, table_files.READER):
        return table_files.READER  # Whatever other keys it has, such as "tasks" or "result".
    if reader is table_files.READER:
        return _spans_in_another_order(file) or reader
    return reader


def _opening_of_spans(file: FileHead) -> Format | None:
    """Span files are large, so their usual opening is tried before anything is parsed."""
    if file.opens_with(*_OTLP_KEYS):
        return Format.OTLP
    if file.opens_with(*_OTLP_WRAPPERS) and b'"custom_id"' not in file.start:
        is_wrapped = re.search(rb'"(resource_?[sS]pans|resource|httpCode)"', file.start)
        return Format.OTLP if is_wrapped else None
    if re.match(rb'\s*\[?\s*\{\s*"traceID"', file.start):
        return Format.JAEGER
    if file.opens_with("data", "spans") and b'"traceID"' in file.start:
        return Format.JAEGER
    return Format.PHOENIX if phoenix.claims(file) else None


def _spans_in_another_order(file: FileHead) -> Format | None:
    if any(file.is_document_with(key) for key in _OTLP_KEYS + _OTLP_WRAPPERS):
        return Format.OTLP
    if file.is_document_with("data") or file.is_document_with("spans"):
        return None if mistaken_files.SPAN_DUMP.search(file.start) else Format.JAEGER
    return None


def _in_folder(folder: Path, names: Names, depth: int) -> Iterator[tuple[Path, Kind]]:
    """Files that a tool writes beside its results are passed over, whatever state they are in."""
    children = [child for child in sorted(folder.iterdir()) if not child.name.startswith(".")]
    folders = {child for child in children if child.is_dir()}
    files = [child for child in children if child not in folders and _may_be_source(child)]
    kinds: dict[Path, Kind] = {}
    for file in files:
        with suppress(InputError):
            kinds[file] = recognise(file, names)
    patterns = {
        kind.companions(file.name)
        for file, kind in kinds.items()
        if isinstance(kind, Reader) and kind.companions
    }
    companions = re.compile("|".join(patterns))
    for child in sorted([*folders, *files]):
        if child in folders:
            yield from expand(child, names, depth + 1)
        elif not companions.fullmatch(child.name) and _is_wanted(child, kinds.get(child), names):
            yield child, kinds.get(child) or recognise(child, names)


def _may_be_source(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    return name.endswith(_SUFFIXES) and not _NEVER_SOURCES.match(name)


def _is_wanted(path: Path, kind: Kind | None, names: Names) -> bool:
    """A folder may hold summaries of its results, and settings and logs beside each trial."""
    if kind is table_files.READER and "candidate_id" in names.theirs:
        return table_files.names_candidates(path, names)
    if not _RESULTS.match(path.name.lower()):
        return True
    if kind is table_files.READER:
        return table_files.lists_results(path, names)
    return isinstance(kind, Reader) and kind is not lab_files.READER
