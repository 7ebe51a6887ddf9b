"""Direct connections on asyncio: a pool of them, and one POST at a time on each.

asyncio does the sockets and TLS, and httptools parses the replies. A general client spends five
times as long on a request, which would be half of all that the server does.
"""

import asyncio
import socket
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Final, NamedTuple, Self, cast

import aiohappyeyeballs
import httptools

CONNECT_S: Final = 30
KEEP_IDLE_S: Final = 2  # Servers drop an idle connection after 5 s, and a request on it is lost.
_NEXT_ADDRESS_S: Final = 0.25  # How long one of a host's addresses is tried alone (RFC 8305).


class Origin(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None


class Post:
    """A request and its reply. Entering it sends the request, and waits for the reply's head.

    Raises ConnectionRefusedError if nothing was sent, ConnectionError if the reply was lost, and
    TimeoutError if the server was silent for `patience_s`.
    """

    status = 0
    is_whole = is_reusable = False
    _error: OSError | None = None
    _waiter: asyncio.Future[None] | None = None

    def __init__(
        self, loop: asyncio.AbstractEventLoop, origin: Origin, request: bytes, patience_s: float
    ) -> None:
        self.headers: dict[str, str] = {}  # With lower-case names.
        self.patience_s = patience_s
        self._loop, self._origin, self._request = loop, origin, request
        self._pieces: list[bytes] = []

    async def __aenter__(self) -> Self:
        pool = _pools.get(self._loop) or await _Pool.open(self._loop)
        self._connection = pool.take_idle(self._origin) or await pool.connect(self._origin)
        self._parser = httptools.HttpResponseParser(self)
        # What httpx2 accepts. The danger is to a proxy, which would pass such a message on.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True, lenient_optional_cr_before_lf=True
        )
        self._connection.send(self, self._request)
        try:
            while not self.status:
                await self._news()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._connection.release(reuse=self.is_reusable)
        del self._parser  # It refers to this, and would leave both to the garbage collector.

    async def aread(self) -> bytes:
        while not self.is_whole:
            await self._news()
        return b"".join(self._pieces)

    async def aiter_bytes(self) -> AsyncIterator[bytes]:
        while self._pieces or not self.is_whole:
            if self._pieces:
                pieces, self._pieces = self._pieces, []
                yield b"".join(pieces)
            else:
                await self._news()

    def receive(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(ConnectionError("the reply is not HTTP"))
        self._wake()

    def end_of_input(self, error: Exception | None) -> None:
        has_length = "content-length" in self.headers or "transfer-encoding" in self.headers
        if self.status and not (error or has_length or self._error):
            self.is_whole = True  # Such a body ends where its connection does.
        self.fail(ConnectionError(str(error or "the server closed the connection")))

    def fail(self, error: OSError) -> None:
        self._error, self.is_reusable = self._error or error, False
        self._wake()

    # The parser calls the next five. Looking in vain for its other hooks would be slow.
    on_url = on_status = on_chunk_header = on_chunk_complete = None

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ConnectionError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode().lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:  # An interim reply, such as 103 Early Hints.
            self.headers.clear()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self.status:
            self.is_whole, self.is_reusable = True, self._parser.should_keep_alive()

    def _news(self) -> asyncio.Future[None]:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Connection(asyncio.Protocol):
    _post: Post | None = None

    def __init__(self, loop: asyncio.AbstractEventLoop, idle: dict["_Connection", None]) -> None:
        self._loop, self._idle = loop, idle
        self.active_at = loop.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._timer = self._loop.call_later(KEEP_IDLE_S, self._check_silence)

    def data_received(self, data: bytes) -> None:
        self.active_at = self._loop.time()
        if self._post:
            self._post.receive(data)
        else:  # Some servers say 408 as they drop an idle connection.
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._idle.pop(self, None)
        if self._post:
            self._post.end_of_input(error)

    def send(self, post: Post, request: bytes) -> None:
        self._post, self.active_at = post, self._loop.time()
        self.transport.write(request)

    def release(self, *, reuse: bool) -> None:
        """Closing a connection is what tells the server to stop working on its request."""
        self._post = None
        # A server may refuse a large request before it has all been sent.
        if reuse and not self.transport.get_write_buffer_size():
            self._idle[self] = None
        else:
            self.transport.abort()

    def _check_silence(self) -> None:
        self._timer = self._loop.call_later(KEEP_IDLE_S, self._check_silence)
        silent_s, post = self._loop.time() - self.active_at, self._post
        if post and silent_s >= post.patience_s:
            post.fail(silence(post.patience_s))
        elif self in self._idle and silent_s >= KEEP_IDLE_S:
            self.transport.abort()


class _Pool:
    """The idle connections of one event loop, which all endpoints share."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._idle: defaultdict[Origin, dict[_Connection, None]] = defaultdict(dict)
        self._lifetime = self._live()

    @classmethod
    async def open(cls, loop: asyncio.AbstractEventLoop) -> Self:
        pool = cls(loop)
        await anext(pool._lifetime)
        return pool

    def take_idle(self, origin: Origin) -> _Connection | None:
        idle = self._idle[origin]
        while idle:
            connection, _ = idle.popitem()
            is_fresh = self._loop.time() - connection.active_at < KEEP_IDLE_S
            if is_fresh and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def connect(self, origin: Origin) -> _Connection:
        loop, idle = self._loop, self._idle[origin]
        try:
            async with asyncio.timeout(CONNECT_S):
                found = await loop.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
                connected = await aiohappyeyeballs.start_connection(
                    found, happy_eyeballs_delay=_NEXT_ADDRESS_S
                )
                transport, connection = await loop.create_connection(
                    lambda: _Connection(loop, idle),
                    sock=connected,
                    ssl=origin.tls,
                    server_hostname=origin.host if origin.tls else None,
                )
        except TimeoutError:
            raise ConnectionRefusedError(f"no connection within {CONNECT_S} s") from None
        except (OSError, UnicodeError) as error:
            raise ConnectionRefusedError(f"cannot connect: {error!s}") from None
        if transport.is_closing():
            raise ConnectionRefusedError("cannot connect: the server closed the connection")
        return connection

    async def close_idle(self) -> None:
        for idle in self._idle.values():
            for connection in list(idle):
                connection.transport.abort()
        await asyncio.sleep(0)  # The sockets are closed on the loop's next turn.

    async def _live(self) -> AsyncGenerator[None, None]:
        """asyncio closes every open generator as it shuts down, so nobody has to close us."""
        _pools[self._loop] = self
        try:
            yield
        finally:
            del _pools[self._loop]
            await self.close_idle()


_pools: Final[dict[object, _Pool]] = {}


async def close_idle(loop: object) -> None:
    if pool := _pools.get(loop):
        await pool.close_idle()


def silence(seconds: float) -> TimeoutError:
    return TimeoutError(f"no progress for {seconds / 60:g} minutes")
