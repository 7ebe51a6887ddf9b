"""How large a table may be. Rows are counted before they are parsed, so a refusal is quick."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from runoff_traces.base.errors import InputError
from runoff_traces.base.files import blocks

MAX_ROWS: Final = 10_000_000
MAX_COLUMNS: Final = 2_000
MAX_CELLS: Final = 200_000_000
MAX_TEXT_BYTES: Final = 16 << 30


def check_size(place: object, *, rows: int = 0, columns: int = 0) -> None:
    """Raises InputError, naming the limit, for a table that is too large."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{place}: has over {MAX_COLUMNS:,} columns, which is the limit.")
    if rows > MAX_ROWS:
        raise InputError(
            f"{place}: has over {MAX_ROWS:,} rows, which is the limit. Pass fewer of its tasks."
        )
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{place}: has over {MAX_CELLS:,} cells, which is the limit. "
            "Leave out some of its columns or tasks."
        )


def check_lines(path: Path, *, columns: int = 0, header_lines: int = 0) -> None:
    """Check a file that has a row on each line. Under a header, quoted cells may hold newlines."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(
            f"{path}: is over {MAX_TEXT_BYTES >> 30} GiB, which is the limit for a table. "
            "Leave out its texts, or some of its tasks."
        )
    rows = -header_lines
    for text in _outside_quotes(path) if header_lines else blocks(path):
        rows += text.count(b"\n")
        check_size(path, rows=rows, columns=columns)


def _outside_quotes(path: Path) -> Iterator[bytes]:
    quotes = 0
    for block in blocks(path):
        pieces = block.split(b'"')
        yield b"".join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1
