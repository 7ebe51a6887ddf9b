"""The spans that instrumented libraries open inside ours, copied into the run's file."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Final

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased

from runoff_exporters.span_file import Event, FinishedSpan
from runoff_harness.recording.scope import Child, current_scope, exportable_events
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.format import vocabulary as v
from runoff_traces.format.spellings import SPELLINGS
from runoff_traces.usage.counts import UNKNOWN, Usage

_LONGEST_NAME: Final = 100
_MODEL_PREFIXES: Final = ("gen_ai.", "llm.", "openinference.")


class _Copier(SpanProcessor):
    def __init__(self) -> None:
        self._open: dict[int, Child] = {}  # By the identity of the span's context.

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        scope = current_scope(parent_context) or current_scope()
        if not (scope and span.parent and f"{span.context.trace_id:032x}" == scope.trace_id):
            return
        span_id = f"{span.context.span_id:016x}"
        if span_id in scope.taken_ids:  # The SDK's ids repeat once the program seeds `random`.
            span_id = os.urandom(8).hex()
        scope.taken_ids.add(span_id)
        parent = self._open.get(id(span.parent))
        parent_id = parent.span_id if parent else f"{span.parent.span_id:016x}"
        if parent_id not in scope.taken_ids:  # Ours, or one that another provider made.
            parent_id = scope.span_id
        child = Child(span, span_id, parent_id, scope, len(scope.sender.requests))
        self._open[id(span.context)] = child
        scope.children.append(child)

    def on_end(self, span: ReadableSpan) -> None:
        if (child := self._open.pop(id(span.context), None)) and not child.scope.recorder.closed:
            child.repeated = _is_about_a_model(child) and _repeats_a_request(child)
            with suppress(WriteError):  # The writer remembers it, and refuses the next call.
                child.scope.recorder.writer.span(_exportable(child))


class _SystemIds(IdGenerator):
    def generate_span_id(self) -> int:
        return int.from_bytes(os.urandom(8))

    def generate_trace_id(self) -> int:
        return int.from_bytes(os.urandom(16))


@cache
def copier() -> SpanProcessor:
    return _Copier()


@cache
def private_provider() -> TracerProvider:
    """For libraries in a program that has no provider. It records only inside our spans."""
    provider = TracerProvider(
        ParentBased(ALWAYS_OFF),
        shutdown_on_exit=False,
        id_generator=_SystemIds(),
        span_limits=SpanLimits(
            max_attributes=SpanLimits.UNSET,
            max_span_attributes=SpanLimits.UNSET,
            max_attribute_length=SpanLimits.UNSET,
            max_span_attribute_length=SpanLimits.UNSET,
        ),
    )
    provider.add_span_processor(copier())
    return provider


def _repeats_a_request(child: Child) -> bool:
    """Whether the requests that we saw while it was open account for what it reports.

    If one of them had usage that only the library could read, the request is given it.
    """
    requests, usage = child.scope.sender.requests, _usage(child.span)
    reply_id = _find(child.span.attributes or {}, v.RESPONSE_ID)
    same = [request for request in requests if reply_id and request.reply.id == reply_id]
    during = same[-1:] or requests[child.first_request :]
    if usage is None or not during:
        return bool(during)
    answered = [r for r in during if (r.status or 300) < 300 or r.usage.cached]
    if len(answered) == 1 and answered[0].outcome is v.Outcome.SUCCESS:
        answered[0].fill_in(usage)
    if same or any(request.usage.cached or not request.usage.known for request in answered):
        return True
    return usage.tokens[1] <= sum(request.usage.tokens[1] for request in answered)


def reported_usage(children: Sequence[Child]) -> list[Usage]:
    """The usage on the outermost children that have any, as those inside often repeat it.

    It leaves out the requests that we saw ourselves.
    """
    covered: set[str] = set()
    reply_ids: set[object] = set()
    calls = []
    for child in children:
        usage = None if child.repeated or child.parent_id in covered else _usage(child.span)
        if usage or child.parent_id in covered:
            covered.add(child.span_id)
        reply_id = _find(child.span.attributes or {}, v.RESPONSE_ID)
        if usage and (reply_id, usage.tokens) not in reply_ids:
            calls.append(usage)
            reply_ids.add((reply_id or child.span_id, usage.tokens))
    return calls


def is_open_model_call(child: Child) -> bool:
    """Whether it has yet to report its usage, as a stream's span may."""
    return child.span.is_recording() and _is_about_a_model(child)


def is_other_model_call(child: Child) -> bool:
    """Whether it reports a model call that we did not see ourselves."""
    return not (child.repeated or child.span.is_recording()) and _is_about_a_model(child)


def finish_word(children: Sequence[Child]) -> object:
    """Why the last reply that a library's span reports ended. None if none says."""
    for child in reversed(children):
        if not child.repeated and (words := _find(child.span.attributes or {}, v.FINISH_REASONS)):
            return words[0] if isinstance(words, list | tuple) else words
    return None


def models(attributes: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The model as the reply names it, and as it was requested."""
    replied, requested = _find(attributes, v.RESPONSE_MODEL), _find(attributes, v.REQUEST_MODEL)
    return replied and str(replied), requested and str(requested)


def _is_about_a_model(child: Child) -> bool:
    names = child.span.attributes or ()
    return any(name.startswith(_MODEL_PREFIXES) for name in names) or bool(_usage(child.span))


def _find(attributes: Mapping[str, Any], name: str) -> Any:
    return next((attributes[n] for n in (name, *SPELLINGS.get(name, ())) if n in attributes), None)


def _usage(span: Span) -> Usage | None:
    attributes = span.attributes or {}
    names = (v.INPUT_TOKENS, v.OUTPUT_TOKENS, v.CACHE_READ_TOKENS, v.CACHE_WRITE_TOKENS)
    given, made, read, written = (_find(attributes, name) for name in names)
    if given is None and made is None:
        return None
    replied, requested = models(attributes)
    try:
        return Usage(given, made, read, written, model=replied or requested)
    except InputError:
        return UNKNOWN


def _exportable(child: Child) -> FinishedSpan:
    span, recorder = child.span, child.scope.recorder
    privacy = recorder.privacy
    attributes = privacy.exportable(span.attributes or {}, ours=False)
    if child.repeated:
        attributes[v.USAGE_REPEATED] = True
    else:
        recorder.writer.pricing.meet(*models(attributes))
    message = privacy.redact(span.status.description or "") if privacy.record_content else ""
    events = (Event(event.name, event.timestamp, event.attributes or {}) for event in span.events)
    return FinishedSpan(
        privacy.redact(span.name)[:_LONGEST_NAME],
        child.scope.trace_id,
        child.span_id,
        child.parent_id,
        span.start_time or 0,
        span.end_time or 0,
        attributes,
        kind=span.kind.value + 1,
        error=None if span.status.is_ok else message,
        events=exportable_events(events, privacy),
        scope=span.instrumentation_scope.name if span.instrumentation_scope else "",
    )
