"""A pydantic-ai agent with a slow tool, traced in the way that it is told into the given file."""

import sys
import time

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent

TOOL_S = 0.3


def start_tracing(way, path):
    from runoff.exporters import FileSpanExporter

    to_file = SimpleSpanProcessor(FileSpanExporter(path))
    if way.startswith("logfire"):
        import logfire

        logfire.configure(
            send_to_logfire=False, console=False, additional_span_processors=[to_file]
        )
        logfire.instrument_openai()
        logfire.instrument_anthropic()
        logfire.instrument_pydantic_ai()
        return
    provider = TracerProvider()
    if way == "openinference":
        from openinference.instrumentation.pydantic_ai import OpenInferenceSpanProcessor

        provider.add_span_processor(OpenInferenceSpanProcessor())
    provider.add_span_processor(to_file)
    trace.set_tracer_provider(provider)
    Agent.instrument_all()


def search() -> str:
    time.sleep(TOOL_S)
    return "found"


def ask_each_client():
    import anthropic
    import openai

    asked = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello."}]}
    client = openai.OpenAI()
    client.chat.completions.create(**asked)
    list(
        client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    )
    client.responses.create(model="gpt-4o", input="Hello.")
    for stream in (False, True):
        list(anthropic.Anthropic().messages.create(**asked, max_tokens=9, stream=stream))


if __name__ == "__main__":
    way = sys.argv[1]
    if way != "untraced":
        start_tracing(way, sys.argv[2])
    if way == "logfire's clients":
        ask_each_client()
    else:
        agent = Agent("openai-chat:gpt-4o", tools=[search])
        for question in ["What is six times seven?", "What is half of 84?"] * 2:
            agent.run_sync(question)
