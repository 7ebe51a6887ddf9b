"""A judged pass rate, corrected for the judge's known mistakes.

Where the labelled cases are a sample of the judged set, the labels estimate the rate directly, and
the verdicts on the rest sharpen that. This is prediction-powered inference for a yes-or-no judge.
Where they come from elsewhere, only the judge's error rates carry over. The estimator is then
Rogan and Gladen's, and the interval that of Lee et al., arXiv 2511.21140.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal, NamedTuple

import polars as pl

from runoff_judging.agreement import HUMAN, JUDGE, pass_range
from runoff_judging.gate import Figures
from runoff_judging.rates import Rate, Sample
from runoff_judging.reading import ROW
from runoff_replay.stats.intervals import Interval, Z
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.findings import Finding, warning

Method = Literal["sample", "labels alone", "skewed sample", "error rates"]

_SKEW_Z: Final = 3.29  # A random sample is called skewed once in 1,000.


@dataclass(frozen=True, kw_only=True)
class Correction(Figures):
    pass_rate: float  # Of the items that have a verdict.
    interval: Interval  # Of all items: those without a verdict may be all fails or all passes.
    method: Method
    n: int
    errors: int
    judged_pass_rate: float
    judged_pass_range: Interval
    tpr: float | None
    tnr: float | None
    labelled_passes: int
    labelled_fails: int

    @cached_property
    def findings(self) -> Sequence[Finding]:  # type: ignore[override]
        found = []
        if self.errors:
            low, high = self.judged_pass_range
            said = (
                f"{counted(self.errors, 'more item')} had no verdict, so over all items the judged "
                f"rate is {low:.2f} to {high:.2f}. The interval allows for any of them."
            )
            found.append(warning("no_verdict", said, self.errors))
        if self.method == "skewed sample":
            said = (
                "The judge passes another share of the labelled cases than of all items, so they "
                "were not drawn evenly. The interval allows for their having been chosen by "
                "verdict or by label."
            )
            fix = "Give each labelled case its chance of being drawn, as inclusion_probability."
            found.append(warning("skewed_sample", said, fix=fix))
        return found


class _Estimate(NamedTuple):
    rate: float
    interval: Interval
    method: Method

    @property
    def width(self) -> float:
        return self.interval[1] - self.interval[0]


def correct_pass_rate(judged: pl.DataFrame, validation: pl.DataFrame) -> Correction:
    """Raises InputError for labels from elsewhere that cannot show that the judge beats chance."""
    is_sample = _is_sample(validation, judged)
    validation = validation.drop_nulls("human")
    items, labels = Sample(judged), Sample(validation)
    passed = items.rate(JUDGE)
    tpr, tnr = labels.rate(JUDGE, among=HUMAN), labels.rate(~JUDGE, among=~HUMAN)
    if passed.value is None:
        raise InputError("None of the judged items has a readable verdict. Write pass or fail.")
    judged_range = pass_range(items)
    missing = judged_range[1] - judged_range[0]

    def of_all_items(estimate: _Estimate) -> _Estimate:
        low, high = (bound * (1 - missing) for bound in estimate.interval)
        return estimate._replace(interval=(low, high + missing))

    if not is_sample:
        found = of_all_items(_by_error_rates(passed, tpr, tnr))
    elif _is_skewed(labels.rate(JUDGE), passed.value):
        found = of_all_items(_by_either(passed, labels, tpr, tnr))
    else:
        sharpened = of_all_items(_by_verdict(passed, labels))
        found = min(sharpened, _by_labels(labels), key=lambda estimate: estimate.width)
    return Correction(
        pass_rate=found.rate,
        interval=found.interval,
        method=found.method,
        n=passed.rows,
        errors=len(items) - passed.rows,
        judged_pass_rate=passed.value,
        judged_pass_range=judged_range,
        tpr=tpr.value,
        tnr=tnr.value,
        labelled_passes=tpr.rows,
        labelled_fails=tnr.rows,
    )


def _is_sample(validation: pl.DataFrame, judged: pl.DataFrame) -> bool:
    """Whether each labelled case is among the judged items, with the same verdict."""
    is_numbered = validation["case_id"].str.starts_with(ROW).all()
    if is_numbered and validation.height != judged.height:
        return False  # A row's number names the same case only where the two are one table.
    key = ["case_id", "judge"]
    return (
        validation.drop_nulls("human").join(judged, on=key, how="anti", nulls_equal=True).is_empty()
    )


def _is_skewed(among_labelled: Rate, share: float) -> bool:
    if among_labelled.value is None:
        return False
    hits, misses = among_labelled.hits, among_labelled.misses
    units = (hits.weight + misses.weight) ** 2 / (hits.squares + misses.squares)
    slack = _SKEW_Z * math.sqrt(share * (1 - share) / units) + 0.5 / units
    return abs(among_labelled.value - share) > slack


def _by_labels(labels: Sample) -> _Estimate:
    rate = labels.rate(HUMAN)
    assert rate.value is not None
    assert rate.interval is not None
    return _Estimate(rate.value, rate.interval, "labels alone")


def _by_verdict(passed: Rate, labels: Sample) -> _Estimate:
    """The labelled pass rates among judged passes and judged fails, weighed by their shares."""

    def rate(tp: Any, fp: Any, fn: Any, tn: Any, passes: Any, fails: Any) -> Any:
        return (passes * tp / (tp + fp) + fails * fn / (fn + tn)) / (passes + fails)

    cells = labels.cells(HUMAN & JUDGE, ~HUMAN & JUDGE, HUMAN & ~JUDGE, ~HUMAN & ~JUDGE)
    cells += [passed.hits, passed.misses]
    try:
        value = rate(*(cell.weight for cell in cells))
    except ZeroDivisionError:  # The labelled cases all have one verdict.
        value = _by_labels(labels).rate
    bounds = labels.interval(
        rate, cells, lowering=(0, 0.5, 0, 0.5, 0, 0), raising=(0.5, 0, 0.5, 0, 0, 0)
    )
    return _Estimate(value, (min(bounds[0], value), max(bounds[1], value)), "sample")


def _by_either(passed: Rate, labels: Sample, tpr: Rate, tnr: Rate) -> _Estimate:
    """Cases chosen by verdict suit the one estimator, and cases chosen by label the other."""
    by_verdict = _by_verdict(passed, labels)
    try:
        other = _by_error_rates(passed, tpr, tnr).interval
    except InputError:
        other = (0.0, 1.0)
    bounds = (*by_verdict.interval, *other)
    return _Estimate(by_verdict.rate, (min(bounds), max(bounds)), "skewed sample")


def _by_error_rates(passed: Rate, tpr: Rate, tnr: Rate) -> _Estimate:
    assert passed.value is not None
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
    rate = _clip((passed.value + tnr.value - 1) / skill)
    return _Estimate(rate, _interval(passed, tpr, tnr), "error rates")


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
