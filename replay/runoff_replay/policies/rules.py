"""The built-in rules. A new rule, or a new parameter of one, is added here and nowhere else.

Every tie goes to the earlier launch, which is the one that `argmax` finds first.
"""

import sys
from fractions import Fraction
from functools import lru_cache
from typing import Final

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.policies.pool import (
    ABSTAIN,
    NO_ANSWER,
    Choice,
    Pool,
    earliest,
    earliest_highest,
    tally,
)
from runoff_replay.policies.rule import COUNT, Parameter, Range, Rule
from runoff_traces.base.errors import InputError

ROUNDING: Final = 1e-12  # Lets 0.1 + 0.2 tie with 0.3.


def first(pool: Pool) -> Choice:
    return Choice(pool.answer[:, 0] != NO_ANSWER, np.where(pool.eligible[:, 0], 0, ABSTAIN))


def proxy(pool: Pool) -> Choice:
    return Choice(False, earliest_highest(pool.score, pool.eligible))


def proxy_until(pool: Pool, stop_at: float) -> Choice:
    """Ties go to the earlier launch, so nothing drawn after the top score could win."""
    return Choice(earliest(pool.score >= stop_at) != ABSTAIN, proxy(pool).pick)


def proxy_threshold(pool: Pool, threshold: float) -> Choice:
    pick = earliest_highest(pool.score, pool.score >= threshold)
    return Choice(pick != ABSTAIN, pick)


def first_passing(pool: Pool, threshold: float) -> Choice:
    pick = earliest(pool.score >= threshold)
    return Choice(pick != ABSTAIN, pick)


def vote(pool: Pool) -> Choice:
    _, support = tally(pool.answer)
    return Choice(False, _commonest(support))


def weighted_vote(pool: Pool) -> Choice:
    if (pool.score < 0).any():
        raise InputError(
            "weighted_vote adds scores up, so they must not be negative. softmax_vote takes any."
        )
    return Choice(False, _heaviest(pool, np.nan_to_num(pool.score)))


def softmax_vote(pool: Pool, score_temperature: float) -> Choice:
    scores = np.where(pool.answer == NO_ANSWER, -np.inf, pool.score)
    top = scores.max(axis=1, keepdims=True)
    return Choice(False, _heaviest(pool, softmax_weights(scores, top, score_temperature)))


def softmax_weights(scores: Floats, top: Floats, score_temperature: float) -> Floats:
    """Weights relative to that of the top score, so that none overflows. -inf weighs nothing."""
    with np.errstate(over="ignore"):
        weights: Floats = np.exp((scores - np.nan_to_num(top)) / score_temperature)
    return weights


def adaptive_vote(pool: Pool, confidence: float) -> Choice:
    """Adaptive-Consistency with the Beta criterion (arXiv 2305.11860)."""
    leader, runner_up, pick = _count(pool)
    lacking = short_of_safe(leader, runner_up, 0, confidence)
    return Choice(lacking <= 0, pick, lacking)


def short_of_safe(leader: Ints, runner_up: Ints, to_come: Ints | int, confidence: float) -> Ints:
    size = 1 << int(runner_up.max()).bit_length()
    lacking: Ints = safe_leads(confidence, size).take(runner_up) - leader
    return lacking


@lru_cache(maxsize=256)
def safe_leads(confidence: float, size: int) -> Ints:
    """For each count of the runner-up below `size`, the fewest votes that make the leader safe.

    The chance that the leader is really behind is that of at most `runner_up` heads in
    `leader + runner_up + 1` fair tosses. This walks along the boundary in exact integers.
    """
    doubt = 1 - Fraction(str(confidence))
    leads = np.zeros(size, np.int32)
    tosses, ways, ways_exactly = 1, 1, 1  # Of at most, and of exactly, `runner_up` heads.
    for runner_up in range(size):
        while ways * doubt.denominator >= doubt.numerator << tosses:
            tosses += 1
            ways = 2 * ways - ways_exactly
            ways_exactly = ways_exactly * tosses // (tosses - runner_up)
        leads[runner_up] = tosses - runner_up - 1
        ways_exactly = ways_exactly * (tosses - runner_up) // (runner_up + 1)
        ways += ways_exactly
    return leads


def lead_vote(pool: Pool, to_come: Ints, margin: int) -> Choice:
    leader, runner_up, pick = _count(pool)
    lacking = short_of_margin(leader, runner_up, to_come, margin)
    return Choice(lacking <= 0, pick, lacking)


def short_of_margin(leader: Ints, runner_up: Ints, to_come: Ints | int, margin: int) -> Ints:
    """A vote for the leader adds one to its lead, and leaves one fewer to catch it with."""
    lead = leader - runner_up
    lacking: Ints = np.minimum(margin - lead, (to_come - lead) // 2 + 1)
    return lacking


def window_vote(pool: Pool, window: int) -> Choice:
    """Early-stopping self-consistency (arXiv 2401.10480)."""
    stop_at, pick = first_unanimous(pool.answer, window)
    return Choice(stop_at > 0, np.where(stop_at > 0, pick, vote(pool).pick))


def first_unanimous(answer: Ints, window: int) -> tuple[Ints, Ints]:
    """Where the first whole window that agrees ends, or 0, and the first launch of its answer."""
    tasks, count = len(answer), answer.shape[1] // window
    if not count:
        return np.zeros(tasks, np.int64), np.full(tasks, ABSTAIN)
    opening = answer[:, : count * window : window]
    agree = opening != NO_ANSWER
    for place in range(1, window):
        agree &= answer[:, place : count * window : window] == opening
    found = earliest(agree)
    agreed = opening[np.arange(tasks), found]
    return (found + 1) * window, earliest(answer == agreed[:, None])


def fastest(pool: Pool, finishers: int) -> Choice:
    if finishers == 1:
        early = np.fmin(pool.end_ms, np.inf).argmin(axis=1)[:, None]
    else:
        early = np.sort(pool.end_ms.argsort(kind="stable")[:, :finishers])
    tasks = np.arange(len(early))
    voters = pool.map(lambda known: known[tasks[:, None], early])
    pick = vote(voters).pick
    enough = voters.eligible.sum(axis=1) >= finishers
    return Choice(enough, np.where(pick == ABSTAIN, ABSTAIN, early[tasks, pick]))


def _count(pool: Pool) -> tuple[Ints, Ints, Ints]:
    """The leader's votes, the runner-up's, and the first launch of the leader's answer."""
    votes, support = tally(pool.answer)
    votes.sort(axis=1)
    return votes[:, -1], votes[:, -2], _commonest(support)


def _commonest(support: Ints) -> Ints:
    """A candidate without an answer has no support, so a task with no support at all abstains."""
    pick: Ints = support.argmax(axis=1)
    pick[support[np.arange(len(pick)), pick] == 0] = ABSTAIN
    return pick


def _heaviest(pool: Pool, weights: Floats) -> Ints:
    _, support = tally(pool.answer, weights)
    leading = support >= support.max(axis=1, keepdims=True) * (1 - ROUNDING)
    return earliest(leading & (pool.answer != NO_ANSWER))


def _quantiles(scores: Floats) -> list[float]:
    shares = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
    return [float(score) for score in np.unique(np.quantile(scores, shares, method="higher"))]


def _around_the_spread(scores: Floats) -> list[float]:
    """Temperatures on the scores' own scale, from nearly best-of-n to nearly a plain vote."""
    low, high = np.quantile(scores, (0.1, 0.9), method="nearest")
    spread = float(high) - float(low)
    if not 1e-200 < spread < 1e200:
        return [1]
    return [float(f"{spread * share:.2g}") for share in (0.05, 0.15, 0.5)]


_LARGEST: Final = sys.float_info.max
_FINITE: Final = Range(-_LARGEST, _LARGEST, "a finite number")
_THRESHOLD: Final = Parameter("threshold", None, _FINITE, _quantiles, required=True)
_STOP_AT: Final = Parameter("stop_at", None, _FINITE)
_CONFIDENCE: Final = Parameter(
    "confidence",
    0.95,
    Range(0.5, 1 - 1e-15, "at least 0.5 and below 1"),
    (0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99),
)
_WINDOW: Final = Parameter("window", 4, COUNT, (2, 3, 4, 8))
_FINISHERS: Final = Parameter("finishers", 1, COUNT, (1, 3))
_MARGIN: Final = Parameter("margin", 3, COUNT, (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 20, 24, 32))
_SCORE_TEMPERATURE: Final = Parameter(
    "score_temperature", 1, Range(1e-300, 1e300, "a number above 0"), _around_the_spread
)

_PROXY_UNTIL: Final = Rule(
    "proxy",
    proxy_until,
    needs_score=True,
    batch=1,
    settings=(_STOP_AT,),
    eager=True,
    says="stop at the first whose {score} reaches {stop_at:.4g}, or else keep the highest",
)
_BUILT_IN: Final = (
    Rule("first", first, most=1, fewest=1, says="keep it"),
    Rule(
        "proxy",
        proxy,
        needs_score=True,
        settings=(_STOP_AT,),
        variant=("stop_at", _PROXY_UNTIL),
        says="keep the one with the highest {score}",
    ),
    Rule(
        "proxy_threshold",
        proxy_threshold,
        needs_score=True,
        settings=(_THRESHOLD,),
        fewest=1,
        abstains=True,
        says="keep the one with the highest {score}, if that is at least {threshold:.4g}",
    ),
    Rule("vote", vote, needs_answer=True, says="keep the most common answer"),
    Rule(
        "weighted_vote",
        weighted_vote,
        needs_score=True,
        needs_answer=True,
        adds_scores=True,
        says="take a vote weighted by {score}",
    ),
    Rule(
        "softmax_vote",
        softmax_vote,
        needs_score=True,
        needs_answer=True,
        settings=(_SCORE_TEMPERATURE,),
        fewest=3,
        says="take a vote weighted by the softmax of {score}",
    ),
    Rule(
        "first_passing",
        first_passing,
        needs_score=True,
        batch=1,
        settings=(_THRESHOLD,),
        eager=True,
        says="stop at the first whose {score} is at least {threshold:.4g}",
    ),
    Rule(
        "adaptive_vote",
        adaptive_vote,
        needs_answer=True,
        settings=(_CONFIDENCE,),
        eager=True,
        lacks=short_of_safe,
        says="stop as soon as the most common answer is safely ahead (confidence {confidence})",
    ),
    Rule(
        "lead_vote",
        lead_vote,
        needs_answer=True,
        settings=(_MARGIN,),
        eager=True,
        lacks=short_of_margin,
        fewest=lambda margin: max(2, margin),
        says="stop as soon as one answer leads the vote by {margin}",
    ),
    Rule(
        "window_vote",
        window_vote,
        needs_answer=True,
        batch="window",
        settings=(_WINDOW,),
        fewest=lambda window: window + 1,
        says="stop at the first batch of {window} that all agree, or else take a vote",
    ),
    Rule(
        "fastest",
        fastest,
        settings=(_FINISHERS,),
        eager=True,
        needs_times=True,
        fewest=lambda finishers: finishers + 1,
        says="take a vote of the first {finishers} to finish",
    ),
)

RULES: Final = {rule.name: rule for rule in _BUILT_IN}
PARAMETERS: Final = {name: one for rule in _BUILT_IN for name, one in rule.parameters.items()}
