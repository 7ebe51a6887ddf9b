"""The tasks of a run, from a file or from memory, checked before anything is spent."""

import hashlib
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Final, TypeAlias

from runoff_exporters.line_file import json_line
from runoff_harness.spec.evaluation import Task
from runoff_harness.spec.repeats import Repeats
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Split
from runoff_traces.tables.mapping import Names

AnyTasks: TypeAlias = str | os.PathLike[str] | Iterable[Task | Mapping[str, Any]]

_COLUMNS: Final = ("id", "input", "reference", "split", "group")


class Tasks:
    """Yields each task with its reference answer, which is None where there is none.

    Raises InputError for a malformed or repeated task, or if there are none.
    """

    def __init__(self, source: AnyTasks, names: Names | None = None) -> None:
        self._rows: Iterable[Any]
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.names = names or Names()
        if isinstance(source, str | os.PathLike):
            from runoff_traces.readers.tasks import TaskFile

            self._rows = TaskFile(Path(source), names)
        else:
            self._rows = list(source) if isinstance(source, Iterator) else source
        self.count = self.references = 0
        self.repeated: dict[str, str] = {}  # By id: the first task with the same content.
        digest, repeats = hashlib.sha256(), Repeats()
        seen: set[str] = set()
        for task, reference in self:
            if task.id in seen:
                raise InputError(f"tasks: task {task.id} is repeated.")
            seen.add(task.id)
            digest.update(json_line((task, reference)))
            if first_id := repeats.note(task, reference):
                self.repeated[task.id] = first_id
            self.count += 1
            self.references += reference is not None
        if not self.count:
            raise InputError("tasks: there are none.")
        self.sha256 = digest.hexdigest()

    def __iter__(self) -> Iterator[tuple[Task, Any]]:
        return map(_parse, self._rows)

    def distinct_references(self) -> Iterator[Any]:
        """A reference for each question. Repeats of one would make its answer look like a class."""
        seen = set()
        for task, reference in self:
            question = hash(json_line((task.input, reference)))
            if task.input is None or question not in seen:
                seen.add(question)
                yield reference

    def begin_with(self, sha256: str, among: Container[str] | None = None) -> bool:
        """Whether the first tasks, or the first of those `among` some ids, have this hash."""
        digest = hashlib.sha256()
        for task, reference in self:
            if among is None or task.id in among:
                digest.update(json_line((task, reference)))
                if digest.hexdigest() == sha256:
                    return True
        return False


def checked_task(task: Task) -> Task:
    """Raises InputError for an id, a split or a group that could not be read back."""
    task_id = identifier(task.id, "A task's id")
    split = None if task.split is None else str(task.split).strip().lower()
    if split not in (None, Split.CALIBRATION, Split.TEST):
        raise InputError(f"task {task_id}: the split {split!r} must be calibration or test.")
    group = None if task.group is None else identifier(task.group, f"The group of task {task_id}")
    if (task_id, split, group) == (task.id, task.split, task.group):
        return task
    return replace(task, id=task_id, split=split, group=group)


def identifier(value: object, what: str) -> str:
    is_id = isinstance(value, str | Integral) and not isinstance(value, bool)
    if not is_id or not (text := str(value).strip()):
        raise InputError(f"{what} must be text or a whole number, and is {value!r:.60}.")
    return text


def _parse(row: Any) -> tuple[Task, Any]:
    if isinstance(row, Mapping):
        if missing := [name for name in _COLUMNS[:2] if name not in row]:
            raise InputError(f"tasks: a task with the keys {list(row)} has no {missing[0]}.")
        metadata = {name: value for name, value in row.items() if name not in _COLUMNS}
        task = Task(row["id"], row["input"], metadata, row.get("split"), row.get("group"))
        return checked_task(task), row.get("reference")
    if isinstance(row, Task):
        return checked_task(row), None
    if hasattr(row, "reference"):  # A row of a file, which its reader has checked.
        split = row.split and row.split.value
        return Task(row.id, row.input, row.metadata, split, row.group), row.reference
    raise InputError(
        f"tasks: each must be a runoff.Task or a dict with id and input, not {row!r:.60}."
    )
