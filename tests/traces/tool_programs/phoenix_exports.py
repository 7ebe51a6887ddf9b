"""Send a small traced eval to Phoenix, and save each of Phoenix's exports of it.

Usage: python phoenix_exports.py PHOENIX_URL FOLDER. It needs arize-phoenix, pyarrow, openai and
openinference-instrumentation-openai. The model is a function, so no request leaves the process.
"""

import json
import sys
import time
from pathlib import Path

import httpx2
import openai
from google.protobuf.json_format import MessageToDict
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from phoenix.client import Client

sys.tracebacklimit = 0  # The span of the failed request would hold the paths of this machine.
URL, FOLDER = sys.argv[1], Path(sys.argv[2])
QUESTIONS = {"What is 2 + 3?": "5", "What is 7 * 6?": "42"}
# Each candidate's answer, and then the judge's score for it. The last request fails.
REPLIES = iter(["5", "9", "6", "2", "36", "4", "42", "8", None])


def model(request):
    if (text := next(REPLIES)) is None:
        return httpx2.Response(500, json={"error": {"message": "The server is down."}})
    usage = {
        "prompt_tokens": 2000,
        "completion_tokens": int(text),
        "total_tokens": 2000 + int(text),
    }
    usage["prompt_tokens_details"] = {"cached_tokens": 1024}
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    reply = {"model": "gpt-4o-mini-2024-07-18", "choices": [choice], "usage": usage}
    return httpx2.Response(200, json=reply)


provider, memory = TracerProvider(), InMemorySpanExporter()
for exporter in (memory, OTLPSpanExporter(f"{URL}/v1/traces")):
    provider.add_span_processor(SimpleSpanProcessor(exporter))
OpenAIInstrumentor().instrument(tracer_provider=provider)
span = provider.get_tracer("eval").start_as_current_span
transport = httpx2.Client(transport=httpx2.MockTransport(model))
client = openai.OpenAI(api_key="none", http_client=transport, max_retries=0)


def ask(prompt):
    messages = [{"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content


for number, (question, right) in enumerate(QUESTIONS.items()):
    with span("question", attributes={"eval.question": number}):
        for sample in range(2):
            with span("solve", attributes={"eval.sample": sample}) as solving:
                answer = ask(question)
                solving.set_attributes({"eval.answer": answer, "eval.right": answer == right})
            with span("judge", attributes={"eval.sample": sample}) as judging:
                score = ask(f"Rate this answer from 0 to 9. {question} Answer: {answer}")
                judging.set_attribute("eval.score", int(score))
try:
    ask("Write a summary.")
except openai.InternalServerError:
    sent = memory.get_finished_spans()

phoenix = Client(base_url=URL)
while len(spans := phoenix.spans.get_spans(project_identifier="default")) < len(sent):
    time.sleep(0.5)
(FOLDER / "sent.otlp.json").write_text(json.dumps(MessageToDict(encode_spans(sent))))
(FOLDER / "get_spans.json").write_text(json.dumps(spans))
for name, route in {"rest.json": "spans", "rest-otlpv1.json": "spans/otlpv1"}.items():
    (FOLDER / name).write_bytes(httpx2.get(f"{URL}/v1/projects/default/{route}").content)
frame = phoenix.spans.get_spans_dataframe(project_identifier="default")
frame.to_csv(FOLDER / "frame.csv")
frame.to_json(FOLDER / "frame.jsonl", orient="records", lines=True)
frame.to_parquet(FOLDER / "frame.parquet")
