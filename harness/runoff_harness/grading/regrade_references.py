"""Finding the reference of each recorded task in a task file: by its id, or by its input."""

from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from runoff_harness.resuming.history import check_same_input
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.findings import Finding, warning
from runoff_traces.format.outputs import Question


def by_id(
    tasks: Tasks | None, questions: Mapping[str, Question], recorded: Container[str], folder: Path
) -> dict[str, Any]:
    """Raises InputError if a task has another input than it was recorded with."""
    references = {}
    for task, reference in tasks or ():
        if reference is not None and task.id in recorded:
            if task.input is not None:
                check_same_input(task, questions.get(task.id), folder)
            references[task.id] = reference
    return references


def by_wording(tasks: Tasks | None) -> dict[str, Any]:
    """Raises InputError if two tasks ask the same and have different references."""
    references: dict[str, Any] = {}
    for task, reference in tasks or ():
        if task.input is None or reference is None:
            continue
        if references.setdefault(_wording(task.input), reference) != reference:
            raise InputError(f"Task {task.id} has an earlier task's input, but another reference.")
    return references


def matched(questions: Mapping[str, Question], by_input: Mapping[str, Any]) -> dict[str, Any]:
    """A server's tasks have random ids, so they are known by their messages or by the last one."""
    references: dict[str, Any] = {}
    for task_id, question in questions.items():
        for asked in (question.input, _last_user_message(question.input)):
            if (wording := _wording(asked)) in by_input:
                references.setdefault(task_id, by_input[wording])
    return references


def repeated_inputs(inputs: list[Any]) -> Iterator[Finding]:
    if repeats := len(inputs) - len(set(map(_wording, inputs))):
        yield warning(
            "repeated_requests",
            f"An earlier request was repeated by {counted(repeats, 'other')}. Each counts as a "
            "task of its own, so intervals are narrower than the questions justify.",
            repeats,
        )


def _wording(asked: Any) -> str:
    if isinstance(asked, str):
        return " ".join(asked.split())
    return msgspec.json.encode(asked, order="sorted", enc_hook=str).decode()


def _last_user_message(messages: Any) -> Any:
    for message in reversed(messages if isinstance(messages, list) else []):
        match message:
            case {"role": "user", "content": list(parts)}:
                return " ".join(str(p.get("text", "")) for p in parts if isinstance(p, dict))
            case {"role": "user", "content": content}:
                return content
    return None
