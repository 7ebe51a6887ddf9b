"""The ASGI application. It has three routes, and so needs no framework."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Final

import anyio

from runoff_harness.serving.api_errors import NO_RETRY, ApiError
from runoff_harness.serving.chat import chat_task
from runoff_harness.serving.door import Headers, Receive, check_client, read_body
from runoff_harness.serving.gateway import Gateway
from runoff_harness.serving.replies import as_stream
from runoff_traces.base.errors import InputError
from runoff_traces.base.log import Log

_METHODS: Final = {"/v1/chat/completions": "POST", "/v1/models": "GET", "/health": "GET"}
_MODEL: Final = {"object": "model", "created": 0, "owned_by": "runoff"}
_TRACEPARENT: Final = re.compile(
    rb"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?"
)

Send = Callable[[Mapping[str, Any]], Awaitable[None]]


class App:
    """Serves a gateway to the clients that have `client_key`, or else to local programs."""

    def __init__(self, gateway: Gateway, client_key: str | None) -> None:
        self._gateway, self._client_key = gateway, client_key
        self._log = Log()

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        try:
            await self._route(scope, receive, send)
        except ApiError as error:
            await _send_error(send, error)

    async def _route(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        path, headers = scope["path"].rstrip("/"), dict(scope["headers"])
        if path != "/health":
            check_client(headers, self._client_key)
        if path not in _METHODS:
            raise ApiError(404, "This server has only /v1/chat/completions and /v1/models.")
        if scope["method"] != _METHODS[path]:
            raise ApiError(405, f"Use {_METHODS[path]}.", headers={"allow": _METHODS[path]})
        if path == "/health":
            await _send_json(send, 200, {"status": "ok"}, {})
        elif path == "/v1/models":
            models = [_MODEL | {"id": name} for name in self._gateway.models]
            await _send_json(send, 200, {"object": "list", "data": models}, {})
        else:
            await self._chat(headers, receive, send)

    async def _chat(self, headers: Headers, receive: Receive, send: Send) -> None:
        content = await read_body(headers, receive)
        if content is None:
            return
        task, calls = chat_task(content), anyio.CancelScope()

        async def cancel_when_client_leaves() -> None:
            await receive()
            calls.cancel()

        async def respond(reply: dict[str, Any] | ApiError, described: dict[str, str]) -> None:
            watcher.cancel()  # Exploring goes on after the client has its answer.
            if isinstance(reply, ApiError):
                reply.headers |= described
                await _send_error(send, reply)
            elif task.stream:
                events = as_stream(reply, with_usage=task.streams_usage)
                await _send(send, 200, events, described | {"content-type": "text/event-stream"})
            else:
                await _send_json(send, 200, reply, described)

        watcher = asyncio.create_task(cancel_when_client_leaves())
        try:
            with calls:
                await self._gateway.complete(task, _remote_parent(headers), respond)
        except InputError as error:
            self._log.warning("a request could not be served", error=str(error))
            if not watcher.cancelling():
                raise ApiError(500, str(error), headers=NO_RETRY) from None
        finally:
            watcher.cancel()


def _remote_parent(headers: Headers) -> tuple[str, str] | None:
    """The trace and span that a W3C traceparent names. A malformed one is ignored, as it says."""
    found = _TRACEPARENT.fullmatch(headers.get(b"traceparent", b""))
    return (found[1].decode(), found[2].decode()) if found else None


async def _send_error(send: Send, error: ApiError) -> None:
    await _send_json(send, error.status, error.document(), error.headers)


async def _send_json(send: Send, status: int, document: object, headers: dict[str, str]) -> None:
    content = json.dumps(document).encode()  # Unlike msgspec, it keeps a -Infinity.
    await _send(send, status, content, headers | {"content-type": "application/json"})


async def _send(send: Send, status: int, content: bytes, headers: dict[str, str]) -> None:
    headers["content-length"] = str(len(content))
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": content})
