"""The handle through which users' code reports on one attempt at a step."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal
from typing import Any, Protocol

from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.reported import ReportedReplies, SharedReplies
from runoff_harness.usage.request import Request, Sender
from runoff_traces.base.errors import InputError
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import CUT_OFF, DEFAULT_SCORE, FinishReason
from runoff_traces.usage.counts import FREE, Usage, as_dollars
from runoff_traces.usage.replies import Reply
from runoff_traces.usage.shapes import tier_terms

Send = Callable[["AttemptHandle", Mapping[str, Any], Limits | None], Awaitable[dict[str, Any]]]


class Sharing(Protocol):
    """Lets candidates that ask the same thing share one request."""

    async def exchange(
        self,
        call: "AttemptHandle",
        url: str,
        body: Mapping[str, Any],
        limits: Limits | None,
        send: Send,
    ) -> dict[str, Any]:
        """A reply with this call's own choice. `send` makes a request, if it has to make one."""


class AttemptHandle(Sender):
    """One attempt at a generation or a verification.

    Attributes:
        candidate: The candidate's number, from 0.
        attempt: Which try this is, from 1.
        arm: The name of the candidate's arm, or None if the run has only one.
    """

    answered: str | None = None
    given_answer: object = None  # As it was passed, which may say how it is to vote.
    key: str | None = None
    private = False
    kept: Any = None
    reason_given: str | None = None
    asked: Any = None
    sharing: Sharing | None = None  # For its first request by the built-in client.
    before_further_request: Callable[[Request], None] | None = None
    _finish: FinishReason | None = None
    _reported_ns = 0
    _before_answer: tuple[int, int] | None = None  # How many requests and replies there were.

    def __init__(
        self,
        candidate: int = 0,
        attempt: int = 1,
        shared_replies: SharedReplies | None = None,
        arm: str | None = None,
    ) -> None:
        super().__init__()
        self.candidate, self.attempt, self.arm = candidate, attempt, arm
        self.reported = ReportedReplies(shared_replies)
        self.declared: list[Limits] = []
        self.scores: dict[str, float | None] = {}

    def usage(
        self,
        reply: object = None,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        model: str | None = None,
        cost_usd: Decimal | str | float | None = None,
        service_tier: str | None = None,
        cached: bool = False,
    ) -> None:
        """Report a model call that Runoff cannot see by itself. One that it saw counts once.

        Report before parsing the reply, so that a malformed one is still paid for.

        Args:
            reply: The client's reply, one event of its stream, or its usage object.
            input_tokens: In place of `reply`: the prompt's tokens, cached ones included.
            output_tokens: The tokens that the model wrote, reasoning included.
            cache_read_tokens: The part of the input that the provider read from its cache.
            cache_write_tokens: The part of the input that the provider wrote to its cache.
            reasoning_tokens: The part of the output that was reasoning.
            model: The model's name, where the reply does not give it.
            cost_usd: The cost that the provider stated. The call is charged that.
            service_tier: The tier that served it, such as "priority", "flex" or "batch".
            cached: True if a local cache gave the reply, so that it cost nothing.

        Raises:
            InputError: If a count or the cost is not one, or `reply` can hold no usage.
        """
        self._reported_ns = time.monotonic_ns()
        counts = input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
        counted = counts != (None, None, None, None)
        terms = _checked_terms(cost_usd, service_tier, cached)
        if reply is not None:
            if (known := self.reported.add(reply)) is not None:
                known.requested_model = known.requested_model or model
                known.terms |= terms
            if counted:
                raise InputError("call.usage(): takes a reply or token counts, not both.")
        elif cached:
            self.reported.add(Usage(0, 0, model=model, cached=True))
        elif counted or model or terms:
            self.reported.add(Usage(*counts, reasoning_tokens, model, **terms))

    def no_model(self) -> None:
        """Say that this step calls no model, so that its usage is zero and not unknown."""
        self.reported.add(FREE)

    def limits(self, limits: Limits) -> None:
        """Declare a request that Runoff cannot see, just before making it.

        Args:
            limits: The most that it can use, which bounds its cost if it reports no usage.
        """
        if self.observer:
            self.observer.declared(limits)
        self.declared.append(limits)

    def answer(self, answer: object, *, key: str | None = None, private: bool = False) -> None:
        """Give the short answer that votes. A reply that was cut off has none, whatever is given.

        Args:
            answer: The answer. None, or empty text, is no answer.
            key: What votes, if not the answer itself. Answers with equal keys vote together.
            private: True keeps the answer's text off the span. Only a hash of it is written.
        """
        self.answered = "" if answer is None else str(answer).strip()
        self.given_answer, self.key, self.private = answer, key, private
        if self.requests or self.reported.replies:
            self._before_answer = len(self.requests), len(self.reported.replies)

    def output(self, output: object) -> None:
        """Keep the full output in the run's private file, for grading and rescoring.

        Args:
            output: Text, or anything that can be written as JSON. It is kept exactly.
        """
        self.kept = output

    def score(self, value: object, name: str = DEFAULT_SCORE, *, reason: object = None) -> None:
        """Give the candidate a score.

        Args:
            value: Higher is better. Anything but a finite number is no score.
            name: The score's name, where a candidate has several.
            reason: Why it got this score. It is kept in the run's private file.
        """
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"call.score(): the name must be text, and is {name!r}.")
        try:
            score = math.nan if isinstance(value, str | bytes) else float(value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            score = math.nan
        self.scores[name] = score if math.isfinite(score) else None
        if reason is not None:
            self.reason(reason)

    def reason(self, text: object) -> None:
        """Keep a verifier's reason for its score in the run's private file.

        Args:
            text: The reason.
        """
        self.reason_given = None if text is None else str(text)

    def prompt(self, prompt: object) -> None:
        """Keep what the model was asked in the run's private file.

        Args:
            prompt: Text, or a list of messages.
        """
        self.asked = list(prompt) if isinstance(prompt, list) else prompt

    def finish(self, reason: object) -> None:
        """Say why the model stopped writing, in place of what its last reply says.

        Args:
            reason: Any provider's word for it, such as "stop", "length" or "content_filter".
        """
        self._finish = finish_reason(reason)

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why the reply that gave the answer ended, or else the last. None if nothing says so."""
        if self._finish:
            return self._finish
        requests, reported = self.requests, self.reported.replies
        if self._before_answer:  # A request that began after the answer cannot have given it.
            sent, told = self._before_answer
            if reason := _last_reason(requests[:sent], reported[:told]):
                return reason
        return _last_reason(requests, reported)

    @property
    def cut_off(self) -> bool:
        """Whether that reply was cut at a limit, filtered or aborted."""
        return self.finish_reason in CUT_OFF

    @property
    def active_ns(self) -> int:
        """When it last showed progress, by `time.monotonic_ns`. 0 if it has shown none."""
        return max([self._reported_ns, *(request.active_ns for request in self.requests)])

    def begin(self, request: Request) -> Request:
        if self.requests and self.before_further_request:
            self.before_further_request(request)
        return super().begin(request)


def _last_reason(requests: list[Request], reported: list[Reply]) -> FinishReason | None:
    """What the code reports comes first, as it knows which reply it used."""
    for reply in reversed(reported):
        if reply.finish_reasons:
            return reply.finish_reason
    for request in reversed(requests):
        if request.reply.finish_reasons:
            return request.reply.finish_reason
    return None


def _checked_terms(cost_usd: object, service_tier: object, cached: bool) -> dict[str, Any]:
    if not isinstance(service_tier, str | None):
        raise InputError(f"call.usage(): `service_tier` must be text, and is {service_tier!r:.40}.")
    terms: dict[str, Any] = tier_terms(service_tier)
    if cost_usd is not None:
        terms["cost_usd"] = as_dollars(cost_usd)
        if terms["cost_usd"] is None:
            raise InputError(
                f"call.usage(): `cost_usd` is {cost_usd!r:.40}, and must be dollars from 0."
            )
    if cached:
        terms["cached"] = True
    return terms
