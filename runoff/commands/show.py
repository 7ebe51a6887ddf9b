"""`runoff show`."""

from typing import Annotated, Unpack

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
    from runoff.views.model import view

    protect_inputs(saving, options, source, *as_list(options["policy"]))
    shown = runoff.show(source, task, **options)
    emit(shown, saving, view(shown))
