"""The blocks that a view is made of. They say what each part is, and not how it looks.

A view is a function from a result to blocks. All text in a block is plain text.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING, TypeAlias

from runoff_traces.base.documents import Result
from runoff_traces.base.findings import Finding, Severity, blockers

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, slots=True)
class Headline:
    """The answer, in a sentence or two. A view begins with one."""

    text: str


@dataclass(frozen=True, slots=True)
class Heading:
    text: str


@dataclass(frozen=True, slots=True)
class Aside:
    """Small print, such as the key to a table."""

    text: str


@dataclass(frozen=True, slots=True)
class Quotation:
    """A user's or a model's own text, whose lines and spaces are kept."""

    text: str


@dataclass(frozen=True, slots=True)
class Table:
    """The first `text_columns` columns hold text, and the rest figures. Keep it to 80 columns.

    `data` has the exact values, for a CSV file. Without it, that file gets the cells as shown.
    """

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    data: "pl.DataFrame | None" = None


@dataclass(frozen=True, slots=True)
class Items:
    """A list. If it may be long, give its `count`, and a terminal shows only its start."""

    lines: Iterable[str]
    count: int = 0


@dataclass(frozen=True, slots=True)
class NextStep:
    """A command or a link for the reader to copy. It is never wrapped."""

    purpose: str
    text: str


Block: TypeAlias = str | Headline | Heading | Aside | Quotation | Table | Items | NextStep | Finding
Reword: TypeAlias = Callable[[str], str]  # How the command line turns keywords into its flags.


@singledispatch
def view(result: Result) -> Iterable[Block]:
    """The blocks that show a result. Each module of this package registers its own."""
    return ()


@singledispatch
def main_table(result: Result) -> Table | None:
    """The table that a CSV, Markdown or LaTeX file gets. By default it is the view's first."""
    return next((block for block in view(result) if isinstance(block, Table)), None)


def register_every_view() -> None:
    package = importlib.import_module("runoff.views")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def blocks_of(result: Result, shown: Iterable[Block] | None = None) -> list[Block]:
    """A result's view, with each finding that the view does not place itself.

    Blocking findings come straight after the headline, and the others before the next steps.
    """
    blocks = list(view(result) if shown is None else shown)
    placed = [block for block in blocks if isinstance(block, Finding)]
    rest = [finding for finding in result.findings if finding not in placed]
    end = len(blocks)
    while end and isinstance(blocks[end - 1], NextStep):
        end -= 1
    blocks[end:end] = [finding for finding in rest if finding.severity is not Severity.BLOCKING]
    blocks[1:1] = blockers(rest)
    return blocks


def title_of(finding: Finding) -> str:
    """The word that every renderer puts before a finding."""
    return finding.severity.capitalize()
