"""An append-only file of lines that a crash can tear only at its end."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import msgspec

from runoff_traces.base.errors import WriteError
from runoff_traces.base.files import cause

_DEEPEST: Final = 12
_ENCODER: Final = msgspec.json.Encoder(enc_hook=lambda value: _plain(value))


class LineFile:
    """Unbuffered: once `append` returns, killing the process cannot lose the line.

    After one failure every later write fails too, so that nothing follows a torn line. A file
    that `recovers` removes the torn line instead, and takes more lines when there is room. Only a
    `shared` file takes lines from a forked process.
    """

    def __init__(
        self, path: Path, *, private: bool = False, recovers: bool = False, shared: bool = False
    ) -> None:
        self.path = path
        self.lines = 0  # Calls to `append` that succeeded.
        self.failure: WriteError | None = None
        self._recovers = recovers
        self._synced = 0
        self._pid = None if shared else os.getpid()
        self._lock = threading.Lock()
        mode = 0o600 if private else 0o666
        try:
            self._file = open(  # noqa: SIM115
                path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, mode)
            )
            self._drop_torn_end()
        except OSError as error:
            raise self._fail(error) from None

    def append(self, line: bytes) -> None:
        """Write bytes that end in a newline. Raises WriteError."""
        if self._pid not in (None, os.getpid()):  # The parent would not count these lines.
            raise WriteError(
                f"{self.path.parent}: is being written by another process. Give each process a "
                "runoff.record() and a folder of its own, or record with `service=True`."
            )
        with self._lock:
            if self.failure:
                raise self.failure.with_traceback(None)
            written = 0
            try:
                while written < len(line):
                    written += self._file.write(line[written:])
            except (OSError, ValueError) as error:
                failure = self._fail(error)
                self._recover(written)
                raise failure from None
            self.lines += 1

    def sync(self) -> None:
        """Put what was written on the disk. A failure is raised by the next `append`."""
        if self._synced != (lines := self.lines):
            try:
                os.fsync(self._file.fileno())
            except (OSError, ValueError) as error:
                if not self._recovers:
                    self._fail(error)
            self._synced = lines

    def close(self) -> None:
        self.sync()
        with self._lock:
            self._file.close()

    def _fail(self, error: Exception) -> WriteError:
        self.failure = WriteError(f"{self.path}: cannot be written: {cause(error)}.")
        return self.failure

    def _recover(self, torn_bytes: int) -> None:
        if self._recovers:
            with suppress(OSError, ValueError):
                self._file.truncate(self._file.seek(0, os.SEEK_END) - torn_bytes)
                self.failure = None

    def _drop_torn_end(self) -> None:
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(size - 1, 0))
        if self._file.read() in (b"", b"\n"):
            return
        self._file.seek(0)
        whole, _, last = self._file.readall().rpartition(b"\n")
        try:
            msgspec.json.decode(last, type=msgspec.Raw)
        except msgspec.DecodeError:
            self._file.truncate(len(whole) + bool(whole))
        else:
            self._file.write(b"\n")


def json_line(document: object) -> bytes:
    """One line of JSON for any value: what JSON cannot hold becomes text."""
    try:
        return _ENCODER.encode(document) + b"\n"
    except (UnicodeEncodeError, TypeError, OverflowError, RecursionError):
        return _ENCODER.encode(_tamed(document, _DEEPEST)) + b"\n"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json_line(value).decode().rstrip()


def _plain(value: Any) -> object:
    for convert in ("model_dump", "tolist"):  # Pydantic and NumPy.
        if hasattr(value, convert):
            return getattr(value, convert)()
    return dict(value) if isinstance(value, Mapping) else str.__str__(str(value))


def _tamed(value: Any, depth: int) -> object:
    """Without cycles, odd keys, or the half surrogate pairs of a reply cut inside an emoji."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if not depth:
        return None
    if isinstance(value, Mapping):
        return {_tamed(str(key), 0): _tamed(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tamed(item, depth - 1) for item in value]
    if names := getattr(value, "__struct_fields__", getattr(value, "__dataclass_fields__", None)):
        return _tamed({name: getattr(value, name) for name in names}, depth)
    return _tamed(_plain(value), depth - 1)
