import csv
import json
import shutil
from pathlib import Path

import pytest

import runoff
from tests.answers.test_runs import QUARTERS, accuracy, codes, labels
from tests.harness.model_stub import Reply
from tests.harness.runs import column, shared_text
from tests.serving.servers import serving
from tests.traces.test_inspect import logged, model, task

pytestmark = pytest.mark.integration  # Most of these record, grade and replay a whole run.

WORKED = ["A private 6 x 7 = 42", "Surely 41", "Privately, it is 42.", "So 42"]


@pytest.fixture
def misgraded(run):
    run(WORKED, [42, 41], "--extract", "text")


@pytest.mark.usefixtures("misgraded")
def test_a_new_extractor_gives_new_answers_votes_and_labels_and_keeps_the_old(cli, stub):
    before = {name: Path("run", name).read_bytes() for name in ("spans.jsonl", "labels.jsonl")}

    graded = cli("grade", "run", "--extract", "number", "--json").json

    assert column("run", "candidates", "answer") == ["42", "41", "42", "42"] * 2
    assert (graded["labels"], graded["correct"], graded["changed"]) == (8, 4, 4)
    assert accuracy(cli, 4) == 50
    assert Path("run/spans.jsonl").read_bytes() == before["spans.jsonl"]
    assert Path(graded["backup"]).read_bytes() == before["labels.jsonl"]
    assert len(stub.requests) == 8
    assert runoff.load("run").origin.manifests[0].plan.provenance["extract"] == "number"


@pytest.mark.usefixtures("misgraded")
def test_a_later_grading_goes_on_from_the_newest_answers(cli):
    cli("grade", "run", "--extract", "auto")
    Path("near.py").write_text(
        "def grade(answer, reference): return abs(int(answer) - reference) < 2"
    )
    assert cli("grade", "run", "near.py", "--json").json["correct"] == 8

    cli("grade", "run", "--extract", "text")
    assert not any(labels())
    assert "rivate" not in shared_text("run")


@pytest.mark.usefixtures("misgraded")
def test_an_eval_files_extract_is_used_and_is_asked_for_again(cli):
    Path("tail.py").write_text("def extract(output): return output.rstrip('.')[-2:]")
    assert cli("grade", "run", "tail.py", "--json").json["correct"] == 4
    refused = cli("grade", "run", "--grade", "exact")
    assert (refused.code, "Give that file again" in refused.err) == (2, True)


def test_an_answer_on_which_the_new_grader_raises_has_no_label(cli, run):
    run(["42", "0", "41"], [42])
    Path("fixed.py").write_text("def grade(answer, reference): return reference / int(answer) == 1")
    graded = cli("grade", "run", "fixed.py", "--json")
    assert runoff.load("run").labels["candidate_id"].to_list() == ["0", "2"]
    assert "grade_failed" in codes(graded)
    assert len(Path(graded.json["backup"]).read_text().splitlines()) == 3


@pytest.mark.parametrize("how", [("--grade", "math"), ("--extract", "boxed")])
def test_another_grader_regroups_the_votes(cli, run, how):
    run(QUARTERS, [r"\frac{1}{4}"], "--extract", "boxed", "--grade", "exact")
    assert accuracy(cli, 5) == 0
    cli("grade", "run", *how)
    assert accuracy(cli, 5) == 100


def test_words_that_are_wrong_only_in_form_are_pointed_out_and_can_be_accepted(cli, run):
    assert "near_misses" in codes(run(["Rome", "Oslo.", "**oslo**", "Oslo"], ["Oslo"], "--json"))
    cli("grade", "run", "--grade", "math")
    assert (labels(), accuracy(cli, 4)) == ([False, True, True, True], 100)


@pytest.mark.anyio
async def test_a_wrapped_script_votes_on_boxes_as_mathematics_and_is_graded_later(tmp_path):
    with runoff.record(tmp_path), runoff.task("q", input="?"):
        for index, reply in enumerate([*QUARTERS, r"\boxed{\sqrt{1/16}}"]):
            with runoff.generation(index) as call:
                call.no_model()
                call.output(reply)
                call.answer(runoff.extractors.boxed(reply))
    before = runoff.load(tmp_path).candidates
    graded = await runoff.grade(
        tmp_path, tasks=[{"id": "q", "input": "?", "reference": r"\frac14"}]
    )
    assert (before["answer_key"].n_unique(), graded.correct) == (2, 4)
    assert runoff.load(tmp_path).candidates.equals(before)


def test_a_cut_off_reply_gets_no_answer_from_any_extractor(cli, run):
    run([Reply("Take 42", finish_reason="length"), "42", "41"], [42])
    cli("grade", "run", "--extract", r"(\d+)")
    assert column("run", "candidates", "answer") == [None, "42", "41"]


@pytest.mark.usefixtures("misgraded")
def test_a_task_without_a_reference_loses_only_the_labels_of_changed_answers(cli):
    Path("some.csv").write_text("id,input,reference\nq0,Q0,42\n")
    kept = cli("grade", "run", "--tasks", "some.csv", "--json")
    assert (len(labels()), "no_reference" in codes(kept)) == (8, True)
    cli("grade", "run", "--tasks", "some.csv", "--extract", "number")
    assert labels() == [True, False, True, True]


@pytest.mark.usefixtures("misgraded")
def test_candidates_added_after_a_grading_block_a_verdict_until_the_next(cli, run):
    cli("grade", "run", "--extract", "number")
    run([*WORKED, "And 42"], [42, 41], "--extract", "text", "--resume")
    assert codes(cli("replay", "run", "--json"))["answers_out_of_date"] == "blocking"
    cli("grade", "run")
    assert "answers_out_of_date" not in codes(cli("replay", "run", "--json"))
    assert sum(labels()) == 5


@pytest.mark.usefixtures("misgraded")
def test_a_run_whose_task_file_is_gone_asks_for_it(cli):
    Path("tasks.jsonl").unlink()
    refused = cli("grade", "run", "--extract", "number")
    assert (refused.code, "--tasks" in refused.err) == (2, True)
    assert not Path("run/answers.jsonl").exists()


@pytest.mark.usefixtures("misgraded")
def test_answers_from_a_later_release_are_refused(cli):
    Path("run/answers.jsonl").write_text('{"format_version": 99}\n')
    assert "Upgrade" in cli("replay", "run").err


def test_a_run_of_the_first_release_is_graded(cli, request):
    shutil.copytree(request.config.rootpath / "tests/stored/v1/run", "run")
    lines = map(json.loads, Path("run/outputs.jsonl").read_text().splitlines())
    asked = {line["task_id"]: line["question"]["input"] for line in lines if "question" in line}
    rows = [{"id": task_id, "input": text, "reference": 1} for task_id, text in asked.items()]
    Path("tasks.json").write_text(json.dumps(rows))
    graded = cli("grade", "run", "--tasks", "tasks.json", "--extract", "(.)", "--json").json
    assert graded["labels"] == runoff.load("run").candidates["answer"].count() > 0
    assert {len(answer or "-") for answer in column("run", "candidates", "answer")} == {1}


def write_table(rows, name="table.csv"):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return name


@pytest.mark.parametrize("name", ["graded.csv", "graded.jsonl", "graded.parquet"])
def test_a_table_is_graded_into_one_that_replays_with_all_that_it_had(cli, name):
    shared = {"task_id": "q", "reference": r"\frac{1}{4}", "subject": "sums", "split": "test"}
    shared |= {"verifier": "prm", "verifier_input_tokens": 70, "verifier_output_tokens": 1}
    own = [
        {"output": f"So:\n{text}", "score_prm": i / 2, "output_tokens": 10 + i, "correct": False}
        for i, text in enumerate(QUARTERS)
    ]
    source = write_table(
        [shared | row | {"latency_ms": 5.5, "cost_usd": "0.0000125"} for row in own]
    )
    before = Path(source).read_bytes()

    graded = cli("grade", source, "--output", name, "--json").json

    old, new = runoff.load(source), runoff.load(name)
    assert new.candidates["answer"].to_list() == ["3", "0.25", "0.25", "0.25", "3"]
    assert (graded["correct"], graded["changed"], accuracy(cli, 5, name)) == (3, 3, 100)
    assert new.scores.equals(old.scores)
    assert new.calls.equals(old.calls)
    assert json.loads(new.tasks["metadata"][0])["subject"] == "sums"
    assert Path(source).read_bytes() == before


def test_bare_answers_are_graded_as_they_stand_and_the_old_labels_are_kept(cli):
    answers = [r"2\sqrt3", r"\sqrt{12}", "3"]
    write_table([{"task_id": 1, "answer": answer, "correct": answer == "3"} for answer in answers])
    write_table([{"id": 1, "input": "", "gold": r"\sqrt{12}"}], "tasks.csv")
    how = "--tasks", "tasks.csv", "--map", "reference=gold"
    cli("grade", "table.csv", *how, "--output", "graded.csv")
    rows = csv.DictReader(Path("graded.csv").read_text().splitlines())
    assert [
        (r["answer"], r["correct"], r["earlier_answer"], r["earlier_correct"]) for r in rows
    ] == [
        (r"2\sqrt3", "true", r"2\sqrt3", "false"),
        (r"2\sqrt3", "true", r"\sqrt{12}", "false"),
        ("3", "false", "3", "true"),
    ]


def test_a_candidate_without_an_answer_counts_against_the_share_that_is_correct(cli):
    write_table([{"task_id": 1, "output": text, "reference": 4} for text in ("4", "Pass")])
    assert "50.0% correct" in cli("grade", "table.csv", "--output", "graded.csv").out


def test_whole_replies_in_the_answer_column_are_extracted(cli):
    write_table([{"task_id": 1, "answer": f"I think it is {n}.", "reference": 4} for n in (4, 5)])
    cli("grade", "table.csv", "--output", "graded.csv")
    assert column("graded.csv", "candidates", "answer") == ["4", "5"]


@pytest.mark.parametrize(
    ("row", "output", "words"),
    [
        ({"output": "4"}, "graded.csv", "none of its tasks has a reference"),
        ({"correct": True, "reference": 4}, "graded.csv", "neither a column"),
        ({"output": "4", "reference": 4}, "graded.xlsx", "must end in"),
        ({"output": "4", "reference": 4}, "table.csv", "is an input"),
        ({"output": "4", "reference": 4}, None, "--output"),
        ({"output": "four", "reference": 4}, "graded.csv", "No answer was found"),
    ],
)
def test_a_table_that_cannot_be_graded_is_refused_with_the_cause(cli, row, output, words):
    write_table([{"task_id": 1} | row])
    refused = cli("grade", "table.csv", *(["--output", output] if output else []))
    assert (refused.code, words in refused.err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["table.csv"]


def test_a_real_inspect_log_is_graded_from_its_completions(cli, shared):
    (log,) = (shared / "data/traces/smollm2").glob("inspect-arithmetic*.eval")
    graded = cli("grade", log, "--output", "graded.csv", "--json").json
    assert (graded["extract"], graded["correct"]) == ("number", 73)  # Three more were cut off.
    old, new = (runoff.account(source).totals for source in (log, "graded.csv"))
    assert (new.call_count, new.input_tokens) == (old.call_count, old.input_tokens)


@pytest.mark.parametrize(
    "scorer", [lambda s: s.includes(), lambda s: s.match(location="any", numeric=True)]
)
def test_an_inspect_log_whose_answers_cannot_vote_says_how_to_get_some(
    cli, tmp_path, monkeypatch, scorer
):
    import inspect_ai.scorer

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    replies = [f"{'Well, ' * n}I say {9 if n < 2 else 7}" for n in range(8)]
    log = logged(tmp_path, task(scorer(inspect_ai.scorer)), model(replies))
    found = cli("replay", log, "--json").json["findings"]
    assert any("runoff grade" in f["message"] for f in found if f["severity"] == "blocking")

    graded = cli("grade", log, "--output", "graded.csv", "--json").json
    assert (graded["correct"], accuracy(cli, 8, "graded.csv")) == (2, 0)


def test_a_servers_tasks_are_matched_by_what_they_asked(cli, stub):
    stub.script = lambda body: Reply(f"It is {len(body['messages'])}.")
    system, sums = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "1 + 1?"}
    in_parts = {"role": "user", "content": [{"type": "text", "text": "3 -  2?"}]}
    with serving(stub, n=2, record="live", keep_outputs=True) as served:
        for messages in (
            [system, sums],
            [in_parts],
            [in_parts],
            [{"role": "user", "content": "Hi"}],
        ):
            served.chat(messages=messages)
    rows = [{"id": 1, "input": [system, sums], "reference": 2}]
    rows.append({"id": 2, "input": "3 - 2?", "reference": 1})
    Path("tasks.json").write_text(json.dumps(rows))

    graded = cli("grade", "live", "--tasks", "tasks.json", "--json")

    assert (graded.json["extract"], graded.json["correct"]) == ("number", 6)
    assert {"requests_without_task", "found_tasks"} <= set(codes(graded))
    assert column("live", "candidates", "task_id") == list("112222")
    totals = runoff.account("live").totals
    assert (totals.call_count, totals.calls_outside_tasks) == (8, 2)
    assert sorted(column("live", "candidates", "answer")) == list("111122")
