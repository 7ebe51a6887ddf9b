"""`span_processors=`, `tracer_provider=`, and what a backend is shown of each request."""
# ruff: noqa: SIM117

import random
import threading
import time

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, ParentBased

import runoff
from tests.exporters.receivers import forget_otlp_settings, http_receiver
from tests.harness.model_stub import ModelStub
from tests.harness.runs import attempts, evaluation, generate, spans, tasks
from tests.serving.servers import serving
from tests.tracing.backend import shown

USAGE = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    forget_otlp_settings(monkeypatch)
    return tmp_path / "run"


def own_provider(sampler=ALWAYS_ON):
    provider, exported = TracerProvider(ParentBased(sampler)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    return provider, exported


def answer(candidate=0):
    with runoff.generation(candidate) as call:
        call.usage(input_tokens=100, output_tokens=20, model="m")
        call.answer("A")


def parents(exported):
    names = {span.context.span_id: span.name for span in exported.get_finished_spans()}
    return {s.name: s.parent and names[s.parent.span_id] for s in exported.get_finished_spans()}


def test_the_programs_spans_keep_their_parents_and_the_task_links_to_the_current_one(folder):
    provider, exported = own_provider()
    tracer = provider.get_tracer("app")
    with runoff.record(folder), tracer.start_as_current_span("request") as request:
        with runoff.task("q1"), runoff.generation(0):
            assert trace.get_current_span() is request
            tracer.start_span("chat").end()
    with runoff.record(folder / "b"), runoff.task("q1"), runoff.generation(0):
        tracer.start_span("root").end()

    assert parents(exported) == {"chat": "request", "request": None, "root": None}
    task = spans(folder)[-1]
    assert "parentSpanId" not in task
    assert [link["spanId"] for link in task["links"]] == [f"{request.context.span_id:016x}"]


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_sampler_that_drops_everything_gets_nothing_and_the_run_everything(folder, is_joined):
    provider, exported = own_provider(ALWAYS_OFF)
    with runoff.record(folder, tracer_provider=provider if is_joined else None), runoff.task("q1"):
        with runoff.generation(0) as call:
            provider.get_tracer("app").start_span("chat").end()
            call.usage(input_tokens=100, output_tokens=20)

    assert not exported.get_finished_spans()
    assert attempts(folder)[0]["attributes"].items() >= USAGE.items()


@pytest.mark.anyio
async def test_a_joined_run_is_one_tree_with_the_times_and_attributes_of_the_file(folder):
    provider, exported = own_provider()
    tracer = provider.get_tracer("app")

    async def failing(task, call):
        tracer.start_span(f"search {call.candidate}").end()
        if call.candidate:
            raise ValueError("PRIVATE")
        return await generate(task, call)

    with tracer.start_as_current_span("request"):
        options = {"n": 2, "output_dir": folder, "tracer_provider": provider}
        summary = await runoff.run(evaluation(failing), tasks(), **options)

    assert parents(exported) == {
        **{f"search {n}": f"generate {n}" for n in range(2)},
        **{f"generate {n}": "task q0" for n in range(2)},
        "task q0": "request",
        "request": None,
    }
    joined = {span.name: span for span in exported.get_finished_spans()}
    for written in spans(folder):
        span = joined[written["name"]]
        if not span.name.startswith("search"):
            assert span.end_time == int(written["endTimeUnixNano"])
            assert span.attributes["runoff.run.id"] == summary.run_id
    assert joined["generate 0"].attributes.items() >= USAGE.items()
    assert not joined["generate 1"].status.is_ok
    assert "PRIVATE" not in "".join(span.to_json() for span in joined.values())


def test_joining_a_provider_that_was_never_set_records_as_usual(folder):
    with runoff.record(folder, tracer_provider=trace.get_tracer_provider()), runoff.task("q1"):
        with runoff.generation(0):
            trace.get_tracer("library").start_span("chat", attributes=USAGE).end()

    assert runoff.account(folder).totals.input_tokens == 100


def test_exporting_in_every_way_leaves_a_seeded_program_as_it_is(folder):
    provider, exported = own_provider()
    with http_receiver() as backend:
        sending = SimpleSpanProcessor(OTLPSpanExporter(f"{backend.url}/v1/traces"))
        options = {"tracer_provider": provider, "span_processors": [sending], "otlp": backend.url}
        with runoff.record(folder, **options):
            for name in range(3):
                random.seed(0)
                with runoff.task(name):
                    answer()
    assert random.random() == random.Random(0).random()
    assert len({span.context.span_id for span in exported.get_finished_spans()}) == 6


@pytest.mark.parametrize("record_content", [False, True])
def test_processors_get_each_span_as_the_file_has_it_and_are_flushed(folder, record_content):
    exported = InMemorySpanExporter()
    options = {"span_processors": [BatchSpanProcessor(exported)], "record_content": record_content}
    with runoff.record(folder, **options), runoff.task("q1", input="PRIVATE sk-abcDEF1234567890"):
        trace.get_current_span().set_attribute("note", "PRIVATE words")
        answer()

    given = exported.get_finished_spans()
    assert [dict(span.attributes) for span in given] == [s["attributes"] for s in spans(folder)]
    text = "".join(span.to_json() for span in given)
    assert ("PRIVATE" in text, "sk-abc" in text) == (record_content, False)


def test_a_processor_that_fails_or_hangs_costs_no_span_and_little_time(folder, capfd):
    released = threading.Event()

    class Faulty(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attribute("team", "search")

        def on_end(self, span):
            raise RuntimeError

        def force_flush(self, timeout_millis=0):
            released.wait(60)

    began = time.monotonic()
    with runoff.record(folder, span_processors=[Faulty()]), runoff.task("q1"):
        answer()
    assert time.monotonic() - began < 30
    released.set()

    assert [span["attributes"]["team"] for span in spans(folder)] == ["search"] * 2
    assert "Faulty.on_end" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"span_processors": [InMemorySpanExporter()]}, "Put an exporter in one"),
        ({"span_processors": SpanProcessor()}, "must be a list"),
        ({"tracer_provider": trace.get_tracer("app")}, "must be a TracerProvider"),
    ],
)
def test_the_wrong_kind_of_object_is_refused_before_anything_is_written(folder, options, said):
    with pytest.raises(runoff.InputError, match=said), runoff.record(folder, **options):
        pass
    assert not folder.exists()


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_server_joins_its_clients_trace_and_passes_it_upstream(folder, is_recorded):
    (provider, joined), processed = own_provider(), InMemorySpanExporter()
    options = {"tracer_provider": provider, "span_processors": [SimpleSpanProcessor(processed)]}
    options |= {"record": folder} if is_recorded else {}
    with ModelStub() as upstream, serving(upstream, policy="vote:n=1", **options) as served:
        served.chat(headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})

    call, task = joined.get_finished_spans()
    assert (f"{task.parent.span_id:016x}", call.parent) == ("cd" * 8, task.context)
    sent = upstream.requests[0].headers["traceparent"]
    assert sent == f"00-{'ab' * 16}-{call.context.span_id:016x}-01"
    assert [span.name for span in processed.get_finished_spans()] == [call.name, task.name]


def agent_with_two_calls(call):
    tracer = trace.get_tracer("library")
    with tracer.start_as_current_span("agent", attributes={k: 2 * n for k, n in USAGE.items()}):
        for _ in range(2):
            tracer.start_span("chat", attributes=USAGE).end()


def two_reported_calls(call):
    for _ in range(2):
        call.usage(input_tokens=100, output_tokens=20)


def both(call):
    agent_with_two_calls(call)
    two_reported_calls(call)


@pytest.mark.parametrize("work", [agent_with_two_calls, two_reported_calls, both])
def test_a_backend_is_shown_tokens_once_live_or_later_and_they_read_back(folder, work):
    with http_receiver() as live, http_receiver() as later:
        with runoff.record(folder, otlp=live.url), runoff.task("q1"), runoff.generation(0) as call:
            work(call)
        runoff.send(folder, otlp=later.url)

    assert shown(live) == shown(later)
    assert sum(span.input_tokens for span in shown(live)) == 200
    assert runoff.account(live.save(folder.with_name("back.jsonl"))).totals.input_tokens == 200


def test_tokens_that_the_program_sends_are_not_sent_again_but_read_back_from_the_copy(folder):
    provider, exported = own_provider()
    with http_receiver() as backend:
        with runoff.record(folder, otlp=backend.url, tracer_provider=provider), runoff.task("q1"):
            answer()

    assert exported.get_finished_spans()[0].attributes.items() >= USAGE.items()
    assert not any(span.input_tokens for span in shown(backend))
    calls = runoff.load(backend.save(folder.with_name("back.jsonl"))).calls
    assert calls.select("model", "input_tokens", "output_tokens").rows() == [("m", 100, 20)]


def test_a_joined_trace_and_its_run_folder_are_one_run_when_read_together(folder):
    provider, file = TracerProvider(), folder.with_name("application.jsonl")
    provider.add_span_processor(SimpleSpanProcessor(runoff.exporters.FileSpanExporter(file)))
    with runoff.record(folder, tracer_provider=provider), runoff.task("q1"):
        with runoff.generation(0) as call:
            call.usage(input_tokens=100, output_tokens=20)
            provider.get_tracer("library").start_span("chat", attributes=USAGE).end()

    for sources in ([file], [folder], [file, folder]):
        calls = runoff.load(sources).calls
        assert calls.select("task_id", "input_tokens").rows() == [("q1", 100)]
