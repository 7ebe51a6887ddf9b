"""`structure.json`: which task, candidate and step each request was found to belong to.

It holds no prompt and no reply, so it may be shared with the spans.
"""

from pathlib import Path

import msgspec

from runoff_traces.base.documents import check_version, decode
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding
from runoff_traces.format import run_folder
from runoff_traces.format.vocabulary import FORMAT_VERSION, FinishReason


class Turn(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One request of a candidate or of a verification."""

    request: str
    attempt: int = 1


class FoundVerification(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    verifier: str
    turns: tuple[Turn, ...]
    score: float | None = None


class FoundCandidate(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    turns: tuple[Turn, ...]
    arm: str | None = None
    is_further_choice: bool = False  # An earlier candidate paid for its first turn.
    finish_reason: FinishReason | None = None
    verifications: tuple[FoundVerification, ...] = ()


class FoundTask(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    candidates: tuple[FoundCandidate, ...]
    split: str | None = None
    group: str | None = None


class Structure(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    tasks: tuple[FoundTask, ...]
    findings: tuple[Finding, ...]  # The first says what was found.
    # How it was found, which the next grading repeats. The task file is a path from the folder.
    task_file: str | None = None
    task_columns: dict[str, str] = {}
    had_references: bool = False
    verifier_models: tuple[str, ...] = ()

    @property
    def has_pools(self) -> bool:
        return any(len(task.candidates) > 1 for task in self.tasks)


def read_structure(folder: Path) -> Structure | None:
    """None if the run has none. Raises InputError for a damaged file."""
    path = folder / run_folder.STRUCTURE
    if not path.exists():
        return None
    content = read_bytes(path)
    check_version(content, FORMAT_VERSION, path)
    return decode(content, Structure, path)
