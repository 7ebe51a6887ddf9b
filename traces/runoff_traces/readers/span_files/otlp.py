"""OTLP JSON: one document, an array of them, or one on each line."""

from pathlib import Path
from typing import Any, Final

import msgspec

from runoff_traces.base.documents import UNDECODABLE, decode, decode_lines, is_torn
from runoff_traces.base.errors import InputError
from runoff_traces.format.otlp_json import Export, ResourceSpans

_SHAPE: Final[Any] = Export | list[Export]


def has_lines(start: bytes) -> bool:
    """Whether a file that starts like this has a document on each line."""
    first, newline, _ = start.lstrip().partition(b"\n")
    return not newline or not is_torn(first)


def parse_lines(path: Path, content: bytes, line: int) -> list[ResourceSpans]:
    """Parse whole lines, of which the first is `line`."""
    return _resources(path, decode_lines(content, _SHAPE, path, line, strict=False))


def parse_documents(path: Path, content: bytes) -> list[ResourceSpans]:
    """Parse one or more documents that run over several lines."""
    try:
        documents = msgspec.json.Decoder(_SHAPE, strict=False).decode_lines(content)
    except UNDECODABLE:
        documents = [decode(content, _SHAPE, path, strict=False)]
    return _resources(path, documents)


def _resources(path: Path, documents: list[Any]) -> list[ResourceSpans]:
    found: list[ResourceSpans] = []
    for document in documents:
        if type(document) is list:
            found += _resources(path, document)
        elif document.resource_spans is not None or document.batches is not None:
            found += document.resource_spans or ()
            found += document.batches or ()
        elif document.result:
            found += _resources(path, [document.result])
        elif document.error:
            raise InputError(
                f"{path}: is an error reply: {bytes(document.error)[:200].decode(errors='replace')}"
            )
        elif not (document.resource_logs or document.resource_metrics):
            raise InputError(
                f'{path}: holds a JSON document without "resourceSpans", as OTLP spells it.'
            )
    return found
