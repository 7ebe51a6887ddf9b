"""What the spans of instrumented libraries say about model calls."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from opentelemetry.sdk.trace import ReadableSpan

from runoff_harness.recording.scope import Child
from runoff_traces.base.errors import InputError
from runoff_traces.format import vocabulary as v
from runoff_traces.format.spellings import MODEL_OPERATIONS, SPELLINGS, looks_like_usage
from runoff_traces.usage.counts import UNKNOWN, Usage

_MODEL_PREFIXES: Final = ("gen_ai.", "llm.", "openinference.")


def reported_usage(children: Sequence[Child]) -> list[Usage]:
    """The usage on the outermost children that have any, as those inside often repeat it.

    It leaves out the requests that we saw ourselves.
    """
    covered: set[int] = set()
    replies: set[object] = set()
    calls = []
    for child in children:
        is_covered = child.parent is not None and child.parent.span_id in covered
        usage = None if child.repeated or is_covered else usage_of(child.span)
        if usage or is_covered:
            covered.add(child.span_id)
        its_id = reply_id(child.span)
        if usage and (its_id, usage.tokens) not in replies:
            calls.append(usage)
            replies.add((its_id or child.span_id, usage.tokens))
    return calls


def is_open_model_call(child: Child) -> bool:
    """Whether it has yet to report its usage, as a stream's span may."""
    return child.span.is_recording() and is_about_a_model(child.span)


def is_other_model_call(child: Child) -> bool:
    """Whether it reports a model call that we did not see ourselves."""
    return not (child.repeated or child.span.is_recording()) and is_about_a_model(child.span)


def shows_tokens(span: object) -> bool:
    """Whether a backend is shown a model call's tokens on this span, now or when it ends."""
    attributes, context = getattr(span, "attributes", None), getattr(span, "context", None)
    if not (attributes and context and context.trace_flags.sampled):
        return False
    if getattr(span, "end_time", None) is None:
        # Logfire names no operation where it records by its own conventions.
        return _find(attributes, v.OPERATION) in MODEL_OPERATIONS or "request_data" in attributes
    return any(map(looks_like_usage, attributes))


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


def reply_id(span: ReadableSpan) -> object:
    return _find(span.attributes or {}, v.RESPONSE_ID)


def is_about_a_model(span: ReadableSpan) -> bool:
    names = span.attributes or ()
    return any(name.startswith(_MODEL_PREFIXES) or looks_like_usage(name) for name in names)


def usage_of(span: ReadableSpan) -> Usage | None:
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


def _find(attributes: Mapping[str, Any], name: str) -> Any:
    return next((attributes[n] for n in (name, *SPELLINGS.get(name, ())) if n in attributes), None)
