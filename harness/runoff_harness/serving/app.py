"""The server's routes."""

import json
import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Final, cast

import anyio
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from runoff_harness.recording.failures import first_leaf
from runoff_harness.serving.access import check_client, read_body
from runoff_harness.serving.api_errors import NO_RETRY, ApiError
from runoff_harness.serving.chat import ChatTask, chat_task
from runoff_harness.serving.events import Reporting, Responded
from runoff_harness.serving.gateway import CHAT_PATH, Gateway
from runoff_harness.serving.logs import ServerLog
from runoff_harness.serving.outcomes import ABSTAINED, Served
from runoff_harness.serving.replies import as_stream
from runoff_traces.base.errors import InputError

_MODEL: Final = {"object": "model", "created": 0, "owned_by": "runoff"}
_PROMETHEUS_TEXT: Final = "text/plain; version=0.0.4"
_SEND_BODY_S: Final = 120
_SEND_BODY_WHEN_STOPPING_S: Final = 2
_PROPAGATOR: Final = TraceContextTextMapPropagator()


class App:
    """Serves a gateway to the clients that have `client_key`, or else to local programs."""

    def __init__(
        self, gateway: Gateway, client_key: str | None, monitor: Reporting, log: ServerLog
    ) -> None:
        self._gateway, self._client_key = gateway, client_key
        self._monitor, self._log = monitor, log
        self._load = gateway.load()
        monitor.note(self._load)
        self._uploads: set[anyio.CancelScope] = set()
        self._uploads_end_at = math.inf
        routes = [
            Route(CHAT_PATH, self, methods=["POST"]),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._model),
            Route("/health", self._health),
            Route("/ready", self._ready),
            Route("/metrics", self._metrics),
        ]
        self._starlette = Starlette(
            routes=routes,
            exception_handlers={ApiError: _refuse, HTTPException: _refuse},
            lifespan=self._lifespan,
        )

    async def asgi(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "path" in scope:
            scope["path"] = scope["path"].rstrip("/") or "/"  # Few clients follow a redirect.
        await self._starlette(scope, receive, send)

    def report_load(self) -> None:
        if (load := self._gateway.load()) != self._load:
            self._load = load
            self._monitor.note(load)

    def begin_to_stop(self) -> None:
        """Requests in flight are answered, but a client that is slow to send is not waited for."""
        self._log.info("stopping", pid=os.getpid(), requests_in_flight=self._gateway.taken)
        self._uploads_end_at = anyio.current_time() + _SEND_BODY_WHEN_STOPPING_S
        for upload in self._uploads:
            upload.deadline = self._uploads_end_at

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        async with anyio.create_task_group() as group:
            group.start_soon(self._gateway.steps.caller.in_flight.follow_progress)
            yield
            group.cancel_scope.cancel()

    async def _health(self, request: Request) -> Response:
        return _json(200, {"status": "ok"})

    async def _ready(self, request: Request) -> Response:
        self.report_load()
        if reason := await self._monitor.ask("why not ready"):
            return _json(503, {"status": reason})
        return _json(200, {"status": "ok"})

    async def _metrics(self, request: Request) -> Response:
        check_client(request.headers, self._client_key)
        self.report_load()
        return Response(await self._monitor.ask("metrics"), media_type=_PROMETHEUS_TEXT)

    async def _models(self, request: Request) -> Response:
        check_client(request.headers, self._client_key)
        models = [_MODEL | {"id": name} for name in self._gateway.models]
        return _json(200, {"object": "list", "data": models})

    async def _model(self, request: Request) -> Response:
        check_client(request.headers, self._client_key)
        if (name := request.path_params["name"]) not in self._gateway.models:
            raise ApiError(404, "This server does not draw from that model.", "model_not_found")
        return _json(200, _MODEL | {"id": name})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Chat completions. It is an ASGI route, since exploring goes on after the response."""
        request, arrived_at = Request(scope, receive), time.perf_counter()
        task, has_responded = None, False

        async def respond(served: Served) -> None:
            nonlocal has_responded
            has_responded = True
            self._report(served, time.perf_counter() - arrived_at)
            await _response(served, task)(scope, receive, send)

        async def cancel_when_client_leaves(calls: anyio.CancelScope) -> None:
            await receive()
            if not has_responded:
                calls.cancel()

        error = ApiError(499, "The client went away.", "client_closed")
        try:
            check_client(request.headers, self._client_key)
            task = chat_task(await self._body(request))
            async with anyio.create_task_group() as group:
                group.start_soon(cancel_when_client_leaves, group.cancel_scope)
                await self._gateway.complete(task, _remote_parent(request.headers), respond)
                group.cancel_scope.cancel()
        except* ApiError as errors:
            error = cast(ApiError, first_leaf(errors))
        except* InputError as errors:
            error = ApiError(500, str(first_leaf(errors)), "server_error", headers=NO_RETRY)
            self._log.warning("the server's settings failed a request", error=str(error))
        except* ClientDisconnect:
            pass
        except* Exception as errors:
            error = ApiError(500, "The server met a bug. Its log has the details.", "server_error")
            self._log.warning("a request met a bug", exc_info=first_leaf(errors))
        if not has_responded:
            await respond(Served(error))

    async def _body(self, request: Request) -> bytes:
        deadline = min(anyio.current_time() + _SEND_BODY_S, self._uploads_end_at)
        with anyio.CancelScope(deadline=deadline) as upload:
            self._uploads.add(upload)
            try:
                return await read_body(request)
            finally:
                self._uploads.remove(upload)
        said = "The request's body did not arrive in time."
        raise ApiError(408, said, "request_timeout", headers={"connection": "close"})

    def _report(self, served: Served, duration_s: float) -> None:
        status, code, answer = served.status, served.error_code, served.answer
        draws = answer.launched if answer else None
        # An upstream's own codes are passed on, but a metric can have only so many labels.
        own_code = None if answer and status < 429 and code != ABSTAINED else code
        is_down = served.upstream_is_down
        self._monitor.note(
            Responded(status, own_code, duration_s, draws, served.abstained, is_down)
        )
        if status == 200 and not self._log.verbose:
            return
        fields: dict[str, Any] = {"status": status, "code": code}
        fields["duration_ms"] = round(duration_s * 1000, 1)
        if answer:
            fields |= {"draws": draws, "task": answer.task_id, "trace_id": answer.trace_id}
        if status == 200:
            self._log.info("request answered", **fields)
        else:
            self._log.warning("request failed", f"{status} {own_code}", **fields)


def _remote_parent(headers: Mapping[str, str]) -> trace.SpanContext | None:
    if "traceparent" not in headers:
        return None
    parent = trace.get_current_span(_PROPAGATOR.extract(headers)).get_span_context()
    return parent if parent.is_valid else None


def _response(served: Served, task: ChatTask | None) -> Response:
    reply = served.reply
    if isinstance(reply, ApiError):
        return _json(reply.status, reply.document(), reply.headers | served.headers)
    if task and task.stream:
        events = as_stream(reply, with_usage=task.streams_usage)
        return Response(events, headers=served.headers, media_type="text/event-stream")
    return _json(200, reply, served.headers)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        said = "This server has POST /v1/chat/completions and GET /v1/models."
        error = ApiError(error.status_code, said, headers=error.headers)
    assert isinstance(error, ApiError)
    return _json(error.status, error.document(), error.headers)


def _json(status: int, document: object, headers: Mapping[str, str] | None = None) -> Response:
    content = json.dumps(document)  # Unlike Starlette's own JSON, it keeps a -Infinity.
    return Response(content, status, headers, "application/json")
