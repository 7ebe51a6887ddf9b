"""Two ways in which a model's reply to a verifier prompt becomes a score."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any, Final, NamedTuple, Protocol

import msgspec

from runoff_harness.answers.errors import UnusableReply
from runoff_harness.answers.reasoning import conclusion
from runoff_harness.endpoint.completion import Completion, Token, response_format
from runoff_traces.base.errors import InputError

# If yes and no together are less likely than this, the model was about to say something else,
# and the ratio of the two is noise.
_LEAST_MASS: Final = 0.01
_NO_LOGPROBS: Final = "The endpoint gave no logprobs. Use a scale, such as 0..10."
_LET_IT_THINK: Final = (
    "A reasoning model needs room to think first: give it a max_tokens of a few thousand with "
    "`verifier_param`."
)


class Score(NamedTuple):
    value: float
    reason: str | None


class Scoring(Protocol):
    @property
    def instruction(self) -> str:
        """What is added to the end of the prompt."""

    @property
    def settings(self) -> dict[str, Any]: ...

    def score(self, reply: Completion) -> Score:
        """Raises UnusableReply if the reply gives none: a failed verifier is not a low score."""


class _Rated(msgspec.Struct):
    reason: Annotated[str, msgspec.Meta(description="A few sentences.")]
    score: float


@dataclass(frozen=True, slots=True)
class Rating:
    """The model gives its reason, and then a number on a scale."""

    least: int
    most: int

    @property
    def instruction(self) -> str:
        return (
            '\n\nReply with a JSON object: first your "reason", then a "score" '
            f"from {self.least} (worst) to {self.most} (best)."
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {"response_format": response_format(_Rated)}

    def score(self, reply: Completion) -> Score:
        rated = reply.parse(_Rated)
        score = rated.score
        if not self.least <= score <= self.most:
            raise UnusableReply(f"The score {score:g} is outside {self.least}..{self.most}.")
        return Score(score, rated.reason)


@dataclass(frozen=True, slots=True)
class YesProbability:
    """The score is P(yes) / (P(yes) + P(no)) at the first word that follows any thinking."""

    instruction: str = ""

    @property
    def settings(self) -> dict[str, Any]:
        return {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}

    def score(self, reply: Completion) -> Score:
        likeliest = _verdict_token(reply).top_logprobs
        if not likeliest:
            raise UnusableReply(_NO_LOGPROBS)
        mass = {"yes": 0.0, "no": 0.0}
        for token in likeliest:
            if (word := token.token.strip().lower()) in mass and token.logprob is not None:
                mass[word] += math.exp(min(token.logprob, 0))
        if sum(mass.values()) < _LEAST_MASS:
            raise UnusableReply(
                "Neither yes nor no is among the verifier's likeliest words. Ask for one of them "
                f"in its prompt. {_LET_IT_THINK}"
            )
        reason = reply.text if len(reply.tokens) > 1 else None
        return Score(mass["yes"] / sum(mass.values()), reason)


def _verdict_token(reply: Completion) -> Token:
    """Servers that keep thinking out of the text may still give logprobs for all of it."""
    spoken = "".join(token.token for token in reply.tokens)
    concluded = conclusion(reply.text).strip()
    if not concluded and reply.finish_reason == "length" and (reply.text or len(reply.tokens) != 1):
        raise UnusableReply(f"The verifier was cut off before its verdict. {_LET_IT_THINK}")
    if not reply.tokens:
        raise UnusableReply(_NO_LOGPROBS)
    start = spoken.rfind(concluded) if concluded else -1
    if start < 0:
        start = len(spoken) - len(conclusion(spoken))
    ends = accumulate(len(token.token) for token in reply.tokens)
    for token, end in zip(reply.tokens, ends, strict=True):
        if end > start and any(map(str.isalnum, token.token)):
            return token
    return reply.tokens[0]


def scoring(how: str) -> Scoring:
    """Raises InputError for anything but `yes` or a scale such as `0..10`."""
    if how == "yes":
        return YesProbability()
    try:
        least, most = map(int, how.split(".."))
    except ValueError:
        least = most = 0
    if least >= most:
        raise InputError(f"`verifier_score` is {how}, and must be yes, or a scale such as 0..10.")
    return Rating(least, most)
