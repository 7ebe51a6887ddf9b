"""Spans as lines of OTLP JSON, one whole export request to a line."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, NamedTuple

import msgspec

from runoff_exporters.line_file import json_line

INTERNAL: Final = 1
CLIENT: Final = 3
_ERROR: Final = 2
_LINE: Final = (
    b'{"resourceSpans":[{"resource":{"attributes":[%b]},"scopeSpans":[{"scope":{"name":%b},'
    b'"spans":[{"traceId":"%b","spanId":"%b","name":%b,"kind":%d,'
    b'"startTimeUnixNano":"%d","endTimeUnixNano":"%d","attributes":[%b]%b}]}]}]}\n'
)
_EVENT: Final = b'{"name":%b,"timeUnixNano":"%d","attributes":[%b]}'
_ENCODER: Final = msgspec.json.Encoder()

Json = dict[str, Any]


class Event(msgspec.Struct, gc=False):
    name: str
    time_ns: int
    attributes: Mapping[str, Any]


class FinishedSpan(msgspec.Struct, gc=False):
    """A span as it is to be exported. Ids are in hex, and `kind` is OTLP's number."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    attributes: Mapping[str, Any]
    kind: int = INTERNAL
    error: str | None = None  # The status message. None leaves the status unset.
    events: Sequence[Event] = ()
    scope: str = "runoff"


class SpanEncoder:
    """Encodes spans that share one resource."""

    def __init__(self, resource: Mapping[str, Any]) -> None:
        self._resource = _attributes(resource)

    def line(self, span: FinishedSpan) -> bytes:
        extras = b""
        if span.parent_id:
            extras = b',"parentSpanId":"%b"' % span.parent_id.encode()
        if span.error is not None:
            extras += b',"status":{"code":%d,"message":%b}' % (_ERROR, _text(span.error))
        if span.events:
            events = (
                _EVENT % (_text(e.name), e.time_ns, _attributes(e.attributes)) for e in span.events
            )
            extras += b',"events":[%b]' % b",".join(events)
        return _LINE % (
            self._resource,
            _text(span.scope),
            span.trace_id.encode(),
            span.span_id.encode(),
            _text(span.name),
            span.kind,
            span.start_ns,
            span.end_ns,
            _attributes(span.attributes),
            extras,
        )


class _Layout(NamedTuple):
    """How to write the attributes that have certain names and types. Few layouts recur."""

    template: bytes  # It takes each value as JSON.
    counts: list[int]  # The positions of the integers.
    others: list[int]  # The positions of what the template takes as a whole OTLP value.


def _attributes(attributes: Mapping[str, Any]) -> bytes:
    values = [*attributes.values()]
    template, counts, others = _layout(*attributes, *map(type, values))
    for at in counts:
        if values[at].bit_length() > 63:
            return json_line([_pair(*item) for item in attributes.items()])[1:-2]
    for at in others:
        values[at] = _value(values[at])
    try:
        encoded = _ENCODER.encode_lines(values)
    except (TypeError, UnicodeEncodeError):
        encoded = b"".join(map(json_line, values))
    return template % tuple(encoded.splitlines())


@lru_cache(1024)
def _layout(*keys_then_types: Any) -> _Layout:
    half = len(keys_then_types) // 2
    pairs, counts, others = [], [], []
    for at, key in enumerate(keys_then_types[:half]):
        kind = keys_then_types[half + at]
        if issubclass(kind, str):
            value = b'{"stringValue":%b}'
        elif kind is int:
            value = b'{"intValue":"%b"}'
            counts.append(at)
        else:
            value = b"%b"
            others.append(at)
        pairs.append(b'{"key":%b,"value":%b}' % (_text(str(key)).replace(b"%", b"%%"), value))
    return _Layout(b",".join(pairs), counts, others)


def _pair(key: object, value: object) -> Json:
    return {"key": str(key), "value": _value(value)}


@lru_cache(256)
def _text(text: str) -> bytes:
    return json_line(text)[:-1]


def _value(value: object) -> Json:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, (list, tuple)):
        return {"arrayValue": {"values": [*map(_value, value)]}}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"intValue": str(value)}
    if isinstance(value, float) and math.isfinite(value):
        return {"doubleValue": float(value)}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": [_pair(*item) for item in value.items()]}}
    return {"stringValue": str(value)}
