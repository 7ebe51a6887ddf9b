"""Exports that Phoenix 20.26.1 made of the spans in sent.otlp.json. See tool_programs/."""

import gzip
import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import runoff
from runoff import InputError
from tests.traces.tool_runs import FIXTURES

FILES = FIXTURES / "phoenix"
EXPORTS = ["rest.json", "rest-otlpv1.json", "get_spans.json"]
EXPORTS += ["frame.jsonl", "frame.csv", "frame.parquet"]
OPTIONS = {
    "map": {
        "task_id": "eval.question",
        "candidate_id": "eval.sample",
        "role": "@name",
        "answer": "eval.answer",
        "score": "eval.score",
        "correct": "eval.right",
    },
    "verifier_role": "judge",
}
SPANS = json.loads((FILES / "get_spans.json").read_text())


def assert_reads_as_sent(source):
    sent, read = runoff.load(FILES / "sent.otlp.json", **OPTIONS), runoff.load(source, **OPTIONS)
    for name in ("candidates", "scores", "calls"):  # pandas' JSON has whole milliseconds.
        assert_frame_equal(getattr(read, name), getattr(sent, name), abs_tol=1)
    assert_frame_equal(read.labels, sent.labels, check_row_order=False)
    assert not read.origin.gaps


def saved(folder, name, document):
    (folder / name).write_text(json.dumps(document))
    return folder / name


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_reads_as_the_spans_that_were_sent(name):
    assert_reads_as_sent(FILES / name)
    totals = runoff.account(FILES / name).totals
    assert (totals.input_tokens, totals.output_tokens) == (16_000, 112)


def test_the_judge_picks_the_right_answers():
    result = runoff.replay(FILES / "frame.csv", policy=["first", "proxy"], n=2, **OPTIONS)
    assert [row["correct_per_task_pct"] for row in result.to_dict()["rows"]] == [50, 100]


def test_pages_are_whole_only_with_the_last_one(tmp_path):
    first = saved(tmp_path, "1.json", {"data": SPANS[:10], "next_cursor": "U3Bhbjo5"})
    assert "more_pages" in [gap.code for gap in runoff.load(first).origin.gaps]
    saved(tmp_path, "2.json", {"next_cursor": None, "data": SPANS[10:]})
    assert_reads_as_sent(tmp_path)


def test_a_frame_of_just_the_clients_limit_is_taken_to_be_cut_short(tmp_path):
    call = pl.read_parquet(FILES / "frame.parquet").filter(span_kind="LLM", status_code="OK")[0]
    for rows, is_complete in ((1000, False), (1001, True)):
        ids = pl.Series("context.span_id", [f"{number + 1:016x}" for number in range(rows)])
        call[[0] * rows].with_columns(ids).write_parquet(tmp_path / "frame.parquet")
        assert runoff.account(tmp_path / "frame.parquet").complete is is_complete


def test_other_ways_to_save_the_frame_read_the_same(tmp_path):
    rows = [json.loads(line) for line in (FILES / "frame.jsonl").read_text().splitlines()]
    columns = {name: {row["context.span_id"]: row[name] for row in rows} for name in rows[0]}
    assert_reads_as_sent(saved(tmp_path, "records.json", rows))
    assert_reads_as_sent(saved(tmp_path, "columns.json", columns))
    (tmp_path / "frame.csv.gz").write_bytes(gzip.compress((FILES / "frame.csv").read_bytes()))
    assert_reads_as_sent(tmp_path / "frame.csv.gz")


def test_the_sdks_console_form_is_read(tmp_path):
    def printed(span):
        context = {name: f"0x{value}" for name, value in span["context"].items()}
        kept = {name: span[name] for name in ("name", "start_time", "end_time", "attributes")}
        kept["attributes"] = kept["attributes"] | {"openinference.span.kind": span["span_kind"]}
        parent = span["parent_id"] and f"0x{span['parent_id']}"
        status = {"status_code": span["status_code"]}
        return json.dumps(
            kept | {"context": context, "parent_id": parent, "status": status}, indent=4
        )

    (tmp_path / "console.json").write_text("\n".join(map(printed, SPANS)))
    assert_reads_as_sent(tmp_path / "console.json")


@pytest.mark.parametrize("fault", [{"start_time": "noon"}, {"context": {"span_id": "a"}}])
def test_a_faulty_span_is_named(tmp_path, fault):
    path = saved(tmp_path, "spans.json", {"data": [SPANS[0], SPANS[1] | fault]})
    with pytest.raises(InputError, match=r"spans\.json, span 2"):
        runoff.load(path)


def test_a_table_that_refers_to_spans_stays_a_table(tmp_path):
    header = "task_id,context.trace_id,context.span_id,start_time"
    (tmp_path / "t.csv").write_text(f"{header}\nq1,a,b,noon\n")
    assert runoff.load(tmp_path / "t.csv").origin.kind == "candidate table"
