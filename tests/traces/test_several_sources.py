import json
import random
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import runoff
from runoff import InputError
from runoff_traces.sources import read_content

RECORDING = Path(__file__).parents[2] / "examples/arithmetic/recording"
HEADER = "task_id,candidate_id,model,output,answer,correct\n"


def table(folder, name, model, tasks=("q1", "q2"), header=HEADER):
    right = model == "large"
    rows = [f"{t},{n},{model},{model} on {t},{int(right)},{right}\n" for t in tasks for n in (0, 1)]
    (folder / name).write_text(header + "".join(rows))
    return folder / name


def accuracy_by_arm(source):
    rows = runoff.replay(source, policy="vote", n=2).to_dict()["rows"]
    return {row["arms"][0]: row["correct_per_task_pct"] for row in rows}


def test_sources_with_the_same_tasks_and_other_models_are_arms(tmp_path):
    files = [table(tmp_path, "a.csv", "small"), table(tmp_path, "b.csv", "large", ("q2", "q1"))]
    recording = runoff.load(files)
    assert recording.tasks["task_id"].to_list() == ["q1", "q2"]
    assert accuracy_by_arm(recording) == {"small": 0, "large": 100}
    texts = recording.candidates.join(
        read_content(recording).candidates, ["task_id", "candidate_id"]
    )
    assert texts.height == 8
    assert (
        texts.select(pl.col("output") == pl.format("{} on {}", "arm", "task_id")).to_series().all()
    )


def test_models_in_one_table_are_arms_even_if_each_numbers_its_own_candidates(tmp_path):
    files = [table(tmp_path, "a.csv", "small"), table(tmp_path, "b.csv", "large")]
    (tmp_path / "both.csv").write_text("".join(file.read_text() for file in files))
    assert accuracy_by_arm(tmp_path / "both.csv") == {"small": 0, "large": 100}


def test_a_table_in_which_no_task_has_two_models_has_no_arms(tmp_path):
    (tmp_path / "t.csv").write_text("task_id,model\nq1,a\nq1,\nq2,b\n")
    assert runoff.load(tmp_path / "t.csv").candidates["arm"].count() == 0


def test_two_runs_of_one_model_are_kept_apart_with_their_own_texts(tmp_path):
    files = [table(tmp_path, name, "small") for name in ("a.csv", "b.csv")]
    recording = runoff.load(files)
    assert read_content(recording, ["q2@2"]).candidates["task_id"].to_list() == ["q2@2"] * 2
    with pytest.raises(InputError, match="2 runs of the same tasks"):
        runoff.replay(recording)


def test_arms_must_agree_on_each_tasks_split(tmp_path):
    for model, split in (("a", "test"), ("b", "calibration")):
        (tmp_path / f"{model}.csv").write_text(f"task_id,model,split\nq1,{model},{split}\n")
    with pytest.raises(InputError, match="task q1 is in one split in one source"):
        runoff.load(tmp_path)


@pytest.mark.parametrize("ending", ["csv", "ndjson", "json", "parquet"])
def test_many_small_tables_read_as_their_rows_in_one(tmp_path, ending):
    chance = random.Random(ending)
    texts = ["7", "a, b", 'say "8"', "two\nlines", None]
    rows = [{"task_id": f"q{n // 3}", "answer": chance.choice(texts)} for n in range(60)]
    whole = pl.DataFrame(rows).with_columns(output="answer", correct=pl.col("answer") == "7")
    (tmp_path / "many").mkdir()
    for number, part in enumerate(whole.iter_slices(6)):
        getattr(part, f"write_{ending}")(tmp_path / f"many/{number}.{ending}")
    getattr(whole, f"write_{ending}")(tmp_path / f"one.{ending}")
    many, one = runoff.load(tmp_path / "many"), runoff.load(tmp_path / f"one.{ending}")
    assert len(many.origin.parts) == 1  # They were parsed together.
    for name in ("tasks", "candidates", "calls", "labels"):
        assert_frame_equal(getattr(many, name), getattr(one, name))
    assert_frame_equal(read_content(many).candidates, read_content(one).candidates)


def test_a_fault_among_many_tables_is_named_by_its_own_file_and_line(tmp_path):
    for number in range(5):
        (tmp_path / f"{number}.csv").write_text(f"task_id,score\nq{number},1\nq{number},{number}\n")
    (tmp_path / "3.csv").write_text("task_id,score\nq3,1\nq3,high\n")
    with pytest.raises(InputError, match=r"3\.csv line 3: score is 'high'"):
        runoff.load(tmp_path)


def test_since_keeps_the_tasks_that_began_since_then():
    whole = runoff.load(RECORDING)
    starts = whole.tasks["start_unix_ns"].sort()
    moment = datetime.fromtimestamp((starts[39] + starts[40]) / 2e9, UTC)
    for since in (moment, moment.isoformat()):
        for source in (RECORDING, whole):
            recent = runoff.load(source, since=since)
            assert (recent.tasks.height, recent.candidates.height) == (20, 80)
            assert set(recent.labels["task_id"]) <= set(recent.tasks["task_id"])
    assert runoff.load(whole, since="36500d").tasks.height == 60
    with pytest.raises(InputError, match="has no task that began since"):
        runoff.load(whole, since=moment + timedelta(days=1))


@pytest.mark.parametrize(
    ("since", "message"),
    [
        ("24h", "does not say when its tasks began"),
        ("24", "`since` is '24'"),
        (24, "`since` is 24"),
    ],
)
def test_since_needs_dates_and_a_unit(tmp_path, since, message):
    with pytest.raises(InputError, match=message):
        runoff.load(table(tmp_path, "a.csv", "small"), since=since)


def test_recorded_runs_are_arms_whose_answers_agree_but_a_table_beside_them_is_flagged(tmp_path):
    for model in ("a", "b"):
        with runoff.record(tmp_path / model), runoff.task("q1"):
            with runoff.generation(0, model=model) as call:
                call.usage(input_tokens=1, output_tokens=1)
                call.answer("1")
            runoff.label(0, True)
    recording = runoff.load(tmp_path)
    assert recording.labels["candidate_id"].to_list() == ["a/0", "b/0"]
    assert recording.candidates["answer_key"].n_unique() == 1
    assert [finding.code for finding in recording.origin.findings] == ["sources_as_arms"]
    table(tmp_path, "large.csv", "large")
    assert runoff.load(tmp_path).origin.findings[-1].code == "arms_answered_differently"


def test_a_file_for_each_task_and_model_is_read_as_one_table_for_each_model(tmp_path):
    for task in ("q1", "q2", "q3"):
        for model in ("small", "large"):
            table(tmp_path, f"{task}-{model}.csv", model, [task])
    recording = runoff.load(tmp_path)
    assert [len(part.files) for part in recording.origin.parts] == [3, 3]
    assert accuracy_by_arm(recording) == {"small": 0, "large": 100}
    assert read_content(recording, ["q2"]).candidates["output"].n_unique() == 2


def test_a_table_named_results_is_read_with_its_folder_but_a_summary_is_not(tmp_path, cli):
    table(tmp_path, "a.csv", "small")
    table(tmp_path, "large.results.csv", "large")
    for command, name in (("replay", "results.csv"), ("account", "cost.results.csv")):
        cli(command, tmp_path / "a.csv", "--output", tmp_path / name)
        assert (tmp_path / name).exists()
    assert cli("replay", tmp_path / "a.csv", "--output", tmp_path / "results.json").code == 0
    assert accuracy_by_arm(tmp_path) == {"small": 0, "large": 100}


TRIAL_MAP = {"task_id": "task", "candidate_id": "trial", "correct": "result.passed", "arm": "agent"}


def write_trials(folder, name):
    """The agent `large` passes. One trial of `small` crashed, and has no result."""
    for task, agent, number in product(("q1", "q2"), ("small", "large"), range(3)):
        (home := folder / f"{task}-{agent}-{number}").mkdir()
        trial = {"result": {"passed": agent == "large"}, "task": task, "agent": agent}
        if home.name == "q1-small-0":
            del trial["result"]
        (home / name).write_text(json.dumps(trial | {"trial": home.name}, indent=2))
        (home / "config.json").write_text(json.dumps({"task": task, "timeout": 60}))


@pytest.mark.parametrize("name", ["trial.json", "results.json"])
def test_a_file_for_each_trial_makes_one_pool_for_each_agent(tmp_path, name):
    write_trials(tmp_path, name)
    recording = runoff.load(tmp_path, map=TRIAL_MAP)
    assert recording.candidates.group_by("task_id", "arm").len()["len"].to_list() == [3] * 4
    assert (recording.labels.height, recording.labels["correct"].sum()) == (11, 6)
    assert recording.origin.not_replayable is None
    assert read_content(recording).candidates.height == 12


@pytest.mark.parametrize("name", ["trial.json", "results.json"])
def test_a_damaged_trial_is_named_and_not_passed_over(tmp_path, name):
    write_trials(tmp_path, name)
    (tmp_path / "q2-large-1" / name).write_text('{"task": "q2", "tri')
    with pytest.raises(InputError, match=f"q2-large-1/{name}"):
        runoff.load(tmp_path, map=TRIAL_MAP)


def test_a_file_for_each_seed_is_one_pool_if_its_candidates_have_their_own_ids(tmp_path):
    for seed in range(3):
        rows = f"task_id,candidate_id,answer\nq1,s{seed},4\nq2,s{seed},5\n"
        (tmp_path / f"{seed}.csv").write_text(rows)
    assert runoff.load(tmp_path).candidates["candidate_id"].to_list() == ["s0", "s1", "s2"] * 2
