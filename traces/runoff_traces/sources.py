"""The way in: from whatever a user names to one Recording."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Final, Self

import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.files import as_path, identity, is_filled, sha256
from runoff_traces.base.findings import note, warning
from runoff_traces.format import run_folder
from runoff_traces.format.outputs import Output
from runoff_traces.readers import lab, lab_files
from runoff_traces.readers.formats import READERS, Format, Kind, expand
from runoff_traces.readers.labels import read_labels
from runoff_traces.readers.reader import Reader
from runoff_traces.readers.task_metadata import with_task_metadata
from runoff_traces.spans.folders import Folder
from runoff_traces.spans.found import arrange_folder, arrange_spans
from runoff_traces.spans.runs import read_runs
from runoff_traces.tables.assembly import only_tasks, refuse
from runoff_traces.tables.cache import cached
from runoff_traces.tables.combine import combine, new_ids
from runoff_traces.tables.content import Content, content_of, output_folders, run_content
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part
from runoff_traces.tables.quality import on_scale
from runoff_traces.tables.regraded import with_regraded_answers
from runoff_traces.tables.schema import LABELS, Recording

RUN_FOLDER: Final = "run folder"
SPANS: Final = "spans"
_EVERY_RUN: Final = ""

_Run = tuple[Recording, Path | None]  # With the place where its labels would be.


def read_sources(
    sources: Sequence[str],
    names: Names,
    labels: Path | None,
    executor: Executor | None = None,
    since_ns: int | None = None,
) -> Recording:
    """Read sources as one. `FILE#RUN` picks one of the runs in a span file.

    `labels` takes the place of any that the sources have. With `since_ns`, only the tasks that
    began since that Unix time are kept. Raises InputError for bad input.
    """
    found = _Found.of(sources, names, since_ns)
    read = partial(_read, found, labels is None, executor)
    try:
        recording = cached(found.files(), (sources, names, labels is None), read)
    except (InputError, FileNotFoundError):
        if not any(folder.has_shrunk() for folder in found.folders):
            raise
        # A service deleted one of its old parts while it was being read.
        return read_sources(sources, names, labels, executor, since_ns)
    if labels:
        recording = with_labels(recording, labels, names)
    return recording if since_ns is None else begun_since(recording, since_ns)


def read_apart(
    sources: Sequence[str], names: Names, executor: Executor | None = None
) -> dict[str, Recording]:
    """Each run in the sources as it is alone, under what a user would pass to read it so."""
    return _each_run(_Found.of(sources, names, None), own_labels=True, executor=executor)


def read_content(recording: Recording, task_ids: Collection[str] | None = None) -> Content:
    """The inputs, references and outputs that a recording's sources kept, under its own ids.

    They are read from the files again, for all of its tasks or for those in `task_ids`.
    """
    ids = recording.tasks["task_id"]
    if task_ids is not None:
        ids = ids.filter(ids.is_in(pl.Series(list(task_ids), dtype=pl.String).implode()))
    contents = []
    for part in recording.origin.parts:
        own = ids.filter(
            ids.str.starts_with(part.task_prefix) & ids.str.ends_with(part.task_suffix)
        )
        if not own.is_empty():
            own = own.str.strip_prefix(part.task_prefix).str.strip_suffix(part.task_suffix)
            contents.append(_content(part, own).renamed(*new_ids(part)))
    return Content.joined(contents).only(ids)


def begun_since(recording: Recording, since_ns: int) -> Recording:
    """Only the tasks that began at or after a Unix time. Raises InputError if there are none."""
    name, starts = recording.origin.name, recording.tasks["start_unix_ns"]
    when = f"{datetime.fromtimestamp(since_ns // 10**9, UTC):%Y-%m-%d %H:%M:%S} UTC"
    is_recent = starts >= since_ns
    if not starts.count():
        raise InputError(f"{name}: does not say when its tasks began, which `since` needs.")
    if not is_recent.any():
        raise InputError(f"{name}: has no task that began since {when}. Give `since` more time.")
    kept = int(is_recent.sum())
    findings = [note("since", f"This covers {counted(kept, 'task')}, begun since {when}.", kept)]
    if undated := starts.null_count():
        said = f"Left out because their dates are not known: {counted(undated, 'task')}."
        findings.append(warning("undated_tasks", said, undated))
    origin = replace(recording.origin, findings=(*recording.origin.findings, *findings))
    return replace(only_tasks(recording, is_recent), origin=origin)


def with_labels(recording: Recording, path: Path, names: Names) -> Recording:
    """The recording with these labels in place of its own.

    Raises InputError if a label says which answer it is for, and the candidate has another.
    """
    return on_scale(_labelled(recording, path, read_labels(path, names)), names.quality_scale, path)


def _labelled(recording: Recording, path: Path, labels: pl.DataFrame) -> Recording:
    if "answer_key" in labels:
        refuse(
            path,
            labels.join(recording.candidates, on=["task_id", "candidate_id"], suffix="_now"),
            pl.col("answer_key") != pl.col("answer_key_now"),
            "the label of {task_id}/{candidate_id} was given to another answer than this run's",
        )
    hashes = {**recording.origin.input_sha256, "labels": sha256(path)}
    origin = replace(recording.origin, input_sha256=hashes, label_files=(path,))
    return replace(recording, labels=labels.select(list(LABELS)), origin=origin)


def split_run(source: str) -> tuple[Path, str | None]:
    """The path in a source, and the run that follows its `#`."""
    path, _, run = source.rpartition("#")
    if path and not as_path(source).exists() and as_path(path).exists():
        return as_path(path), run
    return as_path(source), None


def files_of(source: str) -> list[Path]:
    """Every file that reading a source would open."""
    return [file for found in expand(split_run(source)[0]) for file in _files_read(*found)]


def _files_read(path: Path, kind: Kind) -> list[Path]:
    if kind is Format.RUN_FOLDER:
        return sorted(filter(run_folder.is_run_file, path.rglob("*")))
    beside = kind.beside(path) if isinstance(kind, Reader) else ()
    return [path, *(file for file in beside if file.exists())]


@dataclass(frozen=True, slots=True)
class _Found:
    """The files and run folders that some sources stand for, each of them once."""

    sources: tuple[str, ...]
    names: Names
    kinds: Mapping[Path, Kind]  # Of the files.
    folders: Sequence[Folder]
    chosen: Mapping[Path, Sequence[str]]  # The runs that were named after a file's #.

    @classmethod
    def of(cls, sources: Sequence[str], names: Names, since_ns: int | None) -> Self:
        if not sources:
            raise InputError("No source is given. Pass a run folder, traces, a log or a table.")
        kinds: dict[Path, Kind] = {}
        wanted: dict[Path, list[str]] = {}
        seen: dict[object, Path] = {}
        for source, run in map(split_run, sources):
            for found, kind in expand(source, names):
                path = seen.setdefault(identity(found), found)
                kinds[path] = kind
                wanted.setdefault(path, []).append(run or _EVERY_RUN)
        return cls(
            tuple(sources),
            names,
            {path: kind for path, kind in kinds.items() if kind is not Format.RUN_FOLDER},
            [Folder.open(p, since_ns) for p, kind in kinds.items() if kind is Format.RUN_FOLDER],
            {path: runs for path, runs in wanted.items() if _EVERY_RUN not in runs},
        )

    def files(self) -> list[Path]:
        files = [file for found in self.kinds.items() for file in _files_read(*found)]
        return files + [file for folder in self.folders for file in folder.files()]


def _read(found: _Found, own_labels: bool, executor: Executor | None) -> Recording:
    files = [*found.kinds, *(path for folder in found.folders for path in folder.span_files())]
    runs = _each_run(found, own_labels, executor)
    hashes = _hashes("traces", {path: sha256(path) for path in files})
    labelled = {path: sha256(path) for run in runs.values() for path in run.origin.label_files}
    recording = combine(listed(found.sources, 3), runs)
    origin = replace(
        recording.origin,
        input_sha256=hashes | _hashes("labels", labelled),
        label_files=tuple(labelled),
    )
    return replace(recording, origin=origin)


def _each_run(found: _Found, own_labels: bool, executor: Executor | None) -> dict[str, Recording]:
    runs = {}
    for recording, path in chain(_runs_in_spans(found, executor), _other_runs(found)):
        part = replace(recording.origin.parts[0], sources=found.sources)
        recording = _of_part(recording, part)
        if own_labels and path and is_filled(path):
            recording = _with_own_labels(recording, path, read_labels(path))
        if own_labels:
            recording = on_scale(recording, found.names.quality_scale, path or part.name)
        runs[part.name] = recording
    return runs


def _runs_in_spans(found: _Found, executor: Executor | None) -> Iterator[_Run]:
    names = found.names
    files = {path: kind for path, kind in found.kinds.items() if isinstance(kind, Format)}
    for path, wanted in found.chosen.items():
        runs = read_runs({path: files.pop(path)}, (), names, executor) if path in files else {}
        for run in wanted:
            if run not in runs:
                raise InputError(f"{path}: has no run {run}. Its runs: {listed(runs) or 'none'}.")
            yield _of_spans(runs[run], f"{path}#{run}", {path: Format(found.kinds[path])}, names)

    runs = read_runs(files, found.folders, names, executor) if files or found.folders else {}
    homes = {folder.run_id: folder for folder in found.folders}
    for run in dict.fromkeys([*homes, *runs]):  # Folders keep the order that they were given.
        if run in homes:
            yield _of_folder(runs[run], homes[run], names)
        else:
            yield _of_spans(runs[run], f"{listed(files, 1)}#{run}", files, names)


def _of_folder(recording: Recording, folder: Folder, names: Names) -> _Run:
    home = folder.path
    recording, texts = arrange_folder(recording, folder, names)
    part = Part(
        name=str(home),
        format=RUN_FOLDER,
        files=(home,),
        names=names,
        has_outputs=bool(output_folders(home)),
        was_arranged=texts is not None,
    )
    recording = with_task_metadata(with_regraded_answers(recording, [home]), home)
    return _of_part(recording, part), home / run_folder.LABELS


def _of_spans(recording: Recording, name: str, files: Mapping[Path, Format], names: Names) -> _Run:
    recording, texts = arrange_spans(recording, files, names)
    part = Part(name=name, format=SPANS, files=tuple(files), names=names)
    if texts is not None:
        part = replace(part, has_outputs=True, was_arranged=True)
    return _of_part(recording, part), None


def _other_runs(found: _Found) -> Iterator[_Run]:
    claimed: dict[Reader, list[Path]] = {}
    for path, kind in found.kinds.items():
        if isinstance(kind, Reader):
            claimed.setdefault(kind, []).append(path)
    for reader, paths in claimed.items():
        for recording in reader.read(paths, found.names):
            if reader is lab_files.READER and recording.labels is None:
                yield recording, recording.origin.parts[0].files[0].with_name(lab.LABELS)
            else:
                yield recording, None


def _of_part(recording: Recording, part: Part) -> Recording:
    return replace(recording, origin=replace(recording.origin, parts=(part,)))


def _content(part: Part, task_ids: pl.Series) -> Content:
    if part.was_arranged:
        return content_of(_arranged_texts(part), set(task_ids))
    if part.format == RUN_FOLDER:
        return run_content(part.files[0], set(task_ids))
    for reader in READERS:
        if reader.name == part.format:
            return reader.content(part)
    return Content.of()


def _arranged_texts(part: Part) -> Iterator[Output]:
    """A recording holds no texts, so the tasks are found again."""
    found = _Found.of([str(path) for path in part.files], part.names, None)
    files = {path: kind for path, kind in found.kinds.items() if isinstance(kind, Format)}
    for recording in read_runs(files, found.folders, part.names, None).values():
        if found.folders:
            yield from arrange_folder(recording, found.folders[0], part.names).texts or ()
        else:
            yield from arrange_spans(recording, files, part.names).texts or ()


def _with_own_labels(recording: Recording, path: Path, labels: pl.DataFrame) -> Recording:
    recording = _labelled(recording, path, labels)
    return lab.checked_against_labels(recording, path) if path.name == lab.LABELS else recording


def _hashes(purpose: str, digests: Mapping[Path, str]) -> dict[str, str]:
    """One file's hash. For several, the hash of their sorted hashes, and then each of them."""
    if len(digests) <= 1:
        return dict(zip([purpose], digests.values(), strict=False))
    joint = hashlib.sha256("".join(sorted(digests.values())).encode()).hexdigest()
    return {purpose: joint, **{str(path): digest for path, digest in digests.items()}}
