"""The OTLP exporters draw their back-off from `random`, which would change a seeded program."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

from runoff_traces.base.process import patched

_DRAWING_MODULES: Final = (
    "opentelemetry.exporter.otlp.common.http",
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",  # In older releases.
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
)


@contextmanager
def own_jitter() -> Iterator[None]:
    """Give the exporters that have been imported a generator of their own."""
    with ExitStack() as undo:
        for module in map(sys.modules.get, _DRAWING_MODULES):
            if hasattr(module, "random"):
                undo.enter_context(patched(module, "random", lambda _: random.SystemRandom()))
        yield
