"""`runoff compare`."""

from typing import Annotated, Unpack

import typer
from typer import Argument

from runoff.commands.results import Exit, Saving, emit, protect_inputs
from runoff.options.compare import CompareOptions
from runoff.options.values import as_list

_SIDE = "A run, a policy file, or a policy such as vote:n=8."


def compare(
    a: Annotated[str, Argument(metavar="A", help=_SIDE)],
    others: Annotated[list[str], Argument(metavar="B", help="The same, each held against A.")],
    saving: Saving,
    **options: Unpack[CompareOptions],
) -> None:
    """Compare runs or policies on the same tasks, or a prediction with its live run.

    Exits with 1 unless B is shown to keep every limit that is given.

    \b
    Examples:
      runoff compare runs/main runs/branch --max-drop 2 --output comment.md
      runoff compare vote:n=16 adaptive_vote:n=16 --on runs/a
      runoff compare policy.json runs/live
      runoff compare policy.json runs/served --since 24h --max-cost-increase 25
    """
    import runoff.views.compare  # It registers the views.
    from runoff.views.model import view

    protect_inputs(saving, options, a, *others, *as_list(options["on"]), options["policy"])
    comparison = runoff.compare(a, *others, **options)
    emit(comparison, saving, view(comparison), whole_markdown=True)
    if not comparison.passed:
        raise typer.Exit(Exit.GATE_SAID_NO)
