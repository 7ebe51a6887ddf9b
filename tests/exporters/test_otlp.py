import json
import random
import subprocess
import threading
from base64 import b64encode

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given
from hypothesis import strategies as st

from runoff_exporters import otlp, wire
from runoff_exporters.destination import find_destination
from runoff_exporters.otlp import OtlpCopy, send_batches
from runoff_traces.base.errors import InputError
from tests.exporters.receivers import (
    ACCEPT,
    closed_port,
    forget_otlp_settings,
    grpc_receiver,
    http_receiver,
    rejecting,
)

both_protocols = pytest.mark.parametrize("receive", [http_receiver, grpc_receiver])
LONG = 60


@pytest.fixture(autouse=True)
def quick_and_clean(monkeypatch):
    forget_otlp_settings(monkeypatch)
    monkeypatch.setattr(otlp, "_FIRST_RETRY_S", 0.001)
    monkeypatch.setattr(otlp, "_GATHER_S", 0.001)


def entry(number, text="", **fields):
    span = {
        "traceId": f"{number + 1:032x}",
        "spanId": f"{number + 1:016x}",
        "name": str(number),
        "attributes": [{"key": "text", "value": {"stringValue": text}}],
    }
    return {"scopeSpans": [{"spans": [span | fields]}]}


def line(number, text=""):
    return json.dumps({"resourceSpans": [entry(number, text)]}).encode() + b"\n"


def send(url, count=5, text=""):
    return send_batches(wire.batches(entry(n, text) for n in range(count)), find_destination(url))


@both_protocols
def test_the_copy_delivers_every_span_of_a_burst_from_many_threads(receive):
    with receive() as receiver:
        copy = OtlpCopy(find_destination(receiver.url))
        threads = [
            threading.Thread(target=lambda k=k: [copy.add(line(n)) for n in range(k, 3000, 4)])
            for k in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        delivery = copy.close(LONG)
    assert (delivery.complete, delivery.delivered, delivery.problem) == (True, 3000, None)
    assert sorted(int(span.name) for span in receiver.spans) == list(range(3000))


@both_protocols
def test_a_stalled_endpoint_holds_up_neither_adding_nor_closing_and_memory_is_bounded(
    receive, monkeypatch
):
    monkeypatch.setattr(otlp, "MAX_QUEUED_BYTES", 10_000)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", str(LONG))
    with receive() as receiver:
        receiver.flowing.clear()
        copy = OtlpCopy(find_destination(receiver.url))
        copy.add(line(0))
        assert receiver.reached.wait(LONG)
        for number in range(1, 2000):
            copy.add(line(number))
        assert sum(map(len, copy._lines)) <= 10_000
        delivery = copy.close(0.05)
        assert len(receiver.requests) == 1
    assert (delivery.spans, delivery.delivered) == (2000, 0)
    assert "did not keep up" in delivery.summary()


def test_the_copy_outlasts_an_outage():
    with http_receiver(*[(503, {}, b"")] * 4, ACCEPT) as receiver:
        copy = OtlpCopy(find_destination(receiver.url))
        copy.add(line(0))
        while len(receiver.requests) < 5 and receiver.reached.wait(LONG):
            receiver.reached.clear()
        assert copy.close(LONG).complete


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_closing_does_not_wait_for_an_endpoint_that_is_down(scheme):
    with closed_port() as port:
        copy = OtlpCopy(find_destination(f"{scheme}://127.0.0.1:{port}"))
        copy.add(line(0))
        delivery = copy.close(LONG)
    assert not copy._thread.is_alive()
    assert (delivery.delivered, "connection refused" in delivery.problem.lower()) == (0, True)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ((200, {"Content-Type": "text/html"}, b"<html>Sign in</html>"), "text/html"),
        ((200, {"Content-Type": "text/html"}, b""), "text/html"),
        ((200, {"Content-Type": "application/json"}, b'{"error": "no key"}'), "no OTLP response"),
        ((200, {"Content-Type": "application/x-protobuf"}, b"\xff"), "no OTLP response"),
        ((200, {}, b"ok"), "no OTLP response"),
        ((302, {"Location": "/login"}, b""), "HTTP 302"),
        ((401, {}, b""), "HTTP 401"),
        ((500, {}, b""), "HTTP 500"),
        ((429, {"Retry-After": "3600"}, b""), "HTTP 429"),
    ],
)
def test_an_answer_that_is_no_acknowledgement_delivers_nothing(reply, problem):
    with http_receiver(reply) as receiver:
        delivery = send(receiver.url)
    assert (delivery.delivered, len(receiver.requests)) == (0, 1)
    assert problem in delivery.problem


@pytest.mark.parametrize(
    ("receive", "reply"),
    [
        (grpc_receiver, rejecting(2)),
        (http_receiver, (*ACCEPT[:2], rejecting(2).SerializeToString())),
        (
            http_receiver,
            (
                200,
                {"Content-Type": "application/json"},
                b'{"partialSuccess": {"rejectedSpans": "2", "errorMessage": "too old"}}',
            ),
        ),
    ],
)
def test_rejected_spans_are_not_counted_and_not_sent_again(receive, reply):
    with receive(reply) as receiver:
        delivery = send(receiver.url)
    assert (delivery.delivered, delivery.complete, len(receiver.requests)) == (3, False, 1)
    assert "too old" in delivery.problem


@pytest.mark.parametrize(
    ("receive", "replies"),
    [
        (http_receiver, [(503, {}, b""), (429, {"Retry-After": "0"}, b""), (204, {}, b"")]),
        (grpc_receiver, ["UNAVAILABLE", "ABORTED", rejecting(0)]),
    ],
)
def test_passing_faults_are_retried_quietly_and_leave_random_alone(receive, replies, caplog):
    with receive(*replies) as receiver:
        state = random.getstate()
        delivery = send(receiver.url)
        assert random.getstate() == state
    assert (delivery.complete, len(receiver.requests), caplog.records) == (True, 3, [])


@pytest.mark.parametrize(
    "body", [b'{"name": "ingestion-job", "id": 7}', b'{"partialSuccess": {"later": []}}', b"{}"]
)
def test_unknown_fields_of_a_reply_are_ignored(body):
    with http_receiver((200, {"Content-Type": "application/json"}, body)) as receiver:
        assert send(receiver.url).complete


def test_sending_gives_up_once_on_a_stalled_endpoint_and_still_counts_every_span(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "0.2")
    with http_receiver() as receiver:
        receiver.flowing.clear()
        delivery = send(receiver.url, 20, "x" * 600_000)
    assert (delivery.spans, delivery.delivered) == (20, 0)
    assert {span.name for span in receiver.spans} <= {"0"}


def test_only_a_span_that_is_itself_over_the_grpc_limit_is_lost():
    texts = ["x" * 300_000] * 20 + ["x" * 5_000_000] + ["x"] * 3
    with grpc_receiver() as receiver:
        delivery = send_batches(
            wire.batches(map(entry, range(24), texts)), find_destination(receiver.url)
        )
    assert (delivery.delivered, len(receiver.spans)) == (23, 23)
    assert "RESOURCE_EXHAUSTED" in delivery.problem


@both_protocols
def test_the_standard_variables_give_headers_and_compression(receive, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b,x-team=c")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    with receive() as receiver:
        assert send(receiver.url).complete
    (headers,) = receiver.headers
    assert (headers["x-key"], headers["x-team"]) == ("a b", "c")
    if receive is http_receiver:
        assert (headers["content-encoding"], receiver.paths) == ("gzip", ["/v1/traces"])


@both_protocols
def test_a_header_that_cannot_be_sent_fails_without_showing_its_key(receive, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=secret%0Amore")
    with receive() as receiver:
        delivery = send(receiver.url)
    assert delivery.delivered == 0
    assert "secret" not in delivery.to_json()


@pytest.mark.parametrize(
    ("suffix", "value"),
    [
        *(("TIMEOUT", value) for value in ("0", "-1", "nan", "soon")),
        ("TRACES_CERTIFICATE", "missing.pem"),
        ("COMPRESSION", "zip"),
    ],
)
def test_an_unusable_setting_is_refused_before_the_run(suffix, value, monkeypatch):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{suffix}", value)
    with closed_port() as port, pytest.raises(InputError, match=f"OTLP_{suffix}: .*{value}"):
        OtlpCopy(find_destination(f"grpc://127.0.0.1:{port}"))


@both_protocols
def test_tls_takes_its_authority_from_the_standard_variable(receive, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names.split(), *files], check=True, capture_output=True)
    with receive(tls=(certificate, key)) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.2")
        assert (send(receiver.url).delivered, receiver.spans) == (0, [])
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", str(LONG))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(certificate))
        assert send(receiver.url).complete


def pairs(values):
    return st.lists(st.fixed_dictionaries({"key": st.text(), "value": values}), max_size=3)


integers = st.integers(-(2**63), 2**63 - 1)
values = st.recursive(
    st.fixed_dictionaries({"stringValue": st.text()})
    | st.fixed_dictionaries({"intValue": integers | integers.map(str)})
    | st.fixed_dictionaries({"doubleValue": st.floats(-1e300, 1e300) | st.just("Infinity")})
    | st.fixed_dictionaries({"boolValue": st.booleans()})
    | st.binary().map(lambda raw: {"bytesValue": b64encode(raw).decode()}),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: {"arrayValue": {"values": items}})
        | pairs(inner).map(lambda items: {"kvlistValue": {"values": items}})
    ),
    max_leaves=4,
)


@given(pairs(values), st.integers(0, 2**64 - 1))
def test_a_span_becomes_what_protobufs_own_parser_makes_of_it(attributes, time_ns):
    ids = {"traceId": "ab" * 16, "spanId": "0C" * 8, "parentSpanId": "de" * 8}
    fields = {
        "kind": 3,
        "startTimeUnixNano": str(time_ns),
        "endTimeUnixNano": time_ns,
        "attributes": attributes,
        "events": [{"name": "e", "timeUnixNano": "5", "attributes": attributes}],
        "status": {"code": 2, "message": "no"},
    }
    ((request, count),) = wire.batches([entry(0, **fields, **ids)])
    encoded = {name: b64encode(bytes.fromhex(value)).decode() for name, value in ids.items()}
    expected = ParseDict({"name": "0", **fields, **encoded}, wire.Span())
    assert (count, list(request.resource_spans[0].scope_spans[0].spans)) == (1, [expected])
