"""A server that kept its outputs has seen an eval's requests, whatever client sent them."""

import json
from collections import Counter
from pathlib import Path

import pytest

import runoff
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import serving

QUESTIONS = [f"What is {n} squared?" for n in range(2, 7)]


@pytest.fixture
def stub():
    with ModelStub() as running:
        running.script = lambda body: Reply("8" if "Rate" in str(body) else "It is 4.")
        yield running


def ask(served, text):
    return served.chat(messages=[{"role": "user", "content": text}])


def test_repeated_questions_are_one_task_each(cli, stub):
    with serving(stub, n=1, record="live", keep_outputs=True) as served:
        for question in QUESTIONS * 4:
            ask(served, question)

    recording = runoff.load("live")
    assert list(Counter(recording.candidates["task_id"]).values()) == [4] * 5
    assert recording.candidates["answer_key"].count() == recording.calls.height == 20
    assert "It is 4." in cli("show", "live", recording.tasks["task_id"][0]).out


def test_tasks_give_their_ids_splits_and_labels_and_a_judge_its_scores(cli, stub):
    with serving(stub, n=1, record="live", keep_outputs=True) as served:
        for question in QUESTIONS * 2:
            ask(served, f"Think. {question}")
            ask(served, f"Rate this. {question} It is 4.")
    rows = [
        {"id": f"q{n}", "input": question, "reference": n * n, "split": "test"}
        for n, question in enumerate(QUESTIONS, 2)
    ]
    Path("tasks.json").write_text(json.dumps(rows))

    graded = cli("grade", "live", "--tasks", "tasks.json")

    assert "20 requests: 5 tasks x 2 candidates, each with one verification." in graded.out
    recording = runoff.load("live")
    assert recording.tasks.select("task_id", "split").rows() == [(r["id"], "test") for r in rows]
    assert recording.labels.filter("correct")["task_id"].to_list() == ["q2", "q2"]
    assert recording.scores["score"].to_list() == [8] * 10


def test_requests_that_a_policy_answered_stay_as_they_ran(cli, stub):
    with serving(stub, policy="vote:n=2", record="live", keep_outputs=True) as served:
        for _ in range(3):
            ask(served, QUESTIONS[0])
    Path("tasks.csv").write_text(f"id,input,reference\nq,{QUESTIONS[0]},4\n")

    graded = cli("grade", "live", "--tasks", "tasks.csv", "--json").json

    assert "repeated_requests" in [finding["code"] for finding in graded["findings"]]
    assert runoff.load("live").tasks["policy"].count() == 3
