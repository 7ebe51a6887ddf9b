import json
import math

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult

import runoff
from runoff_exporters.line_file import LineFile
from runoff_exporters.span_file import span_line
from runoff_exporters.spans import span_context, status_of
from runoff_traces.base.errors import WriteError

scalars = st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(), scalars, max_size=2)
attributes = st.dictionaries(st.text(), values, max_size=5)


def finished(name, attributes, **fields):
    resource = Resource({"service.name": name})
    return ReadableSpan(
        name, span_context(1, 2), span_context(1, 3), resource, attributes, **fields
    )


def plain(pairs):
    return {pair.key: plain_value(pair.value) for pair in pairs}


def plain_value(value):
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [plain_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return plain(value.kvlist_value.values)
    return getattr(value, kind)


@given(st.text(), attributes, attributes, st.none() | st.text())
def test_protobufs_own_parser_reads_back_every_line(name, own, of_event, error):
    start_ns = 1_800_000_000_123_456_789
    events = [Event(name, of_event, start_ns)]

    line = span_line(
        finished(name, own, events=events, status=status_of(error), end_time=start_ns + 1)
    )

    (entry,) = json_format.Parse(line, ExportTraceServiceRequest()).resource_spans
    (span,) = entry.scope_spans[0].spans
    assert line.index(b"\n") == len(line) - 1
    assert (span.name, span.end_time_unix_nano) == (name, start_ns + 1)
    assert json.dumps(plain(span.attributes)) == json.dumps(own)  # Tells 1, 1.0 and true apart.
    assert plain(span.events[0].attributes) == of_event
    assert (span.status.code, span.status.message) == ((0, "") if error is None else (2, error))


@pytest.mark.parametrize(
    ("value", "text"),
    [(2**63, str(2**63)), (math.nan, "nan"), ("cut \ud83d", "cut ?"), (np.str_("a"), "a")],
)
def test_a_value_that_otlp_cannot_hold_is_written_as_text(value, text):
    written = finished("s", {"100%b": value, "n": 1})

    request = json_format.Parse(span_line(written), ExportTraceServiceRequest())

    (span,) = request.resource_spans[0].scope_spans[0].spans
    assert plain(span.attributes) == {"100%b": text, "n": 1}


@pytest.mark.parametrize(
    ("left", "kept"),
    [(b'{"a":1}\n{"b"', b'{"a":1}\n'), (b'{"b"', b""), (b'{"a":1}', b'{"a":1}\n'), (b"", b"")],
)
def test_a_new_line_is_never_glued_to_an_unended_one(tmp_path, left, kept):
    (path := tmp_path / "lines").write_bytes(left)

    file = LineFile(path)
    file.append(b"{}\n")

    assert path.read_bytes() == kept + b"{}\n"
    file.close()


def test_after_one_failed_write_every_write_fails(tmp_path):
    file = LineFile(tmp_path / "lines")
    file.close()

    for _ in range(2):
        with pytest.raises(WriteError, match="lines: cannot be written"):
            file.append(b"{}\n")


def test_anyones_provider_can_write_a_span_file_that_runoff_accounts(tmp_path):
    provider = TracerProvider()
    exporter = runoff.exporters.FileSpanExporter(tmp_path / "spans.jsonl")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("library", "1.2")
    usage = {"gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 2}
    with tracer.start_as_current_span("request") as outer:
        links = [trace.Link(outer.get_span_context())]
        tracer.start_span("chat", attributes=usage, links=links).end()

    totals = runoff.account(tmp_path / "spans.jsonl").totals  # Nothing has been flushed or closed.
    assert (totals.call_count, totals.input_tokens, totals.output_tokens) == (1, 7, 2)
    provider.shutdown()


def test_the_exporter_says_so_when_it_cannot_write(tmp_path, capfd):
    exporter = runoff.exporters.FileSpanExporter(tmp_path / "spans.jsonl")
    assert exporter.export([finished("s", {})]) is SpanExportResult.SUCCESS
    exporter.shutdown()

    assert exporter.export([finished("s", {})]) is SpanExportResult.FAILURE
    assert not exporter.force_flush()
    out, err = capfd.readouterr()
    assert (out, "spans.jsonl: cannot be written" in err) == ("", True)
