"""CSV with any of the usual separators, and perhaps a title above its header."""

import importlib.util
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, Final

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.base.files import line_blocks, text_of
from runoff_traces.readers.table.limits import check_lines

_SEPARATORS: Final = ",;\t|"
_FENCE: Final = "```"  # Around a table that was pasted from a chat.
_MOST_TITLE_ROWS: Final = 50
_BLOCK_BYTES: Final = 2 << 20
_BATCH_ROWS: Final = 5_000

Block = tuple[int, str]  # Whole lines, and the number of the first.


def _own_csv_module() -> Any:
    """A second instance of Python's CSV parser, which takes cells of any length.

    The limit on a cell belongs to the module, so raising it in `csv` would change the host program.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


csv: Final = _own_csv_module()


class Delimited:
    """Every cell is text, in columns named by their position.

    Spaces after a comma are not part of a cell, unless they are inside its quotes.
    """

    def __init__(self, path: Path, is_header: Callable[[list[str]], bool]) -> None:
        self._path = path
        _, start = next(self._blocks(), (1, ""))
        readings: list[tuple[int, str, list[str]]] = [
            (
                line,
                separator,
                next(csv.reader([text], delimiter=separator, skipinitialspace=True), []),
            )
            for line, text in enumerate(islice(io.StringIO(start), _MOST_TITLE_ROWS), 1)
            for separator in _SEPARATORS
        ]
        # Where no row has the columns, the fullest is the likeliest header to name in the error.
        self._header_line, self.separator, self.header = max(
            readings,
            key=lambda found: (is_header(found[2]), sum(map(bool, found[2])), -found[0]),
            default=(1, ",", []),
        )
        check_lines(path, columns=len(self.header), header_lines=self._header_line)
        titles = islice(io.StringIO(start), self._header_line - 1)
        self._is_fenced = any(title.startswith(_FENCE) for title in titles)
        self._schema = {str(position): pl.String() for position in range(len(self.header))}

    def frames(self) -> Iterator[pl.DataFrame]:
        """Polars is twenty times faster than the csv module, but can lose rows to a stray quote."""
        yield pl.DataFrame(schema=self._schema)
        body = self._body()
        for line, text in body:
            if (frame := self._unquoted(text)) is not None:
                yield frame
                continue
            rows = (row for _, row in self._rows(chain([(line, text)], body), line))
            while batch := list(islice(rows, _BATCH_ROWS)):
                yield pl.DataFrame(batch, self._schema, orient="row")

    def locate(self, row: int) -> str:
        line, _ = next(islice(self._rows(self._body(), self._header_line + 1), row, None))
        return f"{self._path} line {line}"

    def _blocks(self) -> Iterator[Block]:
        for line, content in line_blocks(self._path, _BLOCK_BYTES):
            yield line, text_of(content, self._path, line).replace("\r\n", "\n").replace("\r", "\n")

    def _body(self) -> Iterator[Block]:
        blocks = self._blocks()
        if self._is_fenced:
            blocks = ((line, re.sub(rf"(?m)^{_FENCE}\s*\Z", "", text)) for line, text in blocks)
        for _, start in islice(blocks, 1):
            yield (
                self._header_line + 1,
                "".join(islice(io.StringIO(start), self._header_line, None)),
            )
        yield from blocks

    def _unquoted(self, text: str) -> pl.DataFrame | None:
        """A row for each line, or None if a cell is quoted or a row does not fit."""
        with suppress(pl.exceptions.PolarsError):
            if '"' not in text:
                frame = pl.read_csv(
                    text.encode(), has_header=False, separator=self.separator, schema=self._schema
                )
                if frame.height != text.count("\n") + (not text.endswith("\n")):
                    return None
                if self.separator != "\t" and " " in text:
                    return frame.select(pl.all().str.strip_chars_start(" "))
                return frame
        return None

    def _rows(self, blocks: Iterable[Block], first: int) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            chain.from_iterable(io.StringIO(text) for _, text in blocks),
            delimiter=self.separator,
            skipinitialspace=self.separator != "\t",
            strict=True,
        )
        line = first
        try:
            for row in reader:
                yield line, row if len(row) == len(self.header) else self._fitted(row, line)
                line = first + reader.line_num
        except csv.Error as error:
            raise InputError(f"{self._path} line {line}: has a stray quote ({error}).") from None

    def _fitted(self, row: list[str], line: int) -> list[str]:
        width = len(self.header)
        if any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"{self._path} line {line}: has {len(row)} cells under {width} headers. "
                f"Put quotes around any cell that holds {self.separator!r}."
            )
        return (row + [""] * width)[:width]
