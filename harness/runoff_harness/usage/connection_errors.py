"""What each HTTP library's connection errors mean. They are known by name, so none is imported."""

from collections.abc import Iterable
from typing import Final

# No connection could be made.
UNREACHABLE: Final = frozenset(
    {
        "ConnectionRefusedError",  # The standard library.
        "gaierror",
        "ConnectError",  # httpx.
        "ConnectTimeout",
        "ClientConnectorError",  # aiohttp.
        "ConnectionTimeoutError",
        "NewConnectionError",  # urllib3.
        "EndpointConnectionError",  # botocore.
    }
)
# No byte of the request has left, so it cost nothing.
UNSENT: Final = UNREACHABLE | {
    "PoolTimeout",  # httpx.
    "ProxyError",
    "UnsupportedProtocol",
    "ClientHttpProxyError",  # aiohttp.
}
# Any fault of the connection. After the rest of these, the request may have been paid for.
BROKEN: Final = UNSENT | {
    "ConnectionError",  # The standard library, requests and botocore.
    "ConnectionResetError",
    "IncompleteRead",
    "URLError",
    "ChunkedEncodingError",  # requests.
    "ReadTimeout",
    "TransportError",  # httpx.
    "ReadError",
    "RemoteProtocolError",
    "ClientConnectionError",  # aiohttp.
    "ClientPayloadError",
    "HTTPClientError",  # botocore.
    "IncompleteReadError",
    "APIConnectionError",  # openai and anthropic.
    "ModelConnectionError",  # pydantic-ai.
}


def family(error: BaseException) -> set[str]:
    """The names of an exception's class and of its base classes."""
    return {kind.__name__ for kind in type(error).__mro__}


def is_among(error: BaseException, names: Iterable[str]) -> bool:
    return not family(error).isdisjoint(names)
