"""A single answer, and the rules that keep the highest score."""

import sys
from typing import Final

import numpy as np

from runoff_replay.arrays import Floats
from runoff_replay.policies.pool import ABSTAIN, NO_ANSWER, Choice, Pool, earliest, earliest_highest
from runoff_replay.policies.rule import Parameter, Range, Rule
from runoff_replay.policies.words import Asking, Evidence, Reasons, Words


def first(pool: Pool) -> Choice:
    return Choice(pool.answer[:, 0] != NO_ANSWER, np.where(pool.eligible[:, 0], 0, ABSTAIN))


def _ask_once(stage: Asking) -> str:
    return f"ask {stage.whom} once" if stage.arms else "take a single answer"


FIRST: Final = Rule(
    "first",
    first,
    most=1,
    fewest=1,
    keeps_highest=True,
    says="keep it",
    words=Words(family="single answer", noun="a single answer", asks=_ask_once),
)


def proxy(pool: Pool) -> Choice:
    return Choice(False, earliest_highest(pool.score, pool.eligible))


def proxy_until(pool: Pool, stop_at: float) -> Choice:
    """Ties go to the earlier launch, so nothing drawn after the top score could win."""
    return Choice(earliest(pool.score >= stop_at) != ABSTAIN, proxy(pool).pick)


def explain_scores(evidence: Evidence) -> Reasons:
    score, picked = evidence.score, evidence.picked
    ranked = sorted(evidence.candidates, key=lambda seen: -seen.score)
    if picked is None:
        best = f"The highest {score} was {ranked[0].score:.4g}"
        if "threshold" in evidence.parameters:
            best += f", below the threshold of {evidence.parameters['threshold']}"
        return Reasons([f"{best}."])
    sentences = [f"Candidate {picked.candidate_id} had the highest {score}, {picked.score:.4g}."]
    if rival := next((seen for seen in ranked if seen != picked), None):
        if rival.score == picked.score:
            said = f"Candidate {rival.candidate_id} had the same, and a tie goes to the earlier."
        else:
            said = f"Next was candidate {rival.candidate_id}, with {rival.score:.4g}."
        sentences.append(said)
    return Reasons(sentences)


def _explain_stop(evidence: Evidence) -> Reasons:
    stop_at, sentences = evidence.parameters["stop_at"], explain_scores(evidence).sentences
    if evidence.picked and evidence.picked.score >= stop_at:
        return Reasons([*sentences, f"It stops drawing once a score reaches {stop_at}."])
    return Reasons([*sentences, f"None reached {stop_at}, at which it would have stopped."])


_FINITE: Final = Range(-sys.float_info.max, sys.float_info.max, "a finite number")
_STOP_AT: Final = Parameter("stop_at", None, _FINITE, shown="until {:.4g}")
_PROXY_UNTIL: Final = Rule(
    "proxy",
    proxy_until,
    needs_score=True,
    batch=1,
    settings=(_STOP_AT,),
    eager=True,
    says="stop at the first whose {score} reaches {stop_at:.4g}, or else keep the highest",
    words=Words(family="best-of-n", noun="the best of up to {n} by {score}"),
    explain=_explain_stop,
)
PROXY: Final = Rule(
    "proxy",
    proxy,
    needs_score=True,
    settings=(_STOP_AT,),
    variant=("stop_at", _PROXY_UNTIL),
    keeps_highest=True,
    says="keep the one with the highest {score}",
    words=Words(family="best-of-n", known_as="best-of-n", noun="the best of {n} by {score}"),
    explain=explain_scores,
)


def proxy_threshold(pool: Pool, threshold: float) -> Choice:
    pick = earliest_highest(pool.score, pool.score >= threshold)
    return Choice(pick != ABSTAIN, pick)


def _quantiles(scores: Floats) -> list[float]:
    shares = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
    return [float(score) for score in np.unique(np.quantile(scores, shares, method="higher"))]


THRESHOLD: Final = Parameter(
    "threshold", None, _FINITE, _quantiles, required=True, shown=">={:.4g}"
)
PROXY_THRESHOLD: Final = Rule(
    "proxy_threshold",
    proxy_threshold,
    needs_score=True,
    settings=(THRESHOLD,),
    fewest=1,
    abstains=True,
    keeps_highest=True,
    says="keep the one with the highest {score}, if that is at least {threshold:.4g}",
    words=Words(family="best-of-n with a threshold"),
    explain=explain_scores,
)

RULES: Final = (FIRST, PROXY, PROXY_THRESHOLD)
