"""A binary judge's verdicts against reference labels. A pass is the positive class."""

from dataclasses import dataclass
from itertools import starmap
from typing import Any, Final

import msgspec
import polars as pl

from runoff_judging.gate import Assessment, Criterion, Gate
from runoff_judging.rates import Cell, Sample
from runoff_judging.versions import VersionComparison
from runoff_replay.stats.intervals import Interval
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, note, warning

HUMAN: Final = pl.col("human")
JUDGE: Final = pl.col("judge")  # Null where the judge gave no readable verdict.


class Disagreement(msgspec.Struct, frozen=True, gc=False):
    """A case on which the judge differed from the label, or gave no verdict."""

    case_id: str
    human: str | None
    judge: str | None
    note: str | None  # The labeller's.
    reason: str | None  # The judge's, or what went wrong.


@dataclass(frozen=True, slots=True)
class Baseline:
    """What a judge that passes everything would score on the same cases."""

    agreement: float | None
    tpr: float | None
    tnr: float | None
    kappa: float | None


@dataclass(frozen=True, slots=True)
class Winners:
    """A run's verifier on the candidates that it would ship: each task's best, if that passes."""

    n: int  # Those that have a label.
    precision: float | None
    precision_interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class Agreement(Assessment):
    """Counts are of cases. Rates are weighted where the labels are, and null where undefined."""

    n: int  # Cases with a verdict.
    errors: int  # Cases without one.
    unlabelled: int  # Cases that are left out, for want of a label.
    tp: int
    fn: int
    fp: int
    tn: int
    agreement: float | None
    agreement_interval: Interval | None
    tpr: float | None
    tpr_interval: Interval | None
    tnr: float | None
    tnr_interval: Interval | None
    kappa: float | None
    kappa_interval: Interval | None
    precision: float | None  # Of the judge's passes, the share that are labelled pass.
    precision_interval: Interval | None
    judged_pass_rate: float | None
    judged_pass_range: Interval  # Over all cases, whatever the missing verdicts would have been.
    weighted: bool
    always_pass: Baseline
    disagreements: tuple[Disagreement, ...]
    winners: Winners | None = None
    against: VersionComparison | None = None

    def shortfalls(self) -> list[Finding]:
        found = []
        if self.errors:
            low, high = self.judged_pass_range
            said = (
                f"{counted(self.errors, 'more case')} had no verdict. The judge passed "
                f"{self.tp + self.fp:,} of {self.n:,}; over all {self.n + self.errors:,} its pass "
                f"rate is {low:.2f} to {high:.2f}."
            )
            unjudged = (case.case_id for case in self.disagreements if case.judge is None)
            found.append(warning("no_verdict", said, self.errors, unjudged))
        if self.unlabelled:
            said = f"Left out, because there is no label: {counted(self.unlabelled, 'case')}."
            found.append(note("unlabelled_cases", said, self.unlabelled))
        return found


def measure_agreement(verdicts: pl.DataFrame, gate: Gate) -> Agreement:
    """`verdicts` has case_id, human, judge, note and reason, and may have weight and group."""
    unlabelled = verdicts["human"].null_count()
    verdicts = verdicts.drop_nulls("human")
    sample = Sample(verdicts)
    cells = sample.cells(HUMAN & JUDGE, HUMAN & ~JUDGE, ~HUMAN & JUDGE, ~HUMAN & ~JUDGE)
    tp, fn, fp, tn = (cell.rows for cell in cells)
    agreed, precision = sample.rate(HUMAN == JUDGE), sample.rate(HUMAN, among=JUDGE)
    tpr, tnr = sample.rate(JUDGE, among=HUMAN), sample.rate(~JUDGE, among=~HUMAN)
    kappa, kappa_interval = _kappa(sample, cells)
    return Agreement(
        **gate.conclude(_criteria(sample, gate)),
        n=agreed.rows,
        errors=len(sample) - agreed.rows,
        unlabelled=unlabelled,
        tp=tp,
        fn=fn,
        fp=fp,
        tn=tn,
        agreement=agreed.value,
        agreement_interval=agreed.interval,
        tpr=tpr.value,
        tpr_interval=tpr.interval,
        tnr=tnr.value,
        tnr_interval=tnr.interval,
        kappa=kappa,
        kappa_interval=kappa_interval,
        precision=precision.value,
        precision_interval=precision.interval,
        judged_pass_rate=sample.rate(JUDGE).value,
        judged_pass_range=pass_range(sample),
        weighted=sample.weighted,
        always_pass=Baseline(
            agreement=sample.rate(HUMAN, among=JUDGE.is_not_null()).value,
            tpr=1.0 if tpr.rows else None,
            tnr=0.0 if tnr.rows else None,
            kappa=0.0 if tnr.rows else None,
        ),
        disagreements=disagreements(
            verdicts.filter(HUMAN.ne_missing(JUDGE)).with_columns(
                human=_spelled(HUMAN), judge=_spelled(JUDGE)
            )
        ),
    )


def pass_range(sample: Sample) -> Interval:
    """The judged pass rate if every missing verdict were a fail, and if every one were a pass."""
    passed, failed, missing = (c.weight for c in sample.cells(JUDGE, ~JUDGE, JUDGE.is_null()))
    total = passed + failed + missing
    return passed / total, (passed + missing) / total


def disagreements(rows: pl.DataFrame) -> tuple[Disagreement, ...]:
    """Wrong verdicts first, and then missing ones."""
    ordered = rows.sort(JUDGE.is_null(), maintain_order=True)
    return tuple(starmap(Disagreement, ordered.select(Disagreement.__struct_fields__).rows()))


def _criteria(sample: Sample, gate: Gate) -> list[Criterion]:
    right, labels = HUMAN.eq_missing(JUDGE), len(sample)
    given = sample.rate(JUDGE.is_not_null())
    counting = " with errors" if given.misses.rows else ""
    tpr, tnr = sample.rate(right, among=HUMAN), sample.rate(right, among=~HUMAN)
    criteria = [
        gate.hold(f"TPR{counting}", tpr, "labelled passes", labels),
        gate.hold(f"TNR{counting}", tnr, "labelled fails", labels, fewest=gate.min_fails),
    ]
    if given.misses.rows:
        criteria.insert(0, gate.hold("Share with a verdict", given, "cases", labels))
    return criteria


def _kappa(sample: Sample, cells: list[Cell]) -> tuple[float | None, Interval | None]:
    def kappa(tp: Any, fn: Any, fp: Any, tn: Any) -> Any:
        return 2 * (tp * tn - fn * fp) / ((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))

    try:
        value = kappa(*(cell.weight for cell in cells))
    except ZeroDivisionError:  # Judge and labels both say one and the same thing throughout.
        return None, None
    return value, sample.interval(kappa, cells, lowering=(0, 1, 1, 0), raising=(1, 0, 0, 1))


def _spelled(verdict: pl.Expr) -> pl.Expr:
    return pl.when(verdict).then(pl.lit("pass")).when(~verdict).then(pl.lit("fail"))
