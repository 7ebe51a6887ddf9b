"""Read a reply's body as it passes on its way to the caller."""

import json
import re
import time
from typing import Any, Final

import msgspec

from runoff_harness.usage.request import Request

MAX_HELD_BYTES: Final = 64 << 20  # Of one JSON reply, or one line. Past it, usage is unknown.
_BATCH_BYTES: Final = 1 << 15  # A stream is searched this much at a time, and not piece by piece.
# Most events of a stream hold only content, and parsing each would cost more than all the rest.
# The others have one of these fields with a value: usage, usageMetadata, finish_reason or another
# reason, error, response, done, a tool's name. Looking back from the colon is twice as fast as
# matching the names.
_TELLING: Final = re.compile(
    rb':(?<=[eanr]":)(?<=(?:usage|adata|eason|error|ponse|"done|"name)":) ?[{"t]'
)
_ANY_EVENT: Final = re.compile(rb"^(?:data: ?)?\{", re.MULTILINE)
_KEEP_ALIVES: Final = (b":", b"event: ping", b" ", b"\n", b"\r")  # How each kind begins.
_EVENT: Final = re.compile(rb'\{(?!"type": ?"ping")')
_DONE: Final = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
_decode: Final = msgspec.json.Decoder().decode


def parsed(content: bytes) -> Any:
    """The JSON value, or None if it is not one."""
    try:
        return _decode(content)
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    try:  # Log probabilities bring -Infinity and halves of characters, which only this accepts.
        return json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def body_of(content: object) -> dict[str, Any] | None:
    """A request's JSON object, from its bytes, its text or the object itself."""
    if isinstance(content, str):
        content = content.encode(errors="replace")
    body = parsed(content) if isinstance(content, bytes) else content
    return body if isinstance(body, dict) else None


def read_whole(request: Request, content: bytes) -> None:
    """Tell a request what its reply's whole body says."""
    value = parsed(content)
    if value is None:  # Some servers stream under another content type.
        _read_events(request, content, from_start=True)
    # Gemini streams a JSON array unless it is asked for events.
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            request.add(item)


def _read_events(request: Request, lines: bytes, *, from_start: bool) -> None:
    """Read the first event, which has the id and model, and those that may tell of usage or an end.

    A request that keeps its events gets them all.
    """
    wanted = _TELLING if request.events is None else _ANY_EVENT
    found = (_ANY_EVENT if from_start else wanted).search(lines)
    while found:
        start = lines.rfind(b"\n", 0, found.start()) + 1
        end = lines.find(b"\n", found.end()) + 1 or len(lines)
        data = lines[start:end].removeprefix(b"data:")
        if isinstance(event := parsed(data), dict):
            request.add(event)
        found = wanted.search(lines, end)


class BodyReader:
    """Tells a request what its reply's body says, from the pieces that the caller is given.

    It never raises. After a fault it reads no further, and the request's usage stays unknown.
    """

    def __init__(self, request: Request, content_type: str) -> None:
        self._request = request
        self._by_lines = "event-stream" in content_type or "ndjson" in content_type
        self._observed = request.observer is not None  # Nobody else asks about its progress.
        self._held = bytearray()
        self._read_at = _BATCH_BYTES
        self._begun = self._broken = False
        request.stop_reading = self.end

    def feed(self, piece: bytes) -> None:
        held = self._held
        held += piece
        if self._observed and (not piece.startswith(_KEEP_ALIVES) or _EVENT.search(piece)):
            self._request.active_ns = time.monotonic_ns()
        if piece.endswith(b"[DONE]\n\n") and _DONE.search(held[-16:]):
            self.end()  # Clients stop reading here, and some never close the stream.
        elif len(held) >= self._read_at:
            self._read_batch()

    def end(self, error: BaseException | None = None) -> None:
        """The body has ended, whole or not."""
        held, self._held = bytes(self._held), bytearray()
        if held:
            self._read(held)
        if error and _DONE.search(held[-64:]):
            error = None
        self._request.end(error)

    def _read_batch(self) -> None:
        held = self._held
        if self._by_lines and (end := held.rfind(b"\n", self._read_at - _BATCH_BYTES) + 1):
            self._read(bytes(held[:end]))
            del held[:end]
        if len(held) > MAX_HELD_BYTES or self._broken:
            self._broken = True
            held.clear()
        self._read_at = len(held) + _BATCH_BYTES

    def _read(self, content: bytes) -> None:
        if self._broken:
            return
        try:
            if self._by_lines:
                _read_events(self._request, content, from_start=not self._begun)
                self._begun = self._begun or bool(_ANY_EVENT.search(content))
            else:
                read_whole(self._request, content)
        except Exception:
            self._broken = True
