"""Send one POST and hand back its reply: by aiohttp, or by httpx2 on trio and through SOCKS.

Neither way retries, follows a redirect or limits its connections, because a retry must be recorded
and a wait for a connection would be timed as part of the call.
"""

import asyncio
import io
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cache
from typing import Final, NamedTuple

import aiohttp
import httpx2
import yarl
from anyio.lowlevel import RunVar

from runoff_harness.endpoint.address import Address
from runoff_harness.endpoint.connections import (
    CONNECT_S,
    KEEP_ALIVE,
    KEEP_IDLE_S,
    close_if_idle,
    shared_session,
)
from runoff_harness.recording.lag import running_loop
from runoff_harness.usage.connection_errors import UNSENT, is_among
from runoff_harness.usage.wire.of_httpx import WATCH
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import cause

_LARGEST_EVENT_BYTES: Final = 64 << 20
_LARGEST_WRITE_BYTES: Final = 1 << 20  # aiohttp wants a larger body as a file.
_UNWATCHED: Final = {WATCH: False}  # The endpoint reports its own requests.
_NO_TLS: Final = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It spares loading the certificates.
_FAILURES: Final = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, httpx2.RequestError)


class Response(NamedTuple):
    """A reply whose body is yet to be read, whole or in pieces."""

    status: int
    headers: Mapping[str, str]  # Names are found in any case.
    read: Callable[[], Awaitable[bytes]]
    pieces: Callable[[], AsyncIterator[bytes]]

    @property
    def is_stream(self) -> bool:
        return self.status < 300 and "event-stream" in self.headers.get("content-type", "").lower()

    async def events(self) -> AsyncGenerator[str, None]:
        """The data of each server-sent event, until the stream ends or is cut."""
        stream = httpx2.Response(
            self.status,
            headers={"content-type": "text/event-stream"},
            content=self.pieces(),
            request=httpx2.Request("POST", "/"),
        )
        source = httpx2.EventSource(stream, max_event_size=_LARGEST_EVENT_BYTES)
        with suppress(*_FAILURES):
            async with aclosing(aiter(source)) as events:  # type: ignore[type-var]
                async for event in events:
                    yield event.data


class Transport:
    """The way to one address.

    Raises InputError if the proxy or the certificates that the environment names are unusable.
    """

    def __init__(self, address: Address) -> None:
        self._url = yarl.URL(str(address.url.copy_with(username="", password="")), encoded=True)
        self._headers = address.headers
        self._proxy = address.proxy
        self._is_socks = (self._proxy or "").startswith("socks")
        self._tls = _NO_TLS
        if self._url.scheme == "https" or (self._proxy or "").startswith("https"):
            self._tls = _tls_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
        self._httpx_clients = RunVar[httpx2.AsyncClient]("client")  # They belong to one loop.
        if self._proxy:
            self._new_httpx_client()

    @asynccontextmanager
    async def post(
        self, content: bytes, headers: Mapping[str, str], *, streamed: bool
    ) -> AsyncIterator[Response]:
        """Raises ConnectionRefusedError if nothing was sent, and ConnectionError if it was lost."""
        headers = {**headers, **self._headers}
        if streamed and self._url.scheme == "http":
            # llama.cpp drops the connection after a stream without saying so, and the next request
            # on it would be lost. Without TLS, a new connection costs almost nothing.
            headers["connection"] = "close"
        send = self._by_aiohttp
        if self._is_socks or not isinstance(running_loop(), asyncio.AbstractEventLoop):
            send = self._by_httpx
        try:
            async with send(content, headers) as response:
                yield response
        except aiohttp.ClientHttpProxyError as error:
            raise ConnectionRefusedError(f"the proxy answered {error.status}") from None
        except _FAILURES as error:
            if is_among(error, UNSENT):
                raise ConnectionRefusedError(_reason(error)) from None
            raise ConnectionError(_reason(error)) from None

    async def aclose(self) -> None:
        """Close this event loop's idle connections."""
        if client := self._httpx_clients.get(None):
            self._httpx_clients.set(self._new_httpx_client())
            await client.aclose()
        await close_if_idle(running_loop())

    @asynccontextmanager
    async def _by_aiohttp(
        self, content: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[Response]:
        async with (
            shared_session() as session,
            session.post(
                self._url,
                data=content if len(content) < _LARGEST_WRITE_BYTES else io.BytesIO(content),
                headers=headers,
                proxy=self._proxy,
                ssl=self._tls,
                allow_redirects=False,
                trace_request_ctx=_UNWATCHED,
            ) as reply,
        ):
            yield Response(reply.status, reply.headers, reply.read, reply.content.iter_any)

    @asynccontextmanager
    async def _by_httpx(
        self, content: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[Response]:
        client = self._httpx_clients.get(None)
        if client is None:
            self._httpx_clients.set(client := self._new_httpx_client())
        async with client.stream(
            "POST", str(self._url), content=content, headers=headers, extensions=_UNWATCHED
        ) as reply:
            yield Response(reply.status_code, reply.headers, reply.aread, reply.aiter_bytes)

    def _new_httpx_client(self) -> httpx2.AsyncClient:
        try:
            transport = httpx2.AsyncHTTPTransport(
                verify=self._tls,
                proxy=self._proxy,
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_IDLE_S),
                socket_options=KEEP_ALIVE,
            )
        except ImportError:
            raise InputError(
                "The environment names a SOCKS proxy, which needs one more package. "
                "Run `pip install socksio`, or add the endpoint's host to NO_PROXY."
            ) from None
        except (ValueError, httpx2.InvalidURL):  # The URL is not repeated: it may hold a password.
            raise InputError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http, https or "
                "socks5 URL. Correct it, or add the endpoint's host to NO_PROXY."
            ) from None
        timeout = httpx2.Timeout(None, connect=CONNECT_S)
        return httpx2.AsyncClient(transport=transport, trust_env=False, timeout=timeout)


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        variable = f"SSL_CERT_FILE={file}" if file else f"SSL_CERT_DIR={folder}"
        raise InputError(
            f"{variable}: the certificates cannot be read: {cause(error)}. Correct it, or unset it."
        ) from None


def _reason(error: BaseException) -> str:
    """Some of aiohttp's own messages hold the URL, which may hold a key."""
    if isinstance(error, aiohttp.ClientResponseError):
        return "the reply is not HTTP"
    if isinstance(error, aiohttp.ConnectionTimeoutError | httpx2.ConnectTimeout):
        return f"no connection within {CONNECT_S} s"
    earlier = error.__cause__ or error.__context__
    if earlier and (not str(error) or isinstance(error, aiohttp.ClientConnectorError)):
        return _reason(earlier)
    return str(error) or type(error).__name__
