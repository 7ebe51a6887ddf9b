"""Listen to the libraries that run inside our blocks: to their requests, and to their spans."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from typing import Any, Final
from weakref import WeakSet

from opentelemetry import trace

from runoff_harness.recording.library_spans import copier, private_provider
from runoff_harness.recording.open_recordings import outside_tasks
from runoff_harness.recording.scope import current_scope
from runoff_harness.usage.request import Sender
from runoff_harness.usage.wire.taps import Taps
from runoff_traces.base.process import patched


def _current_sender() -> Sender | None:
    """The innermost block that is still open around the running code."""
    scope = current_scope()
    # An observer hears of a request that comes after its attempt's end, and may refuse it.
    while scope is not None and scope.span.ended and not scope.sender.observer:
        scope = scope.parent
    return outside_tasks() if scope is None else scope.sender


taps: Final = Taps(_current_sender)
_joined: Final[WeakSet[Any]] = WeakSet()


@contextmanager
def listening() -> Iterator[None]:
    """Watch requests and copy libraries' spans until the block ends. Blocks may overlap.

    The program's tracer provider is never set. While it has none, the tracers that libraries hold
    are proxies that would drop every span, so inside our blocks they use a provider of ours.
    """
    with (
        taps.open(),
        _lending("start_span"),
        _lending("start_as_current_span"),
    ):
        notice_libraries()
        yield


def notice_libraries() -> None:
    """Begin to listen to what the program has imported or set up since the last look."""
    taps.refresh()
    provider = trace.get_tracer_provider()
    if type(provider) is not trace.ProxyTracerProvider and provider not in _joined:
        _joined.add(provider)
        # OpenTelemetry cannot remove a processor. Outside our blocks, this one does nothing.
        if hasattr(provider, "add_span_processor"):
            provider.add_span_processor(copier())


def _lending(method: str) -> AbstractContextManager[None]:
    return patched(trace.ProxyTracer, method, partial(_lending_a_provider, method))


def _lending_a_provider(name: str, start_span: Any) -> Any:
    @wraps(start_span)
    def start(proxy: trace.ProxyTracer, *args: Any, **options: Any) -> Any:
        if current_scope() and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            # A proxy has no public name, and the name tells how a library counts its tokens.
            library = getattr(proxy, "_instrumenting_module_name", "library")
            return getattr(private_provider().get_tracer(library), name)(*args, **options)
        return start_span(proxy, *args, **options)

    return start
