"""A judged pass rate, corrected for the judge's known mistakes.

The estimator is Rogan and Gladen's, and the interval that of Lee et al., arXiv 2511.21140.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from runoff_judging.agreement import HUMAN, JUDGE, pass_range
from runoff_judging.gate import Figures
from runoff_judging.rates import Rate, Sample
from runoff_replay.stats.intervals import Interval, Z
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.findings import Finding, warning


@dataclass(frozen=True, kw_only=True)
class Correction(Figures):
    pass_rate: float  # Of the items that have a verdict.
    interval: Interval  # Of all items: those without a verdict may be all fails or all passes.
    n: int
    errors: int
    judged_pass_rate: float
    judged_pass_range: Interval
    tpr: float
    tnr: float
    labelled_passes: int
    labelled_fails: int

    @cached_property
    def findings(self) -> Sequence[Finding]:  # type: ignore[override]
        if not self.errors:
            return []
        low, high = self.judged_pass_range
        said = (
            f"{counted(self.errors, 'more item')} had no verdict, so over all items the judged "
            f"rate is {low:.2f} to {high:.2f}. The interval allows for any of them."
        )
        return [warning("no_verdict", said, self.errors)]


def correct_pass_rate(judged: pl.DataFrame, validation: pl.DataFrame) -> Correction:
    """Raises InputError where the labels cannot show that the judge beats chance."""
    items, labels = Sample(judged), Sample(validation)
    passed = items.rate(JUDGE)
    tpr, tnr = labels.rate(JUDGE, among=HUMAN), labels.rate(~JUDGE, among=~HUMAN)
    if passed.value is None:
        raise InputError("None of the judged items has a readable verdict. Write pass or fail.")
    if tpr.value is None or tnr.value is None:
        raise InputError(
            f"The validation table has no labelled {'pass' if tnr.rows else 'fail'} with a "
            "verdict. The correction needs both passes and fails."
        )
    skill = tpr.value + tnr.value - 1
    if round(skill, 12) <= 0:
        raise InputError(
            f"The judge is no better than chance on the validation table (TPR {tpr.value:.2f} + "
            f"TNR {tnr.value:.2f} is not above 1), so its pass rate cannot be corrected."
        )
    low, high = _interval(passed, tpr, tnr)
    judged_range = pass_range(items)
    missing = judged_range[1] - judged_range[0]
    return Correction(
        pass_rate=_clip((passed.value + tnr.value - 1) / skill),
        interval=(low * (1 - missing), high * (1 - missing) + missing),
        n=passed.rows,
        errors=len(items) - passed.rows,
        judged_pass_rate=passed.value,
        judged_pass_range=judged_range,
        tpr=tpr.value,
        tnr=tnr.value,
        labelled_passes=tpr.rows,
        labelled_fails=tnr.rows,
    )


def _interval(passed: Rate, tpr: Rate, tnr: Rate) -> Interval:
    p, p_variance = _smoothed(passed, Z**2 / 2)
    q1, q1_variance = _smoothed(tpr, 1)
    q0, q0_variance = _smoothed(tnr, 1)
    skill = q0 + q1 - 1
    if skill <= 0:
        return 0.0, 1.0
    theta = (p + q0 - 1) / skill
    centre = theta + 2 * Z**2 * (theta * q1_variance - (1 - theta) * q0_variance)
    error = math.sqrt(p_variance + (1 - theta) ** 2 * q0_variance + theta**2 * q1_variance) / skill
    return _clip(centre - Z * error), _clip(centre + Z * error)


def _smoothed(rate: Rate, added: float) -> tuple[float, float]:
    """A rate with units added to both sides, and its variance: q(1-q)/m if weights are equal."""
    hits, misses = rate.hits.plus(rate.heaviest, added), rate.misses.plus(rate.heaviest, added)
    total = hits.weight + misses.weight
    q = hits.weight / total
    return q, ((1 - q) ** 2 * hits.squares + q**2 * misses.squares) / total**2


def _clip(rate: float) -> float:
    return min(1.0, max(0.0, rate))
