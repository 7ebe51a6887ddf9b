"""Jaeger's JSON, as its UI downloads it and `/api/traces` serves it, restated as OTLP."""

from pathlib import Path
from typing import Any, Final

import msgspec

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError
from runoff_traces.format.otlp_json import (
    STATUS_ERROR,
    Attribute,
    Resource,
    ResourceSpans,
    ScopeSpans,
    Span,
    Status,
    Value,
)


class _Tag(msgspec.Struct, gc=False):
    key: str
    type: str = "string"
    value: Any = None


class _Reference(msgspec.Struct, gc=False):
    trace_id: str = msgspec.field(name="traceID")
    span_id: str = msgspec.field(name="spanID")


class _Span(_Reference, gc=False):
    start_us: int = msgspec.field(name="startTime")
    duration_us: int = msgspec.field(name="duration")
    name: str = msgspec.field(name="operationName", default="")
    process: str = msgspec.field(name="processID", default="")
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None


class _Process(msgspec.Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] | None = None


class _Trace(msgspec.Struct):
    spans: list[_Span]
    processes: dict[str, _Process] = {}


class _Reply(msgspec.Struct):
    data: list[_Trace] | None = None
    errors: list[dict[str, Any]] | None = None


_SHAPE: Final[Any] = _Reply | list[_Trace]


def parse_jaeger(path: Path, content: bytes) -> list[ResourceSpans]:
    """Raises InputError if the file is malformed, or is a reply in which Jaeger reports a fault."""
    reply = decode(content, _SHAPE, path, strict=False)
    if isinstance(reply, list):
        reply = _Reply(reply)
    if reply.errors:
        raise InputError(f"{path}: Jaeger answered with an error: {reply.errors[0].get('msg')}.")
    traces = [decode(content, _Trace, path, strict=False)] if reply.data is None else reply.data
    found = []
    for trace in traces:
        resources = {name: _resource(process) for name, process in trace.processes.items()}
        found += [
            ResourceSpans(
                resources.get(span.process, msgspec.Raw(b"{}")), (ScopeSpans(spans=(_span(span),)),)
            )
            for span in trace.spans
        ]
    return found


def _resource(process: _Process) -> msgspec.Raw:
    tags = [_Tag("service.name", value=process.service_name), *(process.tags or ())]
    return msgspec.Raw(msgspec.json.encode(Resource(tuple(map(_attribute, tags)))))


def _span(span: _Span) -> Span:
    tags = span.tags or ()
    parents = (ref.span_id for ref in span.references or () if ref.trace_id == span.trace_id)
    failed = any(
        (tag.key, tag.value) in (("error", True), ("error", "true"), ("otel.status_code", "ERROR"))
        for tag in tags
    )
    return Span(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_span_id=next(parents, None),
        name=span.name,
        start_time_unix_nano=span.start_us * 1000,
        end_time_unix_nano=(span.start_us + span.duration_us) * 1000,
        attributes=tuple(map(_attribute, tags)),
        status=Status(STATUS_ERROR[0]) if failed else None,
    )


def _attribute(tag: _Tag) -> Attribute:
    is_whole_float = tag.type == "float64" and type(tag.value) is int
    return Attribute(
        tag.key, Value(double_value=tag.value) if is_whole_float else Value.of(tag.value)
    )
