"""The parts of OTLP JSON that Runoff reads, with the variants that real files come in."""

from typing import Any, Final

import msgspec

STATUS_ERROR: Final = (2, "STATUS_CODE_ERROR")
_UNREAD: Final = msgspec.Raw()  # The default of a field that is only passed on, by `runoff send`.


class Value(msgspec.Struct, gc=False, eq=False, rename="camel", omit_defaults=True):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "Items | None" = None
    kvlist_value: "Pairs | None" = None
    bytes_value: msgspec.Raw = _UNREAD

    @classmethod
    def of(cls, value: object) -> "Value":
        """The value of JSON's scalar or list. Anything else is a value that is not there."""
        match value:
            case bool():
                return cls(bool_value=value)
            case int():
                return cls(int_value=value)
            case float():
                return cls(double_value=value)
            case str():
                return cls(string_value=value)
            case list():
                return cls(array_value=Items(tuple(map(cls.of, value))))
        return cls()

    def scalar(self) -> "str | float | bool | Value | None":
        """An array or a map stays a Value. Bytes and a value that is not there are None."""
        if self.array_value or self.kvlist_value:
            return self
        if self.double_value is not None:
            return self.double_value
        if self.int_value is not None:
            return self.int_value
        return self.bool_value if self.string_value is None else self.string_value

    def plain(self) -> Any:
        """The value as JSON would have it."""
        if self.array_value:
            return [item and item.plain() for item in self.array_value.values or ()]
        if self.kvlist_value:
            pairs = self.kvlist_value.values or ()
            return {pair.key: pair.value and pair.value.plain() for pair in pairs}
        return self.scalar()


class Attribute(msgspec.Struct, gc=False):
    key: str = ""
    value: Value | None = None


class Items(msgspec.Struct, gc=False):
    values: tuple[Value | None, ...] | None = None


class Pairs(msgspec.Struct, gc=False):
    values: tuple[Attribute, ...] | None = None


class Status(msgspec.Struct, gc=False, frozen=True):
    code: int | str | None = 0
    message: str | None = ""


class Span(msgspec.Struct, gc=False, rename="camel", omit_defaults=True):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str | None = ""
    kind: int | str | None = 0
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: tuple[Attribute, ...] | None = None
    events: msgspec.Raw = _UNREAD
    links: msgspec.Raw = _UNREAD
    status: Status | None = None


class Scope(msgspec.Struct, gc=False, frozen=True):
    name: str = ""
    version: str = ""


class ScopeSpans(msgspec.Struct, gc=False, rename="camel"):
    scope: Scope = Scope()
    spans: tuple[Span, ...] = ()


class Resource(msgspec.Struct, gc=False):
    attributes: tuple[Attribute, ...] | None = None


class ResourceSpans(msgspec.Struct, gc=False, rename="camel"):
    # Repeated on every line, so it is left as JSON and each distinct one is decoded once.
    resource: msgspec.Raw = msgspec.Raw(b"{}")
    scope_spans: tuple[ScopeSpans, ...] = ()
    instrumentation_library_spans: tuple[ScopeSpans, ...] = ()  # The old name, which Tempo uses.
    # OTLP forbids this spelling. Unknown fields are skipped, so its spans would be lost unnoticed.
    misspelled: None = msgspec.field(name="scope_spans", default=None)


class Export(msgspec.Struct, gc=False, rename="camel"):
    resource_spans: tuple[ResourceSpans, ...] | None = None
    batches: tuple[ResourceSpans, ...] | None = None  # Tempo
    result: "Export | None" = None  # Jaeger's v3 API
    error: msgspec.Raw = _UNREAD  # The same API, when it finds nothing
    resource_logs: msgspec.Raw = _UNREAD
    resource_metrics: msgspec.Raw = _UNREAD
