"""Span files in sections that can be parsed anywhere, in any order."""

import re
from collections.abc import Iterator, Sequence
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
from runoff_traces.readers.formats import Format
from runoff_traces.readers.span_files import otlp
from runoff_traces.readers.span_files.jaeger import parse_jaeger
from runoff_traces.readers.span_files.phoenix import parse_phoenix

SECTION_BYTES: Final = 16 << 20
_BATCH_BYTES: Final = 64 << 10  # Decoded at a time, so that the objects stay in the CPU's cache.


@dataclass(frozen=True, slots=True)
class Section:
    """The lines of a file that start within a range of bytes, or else the whole file."""

    path: Path
    format: Format
    size: int  # In bytes, as it is stored.
    span: range | None = None


@dataclass(frozen=True, slots=True)
class Parsed:
    resources: list[ResourceSpans]
    size: int  # Of their JSON, in bytes.
    torn: bool = False  # The file's last line was cut short, and is left out.
    has_more: bool | None = None  # Of an export that comes in pages: whether another follows.


def sections(path: Path, file_format: Format) -> list[Section]:
    is_whole = is_gzip(path) or file_format is not Format.OTLP
    size = path.stat().st_size
    if is_whole or not otlp.has_lines(head(path)):
        return [Section(path, file_format, size)]
    spans = (range(size)[at : at + SECTION_BYTES] for at in range(0, size, SECTION_BYTES))
    return [Section(path, file_format, len(span), span) for span in spans]


def bundles(every_section: Sequence[Section]) -> list[list[Section]]:
    """Neighbouring sections in groups, each about as large as one whole section."""
    found: list[list[Section]] = []
    room = 0
    for section in every_section:
        if room <= 0:
            found.append([])
            room = SECTION_BYTES
        found[-1].append(section)
        room -= section.size
    return found


def parse(section: Section) -> Iterator[Parsed]:
    """A section's spans, a batch at a time. Raises InputError naming the faulty line."""
    path = section.path
    if section.span is not None:
        for start, content, is_last in lines_within(path, section.span, _BATCH_BYTES):
            try:
                yield _lines(path, content, 1, is_last)
            except InputError:  # Only now is it worth counting the lines that come before.
                yield _lines(path, content, 1 + lines_before(path, start), is_last)
    elif section.format is Format.JAEGER:
        content = read_bytes(path)
        yield Parsed(parse_jaeger(path, content), len(content))
    elif section.format is Format.PHOENIX:
        export = parse_phoenix(path)
        yield Parsed(export.resources, section.size, has_more=export.has_more)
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


def _lines(path: Path, content: bytes, line: int, is_last: bool) -> Parsed:
    whole, _, tail = content.rstrip().rpartition(b"\n") if is_last else (b"", b"", b"")
    torn = is_torn(tail)
    return Parsed(otlp.parse_lines(path, whole if torn else content, line), len(content), torn)
