"""Where an agent's time and money went, by model and by tool."""

import json
import time
from collections import Counter
from decimal import Decimal

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace

import runoff
from tests.accounting.replies import CLAUDE, completion, counts, message, serving
from tests.traces.build import attempt, span, task, usage, write

ASKS = {"gen_ai.operation.name": "chat", "gen_ai.response.finish_reasons": "tool_calls"}


def steps(source, **options):
    rows = runoff.account(source, by="step", **options).by_value
    return rows.select("by", "kind", "call_count", "summed_ms").rows()


def agent(*children):
    """A candidate of 100 ms. Each child is a start, an end and attributes."""
    root = task("q", attempts=1)
    step = attempt(root, 0, "generation", 0, 100)
    return [root, step, *(span(step, *child) for child in children)]


@pytest.mark.parametrize(
    ("attributes", "name"),
    [
        ({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}, "step"),
        ({"gen_ai.operation.name": "execute_tool"}, "execute_tool search"),
        ({"openinference.span.kind": "TOOL", "tool.name": "search"}, "step"),
        ({"gen_ai.tool.name": "search"}, "running tool"),
        ({"mlflow.spanType": '"TOOL"'}, "search"),
        ({"langfuse.observation.type": "tool"}, "search"),
        ({"traceloop.span.kind": "tool"}, "search.tool"),
    ],
)
def test_each_librarys_tool_spans_are_read(tmp_path, attributes, name):
    spans = agent((0, 10, usage(9, 1) | ASKS), (12, 72, attributes), (72, 100, usage(9, 1)))
    spans[3]["name"] = name
    assert steps(write(tmp_path, spans)) == [
        ("search", "tool", 1, 60),
        ("m", "model", 2, 38),
        ("(between calls)", "other", 0, 2),
    ]


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 9)), max_size=3),
        min_size=1,
        max_size=4,
    )
)
@settings(max_examples=15)
def test_each_use_of_a_tool_counts_once_among_agents_that_run_together(tmp_path_factory, agents):
    root = span(None, 0, 100)
    spans, expected = [root], Counter()
    for uses in agents:
        spans.append(own := span(root, 0, 100))
        spans.append(span(own, 90, 91, usage(9, 1)))
        for turn, (name, ms) in enumerate(uses):
            spans.append(span(own, turn * 20, turn * 20 + 5, usage(9, 1)))
            spans.append(span(own, turn * 20 + 5, turn * 20 + 5 + ms, {"tool.name": name}))
            expected.update({(name, "uses"): 1, (name, "ms"): ms})
    rows = steps(write(tmp_path_factory.mktemp("agents"), spans))
    found = Counter()
    for name, _, count, ms in (row for row in rows if row[1] == "tool"):
        found.update({(name, "uses"): count, (name, "ms"): ms})
    assert found == expected


def test_nothing_inside_a_tool_is_timed_twice(tmp_path):
    root = span(None, 0, 100)
    outer = span(root, 0, 90, {"gen_ai.tool.name": "research"})
    copy = span(outer, 0, 90, {"tool.name": "research"})
    inner = [
        span(copy, 10, 30, usage(9, 1, model="small")),
        span(copy, 30, 70, {"tool.name": "get"}),
    ]
    source = write(tmp_path, [root, outer, copy, *inner, span(root, 90, 100, usage(9, 1))])
    found = {name: ms for name, _, _, ms in steps(source)}
    assert found == {"get": 40, "research": 30, "small": 20, "m": 10}


def test_without_a_span_a_tools_time_is_the_gap_before_the_next_turn(tmp_path):
    calling = [usage(9, 1) | {"runoff.reply.tools": names} for names in ("b,a", "a,a", "finish")]
    spans = agent(
        (0, 10, calling[0]),
        (40, 50, calling[1]),
        (55, 60, usage(9, 1) | ASKS),
        (80, 100, calling[2]),
    )
    assert steps(write(tmp_path, spans)) == [
        ("m", "model", 4, 45),
        ("a + b", "tool", 2, 30),
        ("(a tool)", "tool", 1, 20),
        ("a", "tool", 2, 5),
    ]


def test_the_steps_add_up_to_the_ledger(tmp_path, prices):
    spans = agent((0, 10, usage(900, 1, model="gpt-4o")), (10, 100, {"tool.name": "search"}))
    spans.append(span(spans[0], 0, 5, usage(70, 1, model="gpt-4o")))
    ledger = runoff.account(write(tmp_path, spans), prices=prices, by="step")
    assert ledger.by_value.select("by", "estimated_cost_usd").rows() == [
        ("search", 0),
        ("gpt-4o", Decimal("0.002715")),
        ("(outside the candidates)", Decimal("0.000225")),
    ]
    assert ledger.totals.estimated_cost_usd == Decimal("0.00294")


def test_a_column_of_the_tasks_that_is_called_step_comes_first(tmp_path):
    table = tmp_path / "pool.csv"
    table.write_text("task_id,step,output_tokens,latency_ms\na,early,1,5\nb,late,1,7\n")
    rows = runoff.account(table, by="step").by_value.select("by", "summed_ms").rows()
    assert rows == [("early", 5), ("late", 7)]


def chat_calling(name):
    reply = completion(9, 1)
    called = [{"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}]
    reply["choices"][0]["message"] = {"role": "assistant", "tool_calls": called}
    return reply


USE = {"type": "tool_use", "id": "1", "name": "search", "input": {}}
CHUNK = {"object": "chat.completion.chunk", "id": "1"}
PIECES = [{"function": {"name": "search"}}, {"function": {"arguments": "{}"}}]
CALLING = {
    "chat": [chat_calling("search")],
    "chat's stream": [CHUNK | {"choices": [{"delta": {"tool_calls": [p]}}]} for p in PIECES],
    "Responses": [{"output": [{"type": "function_call", "name": "search"}]}],
    "Anthropic": [message(counts(9, 1)) | {"content": [USE, USE | {"type": "server_tool_use"}]}],
    "Anthropic's stream": [
        {"type": "message_start", "message": message(counts(9, 1), CLAUDE) | {"content": []}},
        {"type": "content_block_start", "content_block": USE},
    ],
    "Gemini": [{"candidates": [{"content": {"parts": [{"functionCall": {"name": "search"}}]}}]}],
    "Bedrock": [{"output": {"message": {"content": [{"toolUse": {"name": "search"}}]}}, "a": 1}],
}


@pytest.mark.parametrize("events", CALLING.values(), ids=CALLING)
def test_the_tools_that_a_reply_calls_are_recorded(tmp_path, events):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    reply = httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=body)
    with runoff.record(tmp_path / "run"), runoff.task("q"):
        with runoff.generation(0) as call:
            for event in events:
                call.usage(event)
        with (
            runoff.generation(1),
            httpx2.Client(transport=httpx2.MockTransport(lambda _: reply)) as http,
        ):
            http.post("http://127.0.0.1/v1/chat/completions", json={"model": "m", "messages": []})
    assert runoff.load(tmp_path / "run").calls["tools_called"].to_list() == ["search"] * 2


def ask(http, url, number):
    asked = {"model": "gpt-4o", "messages": [{"role": "user", "content": str(number)}]}
    return http.post(f"{url}/v1/chat/completions", json=asked).json()


@pytest.mark.parametrize("way", ["watched", "watched with a span", "reported with a span"])
def test_a_wrapped_agents_slow_tool_is_named(tmp_path, prices, way, cli):
    replies = [chat_calling("search"), completion(9, 1)]
    tracer = trace.get_tracer("agent") if "span" in way else trace.NoOpTracer()
    folder = tmp_path / "run"
    with (
        serving(replies) as url,
        httpx2.Client() as http,
        runoff.record(folder, prices=prices),
        runoff.task("q"),
        runoff.generation(0) as call,
    ):
        for turn, reply in enumerate(replies):
            call.usage(ask(http, url, turn) if "watched" in way else reply)
            if not turn:
                with tracer.start_as_current_span("tool", attributes={"tool.name": "search"}):
                    time.sleep(0.3)

    found = {name: (calls, ms) for name, _, calls, ms in steps(folder)}
    assert (found["search"][0], found["gpt-4o"][0]) == (1, 2)
    assert found["search"][1] >= 300
    whole_ms = runoff.load(folder).candidates.select("end_ms", "start_ms").row(0)
    assert sum(ms for _, ms in found.values()) == pytest.approx(whole_ms[0] - whole_ms[1], rel=0.02)
    assert "The tool search took" in cli("account", folder, "--by", "step").out
    assert "The tool search took" in cli("show", folder, "q").out
