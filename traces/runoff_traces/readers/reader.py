"""What every reader is: a test of whether a file is its own, and the way to read such files."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final

import msgspec

from runoff_traces.base.documents import UNDECODABLE, decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import head, line_blocks, read_bytes
from runoff_traces.tables.content import Content
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part
from runoff_traces.tables.schema import Recording

_FIRST_KEY: Final = re.compile(rb'\s*\[?\s*\{\s*"([^"]*)"\s*:\s*(.)', re.DOTALL)
_LINE_BYTES: Final = 1 << 16
_Object = dict[str, msgspec.Raw]


class FileHead:
    """Enough of a file to tell its format. No more of it is read than the questions need."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.start = head(path)
        self._first = _FIRST_KEY.match(self.start)

    def opens_with(self, *keys: str) -> bool:
        """Whether the file is JSON whose first key is one of these, and holds more JSON."""
        if not self._first or self._first[1].decode(errors="replace") not in keys:
            return False
        return self._first[2] in b"[{" and "task_id" not in _keys(_first_line(self.start))

    def has(self, *keys: str) -> bool:
        """Whether the file's first JSON object has all of these keys."""
        return all(key in self.record for key in keys)

    def is_document_with(self, *keys: str) -> bool:
        """Whether the whole file is one JSON object that has these keys, and no row of a table."""
        return self.is_one_object and self.has(*keys) and not self.has("task_id")

    @property
    def is_one_object(self) -> bool:
        return self.start.lstrip().startswith(b"{") and not re.search(rb"\}\s*\n\s*\{", self.start)

    @cached_property
    def record(self) -> Mapping[str, msgspec.Raw]:
        """The object on the first line, or else the first one in the file."""
        if not self._first:
            return {}
        if self.start.lstrip().startswith(b"["):
            with suppress(InputError):
                items = decode(_finite(read_bytes(self.path)), list[msgspec.Raw], "")
                return _keys(bytes(items[0]))
            return {}
        line = _first_line(self.start)
        if self.start.endswith(line):  # The line may go on past the start of the file.
            blocks = (block for _, block in line_blocks(self.path, _LINE_BYTES) if block.strip())
            line = _first_line(next(blocks))
        return _keys(line) or _keys(read_bytes(self.path))


def _first_line(content: bytes) -> bytes:
    return content.lstrip().partition(b"\n")[0].partition(b"\r")[0]


def _keys(content: bytes) -> _Object:
    try:
        return msgspec.json.Decoder(_Object).decode_lines(_finite(content))[0]
    except (*UNDECODABLE, IndexError):
        return {}


def _finite(content: bytes) -> bytes:
    """Python writes NaN where JSON allows none. The format does not depend on the values."""
    return content.replace(b"NaN", b"0").replace(b"Infinity", b"0")


def _no_content(part: Part) -> Content:
    return Content.of()


def no_files(path: Path) -> Sequence[Path]:
    return ()


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Reader:
    """One format of file.

    Attributes:
        name: What the format is called.
        claims: Whether a file is in this format.
        read: Given every file that it claimed, a recording for each run in them. The origin of
            each has one part, which names the files of that run.
        content: The texts of such a part.
        beside: Other files that reading a file opens, if they exist.
        files_in: For a folder that is laid out as this format has it, the only files to read there.
        companions: From a claimed file's name, a pattern for the names of the other files that the
            same tool writes. Those are passed over when their folder is read.
    """

    name: str
    claims: Callable[[FileHead], bool]
    read: Callable[[Sequence[Path], Names], Iterable[Recording]]
    content: Callable[[Part], Content] = _no_content
    beside: Callable[[Path], Iterable[Path]] = no_files
    files_in: Callable[[Path], Sequence[Path]] = no_files
    companions: Callable[[str], str] | None = None
