"""Listen on a port, and run an application in this process."""

import multiprocessing
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Final

import anyio
import uvicorn

from runoff_harness.serving.app import App
from runoff_harness.serving.events import Reporting
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import cause
from runoff_traces.base.process import on_stop_signal

_HAS_UVLOOP: Final = find_spec("uvloop") is not None  # It does not run on Windows.
_BACKLOG: Final = 2048
_KEEP_IDLE_S: Final = 75  # Longer than clients and load balancers keep an idle connection.
_LONGEST_STOP_S: Final = 600  # OpenAI's clients wait no longer for an answer.

OpenApp = Callable[[Reporting], AbstractContextManager[App]]
Ready = Callable[[], None]


def listen(host: str, port: int) -> socket.socket:
    """Raises InputError if the address is taken or is not this machine's."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        reason = cause(error).partition(" (while")[0].rstrip(".")
        raise InputError(
            f"Cannot listen on {host} port {port}: {reason}. Choose another `host` or `port`."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_worker(
    open_app: OpenApp, listener: socket.socket, monitor: Reporting, ready: Ready
) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests that are in flight."""
    with open_app(monitor) as app:
        server = _Server(app)
        # uvicorn raises the signal again once it has stopped, which must not kill the process
        # before its recording is closed.
        with on_stop_signal(server.stop):
            ready()
            anyio.run(server.serve, [listener], backend_options={"use_uvloop": _HAS_UVLOOP})


class _Server(uvicorn.Server):
    def __init__(self, app: App) -> None:
        config = uvicorn.Config(
            app.asgi,
            interface="asgi3",
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_IDLE_S,
            timeout_graceful_shutdown=_LONGEST_STOP_S,
        )
        super().__init__(config)
        self._app = app

    def stop(self) -> None:
        self.should_exit = True

    async def on_tick(self, counter: int) -> bool:
        self._app.report_load()
        if (parent := multiprocessing.parent_process()) and not parent.is_alive():
            self.stop()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.begin_to_stop()
        await super().shutdown(sockets)
