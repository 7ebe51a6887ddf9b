"""The rules that stop early, and cancel or never launch the rest of their candidates."""

from fractions import Fraction
from functools import lru_cache
from typing import Final

import numpy as np

from runoff_replay.arrays import Ints
from runoff_replay.policies.pool import ABSTAIN, NO_ANSWER, Choice, Pool, earliest, tally
from runoff_replay.policies.rule import COUNT, Parameter, Range, Rule
from runoff_replay.policies.rules.best_of import THRESHOLD, explain_scores
from runoff_replay.policies.rules.votes import commonest, explain_vote, vote
from runoff_replay.policies.words import Asking, Evidence, Reasons, Words


def first_passing(pool: Pool, threshold: float) -> Choice:
    pick = earliest(pool.score >= threshold)
    return Choice(pick != ABSTAIN, pick)


def _explain_passing(evidence: Evidence) -> Reasons:
    if (picked := evidence.picked) is None:
        return explain_scores(evidence)
    said = (
        f"Candidate {picked.candidate_id} was the first whose {evidence.score} reached the "
        f"threshold of {evidence.parameters['threshold']}, at {picked.score:.4g}."
    )
    return Reasons([said])


FIRST_PASSING: Final = Rule(
    "first_passing",
    first_passing,
    needs_score=True,
    batch=1,
    settings=(THRESHOLD,),
    eager=True,
    says="stop at the first whose {score} is at least {threshold:.4g}",
    words=Words(family="first to pass"),
    explain=_explain_passing,
)


def adaptive_vote(pool: Pool, confidence: float) -> Choice:
    """Adaptive-Consistency with the Beta criterion (arXiv 2305.11860)."""
    leader, runner_up, pick = _count(pool)
    lacking = short_of_safe(leader, runner_up, 0, confidence)
    return Choice(lacking <= 0, pick, lacking)


def _count(pool: Pool) -> tuple[Ints, Ints, Ints]:
    """The leader's votes, the runner-up's, and the first launch of the leader's answer."""
    votes, support = tally(pool.answer)
    votes.sort(axis=1)
    return votes[:, -1], votes[:, -2], commonest(support)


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


_CONFIDENCE: Final = Parameter(
    "confidence",
    0.95,
    Range(0.5, 1 - 1e-15, "at least 0.5 and below 1"),
    (0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99),
)
ADAPTIVE_VOTE: Final = Rule(
    "adaptive_vote",
    adaptive_vote,
    needs_answer=True,
    settings=(_CONFIDENCE,),
    eager=True,
    counts_votes=True,
    lacks=short_of_safe,
    says="stop as soon as the most common answer has a {confidence} chance of staying ahead",
    words=Words(
        family="adaptive vote",
        glossary="A policy's own confidence is how sure it must be of the leader before it stops.",
    ),
    explain=explain_vote,
)


def lead_vote(pool: Pool, to_come: Ints, margin: int) -> Choice:
    leader, runner_up, pick = _count(pool)
    lacking = short_of_margin(leader, runner_up, to_come, margin)
    return Choice(lacking <= 0, pick, lacking)


def short_of_margin(leader: Ints, runner_up: Ints, to_come: Ints | int, margin: int) -> Ints:
    """A vote for the leader adds one to its lead, and leaves one fewer to catch it with."""
    lead = leader - runner_up
    lacking: Ints = np.minimum(margin - lead, (to_come - lead) // 2 + 1)
    return lacking


def _ask_for_a_lead(stage: Asking) -> str | None:
    """At either end of its margin, the vote is something plainer."""
    margin = None if stage.spare else stage.parameters["margin"]
    if margin == 1:
        return f"take a single answer{stage.source}, with up to {stage.n:,} tries to get one"
    if margin != stage.n or not stage.is_followed:
        return None
    if stage.n == stage.arms:
        return f"ask {stage.whom}, and use their answer if they agree"
    return f"draw {stage.n} answers{stage.source}, and use their answer if they all agree"


_MARGINS: Final = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 20, 24, 32)
LEAD_VOTE: Final = Rule(
    "lead_vote",
    lead_vote,
    needs_answer=True,
    settings=(Parameter("margin", 3, COUNT, _MARGINS),),
    eager=True,
    counts_votes=True,
    lacks=short_of_margin,
    fewest=lambda margin: max(2, margin),
    says="stop as soon as one answer leads the vote by {margin}",
    words=Words(family="vote to a lead", asks=_ask_for_a_lead),
    explain=explain_vote,
)


def window_vote(pool: Pool, window: int) -> Choice:
    """Early-stopping self-consistency (arXiv 2401.10480)."""
    stop_at, pick = _first_unanimous(pool.answer, window)
    return Choice(stop_at > 0, np.where(stop_at > 0, pick, vote(pool).pick))


def _first_unanimous(answer: Ints, window: int) -> tuple[Ints, Ints]:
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


def _explain_window(evidence: Evidence) -> Reasons:
    sentences, ranked = explain_vote(evidence)
    if evidence.is_final and len(ranked) > 1 and ranked[1].votes > ranked[0].votes:
        window = evidence.parameters["window"]
        sentences.append(f"A whole batch of {window} agreed on it, which ends the vote.")
    return Reasons(sentences, ranked)


WINDOW_VOTE: Final = Rule(
    "window_vote",
    window_vote,
    needs_answer=True,
    batch="window",
    settings=(Parameter("window", 4, COUNT, (2, 3, 4, 8)),),
    fewest=lambda window: window + 1,
    says="stop at the first batch of {window} that all agree, or else take a vote",
    words=Words(family="vote in batches"),
    explain=_explain_window,
)


def fastest(pool: Pool, finishers: int) -> Choice:
    early = np.sort(pool.end_ms.argsort(kind="stable")[:, :finishers])
    tasks = np.arange(len(early))
    voters = pool.map(lambda known: known[tasks[:, None], early])
    pick = vote(voters).pick
    enough = voters.eligible.sum(axis=1) >= finishers
    return Choice(enough, np.where(pick == ABSTAIN, ABSTAIN, early[tasks, pick]))


def _ask_for_the_first(stage: Asking) -> str | None:
    if stage.parameters["finishers"] > 1:
        return None
    return f"start {stage.n:,} answers{stage.source} and keep the first to finish"


FASTEST: Final = Rule(
    "fastest",
    fastest,
    settings=(Parameter("finishers", 1, COUNT, (1, 3)),),
    eager=True,
    needs_times=True,
    fewest=lambda finishers: finishers + 1,
    says="keep the most common answer among the fastest {finishers}",
    words=Words(family="fastest to finish", asks=_ask_for_the_first),
    explain=explain_vote,
)

RULES: Final = (FIRST_PASSING, ADAPTIVE_VOTE, LEAD_VOTE, WINDOW_VOTE, FASTEST)
