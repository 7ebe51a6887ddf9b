"""What an operator sees of `runoff serve`: its metrics, its readiness, its log and its spans."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import runoff
from tests.harness.model_stub import ModelStub, Reply, in_turn
from tests.serving.servers import eventually, serve_command, serving

DOWN = Reply(status=503)


@pytest.fixture
def upstream():
    with ModelStub() as stub:
        yield stub


def events(capfd):
    return [json.loads(line) for line in capfd.readouterr().err.splitlines()]


def root_spans(folder):
    lines = [line for path in folder.rglob("spans*.jsonl") for line in path.open()]
    resources = [each for line in lines for each in json.loads(line)["resourceSpans"]]
    spans = [span for each in resources for scope in each["scopeSpans"] for span in scope["spans"]]
    for span in spans:
        span["attributes"] = {a["key"]: next(iter(a["value"].values())) for a in span["attributes"]}
    return [span for span in spans if not span.get("parentSpanId")]


def test_the_metrics_add_up_to_the_ledger(upstream, tmp_path, prices):
    upstream.script = in_turn(
        Reply(), Reply(output_tokens=70), Reply(cut="drop"), Reply(), *[Reply("No idea.")] * 2, DOWN
    )
    options = {"record": tmp_path / "live", "prices": prices, "max_cost": 1, "max_tokens": 100}
    with serving(upstream, n=2, extract="number", **options) as served:
        statuses = [served.chat().status_code for _ in range(4)] + [served.chat(n=2).status_code]
        total = served.metrics()

    assert statuses == [200, 200, 422, 502, 400]
    requests = [total("runoff_requests_total", http_response_status_code=s) for s in statuses]
    assert requests == [2, 2, 1, 1, 1]
    ledger = runoff.account(tmp_path / "live").document()["totals"]
    for kind in ("input", "output"):
        tokens = total("gen_ai_client_token_usage_sum", gen_ai_token_type=kind)
        assert tokens == ledger[f"{kind}_tokens"] > 0
    assert total("gen_ai_client_operation_duration_seconds_count") == ledger["call_count"] == 8
    assert total("gen_ai_client_operation_duration_seconds_count", error_type=503) == 2
    assert Decimal(str(total("runoff_cost_usd_total"))) == Decimal(ledger["known_cost_usd"])
    assert total("runoff_unknown_cost_calls_total") == ledger["unknown_usage_calls"] > 0
    assert total("runoff_budget_left_usd") == pytest.approx(1 - float(ledger["upper_bound_usd"]))
    assert (total("runoff_draws_sum"), total("runoff_abstentions_total")) == (8, 1)
    assert total("gen_ai_server_request_duration_seconds_count") == 5


@contextmanager
def metrics_by_http(received):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/metrics":
                received.append(metrics_service_pb2.ExportMetricsServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(1) as thread:
        thread.submit(server.serve_forever, 0.01)
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def metrics_by_grpc(received):
    class Service(metrics_service_pb2_grpc.MetricsServiceServicer):
        def Export(self, request, context):
            received.append(request)
            return metrics_service_pb2.ExportMetricsServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"grpc://127.0.0.1:{port}"
    finally:
        server.stop(None)


@pytest.mark.parametrize("receiver", [metrics_by_http, metrics_by_grpc])
def test_the_metrics_go_over_otlp_and_the_last_are_sent_as_it_stops(upstream, receiver):
    received = []
    with receiver(received) as url, serving(upstream, n=2, otlp=url) as served:
        served.chat()

    [scope] = received[-1].resource_metrics[0].scope_metrics
    metrics = {metric.name: metric for metric in scope.metrics}
    tokens = metrics["gen_ai.client.token.usage"].histogram.data_points
    assert sorted(point.sum for point in tokens) == sorted(upstream.bill)
    assert metrics["runoff.requests"].sum.data_points[0].as_int == 1


@pytest.mark.integration
@pytest.mark.parametrize(
    ("variables", "exports"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "{}"}, 1),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "{}/v1/metrics"}, 1),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{}/v1/traces"}, 0),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "{}", "OTEL_METRICS_EXPORTER": "none"}, 0),
    ],
)
def test_the_standard_variables_say_where_metrics_go(upstream, monkeypatch, variables, exports):
    received = []
    with metrics_by_http(received) as url:
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(url))
        with serve_command("--base-url", upstream.base_url, "--model", "m", "-n", 1) as served:
            served.chat()
    assert len(received) == exports


def test_a_program_can_read_the_metrics_itself(upstream):
    reader = InMemoryMetricReader()
    with serving(upstream, n=2, metric_readers=[reader]) as served:
        served.chat()
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    [draws] = [metric for metric in scope.metrics if metric.name == "runoff.draws"]
    assert draws.data.data_points[0].sum == 2


def test_the_queue_is_measured(upstream):
    upstream.script = lambda body: Reply(delay_s=60)
    with serving(upstream, n=2, concurrency=2) as served, ThreadPoolExecutor(3) as threads:
        asked = [threads.submit(served.chat) for _ in range(3)]
        eventually(lambda: served.metrics()("runoff_queue_depth") == 2)
        assert served.metrics()("runoff_active_requests") == 1
        upstream.closing.set()
        assert [future.result().status_code for future in asked] == [200] * 3
        assert served.metrics()("runoff_queue_depth") == 0


def test_metrics_need_the_client_key_and_probes_do_not(upstream, monkeypatch):
    monkeypatch.setenv("CLIENTS", "open-sesame")
    with serving(upstream, n=1, client_key_env="CLIENTS") as served:
        statuses = [served.get(path).status_code for path in ("/health", "/ready", "/metrics")]
        with_key = served.get("/metrics", {"authorization": "Bearer open-sesame"})
    assert (statuses, with_key.status_code) == ([200, 200, 401], 200)


def test_each_outage_is_logged_with_its_times_and_the_server_is_not_ready_in_it(upstream, capfd):
    with serving(upstream, n=8, log_format="json") as served:
        for _ in range(2):
            assert served.get("/ready").status_code == 200
            upstream.script = lambda body: DOWN
            assert [served.chat().status_code for _ in range(12)] == [502] * 12
            ready = served.get("/ready")
            assert (ready.status_code, ready.json()) == (503, {"status": "upstream_down"})
            assert (served.get("/health").status_code, served.metrics()("runoff_ready")) == (200, 0)
            upstream.script = lambda body: Reply()
            eventually(lambda: served.chat().status_code == 200)
        assert served.get("/ready").status_code == 200

    log = events(capfd)
    times = [datetime.fromisoformat(event["timestamp"]) for event in log]
    assert (times == sorted(times), log[0]["url"]) == (True, served.url)
    changes = ["down" in event["event"] for event in log if "upstream" in event["event"]]
    assert changes == [True, False, True, False]
    assert sum(event["event"] == "request failed" for event in log) == 10  # Of dozens.


def test_a_server_whose_key_is_refused_is_not_ready(upstream):
    upstream.script = lambda body: Reply(status=401)
    with serving(upstream, n=1) as served:
        statuses = [(served.chat().status_code, served.get("/ready").status_code) for _ in range(8)]
        upstream.script = lambda body: Reply()
        assert (served.chat().status_code, served.get("/ready").status_code) == (200, 200)
    assert statuses == [(502, 200)] * 7 + [(502, 503)]


def test_votes_of_different_sizes_are_told_apart_in_one_folder(upstream, tmp_path, cli):
    for how in ({"n": 2}, {"n": 3}):
        with serving(upstream, record=tmp_path / "live", **how) as served:
            served.chat()
    rows = cli("account", "live", "--by", "policy", "--json").json["by_value"]
    assert {row["by"]: row["output_tokens"] for row in rows} == {"vote:n=2": 10, "vote:n=3": 15}


def test_the_text_log_has_times_too(upstream, capfd):
    upstream.script = lambda body: DOWN
    with serving(upstream, n=1) as served:
        served.chat()
    [line] = [line for line in capfd.readouterr().err.splitlines() if "request failed" in line]
    assert datetime.fromisoformat(line.split()[0]).tzinfo
    assert "status=502" in line


def test_a_server_whose_budget_is_spent_is_not_ready(upstream, prices):
    def ask(words):
        return served.chat(messages=[{"role": "user", "content": "why " * words}]).status_code

    upstream.script = lambda body: Reply(input_tokens=500)
    with serving(upstream, n=1, max_cost="0.01", max_tokens=5, prices=prices) as served:
        assert (ask(100_000), served.get("/ready").status_code) == (429, 200)
        eventually(lambda: ask(300) == 429)
        ready = served.get("/ready")
    assert (ready.status_code, ready.json()) == (503, {"status": "budget_spent"})


@pytest.mark.parametrize(
    ("reply", "status", "outcome"),
    [(Reply(), 200, "success"), (Reply("?"), 422, "success"), (DOWN, 502, "failed")],
)
def test_a_requests_span_has_its_real_outcome(upstream, tmp_path, reply, status, outcome):
    upstream.script = lambda body: reply
    with serving(upstream, n=2, extract="number", record=tmp_path / "live") as served:
        assert served.chat().status_code == status

    [span] = root_spans(tmp_path / "live")
    attributes = span["attributes"]
    assert int(attributes["http.response.status_code"]) == status
    assert (span["kind"], attributes["runoff.outcome"]) == (Span.SPAN_KIND_SERVER, outcome)
    assert (span.get("status", {}).get("code") == 2) is (status == 502)
    assert runoff.load(tmp_path / "live").tasks["whole"].all()


def test_a_vote_that_was_served_through_an_outage_can_still_be_replayed(upstream, tmp_path):
    with serving(upstream, n=8, record=tmp_path / "live") as served:
        assert served.chat().status_code == 200
        upstream.script = lambda body: DOWN
        eventually(lambda: served.chat().headers["x-runoff-draws"] == "0")
        eventually(lambda: served.chat().headers["x-runoff-draws"] == "1")

    assert max(row.n for row in runoff.replay(tmp_path / "live").records) == 8
    assert sum("status" not in span for span in root_spans(tmp_path / "live")) == 1


def test_half_a_body_does_not_keep_the_server_from_stopping(upstream):
    with socket.socket() as connection:
        with serving(upstream, n=1) as served:
            connection.connect(("127.0.0.1", urlsplit(served.url).port))
            connection.sendall(
                b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
                b"Content-Type: application/json\r\nContent-Length: 100\r\n\r\n{"
            )
            assert served.get("/health").status_code == 200
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
