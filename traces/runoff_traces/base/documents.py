"""Typed JSON in, and results out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, ClassVar, TypeVar

import msgspec

from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import Finding

T = TypeVar("T")

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
INDENTED = re.compile(rb"\s*[\[{] *\r?\n")  # How JSON begins that has a value on each line.

_ROWS_AT_ONCE = 5_000
_BYTE_OFFSET = re.compile(r" \(byte (\d+)\)$")
_NOT_FINITE = re.compile(rb"-?(NaN|Infinity|nfinity)")


def decode(
    content: bytes, shape: type[T], place: object, line: int | None = None, *, strict: bool = True
) -> T:
    """Parse JSON into `shape`. `line` is the line of the file on which `content` starts.

    Unless `strict`, a number may be written as text.

    Raises InputError naming the place, and the line or JSON path of the fault.
    """
    try:
        return msgspec.json.decode(content, type=shape, strict=strict)
    except UNDECODABLE as error:
        raise _explained(error, content, place, line) from None


def decode_lines(
    content: bytes, shape: type[T], place: object, line: int, *, strict: bool = True
) -> list[T]:
    """Parse JSON lines, of which the first is `line`. Raises InputError naming the faulty one."""
    try:
        return msgspec.json.Decoder(shape, strict=strict).decode_lines(content)
    except UNDECODABLE as error:
        if INDENTED.match(content):  # No line of it is whole, so none can be blamed for that.
            raise _explained(error, content, place, line) from None
    return [
        decode(text, shape, place, number, strict=strict)
        for number, text in enumerate(content.split(b"\n"), line)
        if text.strip()
    ]


def _explained(error: Exception, content: bytes, place: object, line: int | None) -> InputError:
    where = place if line is None else f"{place} line {line}"
    reason = str(error)
    if isinstance(error, UnicodeDecodeError):
        reason = "is not UTF-8 text. Save it as UTF-8"
    elif isinstance(error, RecursionError):
        reason = "is nested too deeply; the limit is about 1,000"
    elif found := _BYTE_OFFSET.search(reason):
        offset = int(found[1])
        faulty_line = (line or 1) + content.count(b"\n", 0, offset)
        where = f"{place} line {faulty_line}"
        reason = reason[: found.start()]
        if _NOT_FINITE.match(content, offset):
            reason = "numbers must be finite, and this is NaN or Infinity"
    return InputError(f"{where}: {reason}.")


def by_field(items: Sequence[msgspec.Struct], shape: type[msgspec.Struct]) -> dict[str, list[Any]]:
    """The values of each of the items' fields, taken out in one pass."""
    names = shape.__struct_fields__
    flat = list(chain.from_iterable(map(msgspec.structs.astuple, items)))
    return {name: flat[at :: len(names)] for at, name in enumerate(names)}


def is_torn(content: bytes) -> bool:
    """Whether a file's last line was cut short, as by a crash while it was being written."""
    if content.endswith(b"\n") or not content.strip():
        return False
    try:
        # A power cut can leave zeros where the end should be.
        msgspec.json.decode(content.rstrip(b"\0"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return "truncated" in str(error)
    return content.endswith(b"\0")


class _Versioned(msgspec.Struct):
    format_version: int


def check_version(content: bytes, supported: int, place: object) -> None:
    """Refuse a stored document from a later release, before its fields can be misread."""
    version = decode(content, _Versioned, place).format_version
    if version > supported:
        raise InputError(
            f"{place}: has format version {version}, and this release reads up to {supported}. "
            "Upgrade Runoff."
        )


def money_text(amount: Decimal | None) -> str | None:
    """An exact amount without an exponent or trailing zeros. Unknown stays None."""
    if amount is None:
        return None
    text = f"{amount:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def encode(document: object) -> bytes:
    return b"".join(encode_in_pieces(document))


def encode_in_pieces(document: object) -> Iterator[bytes]:
    """JSON for a document. A Polars frame in it becomes a list of objects, a slice at a time.

    A frame's Decimal columns, which must have decimal places, are written as `money_text` would.
    """
    frames = []

    def set_aside(frame: Any) -> msgspec.Raw:
        frames.append(frame)
        return msgspec.Raw(b"\0")  # JSON itself never holds this byte.

    first, *rest = msgspec.json.encode(document, enc_hook=set_aside).split(b"\0")
    yield first
    for frame, after in zip(frames, rest, strict=True):
        yield b"["
        yield from _rows(frame)
        yield b"]" + after


def _rows(frame: Any) -> Iterator[bytes]:
    from polars import selectors  # `import runoff` comes here, and must stay quick.

    plain = selectors.decimal().cast(str).str.strip_chars_end("0").str.strip_suffix(".")
    for number, rows in enumerate(frame.iter_slices(_ROWS_AT_ONCE)):
        separator = b"," if number else b""
        yield separator + rows.with_columns(plain).write_json().encode()[1:-1]


class Result(ABC):
    """What a command found. `--json` prints its document."""

    # How a notebook shows one. The face sets it, since views are above every other layer.
    notebook_view: ClassVar[Callable[["Result"], str | None]] = lambda result: None

    findings: Sequence[Finding] = ()

    @abstractmethod
    def contents(self) -> dict[str, Any]:
        """JSON's types, Structs and Polars frames. Outside a frame, money is `money_text`."""

    def document(self) -> dict[str, Any]:
        return {**self.contents(), "findings": [finding.document() for finding in self.findings]}

    @property
    def caveats(self) -> list[str]:
        """The findings, as sentences."""
        return [str(finding) for finding in self.findings]

    def to_json(self) -> str:
        return encode(self.document()).decode()

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(encode(self.document()), type=dict[str, Any])

    def _repr_html_(self) -> str | None:
        return Result.notebook_view(self)
