"""`runoff decide`."""

from pathlib import Path
from typing import Annotated, Unpack

import typer
from typer import Option

import runoff
from runoff.commands.declare import Sources
from runoff.commands.results import Exit, Printing, emit
from runoff.options.decide import DecideOptions


def decide(
    sources: Sources = None,
    *,
    output: Annotated[
        Path | None, Option(metavar="F", help="Freeze the policy in this file.")
    ] = None,
    unproven: Annotated[
        bool,
        Option("--unproven", help="Freeze the cheaper policy that only looks good enough."),
    ] = False,
    best: Annotated[
        bool, Option("--best", help="Freeze the policy that is clearly better than the baseline.")
    ] = False,
    to_label: Annotated[
        Path | None,
        Option(metavar="F.csv", help="Write the answers whose labels would prove the most."),
    ] = None,
    printing: Printing,
    **options: Unpack[DecideOptions],
) -> None:
    """Find the cheapest policy that can be shown to be about as accurate as drawing everything.

    Without labels, it finds the cheapest that gives the same answers.

    Exits with 1 if no policy meets the limits, if held-out tasks contradict the choice, if the data
    has a blocking fault, or if the error rate cannot be certified.

    \b
    Example:
      runoff decide runs/a --max-n 16 --max-p95 5s --output policy.json
    """
    from runoff.views.decide import decision_view

    decision = runoff.decide(
        sources or [], output=output, unproven=unproven, best=best, to_label=to_label, **options
    )
    emit(decision, printing, decision_view(decision, frozen_in=output, to_label=to_label))
    if not decision.passed:
        raise typer.Exit(Exit.GATE_SAID_NO)
