"""Prints the CPU seconds of an `openai` call. Given a file, OpenInference traces into it."""

import statistics
import sys
import time

from openai import OpenAI

url, calls, *span_file = sys.argv[1:]
if span_file:
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.json.file import FileSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(span_file[0])))
    OpenAIInstrumentor().instrument(tracer_provider=provider)

client, times = OpenAI(base_url=url, api_key="none"), []
for number in range(int(calls)):
    question = f"{number // 8}. " + "How many primes are there below a hundred? " * 25
    start = time.process_time()
    client.chat.completions.create(
        model="gpt-4o", messages=[{"role": "user", "content": question}], max_tokens=500
    )
    times.append(time.process_time() - start)
print(statistics.median(times))
