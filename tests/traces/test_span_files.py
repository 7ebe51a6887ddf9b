import base64
import gzip
import json
import random
import re

import pytest
from polars.testing import assert_frame_equal

import runoff
from runoff import InputError
from runoff_traces.base import files
from runoff_traces.spans import partitions, reading
from tests.traces.build import attempt, best_of_two, export, lines, span, task, usage, write

MAP = {"task_id": "q", "candidate_id": "sample", "role": "step", "score": "p"}


def same_tables(one, other):
    for name in ("tasks", "candidates", "scores", "calls"):
        assert_frame_equal(
            getattr(one, name), getattr(other, name), check_row_order=name != "calls"
        )


def with_base64_ids(spans):
    def encoded(key, value):
        return base64.b64encode(bytes.fromhex(value)).decode() if key.endswith("Id") else value

    return [{key: encoded(key, value) for key, value in one.items()} for one in spans]


def as_jaeger(spans):
    def tag(attribute):
        [(kind, value)] = attribute["value"].items()
        return {"key": attribute["key"], "value": int(value) if kind == "intValue" else value}

    def converted(one):
        start, end = (int(one[f"{side}TimeUnixNano"]) // 1000 for side in ("start", "end"))
        parent = (
            [{"traceID": one["traceId"], "spanID": one["parentSpanId"]}]
            if "parentSpanId" in one
            else []
        )
        ids = {"traceID": one["traceId"], "spanID": one["spanId"], "references": parent}
        return ids | {
            "startTime": start,
            "duration": end - start,
            "tags": list(map(tag, one["attributes"])),
        }

    return {"data": [{"spans": list(map(converted, spans)), "processes": {}}], "errors": None}


FORMS = {
    "one document": lambda spans: json.dumps(export(spans), indent=2),
    "an array": lambda spans: json.dumps([export([one]) for one in spans], indent=1),
    "children first": lambda spans: lines(spans[::-1]),
    "repeated": lambda spans: lines(spans + spans),
    "base64 ids": lambda spans: lines(with_base64_ids(spans)),
    "upper-case ids": lambda spans: lines(spans).replace("abc", "ABC"),
    "windows": lambda spans: "\ufeff" + lines(spans).replace("\n", "\r\n\r\n"),
    "tempo": lambda spans: (
        lines(spans)
        .replace("resourceSpans", "batches")
        .replace("scopeSpans", "instrumentationLibrarySpans")
    ),
    "jaeger v3": lambda spans: json.dumps({"result": export(spans)}),
    "jaeger download": lambda spans: json.dumps(as_jaeger(spans)),
    "jaeger through pandas": lambda spans: re.sub(
        r'("(startTime|duration)": \d+)', r"\1.0", json.dumps(as_jaeger(spans))
    ),
    "null for defaults": lambda spans: lines([one | {"name": None, "kind": None} for one in spans]),
}
GZIPPED = ("one document", "windows", "jaeger download")


@pytest.mark.parametrize(
    ("form", "compress"),
    [(form, bytes) for form in FORMS] + [(form, gzip.compress) for form in GZIPPED],
)
def test_every_form_gives_the_same_tables(tmp_path, form, compress):
    spans = best_of_two()
    (tmp_path / "other").write_bytes(compress(FORMS[form](spans).encode()))
    same_tables(runoff.load(tmp_path / "other"), runoff.load(write(tmp_path, spans)))


def test_spans_become_candidates_and_scores_timed_from_their_task(tmp_path):
    recording = runoff.load(write(tmp_path, best_of_two()))
    assert recording.candidates.select("candidate_id", "end_ms").rows() == [("0", 10), ("1", 60)]
    assert recording.scores.sort("launch").select("score", "end_ms").rows() == [
        (0.4, 20),
        (0.9, 70),
    ]
    assert recording.tasks.select("wall_ms", "fan_out", "whole").row(0) == (100, 2, True)
    assert recording.origin.gaps == ()


@pytest.mark.parametrize("size", [400, 4096])
def test_the_size_of_parts_and_the_order_of_spans_change_nothing(tmp_path, monkeypatch, size):
    spans = [one for number in range(4) for one in best_of_two(f"q{number}")]
    expected = runoff.load(write(tmp_path, spans))
    random.Random(size).shuffle(spans)
    monkeypatch.setattr(reading, "SECTION_BYTES", size)
    monkeypatch.setattr(partitions, "PARTITION_SPANS", size // 300 + 1)
    same_tables(runoff.load(write(tmp_path, spans)), expected)


def test_a_trace_may_be_spread_over_a_folder_of_files(tmp_path):
    spans = best_of_two()
    (tmp_path / "export").mkdir()
    write(tmp_path / "export", spans[:3], "a.jsonl")
    write(tmp_path / "export", spans[2:], "b.jsonl")
    same_tables(runoff.load(tmp_path / "export"), runoff.load(write(tmp_path, spans)))


def test_the_last_attempt_decides_and_the_first_starts_the_clock(tmp_path):
    root = task("q", attempts=2)
    failed = attempt(root, 0, "generation", 1, 5, outcome="failed")
    retried = attempt(root, 0, "generation", 8, 9, usage(1, 1) | {"runoff.attempt": 2})
    recording = runoff.load(write(tmp_path, [retried, root, failed]))
    assert recording.candidates.select("outcome", "start_ms", "end_ms").rows() == [
        ("success", 1, 9)
    ]
    assert recording.calls.select("attempt", "outcome").rows() == [(1, "failed"), (2, "success")]


@pytest.mark.parametrize("lost", range(5))
def test_any_lost_span_is_noticed_without_a_manifest(tmp_path, lost):
    spans = best_of_two()
    del spans[lost]
    recording = runoff.load(write(tmp_path, spans + best_of_two("q2")))
    assert dict(recording.tasks.select("task_id", "whole").rows()) == {"q1": False, "q2": True}
    assert "q1" in str(recording.origin.gaps[0])


def test_a_partition_in_which_every_verification_failed_keeps_its_rows(tmp_path, monkeypatch):
    root = task("q2", attempts=2, start=1)
    failing = [
        attempt(root, 0, "generation", 1, 2, usage(1, 1)),
        attempt(root, 0, "verification", 2, 3, outcome="failed"),
    ]
    monkeypatch.setattr(partitions, "PARTITION_SPANS", 2)
    scores = runoff.load(write(tmp_path, [*best_of_two(), root, *failing])).scores
    assert scores["score"].to_list() == [0.4, 0.9, None]


def test_one_id_with_two_contents_is_refused_with_both_lines(tmp_path):
    spans = best_of_two()
    path = write(tmp_path, [*spans, spans[1] | {"endTimeUnixNano": spans[2]["endTimeUnixNano"]}])
    with pytest.raises(InputError, match=r"line 2 and .* line 6: span .* different content"):
        runoff.load(path)


def test_a_torn_last_line_is_left_out_and_said(tmp_path):
    path = tmp_path / "spans.jsonl"
    path.write_text(lines(best_of_two()) + lines(best_of_two("q2"))[:90])
    recording = runoff.load(path)
    assert recording.calls.height == 4
    assert "cut short" in str(recording.origin.gaps[0])


def test_a_damaged_line_is_named_wherever_its_part_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "SECTION_BYTES", 700)
    text = lines(best_of_two()).splitlines()
    text[3] = text[3][:80]
    (tmp_path / "spans.jsonl").write_text("\n".join(text))
    with pytest.raises(InputError, match=r"spans\.jsonl line 4: "):
        runoff.load(tmp_path / "spans.jsonl")


def test_two_runs_in_a_file_are_both_paid_for_but_replayed_one_at_a_time(tmp_path):
    path = tmp_path / "collected.jsonl"
    path.write_text(lines(best_of_two(), run="aa") + lines(best_of_two(), run="bb"))
    both = runoff.load(path)
    assert both.tasks["task_id"].to_list() == ["q1@1", "q1@2"]
    assert f"{path}#bb" in both.origin.not_replayable
    assert runoff.load(f"{path}#bb").tasks["task_id"].to_list() == ["q1"]
    other = write(tmp_path, best_of_two("q2"), run="cc")
    assert runoff.load([f"{path}#aa", f"{path}#bb", other]).calls.height == 12
    with pytest.raises(InputError, match=r"has no run cc\. Its runs: aa, bb"):
        runoff.load(f"{path}#cc")


def foreign(start=0):
    root = span(None, start, start + 50, {"q": "q1"})
    spans = [root]
    for sample, score in ((10, 0.2), (9, 0.7)):
        candidate = span(root, start, start + 30, {"sample": sample})
        generate = span(candidate, start, start + 20, {"step": "generate"})
        judge = span(candidate, start + 20, start + 30, {"step": "judge", "p": score})
        clients = [span(parent, start, start + 1, usage(10, 1)) for parent in (generate, judge)]
        spans += [candidate, generate, judge, *clients]
    return spans


def test_foreign_spans_inherit_their_names_and_launch_in_numeric_order(tmp_path):
    recording = runoff.load(write(tmp_path, foreign()), map=MAP, verifier_role="judge")
    assert recording.candidates["candidate_id"].to_list() == ["9", "10"]
    assert recording.scores.sort("launch")["score"].to_list() == [0.7, 0.2]
    assert recording.calls["role"].sort().to_list() == ["generation"] * 2 + ["verification"] * 2


def test_a_second_foreign_run_is_not_taken_for_retries(tmp_path):
    path = write(tmp_path, foreign() + foreign(start=1000))
    assert runoff.load(path, map=MAP, verifier_role="judge").tasks.height == 2
    assert runoff.load(f"{path}#2", map=MAP, verifier_role="judge").calls.height == 4


def test_a_lost_foreign_parent_makes_the_recording_incomplete(tmp_path):
    spans = foreign()
    del spans[2]
    gaps = runoff.load(write(tmp_path, spans), map=MAP, verifier_role="judge").origin.gaps
    assert "1 parent span missing" in str(gaps[0])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"map": {"task_id": "question"}}, "no span has question.*Likely attributes: .*sample"),
        ({"map": MAP}, "steps are generate, judge.*`verifier_role`"),
        ({"map": MAP, "verifier_role": "grader"}, "steps are generate, judge"),
        ({"map": MAP, "verifier_role": ["judge", "critc"]}, "steps are generate, judge"),
        ({"map": {"tusk": "q"}}, "tusk.*spans do not have"),
    ],
)
def test_a_wrong_mapping_is_refused_with_what_the_file_has(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        runoff.load(write(tmp_path, foreign()), **names)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spanId": "xyz"}, "'xyz' is not a span id"),
        ({"startTimeUnixNano": "9" * 25}, "line 1|time"),
        (
            {"attributes": [{"key": "gen_ai.usage.input_tokens", "value": {"doubleValue": 1.5}}]},
            "not a count",
        ),
        (
            {"attributes": [{"key": "gen_ai.usage.input_tokens", "value": {"intValue": "-1"}}]},
            "= -1, which is not a count",
        ),
        ({"attributes": []}, "1 span but no model call"),
    ],
)
def test_a_malformed_span_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        runoff.load(write(tmp_path, [span(attributes=usage(1, 1)) | change]))


def test_a_span_that_is_its_own_parent_is_refused(tmp_path):
    one = span(attributes=usage(1, 1))
    with pytest.raises(InputError, match="its own ancestor"):
        runoff.load(write(tmp_path, [one | {"parentSpanId": one["spanId"]}]))


def test_limits_of_size_and_nesting_are_stated(tmp_path, monkeypatch):
    path = tmp_path / "big"
    path.write_text('{"resourceSpans": [], "x": ' + "[" * 100_000 + "]" * 100_000 + "}\n")
    with pytest.raises(InputError, match="nested too deeply"):
        runoff.load(path)
    path.write_bytes(gzip.compress(b'{"resourceSpans": [' + b" " * (80 << 20), compresslevel=6))
    with pytest.raises(InputError, match="500 times its size"):
        runoff.load(path)
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(reading, "SECTION_BYTES", 100)
    with pytest.raises(InputError, match="line 1: is over"):
        runoff.load(write(tmp_path, best_of_two()))
