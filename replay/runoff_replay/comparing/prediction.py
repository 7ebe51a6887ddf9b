"""Did the prediction hold? A policy's replayed figures against those of its live run.

Each figure is judged by the interval of its change. It agrees if all of that lies within a margin.
It differs if that excludes no change and the estimate is outside the margin.
"""

import math
from typing import Any, Final, NamedTuple, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import replace

from runoff_accounting.money import quotient
from runoff_replay.comparing.gate import Allowance, Bounds, Loss, percent_change
from runoff_replay.policies.policy import Policy, parse_policy
from runoff_replay.policies.policy_file import PolicyFile
from runoff_replay.policies.rule import RESERVED
from runoff_replay.policies.rules import PARAMETERS
from runoff_replay.stats.intervals import (
    difference_interval,
    in_percent,
    quotient_interval,
    rounded,
    share_interval,
    unpaired_ratio_interval,
)
from runoff_replay.trials.profile import Profile
from runoff_replay.trials.rows import Row
from runoff_traces.base.documents import encode, money_text
from runoff_traces.base.errors import InputError

Range: TypeAlias = tuple[float | str | None, float | str | None]

ACCURACY: Final = "correct_per_task_pct"
AGREEMENT: Final = "agreement_pct"
ANSWERS: Final = "answer_rate_pct"
MEDIAN: Final = "latency_p50_ms"
P95: Final = "latency_p95_ms"
DRAWS: Final = "mean_candidates"
COSTS: Final = ("cost_per_task_usd", "mean_tokens", "mean_output_tokens")  # The best first.
_MARGIN_PCT: Final = 20
_LARGEST_CHANGE: Final = 1e12  # Stands for a rise from nothing, which JSON cannot hold.


class Figures(NamedTuple):
    row: Row
    profile: Profile
    given_up: int = 0  # Requests that were cancelled before they had an answer. The row has none.


class Check(msgspec.Struct, frozen=True, kw_only=True):
    """One figure. Its change is in points for a share of the tasks, and else in percent."""

    figure: str  # The row's key.
    predicted: float | str | None
    measured: float | str | None
    predicted_interval: Bounds | None = None
    measured_interval: Bounds | None = None
    # Where unknown usage leaves no figure: the least that it is, and the most if there is a bound.
    predicted_range: Range | None = None
    measured_range: Range | None = None
    change: float | None = None
    change_interval: Bounds | None = None
    margin: float | None = None  # None where it is not judged, as when one side lacks it.
    agrees: bool | None = None


def checks(predicted: Figures, measured: Figures, allowance: Allowance) -> list[Check]:
    """A limit that is above zero is its figures' margin."""
    given = {name: limit for name, limit in allowance.limits.items() if limit > 0}
    points = allowance.margin_points
    cost_pct = given.get("max_cost_increase", _MARGIN_PCT)
    latency_pct = given.get("max_latency_increase", _MARGIN_PCT)
    then, now = _document(predicted), _document(measured)

    def shown(figure: str, interval: str = "") -> Check:
        return Check(
            figure=figure,
            predicted=then[figure],
            measured=now[figure],
            predicted_interval=then.get(interval),
            measured_interval=now.get(interval),
            predicted_range=_range(predicted.row, figure),
            measured_range=_range(measured.row, figure),
        )

    tasks = predicted.row.tasks, measured.row.tasks
    draws_spreads = predicted.profile.draws_spread, measured.profile.draws_spread
    cost_spreads = predicted.profile.cost_spread, measured.profile.cost_spread
    costs = {figure: shown(figure) for figure in reversed(COSTS)}
    if lacks_prices(predicted.row, measured.row):
        costs["cost_per_task_usd"] = replace(costs["cost_per_task_usd"], margin=cost_pct)
    for figure in COSTS:  # They all say much the same, so only the best that both have is judged.
        costs[figure] = _means(costs[figure], cost_spreads, tasks, cost_pct)
        if costs[figure].margin is not None:
            break
    answers = shown(ANSWERS, "answer_interval_pct")
    if answers.predicted != 100 or answers.measured != 100:
        answers = _shares(answers, points)
    return [
        _shares(shown(ACCURACY, "interval_pct"), points),
        answers,
        _times(shown(MEDIAN, "latency_p50_interval_ms"), latency_pct),
        _times(shown(P95, "latency_p95_interval_ms"), latency_pct),
        _means(shown(DRAWS), draws_spreads, tasks, cost_pct),
        costs["mean_output_tokens"],
        costs["cost_per_task_usd"],
        costs["mean_tokens"],
        _shares(shown(AGREEMENT, "agreement_interval_pct"), points),
    ]


def lacks_prices(predicted: Row, measured: Row) -> bool:
    """Whether tokens would have to stand in for dollars, and cannot.

    They cannot for a policy over several models, whose tokens have different prices.
    """
    has_several_models = len(predicted.arms) > 1 or predicted.then is not None
    in_dollars = predicted.known_cost_usd is not None, measured.known_cost_usd is not None
    return has_several_models and in_dollars == (True, False)


def held(checks: list[Check]) -> bool | None:
    """True only if every figure that both sides have agrees. None if that cannot be told."""
    judged = [check.agrees for check in checks if check.margin is not None]
    if False in judged:
        return False
    if not judged or None in judged:
        return None
    return True


def answers_lost(checks: list[Check]) -> Loss:
    """The points by which the answer rate fell."""
    (check,) = (check for check in checks if check.figure == ANSWERS)
    return negated(Loss(check.change, check.change_interval))


def losses(checks: list[Check], allowance: Allowance, given_up_pct: float) -> dict[str, Loss]:
    """What the gate's limits are held against."""
    judged = {check.figure: check for check in checks if check.margin is not None}
    rises = {figure: Loss(c.change, c.change_interval) for figure, c in judged.items()}
    found = {}
    agreement = checks[-1]
    if ACCURACY in judged:
        found["max_drop"] = negated(rises[ACCURACY]).plus(given_up_pct)
    else:
        found["max_drop"] = _drop_without_labels(agreement, answers_lost(checks))
    for figure in COSTS:
        if figure in rises:
            found["max_cost_increase"] = rises[figure]
    if MEDIAN in rises:
        found["max_latency_increase"] = rises[MEDIAN]
        tail, limit = rises.get(P95, Loss()), allowance.max_latency_increase
        if limit is not None and tail.bounds and tail.bounds[0] > limit:
            found["max_latency_increase"] = tail
    return found


def _drop_without_labels(agreement: Check, answers: Loss) -> Loss:
    """A policy can lose only where it gives another answer than the baseline, or none."""
    unanswered = max(answers.estimate or 0, 0)
    least = max(answers.bounds[0], 0) if answers.bounds else 0
    if not (isinstance(agreement.measured, float) and agreement.measured_interval):
        return Loss(None, (least, None))
    most = 100 - agreement.measured_interval[0] + unanswered
    return Loss(100 - agreement.measured + unanswered, (least, most))


def negated(gain: Loss) -> Loss:
    estimate, bounds = gain
    if estimate is None or bounds is None or bounds[1] is None:
        return Loss(estimate and -estimate)
    return Loss(-estimate, (-bounds[1], -bounds[0]))


def frozen_figures(file: PolicyFile) -> Figures:
    """What `decide` froze with the policy. Raises InputError if there is nothing."""
    try:
        row = Row.of_document(file.evidence["chosen"]["test"])
        return Figures(row, msgspec.convert(file.evidence.get("profile") or {}, Profile))
    except (AttributeError, KeyError, TypeError, msgspec.ValidationError):
        raise InputError(
            f"{file.place}: holds no prediction, as a file from `runoff decide` does. "
            "Compare the live run with a recording in its place."
        ) from None


def baseline_of(file: PolicyFile) -> Policy | None:
    """The policy that `decide` held the file's policy against. None in a file written by hand."""
    frozen = file.evidence.get("baseline")
    if not isinstance(frozen, dict):
        return None
    settings = {key: frozen[key] for key in frozen if key in RESERVED or key in PARAMETERS}
    settings["rule"] = frozen.get("policy")
    return parse_policy(encode(settings), f"{file.place}, its baseline")


def _document(figures: Figures) -> dict[str, Any]:
    row, agreement = figures.row, figures.profile.agreement
    requests = row.tasks + figures.given_up
    answered = np.clip(row.answered - np.arange(requests), 0, 1)
    document = {
        **row.document(),
        ANSWERS: rounded(100 * row.answered / requests) if requests else None,
        "answer_interval_pct": in_percent(share_interval(answered, None)),
        AGREEMENT: agreement and agreement.pct,
        "agreement_interval_pct": agreement and agreement.interval_pct,
    }
    if row.unknown_cost_calls:  # Then the row has only what is known of the tokens.
        document["mean_tokens"] = None
    return document


def _range(row: Row, figure: str) -> Range | None:
    """What is known of a cost that has no figure."""
    if figure == "mean_tokens" and row.unknown_cost_calls and row.mean_tokens:
        return row.mean_tokens, None
    if figure == "mean_output_tokens" and row.mean_output_tokens is None:
        return (row.mean_known_output_tokens, None) if row.mean_known_output_tokens else None
    least, most = row.known_cost_usd, row.upper_cost_usd
    if figure != "cost_per_task_usd" or row.cost_per_task_usd is not None:
        return None
    if least is None or not (least or most):
        return None
    return money_text(quotient(least, row.tasks)), money_text(most and quotient(most, row.tasks))


def _shares(check: Check, margin: float) -> Check:
    if check.predicted is None or check.measured is None:
        return check
    then, now = float(check.predicted), float(check.measured)
    check = replace(check, change=rounded(now - then), margin=margin)
    if not check.predicted_interval or not check.measured_interval:
        return check
    low, high = difference_interval(
        now, _ends(check.measured_interval), then, _ends(check.predicted_interval)
    )
    return _judged(check, round(low, 2), round(high, 2), now - then, margin)


def _times(check: Check, margin: float) -> Check:
    if not (check.predicted and check.predicted_interval):
        return check
    if not (check.measured and check.measured_interval):
        return check
    then, now = float(check.predicted), float(check.measured)
    ends = quotient_interval(
        now, _ends(check.measured_interval), then, _ends(check.predicted_interval)
    )
    low, high = map(percent_change, ends)
    change = percent_change(now / then)
    return _judged(replace(check, change=change, margin=margin), low, high, change, margin)


def _means(
    check: Check, spreads: tuple[float | None, float | None], tasks: tuple[int, int], margin: float
) -> Check:
    """A sample that missed the few long tasks looks too steady, so the larger spread is taken."""
    then = check.predicted_range or (check.predicted, check.predicted)
    now = check.measured_range or (check.measured, check.measured)
    if then[0] is None or now[0] is None:
        return check
    (then_low, then_high), (now_low, now_high) = _ends(then), _ends(now)
    least, most = _ratio(now_low, then_high), _ratio(now_high, then_low)
    exact = least == most and math.isfinite(least)
    check = replace(check, change=percent_change(least) if exact else None, margin=margin)
    if min(tasks) < 2:
        return check
    spread = max(spread or 0 for spread in spreads)
    low = percent_change(unpaired_ratio_interval(least, spread, tasks)[0])
    high = percent_change(unpaired_ratio_interval(most, spread, tasks)[1])
    nearest_to_no_change = min(max(1, least), most)
    return _judged(check, low, high, percent_change(nearest_to_no_change), margin)


def _judged(check: Check, low: float, high: float, estimate: float, margin: float) -> Check:
    agrees = None
    if -margin <= low and high <= margin:
        agrees = True
    elif (low > 0 or high < 0) and abs(estimate) > margin:
        agrees = False
    interval = min(low, _LARGEST_CHANGE), high if math.isfinite(high) else None
    return replace(check, change_interval=interval, agrees=agrees)


def _ratio(value: float, base: float) -> float:
    if not base:
        return math.inf if value else 1
    return value / base


def _ends(bounds: Range) -> tuple[float, float]:
    return float(bounds[0] or 0), math.inf if bounds[1] is None else float(bounds[1])
