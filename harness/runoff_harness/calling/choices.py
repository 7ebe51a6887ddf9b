"""Candidates that start together and ask the same thing share one request, with a choice each.

Each still runs `generate` in an attempt of its own, and they meet in the built-in client. The first
sends the request and is charged for it. The others record a share of it that costs nothing.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

import anyio

from runoff_harness.calling.budget import Reservation
from runoff_harness.endpoint.refusals import EndpointError
from runoff_harness.usage.bounds import Limits, limits_of
from runoff_harness.usage.handle import AttemptHandle, Send
from runoff_harness.usage.request import Request
from runoff_traces.base.log import Log
from runoff_traces.usage.counts import FREE
from runoff_traces.usage.fields import list_field
from runoff_traces.usage.replies import Reply

_PATIENCE_S: Final = 1.0  # For a candidate that is late, or that waits for one of the others.
_LOOK_EVERY_S: Final = 60.0
_N_REFUSED: Final = (400, 422)


@dataclass(slots=True, eq=False)
class _Asker:
    """One attempt that has come to its first request."""

    call: AttemptHandle
    question: tuple[str, dict[str, Any]]  # Its URL and its body, without the seed.
    share: Request
    exchange: "_Exchange | None" = None
    placed: anyio.Event = field(default_factory=anyio.Event)


@dataclass(slots=True)
class _Exchange:
    """One request and its reply. The first asker sends it."""

    askers: list[_Asker]
    ended: anyio.Event = field(default_factory=anyio.Event)
    request: Request | None = None  # Once it has ended, if it was sent.
    reply: dict[str, Any] | None = None
    error: Exception | None = None
    was_cancelled: bool = True


class Choices:
    """The generations of some candidates of one arm, which are known by `call.candidate`."""

    def __init__(self, numbers: Iterable[int], log: Log) -> None:
        self.numbers = list(numbers)
        self.output_tokens: dict[int, int | None] = {}  # Each one's equal part of a shared reply.
        self._expected = set(self.numbers)
        self._waiting: list[_Asker] = []
        self._log, self._thread = log, threading.get_ident()
        self._was_used = False

    def leave(self, number: int, *, succeeded: bool) -> None:
        """A candidate's generation is over, so nobody is to wait for it."""
        self._expected.discard(number)
        self._place_if_all_have_come()
        if succeeded and not (self._was_used or self._expected):
            self._log.warning("`choices` needs the built-in client, so each candidate asks alone")

    async def exchange(
        self,
        call: AttemptHandle,
        url: str,
        body: Mapping[str, Any],
        limits: Limits | None,
        send: Send,
    ) -> dict[str, Any]:
        if threading.get_ident() != self._thread:  # It has an event loop of its own.
            return await send(call, body, limits)
        self._was_used = True
        limits = limits or limits_of(body)
        if isinstance(call.observer, Reservation):
            call.observer.expect(limits)
        question = url, {name: value for name, value in body.items() if name != "seed"}
        asker = _Asker(call, question, Request(limits, url, reply=Reply(shared=True)))
        call.requests.append(asker.share)
        exchange = await self._meet(asker)
        if exchange.askers[0] is asker:
            call.requests.remove(asker.share)
            reply = await self._send(exchange, body, send)
        else:
            reply = await self._receive(exchange, asker)
        if reply is None:
            self._expected.discard(call.candidate)
            reply = await send(call, body, limits)
            refused = exchange.request if exchange.askers[0] is asker else None
            if refused and refused.status in _N_REFUSED:
                refused.rejected, refused.reply.settled = True, FREE  # It was for its `n` alone.
        return reply

    async def _meet(self, asker: _Asker) -> _Exchange:
        self._waiting.append(asker)
        self._place_if_all_have_come()
        try:
            if asker.exchange is None:
                with anyio.move_on_after(_PATIENCE_S):
                    await asker.placed.wait()
        except BaseException:
            if asker.exchange is None:
                self._waiting.remove(asker)
            elif asker.exchange.askers[0] is asker:
                asker.exchange.ended.set()
            raise
        if asker.exchange is None:
            self._place()
        exchange, asker.exchange = asker.exchange, None  # A cycle would keep all their spans alive.
        assert exchange
        return exchange

    def _place_if_all_have_come(self) -> None:
        if self._expected <= {asker.call.candidate for asker in self._waiting}:
            self._place()

    def _place(self) -> None:
        """Give each asker that is waiting the exchange of those with the same question."""
        waiting, self._waiting = self._waiting, []
        exchanges: list[_Exchange] = []
        for asker in sorted(waiting, key=lambda asker: asker.call.candidate):
            alike = (each for each in exchanges if each.askers[0].question == asker.question)
            asker.exchange = next(alike, None)
            if asker.exchange is None:
                exchanges.append(_Exchange([]))
                asker.exchange = exchanges[-1]
            asker.exchange.askers.append(asker)
            asker.placed.set()

    async def _send(
        self, exchange: _Exchange, body: Mapping[str, Any], send: Send
    ) -> dict[str, Any] | None:
        """The first choice, or None if the sender has to ask alone."""
        first, *others = exchange.askers
        if not others:
            return None
        if isinstance(reservation := first.call.observer, Reservation):
            for other in others:
                assert isinstance(other.call.observer, Reservation)
                reservation.take_over(other.call.observer)
        try:
            exchange.reply = await send(first.call, {**body, "n": len(exchange.askers)}, None)
            exchange.was_cancelled = False
        except Exception as error:
            exchange.was_cancelled = False
            if not (isinstance(error, EndpointError) and error.status_code in _N_REFUSED):
                exchange.error = error
                raise
        finally:
            exchange.request = first.call.requests[-1] if first.call.requests else None
            exchange.ended.set()
        given = len(list_field(exchange.reply, "choices")[: len(exchange.askers)])
        if given < len(exchange.askers):
            said = "the endpoint gave fewer choices than were asked for, so the rest ask alone"
            self._log.warning(said, asked=len(exchange.askers), given=given)
        tokens = first.call.requests[-1].usage.output_tokens
        for asker in exchange.askers[:given]:
            self._expected.discard(asker.call.candidate)
            self.output_tokens[asker.call.candidate] = tokens and tokens // given
        return exchange.reply and _with_choice(exchange.reply, 0)

    async def _receive(self, exchange: _Exchange, asker: _Asker) -> dict[str, Any] | None:
        """Its choice, or None if it has to ask alone."""
        sender, share, place = exchange.askers[0].call, asker.share, exchange.askers.index(asker)
        while not exchange.ended.is_set():
            with anyio.move_on_after(_LOOK_EVERY_S):
                await exchange.ended.wait()
            share.active_ns = max(share.active_ns, sender.active_ns)
        if exchange.was_cancelled:
            await anyio.sleep(_PATIENCE_S)  # What cancelled the sender is about to cancel this too.
            raise ConnectionError("The request that this candidate shared was cancelled.")
        if exchange.error and exchange.request:
            share.status = exchange.request.status
            share.end(exchange.error)
            raise exchange.error
        if exchange.reply is None or place >= len(list_field(exchange.reply, "choices")):
            asker.call.requests.remove(share)
            return None
        assert exchange.request
        paid = exchange.request.reply
        share.reply.id, share.reply.model = paid.id, paid.model
        share.reply.finish_reasons = paid.finish_reasons[place : place + 1]
        share.end()
        return _with_choice(exchange.reply, place)


def _with_choice(reply: dict[str, Any], place: int) -> dict[str, Any]:
    """The reply as it would be if this choice were its only one."""
    choices = list_field(reply, "choices")[place : place + 1]
    return reply | {"choices": [c | {"index": 0} if isinstance(c, dict) else c for c in choices]}
