"""Files of JSON objects, one on each line or all in one array."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, Final, ParamSpec, TypeVar

import msgspec

from runoff_traces.base.documents import INDENTED, decode, decode_lines, is_torn
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import head, line_blocks, read_bytes
from runoff_traces.readers.table.limits import MAX_ROWS, check_lines, check_size

P = ParamSpec("P")
T = TypeVar("T")
Record = dict[str, Any]

_BATCH_BYTES: Final = 512 << 10
# A score that is not a number stays a fault, and so it is matched first, like any text.
_TOKENS: Final = re.compile(
    rb'"score\w*+"\s*+:\s*+(?:NaN|-?Infinity)|"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity'
)
_IN_JSON: Final = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"'}


class _Unread(msgspec.Struct, gc=False):
    """An object that is only counted."""


class JsonRows:
    """`may_be_torn` is for a file that Runoff appends to, where a crash can cut the last line."""

    def __init__(self, path: Path, *, may_be_torn: bool = False) -> None:
        self._path, self._may_be_torn = path, may_be_torn
        start = head(path)
        self._is_array = start.lstrip().startswith(b"[")
        self._is_indented = bool(INDENTED.match(start))

    def __iter__(self) -> Iterator[Record]:
        for batch in self.batches():
            yield from batch

    def batches(self) -> Iterator[list[Record]]:
        if self._is_array:
            content = read_bytes(self._path)
            if len(content) > MAX_ROWS:
                items = as_python_wrote(decode, content, list[_Unread], self._path)
                check_size(self._path, rows=len(items))
            yield as_python_wrote(decode, content, list[Record], self._path)
            return
        if self._is_indented:  # As jq prints objects. No block of lines is sure to be whole.
            yield as_python_wrote(decode_lines, read_bytes(self._path), Record, self._path, 1)
            return
        check_lines(self._path)
        for line, block in line_blocks(self._path, _BATCH_BYTES):
            if not (self._may_be_torn and is_torn(block)):
                yield as_python_wrote(decode_lines, block, Record, self._path, line)

    def locate(self, row: int) -> str:
        """Where an object is in the file. It takes a slow search, so it is only for errors."""
        if self._is_array or self._is_indented:
            return f"{self._path} item {row + 1}"
        filled = (
            number
            for first, block in line_blocks(self._path)
            for number, text in enumerate(block.split(b"\n"), first)
            if text.strip()
        )
        return f"{self._path} line {next(islice(filled, row, None), row + 1)}"


def as_python_wrote(
    parse: Callable[Concatenate[bytes, P], T], content: bytes, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Parse JSON that may hold NaN, which is how Python's json module writes a missing number."""
    try:
        return parse(content, *args, **kwargs)
    except InputError:
        if b"NaN" not in content and b"Infinity" not in content:
            raise
    plain = _TOKENS.sub(lambda token: _IN_JSON.get(token[0], token[0]), content)
    return parse(plain, *args, **kwargs)
