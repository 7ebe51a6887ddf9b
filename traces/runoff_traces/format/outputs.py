"""`outputs.jsonl`: full outputs, inputs and error messages, which never leave the run folder."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from runoff_traces.base.documents import decode_lines
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import line_blocks
from runoff_traces.format import run_folder
from runoff_traces.format.vocabulary import FinishReason, Role

T = TypeVar("T")


class Question(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    input: Any = None
    metadata: dict[str, Any] = {}


class Output(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What one attempt gave. It is written just before the attempt's span.

    A verification has a line only if it failed, or gave a reason or a prompt.
    """

    task_id: str
    candidate_id: str
    span_id: str
    output: Any = None
    answer: str | None = None
    error: str | None = None
    role: Role = Role.GENERATION
    question: Question | None = None  # On the first line of each task.
    key: str | None = None  # What votes, where that is not the answer itself.
    arm: str | None = None
    finish_reason: FinishReason | None = None
    verifier: str | None = None
    reason: str | None = None
    prompt: Any = None  # Left out where it repeats the last one of the same `asker`.

    @property
    def asker(self) -> tuple[str, Role, str | None, str | None]:
        """What the attempts that usually share a prompt have in common."""
        return self.task_id, self.role, self.arm, self.verifier


def saved_outputs(folder: Path) -> Iterator[Output]:
    """Every line, in order. Raises InputError if the run kept no outputs."""
    return whole_lines(require_outputs(folder), Output)


def require_outputs(folder: Path) -> Path:
    if not (path := folder / run_folder.OUTPUTS).exists():
        raise InputError(
            f"{path}: no such file. A run recorded with `outputs=False` cannot be resumed, "
            "graded or rescored."
        )
    return path


def read_outputs(folder: Path) -> dict[tuple[str, str], Output]:
    """Each candidate's last attempt at a generation, by task id and candidate id."""
    generations = (line for line in saved_outputs(folder) if line.role is Role.GENERATION)
    return {(line.task_id, line.candidate_id): line for line in with_prompts(generations)}


def with_prompts(lines: Iterable[Output]) -> Iterator[Output]:
    """The lines, with the prompts put back that were left out as repeats."""
    latest: dict[object, Any] = {}
    for line in lines:
        if line.prompt is not None:
            latest[line.asker] = line.prompt
        elif line.asker in latest:
            line = msgspec.structs.replace(line, prompt=latest[line.asker])
        yield line


def whole_lines(path: Path, shape: type[T]) -> Iterator[T]:
    """The lines of a file that may not exist, without a last one that a crash tore."""
    for number, block in line_blocks(path) if path.exists() else ():
        try:
            yield from decode_lines(block, shape, path, number, strict=False)
        except InputError:
            if block.endswith(b"\n"):
                raise
