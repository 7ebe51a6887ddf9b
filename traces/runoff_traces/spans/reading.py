"""Span files in sections that can be parsed anywhere, in any order."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from runoff_traces.base.documents import is_torn
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import (
    head,
    is_gzip,
    line_blocks,
    lines_before,
    lines_within,
    read_bytes,
)
from runoff_traces.format.otlp_json import ResourceSpans
from runoff_traces.readers import otlp
from runoff_traces.readers.formats import Format
from runoff_traces.readers.jaeger import parse_jaeger
from runoff_traces.spans.shapes import FEWEST_BYTES, may_have_shapes

SECTION_BYTES: Final = 16 << 20
_BLOCK_BYTES: Final = SECTION_BYTES  # Sifted at a time. Each block has a fixed cost for each shape.
_BATCH_BYTES: Final = 512 << 10  # Decoded at a time, so that the objects stay in the CPU's cache.


@dataclass(frozen=True, slots=True)
class Section:
    """The lines of a file that start within a range of bytes, or else the whole file."""

    path: Path
    format: Format
    size: int  # In bytes, as it is stored.
    span: range | None = None
    has_shapes: bool = False  # Few of its lines are likely to need the parser.


@dataclass(frozen=True, slots=True)
class Parsed:
    resources: list[ResourceSpans]
    size: int  # Of their JSON, in bytes.
    torn: bool = False  # The file's last line was cut short, and is left out.


def sections(path: Path, file_format: Format) -> list[Section]:
    is_whole = is_gzip(path) or file_format is Format.JAEGER
    size = path.stat().st_size
    if is_whole or not otlp.has_lines(start := head(path)):
        return [Section(path, file_format, size)]
    has_shapes = size >= FEWEST_BYTES and may_have_shapes(start)
    spans = (range(size)[at : at + SECTION_BYTES] for at in range(0, size, SECTION_BYTES))
    return [Section(path, file_format, len(span), span, has_shapes) for span in spans]


def bundles(every_section: Sequence[Section], sections_worth: int) -> list[list[Section]]:
    """Neighbouring sections in groups, each as large as about so many whole sections."""
    found: list[list[Section]] = []
    room = 0
    for section in every_section:
        if room <= 0:
            found.append([])
            room = sections_worth * SECTION_BYTES
        found[-1].append(section)
        room -= section.size
    return found


def parse(section: Section, sift: Callable[[bytes], bytes] = bytes) -> Iterator[Parsed]:
    """A section's spans, a batch at a time. Raises InputError naming the faulty line.

    `sift` may take lines out of a block in order to read them itself. It returns the others.
    """
    path = section.path
    if section.span is not None:
        for start, content, is_last in lines_within(path, section.span, _BLOCK_BYTES):
            try:
                yield from _batches(path, sift(content), is_last)
            except InputError:  # Only now is it worth counting the lines that come before.
                yield _lines(path, content, 1 + lines_before(path, start), is_last)
    elif section.format is Format.JAEGER:
        content = read_bytes(path)
        yield Parsed(parse_jaeger(path, content), len(content))
    elif otlp.has_lines(head(path)):
        for line, content in line_blocks(path, _BATCH_BYTES):
            yield _lines(path, content, line, is_last=not content.endswith(b"\n"))
    else:
        content = read_bytes(path)
        yield Parsed(otlp.parse_documents(path, content), len(content))


def locate(paths: Sequence[Path], span: int) -> str:
    """The files and lines where a span is written. A slow search, for error messages."""
    pattern = re.compile(rb'"spanId"\s*:\s*"%016x"' % span, re.IGNORECASE)
    places = [
        f"{path} line {line + content.count(10, 0, found.start())}"
        for path in paths
        for line, content in line_blocks(path)
        for found in pattern.finditer(content)
    ]
    return " and ".join(places[:3] or map(str, paths[:3]))


def _batches(path: Path, content: bytes, is_last: bool) -> Iterator[Parsed]:
    start = 0
    while start < len(content):
        stop = content.find(b"\n", start + _BATCH_BYTES) + 1 or len(content)
        yield _lines(path, content[start:stop], 1, is_last and stop == len(content))
        start = stop


def _lines(path: Path, content: bytes, line: int, is_last: bool) -> Parsed:
    whole, _, tail = content.rstrip().rpartition(b"\n") if is_last else (b"", b"", b"")
    torn = is_torn(tail)
    return Parsed(otlp.parse_lines(path, whole if torn else content, line), len(content), torn)
