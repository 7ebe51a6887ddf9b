"""Give a run the tasks that are found in its traffic, where nothing else names any."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.format import run_folder
from runoff_traces.format.outputs import Output, saved_outputs, with_prompts
from runoff_traces.format.structure import Structure, read_structure
from runoff_traces.format.vocabulary import Role
from runoff_traces.readers.formats import Format
from runoff_traces.spans.exchanges import Traffic, in_service, in_spans
from runoff_traces.spans.folders import Folder
from runoff_traces.tables.content import output_folders
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import Recording
from runoff_traces.traffic.arranging import arranged
from runoff_traces.traffic.conventions import holds_messages
from runoff_traces.traffic.finding import Found, find_tasks, models_meant
from runoff_traces.traffic.stored import Matching, read_matching


class Arranged(NamedTuple):
    recording: Recording
    texts: Iterator[Output] | None = None  # Under the found ids, if no file has them so.


def arrange_spans(recording: Recording, files: Mapping[Path, Format], names: Names) -> Arranged:
    """Other tools' traces. A mapping, or Runoff's own attributes, come first."""
    is_named = "task_id" in names.theirs or not recording.candidates.is_empty()
    if is_named or not any(map(holds_messages, recording.origin.attributes)):
        return Arranged(recording)
    traffic = in_spans(recording, files)
    matching = Matching(tasks=names.tasks, verifier_models=names.verifier_models)
    found = _find(recording, traffic, matching)
    # Traces in which nothing was asked twice are no eval, and each stays a task of its own.
    if not (names.tasks or found.structure.has_pools):
        return Arranged(recording)
    return Arranged(_arranged(recording, found.structure, traffic.requests), iter(found.outputs))


def arrange_folder(recording: Recording, folder: Folder, names: Names) -> Arranged:
    if folder.is_service:
        return _of_service(recording, folder.path, names)
    if folder.manifest.kind != run_folder.CAPTURED or recording.calls.is_empty():
        return Arranged(recording)
    if (structure := read_structure(folder.path)) is None:
        why = f"{folder.path}: its tasks have not been found yet. Run `runoff grade {folder.path}`."
        return Arranged(replace(recording, origin=replace(recording.origin, not_replayable=why)))
    requests = pl.Series([f"{span:016x}" for span in recording.calls["span"]], dtype=pl.String)
    return Arranged(_arranged(recording, structure, requests))


def _of_service(recording: Recording, folder: Path, names: Names) -> Arranged:
    traffic = in_service(recording, folder)
    if not traffic.exchanges:
        return Arranged(recording)
    # The parts that are left of a service may hold no verifications, or nothing else.
    stored, models = read_matching(folder), {one.model for one in traffic.exchanges if one.model}
    still_used = tuple(
        n for n in stored.verifier_models if set() < models_meant(n, models) < models
    )
    matching = Matching(
        tasks=names.tasks or stored.tasks, verifier_models=names.verifier_models or still_used
    )
    found = _find(recording, traffic, matching)
    served = [exchange.id for exchange in traffic.exchanges]
    served_tasks = {request.partition("/")[0] for request in served}
    if not matching.tasks and len(found.structure.tasks) == len(served_tasks):
        return Arranged(recording)
    recording = _arranged(recording, found.structure, traffic.requests, served)
    return Arranged(recording, _served_texts(folder, found))


def _served_texts(folder: Path, found: Found) -> Iterator[Output]:
    ids = {
        candidate.turns[-1].request: {"task_id": task.id, "candidate_id": candidate.id}
        for task in found.structure.tasks
        for candidate in task.candidates
    }
    for part in output_folders(folder):
        for line in with_prompts(saved_outputs(part)):
            yield msgspec.structs.replace(
                line, **ids.get(f"{line.task_id}/{line.candidate_id}", {})
            )
    yield from (line for line in found.outputs if line.role is Role.VERIFICATION)


def _find(recording: Recording, traffic: Traffic, matching: Matching) -> Found:
    try:
        return find_tasks(traffic.exchanges, matching.tasks, matching.verifier_models)
    except InputError as error:
        raise InputError(f"{recording.origin.name}: {error}") from None


def _arranged(
    recording: Recording, structure: Structure, requests: pl.Series, served: Sequence[str] = ()
) -> Recording:
    recording = arranged(recording, structure, requests, served)
    why = None
    if recording.candidates.is_empty():
        why = f"{recording.origin.name}: {' '.join(map(str, structure.findings))}"
    return replace(recording, origin=replace(recording.origin, not_replayable=why))
