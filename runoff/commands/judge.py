"""`runoff judge ...`: whether a judge is fit to select answers and to gate CI."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import runoff
from runoff.api.overwriting import protect
from runoff.commands.declare import register
from runoff.commands.judge_check import Cases, check, demo
from runoff.commands.results import Exit, Saving, emit, protect_inputs
from runoff.options.judge import AgreementOptions, LabellingOptions, SwapOptions
from runoff.options.load import ColumnOptions
from runoff_traces.base.errors import InputError

if TYPE_CHECKING:
    from runoff.views.judge import Found

Report = Annotated[
    Path | None, Option(metavar="F", help="Also write the report here, as Markdown.")
]


def agreement(
    source: Annotated[
        str, Argument(metavar="F", help="case_id, human, judge; or a SOURCE with scores.")
    ],
    *,
    against: Annotated[
        Path | None, Option(metavar="F", help="Another version's table, to compare with.")
    ] = None,
    options: AgreementOptions,
    report: Report = None,
    saving: Saving,
) -> None:
    """Compare a judge's verdicts, or a run's verifier, with labels.

    With --gate, it exits with 1 unless the judge is fit.

    \b
    Examples:
      runoff judge agreement verdicts.csv --gate bounds
      runoff judge agreement runs/a --threshold 0.5 --labels labels.jsonl
      runoff judge agreement stories.csv --score judge --quality-scale 1..5
    """
    protect_inputs(saving, options, source, against)
    protect(report, source, against, options["labels"])
    found = runoff.judge.agreement(source, against=against, **options)
    _conclude(found, saving, report, gated=bool(options["gate"]))


def swap(
    table: Annotated[
        Path, Argument(metavar="F", help="case_id, verdict, and verdict_swapped, human or both.")
    ],
    *,
    options: SwapOptions,
    report: Report = None,
    saving: Saving,
) -> None:
    """Test a pairwise judge for position bias.

    Each verdict is the slot that the judge named: A, B or tie. With --gate, it exits with 1
    unless the judge is fit.

    \b
    Example:
      runoff judge swap pairs.csv --gate bounds
    """
    protect_inputs(saving, options, table)
    protect(report, table)
    _conclude(runoff.judge.swap(table, **options), saving, report, gated=bool(options["gate"]))


def label(
    *,
    cases: Cases,
    output: Annotated[Path, Option(metavar="F", help="The labels, as JSON lines.")],
    n: Annotated[int | None, Option("-n", metavar="N", help="How many. Default: 100.")] = None,
    every: Annotated[bool, Option("--all", help="Every case, as replay needs.")] = False,
    options: LabellingOptions,
) -> None:
    """Label cases blind, in the terminal. Run it again to carry on.

    Up to half are likely failures: rows with a true likely_fail or a failing judge column, or a
    run's low scores. The labels record their chances, so the rates stay unbiased.

    \b
    Example:
      runoff judge label --cases cases.jsonl --output labels.jsonl
    """
    if every and n is not None:
        raise InputError("Give -n or --all, not both.")
    runoff.judge.label(cases, output, n="all" if every else n, **options)


def correct(
    judged: Annotated[Path, Argument(metavar="F", help="Judged items, with a column judge.")],
    *,
    validation: Annotated[Path, Option(metavar="F", help="That judge's agreement table.")],
    options: ColumnOptions,
    saving: Saving,
) -> None:
    """Estimate a true pass rate from a judged one.

    \b
    Example:
      runoff judge correct judged.csv --validation verdicts.csv
    """
    from runoff.views.judge import correction_view

    protect_inputs(saving, options, judged, validation)
    found = runoff.judge.correct(judged, validation, **options)
    emit(found, saving, correction_view(found))


def _conclude(found: "Found", saving: Saving, report: Path | None, *, gated: bool) -> None:
    from runoff.render.files import write_markdown
    from runoff.views.judge import judge_view, report_blocks

    if report:
        write_markdown(report_blocks(found), report)
    emit(found, saving, judge_view(found))
    if gated and found.verdict != "fit":
        raise typer.Exit(Exit.GATE_SAID_NO)


app = typer.Typer(
    help="Find out whether a judge is fit to select answers and to gate CI.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
register(app, demo, check, agreement, swap, label, correct)
