"""Blocks on stdout. All text is plain: nothing in it is read as markup or as a control code."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Final

from rich import box, table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from runoff.views.model import (
    Aside,
    Block,
    Heading,
    Headline,
    Items,
    NextStep,
    Quotation,
    Reword,
    Table,
    title_of,
)
from runoff.views.text import clipped, printable
from runoff_traces.base.findings import Finding, Severity

_WIDTH_OF_A_PIPE: Final = 10_000
_GAP: Final = "  "
_MOST_ITEMS: Final = 8
_LONGEST_ITEM: Final = 230
_STYLES: Final = {Severity.NOTE: "dim", Severity.WARNING: "yellow", Severity.BLOCKING: "bold red"}


def show(blocks: Iterable[Block], reword: Reword = str) -> None:
    previous: Block | None = None
    for block in blocks:
        if previous is not None and _stands_apart(previous, block):
            say()
        previous = block
        match block:
            case Headline(text) | Heading(text):
                say(reword(text), "bold")
            case Aside(text):
                say(reword(text), "dim")
            case Quotation(text):
                say(text.replace("\r\n", "\n"))
            case Table():
                _table(block)
            case Items():
                _items(block)
            case NextStep(purpose, text):
                _console().print(Text(printable(f"{reword(purpose)}: {text}")), soft_wrap=True)
            case Finding():
                say(f"{title_of(block)}: {reword(str(block))}", _STYLES[block.severity])
            case str():
                say(reword(block))


def say(line: str = "", style: str = "") -> None:
    """Print a line. A terminal wraps it at words, and a pipe gets it whole."""
    console = _console()
    console.print(Text(printable(line, keep_lines=True), style), soft_wrap=not console.is_terminal)


def _stands_apart(previous: Block, block: Block) -> bool:
    """Whether an empty line goes between two blocks."""
    if isinstance(previous, Heading) or isinstance(block, Items):
        return False
    if isinstance(block, Aside):
        return not isinstance(previous, Table | Aside)
    if isinstance(block, NextStep):
        return not isinstance(previous, NextStep)
    if isinstance(block, Heading | Table):
        return True
    return isinstance(previous, Table | Aside | Items | Quotation)


def _table(block: Table) -> None:
    """Rich takes half a millisecond for a row, so it lays out only a table that has to wrap."""
    console = _console()
    rows = [[printable(cell) for cell in row] for row in [block.headers, *block.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    header, *lines = (_padded(row, widths, block.text_columns) for row in rows)
    if cell_len(header) > console.width:
        console.print(_wrapping_table(rows, block.text_columns))
        return
    rule = "-" if console.options.ascii_only else "─"
    console.out(header, style="bold")
    console.out("\n".join([rule * cell_len(header), *lines]))


def _padded(cells: list[str], widths: list[int], text_columns: int) -> str:
    padded = []
    for position, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        room = " " * (width - cell_len(cell))
        padded.append(cell + room if position < text_columns else room + cell)
    return _GAP.join(padded)


def _wrapping_table(rows: list[list[str]], text_columns: int) -> table.Table:
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, header in enumerate(rows[0]):
        if position < text_columns:
            grid.add_column(Text(header), justify="left", overflow="fold")
        else:
            grid.add_column(Text(header), justify="right", overflow="fold")
    for row in rows[1:]:
        grid.add_row(*map(Text, row))
    return grid


def _items(block: Items) -> None:
    for line in islice(block.lines, _MOST_ITEMS if block.count else None):
        say(f"- {clipped(printable(line), _LONGEST_ITEM) if block.count else printable(line)}")
    if block.count > _MOST_ITEMS:
        say(f"and {block.count - _MOST_ITEMS:,} more, which the JSON lists.")


def _console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE)
