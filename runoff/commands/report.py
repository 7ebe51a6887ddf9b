"""`runoff report`."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Option

import runoff
from runoff.commands.declare import Sources
from runoff.commands.results import Printing, emit
from runoff.options.report import ReportOptions
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import warning


def report(
    sources: Sources = None,
    *,
    output: Annotated[Path | None, Option(metavar="F.html", help="The page to write.")] = None,
    printing: Printing,
    **options: Unpack[ReportOptions],
) -> None:
    """Write the decision and the evidence for it as one page to share.

    The page works offline. If the folder of a judge's check is among the sources, the page also
    gets that judge's report.

    \b
    Example:
      runoff report runs/a --max-n 16 --output report.html
    """
    from runoff.page.opening import opening
    from runoff.views.model import Block, Headline, NextStep

    if output is None and not printing["as_json"]:
        raise InputError("Name the page to write, as in --output report.html.")
    result = runoff.report(sources or [], output, **options)
    top = opening(result)
    blocks: list[Block] = [Headline(top.headline), top.standing]
    if result.no_decision and (result.subject or not result.judges):
        blocks.append(warning("no_decision", f"No decision. {result.no_decision}"))
    blocks += top.findings
    emit(result, printing, [*blocks, NextStep("The report is in", str(output))])
