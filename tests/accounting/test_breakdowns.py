"""The ledger by arm and by a column of the tasks, and what it counts as a task."""

import csv
import json
from decimal import Decimal

import pytest

import runoff
from runoff_traces.format import vocabulary as v
from tests.traces.build import attempt, span, task, usage, write


@pytest.fixture
def run(tmp_path):
    spans = []
    for name, more in {
        "a": {v.METADATA: json.dumps({"subject": "algebra", "level": 1})},
        "b": {v.METADATA: json.dumps({"subject": "=cmd()", "level": 1})},
        "c": {},
        "c@2": {v.SPLIT: "timing"},
    }.items():
        spans.append(root := task(name, attempts=3, more=more))
        spans.append(attempt(root, 0, "generation", 0, 1, usage(1000, 0) | {v.ARM: "small"}))
        spans.append(attempt(root, 1, "generation", 0, 1, usage(3000, 0) | {v.ARM: "large"}))
        spans.append(attempt(root, 1, "verification", 1, 2, usage(1000, 0) | {"runoff.score.s": 1}))
    return write(tmp_path, spans)


def test_an_arm_pays_for_its_generations_and_their_verification(run, prices):
    by_arm = runoff.account(run, prices=prices).by_arm
    assert by_arm.select("arm", "call_count", "estimated_cost_usd").rows() == [
        ("large", 8, Decimal("0.048")),
        ("small", 4, Decimal("0.012")),
    ]


def test_timing_samples_are_paid_for_and_are_not_tasks(run, prices, cli):
    ledger = runoff.account(run, prices=prices)
    assert (ledger.tasks.height, ledger.timing_samples.height) == (3, 1)
    assert (ledger.tasks_cost_usd, ledger.totals.estimated_cost_usd) == (
        Decimal("0.045"),
        Decimal("0.06"),
    )
    assert "12 calls in 3 tasks and 1 timing sample" in cli("account", run).out


def test_by_splits_every_call_by_its_task_s_value(run, prices, cli, tmp_path):
    found = cli("account", run, "--prices", prices, "--by", "level", "--json").json
    assert [(row["by"], row["estimated_cost_usd"]) for row in found["by_value"]] == [
        ("1", "0.03"),
        (None, "0.03"),
    ]
    assert cli("account", run, "--by", "subject", "--output", "by.csv").code == 0
    rows = list(csv.DictReader((tmp_path / "by.csv").read_text("utf-8-sig").splitlines()))
    assert [row["call_count"] for row in rows] == ["3", "3", "6"]
    assert not rows[0]["value"].startswith("=")


def test_by_names_the_columns_that_the_tasks_have(run):
    with pytest.raises(runoff.InputError, match=r'"topic".*split, level, subject'):
        runoff.account(run, by="topic")


def test_a_table_with_output_tokens_only_has_those_as_its_usage(tmp_path, prices):
    table = tmp_path / "pool.csv"
    table.write_text("task_id,candidate_id,output_tokens\nq,0,100\nq,1,300\n")
    ledger = runoff.account(table)
    assert (ledger.complete, ledger.totals.unknown_usage_calls) == (True, 0)
    assert (ledger.totals.input_tokens, ledger.totals.output_tokens) == (None, 400)
    priced = runoff.account(table, prices=prices)
    assert (priced.totals.known_cost_usd, priced.complete) == (Decimal("0.006"), False)
    assert "output tokens only" in priced.problems[0]


def test_a_request_outside_any_task_is_in_the_total_and_is_no_task(tmp_path, prices):
    root = task("q", attempts=1)
    stray = span(attributes=usage(3000, 0) | {v.REQUEST_OUTCOME: "success"})
    spans = [root, attempt(root, 0, "generation", 0, 1, usage(1000, 0)), stray]
    ledger = runoff.account(write(tmp_path, spans), prices=prices)
    assert (ledger.tasks.height, ledger.totals.calls_outside_tasks, ledger.complete) == (1, 1, True)
    assert (ledger.tasks_cost_usd, ledger.totals.estimated_cost_usd) == (
        Decimal("0.003"),
        Decimal("0.012"),
    )
