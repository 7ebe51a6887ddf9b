"""Where each part of a recording came from, so that its texts can be read when they are wanted."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runoff_traces.tables.mapping import Names


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """One run, log or table among those that were read together."""

    name: str  # What messages call it.
    format: str  # The name of its reader.
    files: tuple[Path, ...]
    names: Names
    sources: tuple[str, ...] = ()  # All that the user named, when this part was read.
    benchmark: str | None = None  # Its task ids mean something only within this benchmark.
    model_in_path: str | None = None  # It names an arm, where the records name no model.
    has_outputs: bool = False  # Or answers, which can be graded too.
    has_references: bool = False
    was_arranged: bool = False  # Its tasks were found in its traffic as it was read.
    # What was added to its ids, to keep them apart from those of the other parts.
    task_prefix: str = ""
    task_suffix: str = ""
    candidate_prefix: str = ""


def grading_advice(parts: Sequence[Part]) -> str | None:
    """The sentence that says how to make answers and labels, if these parts kept their outputs."""
    if not parts or not all(part.has_outputs for part in parts):
        return None
    first = parts[0]
    source, each = first.sources[0], ""
    if len(first.sources) > 1 and len(parts) == 1 and Path(first.name).is_dir():
        source = first.name
    elif len(first.sources) > 1:
        each = " Do the same for each other source."

    command = f"runoff grade {shlex.quote(source)}"
    if all(part.files[0].is_dir() for part in parts):  # A run keeps its labels in its own folder.
        return f"To make answers and labels from its outputs, run `{command}`.{each}"
    flags = [("map", f"{ours}={theirs}") for ours, theirs in first.names.theirs.items()]
    flags += [("verifier-role", role) for role in first.names.verifier_roles]
    if not all(part.has_references for part in parts):
        flags.append(("tasks", "TASKS.csv"))
    for flag, value in [*flags, ("output", "graded.csv")]:
        command += f" --{flag} {shlex.quote(value)}"
    return f"To make answers and labels from its outputs, run `{command}` and use graded.csv.{each}"
