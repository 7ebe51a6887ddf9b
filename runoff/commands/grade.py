"""`runoff grade`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

import runoff
from runoff.commands.event_loop import Backend, on_loop
from runoff.commands.results import Printing, Saving, emit, protect_inputs
from runoff.options.grade import GradeOptions


def grade(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A run folder, traces, or a table or log.")
    ],
    eval_file: Annotated[
        Path | None, Argument(metavar="[EVAL.py]", help="Defines grade, extract or both.")
    ] = None,
    *,
    tasks: Annotated[
        Path | None,
        Option(metavar="F", help="The references. Default: the run's task file, or a column."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="F", help="The graded table to write. For a run, a copy of the summary."),
    ] = None,
    backend: Backend = "asyncio",
    printing: Printing,
    **options: Unpack[GradeOptions],
) -> None:
    """Make answers, votes and labels again from saved outputs. No model is called.

    \b
    Examples:
      runoff grade runs/a --extract boxed
      runoff grade runs/a eval.py --tasks tasks.csv
      runoff grade samples.jsonl --output graded.csv
      runoff grade traces.jsonl --tasks tasks.csv --output graded.csv
    """
    from runoff.api.grade import is_recorded
    from runoff.views.grade import grading_view

    saving = Saving(as_json=printing["as_json"], output=None)
    if is_recorded(source):
        saving["output"], output = output, None
    protect_inputs(saving, options, eval_file, tasks)
    work = partial(runoff.grade, source, eval_file, tasks, output=output, **options)
    grading = on_loop(work, backend)
    emit(grading, saving, grading_view(grading))
