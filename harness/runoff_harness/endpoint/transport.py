"""Send one POST and hand back its reply.

It goes over our own connections, or by httpx2 on trio and to a proxy that speaks TLS or SOCKS.
Neither way retries, follows a redirect or limits its connections, because a retry must be recorded
and a wait for a connection would be timed as part of the call.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from functools import cache
from typing import Final, NamedTuple

import httpx2
from anyio.lowlevel import RunVar

from runoff_harness.endpoint import connections
from runoff_harness.endpoint.address import Address, basic_authorization
from runoff_harness.endpoint.connections import CONNECT_S, KEEP_IDLE_S, Post, Route
from runoff_harness.endpoint.exchange import Exchange
from runoff_harness.recording.lag import running_loop
from runoff_harness.usage.wire.of_httpx import WATCH
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import cause

_HTTPX_UNSENT: Final = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class _Relayed(NamedTuple):
    """A reply from httpx2, whose body is yet to be read, whole or in pieces."""

    status: int
    headers: Mapping[str, str]
    aread: Callable[[], Awaitable[bytes]]
    aiter_bytes: Callable[[], AsyncIterator[bytes]]


Response = Exchange | _Relayed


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
        # llama.cpp drops the connection after a stream without saying so, and the next request on
        # it would be lost. Without TLS, a new connection costs almost nothing.
        closing = {} if is_secure else {"connection": "close"}
        self._headers = {False: address.headers, True: address.headers | closing}  # By `streamed`.
        self._clients = RunVar[httpx2.AsyncClient]("client")  # Connections belong to one loop.
        proxy = None
        if self._proxy:
            self._new_client()
            proxy = httpx2.URL(self._proxy)
        self._route = _route(url, proxy, self._tls if is_secure else None)
        self._heads = {key: _head(url, proxy, sent) for key, sent in self._headers.items()}

    def post(self, content: bytes, *, streamed: bool) -> AbstractAsyncContextManager[Response]:
        """Raises as `Post` does."""
        loop = running_loop()
        if not self._route or not isinstance(loop, asyncio.AbstractEventLoop):
            return self._post_by_httpx(content, self._headers[streamed])
        request = b"%bcontent-length: %d\r\n\r\n%b" % (self._heads[streamed], len(content), content)
        return Post(loop, self._route, request)

    async def aclose(self) -> None:
        """Close this event loop's idle connections."""
        if client := self._clients.get(None):
            self._clients.set(self._new_client())
            await client.aclose()
        await connections.close_idle(running_loop())

    @asynccontextmanager
    async def _post_by_httpx(
        self, content: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[Response]:
        client = self._clients.get(None)
        if client is None:
            self._clients.set(client := self._new_client())
        try:
            async with client.stream(
                "POST",
                self._url,
                content=content,
                headers=headers,
                extensions={WATCH: False},  # The endpoint reports its own requests.
            ) as response:
                yield _Relayed(
                    response.status_code, response.headers, response.aread, response.aiter_bytes
                )
        except _HTTPX_UNSENT as error:
            raise ConnectionRefusedError(_reason(error)) from None
        except httpx2.RequestError as error:
            raise ConnectionError(_reason(error)) from None

    def _new_client(self) -> httpx2.AsyncClient:
        try:
            return httpx2.AsyncClient(
                verify=self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=self._proxy,
                trust_env=False,
                timeout=httpx2.Timeout(None, connect=CONNECT_S),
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


def _route(url: httpx2.URL, proxy: httpx2.URL | None, tls: ssl.SSLContext | None) -> Route | None:
    """None if the proxy is reached by TLS or SOCKS."""
    host, port = url.raw_host.decode(), url.port or (443 if tls else 80)
    name = host if tls else None
    if proxy is None:
        return Route(host, port, tls, name, None)
    if proxy.scheme != "http":
        return None
    tunnel = None
    if tls:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        tunnel = _lines(f"CONNECT {target}", {"host": target} | _credentials(proxy)) + b"\r\n"
    return Route(proxy.raw_host.decode(), proxy.port or 80, tls, name, tunnel)


def _head(url: httpx2.URL, proxy: httpx2.URL | None, headers: Mapping[str, str]) -> bytes:
    """A request up to its length. `Address` has checked the headers, and httpx2 quoted the URL."""
    host, target = url.netloc.decode(), url.raw_path.decode()
    headers = {"host": host, "accept-encoding": "gzip, deflate", **headers}
    if proxy and url.scheme == "http":
        return _lines(f"POST http://{host}{target}", headers | _credentials(proxy))
    return _lines(f"POST {target}", headers)


def _credentials(proxy: httpx2.URL) -> dict[str, str]:
    return {"proxy-authorization": basic_authorization(proxy)} if proxy.userinfo else {}


def _lines(request: str, headers: Mapping[str, str]) -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{request} HTTP/1.1\r\n{fields}".encode()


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
