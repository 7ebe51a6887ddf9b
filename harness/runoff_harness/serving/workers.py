"""Run a server in several processes on one port, with one monitor for them all.

uvicorn's supervisor will not do: it starts a worker again whatever that had spent, keeps the
process's signals for good, and leaves its workers running when it is killed.
"""

import multiprocessing
import socket
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Final, cast

import anyio

from runoff_harness.serving.events import Event, Question
from runoff_harness.serving.monitor import Monitor
from runoff_harness.serving.server import OpenApp, Ready, run_worker
from runoff_traces.base.errors import InputError, RunError
from runoff_traces.base.log import Log
from runoff_traces.base.process import on_stop_signal, tuned_for_calls

_CHECK_EVERY_S: Final = 0.1
_STARTED: Final = "started"


class _RemoteMonitor:
    """A worker's way to the monitor, which is in its parent."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._asking = anyio.Lock()
        self._thread = anyio.CapacityLimiter(1)  # A user's verifier may hold all the others.

    def note(self, *events: Event) -> None:
        with suppress(OSError):  # The parent is gone, so this worker is about to stop.
            self._pipe.send(events)

    async def ask(self, question: Question) -> str:
        async with self._asking:
            self._pipe.send(question)
            answer: str = await anyio.to_thread.run_sync(self._pipe.recv, limiter=self._thread)
        return answer


def _work(open_app: OpenApp, listener: socket.socket, pipe: Connection) -> None:
    try:
        with tuned_for_calls():  # This process is Runoff's own.
            run_worker(open_app, listener, _RemoteMonitor(pipe), lambda: pipe.send(_STARTED))
    except InputError as error:
        pipe.send(InputError(str(error)))


@dataclass
class _Worker:
    process: BaseProcess
    has_started: bool = False


class Workers:
    """If it `replaces` them, a worker that dies is started again."""

    def __init__(
        self, open_app: OpenApp, listener: socket.socket, monitor: Monitor, log: Log, replaces: bool
    ) -> None:
        self._open_app, self._listener, self._monitor = open_app, listener, monitor
        self._log, self._replaces = log, replaces
        self._workers: dict[Connection, _Worker] = {}
        self._is_stopping = False

    def run(self, count: int, ready: Ready) -> None:
        """Until SIGTERM or Ctrl-C. Raises RunError if a worker cannot start, or none is left."""
        with on_stop_signal(self._stop):
            try:
                for _ in range(count):
                    self._start()
                while not (self._is_stopping or self._have_all_started()):
                    self._listen()
                if not self._is_stopping:
                    ready()
                while not self._is_stopping:
                    self._listen()
            finally:
                self._stop()
                self._listener.close()
                for worker in self._workers.values():
                    worker.process.terminate()
                while self._workers:
                    self._listen()

    def _stop(self) -> None:
        self._is_stopping = True

    def _have_all_started(self) -> bool:
        return all(worker.has_started for worker in self._workers.values())

    def _start(self) -> None:
        spawning = multiprocessing.get_context("spawn")
        ours, theirs = spawning.Pipe()
        process = spawning.Process(target=_work, args=(self._open_app, self._listener, theirs))
        with theirs:
            process.start()
        self._workers[ours] = _Worker(process)

    def _listen(self) -> None:
        """Take in all that the workers have sent, and only then answer their questions."""
        wait(list(self._workers), _CHECK_EVERY_S)
        questions = []
        for pipe, worker in list(self._workers.items()):
            has_ended = not worker.process.is_alive()
            try:
                while pipe.poll():
                    if question := self._take(pipe.recv(), worker):
                        questions.append((pipe, question))
            except (EOFError, OSError):
                has_ended = True
            if has_ended:
                self._ended(pipe)
        for pipe, question in questions:
            with suppress(OSError):
                pipe.send(self._monitor.answer(question))

    def _take(self, message: Any, worker: _Worker) -> Question | None:
        if isinstance(message, tuple):
            self._monitor.note(*message)
        elif isinstance(message, InputError):
            if not self._is_stopping:
                raise message
        elif message == _STARTED:
            worker.has_started = True
        else:
            return cast(Question, message)
        return None

    def _ended(self, pipe: Connection) -> None:
        worker = self._workers.pop(pipe)
        pipe.close()
        worker.process.join()
        pid, code = worker.process.pid or 0, worker.process.exitcode
        self._monitor.forget(pid)
        if self._is_stopping:
            return
        if not worker.has_started or not (self._replaces or self._workers):
            raise RunError(f"A worker ended with the code {code}.")
        self._log.warning("a worker has ended", pid=pid, code=code, is_replaced=self._replaces)
        if self._replaces:
            self._start()
