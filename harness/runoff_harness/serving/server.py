"""Listen on a port, and run an application in one process or in several."""

import asyncio
import multiprocessing
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Event
from typing import Any, Final

import uvicorn

from runoff_traces.base.errors import InputError, RunError
from runoff_traces.base.files import cause
from runoff_traces.base.process import on_stop_signal, tuned_for_calls

_BACKLOG: Final = 2048
_KEEP_IDLE_S: Final = 75  # Longer than clients and load balancers keep an idle connection.
_CHECK_EVERY_S: Final = 0.1

OpenApp = Callable[[], AbstractContextManager[Any]]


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


def run_worker(open_app: OpenApp, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests that are in flight."""
    with open_app() as app:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_IDLE_S,
        )
        server = _Server(config)
        # uvicorn raises the signal again once it has stopped, which must not kill the process
        # before its recording is closed.
        with on_stop_signal(server.stop):
            ready()
            server.run([listener])


def _run_child(open_app: OpenApp, listener: socket.socket, ready: Callable[[], None]) -> None:
    try:
        with tuned_for_calls():  # This process is Runoff's own.
            run_worker(open_app, listener, ready)
    except InputError as error:
        sys.exit(f"runoff: {error}")


class _Server(uvicorn.Server):
    def stop(self) -> None:
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        parent = multiprocessing.parent_process()
        if parent and sys.platform != "win32":
            asyncio.get_running_loop().add_reader(parent.sentinel, self._orphaned, parent.sentinel)

    def _orphaned(self, sentinel: int) -> None:
        asyncio.get_running_loop().remove_reader(sentinel)
        self.stop()


def run_workers(
    open_app: OpenApp,
    listener: socket.socket,
    ready: Callable[[], None],
    *,
    count: int,
    replaces: bool,
) -> None:
    """Run `count` workers on one port. If it `replaces` them, one that dies is started again.

    Raises RunError if a worker dies while it starts, or if none is left.
    """
    spawning = multiprocessing.get_context("spawn")
    workers: dict[BaseProcess, Event] = {}
    stopping: list[bool] = []

    def start() -> None:
        started = spawning.Event()
        worker = spawning.Process(target=_run_child, args=(open_app, listener, started.set))
        worker.start()
        workers[worker] = started

    with on_stop_signal(lambda: stopping.append(True)):
        try:
            for _ in range(count):
                start()
            announced = False
            while not stopping:
                for worker in [worker for worker in workers if not worker.is_alive()]:
                    if not workers.pop(worker).is_set() or not (replaces or workers):
                        raise RunError(f"A worker ended with the code {worker.exitcode}.")
                    print(f"runoff: the worker {worker.pid} has ended.", file=sys.stderr)
                    if replaces:
                        start()
                if not announced and all(started.is_set() for started in workers.values()):
                    announced = True
                    ready()
                wait([worker.sentinel for worker in workers], _CHECK_EVERY_S)
        finally:
            listener.close()
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()
