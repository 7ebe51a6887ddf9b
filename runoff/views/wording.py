"""What a policy does, in words that need no glossary."""

from dataclasses import replace

from runoff.views import text
from runoff_replay.policies.policy import Policy
from runoff_traces.base.errors import counted


def in_words(policy: Policy) -> str:
    """`draw 4 answers and keep the one with the highest score`, to go within a sentence."""
    words = "; otherwise ".join(map(_stage_in_words, policy.stages))
    if policy.deadline_ms is not None:
        words += f", answering with what has arrived by {text.duration(policy.deadline_ms)}"
    return words


def name_of(policy: Policy) -> str:
    """A few words that stand for a policy within a sentence: `a vote of 64 from phi-4`."""
    if policy.then is not None or policy.deadline_ms is not None:
        return str(policy)
    if policy.name == "first":
        return f"a single answer{_source(policy)}"
    if policy.name == "vote":
        return f"a vote of {policy.n:,}{_source(policy)}"
    if policy.name == "proxy":
        return f"the best of {policy.n:,} by {_score(policy)}{_source(policy)}"
    if policy.name == "weighted_vote":
        return f"a vote of {policy.n:,} weighted by {_score(policy)}{_source(policy)}"
    return str(policy)


def points(value: float, unit: str = "point") -> str:
    """`1 point`, `0.85 points`."""
    return f"1 {unit}" if value == 1 else f"{value:g} {unit}s"


def sentence(words: str) -> str:
    """With a capital to begin with, and the rest as it is."""
    return words[:1].upper() + words[1:]


def both(names: list[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _stage_in_words(stage: Policy) -> str:
    arms = both(list(stage.arms))
    if stage.name == "first":
        return f"ask {arms} once" if arms else "take a single answer"
    margin = stage.parameters["margin"] if stage.name == "lead_vote" and not stage.spare else None
    if margin == 1:
        return f"take a single answer{_source(stage)}, with up to {stage.n:,} tries to get one"
    if margin == stage.n == len(stage.arms) and stage.then:
        return f"ask {arms}, and use their answer if they agree"
    if margin == stage.n and stage.then:
        return f"draw {stage.n} answers{_source(stage)}, and use their answer if they all agree"
    answers = counted(stage.n, "answer")
    if stage.definition.stops_early and stage.n > 1:
        answers = f"up to {answers}"
    if stage.needs_score:
        stage = replace(stage, score=_score(stage))
    words = f"draw {answers}{_source(stage)} and {stage.says}"
    if stage.spare:
        words += f", keeping {stage.spare:,} more in flight than are sure to be needed"
    return words


def _source(policy: Policy) -> str:
    if len(policy.arms) > 1:
        return f" from {both(list(policy.arms))} in turn"
    return "".join(f" from {arm}" for arm in policy.arms)


def _score(policy: Policy) -> str:
    if policy.score == "logprob":
        return "log probability"
    return policy.score or "score"
