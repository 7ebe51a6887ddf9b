"""New answers, keys and labels for a recorded run or a service, in files beside its spans."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from runoff_exporters.line_file import as_text, json_line
from runoff_harness.answers.method import NO_GRADE, choose_method
from runoff_harness.calling.candidates import Candidate
from runoff_harness.grading import references
from runoff_harness.grading.regrader import Grading, GradingSetup, Regrader
from runoff_harness.grading.saved_run import SavedRun
from runoff_harness.recording.writer import locked
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.files import write_atomically
from runoff_traces.base.findings import Finding, note
from runoff_traces.format import run_folder
from runoff_traces.format.run_folder import read_manifest
from runoff_traces.sources import read_sources
from runoff_traces.tables.content import output_folders
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.regraded import Heading
from runoff_traces.traffic.stored import Matching, read_matching


async def grade_run(folder: Path, setup: GradingSetup, tasks: Tasks | None) -> Grading:
    """Raises InputError, and changes nothing, for other tasks or if no answer can be labelled."""
    tasks = tasks or _own_tasks(folder, setup)
    with locked(folder):
        run = SavedRun.read(folder)
        regrader = regrader_for([run], setup, tasks)
        await run.grade(regrader, references.by_id(tasks, run.questions, run.pools, folder))
        regrader.require_labels(folder)
        return saved([run], regrader, folder / run_folder.LABELS)


async def grade_service(
    folder: Path, setup: GradingSetup, tasks: Tasks | None, verifier_models: Sequence[str]
) -> Grading:
    """Grade each closed part. Raises InputError, and changes nothing, if no request fits a task."""
    if tasks is None:
        raise InputError(f"{folder}: give `tasks`, with the inputs to match and their references.")
    known = references.known_tasks(tasks)
    matching = Matching(
        tasks=tuple(replace(task, references=()) for task in known),
        verifier_models=tuple(verifier_models) or read_matching(folder).verifier_models,
    )
    with ExitStack() as locks:
        runs, findings = _closed_parts(folder, locks)
        regrader = regrader_for(runs, setup, tasks, had_references=False)
        asked = [references.tasks_asked(run.questions, known) for run in runs]
        if not any(asked):
            raise InputError(
                f"{folder}: no request matches a task. A request must quote a task's whole input. "
                "`runoff show` prints what was asked."
            )
        by_id = {task.id: reference for task, reference in tasks}
        for run, own in zip(runs, asked, strict=True):
            await run.grade(regrader, {served: by_id[task_id] for served, task_id in own.items()})
        regrader.require_labels(folder)
        names = Names(tasks=matching.tasks, verifier_models=tuple(verifier_models))
        recording = read_sources([str(folder)], names, labels=None)
        findings += references.about_traffic(recording)
        findings += references.repeated_requests(asked, recording)
        write_atomically(folder / run_folder.MATCHING, json_line(matching), private=True)
        return saved(runs, regrader, folder, findings)


def saved(
    runs: Sequence[SavedRun], regrader: Regrader, path: Path, findings: Sequence[Finding] = ()
) -> Grading:
    """Save runs that have been graded."""
    backups = [run.save(regrader) for run in runs]
    return regrader.result(
        path,
        changed=sum(run.changed_labels for run in runs),
        changed_answers=sum(run.changed_answers for run in runs),
        backup=next(filter(None, backups), None),
        findings=findings,
    )


def _own_tasks(folder: Path, setup: GradingSetup) -> Tasks | None:
    """The task file that the run was made from, if it is still where it was."""
    for segment in reversed(read_manifest(folder).segments):
        if segment.task_file and (folder / segment.task_file).is_file():
            return Tasks(folder / segment.task_file, Names(segment.task_columns))
    if setup.method.grade == NO_GRADE:
        return None
    raise InputError(f"{folder}: a run keeps no references. Give its task file with `tasks`.")


def _closed_parts(folder: Path, locks: ExitStack) -> tuple[list[SavedRun], list[Finding]]:
    if not (kept := output_folders(folder)):
        raise InputError(
            f"{folder}: has no outputs to grade. Record them with `runoff serve --keep-outputs`."
        )
    closed, busy = [], []
    for part in kept:
        try:
            locks.enter_context(locked(part))
        except InputError:
            busy.append(part.name)
        else:
            closed.append(SavedRun.read(part))
    if not closed:
        raise InputError(
            f"{folder}: is still being written. Stop the server, or wait until it rotates."
        )
    said = f"Left out, as still being written: {counted(len(busy), 'part')} of the recording."
    return closed, [note("parts_left_out", said, len(busy), busy)] if busy else []


def regrader_for(
    runs: Sequence[SavedRun],
    setup: GradingSetup,
    tasks: Tasks | None,
    *,
    had_references: bool = True,
) -> Regrader:
    """Unless the user says otherwise, answers are found in the way that they last were."""
    made, folder = runs[-1].made, runs[-1].folder
    setup = replace(setup, quality_scale=setup.quality_scale or read_manifest(folder).quality_scale)
    frozen = _settled(made, setup, had_references)
    is_told = bool(setup.names_extractor or frozen.get("extract"))
    if made.extracted_by_code and not is_told:
        raise InputError(
            f"{folder}: its answers were last found by an eval file's extract(). "
            "Give that file again, or choose `extract`."
        )
    candidates = [candidate for run in runs for candidate in run.candidates]
    keeps_answers = not is_told and bool(setup.own_grade or any(map(_was_extracted, candidates)))
    if keeps_answers and setup.evaluation.generate:
        for candidate in candidates:
            if isinstance(candidate.output, str) and candidate.answer == candidate.output.strip():
                candidate.answer = candidate.output
    method = choose_method(setup.built_in, tasks.distinct_references() if tasks else (), frozen)
    return Regrader(setup, method, keeps_answers=keeps_answers)


def _settled(made: Heading, setup: GradingSetup, had_references: bool) -> dict[str, Any]:
    """The earlier choices that still hold. Whoever names an extractor gets its grader too."""
    if setup.names_extractor:
        return {}
    # Without references to choose by, an answer is the whole reply, which is seldom a number.
    if made.extract == "text" and (not had_references or setup.method.grade == "numeric"):
        return {}
    return made.method | {"grade": None if made.grade == NO_GRADE else made.grade}


def _was_extracted(candidate: Candidate) -> bool:
    """Whether the run's own code found this answer, so that it is not just the whole output."""
    if candidate.answer is None or candidate.output is None:
        return False
    return candidate.answer.strip() != as_text(candidate.output).strip()
