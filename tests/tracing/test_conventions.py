"""Spans by OpenTelemetry's conventions for generative AI, and the trace that requests carry."""
# ruff: noqa: SIM117

import json

import openai
import pytest
from openai.types.chat import ChatCompletionMessage

import runoff
from tests.exporters.receivers import forget_otlp_settings, grpc_receiver, http_receiver
from tests.harness.model_stub import ModelStub, Reply, in_turn
from tests.harness.runs import attempts, spans, task_file
from tests.tracing.backend import shown


@pytest.fixture
def backend(monkeypatch):
    forget_otlp_settings(monkeypatch)
    with http_receiver() as started:
        yield started


def said(role, text, **more):
    return {"role": role, "parts": [{"type": "text", "content": text}], **more}


def messages(span):
    return [json.loads(span.tags[f"gen_ai.{side}.messages"]) for side in ("input", "output")]


def run(cli, tmp_path, stub, *more):
    arguments = ["--base-url", stub.base_url, "--model", "m", "--output-dir", "run", *more]
    done = cli("run", "--tasks", task_file(tmp_path), *arguments)
    assert done.code == 0, done.err


def test_the_built_in_client_names_each_attempt_as_the_parent_of_its_request(cli, tmp_path):
    busy = Reply(status=503, headers={"retry-after-ms": "1"})
    with ModelStub(in_turn(busy, Reply())) as stub:
        run(cli, tmp_path, stub, "-n", 2)

    sent = {request.headers["traceparent"] for request in stub.requests}
    assert sent == {f"00-{s['traceId']}-{s['spanId']}-01" for s in attempts(tmp_path / "run")}
    assert len(sent) == 3


@pytest.mark.parametrize("with_content", [False, True])
def test_a_request_shows_its_settings_and_server_and_on_request_its_messages(
    cli, tmp_path, backend, with_content
):
    options = ["-n", 1, "--seed", 7, "--temperature", 1, "--system", "Be brief."]
    options += ["--otlp", backend.url, *["--record-content"] * with_content]
    with ModelStub(in_turn(Reply("It is 42."))) as stub:
        run(cli, tmp_path, stub, *options)

    (span,) = [span for span in shown(backend) if "gen_ai.operation.name" in span.tags]
    expected = {
        "gen_ai.request.model": "m",
        "gen_ai.request.seed": 7,
        "gen_ai.request.temperature": 1.0,
        "server.address": "127.0.0.1",
        "server.port": stub.server_port,
    }
    assert span.tags.items() >= expected.items()
    if with_content:
        assert messages(span) == [
            [said("system", "Be brief."), said("user", "question 0")],
            [said("assistant", "It is 42.", finish_reason="stop")],
        ]
    else:
        assert not [
            text for text in ("brief", "question", "It is") if text in str(backend.requests)
        ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("with_content", [False, True])
def test_each_request_of_another_client_shows_its_own_messages_only_on_request(
    tmp_path, backend, with_content, stream
):
    busy = Reply(status=503, headers={"retry-after-ms": "1"})
    script = in_turn(busy, Reply("PRIVATE plan"), Reply("PRIVATE answer"), Reply("PRIVATE aside"))
    with (
        ModelStub(script) as stub,
        openai.OpenAI(base_url=stub.base_url, api_key="none") as client,
        runoff.record(tmp_path / "run", otlp=backend.url, record_content=with_content),
    ):

        def ask(text):
            asked = [{"role": "user", "content": text}]
            list(client.chat.completions.create(model="m", messages=asked, seed=7, stream=stream))

        with runoff.task("q", input="PRIVATE question"), runoff.generation(0):
            ask("PRIVATE one")
            ask("PRIVATE two")
        ask("PRIVATE three")

    refused, *answered = [span for span in shown(backend) if span.name == "chat m"]
    if not with_content:
        assert "PRIVATE" not in str(backend.requests)
        return
    assert json.loads(refused.tags["gen_ai.input.messages"]) == [said("user", "PRIVATE one")]
    assert "gen_ai.output.messages" not in refused.tags
    assert [messages(span) for span in answered] == [
        [[said("user", f"PRIVATE {q}")], [said("assistant", f"PRIVATE {a}", finish_reason="stop")]]
        for q, a in [("one", "plan"), ("two", "answer"), ("three", "aside")]
    ]
    assert {span.tags["gen_ai.request.seed"] for span in answered} == {7}


def test_tool_calls_keys_and_cut_characters_leave_the_messages_valid(tmp_path, backend):
    search = {"id": "c1", "function": {"name": "search", "arguments": '{"q": "x"}'}}
    prompt = [
        {"role": "user", "content": 'Open https://host/?key=PRIVATE-key, password: "PRIVATE-word"'},
        ChatCompletionMessage(role="assistant", tool_calls=[search | {"type": "function"}]),
        {"role": "tool", "tool_call_id": "c1", "content": "nothing"},
    ]
    with runoff.record(tmp_path / "run", otlp=backend.url, record_content=True), runoff.task("q"):
        with runoff.generation(0) as call:
            call.usage(input_tokens=1, output_tokens=1)
            call.prompt(prompt)
            call.output("cut \ud83d")
            call.answer("cut \ud83d")

    span = shown(backend)[0]
    (_, called, answered), (reply,) = messages(span)
    assert called["parts"] == [
        {"type": "tool_call", "id": "c1", "name": "search", "arguments": {"q": "x"}}
    ]
    assert answered["parts"] == [{"type": "tool_call_response", "id": "c1", "response": "nothing"}]
    assert reply["parts"][0]["content"] == span.tags["runoff.answer.text"] == "cut ?"
    assert "PRIVATE" not in str(backend.requests)


def test_a_table_is_sent_with_its_messages_only_on_request(cli, tmp_path, backend):
    (tmp_path / "table.csv").write_text(
        "task_id,input,reference,output,model,temperature,input_tokens,output_tokens,latency_ms\n"
        "q1,What is 6 x 7?,SECRET,It is 42.,m,0.5,10,5,30\n"
    )
    assert cli("send", "table.csv", "--otlp", backend.url).code == 0
    assert not [text for text in ("What", "It is") if text in str(backend.requests)]
    assert cli("send", "table.csv", "--otlp", backend.url, "--record-content").code == 0

    span = shown(backend)[-1]
    assert messages(span) == [
        [said("user", "What is 6 x 7?")],
        [said("assistant", "It is 42.", finish_reason="stop")],
    ]
    assert (span.tags["gen_ai.request.model"], span.tags["gen_ai.request.temperature"]) == (
        "m",
        0.5,
    )
    assert "SECRET" not in str(backend.requests)


def test_the_standard_variables_send_a_run_by_insecure_grpc_without_a_time_limit(cli, monkeypatch):
    forget_otlp_settings(monkeypatch)
    with grpc_receiver() as collector:
        settings = {"PROTOCOL": "grpc", "INSECURE": "true", "TIMEOUT": "0"}
        settings["ENDPOINT"] = collector.url.removeprefix("grpc://")
        for name, value in settings.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
        assert cli("demo", "--output-dir", "sent").code == 0
        arrived = len(collector.spans)
        monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
        assert cli("demo", "--output-dir", "kept").code == 0

    assert len(collector.spans) == arrived == len(spans("sent"))
