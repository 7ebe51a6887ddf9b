import json
import math

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from runoff_exporters.line_file import LineFile
from runoff_exporters.span_file import Event, FinishedSpan, SpanEncoder
from runoff_traces.base.errors import WriteError

scalars = st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(), scalars, max_size=2)
attributes = st.dictionaries(st.text(), values, max_size=5)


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
    events = [Event(name, start_ns, of_event)]
    written = FinishedSpan(
        name, "a" * 32, "b" * 16, "c" * 16, start_ns, start_ns + 1, own, 3, error, events
    )

    line = SpanEncoder({"service.name": name}).line(written)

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
    written = FinishedSpan("s", "a" * 32, "b" * 16, None, 1, 2, {"100%b": value, "n": 1})

    request = json_format.Parse(SpanEncoder({}).line(written), ExportTraceServiceRequest())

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
