"""One HTTP/1.1 request and its reply, on an asyncio connection. httptools parses the reply.

A general client spends five times as long on a request, which would be half of all that the server
does.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import cast

import httptools
import httpx2


class Exchange:
    """A reply as it arrives. Reading it raises ConnectionError if the rest was lost."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}  # With lower-case names.
        self.is_reusable = self._is_whole = False
        self._loop = loop
        self._pieces: list[bytes] = []
        self._error: ConnectionError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self.parser = httptools.HttpResponseParser(self)
        # What httpx2 accepts. The danger is to a proxy, which would pass such a message on.
        self.parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_chunked_length=True, lenient_optional_cr_before_lf=True
        )

    async def aread(self) -> bytes:
        if "content-encoding" in self.headers:
            return b"".join([piece async for piece in self.aiter_bytes()])
        while not self._is_whole:
            await self.news()
        return b"".join(self._pieces)

    async def aiter_bytes(self) -> AsyncIterator[bytes]:
        encoding = {"content-encoding": self.headers.get("content-encoding", "identity")}
        decoding = httpx2.Response(200, headers=encoding, content=self._raw())
        try:
            async for piece in decoding.aiter_bytes():
                yield piece
        except httpx2.DecodingError as error:
            raise ConnectionError(f"the reply cannot be decompressed: {error}") from None

    def news(self) -> asyncio.Future[None]:
        """It is done when more has arrived, or the connection is lost."""
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        return self._waiter

    def receive(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the reply is not HTTP")
        self._wake()

    def end_of_input(self, error: Exception | None) -> None:
        has_length = "content-length" in self.headers or "transfer-encoding" in self.headers
        if self.status and not (error or has_length or self._error):
            self._is_whole = True  # Such a body ends where its connection does.
        self._fail(str(error or "") or "the server closed the connection")
        self._wake()

    # The parser calls the next five. Looking in vain for its other hooks would be slow.
    on_url = on_status = on_chunk_header = on_chunk_complete = None

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise ConnectionError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status
        else:  # An interim reply, such as 103 Early Hints.
            self.headers.clear()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self.status:
            self._is_whole, self.is_reusable = True, self.parser.should_keep_alive()

    async def _raw(self) -> AsyncIterator[bytes]:
        while self._pieces or not self._is_whole:
            if self._pieces:
                pieces, self._pieces = self._pieces, []
                yield b"".join(pieces)
            else:
                await self.news()

    def _fail(self, reason: str) -> None:
        self._error, self.is_reusable = self._error or ConnectionError(reason), False

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Connection(asyncio.Protocol):
    """It carries one exchange at a time."""

    _exchange: Exchange | None = None

    async def ask(self, request: bytes) -> Exchange:
        """Send a request, and wait for the head of its reply. Any failure closes the connection."""
        self._exchange = exchange = Exchange(self._loop)
        try:
            self.transport.write(request)
            while not exchange.status:
                await exchange.news()
        except BaseException:
            self.end_exchange()
            self.close()
            raise
        return exchange

    def end_exchange(self) -> bool:
        """Whether another can follow. A server may refuse a request before it has all been sent."""
        exchange, self._exchange = self._exchange, None
        assert exchange
        del exchange.parser  # The two refer to each other, which would keep them alive.
        return exchange.is_reusable and not self.transport.get_write_buffer_size()

    def close(self) -> None:
        if not self.transport.is_closing():
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._loop, self.transport = asyncio.get_running_loop(), cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._exchange:
            self._exchange.receive(data)
        else:  # Some servers say 408 as they drop an idle connection.
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        if self._exchange:
            self._exchange.end_of_input(error)
