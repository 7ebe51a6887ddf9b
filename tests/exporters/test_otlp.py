import random
import re
import subprocess
import threading
import time
import weakref
from base64 import b64encode

import msgspec
import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from runoff_exporters.destination import find_destination
from runoff_exporters.otlp import OtlpCopy, send_spans
from runoff_exporters.saved_spans import sdk_spans
from runoff_exporters.span_file import span_line
from runoff_exporters.spans import span_context
from runoff_traces.base.errors import InputError
from runoff_traces.format.otlp_json import ResourceSpans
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
RESOURCE = Resource({})
BUSY = (503, {"Retry-After": "0"}, b"")


@pytest.fixture(autouse=True)
def clean(monkeypatch):
    forget_otlp_settings(monkeypatch)


def span(number, text=""):
    context = span_context(number + 1, number + 1)
    return ReadableSpan(str(number), context, None, RESOURCE, {"text": text})


def send(url, count=5, text=""):
    return send_spans((span(n, text) for n in range(count)), find_destination(url))


@both_protocols
def test_the_copy_delivers_every_span_of_a_burst_from_many_threads(receive):
    with receive() as receiver:
        copy = OtlpCopy(find_destination(receiver.url))
        threads = [
            threading.Thread(target=lambda k=k: [copy.on_end(span(n)) for n in range(k, 3000, 4)])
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
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", str(LONG))
    with receive() as receiver:
        receiver.flowing.clear()
        copy = OtlpCopy(find_destination(receiver.url), most_bytes=10_000)
        copy.on_end(span(0))
        assert receiver.reached.wait(LONG)
        held = weakref.WeakSet()
        for number in range(1, 2000):
            held.add(added := span(number))
            copy.on_end(added)
        assert sum(len(span_line(each)) for each in held if each is not added) <= 10_000
        delivery = copy.close(0.05)
        assert len(receiver.requests) == 1
    assert (delivery.spans, delivery.delivered) == (2000, 0)
    assert "did not keep up" in delivery.summary()


def test_the_copy_outlasts_an_outage_that_the_exporter_gives_up_on(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")
    with http_receiver(*[(503, {}, b"")] * 2, ACCEPT) as receiver:
        copy = OtlpCopy(find_destination(receiver.url))
        copy.on_end(span(0))
        while len(receiver.requests) < 3 and receiver.reached.wait(LONG):
            receiver.reached.clear()
        assert copy.close(LONG).complete


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_closing_waits_only_so_long_for_an_endpoint_that_is_down(scheme):
    with closed_port() as port:
        copy = OtlpCopy(find_destination(f"{scheme}://127.0.0.1:{port}"))
        copy.on_end(span(0))
        began = time.monotonic()
        delivery = copy.close(1)
    assert time.monotonic() - began < 5  # The exporter itself would try for ten seconds.
    copy._thread.join(LONG)
    assert not copy._thread.is_alive()
    assert delivery.delivered == 0
    assert re.search("connection refused|unavailable", delivery.problem.lower())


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
        (http_receiver, [BUSY, (429, {"Retry-After": "0"}, b""), (204, {}, b"")]),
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


def test_only_a_span_that_is_itself_over_the_grpc_limit_is_lost(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
    texts = ["x" * 300_000] * 20 + ["x" * 5_000_000] + ["x"] * 3
    with grpc_receiver() as receiver:
        delivery = send_spans(map(span, range(24), texts), find_destination(receiver.url))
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


@both_protocols
@pytest.mark.parametrize(
    ("suffix", "value", "is_valid"),
    [
        ("TIMEOUT", "0", True),  # No limit.
        ("COMPRESSION", "none", True),
        *(("TIMEOUT", value, False) for value in ("-1", "nan", "soon")),
        ("COMPRESSION", "zip", False),
    ],
)
def test_a_setting_that_is_not_valid_is_ignored_with_a_warning(
    receive, suffix, value, is_valid, monkeypatch, capfd
):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{suffix}", value)
    with receive() as receiver:
        assert send(receiver.url).complete
    assert (f"OTLP_{suffix}={value}" in capfd.readouterr().err) is not is_valid


def test_a_missing_certificate_is_refused_before_the_run(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "missing.pem")
    with closed_port() as port, pytest.raises(InputError, match=r"CERTIFICATE: missing\.pem"):
        OtlpCopy(find_destination(f"grpcs://127.0.0.1:{port}"))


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
    return st.dictionaries(st.text(min_size=1), values, max_size=3).map(
        lambda found: [{"key": key, "value": value} for key, value in found.items()]
    )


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
    line = msgspec.json.encode({"scopeSpans": [{"spans": [{"name": "0", **fields, **ids}]}]})
    request = encode_spans(
        list(sdk_spans(msgspec.json.decode(line, type=ResourceSpans, strict=False)))
    )
    encoded = {name: b64encode(bytes.fromhex(value)).decode() for name, value in ids.items()}
    expected = ParseDict({"name": "0", **fields, **encoded}, Span())
    (sent,) = request.resource_spans[0].scope_spans[0].spans
    sent.ClearField("flags")
    assert sent == expected
