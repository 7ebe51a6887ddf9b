"""Finding each recorded task in a task file: by its id, or by the input that it quotes."""

from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runoff_exporters.line_file import as_text
from runoff_harness.answers.graders import reference_texts
from runoff_harness.resuming.history import check_same_input
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, warning
from runoff_traces.format.exchanges import Message
from runoff_traces.format.messages import messages_of
from runoff_traces.format.outputs import Question
from runoff_traces.tables.mapping import KnownTask
from runoff_traces.tables.schema import Recording
from runoff_traces.traffic.prompts import TaskIndex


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


def known_tasks(tasks: Tasks | None) -> tuple[KnownTask, ...]:
    """Those that requests can be matched with, since they have an input."""
    return tuple(
        KnownTask(
            id=task.id,
            input=task.input,
            references=() if reference is None else tuple(reference_texts(reference)),
            split=task.split,
            group=task.group,
            metadata=dict(task.metadata),
        )
        for task, reference in tasks or ()
        if task.input is not None
    )


def tasks_asked(questions: Mapping[str, Question], known: Sequence[KnownTask]) -> dict[str, str]:
    """The id of the known task that each of a server's tasks quotes."""
    conversations = [
        messages_of(question.input, "user") or (Message("user", as_text(question.input)),)
        for question in questions.values()
    ]
    numbers = zip(questions, TaskIndex(known).quoted_in(conversations), strict=True)
    return {served: known[number].id for served, number in numbers if number is not None}


def about_traffic(recording: Recording) -> Sequence[Finding]:
    """What was found as a source was read. Empty unless its tasks were found in its traffic."""
    origin = recording.origin
    return origin.findings if any(part.was_arranged for part in origin.parts) else ()


def repeated_requests(
    asked: Sequence[Mapping[str, str]], recording: Recording
) -> Iterator[Finding]:
    """Requests that a policy answered are not joined into one task, as those of a pool are."""
    apart = set(recording.tasks["task_id"])
    ids = [task_id for own in asked for served, task_id in own.items() if served in apart]
    if repeats := len(ids) - len(set(ids)):
        yield warning(
            "repeated_requests",
            f"An earlier request was repeated by {counted(repeats, 'other')}. Each counts as a "
            "task of its own, so intervals are narrower than the questions justify.",
            repeats,
        )
