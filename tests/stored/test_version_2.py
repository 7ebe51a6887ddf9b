"""What users stored in format version 2 must open in every later release. Never edit `v2/`.

The run is of invented answers from two arms, with one reply cut off. It was extended from one
candidate an arm to two, and then graded again with another extractor.

Release 0.2 also began the run in `v2-mathematics/`, with two candidates a task. A task's input
lists its answers: a wrong one, the right one, and the right one again, mostly in another form.
"""

import shutil
from decimal import Decimal
from pathlib import Path

import runoff

STORED = Path(__file__).parent / "v2"


def test_the_run_folder_gives_the_same_ledger():
    ledger = runoff.account(STORED / "run")
    totals = ledger.totals
    assert (ledger.complete, totals.call_count, totals.cut_off_replies) == (True, 64, 1)
    assert totals.estimated_cost_usd == Decimal("0.092064")
    assert sorted(ledger.by_arm["arm"]) == ["large", "small"]


def test_the_answers_are_those_of_the_later_grading():
    candidates = runoff.load(STORED / "run").candidates.filter(task_id="q1")
    assert set(candidates["answer"]) == {"1.5"}


def test_the_frozen_cascade_keeps_its_stages_its_extractor_and_its_picks():
    policy = runoff.Policy.load(STORED / "policy.json")
    assert str(policy) == "lead_vote:n=2,margin=2,arms=small then first:n=1,arms=large"
    assert policy.setup.extract == "number"
    (row,) = runoff.replay(STORED / "run", policy=policy).records
    assert (row.correct, row.policy_cost_usd) == (15, Decimal("0.031784"))


def test_a_service_s_recording_gives_the_same_ledger():
    totals = runoff.account(STORED / "service").totals
    assert (totals.call_count, totals.estimated_cost_usd) == (3, Decimal("0.00063"))


def test_old_and_new_mathematical_answers_vote_together(cli, tmp_path):
    shutil.copytree(STORED.with_name("v2-mathematics"), tmp_path, dirs_exist_ok=True)
    done = cli("run", "eval.py", "--tasks", "tasks.csv", "-n", 3, "--output-dir", "run", "--resume")
    assert done.code == 0, done.err
    assert runoff.account("run").totals.call_count == 48
    votes = runoff.replay("run", policy="vote", n=[2, 3]).records
    assert [row.correct for row in votes] == [0, 16]  # A tie goes to the wrong answer.
