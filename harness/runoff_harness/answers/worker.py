"""The process in which algebra runs, so that it can be stopped and never holds up this one."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any, Final

from runoff_traces.base.errors import InputError
from runoff_traces.base.process import at_exit

TIME_LIMIT_S: Final = 5.0
_PROGRAM: Final = "runoff_harness.answers.algebra"


class Worker:
    """Starts on first use, and again after a request that ran out of time. Threads take turns."""

    def __init__(self, limit_s: float = TIME_LIMIT_S) -> None:
        self.limit_s = limit_s
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._until_exit = ExitStack()

    def ask(self, function: str, *arguments: str) -> Any:
        """What a function of the `algebra` module returns, or None if it fails or takes too long.

        Raises InputError if the process cannot start.
        """
        if self._owner != os.getpid():  # After a fork, the pipes and the lock are the parent's.
            self._owner, self._lock, self._process = os.getpid(), threading.Lock(), None
        request = json.dumps([function, arguments]).encode() + b"\n"
        with self._lock:
            reply = b""
            try:
                reply = _exchange(self._running(), request)
            finally:
                if not reply:  # After an interrupt, too: its late reply would answer the next.
                    self.close()
        return json.loads(reply) if reply else None

    def close(self) -> None:
        process, self._process = self._process, None
        if process and self._owner == os.getpid():
            self._until_exit.close()
            process.kill()
            with suppress(OSError):
                process.communicate()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process and self._process.poll() is None:
            return self._process
        self.close()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _PROGRAM, str(self.limit_s)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the run, which may still have answers to key.
        )
        self._until_exit.enter_context(at_exit(self.close))
        if not _exchange(self._process, b""):
            raise InputError(
                "math-verify could not be started. To see why, run "
                f"{sys.executable} -m {_PROGRAM} {self.limit_s:g}"
            )
        return self._process


def _exchange(process: subprocess.Popen[bytes], request: bytes) -> bytes:
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(request)
        process.stdin.flush()
    except BrokenPipeError:
        return b""
    return process.stdout.readline()


WORKER: Final = Worker()
