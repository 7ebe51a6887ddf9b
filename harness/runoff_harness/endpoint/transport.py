"""Send one POST and hand back its reply: directly on asyncio, and by httpx2 for trio and proxies.

Neither way retries, follows a redirect or limits its connections, because a retry must be recorded
and a wait for a connection would be timed as part of the call.
"""

import asyncio
import math
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from functools import cache
from typing import Final, NamedTuple

import httpx2
from anyio.lowlevel import RunVar

from runoff_harness.endpoint import connections
from runoff_harness.endpoint.address import Address
from runoff_harness.endpoint.connections import CONNECT_S, KEEP_IDLE_S, Origin, Post
from runoff_harness.recording.lag import running_loop
from runoff_harness.usage.wire.of_httpx import WATCH
from runoff_traces.errors import InputError
from runoff_traces.files import cause

_HTTPX_UNSENT: Final = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class _Relayed(NamedTuple):
    """A reply from httpx2, whose body is yet to be read, whole or in pieces."""

    status: int
    headers: Mapping[str, str]
    aread: Callable[[], Awaitable[bytes]]
    aiter_bytes: Callable[[], AsyncIterator[bytes]]


Response = Post | _Relayed


async def events_of(response: Response) -> AsyncGenerator[str, None]:
    """The data of each server-sent event, until the stream ends or is cut."""
    stream = httpx2.Response(
        response.status,
        headers={"content-type": "text/event-stream"},
        content=response.aiter_bytes(),
        request=httpx2.Request("POST", "/"),
    )
    with suppress(ConnectionError, httpx2.TransportError):
        async with aclosing(aiter(httpx2.EventSource(stream))) as events:  # type: ignore[type-var]
            async for event in events:
                yield event.data


class Transport:
    """The way to one address.

    Raises InputError if the proxy or the certificates that the environment names are unusable.
    """

    def __init__(self, address: Address) -> None:
        self._url = url = address.url.copy_with(username="", password="")
        self._proxy = address.proxy
        self._tls = None
        is_secure = url.scheme == "https"
        if is_secure or (self._proxy or "").startswith("https"):
            self._tls = _tls_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
        port = url.port or (443 if is_secure else 80)
        self._origin = Origin(url.raw_host.decode(), port, self._tls)
        # llama.cpp drops the connection after a stream without saying so, and the next request on
        # it would be lost. Without TLS, a new connection costs almost nothing.
        closing = {} if is_secure else {"connection": "close"}
        self._headers = {False: address.headers, True: address.headers | closing}  # By `streamed`.
        self._heads = {streamed: _head(url, sent) for streamed, sent in self._headers.items()}
        self._clients = RunVar[httpx2.AsyncClient]("client")  # Connections belong to one loop.
        if self._proxy:
            self._new_client()

    def post(
        self, content: bytes, *, streamed: bool, patience_s: float
    ) -> AbstractAsyncContextManager[Response]:
        """Raises as `Post` does."""
        loop = running_loop()
        if self._proxy or not isinstance(loop, asyncio.AbstractEventLoop):
            return self._post_by_httpx(content, self._headers[streamed], patience_s)
        request = b"%bcontent-length: %d\r\n\r\n%b" % (self._heads[streamed], len(content), content)
        return Post(loop, self._origin, request, patience_s)

    async def aclose(self) -> None:
        """Close this event loop's idle connections."""
        if client := self._clients.get(None):
            self._clients.set(self._new_client())
            await client.aclose()
        await connections.close_idle(running_loop())

    @asynccontextmanager
    async def _post_by_httpx(
        self, content: bytes, headers: Mapping[str, str], patience_s: float
    ) -> AsyncIterator[Response]:
        client = self._clients.get(None)
        if client is None:
            self._clients.set(client := self._new_client())
        read_s = patience_s if patience_s < math.inf else None
        try:
            async with client.stream(
                "POST",
                self._url,
                content=content,
                headers=headers,
                timeout=httpx2.Timeout(None, connect=CONNECT_S, read=read_s),
                extensions={WATCH: False},  # The endpoint reports its own requests.
            ) as response:
                yield _Relayed(
                    response.status_code, response.headers, response.aread, response.aiter_bytes
                )
        except _HTTPX_UNSENT as error:
            raise ConnectionRefusedError(_reason(error)) from None
        except httpx2.ReadTimeout:
            raise connections.silence(patience_s) from None
        except httpx2.RequestError as error:
            raise ConnectionError(_reason(error)) from None

    def _new_client(self) -> httpx2.AsyncClient:
        try:
            return httpx2.AsyncClient(
                verify=self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=self._proxy,
                trust_env=False,
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_IDLE_S),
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


def _head(url: httpx2.URL, headers: Mapping[str, str]) -> bytes:
    """A request up to its length. `Address` has checked the headers, and httpx2 quoted the URL."""
    headers = {"host": url.netloc.decode(), "accept-encoding": "identity", **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return b"POST %b HTTP/1.1\r\n%b" % (url.raw_path, lines.encode())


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
    earlier = error.__cause__ or error.__context__
    if earlier and not str(error):  # As trio wraps a certificate's error.
        return _reason(earlier)
    return str(error) or type(error).__name__
