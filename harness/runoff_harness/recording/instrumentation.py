"""Listen to the libraries that run inside our blocks: to their requests, and to their spans."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from typing import Any

from opentelemetry import trace

from runoff_exporters.spans import SCOPE
from runoff_harness.recording.library_copier import COPIER, lent_provider
from runoff_harness.recording.open_recordings import outside_tasks
from runoff_harness.recording.scope import current_scope, program_is_tracing
from runoff_harness.usage.request import Sender
from runoff_harness.usage.wire.taps import taps
from runoff_traces.base.process import listen_to_spans, patched


def _current_sender() -> Sender | None:
    """The innermost block that is still open around the running code."""
    scope = current_scope()
    # An observer hears of a request that comes after its attempt's end, and may refuse it.
    while scope is not None and scope.span.ended and not scope.sender.observer:
        scope = scope.parent
    return outside_tasks() if scope is None else scope.sender


@contextmanager
def listening(joined: trace.TracerProvider | None = None) -> Iterator[None]:
    """Watch requests and copy libraries' spans until the block ends. Blocks may overlap.

    The program's tracer provider is never set. While it has none, the tracers that libraries hold
    are proxies that would drop every span, so inside our blocks they use a provider of ours.
    """
    with (
        taps.open(_current_sender),
        _lending("start_span"),
        _lending("start_as_current_span"),
    ):
        notice_libraries()
        _listen_to(joined)
        yield


def notice_libraries() -> None:
    """Begin to listen to what the program has imported or set up since the last look."""
    taps.refresh()
    _listen_to(trace.get_tracer_provider())


def _listen_to(provider: Any) -> None:
    """Logfire's provider wraps another, which is new for each set-up."""
    listen_to_spans(getattr(provider, "provider", provider), COPIER)


def _lending(method: str) -> AbstractContextManager[None]:
    return patched(trace.ProxyTracer, method, partial(_lending_a_provider, method))


def _lending_a_provider(method: str, start_span: Any) -> Any:
    @wraps(start_span)
    def start(
        proxy: trace.ProxyTracer, /, name: str, context: Any = None, *args: Any, **options: Any
    ) -> Any:
        # A proxy has no public name, and the name tells how a library counts its tokens.
        library = getattr(proxy, "_instrumenting_module_name", "library")
        if not (scope := current_scope()) or library == SCOPE.name or program_is_tracing():
            return start_span(proxy, name, context, *args, **options)
        if not trace.get_current_span(context).get_span_context().is_valid:
            context = trace.set_span_in_context(scope.span.own, context)
        return getattr(lent_provider().get_tracer(library), method)(name, context, *args, **options)

    return start
