"""How a result leaves a command: on the screen, in a file, and as the exit code."""

import sys
from collections.abc import Iterable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from runoff.api.overwriting import protect
from runoff.commands.declare import as_flags
from runoff.options.declare import Flag

if TYPE_CHECKING:
    from runoff.views.model import Block
    from runoff_traces.base.documents import Result


class Exit(IntEnum):
    GATE_SAID_NO = 1
    BAD_INPUT = 2
    COST_INCOMPLETE = 3


class Printing(TypedDict, total=False):
    as_json: Annotated[
        bool,
        Flag("Print one JSON object and nothing else.", kind=bool, default=False, name="--json"),
    ]


class Saving(Printing, total=False):
    output: Annotated[
        Path | None,
        Flag(
            "Also write the result here: its main table as .csv, .md or .tex, or else JSON.",
            "F",
            Path,
        ),
    ]


def protect_inputs(saving: Saving, options: Mapping[str, Any], *inputs: object) -> None:
    """Refuse an output file that would replace one of the inputs, or a file among the options."""
    files = [value for value in options.values() if isinstance(value, Path)]
    protect(saving["output"], *inputs, *files)


def emit(
    result: "Result",
    printing: Printing,
    view: "Iterable[Block]",
    *,
    whole_markdown: bool = False,
) -> None:
    """Write the result where it was asked for, and print it for a person or a program.

    Args:
        result: What the command found.
        printing: The command's Printing or Saving options.
        view: The blocks that show it to a person.
        whole_markdown: Whether a Markdown file gets the whole view, and not only the main table.
    """
    from runoff.render.files import json_line, save
    from runoff.views.model import blocks_of

    if isinstance(output := printing.get("output"), Path):
        save(result, output, whole_markdown=whole_markdown, reword=as_flags)
    if printing["as_json"]:
        sys.stdout.buffer.writelines(json_line(result))
    else:
        show(blocks_of(result, view))


def show(blocks: "Iterable[Block]") -> None:
    from runoff.render import terminal

    terminal.show(blocks, reword=as_flags)
