"""Other tools' traces that hold their messages are graded and replayed with no mapping."""

import json
from collections import Counter
from pathlib import Path

import pytest

import runoff
from tests.environments import environment_with
from tests.traffic.checks import assert_is_the_bill, assert_replays_as_the_log
from tests.traffic.server import Entry, write_inputs
from tests.traffic.traced import LIBRARIES, PACKAGES, trace

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    return tmp_path


def assert_is_graded_and_replayed(cli, traces, log):
    graded = cli("grade", traces, "--tasks", "tasks.csv", "--output", "graded.csv")

    assert "24 requests: 3 tasks x 4 candidates, each with one verification." in graded.out
    for source in (traces, "graded.csv"):
        assert_is_the_bill(source, log, prices="prices.json")
    assert_replays_as_the_log("graded.csv", log, judged=True, prices="prices.json")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_saved_trace(cli, folder, library):
    log = [Entry(**entry) for entry in json.loads((SAMPLES / "log.json").read_text())]

    assert_is_graded_and_replayed(cli, SAMPLES / f"{library}.jsonl.gz", log)


@pytest.mark.integration
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_trace_of_todays_release(cli, folder, library):
    python, _ = environment_with("tracers", PACKAGES)

    assert_is_graded_and_replayed(cli, *trace(python, library, folder))


def test_without_tasks_they_are_found_from_the_requests_alone(cli, folder):
    traces = SAMPLES / "openinference.jsonl.gz"
    recording = runoff.load(traces)

    assert Counter(recording.candidates["launch"]) == dict.fromkeys(range(4), 3)
    assert recording.scores["score"].count() == 12
    assert "The answer is" in cli("show", traces, recording.tasks["task_id"][0]).out
    assert cli("grade", traces, "--output", "answers.csv", "--json").json["extract"] == "number"
    assert runoff.load("answers.csv").candidates["answer"].count() == 12


def test_a_mapping_comes_first(folder):
    names = {"task_id": "llm.model_name", "candidate_id": "llm.token_count.completion"}
    recording = runoff.load(SAMPLES / "openinference.jsonl.gz", map=names)

    assert set(recording.tasks["task_id"].str.split("@").list.first()) == {"small", "judge"}


@pytest.mark.parametrize(
    ("source", "cause"),
    [(SAMPLES / "logfire.jsonl.gz", "They went to judge, small"), ("pool.csv", "Leave out")],
)
def test_a_verifier_that_cannot_be_meant_is_refused(cli, folder, source, cause):
    Path("pool.csv").write_text("task_id,output,reference\nq0,4,4\n")

    refused = cli("grade", source, "--verifier-model", "jugde", "--output", "graded.csv")

    assert refused.code == 2
    assert cause in refused.err
