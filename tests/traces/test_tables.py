import csv
import gzip
import json
import math
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import runoff
from runoff import InputError
from runoff_traces.readers.formats import recognise
from runoff_traces.readers.inspect import log as inspect_log
from runoff_traces.readers.labels import read_labels
from runoff_traces.readers.tasks import TaskFile
from runoff_traces.sources import read_content
from runoff_traces.tables.mapping import Names

CLEAN = """\
task_id,candidate_id,answer,score,output_tokens,correct
q1,a,007,0.5,1200,true
q1,b,7,0.25,30,false
q2,a,,0.75,4,false
"""
ROWS = pl.read_csv(CLEAN.encode(), schema_overrides={"answer": pl.String})

SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "title and empty rows": "Results, March\n,,,,,\n" + CLEAN.replace("\nq2", "\n\n,,,,,\nq2"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "typed": CLEAN.replace(",", ", ").replace("true", "Yes").replace("false", "FALSE"),
    "headers": CLEAN.replace("task_id", "Task ID").replace("output_tokens", "outputTokens"),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "pasted from a chat": f"```csv\n{CLEAN}```\n",
    "pasted with its preamble": f"Here it is:\n\n```\n{CLEAN}```",
    "two files joined": CLEAN.replace("q2", CLEAN.splitlines()[0] + "\nq2"),
    "two files joined, each with its mark": CLEAN.replace(
        "q2", f"\ufeff{CLEAN.splitlines()[0]}\nq2"
    ),
    "json": ROWS.write_json(),
    "json lines": ROWS.write_ndjson(),
}


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def assert_reads_as_clean(folder, path):
    clean, other = runoff.load(saved(folder, CLEAN, "clean.csv")), runoff.load(path)
    for name in ("tasks", "candidates", "scores", "calls", "labels"):
        assert_frame_equal(getattr(other, name), getattr(clean, name))


def test_answers_are_text_and_an_empty_one_has_no_vote(tmp_path):
    recording = runoff.load(saved(tmp_path, CLEAN))
    assert recording.candidates["answer_key"].to_list() == ["007", "7", None]
    assert recording.calls["output_tokens"].to_list() == [1200, 30, 4]
    assert not recording.calls["usage_known"].any()


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, way):
    assert_reads_as_clean(tmp_path, saved(tmp_path, SAVED[way]))


@pytest.mark.parametrize("content", ["task_id\nq1\n```\n", '{"task_id":"q1"}\n{"task_id":"```"}\n'])
def test_a_fence_that_closes_nothing_is_a_cell(tmp_path, content):
    assert runoff.load(saved(tmp_path, content)).tasks["task_id"].to_list() == ["q1", "```"]


def test_parquet_and_gzip_read_the_same(tmp_path):
    ROWS.write_parquet(tmp_path / "table.parquet")
    assert_reads_as_clean(tmp_path, tmp_path / "table.parquet")
    assert_reads_as_clean(tmp_path, saved(tmp_path, gzip.compress(CLEAN.encode())))


def test_columns_can_be_mapped(tmp_path):
    path = saved(tmp_path, CLEAN.replace("task_id", "question").replace("score", "p"))
    recording = runoff.load(path, map={"task_id": "question", "score_judge": "p"})
    assert recording.score_names == ["judge"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.25", "nan"), "line 3: score is 'nan', which is not a finite number"),
        (CLEAN.replace("0.25", "high"), "line 3: score is 'high'"),
        (CLEAN.replace("30", "-30"), "line 3: output_tokens is '-30', which is not a count"),
        (CLEAN.replace("q1,b", "q1,a"), "line 3: task q1 has candidate a twice"),
        (CLEAN.replace("q2", "\n\n"), "line 6: task_id is empty"),
        ("task_id,output_tokens\nq1,5\nq1,6\nTotal,11\n", "line 4: looks like a row of totals"),
        ("task_id,output_tokens\nq1,1.000\n", "line 2: .* decimal or a thousands mark"),
        (CLEAN.replace("q2", ""), "line 4: task_id is empty"),
        (CLEAN.replace("true", "maybe"), "line 2: correct is 'maybe'"),
        (CLEAN.replace(",7,", ",7,5,"), "line 3: has 7 cells under 6 headers"),
        (CLEAN.replace(",7,", ',"7,'), "line 3: has a stray quote"),
        (CLEAN.replace("007", '"0\n07"').replace("30", "x"), "line 4: output_tokens"),
        (CLEAN.replace("task_id", "question"), "no column task_id. Its columns are question, "),
        (CLEAN.replace("answer", "Score"), "columns Score and score have one name"),
        ("task_id;latency_ms\nq1;1.234\n", "line 2: .* decimal or a thousands mark"),
        ("task_id,split\nq1,test\nq1,calibration\n", "line 3: task q1 is in more than one split"),
        ("task_id,answer\n", "holds no tasks"),
        (
            "task_id," + ",".join(f"score_{n}" for n in range(201)) + "\nq1",
            "over 200 score columns",
        ),
        ("task_id,cost_usd\nq1,-0.1\n", "line 2: cost_usd is '-0.1', which is not a cost"),
        ("task_id,arm\nq1,a\nq1,\n", "line 3: arm is empty"),
        ('{"task_id": "q", "answer": [1, 2], "correct": [true]}', "line 1: .*equally long"),
        ('{"task_id": "a", "score": [1]}\n{"task_id": "b", "score": 1}', "line 2: .*not a list"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (
            '{"task_id": "q1"}\n\n{"task_id": "q2", "score": NaN}\n',
            "line 3: numbers must be finite",
        ),
    ],
)
def test_a_bad_table_is_refused_with_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        runoff.load(saved(tmp_path, content))


def test_tasks_keep_nested_input_and_their_other_columns(tmp_path):
    row = {"ID": 7, "input": [{"role": "user"}], "reference": 3, "split": "Test", "Level": 2}
    [task] = TaskFile(saved(tmp_path, json.dumps(row), "tasks.jsonl"))
    assert (task.id, task.input, task.reference) == ("7", row["input"], 3)
    assert (task.split, task.metadata) == ("test", {"Level": 2})


@pytest.mark.parametrize(
    ("content", "message"),
    [("id,input\n1,a\n1,b\n", "line 3: task 1 is repeated"), ("id,input\n1,\n", "has no input")],
)
def test_bad_tasks_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        TaskFile(saved(tmp_path, content))


def test_labels_may_be_nested_or_repeated_but_not_contradictory(tmp_path):
    row = "q1,0,pass\n"
    table = "task_id,candidate_id,correct\n" + row
    assert read_labels(saved(tmp_path, '{"q1": {"0": true}}')).rows() == [("q1", "0", True, 1.0)]
    assert read_labels(saved(tmp_path, table + row)).rows() == [("q1", "0", True, 1.0)]
    with pytest.raises(InputError, match="line 3: candidate q1/0 is labelled both ways"):
        read_labels(saved(tmp_path, table + "q1,0,fail\n"))


@pytest.mark.parametrize("quoted", ["plain", '"two\nlines"'])
def test_a_long_task_file_has_its_lines_right(tmp_path, quoted):
    rows = [f"q{n},{quoted if n == 2000 else 'text' * 300}\n\n" for n in range(6000)]
    content = "id,input\n" + "".join(rows)
    tasks = TaskFile(saved(tmp_path, content))
    assert [task.id for task in tasks] == [f"q{number}" for number in range(6000)]
    last_line = content.count("\n") + 1
    for more, message in (("q3,again", "task q3 is repeated"), ("last,", "task last has no input")):
        with pytest.raises(InputError, match=f"line {last_line}: {message}"):
            TaskFile(saved(tmp_path, content + more))


def test_long_json_lines_of_tasks_have_their_lines_right_too(tmp_path):
    inputs = [[number] * 20_000 for number in range(30)]
    content = "".join(json.dumps({"id": asked[0], "input": asked}) + "\n" for asked in inputs)
    assert [task.input for task in TaskFile(saved(tmp_path, content))] == inputs
    with pytest.raises(InputError, match="line 31: task x has no input"):
        TaskFile(saved(tmp_path, content + '{"id": "x", "input": ""}'))


def test_a_long_cell_is_read_and_the_csv_module_keeps_its_own_limit(tmp_path):
    limit = csv.field_size_limit()
    [task] = TaskFile(saved(tmp_path, f'id,input\nq1,"{"x" * 2 * limit}"\n'))
    assert (len(task.input), csv.field_size_limit()) == (2 * limit, 131_072)


@pytest.mark.parametrize("other", ["q2, 3+3, 6", 'q2, "1, 2 and 3", 6', 'q2,"  indented",6'])
def test_spaces_after_commas_are_in_no_cell_whatever_else_is_quoted(tmp_path, other):
    first, second = TaskFile(saved(tmp_path, f"id,input,reference\nq1, 2+2, 4\n{other}\n"))
    assert (first.input, first.reference, second.reference) == ("2+2", "4", "6")
    assert second.input in ("3+3", "1, 2 and 3", "  indented")


def test_a_task_file_may_hold_only_references(tmp_path):
    [task] = TaskFile(saved(tmp_path, "task_id,reference\nq1,4\n"), needs_input=False)
    assert (task.id, task.input, task.reference) == ("q1", None, "4")


def test_a_missing_number_is_no_answer(tmp_path):
    rows = pl.DataFrame({"task_id": "q1", "answer": [math.nan, math.nan, 4.5]})
    rows.write_parquet(tmp_path / "table.parquet")
    as_python = "".join(json.dumps(row) + "\n" for row in rows.to_dicts())
    files = [saved(tmp_path, rows.write_csv()), saved(tmp_path, as_python, "table.jsonl")]
    for path in [tmp_path / "table.parquet", *files]:
        assert runoff.load(path).candidates["answer_key"].to_list() == [None, None, "4.5"]
    words = saved(tmp_path, "task_id,answer\nq1,NaN\nq1,undefined\n")
    assert runoff.load(words).candidates["answer_key"].to_list() == ["NaN", "undefined"]


def test_a_row_that_was_cut_off_has_no_answer(tmp_path):
    reasons = ["length", "MAX_TOKENS", "content_filter", "end_turn", ""]
    content = "task_id,answer,finish_reason\n" + "".join(f"q1,7,{word}\n" for word in reasons)
    keys = runoff.load(saved(tmp_path, content)).candidates["answer_key"]
    assert keys.to_list() == [None, None, None, "7", "7"]


@pytest.mark.parametrize(
    "cells", [("0.1", "2e-7"), ("$0.10", "$0.0000002"), ('"0,1"', '"0,0000002"')]
)
def test_stated_costs_are_added_up_exactly(tmp_path, cells):
    path = saved(tmp_path, "task_id,cost_usd\n" + "".join(f"q1,{cell}\n" for cell in cells))
    assert runoff.account(path).totals.estimated_cost_usd == Decimal("0.1000002")


def test_output_tokens_alone_are_a_tables_usage(tmp_path):
    ledger = runoff.account(saved(tmp_path, CLEAN))
    assert ledger.totals.output_tokens == 1234
    assert not any("Usage is unknown" in caveat for caveat in ledger.caveats)


def test_short_columns_that_never_differ_within_a_task_are_its_metadata(tmp_path):
    content = f"""task_id,Subject,seed,question,essay
q1,algebra,1,2+2?,{"x" * 200}
q1,,2,2+2?,{"x" * 200}
q2,logic,1,Why?,
"""
    metadata = runoff.load(saved(tmp_path, content)).tasks["metadata"]
    assert list(map(json.loads, metadata)) == [{"Subject": "algebra"}, {"Subject": "logic"}]


def test_texts_are_kept_exactly_and_only_given_on_request(tmp_path):
    content = 'task_id,input,reference,output\nq1,Write it.,secret,"    return 1\n"\nq2,,,\n'
    recording = runoff.load(saved(tmp_path, content))
    tables = (recording.tasks, recording.candidates, recording.calls)
    assert not any("secret" in table.write_json() for table in tables)
    texts = read_content(recording, ["q1"])
    assert texts.tasks.rows() == [("q1", "Write it.", "secret")]
    assert texts.candidates["output"].to_list() == ["    return 1\n"]


LISTS = ROWS.group_by("task_id", maintain_order=True).agg(pl.all())


@pytest.mark.parametrize("way", ["parquet", "json", "pandas"])
def test_a_row_of_lists_reads_as_a_row_for_each_item(tmp_path, way):
    path = tmp_path / "lists"
    if way == "parquet":
        LISTS.write_parquet(path)
    elif way == "json":
        LISTS.write_ndjson(path)
    else:
        with path.open("w") as file:
            csv.writer(file).writerows([LISTS.columns, *LISTS.rows()])
    assert_reads_as_clean(tmp_path, path)


def test_paths_lead_into_objects_and_lists(tmp_path):
    replies = [{"text": "7", "rm": {"v1.5": [0.1, 0.2]}}, {"text": "8", "rm": {"v1.5": [0.3]}}]
    path = saved(tmp_path, json.dumps({"doc": {"id": 3}, "replies": replies}))
    paths = {"task_id": "doc.id", "answer": "replies.text", "score": "replies.rm.v1.5.-1"}
    recording = runoff.load(path, map=paths)
    assert recording.candidates.select("task_id", "answer").rows() == [("3", "7"), ("3", "8")]
    assert recording.scores["score"].to_list() == [0.2, 0.3]
    with pytest.raises(InputError, match=r"has no column replies\.txt, which `map` names"):
        runoff.load(path, map=paths | {"answer": "replies.txt"})


def test_a_task_file_takes_paths_too(tmp_path):
    path = saved(tmp_path, json.dumps({"id": 1, "doc": {"turns": [{"role": "user"}], "gold": 4}}))
    [task] = TaskFile(path, Names({"input": "doc.turns", "reference": "doc.gold"}))
    assert (task.input, task.reference) == ([{"role": "user"}], 4)


@pytest.mark.parametrize(
    "content",
    ['{"task_id": "q1", "answer": [1, 2], "correct": true}', 'task_id,answer\nq1,"[1,2]"\n'],
)
def test_an_answer_that_is_a_list_stays_one_answer(tmp_path, content):
    assert runoff.load(saved(tmp_path, content)).candidates["answer"].to_list() == ["[1,2]"]


def test_a_name_in_brackets_is_no_list(tmp_path):
    path = saved(tmp_path, "task_id,candidate_id,model\nq1,[0],[base] x\nq1,[1],[chat] x\n")
    rows = runoff.load(path).candidates.select("candidate_id", "arm").rows()
    assert rows == [("[0]", "[base] x"), ("[1]", "[chat] x")]


def test_one_answer_beside_lists_of_outputs_is_the_reference(tmp_path):
    row = {"task_id": "q1", "answer": "4", "output": ["It is 4.", "It is 5."]}
    recording = runoff.load(saved(tmp_path, json.dumps(row)))
    assert recording.candidates["answer_key"].to_list() == [None, None]
    assert read_content(recording).tasks["reference"].to_list() == ["4"]


def test_a_verifiers_call_is_charged_to_the_policies_that_use_its_score(tmp_path):
    header = "task_id,answer,correct,score,cost_usd,latency_ms,verifier,verifier_cost_usd"
    rows = "q1,7,true,0.9,1,100,judge,0.25,30\nq1,8,false,,1,50,,,\n"
    path = saved(tmp_path, f"{header},verifier_latency_ms\n{rows}")
    vote, best = runoff.replay(path, policy=["vote", "proxy"], n=2).to_dict()["rows"]
    assert (vote["policy_cost_usd"], vote["latency_p50_ms"]) == ("2", 100)
    assert (best["policy_cost_usd"], best["latency_p50_ms"]) == ("2.25", 130)


def test_indented_objects_are_rows_and_a_fault_in_them_has_its_line(tmp_path):
    indented = "\n".join(json.dumps(row, indent=2) for row in ROWS.to_dicts())
    assert runoff.load(saved(tmp_path, indented)).candidates.height == 3
    with pytest.raises(InputError, match="line 10: JSON is malformed"):
        runoff.load(
            saved(
                tmp_path, indented.replace('{\n  "task_id": "q1",\n  "candidate_id": "b"', "{\n,")
            )
        )


def test_a_score_of_nan_does_not_hide_that_a_file_is_an_inspect_log(tmp_path):
    log = {"version": 2, "eval": {}, "samples": [{"metadata": {"score": math.nan}}]}
    assert recognise(saved(tmp_path, json.dumps(log, indent=2))) is inspect_log.READER


def test_a_run_s_labels_keep_their_ids_exactly_and_the_last_one_counts(tmp_path):
    (tmp_path / "run.json").touch()
    rows = [{"task_id": " q", "candidate_id": "0", "correct": label} for label in (True, False)]
    (path := tmp_path / "labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert read_labels(path).rows() == [(" q", "0", False, 0.0)]


CASES = [{"q": q, "text": text, "ok": text == "4"} for q in "ab" for text in "45"]
CASE_MAP = {"task_id": "cases.q", "answer": "cases.text", "correct": "cases.ok"}


@pytest.mark.parametrize("way", ["cases", "data", "tasks", "parquet", "csv", "in lists"])
def test_a_list_of_task_ids_gives_a_task_for_each_item(tmp_path, way):
    path, paths = tmp_path / "file", CASE_MAP
    if way == "parquet":
        pl.DataFrame({"cases": [CASES[:1], CASES[1:]]}).write_parquet(path)
    elif way == "csv":
        pl.DataFrame({"cases": [json.dumps(CASES)]}).write_csv(path)
    elif way == "in lists":
        cases = [{"q": q, "text": ["4", "5"], "ok": [True, False]} for q in "ab"]
        path.write_text(json.dumps({"cases": cases}))
    else:
        path.write_text(json.dumps({way: CASES}, indent=2))
        paths = {ours: theirs.replace("cases", way) for ours, theirs in paths.items()}
    recording = runoff.load(path, map=paths)
    rows = recording.candidates.select("task_id", "answer").rows()
    assert rows == [(case["q"], case["text"]) for case in CASES]
    assert recording.labels["correct"].to_list() == [True, False] * 2
    assert runoff.load(path, map={"task_id": paths["task_id"]}).tasks.height == 2


def test_a_total_beside_a_list_of_tasks_is_not_charged_to_each(tmp_path):
    row = {"model": "m", "cost_usd": 4, "input_tokens": 400, "cases": CASES}
    recording = runoff.load(saved(tmp_path, json.dumps(row)), map=CASE_MAP)
    rows = recording.calls.select("model", "stated_cost_usd", "input_tokens").rows()
    assert rows == [("m", None, None)] * 4
    assert [finding.examples for finding in recording.origin.findings] == [
        ("cost_usd", "input_tokens")
    ]


def test_tasks_and_labels_may_be_in_a_list_too(tmp_path):
    cases = [{"q": q, "ask": [{"role": "user", "content": q}], "n": 0, "ok": True} for q in "ab"]
    path = saved(tmp_path, json.dumps({"cases": cases}))
    tasks = TaskFile(path, Names({"id": "cases.q", "input": "cases.ask"}))
    assert [(task.id, task.input) for task in tasks] == [(c["q"], c["ask"]) for c in cases]
    paths = {"task_id": "cases.q", "candidate_id": "cases.n", "correct": "cases.ok"}
    assert read_labels(path, Names(paths))["task_id"].to_list() == ["a", "b"]


def test_an_id_of_several_parts_stays_one_id(tmp_path):
    path = saved(tmp_path, '{"task_id": ["algebra", 3], "answer": "4"}')
    assert runoff.load(path).tasks["task_id"].to_list() == ['["algebra",3]']


def test_a_verifier_that_has_a_cost_and_no_name_is_paid_for(tmp_path):
    path = saved(tmp_path, "task_id,score,cost_usd,verifier_cost_usd\nq1,0.9,1,0.25\nq1,,1,\n")
    totals = runoff.account(path).totals
    assert totals.estimated_cost_usd == Decimal("2.25")


@pytest.mark.parametrize("words", [("true", "false"), ("Pass", "FAIL"), ("yes", "no")])
def test_verdicts_are_scores_of_one_and_zero(tmp_path, words):
    path = saved(tmp_path, "task_id,score\n" + "".join(f"q1,{word}\n" for word in (*words, "")))
    assert runoff.load(path).scores["score"].to_list() == [1, 0, None]
