"""An application that has its own tracing, and does the same work with and without Runoff.

Its arguments are a library, the model's URL, its backend's URL, and the share that it samples.
"""

import asyncio
import sys
from contextlib import nullcontext
from types import SimpleNamespace

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

import runoff

LIBRARIES = ("logfire", "openinference", "openinference-unset", "langfuse")
WAYS = ("alone", "recorded", "copied", "joined", "joined-copied", "run", "answer")


def set_up(library, backend, share):
    """The library's provider, and the OpenAI client that it traces."""
    import openai

    exporting = SimpleSpanProcessor(OTLPSpanExporter(f"{backend}/v1/traces"))
    if library == "logfire":
        import logfire

        logfire.configure(
            send_to_logfire=False,
            console=False,
            metrics=False,
            additional_span_processors=[exporting],
            sampling=logfire.SamplingOptions(head=share),
        )
        logfire.instrument_openai()
    elif library == "langfuse":
        from langfuse import Langfuse
        from langfuse.openai import openai

        keys = {"public_key": "pk-lf-test", "secret_key": "sk-lf-test"}
        Langfuse(**keys, base_url=backend, sample_rate=share, should_export_span=lambda _: True)
    else:
        from openinference.instrumentation.openai import OpenAIInstrumentor

        provider = TracerProvider(ParentBasedTraceIdRatio(share))
        provider.add_span_processor(exporting)
        OpenAIInstrumentor().instrument(tracer_provider=provider)
        if library == "openinference-unset":  # As its own guide has it: the provider is not global.
            return provider, openai.OpenAI
        trace.set_tracer_provider(provider)
    return trace.get_tracer_provider(), openai.OpenAI


def main(library, model_url, backend, share):
    provider, client_class = set_up(library, backend, float(share))
    client = client_class(base_url=model_url, api_key="none")

    def ask(way):
        messages = [{"role": "user", "content": f"PROMPT of {way}."}]
        reply = client.chat.completions.create(model="gpt-4o", messages=messages)
        return reply.choices[0].message.content

    def wrapped(way):
        options = {"otlp": backend} if "copied" in way else {}
        if "joined" in way:
            options["tracer_provider"] = provider
        with runoff.record(way, **options), runoff.task(way):
            for index in range(2):
                with runoff.generation(index) as call:
                    call.answer(ask(way))

    async def generate(task, call):
        return ask(task.id)

    def work(way):
        evaluation = SimpleNamespace(generate=generate)
        if way == "alone":
            ask(way)
            ask(way)
        elif way == "run":
            asyncio.run(runoff.run(evaluation, [{"id": way, "input": "?"}], n=2, output_dir=way))
        elif way == "answer":
            with runoff.record(way):
                asyncio.run(runoff.answer("vote:n=2", evaluation, runoff.Task(way, "?")))
        else:
            wrapped(way)

    tracer = provider.get_tracer("application")
    for way in WAYS:
        # Without a span of its own, the first that its sampler meets is the library's.
        with tracer.start_as_current_span(f"app {way}") if float(share) else nullcontext():
            work(way)
    provider.force_flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
