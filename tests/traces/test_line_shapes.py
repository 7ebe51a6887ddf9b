"""Lines of a common shape are matched and not parsed, and that must change nothing."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runoff
from runoff_exporters.resource import run_resource
from runoff_exporters.span_file import FinishedSpan, SpanEncoder
from runoff_traces.format import vocabulary as v
from runoff_traces.readers.formats import Format
from runoff_traces.spans import reading, shapes
from runoff_traces.spans.flatten import Flattener
from runoff_traces.tables.mapping import Names
from tests.traces.build import EPOCH_NS

ANSWERS = ["7", "", "\\frac{1}{2}", 'say "no"', "café ✓", "a\nb", '"}},{"key":"x', "\\", " "]
ANSWERS += ["long " * 12, "x" * 599, "x" * 601]


@pytest.fixture(autouse=True, scope="module")
def shapes_from_few_lines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shapes, "FEWEST_BYTES", 8_000)
        patch.setattr(reading, "_BLOCK_BYTES", 60_000)
        yield


def lines(count, seed=0, answers=ANSWERS, scores=(0.0, -1.5e-7, 3.0, 2)):
    rng, made = random.Random(seed), []
    encoders = [SpanEncoder(run_resource("run", segment)) for segment in (2, 3)]
    for number in range(1, count + 1):
        attributes = {
            v.TASK_ID: f"q{number}",
            v.OUTCOME: rng.choice(["success", "failed"]),
            v.INPUT_TOKENS: rng.choice([0, 5, 10**9]),
            rng.choice([v.OUTPUT_TOKENS, v.CACHE_READ_TOKENS]): 0,
            v.SCORE_PREFIX + "s": rng.choice(scores),
            v.ANSWER_TEXT: rng.choice(answers),
            v.CACHED: rng.random() < 0.2,
            v.FINISH_REASONS: [rng.choice(["stop", "stop", "length"])],
            "unread": str(number),
        }
        ids = f"{number:032x}", f"{number:016x}", None
        span = FinishedSpan(str(number), *ids, EPOCH_NS, EPOCH_NS + number, attributes)
        made.append(rng.choice(encoders).line(span))
    return made


def flattened(path, *, sifted):
    flattener, parsed = Flattener(path, Names()), 0
    (section,) = reading.sections(path, Format.OTLP)
    for batch in reading.parse(section, flattener.shapes.sift if sifted else bytes):
        flattener.add(batch)
        parsed += len(batch.resources)
    frame = flattener.frame()
    return frame.select(sorted(frame.columns)).sort("span").to_dicts(), parsed


@settings(max_examples=6)
@given(st.integers(0, 99), st.lists(st.sampled_from(ANSWERS) | st.text(max_size=5), min_size=1))
def test_matching_gives_what_parsing_gives(tmp_path_factory, seed, answers):
    path = tmp_path_factory.mktemp("shapes") / "spans.jsonl"
    path.write_bytes(b"".join(lines(120, seed, [*answers, "7"])))
    matched, parsed = flattened(path, sifted=True)
    assert matched == flattened(path, sifted=False)[0]
    assert parsed < 120


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"intValue":"0"', b'"intValue":"many"', "line 400"),
        (b'"stringValue":"7"', b'"stringValue":"\xff"', "line 400"),
        (b'"stringValue":"7"', b'"stringValue":"\\q"', "line 400"),
        (b'"stringValue":"7"', b'"stringValue":"7\0"', "line 400"),
        (b'"doubleValue":0.5', b'"doubleValue":NaN', "line 400"),
        (b'"kind":1,', b'"kind":1;', "line 400"),
        (b'"traceId":"0', b'"traceId":"z', "is not a trace id"),
    ],
)
def test_a_faulty_line_among_common_ones_is_named(tmp_path, old, new, message):
    made = lines(1, answers=["7"], scores=[0.5]) * 500
    made[399] = made[399].replace(old, new)
    (tmp_path / "spans.jsonl").write_bytes(b"".join(made))
    with pytest.raises(runoff.InputError, match=message):
        runoff.load(tmp_path / "spans.jsonl")


def test_a_count_in_a_form_that_only_the_parser_reads_is_read(tmp_path):
    made = lines(60, answers=["7"])
    (tmp_path / "plain.jsonl").write_bytes(b"".join(made))
    (tmp_path / "odd.jsonl").write_bytes(b"".join(made).replace(b'Value":"5"', b'Value":"5.0"'))
    plain, odd = (runoff.load(tmp_path / name).calls for name in ("plain.jsonl", "odd.jsonl"))
    assert odd.equals(plain)
    assert 5 in odd["input_tokens"]


def test_a_torn_last_line_after_common_ones_is_left_out(tmp_path):
    made = lines(600, answers=["7"])
    (tmp_path / "spans.jsonl").write_bytes(b"".join(made)[:-30])
    recording = runoff.load(tmp_path / "spans.jsonl")
    assert recording.calls.height == 599
    assert "cut short" in json.dumps([str(finding) for finding in recording.origin.findings])
