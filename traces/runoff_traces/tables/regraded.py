"""`answers.jsonl`: the answers and keys that `runoff grade` made again from a run's outputs.

Its first line says how they were made, and each other line is one candidate. They take the place
of those on the spans, which never change.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import msgspec
import polars as pl

from runoff_traces.base.documents import check_version, decode, decode_lines
from runoff_traces.base.errors import counted
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding, blocking
from runoff_traces.format import run_folder
from runoff_traces.format.run_folder import Manifest
from runoff_traces.format.vocabulary import FORMAT_VERSION, Outcome
from runoff_traces.tables.schema import IDS, Recording


class Heading(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    extract: str | None = None  # The names of the built-in ones, where those were used.
    grade: str | None = None
    label_set: list[str] | None = None
    json_field: str | None = None
    extracted_by_code: bool = False  # An eval file's extract() found the answers.

    @property
    def method(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in run_folder.METHOD_KEYS}

    @property
    def has_new_answers(self) -> bool:
        """If not, the run's own answers were only given new keys."""
        return bool(self.extract) or self.extracted_by_code


class SavedAnswer(msgspec.Struct, frozen=True, gc=False):
    task_id: str
    candidate_id: str
    answer: str | None  # As a span would show it: redacted and cut short, or withheld.
    answer_key: str | None  # The hash of its key. None has no vote.


_NEWER: Final = pl.Schema(
    {
        "folder": pl.UInt32(),
        "has_new_answer": pl.Boolean(),
        **dict.fromkeys(SavedAnswer.__struct_fields__, pl.String()),
    }
)


def read_answers(folder: Path) -> tuple[Heading, list[SavedAnswer]] | None:
    """None if the run's answers were never made again. Raises InputError for a damaged file."""
    path = folder / run_folder.ANSWERS
    if not path.exists():
        return None
    first, _, rest = read_bytes(path).partition(b"\n")
    check_version(first, FORMAT_VERSION, path)
    return decode(first, Heading, path), list(decode_lines(rest, SavedAnswer, path, 2))


def with_regraded_answers(
    recording: Recording, folders: Sequence[Path], written: pl.DataFrame | None = None
) -> Recording:
    """The recording with the newest answers that its run's folder, or its service's parts, have.

    For a service, `written` has a row for each task: the position of its part in `folders` as
    `folder`, and its `task_id` there.
    """
    saved = {at: found for at, folder in enumerate(folders) if (found := read_answers(folder))}
    if not saved:
        return recording
    if written is None:
        written = recording.tasks.select("task_id", folder=pl.lit(0, pl.UInt32))
    key = ["folder", *IDS]
    newer = pl.DataFrame(
        [
            (at, heading.has_new_answers, *msgspec.structs.astuple(answer))
            for at, (heading, answers) in saved.items()
            for answer in answers
        ],
        schema=_NEWER,
        orient="row",
    ).unique(key, keep="last")
    candidates = recording.candidates
    asked = written[candidates["task"]].with_columns(candidates["candidate_id"])
    newer = asked.join(newer, key, "left", maintain_order="left")
    is_regraded = newer["has_new_answer"].is_not_null()
    succeeded = candidates["outcome"] == Outcome.SUCCESS.value
    later = asked.filter(succeeded & ~is_regraded & asked["folder"].is_in(list(saved)))
    stale = [
        _out_of_date(folders[own["folder"][0]], own["task_id"])
        for own in later.partition_by("folder")
    ]
    candidates = candidates.with_columns(
        answer=pl.when(newer["has_new_answer"]).then(newer["answer"]).otherwise("answer"),
        answer_key=pl.when(is_regraded).then(newer["answer_key"]).otherwise("answer_key"),
    )
    heading, _ = saved[max(saved)]
    origin = replace(
        recording.origin,
        findings=(*recording.origin.findings, *stale),
        manifests=tuple(_made_as(heading, manifest) for manifest in recording.origin.manifests),
    )
    return replace(recording, candidates=candidates, origin=origin)


def _out_of_date(folder: Path, task_ids: pl.Series) -> Finding:
    return blocking(
        "answers_out_of_date",
        f"{folder} gained {counted(len(task_ids), 'candidate')} after it was last graded, "
        "so its answers were not all found in the same way.",
        len(task_ids),
        task_ids.unique(maintain_order=True),
        fix=f"Run `runoff grade {folder}` again.",
    )


def _made_as(heading: Heading, manifest: Manifest) -> Manifest:
    """A policy that is decided from these answers has to find its own in the same way."""
    provenance = manifest.plan.provenance | heading.method
    plan = msgspec.structs.replace(manifest.plan, provenance=provenance)
    return msgspec.structs.replace(manifest, plan=plan)
