"""What users stored in format version 3 must open in every later release. Never edit `v3/`.

The answers are invented. `graded` is a run of `eval.py` with ratings from 1 to 5. `captured` is
what `runoff record` saw of a program that asked three times and had each reply judged. `service`
served `choices.json` twice, and was graded afterwards.
"""

import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import runoff
from tests.harness.model_stub import ModelStub
from tests.serving.servers import serving

STORED = Path(__file__).parent / "v3"


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("name", "calls", "usd"),
    [("graded", 72, "0.00504"), ("captured", 18, "0.007674"), ("service", 2, "0.000426")],
)
def test_each_folder_gives_the_same_ledger(name, calls, usd):
    ledger = runoff.account(STORED / name)
    assert ledger.complete
    assert (ledger.totals.call_count, ledger.totals.estimated_cost_usd) == (calls, Decimal(usd))


def test_ratings_keep_their_scale_and_the_policy_stops_at_the_top_score():
    policy = runoff.Policy.load(STORED / "stop_at.json")
    assert str(policy) == "proxy:n=3,score=score,stop_at=3"
    (row,) = runoff.replay(STORED / "graded", policy=policy).records
    assert row.quality_scale == (1, 5)
    assert (row.mean_quality, row.mean_candidates) == pytest.approx((47 / 12, 26 / 12), abs=1e-4)


def test_the_graded_run_can_be_extended(cli, copied):
    arguments = ["eval.py", "--tasks", "stories.csv", "--output-dir", "graded", "--resume"]
    assert cli("run", *arguments, "-n", 5).code == 0
    (row,) = runoff.replay("graded", policy="first", n=5).records
    assert row.best_available_quality == 5


def test_captured_requests_keep_their_tasks_scores_and_labels():
    rows = runoff.replay(STORED / "captured", policy=["first", "vote", "proxy"], n=3).records
    assert [(row.tasks, row.correct) for row in rows] == [(3, 0), (3, 3), (3, 3)]
    shown = runoff.show(STORED / "captured", "q1")
    assert shown.input == "What is 1 + 10?"
    assert [(one.answer, one.scores["score"]) for one in shown.candidates] == [
        ("12", 2),
        ("11", 9),
        ("11", 9),
    ]


def test_captured_requests_can_be_graded_again(cli, copied):
    Path("other.csv").write_text("id,input,reference\nsum,What is 1 + 10?,12\n")
    done = cli("grade", "captured", "--tasks", "other.csv", "--json")
    assert (done.json["labels"], done.json["correct"]) == (3, 1)


def test_the_frozen_vote_keeps_its_choices_and_is_the_one_that_was_served():
    policy = runoff.Policy.load(STORED / "choices.json")
    assert (str(policy), policy.setup.extract) == ("vote:n=3,choices=3", "number")
    served = runoff.compare(STORED / "choices.json", STORED / "service").b
    assert (served.policy, served.row.correct, served.row.mean_candidates) == (policy, 1, 3)


def test_the_service_can_be_continued(copied):
    folder = copied / "service"
    with ModelStub() as stub, serving(stub, policy="vote:n=2", record=folder) as served:
        assert served.chat().status_code == 200
    assert runoff.account(folder).tasks.height == 3
