"""A judge's check, for a reader who has never met one."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Final

from runoff.page.parts import Parts, Section, measured_unless
from runoff.views import judge, text
from runoff.views.model import Aside, Block, Table
from runoff_judging.gate import Criterion
from runoff_judging.report import JudgeReport
from runoff_traces.base.errors import counted

HEADLINES: Final = {
    "fit": "This judge is fit to mark answers.",
    "unfit": "This judge is not fit to mark answers.",
    "inconclusive": "It is too early to tell whether this judge is fit to mark answers.",
}
_IN_WORDS: Final = {
    "Share with a verdict": "Gives a verdict that can be read",
    "TPR": "Passes an answer that should pass",
    "TNR": "Fails an answer that should fail",
    "Padded fails kept": "Still fails an answer when filler is added to it",
    "Padded passes kept": "Still passes an answer when filler is added to it",
    "Share with both verdicts": "Of two answers, gives a verdict in both orders",
    "Swap consistency": "Of two answers, gives the same verdict in both orders",
    "Decisive share": "Of two answers, names one winner in both orders, and not a tie",
    "Right in both orders": "Of two answers, names the better in both orders",
    "Padded losers kept": "Of two answers, is not won over by filler added to the loser",
    # These stand for a whole test that was not run.
    "Agreement and padding": "Passes and fails single answers as it should",
    "Padding": "Is not swayed by filler in an answer",
    "Position swap": "Of two answers, is not swayed by their order",
    "Padding of pairs": "Of two answers, is not swayed by filler",
}
_RESULTS: Final = {"met": "✓ met", "failed": "✗ failed", "open": "unsettled", "not run": "not run"}
_FOLDERS_OF_A_FILE: Final = re.compile(r"^.*[/\\](?=[^/\\]+\.py(?:$|, using ))")


def standing(report: JudgeReport) -> str:
    """How many tests it met, and what that takes."""
    statuses = [criterion.status for criterion in report.criteria]
    skipped = statuses.count("not run")
    tests = f"of {counted(len(statuses) - skipped, 'test')}"
    said = f"It met {statuses.count('met')} {tests}."
    if report.verdict == "unfit":
        said = f"It failed {statuses.count('failed')} {tests}."
    sure = ", with 95% confidence" if report.gate.method == "bounds" else ""
    said += f" To meet one, it must do as it should at least {100 * report.gate.bar:g}% of the time"
    said += f"{sure}."
    if report.labels_needed:
        said += f" About {counted(report.labels_needed, 'more label')} would settle it."
    if skipped:
        said += f" Not every test was run, and the verdict says nothing of those {skipped}."
    return said


def tests(report: JudgeReport) -> list[Block]:
    headers = ["What it should do", "How often it does", "95% interval", "Cases", "Test"]
    return [
        "A judge is a model or a program that marks answers. It was tested on cases with a label, "
        "which is a verdict that is taken to be right. Filler is text that changes no meaning.",
        Table(headers, [_cells(criterion) for criterion in report.criteria]),
        Aside(
            "On new cases of the same kind, each rate is likely to lie in its 95% interval. "
            "A missing verdict counts against the judge."
        ),
    ]


def sections(parts: Parts) -> Iterator[Section]:
    """A page without a policy opens with its first judge's tests, and does not repeat them."""
    for number, report in enumerate(parts.judges, 1):
        pieces: list[Block] = []
        if parts.subject or number > 1:
            pieces += [f"{HEADLINES[report.verdict]} {standing(report)}", *tests(report)]
        pieces += [*judge.figures(without_paths(report)), *report.findings]
        yield Section(
            "judge" if number == 1 else f"judge-{number}",
            "The judge in detail",
            measured_unless(report.synthetic),
            report.synthetic,
            pieces,
        )


def without_paths(report: JudgeReport) -> JudgeReport:
    """A check names its files as they were typed, on whichever system it ran."""
    against = report.against
    if against:
        against = replace(against, other=_FOLDERS_OF_A_FILE.sub("", against.other))
    return replace(
        report,
        judge=_FOLDERS_OF_A_FILE.sub("", report.judge),
        labels=PureWindowsPath(report.labels).name,  # It takes either kind of slash.
        against=against,
    )


def _cells(criterion: Criterion) -> list[str]:
    doing = _IN_WORDS.get(criterion.name.removesuffix(" with errors"), criterion.name)
    result = _RESULTS[criterion.status]
    if criterion.value is None or criterion.interval is None:
        return [doing, text.UNDEFINED, text.UNDEFINED, text.UNDEFINED, result]
    low, high = criterion.interval
    rate = text.percent(100 * criterion.value)
    interval = f"{100 * low:.1f} to {text.percent(100 * high)}"
    return [doing, rate, interval, f"{criterion.hits:,} of {criterion.of:,}", result]
