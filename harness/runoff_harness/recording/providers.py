"""Tracer providers that neither the environment nor the program's `random` can reach."""

import copy
import os
from typing import Final

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from runoff_exporters.spans import SCOPE

LENT: Final = Resource({})  # That of the provider which we lend to a program that has none.


class SystemIds(IdGenerator):
    """The SDK's own ids come from `random`, so they repeat once the program seeds it."""

    def generate_span_id(self) -> int:
        return int.from_bytes(os.urandom(8))

    def generate_trace_id(self) -> int:
        return int.from_bytes(os.urandom(16))


def private_provider(resource: Resource, processor: SpanProcessor) -> TracerProvider:
    """It records every span whole, whatever the `OTEL_*` variables say."""
    provider = TracerProvider(
        ALWAYS_ON,
        resource,
        shutdown_on_exit=False,
        id_generator=SystemIds(),
        span_limits=SpanLimits(*[SpanLimits.UNSET] * 8),
    )
    provider._disabled = False  # OTEL_SDK_DISABLED has no public override.
    provider.add_span_processor(processor)
    return provider


def joined_tracer(provider: trace.TracerProvider) -> trace.Tracer:
    """Runoff's tracer in the program's provider."""
    tracer = provider.get_tracer(SCOPE.name)
    if isinstance(tracer, Tracer) and type(tracer.id_generator) is RandomIdGenerator:
        tracer = copy.copy(tracer)
        tracer.id_generator = SystemIds()
    return tracer
