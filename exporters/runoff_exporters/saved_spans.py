"""Spans that were read from a file, as the SDK spans that an exporter takes."""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Final, TypeVar

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from runoff_exporters.spans import span_context
from runoff_traces.format import otlp_json
from runoff_traces.format.otlp_json import STATUS_ERROR, Attribute, ResourceSpans, Value

T = TypeVar("T")
MALFORMED: Final = (msgspec.DecodeError, OverflowError, RecursionError, ValueError)
_KINDS: Final[dict[object, SpanKind]] = {
    spelling: kind for kind in SpanKind for spelling in (kind.value + 1, f"SPAN_KIND_{kind.name}")
}


class _Event(msgspec.Struct, rename="camel"):
    name: str | None = ""
    time_unix_nano: int = 0
    attributes: tuple[Attribute, ...] | None = None


class _Link(msgspec.Struct, rename="camel"):
    trace_id: str
    span_id: str
    attributes: tuple[Attribute, ...] | None = None


def sdk_spans(entry: ResourceSpans, without: Iterable[str] = ()) -> Iterator[ReadableSpan]:
    """The entry's spans, less the attributes that are named. Raises one of MALFORMED."""
    resource = _resource(bytes(entry.resource))
    for group in entry.scope_spans + entry.instrumentation_library_spans:
        scope = InstrumentationScope(group.scope.name, group.scope.version)
        for span in group.spans:
            attributes = _attributes(span.attributes)
            for name in without:
                attributes.pop(name, None)
            trace_id, parent_id = _id(span.trace_id, 16), _id(span.parent_span_id, 8)
            yield ReadableSpan(
                span.name or "",
                span_context(trace_id, _id(span.span_id, 8)),
                span_context(trace_id, parent_id) if parent_id else None,
                resource,
                attributes,
                events=[_event(event) for event in _listed(span.events, _Event)],
                links=[_link(link) for link in _listed(span.links, _Link)],
                kind=_KINDS.get(span.kind, SpanKind.INTERNAL),
                status=_status(span.status or otlp_json.Status()),
                start_time=_time(span.start_time_unix_nano),
                end_time=_time(span.end_time_unix_nano),
                instrumentation_scope=scope,
            )


@lru_cache(64)
def _resource(text: bytes) -> Resource:
    found = msgspec.json.decode(text, type=otlp_json.Resource, strict=False)
    return Resource(_attributes(found.attributes))


def _listed(raw: msgspec.Raw, shape: type[T]) -> list[T]:
    items = list[shape] | None  # type: ignore[valid-type]
    return msgspec.json.decode(raw or b"null", type=items, strict=False) or []


def _event(event: _Event) -> Event:
    return Event(event.name or "", _attributes(event.attributes), _time(event.time_unix_nano))


def _link(link: _Link) -> Link:
    to = span_context(_id(link.trace_id, 16), _id(link.span_id, 8))
    return Link(to, _attributes(link.attributes))


def _status(status: otlp_json.Status) -> Status:
    if status.code in STATUS_ERROR:
        return Status(StatusCode.ERROR, status.message)
    return Status(StatusCode.OK if status.code in (1, "STATUS_CODE_OK") else StatusCode.UNSET)


def _id(text: str | None, size: int) -> int:
    """From base64, or from hex, of which Jaeger leaves out leading zeros."""
    if not text:
        return 0
    number = int.from_bytes(b64decode(text, validate=True)) if "=" in text else int(text, 16)
    if not 0 <= number < 256**size:
        raise ValueError(f"{text[:40]} is no id of {size} bytes")
    return number


def _time(nanoseconds: int) -> int:
    if not 0 <= nanoseconds < 2**64:
        raise ValueError(f"{nanoseconds} is no time in nanoseconds since 1970")
    return nanoseconds


def _attributes(pairs: Iterable[Attribute] | None) -> dict[str, Any]:
    values = ((pair.key, _value(pair.value)) for pair in pairs or ())
    return {key: value for key, value in values if value is not None}


def _value(value: Value | None) -> Any:
    if value is None:
        return None
    if value.array_value:
        return [_value(item) for item in value.array_value.values or ()]
    if value.kvlist_value:
        return _attributes(value.kvlist_value.values)
    if value.bytes_value:
        return msgspec.json.decode(value.bytes_value, type=bytes | None)
    return value.scalar()
