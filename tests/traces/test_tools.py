import json
import re
import shlex

import pytest

import runoff
from runoff import InputError
from runoff_traces.sources import read_content
from tests.traces import tool_runs
from tests.traces.samples import POOL, document, lines
from tests.traces.tool_samples import (
    TOOL_SAMPLES,
    anthropic_line,
    lm_eval_row,
    openai_line,
    solution,
    written,
)

UNLABELLED = ("search-and-learn", "OpenAI", "Anthropic", "lm-evaluation-harness")


def saved(folder, content, name="file.jsonl"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return folder / name


def figures(source, **options):
    """Each row of a replay, by its rule and n."""
    rows = runoff.replay(source, **options).to_dict()["rows"]
    return {(row["policy"], row["n"]): row for row in rows}


def graded_as_advised(cli, source):
    replayed = cli("replay", source)
    (advice,) = re.findall(r"`runoff (grade [^`]+)`", replayed.out + replayed.err)
    command = shlex.split(advice)
    assert cli(*command).code == 0
    return command[-1]


@pytest.mark.parametrize("name", TOOL_SAMPLES)
def test_a_tools_files_are_read_with_no_options(tmp_path, name):
    recording = runoff.load(written(tmp_path, name))
    assert recording.origin.kind == name
    assert recording.candidates.select("task", "launch").rows() == [(0, 0), (0, 1), (1, 0), (1, 1)]
    texts = recording.candidates.join(
        read_content(recording).candidates, ["task_id", "candidate_id"], maintain_order="left"
    )
    assert texts["output"].to_list() == [solution(row[2]) for row in POOL]
    if name.startswith(UNLABELLED):
        assert recording.labels is None
    else:
        assert recording.labels.sort("task_id", "candidate_id")["correct"].to_list() == [0, 1, 0, 1]


def test_a_gold_answer_is_the_reference_and_never_votes(tmp_path):
    recording = runoff.load(written(tmp_path, "search-and-learn completions"))
    assert recording.candidates["answer_key"].count() == 0
    assert read_content(recording).tasks["reference"].to_list() == ["8", "7"]
    assert json.loads(recording.tasks["metadata"][0]) == {"level": "2"}


@pytest.mark.parametrize("name", ["search-and-learn completions", "lm-evaluation-harness samples"])
def test_replay_without_labels_gives_a_command_that_makes_them(tmp_path, cli, name):
    graded = graded_as_advised(cli, written(tmp_path, name))
    assert figures(tmp_path / graded, n=2)["first", 2]["pass_at_n_pct"] >= 50


def test_map_overrides_a_tools_own_columns(tmp_path):
    source = written(tmp_path, "search-and-learn completions")
    recording = runoff.load(source, map={"task_id": "problem"})
    assert recording.tasks["task_id"].to_list() == ["Solve q1.", "Solve q2."]
    with pytest.raises(InputError, match=r"has nothing at rm\.score, which `map` names"):
        runoff.load(source, map={"score": "rm.score"})


def test_evalplus_can_be_labelled_by_its_base_tests_alone(tmp_path):
    source = written(tmp_path, "EvalPlus results")
    assert runoff.load(source, map={"correct": "base_status"}).labels["correct"].all()


def test_older_evalplus_results_are_read(tmp_path):
    task = {"nfiles": 2, "base": [["success", []]] * 2, "plus": [["failed", []], ["success", []]]}
    path = saved(tmp_path, document({"date": "", "hash": "", "eval": {"H/0": task}}), "e.json")
    assert runoff.load(path).labels["correct"].to_list() == [False, True]


def test_a_table_beside_a_tools_results_is_not_passed_over(tmp_path):
    folder = written(tmp_path, "human-eval results")
    saved(folder, lines([{"task_id": "other", "correct": True}]))
    assert "other" in runoff.load(folder).tasks["task_id"]


def test_seeds_are_in_numeric_order_and_must_hold_the_same_questions(tmp_path):
    def seed(number, *problems):
        row = {"predicted_answer": str(number), "expected_answer": "1"}
        saved(tmp_path, lines(row | {"problem": p} for p in problems), f"output-rs{number}.jsonl")

    seed(10, "a", "b")
    seed(2, "a", "b")
    assert runoff.load(tmp_path).candidates["answer"].to_list() == ["2", "10", "2", "10"]
    seed(10, "a")
    with pytest.raises(InputError, match=r"rs10\.jsonl: has 1 row, and output-rs2\.jsonl has 2"):
        runoff.load(tmp_path)
    seed(10, "b", "a")
    with pytest.raises(InputError, match=r"rs10\.jsonl line 1: is not the question in that row"):
        runoff.load(tmp_path)


def test_benchmarks_that_number_their_questions_alike_are_kept_apart(tmp_path):
    for benchmark in ("aime24", "gpqa"):
        row = {"predicted_answer": "1", "symbolic_correct": True, "generation": benchmark}
        saved(tmp_path, lines([row]), f"eval-results/{benchmark}/output-rs0.jsonl")
    recording = runoff.load(tmp_path)
    assert read_content(recording).candidates.select("task_id", "output").rows() == [
        ("aime24/0", "aime24"),
        ("gpqa/0", "gpqa"),
    ]
    assert {row["by"] for row in runoff.replay(recording, by="benchmark").to_dict()["rows"]} >= {
        "aime24",
        "gpqa",
    }


def test_filters_are_not_candidates_and_their_metrics_are_not_labels(tmp_path, cli):
    replies = {0: ["It is 8.", "It is 8.", "It is 8.", "It is 3."], 1: ["8", "2", "2", "5"]}
    rows = [
        lm_eval_row(doc_id, texts, "8", name, float(name == "first" or doc_id == 0), "So #### 8")
        for name in ("first", "maj@4")
        for doc_id, texts in replies.items()
    ]
    graded = graded_as_advised(cli, saved(tmp_path, lines(rows)))
    assert figures(tmp_path / graded, pools="all", n=1)["first", 1]["pass_at_n_pct"] == 50


def test_a_filter_that_keeps_every_sample_gives_their_answers(tmp_path):
    row = lm_eval_row(0, ["It is 8.", "No idea."], ["8", "[invalid]"], "all", 1.0)
    recording = runoff.load(saved(tmp_path, lines([row])))
    assert (recording.candidates["answer"].to_list(), recording.labels) == (["8", None], None)


def test_a_multiple_choice_question_is_one_candidate(tmp_path):
    scored = [[["-1.2", "False"]], [["-0.3", "True"]]]
    row = {"doc_id": 0, "resps": scored, "filtered_resps": [s[0] for s in scored], "acc": 1.0}
    assert runoff.load(saved(tmp_path, lines([row]))).labels["correct"].to_list() == [True]


@pytest.mark.parametrize(
    ("custom_ids", "tasks"),
    [
        (["request-1", "request-2", "request-10"], ["request-1", "request-2", "request-10"]),
        (["algebra-0", "algebra-1", "logic-0"], ["algebra-0", "algebra-1", "logic-0"]),
        (["math500-0", "math500-1"], ["math500-0", "math500-1"]),
        (["q10-0", "q2-1", "q2-0", "q10-1"], ["q2", "q10"]),
        (["cat_sample_1", "cat_sample_2", "dog_sample_1"], ["cat", "dog"]),
    ],
)
def test_batch_ids_are_samples_only_where_they_plainly_are(tmp_path, custom_ids, tasks):
    path = saved(tmp_path, lines(openai_line(custom_id, "4") for custom_id in custom_ids))
    assert runoff.load(path).tasks["task_id"].to_list() == tasks
    assert runoff.load(path, map={"task_id": "custom_id"}).tasks.height == len(custom_ids)


def test_batch_ids_that_may_be_samples_are_grouped_on_request(tmp_path):
    path = saved(tmp_path, lines(openai_line(name, "4") for name in ("cat-0", "cat-1", "dog-0")))
    [finding] = runoff.load(path).origin.findings
    assert "custom_id_stem" in finding.fix
    grouped = runoff.load(path, map={"task_id": "custom_id_stem"})
    assert grouped.candidates["task_id"].to_list() == ["cat", "cat", "dog"]


def test_an_openai_batch_is_billed_once_for_each_reply_at_the_batch_rate(tmp_path):
    expired = {"custom_id": "b", "response": None, "error": {"code": "batch_expired"}}
    saved(tmp_path, lines([openai_line("a", "4", "5", "4", tokens=1_000_000)]), "output.jsonl")
    saved(tmp_path, lines([expired]), "errors.jsonl")
    recording = runoff.load(tmp_path)
    assert recording.candidates["outcome"].to_list() == ["success"] * 3 + ["failed"]
    totals = runoff.account(recording).to_dict()["totals"]
    assert (totals["input_tokens"], totals["rejected_calls"]) == (1_000_000, 1)
    assert totals["estimated_cost_usd"] == "1.2501"  # Half of $2.50 in and $10 out, a million.


def test_replies_of_the_responses_api_are_read(tmp_path):
    message = {"type": "message", "content": [{"type": "output_text", "text": "It is"}]}
    body = {
        "status": "incomplete",
        "incomplete_details": {"reason": "max_output_tokens"},
        "output": [{"type": "reasoning", "summary": []}, message],
        "usage": {"input_tokens": 9, "output_tokens": 7},
    }
    line = {"custom_id": "a", "response": {"status_code": 200, "body": body}}
    recording = runoff.load(saved(tmp_path, lines([line])))
    assert recording.calls.select("input_tokens", "output_tokens").row(0) == (9, 7)
    assert recording.candidates["finish_reason"].to_list() == ["length"]
    assert read_content(recording).candidates["output"].to_list() == ["It is"]


def test_anthropics_input_count_leaves_out_cached_tokens_and_its_failures_are_free(tmp_path):
    cached = anthropic_line("a", "4", cache_read_input_tokens=900, cache_creation_input_tokens=50)
    path = saved(tmp_path, lines([cached, {"result": {"type": "expired"}, "custom_id": "b"}]))
    calls = runoff.load(path).calls
    assert calls.select("input_tokens", "rejected").rows() == [(1050, None), (0, True)]


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (document({"spans": [{"span_id": "a", "trace_id": "b"}]}), "a dump of spans"),
        (document({"n_total_trials": 2, "stats": {}}, 2), "summary of a Harbor job"),
        (document({"name": "c", "context": {"span_id": "0x1"}}, 4) * 2, "a dump of spans"),
        (lines([{"traceId": "b", "spanId": "a", "name": "chat"}] * 2), "a dump of spans"),
        (document([{"traceId": "b", "id": "a", "localEndpoint": {}}]), "a dump of spans"),
        (document({"results": {"gsm8k": {}}, "configs": {}}, 2), "log_samples"),
        (lines([{"custom_id": "a", "method": "POST", "body": {}}]), "requests of an OpenAI batch"),
        (lines([{"custom_id": "a", "params": {}}]), "requests of an Anthropic batch"),
        (document({"eval_set_id": "a", "tasks": []}, 2), "index of an Inspect eval set"),
        (lines([{"id": "q1", "input": "2 + 2?"}]), "a task file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "a Git LFS pointer"),
        (b"SQLite format 3\0\x10\xff", "an SQLite database"),
        (b"<!DOCTYPE html>\n<html>", "a web page"),
    ],
)
def test_a_file_that_is_no_source_is_refused_as_what_it_is(tmp_path, content, what):
    with pytest.raises(InputError, match=f"file.json: is .*{what}"):
        runoff.load(saved(tmp_path, content, "file.json"))


def test_nemo_skills_gives_its_published_figures(shared):
    rows = figures(shared / "data/tools/nemo-skills", pools="all", n=[1, 3])
    rules = [("first", 1), ("vote", 3), ("proxy", 3), ("weighted_vote", 3)]
    assert [round(rows[rule]["correct_per_task_pct"], 2) for rule in rules] == [
        71.43,
        76.19,
        57.14,
        71.43,
    ]
    assert round(rows["vote", 3]["pass_at_n_pct"], 2) == 85.71


def test_human_eval_gives_its_published_figures(shared):
    rows = figures(shared / "data/tools/human-eval-results.jsonl", pools="all", n=[1, 3])
    assert [round(rows["first", n]["pass_at_n_pct"], 2) for n in (1, 3)] == [21.68, 38.04]


@pytest.mark.integration
def test_search_and_learn_gives_the_counts_of_its_own_picks(shared, cli, tmp_path):
    graded = graded_as_advised(cli, shared / "data/tools/search-and-learn.jsonl")
    rows = figures(tmp_path / graded, n=4)
    assert [
        rows[rule, 4]["correct_per_task_pct"] for rule in ("vote", "weighted_vote", "proxy")
    ] == [70, 80, 70]


def files_of(tool, run):
    """The kept files, and in the integration tests those of a new run."""
    return pytest.mark.parametrize(
        "files",
        [
            pytest.param(lambda _: tool_runs.FIXTURES / tool, id="kept"),
            pytest.param(run, id="new", marks=pytest.mark.integration),
        ],
    )


@files_of("lm-eval", tool_runs.run_lm_eval)
def test_an_lm_eval_run_replays_to_the_figures_that_it_printed(files, tmp_path, cli):
    folder = files(tmp_path)
    table = [line.split("|") for line in (folder / "printed.txt").read_text().splitlines()[2:]]
    printed = {cells[3].strip(): 100 * float(cells[7]) for cells in table if len(cells) > 7}
    assert printed["maj@4"] != printed["score-first"]

    [repeated] = folder.glob("small/samples_sums_2*")
    rows = figures(tmp_path / graded_as_advised(cli, repeated), n=[1, 4])
    assert rows["first", 1]["correct_per_task_pct"] == printed["score-first"]
    assert rows["vote", 4]["correct_per_task_pct"] == printed["maj@4"]

    [once] = folder.glob("small/samples_sums_once_*")
    assert figures(once)["first", 1]["correct_per_task_pct"] == printed["extracted"]
    assert (
        figures(once, map={"correct": "whole"})["first", 1]["correct_per_task_pct"]
        == printed["whole"]
    )

    both = runoff.load(folder)
    assert (both.tasks.height, both.candidates.height) == (10, 25)
    assert set(both.calls["model"]) == {"small"}
    with pytest.raises(InputError, match=r"has no answers.*runoff grade \S*samples_sums_2"):
        runoff.replay(both)  # Its ungraded samples must not count as wrong ones.


@files_of("promptfoo", tool_runs.run_promptfoo)
def test_a_promptfoo_run_replays_to_the_figures_that_it_printed(files, tmp_path):
    folder = files(tmp_path)
    printed = (folder / "printed.txt").read_text()
    for name in ("results.json", "results.jsonl"):
        recording = runoff.load(folder / name)
        assert (recording.tasks.height, recording.candidates.height) == (3, 24)
        rows = runoff.replay(recording, policy="first", pools="all", n=1).to_dict()["rows"]
        assert [row["arms"] for row in rows] == [["openai:chat:small"], ["openai:chat:large"]]
        pass_rate = sum(row["pass_at_n_pct"] for row in rows) / 2
        assert f"{recording.labels['correct'].sum()} passed ({pass_rate:.2f}%)" in printed
        totals = runoff.account(recording).to_dict()["totals"]
        assert f"Total Tokens: {totals['input_tokens'] + totals['output_tokens']}" in printed


def test_filters_without_names_do_not_overwrite_the_first(tmp_path):
    rows = [
        {"doc_id": n, "resps": [["It is 8."]], "filtered_resps": [kept], "exact_match": right}
        for kept, right in (("[invalid]", 0.0), ("8", 1.0))
        for n in range(3)
    ]
    path = saved(tmp_path, lines(rows))
    first = runoff.load(path)
    assert first.labels["correct"].to_list() == [False] * 3
    assert first.candidates["answer"].to_list() == [None] * 3
    [finding] = first.origin.findings
    assert "filter-2" in finding.fix
    second = runoff.load(path, map={"correct": "filter-2"})
    assert second.labels["correct"].to_list() == [True] * 3
    assert second.candidates["answer"].to_list() == ["8"] * 3


def nemo_code_row(**more):
    return {"task_id": "HumanEval/0", "question": "Add.", "generation": "return 1"} | more


def test_nemo_skills_code_is_right_if_it_passed_both_sets_of_tests(tmp_path):
    for seed, (base, plus) in enumerate([(True, True), (True, False), (False, False)]):
        row = nemo_code_row(is_correct=base, **{"is_correct-plus": plus})
        saved(tmp_path, lines([row]), f"output-rs{seed}.jsonl")
    saved(tmp_path, document({"eval": {}, "hash": ""}), "output-rs0_eval_results-saved.json")
    recording = runoff.load(tmp_path)
    assert recording.labels["correct"].to_list() == [True, False, False]
    assert "is_correct" in recording.origin.findings[0].fix
    by_base = runoff.load(tmp_path, map={"correct": "is_correct"})
    assert by_base.labels["correct"].to_list() == [True, True, False]


def test_nemo_skills_graded_lists_are_labels_and_a_count_of_minus_one_is_unknown(tmp_path):
    for seed, tokens in enumerate([-1, 30]):
        row = nemo_code_row(graded_list=[seed == 1], num_generated_tokens=tokens)
        saved(tmp_path, lines([row]), f"output-rs{seed}.jsonl")
    recording = runoff.load(tmp_path)
    assert recording.labels["correct"].to_list() == [False, True]
    assert recording.calls["output_tokens"].to_list() == [None, 30]


@pytest.mark.parametrize(
    ("replies", "outputs", "answers"),
    [
        ({"resps": ["It is B."], "filtered_resps": "B"}, ["It is B."], ["B"]),
        ({"resps": ["It is B."], "filtered_resps": ["B"]}, ["It is B."], ["B"]),
        ({"filtered_resps": "B"}, ["B"], ["B"]),
        ({"filtered_resps": ["B"]}, ["B"], ["B"]),
        ({"resps": ["B.", "C."], "filtered_resps": "B"}, ["B.", "C."], [None, None]),
        ({"filtered_resps": ["-1.25", "False"]}, [None], [None]),
        ({"filtered_resps": [["-1.2", "False"], ["-0.1", "True"]]}, [None], [None]),
    ],
)
def test_lmms_eval_rows_have_a_candidate_for_each_reply(tmp_path, replies, outputs, answers):
    row = {"doc_id": 0, "target": "B", "input": "Which?", "exact_match": 1.0} | replies
    saved(tmp_path, lines([row]), "20270101_120000_samples_ai2d.jsonl")
    saved(tmp_path, document({"results": {}, "model_name": "m"}), "20270101_120000_results.json")
    recording = runoff.load(tmp_path)
    assert recording.candidates["answer"].to_list() == answers
    assert read_content(recording).candidates["output"].to_list() == outputs
    assert set(recording.calls["model"]) == {"m"}
    assert (recording.labels is not None) is (len(outputs) == 1)


@pytest.mark.parametrize("name", ["LiveCodeBench results", "NeMo-Skills outputs"])
def test_a_folder_for_each_model_gives_an_arm_for_each(tmp_path, name):
    for model in ("large", "small"):
        written(tmp_path, name).rename(tmp_path / model)
    for source in (tmp_path, [tmp_path / "large", tmp_path / "small"]):
        rows = runoff.replay(source, policy="first", n=1).to_dict()["rows"]
        assert [row["arms"] for row in rows] == [["large"], ["small"]]
    assert runoff.load(tmp_path / "small").candidates["arm"].count() == 0


def test_evalplus_base_tests_can_pick_among_solutions(tmp_path):
    solutions = [
        {"base_status": base, "plus_status": plus}
        for base, plus in [("fail", "pass"), ("pass", "pass"), ("timeout", "fail")]
    ]
    path = saved(tmp_path, document({"hash": "", "eval": {"H/0": solutions}}), "e.json")
    recording = runoff.load(path, map={"score": "base_status"})
    assert recording.scores["score"].to_list() == [0, 1, 0]
    assert figures(recording, n=3)["proxy", 3]["correct_per_task_pct"] == 100


def test_a_metric_with_partial_credit_is_a_graded_label_on_request(tmp_path):
    rows = [
        lm_eval_row(n, ["text"], "text", "none", 0.0) | {"metrics": ["exact_match", "f1"], "f1": f1}
        for n, f1 in enumerate([0.25, 1.0])
    ]
    path = saved(tmp_path, lines(rows))
    assert runoff.load(path, map={"quality": "f1"}).labels["quality"].to_list() == [0.25, 1]
    assert runoff.load(path).labels["quality"].to_list() == [0, 0]


def test_promptfoos_weighted_scores_are_graded_labels_on_request(tmp_path):
    path = written(tmp_path, "promptfoo results")
    path.write_text(path.read_text().replace('"score": 0,', '"score": 0.5,'))
    assert runoff.load(path).labels["quality"].to_list() == [0, 1, 0, 1]
    assert runoff.load(path, quality_scale="0..1").labels["quality"].to_list() == [0.5, 1, 0.5, 1]


def test_a_question_without_a_verdict_leaves_the_others_their_labels(tmp_path):
    rows = [lm_eval_row(n, ["8"], "8", "none", right) for n, right in enumerate([1.0, None, 0.0])]
    assert runoff.load(saved(tmp_path, lines(rows))).labels["correct"].to_list() == [True, False]
