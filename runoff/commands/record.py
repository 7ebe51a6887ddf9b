"""`runoff record`."""

import sys
from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

import runoff
from runoff.commands.results import show
from runoff.options.record import ProgramOptions


def record(
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND", help="The program and its arguments.")
    ],
    *,
    tasks: Annotated[
        Path | None,
        Option(metavar="F", help="A table of id, input and reference, to label the answers by."),
    ] = None,
    **options: Unpack[ProgramOptions],
) -> None:
    """Run a Python program unchanged, and record every request that it sends to a model.

    It exits with the program's own code, and writes only to stderr.

    \b
    Examples:
      runoff record --tasks tasks.csv --output-dir runs/a -- python my_eval.py
      runoff record --verifier-model gpt-4o -- pytest -n 4 evals/
    """
    from runoff.views.model import blocks_of
    from runoff.views.record import recorded_view
    from runoff_traces.base.process import collecting_seldom, exit_as, printing_to

    with collecting_seldom():
        recorded = runoff.record_program(command, tasks, **options)
    with printing_to(sys.stderr):
        show(blocks_of(recorded, recorded_view(recorded)))
    exit_as(recorded.exit_code)
