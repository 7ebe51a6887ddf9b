"""The tap on httpx and httpx2, which carry the requests of most model clients."""

from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any, Final

from runoff_harness.usage.wire.bodies import read_whole
from runoff_harness.usage.wire.watch import (
    AsyncPassing,
    Patch,
    Sending,
    outgoing,
    passing,
)

WATCH: Final = "runoff.watch"  # A request with this extension set to False is not watched.
_READER: Final = "runoff.reader"


def patches(httpx: ModuleType) -> list[Patch]:
    """The client is tapped and not its transport, since programs bring transports of their own."""
    return [
        (httpx.Client, "send", _send),
        (httpx.AsyncClient, "send", _send_async),
        # Every way to read a decoded body goes through these, so compression is undone for us.
        (httpx.Response, "iter_bytes", partial(_pieces, passing)),
        (httpx.Response, "aiter_bytes", partial(_pieces, AsyncPassing)),
    ]


def _send(send: Any) -> Any:
    @wraps(send)
    def watched(client: Any, request: Any, *args: Any, **options: Any) -> Any:
        if (going := _outgoing(request)) is None:
            return send(client, request, *args, **options)
        with going.begin() as sending:
            response = send(client, request, *args, **options)
        _follow(sending, response)
        return response

    return watched


def _send_async(send: Any) -> Any:
    @wraps(send)
    async def watched(client: Any, request: Any, *args: Any, **options: Any) -> Any:
        if (going := _outgoing(request)) is None:
            return await send(client, request, *args, **options)
        with await going.begin_async() as sending:
            response = await send(client, request, *args, **options)
        _follow(sending, response)
        return response

    return watched


def _outgoing(request: Any) -> Sending | None:
    if request.extensions.get(WATCH) is False:
        return None
    return outgoing(request.method, request.url, _content(request))


def _content(message: Any) -> bytes | None:
    try:
        return message.content  # type: ignore[no-any-return]
    except RuntimeError:  # It is a stream, which only its owner may read.
        return None


def _follow(sending: Sending, response: Any) -> None:
    try:
        headers = response.headers
        if (content := _content(response)) is None:
            reader = sending.respond(response.status_code, headers)
            response.extensions = {**response.extensions, _READER: reader}
        else:
            sending.request.respond(response.status_code, headers)
            read_whole(sending.request, content)
            sending.request.end()
    except Exception:  # The caller gets its reply all the same, and the usage stays unknown.
        sending.request.end()


def _pieces(through: Callable[[Any, Any], Any], iterate: Any) -> Any:
    @wraps(iterate)
    def watched(response: Any, *args: Any, **options: Any) -> Any:
        pieces = iterate(response, *args, **options)
        if _READER not in response.extensions:
            return pieces
        return through(pieces, response.extensions.pop(_READER))

    return watched
