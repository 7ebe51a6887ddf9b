"""Runs through the real Collector and the real Jaeger, on the shipped configuration."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import anyio
import httpx2
import openai
import psutil
import pytest
import yaml
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import runoff
from tests.exporters.receivers import closed_port, forget_otlp_settings
from tests.exporters.test_send import TABLE
from tests.harness.model_stub import ModelStub

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
START = ROOT / "scripts" / "tracing" / "start"
PORTS = ("OTLP_GRPC", "OTLP_HTTP", "JAEGER_OTLP", "JAEGER_UI", "JAEGER_QUERY")


@dataclass
class Services:
    process: subprocess.Popen
    ports: dict
    file: Path

    def otlp(self, protocol):
        return f"{protocol}://127.0.0.1:{self.ports[f'OTLP_{protocol.upper()}']}"

    @property
    def jaeger(self):
        return f"http://127.0.0.1:{self.ports['JAEGER_UI']}"

    def search(self, link):
        """What Jaeger's search page asks its API for, when it is opened at the link."""
        return httpx2.get(link.replace("/search?", "/api/traces?"), timeout=60)

    def search_v3(self, link):
        query = {name: value for name, (value,) in parse_qs(urlsplit(link).query).items()}
        start, end = (time.gmtime(int(query[name]) / 1e6) for name in ("start", "end"))
        fields = {
            "query.service_name": query["service"],
            "query.start_time_min": time.strftime("%FT%TZ", start),
            "query.start_time_max": time.strftime("%FT%TZ", end),
            "query.num_traces": query["limit"],
        }
        return httpx2.get(f"{self.jaeger}/api/v3/traces?{urlencode(fields)}", timeout=60)

    def wait_for(self, link, spans):
        """The Collector acknowledges a span before its file or Jaeger has it."""

        def arrived():
            traces = self.search(link).json()["data"]
            ids = {span["spanID"] for trace in traces for span in trace["spans"]}
            text = self.file.read_text()
            return len(ids) == spans and text.endswith("\n") and all(id_ in text for id_ in ids)

        eventually(arrived)


def eventually(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


@contextmanager
def running(folder):
    subprocess.run([START, "--build"], check=True)
    with ExitStack() as held:
        ports = {name: held.enter_context(closed_port()) for name in PORTS}
    settings = {f"RUNOFF_{name}_PORT": str(port) for name, port in ports.items()}
    process = subprocess.Popen([START], cwd=folder, env=os.environ | settings)

    def listening():
        assert process.poll() is None
        with ExitStack() as probes:
            return not any(
                probes.enter_context(socket.socket()).connect_ex(("127.0.0.1", port))
                for port in ports.values()
            )

    try:
        eventually(listening)
        yield Services(process, ports, folder / "collected" / "spans.jsonl")
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(60)


@pytest.fixture
def services(tmp_path, monkeypatch):
    forget_otlp_settings(monkeypatch)
    with running(tmp_path) as started:
        monkeypatch.setenv("RUNOFF_JAEGER_URL", started.jaeger)
        yield started


def read_back(services, link, folder):
    """The three places where a run's spans end up, each as a file."""
    files = {"collector": services.file}
    for name, reply in {"api": services.search(link), "v3": services.search_v3(link)}.items():
        reply.raise_for_status()
        files[name] = folder / f"jaeger-{name}.json"
        files[name].write_bytes(reply.content)
    return files


def costs_and_picks(source, **files):
    """Times are left out: Jaeger's JSON rounds them to microseconds."""
    ledger = runoff.account(source, **files).to_dict()
    picks = [
        sorted((d["task_id"], d["selected_id"], d["correct"]) for d in policy["decisions"])
        for policy in ledger["policies"]
    ]
    totals = {key: value for key, value in ledger["totals"].items() if not key.endswith("_ms")}
    return {"complete": ledger["complete"], "totals": totals, "picks": picks}


def companions(run):
    names = {"prices": "prices.json", "labels": "labels.jsonl", "policies": "policies.json"}
    return {option: run / name for option, name in names.items()}


def link_in(printed):
    return re.search(r"In Jaeger: (\S+)", printed)[1]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_demo_has_the_same_costs_and_picks_wherever_its_spans_are_read(
    services, cli, tmp_path, protocol
):
    run = tmp_path / "run"
    done = cli("demo", "--output-dir", run, "--otlp", services.otlp(protocol))
    assert done.code == 0, done.err
    link, spans = link_in(done.out), len((run / "spans.jsonl").read_text().splitlines())
    services.wait_for(link, spans)

    expected = costs_and_picks(run)
    assert expected["complete"]
    assert expected["totals"]["estimated_cost_usd"] not in (None, "0")
    assert any(picked for policy in expected["picks"] for _, picked, _ in policy)
    for place, file in read_back(services, link, tmp_path).items():
        assert costs_and_picks(file, **companions(run)) == expected, place

    # Sending it all again, as after an outage, changes nothing anywhere.
    lines = len(services.file.read_text().splitlines())
    assert cli("send", run, "--otlp", services.otlp(protocol)).code == 0
    eventually(lambda: services.file.read_text().count("\n") > lines)
    for place, file in read_back(services, link, tmp_path).items():
        assert costs_and_picks(file, **companions(run)) == expected, place


def test_the_labs_sample_keeps_its_costs_and_picks(shared, services, tmp_path):
    sample = shared / "reference" / "lab" / "accounting" / "sample"
    delivery = runoff.send(sample, otlp=services.otlp("grpc"))
    services.wait_for(delivery.link, delivery.spans)

    trace = json.loads((sample / "traces.json").read_text())
    header = {key: trace[key] for key in ("currency", "price_date", "price_provenance")}
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({**header, "models": {"*": trace["prices"]}}))
    files = {
        "prices": prices,
        "labels": sample / "labels.json",
        "policies": sample / "policies.json",
    }
    for place, file in read_back(services, delivery.link, tmp_path).items():
        assert costs_and_picks(file, **files) == costs_and_picks(sample), place


def test_jaeger_finds_traces_by_run_and_by_task(services, tmp_path):
    links = []
    for name, content in {"a.csv": TABLE, "b.csv": TABLE.replace("q2", "q3")}.items():
        (tmp_path / name).write_text(content)
        links.append(runoff.send(tmp_path / name, otlp=services.otlp("http")).link)
        services.wait_for(links[-1], 5)

    def tasks(link):
        traces = services.search(link).json()["data"]
        names = (span["operationName"] for trace in traces for span in trace["spans"])
        return sorted(name for name in names if name.startswith("task"))

    by_task = re.sub("tags=[^&]*", urlencode({"tags": '{"runoff.task.id":"q1"}'}), links[0])
    assert tasks(links[0]) == ["task q1", "task q2"]
    assert tasks(links[1]) == ["task q1", "task q3"]
    assert tasks(by_task) == ["task q1", "task q1"]


@pytest.mark.anyio
async def test_a_failure_is_red_and_a_cancellation_is_not(services, tmp_path, prices):
    run = runoff.record(tmp_path / "run", otlp=services.otlp("http"), prices=prices)
    with run, runoff.task("q1"):
        with runoff.generation(candidate="good") as call:
            call.usage(input_tokens=100, output_tokens=20, model="m")
            call.score(0.5)
        with suppress(ValueError), runoff.generation(candidate="broken"):
            raise ValueError("no")
        with anyio.move_on_after(0), runoff.generation(candidate="late"):
            await anyio.sleep_forever()

    link = f"{services.jaeger}/search?service=runoff"
    services.wait_for(link, 4)
    (trace,) = services.search(link).json()["data"]
    tags = {s["operationName"]: {t["key"]: t["value"] for t in s["tags"]} for s in trace["spans"]}
    assert [name for name, own in tags.items() if own.get("error")] == ["generate broken"]
    assert tags["generate late"]["runoff.outcome"] == "cancelled"
    shown = {"runoff.cost_usd": "0.0006", "runoff.score.score": 0.5, "runoff.outcome": "success"}
    assert (shown | {"gen_ai.usage.input_tokens": 100}).items() <= tags["generate good"].items()
    for tag, found in [
        ("runoff.outcome:failed", 1),
        ("runoff.outcome:cancelled", 1),
        ("runoff.role:no", 0),
    ]:
        assert len(services.search(f"{link}&tag={tag}").json()["data"]) == found


def test_a_joined_trace_is_one_tree_that_shows_each_requests_tokens_once(
    services, tmp_path, request
):
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    exporter = OTLPSpanExporter(f"{services.otlp('http')}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    request.addfinalizer(OpenAIInstrumentor().uninstrument)
    with (
        ModelStub() as model,
        openai.OpenAI(base_url=model.base_url, api_key="none") as client,
        runoff.record(tmp_path / "run", tracer_provider=provider),
        provider.get_tracer("shop").start_as_current_span("request"),
        runoff.task("q1"),
    ):
        for index in range(2):
            with runoff.generation(index):
                client.chat.completions.create(model="gpt-4o", messages=[])
    provider.shutdown()

    link = f"{services.jaeger}/search?service=shop"
    services.wait_for(link, 6)
    (trace,) = services.search(link).json()["data"]
    names = {span["spanID"]: span["operationName"] for span in trace["spans"]}
    tree = [
        (
            span["operationName"],
            [names[above["spanID"]] for above in span["references"]],
            [tag["value"] for tag in span["tags"] if tag["key"] == "gen_ai.usage.input_tokens"],
        )
        for span in trace["spans"]
    ]
    assert sorted(tree) == [
        ("generate 0", ["task q1"], []),
        ("generate 1", ["task q1"], []),
        ("openai.chat", ["generate 0"], [10]),
        ("openai.chat", ["generate 1"], [10]),
        ("request", [], []),
        ("task q1", ["request"], []),
    ]


def test_a_run_far_over_the_grpc_limit_arrives_whole(services, tmp_path):
    rows = (f"q{number // 200},1,2,3" for number in range(20_000))
    table = tmp_path / "large.csv"
    table.write_text("\n".join(["task_id,input_tokens,output_tokens,latency_ms", *rows]))
    delivery = runoff.send(table, otlp=services.otlp("grpc"))
    eventually(lambda: services.file.read_text().count('"spanId"') == delivery.spans == 20_100)

    def in_jaeger():
        return sum(len(trace["spans"]) for trace in services.search(delivery.link).json()["data"])

    eventually(lambda: in_jaeger() == 20_100)


def test_the_collectors_file_survives_a_restart_and_stopping_stops_both(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)
    for _ in range(2):
        with running(tmp_path) as services:
            programs = psutil.Process(services.process.pid).children()
            runoff.send(tmp_path / "table.csv", otlp=services.otlp("http"))
        assert not [p for p in programs if p.is_running() and p.name() != "sleep"]
    assert services.file.read_text().count('"spanId"') == 10


def test_nothing_listens_beyond_loopback(services):
    programs = psutil.Process(services.process.pid).children()
    bound = {
        connection.laddr
        for program in programs
        if program.is_running()
        for connection in program.net_connections("inet")
        if not connection.raddr
    }
    assert bound == {("127.0.0.1", port) for port in services.ports.values()}

    compose = yaml.safe_load((ROOT / "compose.yaml").read_text())
    published = [port for service in compose["services"].values() for port in service["ports"]]
    assert {port.split(":")[0] for port in published} == {"127.0.0.1"}
