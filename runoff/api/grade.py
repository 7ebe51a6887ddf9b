"""Make answers, votes and labels again from saved outputs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from runoff.api.overwriting import protect
from runoff.options.declare import File, with_options
from runoff.options.endpoint import method_wanted
from runoff.options.grade import GradeOptions
from runoff.options.load import names_of
from runoff.options.values import as_list
from runoff_harness.grading.found import grade_found
from runoff_harness.grading.references import about_traffic, known_tasks
from runoff_harness.grading.regrade import grade_run, grade_service
from runoff_harness.grading.regrader import Grading, GradingSetup
from runoff_harness.grading.table import grade_table
from runoff_harness.grading.table_columns import check_destination
from runoff_harness.recording.writer import locked
from runoff_harness.spec.eval_file import AnyEvaluation, load_evaluation
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.tasks import AnyTasks, Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.format import run_folder, service_folder
from runoff_traces.readers.tasks import TaskFile
from runoff_traces.sources import read_content, read_sources
from runoff_traces.tables.mapping import Names
from runoff_traces.traffic.stored import read_exchanges

__all__ = ["Grading", "grade"]

_TASK_COLUMNS = ("id", "input", "reference", "split", "group")


@with_options
async def grade(
    run: File,
    evaluation: AnyEvaluation | None = None,
    tasks: AnyTasks | None = None,
    *,
    output: File | None = None,
    **options: Unpack[GradeOptions],
) -> Grading:
    """Make the answers, votes and labels of a source again from its outputs. No model is called.

    A run gets them in files beside its spans, and keeps a copy of the labels that they replace.
    Any other source is left as it is, and a candidate table is written to `output`.

    Args:
        run: A run folder, a server's recording, or traces, a table or a log with outputs.
        evaluation: An eval file or an object with `grade`, `extract` or both, or a grade function.
        tasks: The tasks, with their references. The default is the task file that a run was made
            from, or a table's column "reference". Requests that name no task are matched with
            the task whose input they quote.
        output: The graded table to write, as .csv, .jsonl or .parquet. A run takes none.

    Raises:
        InputError: The input is malformed, the tasks are not those of the run, or no answer could
            be labelled. Nothing is changed.
    """
    source, names = Path(run), names_of(options)
    setup = GradingSetup(
        evaluation=_loaded(evaluation),
        method=method_wanted(options),
        quality_scale=names.quality_scale,
    )
    verifiers = tuple(as_list(options["verifier_model"]))
    if is_recorded(source):
        if output is not None:
            raise InputError(f"{run}: is a run, which is graded in place. Leave out `output`.")
        with setup.evaluation.importable():
            return await _in_place(source, setup, _references(tasks, names), verifiers)

    of_tasks, of_source = _divided(names, has_tasks=tasks is not None)
    references = _references(tasks, of_tasks)
    of_source = replace(of_source, tasks=known_tasks(references), verifier_models=verifiers)
    recording = read_sources([str(run)], of_source, labels=None)
    if output is None:
        raise InputError(
            f"{run}: is not a run folder. Name a file for the graded table with `output`."
        )
    if not about_traffic(recording):
        _refuse_verifiers(source, verifiers)
    check_destination(Path(output))
    protect(output, run, evaluation, tasks)
    with setup.evaluation.importable():
        content = read_content(recording)
        return await grade_table(recording, content, setup, references, Path(output))


async def _in_place(
    folder: Path, setup: GradingSetup, tasks: Tasks | None, verifiers: Sequence[str]
) -> Grading:
    if service_folder.is_service(folder):
        return await grade_service(folder, setup, tasks, verifiers)
    if run_folder.read_manifest(folder).kind != run_folder.CAPTURED:
        _refuse_verifiers(folder, verifiers)
        return await grade_run(folder, setup, tasks)
    with locked(folder):
        if not (exchanges := read_exchanges(folder)):
            raise InputError(f"{folder}: kept no prompts and replies, so it cannot be graded.")
        return await grade_found(folder, exchanges, setup, tasks, verifiers)


def _refuse_verifiers(source: Path, verifiers: Sequence[str]) -> None:
    if verifiers:
        raise InputError(
            f"{source}: its tasks were not found from its requests. Leave out `verifier_model`."
        )


def is_recorded(source: Path) -> bool:
    return (source / run_folder.MANIFEST).is_file() or service_folder.is_service(source)


def _loaded(evaluation: AnyEvaluation | None) -> Evaluation:
    if evaluation is None:
        return Evaluation()
    functions = load_evaluation(evaluation, needs="grade" if callable(evaluation) else None)
    if not (functions.grade or functions.extract or functions.generate):
        raise InputError("The eval must define grade(answer, reference), extract(output) or both.")
    return functions


def _references(tasks: AnyTasks | None, names: Names) -> Tasks | None:
    """Nothing is asked again, so a task file needs no inputs."""
    if not isinstance(tasks, str | os.PathLike):
        return None if tasks is None else Tasks(tasks)
    rows: Iterable[Any] = TaskFile(Path(tasks), names, needs_input=False)
    references = Tasks(rows, names)
    references.path = Path(tasks)
    return references


def _divided(names: Names, *, has_tasks: bool) -> tuple[Names, Names]:
    """The columns that `map` names in the task file, and those that it names in the source."""
    of_tasks = {k: v for k, v in names.theirs.items() if has_tasks and k in _TASK_COLUMNS}
    of_source = {k: v for k, v in names.theirs.items() if k not in of_tasks}
    return Names(of_tasks), replace(names, theirs=of_source, quality_scale=None)
