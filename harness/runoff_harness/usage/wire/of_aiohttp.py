"""The tap on aiohttp, which google-genai prefers for asynchronous calls where it is installed."""

from collections.abc import AsyncIterator
from functools import wraps
from types import ModuleType
from typing import Any

from runoff_harness.usage.wire.bodies import BodyReader
from runoff_harness.usage.wire.watch import AsyncPassing, Patch, outgoing


def patches(aiohttp: ModuleType) -> list[Patch]:
    if not hasattr(aiohttp, "ClientMiddlewareType"):  # It came with 3.12.
        return []
    return [(aiohttp.ClientSession, "request", _request)]


def _request(request: Any) -> Any:
    @wraps(request)
    def watched(session: Any, method: Any, url: Any, **options: Any) -> Any:
        content = options.get("json") or options.get("data")
        if going := outgoing(str(method).upper(), url, content):

            async def middleware(prepared: Any, send: Any) -> Any:
                with await going.begin_async() as sending:
                    response = await send(prepared)
                reader = sending.respond(response.status, response.headers)
                response.content = _Content(response.content, reader)
                return response

            # A request's middlewares replace the session's, which has no public way to list them.
            theirs = options.get("middlewares")
            if theirs is None:
                theirs = getattr(session, "_middlewares", None) or ()
            options["middlewares"] = (*theirs, middleware)
        return request(session, method, url, **options)

    return watched


class _Content:
    """Stands in for a response's stream, and shows the reader what is read from it."""

    def __init__(self, stream: Any, reader: BodyReader) -> None:
        self._stream, self._reader = stream, reader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return AsyncPassing(self._stream.__aiter__(), self._reader)

    def iter_any(self) -> AsyncIterator[bytes]:
        return AsyncPassing(self._stream.iter_any(), self._reader)

    def iter_chunked(self, n: int) -> AsyncIterator[bytes]:
        return AsyncPassing(self._stream.iter_chunked(n), self._reader)

    async def read(self, n: int = -1) -> bytes:
        return await self._shown(self._stream.read(n))

    async def readany(self) -> bytes:
        return await self._shown(self._stream.readany())

    async def readline(self, **options: Any) -> bytes:
        return await self._shown(self._stream.readline(**options))

    async def _shown(self, reading: Any) -> bytes:
        try:
            piece: bytes = await reading
        except BaseException as error:
            self._reader.end(error)
            raise
        self._reader.feed(piece)
        if self._stream.at_eof():
            self._reader.end()
        return piece
