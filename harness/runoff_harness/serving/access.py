"""Who may make the server spend money, and how much they may send."""

import hmac
import os
from collections.abc import Mapping
from typing import Final

from starlette.requests import Request

from runoff_harness.endpoint.address import is_loopback
from runoff_harness.serving.api_errors import ApiError
from runoff_traces.base.errors import InputError

LARGEST_BODY_MB: Final = 16
_LARGEST_BODY: Final = LARGEST_BODY_MB << 20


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


def check_client(headers: Mapping[str, str], key: str | None) -> None:
    """Raises ApiError unless the request has the key or, without one, is from a local program."""
    if key is not None:
        scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), os.fsencode(key)):
            said = "Send this server's client key as the API key."
            raise ApiError(401, said, "invalid_api_key", headers={"www-authenticate": "Bearer"})
    # A browser names the page behind every POST. A page that points its own domain at this
    # machine still has that domain as its Host.
    elif "origin" in headers or not is_loopback(_host_name(headers.get("host", ""))):
        raise ApiError(
            403,
            "Without a client key, this server answers only programs that address it as localhost "
            "or by a loopback address, and no web page.",
        )


def _host_name(header: str) -> str:
    host = header.lower()
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0]


async def read_body(request: Request) -> bytes:
    """Raises ApiError if the body is not JSON, or is too large."""
    # A web page can send forms and plain text anywhere, but JSON only where it is invited to.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise ApiError(415, "Send the header Content-Type: application/json.")
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    async for piece in request.stream():
        body += piece
        if max(len(body), declared) > _LARGEST_BODY:
            said = f"The body is larger than {LARGEST_BODY_MB} MB."
            raise ApiError(413, said, "request_too_large")
    return bytes(body)
