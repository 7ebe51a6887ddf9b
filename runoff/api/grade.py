"""Make answers, votes and labels again from saved outputs."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from runoff.api.overwriting import protect
from runoff.options.declare import File, with_options
from runoff.options.endpoint import method_wanted
from runoff.options.grade import GradeOptions
from runoff.options.load import names_of
from runoff_harness.grading import regrade
from runoff_harness.grading.regrade_columns import check_destination
from runoff_harness.grading.regrade_pool import Grading, Wishes
from runoff_harness.grading.regrade_table import grade_table
from runoff_harness.spec.eval_file import AnyEvaluation, load_evaluation
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.tasks import AnyTasks, Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.format import run_folder, service_folder
from runoff_traces.readers.tasks import TaskFile
from runoff_traces.sources import read_content, read_sources
from runoff_traces.tables.mapping import Names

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
        run: A run folder, a server's recording, or a table or log with outputs or answers.
        evaluation: An eval file or an object with `grade`, `extract` or both, or a grade function.
        tasks: The tasks, with their references. The default is the task file that a run was made
            from, or a table's column "reference".
        output: The graded table to write, as .csv, .jsonl or .parquet. A run takes none.

    Raises:
        InputError: The input is malformed, the tasks are not those of the run, or no answer could
            be labelled. Nothing is changed.
    """
    source, names = Path(run), names_of(options)
    wishes = Wishes(
        evaluation=_loaded(evaluation),
        method=method_wanted(options),
        quality_scale=names.quality_scale,
    )
    if is_recorded(source):
        if output is not None:
            raise InputError(f"{run}: is a run, which is graded in place. Leave out `output`.")
        with wishes.evaluation.importable():
            return await regrade.grade(source, wishes, _references(tasks, names))

    of_tasks, of_source = _divided(names, has_tasks=tasks is not None)
    recording = read_sources([str(run)], of_source, labels=None)
    if output is None:
        raise InputError(
            f"{run}: is not a run folder. Name a file for the graded table with `output`."
        )
    check_destination(Path(output))
    protect(output, run, evaluation, tasks)
    references = _references(tasks, of_tasks)
    with wishes.evaluation.importable():
        content = read_content(recording)
        return await grade_table(recording, content, wishes, references, Path(output))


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
    return Tasks(rows)


def _divided(names: Names, *, has_tasks: bool) -> tuple[Names, Names]:
    """The columns that `map` names in the task file, and those that it names in the source."""
    of_tasks = {k: v for k, v in names.theirs.items() if has_tasks and k in _TASK_COLUMNS}
    of_source = {k: v for k, v in names.theirs.items() if k not in of_tasks}
    return Names(of_tasks), replace(names, theirs=of_source, quality_scale=None)
