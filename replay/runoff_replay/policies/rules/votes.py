"""The votes that draw all of their candidates together."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.policies.pool import ABSTAIN, NO_ANSWER, Choice, Pool, earliest, tally
from runoff_replay.policies.rule import Parameter, Range, Rule
from runoff_replay.policies.words import Evidence, Reasons, Seen, Votes, Words
from runoff_traces.base.errors import InputError, counted, listed

_ROUNDING: Final = 1e-12  # Lets 0.1 + 0.2 tie with 0.3.
_LONGEST_ANSWER: Final = 40
_MOST_RIVALS: Final = 4


def vote(pool: Pool) -> Choice:
    _, support = tally(pool.answer)
    return Choice(False, commonest(support))


def commonest(support: Ints) -> Ints:
    """A candidate without an answer has no support, so a task with no support at all abstains."""
    pick: Ints = support.argmax(axis=1)
    pick[support[np.arange(len(pick)), pick] == 0] = ABSTAIN
    return pick


def explain_vote(evidence: Evidence, weights: Sequence[float] | None = None) -> Reasons:
    """`weights` has one for each candidate."""
    if not (ranked := _ranked(evidence, weights)):
        return Reasons([])
    leader, *rivals = ranked
    others = listed((f"{_named(rival)} with {_support(rival)}" for rival in rivals), _MOST_RIVALS)
    standing = _support(leader) + (f", against {others}" if rivals else "")
    is_tied = bool(rivals) and _support(rivals[0]) == _support(leader)
    if evidence.is_final and evidence.picked:
        sentences = [f"In the vote, {_named(leader)} won with {standing}."]
        if is_tied:
            sentences.append("A tie goes to the answer that was drawn first.")
    elif is_tied:
        sentences = [f"The vote was tied: {_named(leader)} with {standing}."]
    else:
        sentences = [f"In the vote, {_named(leader)} led with {standing}."]
    if silent := len(evidence.candidates) - sum(votes.votes for votes in ranked):
        sentences.append(f"{silent:,} had no answer to vote with.")
    return Reasons(sentences, tuple(ranked))


def _ranked(evidence: Evidence, weights: Sequence[float] | None) -> list[Votes]:
    """The pick's answer comes first, and then the others by their support."""
    by_key: dict[str, list[tuple[Seen, float]]] = {}
    for place, seen in enumerate(evidence.candidates):
        if seen.answer_key is not None:
            by_key.setdefault(seen.answer_key, []).append((seen, weights[place] if weights else 0))
    answers = [
        Votes(
            answer=voters[0][0].answer,
            votes=len(voters),
            weight=sum(weight for _, weight in voters) if weights else None,
            candidate_ids=[seen.candidate_id for seen, _ in voters],
        )
        for voters in by_key.values()
    ]
    picked = evidence.picked and evidence.picked.candidate_id
    return sorted(
        answers, key=lambda one: (picked not in one.candidate_ids, -(one.weight or 0), -one.votes)
    )


def _support(votes: Votes) -> str:
    if votes.weight is None:
        return counted(votes.votes, "vote")
    return f"a weight of {votes.weight:.4g} from {counted(votes.votes, 'vote')}"


def _named(votes: Votes) -> str:
    if votes.answer is None:
        return f"candidate {votes.candidate_ids[0]}'s answer"
    text = " ".join(votes.answer.split())
    return f'"{text[:_LONGEST_ANSWER]}…"' if len(text) > _LONGEST_ANSWER else f'"{text}"'


VOTE: Final = Rule(
    "vote",
    vote,
    needs_answer=True,
    counts_votes=True,
    says="keep the most common answer",
    words=Words(family="majority vote", known_as="maj@n", noun="a vote of {n}"),
    explain=explain_vote,
)


def weighted_vote(pool: Pool) -> Choice:
    if (pool.score < 0).any():
        raise InputError(NO_NEGATIVE_SCORES)
    return Choice(False, _heaviest(pool, np.nan_to_num(pool.score)))


def _heaviest(pool: Pool, weights: Floats) -> Ints:
    _, support = tally(pool.answer, weights)
    leading = support >= support.max(axis=1, keepdims=True) * (1 - _ROUNDING)
    return earliest(leading & (pool.answer != NO_ANSWER))


def _explain_weights(evidence: Evidence) -> Reasons:
    return explain_vote(evidence, [seen.score for seen in evidence.candidates])


NO_NEGATIVE_SCORES: Final = (
    "weighted_vote adds scores up, so they must not be negative. "
    "softmax_vote takes scores on any scale."
)
WEIGHTED_VOTE: Final = Rule(
    "weighted_vote",
    weighted_vote,
    needs_score=True,
    needs_answer=True,
    adds_scores=True,
    says="take a vote weighted by {score}",
    words=Words(family="weighted vote", noun="a vote of {n} weighted by {score}"),
    explain=_explain_weights,
)


def softmax_vote(pool: Pool, score_temperature: float) -> Choice:
    scores = np.where(pool.answer == NO_ANSWER, -np.inf, pool.score)
    return Choice(False, _heaviest(pool, _softmax_weights(scores, score_temperature)))


def _softmax_weights(scores: Floats, temperature: float) -> Floats:
    """Relative to that of the top score, so that none overflows. -inf weighs nothing."""
    top = np.nan_to_num(scores.max(axis=-1, keepdims=True))
    with np.errstate(over="ignore"):
        weights: Floats = np.exp((scores - top) / temperature)
    return weights


def _explain_softmax(evidence: Evidence) -> Reasons:
    scores = [-np.inf if seen.answer_key is None else seen.score for seen in evidence.candidates]
    weights = _softmax_weights(np.array(scores), evidence.parameters["score_temperature"])
    return explain_vote(evidence, (weights / (weights.sum() or 1)).tolist())


def _around_the_spread(scores: Floats) -> list[float]:
    """Temperatures on the scores' own scale, from nearly best-of-n to nearly a plain vote."""
    low, high = np.quantile(scores, (0.1, 0.9), method="nearest")
    spread = float(high) - float(low)
    if not 1e-200 < spread < 1e200:
        return [1]
    return [float(f"{spread * share:.2g}") for share in (0.05, 0.15, 0.5)]


_TEMPERATURES: Final = Range(1e-300, 1e300, "a number above 0")
SOFTMAX_VOTE: Final = Rule(
    "softmax_vote",
    softmax_vote,
    needs_score=True,
    needs_answer=True,
    settings=(Parameter("score_temperature", 1, _TEMPERATURES, _around_the_spread),),
    fewest=3,
    says="take a vote weighted by the softmax of {score}",
    words=Words(family="softmax vote"),
    explain=_explain_softmax,
)

RULES: Final = (VOTE, WEIGHTED_VOTE, SOFTMAX_VOTE)
