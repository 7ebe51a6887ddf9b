"""Does a judge deserve trust: agreement with labels, bias probes, labelling and the gate.

A table is a file (CSV, JSON lines, JSON or Parquet), a Polars frame, a list of rows, or columns
by name. `map` gives your names for our columns. Bad input raises InputError.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from runoff.api.load import load
from runoff.options.calling import harness_options
from runoff.options.declare import File, only, with_options
from runoff.options.judge import (
    AgreementOptions,
    CheckOptions,
    GateOptions,
    LabellingOptions,
    SwapOptions,
)
from runoff.options.load import ColumnOptions, LoadOptions, names_of
from runoff_judging import reading, verifier
from runoff_judging.agreement import Agreement, measure_agreement
from runoff_judging.cases import Case, Verdict
from runoff_judging.correction import Correction, correct_pass_rate
from runoff_judging.gate import Gate
from runoff_judging.judges import Judge, order_averaged
from runoff_judging.keywords import keyword_judge
from runoff_judging.labelling import Session
from runoff_judging.ratings import Ratings, measure_ratings
from runoff_judging.reading import Tabular
from runoff_judging.report import REPORT_MARKDOWN, JudgeReport, read_report
from runoff_judging.subjects import read_subjects
from runoff_judging.swap import Swap, measure_swap
from runoff_judging.versions import VersionComparison, compare_verdicts
from runoff_traces.base.errors import InputError
from runoff_traces.tables.schema import Recording

if TYPE_CHECKING:
    from runoff_harness.endpoint.client import Endpoint

__all__ = [
    "Agreement",
    "Case",
    "Correction",
    "Judge",
    "JudgeReport",
    "Ratings",
    "Swap",
    "Verdict",
    "agreement",
    "check",
    "correct",
    "demo",
    "from_rubric",
    "keyword_judge",
    "label",
    "order_averaged",
    "read_report",
    "swap",
]

_OF_SOURCES = ("score", "scale", "labels", "quality_scale")


@with_options
async def check(
    judge: object,
    cases: Tabular,
    labels: Tabular | None = None,
    *,
    against: object = None,
    **options: Unpack[CheckOptions],
) -> JudgeReport:
    """Run a judge on the labelled cases, test it for bias, and write its report in `output_dir`.

    Args:
        judge: A function, or a file, module or object with `judge(case, call)`,
            `compare(case, a, b, call)` or both.
        cases: A table of cases, or a run folder.
        labels: A table with `case_id` and `human`. Default: the labels among the cases.
        against: Another version of the judge, to compare it with.
    """
    from runoff.render.files import write_markdown
    from runoff.render.progress import progress_bar
    from runoff.views.judge import report_blocks
    from runoff_harness.recording.opening import new_folder
    from runoff_judging.check import plan_check

    checked = harness_options(options)
    folder = Path(options["output_dir"] or new_folder("judge", resume=options["resume"]))
    names, gate = names_of(options), _gate(options)
    planned = plan_check(judge, against, cases, labels, names, gate, padding=options["padding"])
    with progress_bar() as on_progress:
        report = await planned.run(folder, checked, on_progress)
    write_markdown(report_blocks(report), folder / REPORT_MARKDOWN)
    return report


async def demo(output_dir: File) -> JudgeReport:
    """Check the keyword judge on invented cases, against a version that ignores numbers.

    Args:
        output_dir: A new folder for the cases and the report.
    """
    from runoff_judging.demo import KIND, write_cases

    judge, earlier = (replace(keyword_judge(numbers=n), synthetic=KIND) for n in (True, False))
    cases = write_cases(Path(output_dir))
    return await check(judge, cases, against=earlier, output_dir=output_dir)


def from_rubric(rubric: str, endpoint: "Endpoint", *, examples: Tabular | None = None) -> Judge:
    """An LLM judge, binary and pairwise, from a rubric's text.

    Args:
        rubric: What passes and what fails, in plain text.
        endpoint: The model that judges.
        examples: Worked examples: cases with their verdict in `human`, and its reason in `note`.
    """
    from runoff_judging.rubric import rubric_judge

    return rubric_judge(
        rubric, endpoint, () if examples is None else reading.read_examples(examples)
    )


@with_options
def agreement(
    source: Tabular | Recording,
    *,
    against: Tabular | None = None,
    **options: Unpack[AgreementOptions],
) -> Agreement | Swap | Ratings:
    """How well a judge agrees with reference labels.

    If the labels name the better of two answers, the result is that of `swap`. If they are
    ratings, or a source's scores are given no `threshold`, it says how well the judge ranks.

    Args:
        source: A table with `case_id`, `human` and `judge`. With `threshold`, `score` or
            `quality_scale` it is anything that `runoff.load` reads, and the judge is its verifier.
        against: Another version's table of the same cases.
    """
    rule, names = _gate(options), names_of(options)
    threshold, score, scale = options["threshold"], options["score"], options["scale"]
    is_source = isinstance(source, Recording) or reading.is_folder(source)
    if is_source or threshold is not None or any(options.get(key) for key in _OF_SOURCES):
        if not isinstance(source, str | os.PathLike | Recording):
            raise InputError("`threshold` and `score` are for a file, a run folder or a Recording.")
        recording = load(source, **only(LoadOptions, options))
        if threshold is None:
            _refuse(against, "without `threshold` the scores are ratings")
            return measure_ratings(verifier.verifier_ratings(recording, score, scale), rule)
        verdicts = verifier.verifier_verdicts(recording, names, threshold, score, scale)
        found = verifier.measure_verifier(verdicts, rule)
    else:
        assert not isinstance(source, Recording)
        if (pairs := reading.read_preferences(source, names)) is not None:
            _refuse(against, "these are pairs")
            return measure_swap(pairs, rule)
        if (ratings := reading.read_ratings(source, names)) is not None:
            _refuse(against, "these are ratings")
            return measure_ratings(ratings, rule)
        verdicts = reading.read_verdicts(source, names)
        found = measure_agreement(verdicts, rule)
    if against is None:
        return found
    gains = compare_verdicts(verdicts, reading.read_verdicts(against, names))
    return replace(found, against=VersionComparison(reading.name_of(against), tuple(gains)))


@with_options
def swap(table: Tabular, **options: Unpack[SwapOptions]) -> Swap:
    """Test whether a pairwise judge's verdict depends on the order of the two answers.

    Args:
        table: Has `case_id`, `verdict` and `verdict_swapped`. Each verdict is the slot that the
            judge named: A, B or tie. An optional `human` names the better answer by its slot in
            the first order. Without `verdict_swapped`, only agreement with `human` is measured.
    """
    gate = Gate(options["gate"] or "bounds", options["bar"])
    return measure_swap(reading.read_swaps(table, names_of(options)), gate)


@with_options
def correct(judged: Tabular, validation: Tabular, **options: Unpack[ColumnOptions]) -> Correction:
    """Estimate a true pass rate from a judged one, given the judge's known mistakes.

    Args:
        judged: The judged items, with a column `judge`. With `case_id`, labels of these very
            items are used directly, which gives a much narrower interval.
        validation: That judge's table of `case_id`, `human` and `judge`.
    """
    names = names_of(options)
    return correct_pass_rate(
        reading.read_judged(judged, names), reading.read_verdicts(validation, names)
    )


@with_options
def label(
    cases: Tabular,
    output: File,
    *,
    n: int | Literal["all"] | None = None,
    **options: Unpack[LabellingOptions],
) -> None:
    """Label cases in the terminal, without seeing any judge's verdict.

    A run's likely failures are those whose `score` is below `threshold`, or else in the lowest
    quarter.

    Args:
        cases: A table of cases, or a run folder.
        output: The file of labels. If it exists, labelling carries on where it stopped.
        n: How many cases to label. Default: 100.
    """
    from runoff.render.judge_labelling import label_in_terminal

    subjects = read_subjects(cases, names_of(options), options["score"], options["threshold"])
    size = max(2, len(subjects)) if n == "all" else n
    label_in_terminal(Session(subjects, Path(output), size, options["seed"]))


def _refuse(against: Tabular | None, reason: str) -> None:
    if against is not None:
        raise InputError(f"`against` compares tables of pass and fail, and {reason}.")


def _gate(options: GateOptions) -> Gate:
    return Gate(options["gate"] or "bounds", options["bar"], options["min_fails"])
