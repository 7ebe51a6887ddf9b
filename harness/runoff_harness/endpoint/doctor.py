"""Find out what an endpoint really reports, from a few small requests."""

import datetime
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final

import anyio
import msgspec

from runoff_accounting.catalogue import freeze_prices
from runoff_harness.answers.errors import UnusableReply
from runoff_harness.endpoint.client import Endpoint
from runoff_harness.endpoint.completion import Completion, completion_of, response_format
from runoff_harness.endpoint.refusals import EndpointError
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.base.documents import Result
from runoff_traces.base.errors import InputError, counted
from runoff_traces.usage.counts import Usage

# Any model runs into the limit on this, so the number of tokens that it made is known.
_PROMPT: Final = "Write a long story about a lighthouse keeper."
_LIMIT: Final = 16
_CHOICES: Final = 3
_FAILURES: Final = (EndpointError, UnusableReply, ConnectionError, TimeoutError)


class Capability(msgspec.Struct, frozen=True):
    ok: bool | None  # None where the requests could not tell.
    detail: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkup(Result):
    """What an endpoint reports, and the tokens that it took to find out."""

    base_url: str
    model: str
    checks: dict[str, Capability]
    requests: int
    unknown_usage_requests: int
    input_tokens: int
    output_tokens: int

    def contents(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


class _Colour(msgspec.Struct):
    colour: str


class _Examination:
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        self.endpoint = endpoint
        self.timeout_s = timeout_s
        self.usages: list[Usage] = []

    async def ask(self, prompt: str = _PROMPT, **fields: Any) -> tuple[list[Completion], Usage]:
        call, limit = AttemptHandle(), fields.pop("max_tokens", _LIMIT)
        body = self.endpoint.request(prompt, max_tokens=limit) | fields
        try:
            with anyio.move_on_after(self.timeout_s) as waiting:
                reply = await self.endpoint.exchange(call, body)
        finally:
            self.usages += [request.usage for request in call.requests]
        if waiting.cancelled_caught:
            where = self.endpoint.address.public
            raise TimeoutError(f"{where}: no reply in {self.timeout_s:g} s. Raise `timeout`.")
        first = completion_of(reply)
        others = [completion_of(reply, index) for index in range(1, len(reply["choices"]))]
        return [first, *others], self.usages[-1]

    async def cached_tokens(self) -> Capability:
        _, usage = await self.ask()
        if usage.cache_read_tokens is None:
            return Capability(False, "not reported, so all input is priced as uncached")
        return Capability(
            True, f"{usage.cache_read_tokens} of {usage.input_tokens} when asked again"
        )

    async def stream_usage(self) -> Capability:
        _, usage = await self.ask(stream=True, stream_options={"include_usage": True})
        return _usage(usage, "a streamed call")

    async def logprobs(self) -> Capability:
        choices, _ = await self.ask(logprobs=True)
        if tokens := choices[0].tokens:
            return Capability(True, f"for {counted(len(tokens), 'token')}")
        return Capability(False, "not returned, so `logprob` gives no score")

    async def several_choices(self) -> Capability:
        choices, usage = await self.ask(n=_CHOICES)
        if len(choices) != _CHOICES:
            return Capability(False, f"n={_CHOICES} gave {counted(len(choices), 'choice')}")
        if usage.output_tokens is None:
            return Capability(False, "no usage")
        if (usage.input_tokens or 0) >= 2 * (self.usages[0].input_tokens or math.inf):
            return Capability(False, "charges for the prompt once for each choice")
        at_limit = sum(choice.finish_reason == "length" for choice in choices)
        if usage.output_tokens > _LIMIT and usage.output_tokens >= at_limit * _LIMIT:
            return Capability(True, f"{usage.output_tokens} output tokens for {_CHOICES} choices")
        if at_limit < 2:
            return Capability(None, "the choices were too short to tell")
        made = f"{at_limit * _LIMIT}{' or more' if at_limit < _CHOICES else ''}"
        return Capability(False, f"reports only {usage.output_tokens} of {made} output tokens")

    async def structured_output(self) -> Capability:
        shaped = response_format(_Colour)
        choices, _ = await self.ask("Name a colour.", response_format=shaped, max_tokens=256)
        if (reply := choices[0]).finish_reason == "length":
            return Capability(None, "the reply was cut at its token limit")
        reply.parse(_Colour)
        return Capability(True, "follows a JSON schema")


async def examine(endpoint: Endpoint, timeout_s: float) -> Checkup:
    """Make six small requests. Raises InputError if the first, a plain one, fails."""
    if not 0 < timeout_s < float("inf"):
        raise InputError(f"`timeout` must be a number of seconds above 0, not {timeout_s}.")
    exam = _Examination(endpoint, timeout_s)
    async with endpoint:
        try:
            choices, usage = await exam.ask()
        except _FAILURES as error:
            raise InputError(str(error)) from None
        checks = {"usage": _usage(usage, "a call"), "max_tokens": _max_tokens(choices, usage)}
        probes = (
            exam.cached_tokens,
            exam.stream_usage,
            exam.logprobs,
            exam.several_choices,
            exam.structured_output,
        )
        checks |= {probe.__name__: await _attempt(probe) for probe in probes}
    return Checkup(
        base_url=endpoint.address.public,
        model=usage.model or endpoint.model,
        checks=checks | {"list_price": _list_price(endpoint, usage)},
        requests=len(exam.usages),
        unknown_usage_requests=sum(not usage.known for usage in exam.usages),
        input_tokens=sum(usage.input_tokens or 0 for usage in exam.usages),
        output_tokens=sum(usage.output_tokens or 0 for usage in exam.usages),
    )


async def _attempt(probe: Callable[[], Awaitable[Capability]]) -> Capability:
    try:
        return await probe()
    except _FAILURES as error:
        # A refused request says no. A busy or broken server says nothing about the feature.
        refused = isinstance(error, EndpointError) and error.status_code in (400, 404, 422, 501)
        return Capability(
            False if refused or isinstance(error, UnusableReply) else None, str(error)
        )


def _usage(usage: Usage, what: str) -> Capability:
    if not usage.known:
        return Capability(False, f"not reported, so the cost of {what} is unknown")
    if not usage.input_tokens:
        return Capability(False, f"reported as 0, so the cost of {what} is too low")
    return Capability(True, f"{usage.input_tokens} input and {usage.output_tokens} output tokens")


def _max_tokens(choices: list[Completion], usage: Usage) -> Capability:
    if (usage.output_tokens or 0) > _LIMIT:
        made = f"{usage.output_tokens} tokens under a limit of {_LIMIT}"
        return Capability(False, f"{made}, so it bounds no cost")
    if choices[0].finish_reason == "length":
        return Capability(True, "stops at the limit")
    return Capability(None, "the reply ended before the limit")


def _list_price(endpoint: Endpoint, usage: Usage) -> Capability:
    names = filter(None, (usage.model, endpoint.model))
    prices = freeze_prices(names, datetime.date.today(), endpoint.address.public)
    if price := next(iter(prices.models.values()), None):
        rates = f"${price.input_per_million} in, ${price.output_per_million} out"
        return Capability(True, f"{price.matched_model}: {rates} a million")
    return Capability(False, "none known; give a price file")
