"""The connections of an asyncio loop, which are kept open between requests."""

import asyncio
import math
import socket
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Final, NamedTuple, Self

import aiohappyeyeballs

from runoff_harness.endpoint.exchange import Connection, Exchange

CONNECT_S: Final = 30
KEEP_IDLE_S: Final = 2  # Servers drop an idle connection after 5 s, and a request on it is lost.
_KEEP_ADDRESSES_S: Final = 10
_NEXT_ADDRESS_S: Final = 0.25  # How long one of a host's addresses is tried alone (RFC 8305).


class Route(NamedTuple):
    """How to reach a server."""

    host: str  # Of the server, or of the proxy before it.
    port: int
    tls: ssl.SSLContext | None
    tls_name: str | None  # The name that the server's certificate must have.
    tunnel: bytes | None  # The CONNECT request that the proxy needs first, if any.


class Post:
    """Entering it sends a request, and gives its reply as soon as the head has come.

    Raises ConnectionRefusedError if nothing was sent, and ConnectionError if the reply was lost.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, route: Route, request: bytes) -> None:
        self._loop, self._route, self._request = loop, route, request

    async def __aenter__(self) -> Exchange:
        self._pool = pool = _pools.get(self._loop) or await _Pool.open(self._loop)
        self._connection = pool.take_idle(self._route) or await pool.connect(self._route)
        return await self._connection.ask(self._request)

    async def __aexit__(self, *_: object) -> None:
        if self._connection.end_exchange():
            self._pool.keep(self._route, self._connection)
        else:  # This is what tells a server to stop working on the request.
            self._connection.close()


class _Pool:
    """All endpoints share the one of their event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._idle: defaultdict[Route, list[tuple[float, Connection]]] = defaultdict(list)
        self._sweep: asyncio.TimerHandle | None = None
        self._lookups: dict[Route, tuple[float, asyncio.Future[Sequence[Any]]]] = {}
        # The loop's own threads may all be busy with the user's work, and a call would wait.
        self._resolver = ThreadPoolExecutor(thread_name_prefix="runoff-dns")
        self._lifetime = self._live()

    @classmethod
    async def open(cls, loop: asyncio.AbstractEventLoop) -> Self:
        pool = cls(loop)
        await anext(pool._lifetime)
        return pool

    def take_idle(self, route: Route) -> Connection | None:
        idle = self._idle[route]
        while idle:
            expires_at, connection = idle.pop()
            if self._loop.time() < expires_at and not connection.transport.is_closing():
                return connection
            connection.close()
        return None

    def keep(self, route: Route, connection: Connection) -> None:
        self._idle[route].append((self._loop.time() + KEEP_IDLE_S, connection))
        self._sweep = self._sweep or self._loop.call_later(KEEP_IDLE_S, self._close_expired)

    async def connect(self, route: Route) -> Connection:
        try:
            async with asyncio.timeout(CONNECT_S):
                addresses = await asyncio.shield(self._addresses(route))
                connected = await aiohappyeyeballs.start_connection(
                    addresses, happy_eyeballs_delay=_NEXT_ADDRESS_S
                )
                _, connection = await self._loop.create_connection(Connection, sock=connected)
                await self._secure(connection, route)
        except TimeoutError:
            raise ConnectionRefusedError(f"no connection within {CONNECT_S} s") from None
        except (OSError, UnicodeError) as error:
            reason = str(error) or type(error).__name__
            raise ConnectionRefusedError(f"cannot connect: {reason}") from None
        return connection

    async def close_idle(self) -> None:
        self._close_expired(by=math.inf)
        await asyncio.sleep(0)  # The sockets are closed on the loop's next turn.

    def _addresses(self, route: Route) -> asyncio.Future[Sequence[Any]]:
        def forget_failure(lookup: asyncio.Future[Sequence[Any]]) -> None:
            if lookup.cancelled() or lookup.exception():
                self._lookups.pop(route, None)

        expires_at, lookup = self._lookups.get(route, (0, None))
        if lookup is None or self._loop.time() > expires_at:
            find = partial(socket.getaddrinfo, route.host, route.port, type=socket.SOCK_STREAM)
            lookup = self._loop.run_in_executor(self._resolver, find)
            lookup.add_done_callback(forget_failure)
            self._lookups[route] = self._loop.time() + _KEEP_ADDRESSES_S, lookup
        return lookup

    async def _secure(self, connection: Connection, route: Route) -> None:
        try:
            if route.tunnel:
                reply = await connection.ask(route.tunnel)
                connection.end_exchange()
                if reply.status >= 300:
                    raise ConnectionError(f"the proxy answered {reply.status}")
            if connection.transport.is_closing():
                raise ConnectionError("the server closed the connection")
            if route.tls:
                secured = await self._loop.start_tls(
                    connection.transport, connection, route.tls, server_hostname=route.tls_name
                )
                if secured is None:
                    raise ConnectionError("the server closed the connection")
                connection.transport = secured
        except BaseException:
            connection.close()
            raise

    def _close_expired(self, by: float | None = None) -> None:
        by = by or self._loop.time()
        for idle in self._idle.values():
            while idle and idle[0][0] <= by:
                idle.pop(0)[1].close()
        if self._sweep:
            self._sweep.cancel()
        self._sweep = None
        if any(self._idle.values()):
            self._sweep = self._loop.call_later(KEEP_IDLE_S, self._close_expired)

    async def _live(self) -> AsyncGenerator[None, None]:
        """asyncio closes every open generator as it shuts down, so nobody has to close us."""
        _pools[self._loop] = self
        try:
            yield
        finally:
            del _pools[self._loop]
            self._resolver.shutdown(wait=False)
            await self.close_idle()


_pools: Final[dict[object, _Pool]] = {}


async def close_idle(loop: object) -> None:
    if pool := _pools.get(loop):
        await pool.close_idle()
