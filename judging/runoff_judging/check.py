"""A whole check: run a judge on the labelled cases, measure it, and put it to the gate."""

from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Final

import polars as pl

from runoff_accounting.ledger import Totals
from runoff_harness.running.summary import OnProgress
from runoff_harness.spec.options import Options
from runoff_judging.agreement import measure_agreement
from runoff_judging.asking import ask
from runoff_judging.cases import FORMAT_VERSION
from runoff_judging.gate import Criterion, Gate, not_run
from runoff_judging.judges import Judge
from runoff_judging.loading import load_judge
from runoff_judging.padding import Padding, measure_padding, padding_criteria
from runoff_judging.probes import Probes, Replies
from runoff_judging.reading import Tabular, is_folder, name_of, read_references
from runoff_judging.report import REPORT_JSON, REPORT_MARKDOWN, Cost, JudgeReport
from runoff_judging.subjects import read_subjects
from runoff_judging.swap import compare_swaps, measure_swap
from runoff_judging.versions import VersionComparison, compare_verdicts
from runoff_traces.base.documents import encode, money_text
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import write_atomically
from runoff_traces.format import run_folder
from runoff_traces.tables.mapping import Names

VERDICTS: Final = "verdicts.jsonl"
SWAPS: Final = "swaps.jsonl"
AGAINST: Final = "against"  # The other judge's run folder, inside the check's.


def plan_check(
    judge: object,
    against: object,
    cases: Tabular,
    labels: Tabular | None,
    names: Names,
    gate: Gate,
    *,
    padding: bool,
) -> "Check":
    """Raises InputError, before any call is made, if there is nothing sound to measure."""
    this, other = load_judge(judge), None if against is None else load_judge(against)
    known = [subject.case for subject in read_subjects(cases, names)]
    own = Path(cases, run_folder.LABELS) if is_folder(cases) else cases
    source = own if labels is None else labels
    try:
        probes = Probes.plan(known, read_references(source, names, known)).suited_to(this)
    except InputError as error:
        advice = " If the labels are in another file, pass `labels`." if labels is None else ""
        raise InputError(f"{error}{advice}") from None
    if probes.is_empty:
        needs = {"a label of pass or fail": this.judge, "an other_answer": this.compare}
        lacking = " or ".join(need for need, function in needs.items() if function)
        raise InputError(f"{this.name}: cannot be tested, as no case has {lacking}.")
    probes.refuse_overlap(this)
    if other:
        if (shared := probes.suited_to(other)).is_empty:
            raise InputError(
                f"`against`: {other.name} is not the same kind of judge. "
                "Both must define judge, or both compare."
            )
        shared.refuse_overlap(other)
    return Check(this, other, probes, name_of(source), gate, padding)


@dataclass(frozen=True, slots=True)
class Check:
    judge: Judge
    other: Judge | None
    probes: Probes
    labels: str  # What the report calls them.
    gate: Gate
    padding: bool

    async def run(
        self, folder: Path, options: Options, on_progress: OnProgress | None
    ) -> JudgeReport:
        """Record the calls in `folder`, and leave the verdicts and the report's JSON there."""
        own = (REPORT_JSON, REPORT_MARKDOWN, VERDICTS, SWAPS, AGAINST)
        taken = [name for name in own if (folder / name).exists()]
        if taken and not (folder / run_folder.MANIFEST).exists():
            raise InputError(f"{folder}: already holds {listed(taken)}. Choose another folder.")

        with self.judge.importable():
            questions = list(self.probes.questions(self.judge.pad if self.padding else None))
        replies, totals, notes = await ask(self.judge, questions, folder, options, on_progress)
        report = self._report(replies, totals, notes, folder)
        if self.other:
            shared = self.probes.suited_to(self.other)
            questions, left = list(shared.questions(None)), _with_what_is_left(options, totals)
            theirs, spent, more_notes = await ask(
                self.other, questions, folder / AGAINST, left, on_progress
            )
            comparison = _compare(self.other.name, shared, replies, theirs)
            report = replace(
                report, against=comparison, against_cost=_cost(spent), notes=notes + more_notes
            )

        _save(folder / VERDICTS, self.probes.verdicts(replies))
        _save(folder / SWAPS, self.probes.swaps(replies))
        write_atomically(folder / REPORT_JSON, encode(report.document()) + b"\n")
        return report

    def _report(
        self, replies: Replies, totals: Totals, notes: tuple[str, ...], folder: Path
    ) -> JudgeReport:
        judge, probes, gate = self.judge, self.probes, self.gate
        agreement = swap = padding = pair_padding = None
        criteria: list[Criterion] = []
        if probes.singles.height:
            agreement = measure_agreement(probes.verdicts(replies), gate)
            padding, held = self._padding(replies, pairwise=False)
            criteria += [*agreement.criteria, *held]
        else:
            why = "no case is labelled pass or fail" if judge.judge else "there is no judge()"
            criteria.append(not_run("Agreement and padding", why))
        if probes.pairs.height:
            swap = measure_swap(probes.swaps(replies), gate, needs_labels=agreement is None)
            pair_padding, held = self._padding(replies, pairwise=True)
            criteria += [*swap.criteria, *held]
        else:
            why = "no case has an other_answer" if judge.compare else "there is no compare()"
            criteria.append(not_run("Position swap", why))
        return JudgeReport(
            **gate.conclude(criteria),
            judge=judge.name,
            kind=judge.kind,
            synthetic=judge.synthetic is not None,
            labels=self.labels,
            examples=len(judge.examples),
            folder=str(folder),
            agreement=agreement,
            padding=padding,
            swap=swap,
            pair_padding=pair_padding,
            against=None,
            cost=_cost(totals),
            against_cost=None,
            notes=notes,
        )

    def _padding(
        self, replies: Replies, *, pairwise: bool
    ) -> tuple[Padding | None, list[Criterion]]:
        if not self.padding:
            return None, [
                not_run("Padding of pairs" if pairwise else "Padding", "it was turned off")
            ]
        verdicts = (self.probes.pair_paddings if pairwise else self.probes.paddings)(replies)
        return measure_padding(verdicts), padding_criteria(verdicts, self.gate, pairwise=pairwise)


def _compare(name: str, probes: Probes, ours: Replies, theirs: Replies) -> VersionComparison:
    differences = []
    if probes.singles.height:
        differences += compare_verdicts(probes.verdicts(ours), probes.verdicts(theirs))
    if probes.pairs.height:
        differences += compare_swaps(probes.swaps(ours), probes.swaps(theirs))
    return VersionComparison(name, tuple(differences))


def _with_what_is_left(options: Options, spent: Totals) -> Options:
    """One budget covers both judges."""
    if (budget := options.max_cost_usd) is None:
        return options
    left = budget - (spent.upper_bound_usd or spent.known_cost_usd or Decimal(0))
    if left <= 0:
        raise InputError(
            "`max_cost` leaves nothing for the other judge. Raise it, with `resume=True`."
        )
    return replace(options, max_cost=left)


def _cost(totals: Totals) -> Cost:
    return Cost(
        call_count=totals.call_count,
        unknown_usage_calls=totals.unknown_usage_calls,
        input_tokens=totals.input_tokens,
        output_tokens=totals.output_tokens,
        known_cost_usd=money_text(totals.known_cost_usd),
        estimated_cost_usd=money_text(totals.estimated_cost_usd),
    )


def _save(path: Path, rows: pl.DataFrame) -> None:
    if rows.height:
        versioned = rows.select(pl.lit(FORMAT_VERSION).alias("format_version"), pl.all())
        write_atomically(path, versioned.write_ndjson().encode())
