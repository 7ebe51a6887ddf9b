"""Blocks as Markdown. All text stays text: nothing in it is read as markup."""

import re
from collections.abc import Iterable
from typing import Final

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
from runoff.views.text import printable
from runoff_traces.base.findings import Finding

_MARKUP: Final = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])|^#|^[+-](?= )")


def markdown(blocks: Iterable[Block], reword: Reword = str) -> str:
    parts = (_block(block, reword) for block in blocks)
    return "\n\n".join(part for part in parts if part) + "\n"


def _block(block: Block, reword: Reword) -> str:
    match block:
        case Headline(text):
            return f"# {_escaped(reword(text))}"
        case Heading(text):
            return f"## {_escaped(text)}"
        case Aside(text):
            return _escaped(reword(text))
        case Quotation(text):
            return _fenced(text)
        case Table():
            return _table(block)
        case Items(lines):
            return "\n".join(f"- {_escaped(line)}" for line in lines)
        case NextStep(purpose, text):
            return f"{_escaped(reword(purpose))}:\n\n{_fenced(text)}"
        case Finding():
            return f"> **{title_of(block)}:** {_escaped(reword(str(block)))}"
        case str():
            return _escaped(reword(block))


def _table(table: Table) -> str:
    header, *rows = (
        f"| {' | '.join(map(_escaped, row))} |" for row in [table.headers, *table.rows]
    )
    sides = ["---" if i < table.text_columns else "--:" for i in range(len(table.headers))]
    return "\n".join([header, f"|{'|'.join(sides)}|", *rows])


def _fenced(text: str) -> str:
    """A fence is closed only by one that is at least as long."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{printable(text, keep_lines=True)}\n{fence}"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))
