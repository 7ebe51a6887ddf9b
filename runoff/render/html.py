"""Blocks as HTML. All text is escaped, and clipped so that no input makes a page huge."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Final

from markupsafe import Markup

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
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding

MOST_CHARACTERS: Final = 2_000
MOST_ROWS: Final = 100
_LONGEST_CELL: Final = 1_000  # Enough for a cascade through models with long names.


def html(blocks: Iterable[Block], reword: Reword = str) -> Markup:
    return Markup("\n").join(_block(block, reword) for block in blocks)


def shown(text: str, most: int = MOST_CHARACTERS) -> str:
    return printable(clipped(text, most), keep_lines=True)


def _block(block: Block, reword: Reword) -> Markup:
    match block:
        case Headline(text):
            return Markup('<p class="headline">{}</p>').format(shown(reword(text)))
        case Heading(text):
            return Markup("<h3>{}</h3>").format(shown(reword(text)))
        case Aside(text):
            return Markup('<p class="aside">{}</p>').format(shown(reword(text)))
        case Quotation(text):
            return Markup("<pre>{}</pre>").format(shown(text))
        case Table():
            return _table(block)
        case Items(lines, count):
            items = [Markup("<li>{}</li>").format(shown(line)) for line in islice(lines, MOST_ROWS)]
            return Markup("<ul>{}</ul>").format(Markup().join(items)) + _more(count, "item")
        case NextStep(purpose, text):
            return Markup("<p>{}: <code>{}</code></p>").format(shown(reword(purpose)), shown(text))
        case Finding():
            paragraph = Markup('<p class="finding {}"><b>{}:</b> {}</p>')
            return paragraph.format(block.severity, title_of(block), shown(reword(str(block))))
        case str():
            return Markup("<p>{}</p>").format(shown(reword(block)))


def _table(table: Table) -> Markup:
    def row(cells: Sequence[str], tag: str) -> Markup:
        written = Markup()
        for position, text in enumerate(cells):
            kind = "text" if position < table.text_columns else "figure"
            # A narrow screen stacks the cells, and then shows each one's header from here.
            name = shown(table.headers[position], _LONGEST_CELL)
            cell = Markup('<{0} class="{1}" data-name="{2}">{3}</{0}>')
            written += cell.format(tag, kind, name, shown(text, _LONGEST_CELL))
        return Markup("<tr>{}</tr>").format(written)

    body = Markup("\n").join(row(cells, "td") for cells in table.rows[:MOST_ROWS])
    frame = Markup('<div class="scroll"><table><thead>{}</thead><tbody>{}</tbody></table></div>')
    return frame.format(row(table.headers, "th"), body) + _more(len(table.rows), "row")


def _more(count: int, noun: str) -> Markup:
    if count <= MOST_ROWS:
        return Markup()
    return Markup('<p class="aside">And {}.</p>').format(counted(count - MOST_ROWS, f"more {noun}"))
