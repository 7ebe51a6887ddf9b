"""What the commands that make calls share: their folder, and their exit."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from runoff.commands.results import Exit, Saving, emit, protect_inputs
from runoff.options.declare import File
from runoff_traces.base.errors import InputError

if TYPE_CHECKING:
    from runoff_harness.running.summary import RunSummary

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
TaskFile = Annotated[
    Path,
    Option(metavar="F", help="A table of id and input, and reference, split and group if any."),
]


def folder_for(
    output_dir: File | None, saving: Saving, name: str = "run", *, resume: bool = False
) -> Path:
    """The folder that was asked for, or else a new one."""
    from runoff_harness.recording.opening import new_folder

    output = saving["output"]
    if output_dir is None and output and not output.suffix:
        raise InputError(
            f"--output {output}: is for a JSON file. For a folder, use --output-dir {output}."
        )
    return Path(output_dir or new_folder(name, resume=resume))


def protect_run(
    saving: Saving, folder: Path, options: Mapping[str, Any], *inputs: Path | None
) -> None:
    """As `protect_inputs`, and also for the files that the run has yet to write."""
    from runoff_traces.format.run_folder import is_run_file

    protect_inputs(saving, options, *inputs)
    output = saving["output"]
    if output and output.resolve().parent == folder.resolve() and is_run_file(output):
        raise InputError(f"{output}: is part of the run. Choose another --output.")


def to_go_on(folder: Path) -> str:
    return f"To go on, add --resume --output-dir {shlex.quote(str(folder))}"


def finish(summary: "RunSummary", saving: Saving) -> None:
    from runoff.views.run import run_view

    emit(summary, saving, run_view(summary))
    if summary.ended != "finished":
        raise typer.Exit(Exit.GATE_SAID_NO)
    if summary.all_failed:
        raise typer.Exit(Exit.BAD_INPUT)
