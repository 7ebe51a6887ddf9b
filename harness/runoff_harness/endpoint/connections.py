"""The connections that all the endpoints of an asyncio loop share, and how any is kept alive."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http_parser import HttpResponseParserPy

CONNECT_S: Final = 30
KEEP_IDLE_S: Final = 2  # Servers drop an idle connection after 5 s, and a request on it is lost.
# A model may think in silence for many minutes, and a NAT forgets a connection after about four.
KEEP_ALIVE: Final = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), 60)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")  # macOS renames the first.
    if hasattr(socket, name)
]
_BUFFER_BYTES: Final = 64 << 10  # It is also the longest header.


class _Connection(ResponseHandler):
    """aiohttp's connection, without two ways in which it loses a reply that was paid for."""

    def set_response_params(self, **options: Any) -> None:
        """Its compiled parser refuses a Content-Length that a proxy has repeated."""
        super().set_response_params(**options)
        self._parser = HttpResponseParserPy(
            self,
            self._loop,
            _BUFFER_BYTES,
            max_line_size=_BUFFER_BYTES,
            max_field_size=_BUFFER_BYTES,
            response_with_body=not options.get("skip_payload"),
            payload_exception=aiohttp.ClientPayloadError,
            read_until_eof=True,
        )

    def is_connected(self) -> bool:
        """What a server sent while the connection was idle must not answer the next request."""
        return super().is_connected() and not self._buffer


class _Pool:
    def __init__(self) -> None:
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=KEEP_IDLE_S, socket_factory=_kept_alive_socket
        )
        loop = asyncio.get_running_loop()
        connector._factory = partial(_Connection, loop=loop)  # type: ignore[assignment]
        self.session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_S),
        )
        self.in_flight = 0
        self.lifetime = self._live(loop)

    async def _live(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        """asyncio closes every open generator as it shuts down, so nobody has to close this."""
        _pools[loop] = self
        try:
            yield
        finally:
            del _pools[loop]
            await self.session.close()


_pools: Final[dict[object, _Pool]] = {}


@asynccontextmanager
async def shared_session() -> AsyncIterator[aiohttp.ClientSession]:
    """The running loop's session, for one request."""
    pool = _pools.get(asyncio.get_running_loop())
    if pool is None:
        pool = _Pool()
        await anext(pool.lifetime)
    pool.in_flight += 1
    try:
        yield pool.session
    finally:
        pool.in_flight -= 1


async def close_if_idle(loop: object) -> None:
    if (pool := _pools.get(loop)) and not pool.in_flight:
        await pool.lifetime.aclose()


def _kept_alive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    for option in KEEP_ALIVE:
        opened.setsockopt(*option)
    return opened
