"""A result as a file, in the format that the file's name asks for."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from runoff.render.latex import latex
from runoff.render.markdown import markdown
from runoff.views.model import Block, Reword, Table, blocks_of, main_table
from runoff_traces.base.documents import Result, encode_in_pieces
from runoff_traces.base.files import write_atomically


def save(result: Result, path: Path, *, whole_markdown: bool = False, reword: Reword = str) -> None:
    """Write the result's main table to a .csv, .md or .tex file, and its JSON to any other."""
    suffix = path.suffix.lower()
    if suffix == ".md":
        blocks = blocks_of(result, None if whole_markdown else [_table(result)])
        write_markdown(blocks, path, reword)
    elif suffix == ".tex":
        write_atomically(path, latex(_table(result)).encode())
    elif suffix == ".csv":
        from runoff.render.spreadsheet import csv

        write_atomically(path, csv(_table(result)).encode())
    else:
        write_atomically(path, json_line(result))


def write_markdown(blocks: Iterable[Block], path: Path, reword: Reword = str) -> None:
    write_atomically(path, markdown(blocks, reword).encode())


def json_line(result: Result) -> Iterator[bytes]:
    yield from encode_in_pieces(result.document())
    yield b"\n"


def _table(result: Result) -> Table:
    """The main table. A result without one, such as a run's summary, gives its plain fields."""
    if table := main_table(result):
        return table
    fields = result.to_dict().items()
    plain = {name: value for name, value in fields if not isinstance(value, list | dict)}
    rows = [[name, "" if value is None else str(value)] for name, value in plain.items()]
    return Table(["name", "value"], rows, text_columns=2)
