import json
import random
from pathlib import Path

import pytest

import runoff
from runoff_harness.calling.candidates import Candidate, Progress
from runoff_harness.grading.early_checks import EarlyChecks
from runoff_replay.data.candidates import Candidates
from runoff_traces.format.vocabulary import FinishReason


def pool(change=None, tasks=30, n=6, seed=0):
    """Rows of a sound table, each passed through `change(row, task, candidate)`."""
    rng, rows = random.Random(seed), []
    for task in range(tasks):
        for candidate in range(n):
            answer = rng.choice("7789")
            row = {"task_id": f"q{task}", "answer": answer, "correct": answer == "7"}
            row |= {"output_tokens": rng.randrange(50, 500), "finish_reason": "stop"}
            rows.append(row | (change(row, task, candidate) if change else {}))
    return rows


def saved(tmp_path, rows):
    path = Path(tmp_path, "pool.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def source_findings(recording, scores=None):
    return Candidates(recording, None).suspicions(scores)


def severities(findings):
    return {finding.code: str(finding.severity) for finding in findings}


CUT = {"finish_reason": "length", "answer": None, "correct": None}
FAULTS = {
    "sound": (None, {}),
    "easy": (lambda row, t, c: {"answer": "7", "correct": True}, {}),
    "good score": (lambda row, t, c: {"score": row["correct"] + c / 10}, {}),
    "whole replies": (lambda row, t, c: {"answer": f"So {c}"}, {"answers_never_agree": "blocking"}),
    "scored code": (
        lambda row, t, c: {"answer": f"x = {c}", "score": c},
        {"answers_never_agree": "warning"},
    ),
    "gold": (lambda row, t, c: {"answer": str(t)}, {"gold_answers": "blocking"}),
    "flaky grader": (
        lambda row, t, c: {"answer": "x", "correct": bool(c)} if t == 0 else {},
        {"answer_labelled_both_ways": "warning"},
    ),
    "leak": (lambda row, t, c: {"score": int(row["correct"])}, {"score_is_label": "blocking"}),
    "scaled leak": (
        lambda row, t, c: {"score": 10 if row["correct"] else -1},
        {"score_is_label": "blocking"},
    ),
    "all wrong": (lambda row, t, c: {"correct": False}, {"nothing_right": "blocking"}),
    "greedy": (
        lambda row, t, c: (
            {"answer": str(t), "correct": t < 9, "output_tokens": 200 + t} if t else {}
        ),
        {"identical_samples": "blocking"},
    ),
    "one cut": (lambda row, t, c: CUT if t + c == 0 else {}, {"cut_off": "warning"}),
    "mostly cut": (lambda row, t, c: CUT if t > 9 else {}, {"cut_off": "blocking"}),
    "some blank": (
        lambda row, t, c: {} if c else {"answer": None, "correct": None},
        {"no_answer_found": "warning"},
    ),
}


def early_findings(rows):
    checks = EarlyChecks({"extract": "number"})
    for task_id in dict.fromkeys(row["task_id"] for row in rows):
        own = {str(i): row for i, row in enumerate(rows) if row["task_id"] == task_id}
        candidates = [
            Candidate(
                0,
                name,
                generation=Progress(succeeded=True),
                output=f"{row['answer']}{'.' * row['output_tokens'] * 2}",
                key=row["answer"],
                finish_reason=FinishReason(row["finish_reason"]),
                scores={"score": row["score"]} if "score" in row else {},
            )
            for name, row in own.items()
        ]
        labels = {name: row["correct"] for name, row in own.items() if row["correct"] is not None}
        checks.add(task_id, candidates, labels)
    return checks.findings()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_and_a_replay_find_the_same_faults_and_no_others(tmp_path, fault):
    change, expected = FAULTS[fault]
    rows = pool(change)
    found = source_findings(runoff.load(saved(tmp_path, rows)))
    assert severities(found) == expected
    assert [f.message for f in early_findings(rows)] == [f.message for f in found]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("whole replies", "--extract"),
        ("gold", "gold"),
        ("leak", "equals the label"),
        ("all wrong", "not extracted"),
        ("greedy", "temperature"),
    ],
)
def test_a_blocking_fault_is_explained_and_no_policy_is_frozen(cli, tmp_path, fault, words):
    source = saved(tmp_path, pool(FAULTS[fault][0]))
    decided = cli("decide", source, "--output", "policy.json")
    replayed = " ".join(cli("replay", source).out.split())
    assert decided.code != 0
    assert words in " ".join((decided.out + decided.err).split())
    assert words in replayed
    assert fault == "leak" or "draw more" not in replayed


def test_a_leaking_score_does_not_block_another(tmp_path):
    rows = pool(lambda row, t, c: {"score_oracle": int(row["correct"]), "score_judge": c})
    recording = runoff.load(saved(tmp_path, rows))
    assert [finding.examples for finding in source_findings(recording)] == [("oracle",)]
    assert source_findings(recording, ["judge"]) == []


def test_equal_answers_of_unknown_length_are_only_a_warning(tmp_path):
    rows = [{"task_id": t, "answer": "7", "correct": True} for t in range(9) for _ in range(4)]
    found = source_findings(runoff.load(saved(tmp_path, rows)))
    assert severities(found) == {"identical_samples": "warning"}


@pytest.mark.parametrize(
    ("loss", "cause", "words"),
    [
        (CUT, "cut_off", "max_tokens"),
        ({"answer": None, "correct": None}, "unanswered", "no answer was found"),
    ],
)
def test_tasks_lost_to_calls_without_an_answer_are_not_blamed_on_the_model(
    tmp_path, loss, cause, words
):
    rows = pool(lambda row, t, c: loss if t < 10 else {"answer": "7", "correct": True})
    diagnosis = runoff.replay(saved(tmp_path, rows)).diagnosis
    assert diagnosis.lost_tasks[cause] == diagnosis.never_generated_tasks == 10
    assert words in diagnosis.findings[0]
    assert "improve the model" not in diagnosis.findings[0]


@pytest.mark.anyio
async def test_tasks_lost_to_failed_calls_are_named_as_such(tmp_path):
    async def generate(task, call):
        call.no_model()
        if int(task.id) % 3 == 1:
            raise ValueError
        return "4"

    evaluation = runoff.Evaluation(generate=generate, grade=runoff.graders.exact)
    tasks = [{"id": i, "input": "", "reference": 4} for i in range(6)]
    await runoff.run(evaluation, tasks, n=2, output_dir=tmp_path / "run")
    replayed = runoff.replay(tmp_path / "run")
    assert severities(replayed.findings)["many_calls_failed"] == "warning"
    assert "2 went mostly to calls that failed" in replayed.diagnosis.findings[0]


@pytest.mark.parametrize("pools", ["prefix", "all"])
def test_the_diagnosis_counts_what_the_table_above_it_counts(cli, tmp_path, pools):
    found = cli("replay", saved(tmp_path, pool()), "-n", 3, "--pools", pools, "--json").json
    diagnosis = found["diagnosis"]
    (row,) = [row for row in found["rows"] if diagnosis["policy"] == f"{row['policy']}:n=3"]
    assert diagnosis["correct_tasks"] == pytest.approx(0.3 * row["correct_per_task_pct"], abs=0.01)
    parts = ("correct_tasks", "missed_tasks", "never_generated_tasks")
    assert sum(diagnosis[part] for part in parts) == pytest.approx(30, abs=0.02)
