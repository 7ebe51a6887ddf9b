"""Bytes in and out, with limits, and with every failure turned into a message."""

import gzip
import hashlib
import io
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath
from typing import Final, cast

from runoff_traces.base.errors import InputError, WriteError

MAX_DOCUMENT_BYTES: Final = 2 << 30  # Of a file that has to be read whole, after decompression.
MAX_LINE_BYTES: Final = 256 << 20
MAX_GZIP_RATIO: Final = 500  # Repetitive traces reach about 50, and a run of one byte 1,000.
_BLOCK_BYTES: Final = 1 << 20
_START_BYTES: Final = 1 << 16
_BYTE_ORDER_MARK: Final = b"\xef\xbb\xbf"


def as_path(name: str | os.PathLike[str]) -> Path:
    """A local path, or for a URL such as `s3://bucket/run` one that goes through fsspec."""
    if "://" not in str(name):
        return Path(name)
    try:
        from upath import UPath

        remote = UPath(str(name))
        remote.fs  # noqa: B018  Loads the driver, which may be missing.
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{name}: URLs need Runoff's `dask` extra (`pip install '.[dask]'` in Runoff's folder) "
            f"and a driver: {error}"
        ) from None
    return cast(Path, remote)


def identity(path: Path) -> object:
    """A value that is equal for two names of one file."""
    if isinstance(path, PosixPath) and (stat := path.stat()).st_ino:
        return stat.st_dev, stat.st_ino
    return path.resolve()


@contextmanager
def reading(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a file, decompressing it if it is gzip. Raises InputError if it cannot be read."""
    with _explained(path), path.open("rb") as raw:
        compressed = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        yield gzip.GzipFile(fileobj=raw) if compressed else raw


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file or folder.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {cause(error)}.") from None


def blocks(path: Path, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
    """The decompressed content of a file, a block at a time."""
    with reading(path) as file:
        allowed = MAX_GZIP_RATIO * path.stat().st_size + 16 * _BLOCK_BYTES
        while block := file.read(size):
            if (allowed := allowed - len(block)) < 0:
                raise InputError(
                    f"{path}: expands to over {MAX_GZIP_RATIO} times its size, which is the limit."
                )
            yield block


def read_bytes(path: Path) -> bytes:
    """The whole decompressed content of a file, without a UTF-8 byte order mark."""
    with _explained(path):
        stored = path.stat().st_size
    too_big = InputError(
        f"{path}: is over {MAX_DOCUMENT_BYTES >> 30} GiB, the limit for a file that is read whole. "
        "Split it into several files."
    )
    if stored > MAX_DOCUMENT_BYTES:
        raise too_big
    parts, size = [], 0
    for block in blocks(path, stored + _BLOCK_BYTES):  # One block, unless it is compressed.
        parts.append(block)
        if (size := size + len(block)) > MAX_DOCUMENT_BYTES:
            raise too_big
    return b"".join(parts).removeprefix(_BYTE_ORDER_MARK)


def read_text(path: Path) -> str:
    return text_of(read_bytes(path), path)


def text_of(content: bytes, path: Path, line: int = 1) -> str:
    """Raises InputError, naming the line, for anything but UTF-8 text."""
    try:
        if (fault := content.find(b"\0")) < 0:
            return content.decode()
    except UnicodeDecodeError as error:
        fault = error.start
    line += content.count(b"\n", 0, fault)
    raise InputError(f"{path} line {line}: is not UTF-8 text. Save it as UTF-8.")


def sha256(path: Path) -> str:
    """The hash of a file as it is stored, which is what `sha256sum` prints."""
    digest = hashlib.sha256()
    with _explained(path), path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], *, private: bool = False
) -> None:
    """Replace a file in one step, so that a failure leaves the earlier one as it was.

    Only its owner may read a `private` one.
    """
    pieces = [content] if isinstance(content, bytes) else content
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
            path.write_bytes(b"".join(pieces))
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(0o600 if private else 0o666, exist_ok=False)
            with draft.open("wb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(f"{path}: cannot be written: {cause(error)}.") from None


def cause(error: Exception) -> str:
    """An operating system's error in words, without the path that the caller names already."""
    return str(getattr(error, "strerror", None) or error).lower()


def head(path: Path, size: int = _START_BYTES) -> bytes:
    """The start of a file's content, for telling its format."""
    with reading(path) as file:
        return file.read(size).removeprefix(_BYTE_ORDER_MARK)


def line_blocks(path: Path, size: int = 4 * _BLOCK_BYTES) -> Iterator[tuple[int, bytes]]:
    """Whole lines, a block at a time, each block with the number of its first line."""
    line, unended = 1, bytearray()
    for block in blocks(path, size):
        ended, newline, rest = block.rpartition(b"\n")
        if newline:
            lines = b"".join((unended, ended, newline))
            yield line, lines.removeprefix(_BYTE_ORDER_MARK)
            line += lines.count(b"\n")
            unended.clear()
        unended += rest
        if len(unended) > MAX_LINE_BYTES:
            raise _too_long(path, line)
    if unended:
        yield line, bytes(unended).removeprefix(_BYTE_ORDER_MARK)


def lines_within(path: Path, span: range, size: int) -> Iterator[tuple[int, bytes, bool]]:
    """The lines that start within a range of an uncompressed file, about `size` bytes at a time.

    Each block comes with its offset, and with whether it ends the file.
    """
    total = path.stat().st_size
    with reading(path) as file:
        file.seek(max(span.start - 1, 0))
        if span.start:
            file.readline(len(span) + 1)  # The end of a line that belongs to an earlier range.
        while (start := file.tell()) < span.stop:
            content = file.read(min(size, span.stop - start))
            if not content:
                raise InputError(f"{path}: became shorter while it was being read.")
            if not content.endswith(b"\n"):
                if len(rest := file.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
                    raise _too_long(path, 1 + lines_before(path, start + len(content)))
                content += rest
            yield start, content.removeprefix(_BYTE_ORDER_MARK), file.tell() >= total


def lines_before(path: Path, offset: int) -> int:
    with reading(path) as file:
        sizes = (min(_BLOCK_BYTES, offset - at) for at in range(0, offset, _BLOCK_BYTES))
        return sum(file.read(size).count(b"\n") for size in sizes)


def is_filled(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def is_gzip(path: Path) -> bool:
    with reading(path) as file:
        return isinstance(file, gzip.GzipFile)


def _too_long(path: Path, line: int) -> InputError:
    return InputError(f"{path} line {line}: is over {MAX_LINE_BYTES >> 20} MiB, the limit.")
