"""The tap on lm15, the HTTP library that DSPy carries inside it and uses by default."""

import importlib
from collections.abc import Awaitable, Generator
from functools import partial, wraps
from types import ModuleType
from typing import Any, Final
from weakref import WeakKeyDictionary

from runoff_harness.usage.wire.bodies import BodyReader
from runoff_harness.usage.wire.watch import (
    AsyncPassing,
    Patch,
    Sending,
    outgoing,
    passing,
)

_readers: Final[WeakKeyDictionary[Any, BodyReader]] = WeakKeyDictionary()  # By their responses.


def patches(dspy: ModuleType) -> list[Patch]:
    """DSPy offers no hook that sees each retry, so this reaches into its copy of the library."""
    lm15 = importlib.import_module(f"{dspy.__name__}._vendor.lm15.transports")
    return [
        (lm15.StdlibTransport, "stream", _stream),
        (lm15.StdlibAsyncTransport, "stream", _stream_async),
        (lm15.TransportResponse, "__iter__", partial(_pieces, passing)),
        (lm15.AsyncTransportResponse, "__aiter__", partial(_pieces, AsyncPassing)),
    ]


def _stream(stream: Any) -> Any:
    @wraps(stream)
    def watched(transport: Any, request: Any) -> Any:
        if (going := outgoing(request.method, request.url, request.body)) is None:
            return stream(transport, request)
        with going.begin() as sending:
            response = stream(transport, request)
        return _follow(sending, response)

    return watched


def _stream_async(stream: Any) -> Any:
    @wraps(stream)
    def watched(transport: Any, request: Any) -> Any:
        pending = stream(transport, request)
        going = outgoing(request.method, request.url, request.body)
        return pending if going is None else _Pending(pending, going)

    return watched


class _Pending:
    """A request that is sent when it is awaited, or entered with `async with`."""

    def __init__(self, pending: Any, going: Sending) -> None:
        self._pending, self._going = pending, going

    def __await__(self) -> Generator[Any, None, Any]:
        return self._send(self._pending).__await__()

    async def __aenter__(self) -> Any:
        return await self._send(self._pending.__aenter__())

    async def __aexit__(self, *error: object) -> Any:
        return await self._pending.__aexit__(*error)

    async def _send(self, sent: Awaitable[Any]) -> Any:
        with await self._going.begin_async() as sending:
            response = await sent
        return _follow(sending, response)


def _follow(sending: Sending, response: Any) -> Any:
    headers = {name.lower(): value for name, value in response.headers}
    _readers[response] = sending.respond(response.status, headers)
    return response


def _pieces(through: Any, iterate: Any) -> Any:
    @wraps(iterate)
    def watched(response: Any) -> Any:
        reader = _readers.pop(response, None)
        return iterate(response) if reader is None else through(iterate(response), reader)

    return watched
