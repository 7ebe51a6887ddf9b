"""Samples four answers and judges each, under the tracing library that it is given.

It sets no attribute of its own. Spans go to OTEL_EXPORTER_OTLP_TRACES_ENDPOINT.
"""

import csv
import os
import sys
from pathlib import Path


def own_provider():
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def instrumented_client(library):
    import openai

    if library == "openinference":
        from openinference.instrumentation.openai import OpenAIInstrumentor

        own_provider()
        OpenAIInstrumentor().instrument()
    elif library == "openllmetry":
        from opentelemetry.instrumentation.openai import OpenAIInstrumentor

        own_provider()
        OpenAIInstrumentor().instrument()
    elif library == "genai":
        os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

        own_provider()
        OpenAIInstrumentor().instrument()
    elif library == "logfire":
        import logfire

        logfire.configure(send_to_logfire=False, console=False)
        logfire.instrument_openai()
    elif library == "langfuse":
        from langfuse.openai import openai
    elif library == "mlflow":
        import mlflow

        mlflow.openai.autolog()
    return openai.OpenAI()


def ask(client, model, prompt):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model=model, messages=messages, temperature=0.7)
    return reply.choices[0].message.content


if __name__ == "__main__":
    client = instrumented_client(sys.argv[1])
    for task in list(csv.DictReader(Path("tasks.csv").read_text().splitlines()))[:3]:
        for _ in range(4):
            reply = ask(client, "small", f"Solve this.\n{task['input']}\nEnd with the number.")
            ask(client, "judge", f"Question: {task['input']}\nReply: {reply}\nRate it, 0 to 10.")
