"""What a policy does, in words that need no glossary."""

from runoff.views import text
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.words import Asking
from runoff_traces.base.errors import counted


def in_words(policy: Policy) -> str:
    """`draw 4 answers and keep the one with the highest score`, to go within a sentence."""
    words = "; otherwise ".join(map(_stage_in_words, policy.stages))
    if policy.deadline_ms is not None:
        words += f", answering with what has arrived by {text.duration(policy.deadline_ms)}"
    return words


def name_of(policy: Policy) -> str:
    """A few words that stand for a policy within a sentence: `a vote of 64 from phi-4`."""
    noun = policy.definition.words.noun
    if not noun or policy.then is not None or policy.deadline_ms is not None:
        return str(policy)
    return policy.filled_in(noun) + _source(policy)


def points(value: float) -> str:
    """`1 point`, `0.85 points`."""
    return "1 point" if value == 1 else f"{value:g} points"


def sentence(words: str) -> str:
    """With a capital to begin with, and the rest as it is."""
    return words[:1].upper() + words[1:]


def both(names: list[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _stage_in_words(stage: Policy) -> str:
    if asks := stage.definition.words.asks:
        asking = Asking(
            n=stage.n,
            parameters=stage.parameters,
            spare=stage.spare,
            arms=len(stage.arms),
            whom=both(list(stage.arms)),
            source=_source(stage),
            is_followed=stage.then is not None,
        )
        if words := asks(asking):
            return words
    answers = counted(stage.n, "answer")
    if stage.definition.stops_early and stage.n > 1:
        answers = f"up to {answers}"
    words = f"draw {answers}{_source(stage)} and {stage.says}"
    if stage.spare:
        words += f", keeping {stage.spare:,} more in flight than are sure to be needed"
    return words


def _source(policy: Policy) -> str:
    if len(policy.arms) > 1:
        return f" from {both(list(policy.arms))} in turn"
    return "".join(f" from {arm}" for arm in policy.arms)
