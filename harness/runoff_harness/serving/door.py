"""Who may make the server spend money, and how much they may send."""

import hmac
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Final

from runoff_harness.endpoint.address import is_loopback
from runoff_harness.serving.api_errors import ApiError
from runoff_traces.base.errors import InputError

LARGEST_BODY_MB: Final = 16
_LARGEST_BODY: Final = LARGEST_BODY_MB << 20

Headers = Mapping[bytes, bytes]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]


def client_key(host: str, variable: str | None) -> str | None:
    """The key that clients must send. Raises InputError if there is none and one is needed."""
    if variable is None:
        if not is_loopback(host):
            raise InputError(
                f"Anyone who can reach {host or 'this machine'} could spend your money. Put a key "
                "in an environment variable and name it with `client_key_env`, or leave out `host`."
            )
        return None
    key = os.environ.get(variable, "").strip()
    if not key:  # The name is not repeated, since people paste the key in its place.
        raise InputError("The environment variable that `client_key_env` names is not set.")
    return key


def check_client(headers: Headers, key: str | None) -> None:
    """Raises ApiError unless the request has the key or, without one, is from a local program."""
    if key is not None:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), os.fsencode(key)):
            said = "Send this server's client key as the API key."
            raise ApiError(401, said, "invalid_api_key", headers={"www-authenticate": "Bearer"})
    # A browser names the page behind every POST. A page that points its own domain at this
    # machine still has that domain as its Host.
    elif b"origin" in headers or not is_loopback(_host_name(headers.get(b"host", b""))):
        raise ApiError(
            403,
            "Without a client key, this server answers only programs that address it as localhost "
            "or by a loopback address, and no web page.",
        )


def _host_name(header: bytes) -> str:
    host = header.decode("latin-1").lower()
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0]


async def read_body(headers: Headers, receive: Receive) -> bytes | None:
    """None if the client went away. Raises ApiError if the body is not JSON, or is too large."""
    # A web page can send forms and plain text anywhere, but JSON only where it is invited to.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise ApiError(415, "Send the header Content-Type: application/json.")
    body, declared = bytearray(), int(headers.get(b"content-length", 0))
    while max(len(body), declared) <= _LARGEST_BODY:
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= _LARGEST_BODY:
            return bytes(body)
    raise ApiError(413, f"The body is larger than {LARGEST_BODY_MB} MB.", "request_too_large")
