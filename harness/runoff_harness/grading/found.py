"""Grading what `runoff record` kept: its tasks are found again, and then its answers."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from runoff_exporters.line_file import json_line
from runoff_harness.answers.reply_forms import suited_to_replies
from runoff_harness.calling.candidates import Candidate, Progress
from runoff_harness.grading.references import known_tasks
from runoff_harness.grading.regrade import regrader_for, saved
from runoff_harness.grading.regrader import Grading, GradingSetup
from runoff_harness.grading.saved_run import Pools, SavedRun
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import write_atomically
from runoff_traces.format import run_folder
from runoff_traces.format.exchanges import Exchange
from runoff_traces.format.outputs import Output
from runoff_traces.format.structure import Structure, read_structure
from runoff_traces.format.vocabulary import Role
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.regraded import Heading
from runoff_traces.traffic.finding import find_tasks


async def grade_found(
    folder: Path,
    exchanges: Sequence[Exchange],
    setup: GradingSetup,
    tasks: Tasks | None,
    verifier_models: Sequence[str],
    *,
    keeps_outputs: bool = True,
) -> Grading:
    """Without references, it makes answers and no labels. The caller has locked the folder.

    Raises InputError, and changes nothing, if no request fits a task or no answer can be labelled.
    """
    earlier = read_structure(folder)
    tasks = tasks or _earlier_tasks(folder, earlier)
    known = known_tasks(tasks)
    if earlier and not verifier_models:
        verifier_models = earlier.verifier_models
    try:
        found = find_tasks(exchanges, known, verifier_models)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    findings = found.structure.findings
    if not found.structure.tasks:
        raise InputError(f"{folder}: {' '.join(map(str, findings))}")

    run = SavedRun.of(folder, _pools(found.outputs), {})
    outputs = [candidate.output for candidate in run.candidates]
    if not (tasks and tasks.references):
        setup, notes = setup.without_references(outputs, run.made)
        findings += notes
    elif earlier and not earlier.had_references and run.made.extract == suited_to_replies(outputs):
        run.made = Heading()  # It was only a guess, and references are a better guide.
    regrader = regrader_for([run], setup, tasks)
    references = {task.id: reference for task, reference in tasks or ()}
    if references and references.keys().isdisjoint(run.pools):
        raise InputError(f"{folder}: `tasks` needs a column input, which the requests quote.")
    await run.grade(regrader, references)
    regrader.require_labels(folder)

    if keeps_outputs:
        write_atomically(folder / run_folder.OUTPUTS, map(json_line, found.outputs), private=True)
    structure = _with_task_file(found.structure, folder, tasks)
    write_atomically(folder / run_folder.STRUCTURE, json_line(structure))
    return saved([run], regrader, folder / run_folder.LABELS, findings)


def _earlier_tasks(folder: Path, earlier: Structure | None) -> Tasks | None:
    if earlier and earlier.task_file and (folder / earlier.task_file).is_file():
        return Tasks(folder / earlier.task_file, Names(earlier.task_columns))
    if earlier and (earlier.task_file or earlier.had_references):
        raise InputError(f"{folder}: a run keeps no references. Give its task file with `tasks`.")
    return None


def _with_task_file(structure: Structure, folder: Path, tasks: Tasks | None) -> Structure:
    if tasks is None:
        return structure
    return msgspec.structs.replace(
        structure,
        task_file=tasks.path and os.path.relpath(tasks.path, folder),
        task_columns=dict(tasks.names.theirs),
        had_references=tasks.references > 0,
    )


def _pools(outputs: Iterable[Output]) -> Pools:
    pools: Pools = {}
    for line in outputs:
        if line.role is Role.GENERATION:
            pool = pools.setdefault(line.task_id, {})
            pool[line.candidate_id] = Candidate(
                len(pool),
                line.candidate_id,
                arm=line.arm,
                generation=Progress(succeeded=line.error is None),
                output=line.output,
                answer=line.output,
                finish_reason=line.finish_reason,
            )
    return pools
