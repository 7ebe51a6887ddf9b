"""`runoff show`."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Unpack

from typer import Argument

from runoff.commands.results import Saving, emit, protect_inputs
from runoff.options.show import ShowOptions
from runoff.options.values import as_list


def show(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A run, a folder of runs, or any other source.")
    ],
    task: Annotated[
        str | None, Argument(metavar="[TASK]", help="The id of a task to show whole.")
    ] = None,
    *,
    saving: Saving,
    **options: Unpack[ShowOptions],
) -> None:
    """List runs or tasks, or show one task with its outputs and why a policy picked one.

    \b
    Examples:
      runoff show runs
      runoff show runs/a q17 --policy policy.json
    """
    import runoff.views.show  # It registers the views.
    from runoff.views.model import NextStep, view

    protect_inputs(saving, options, source, *as_list(options["policy"]))
    shown = runoff.show(source, task, **options)
    blocks = list(view(shown))
    if isinstance(step := blocks[-1], NextStep):
        blocks[-1] = replace(step, text=" ".join([step.text, *_reading_flags(options)]))
    emit(shown, saving, blocks)


def _reading_flags(options: Mapping[str, Any]) -> Iterator[str]:
    """Those that the next command needs too, in order to read the source in the same way."""
    for keyword in ("map", "verifier_role", "quality_scale", "labels", "prices"):
        given = options[keyword]
        if isinstance(given, Mapping):
            given = [f"{ours}={theirs}" for ours, theirs in given.items()]
        for value in as_list(given):
            yield shlex.join([f"--{keyword.replace('_', '-')}", str(value)])
