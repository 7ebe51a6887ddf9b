import json
from pathlib import Path

import pytest

from runoff_harness.running.demo import BUILT_IN


def fixture_with(change):
    fixture = json.loads(BUILT_IN.read_text())
    change(fixture)
    Path("fixture.json").write_text(json.dumps(fixture))
    return "fixture.json"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_demo_gives_the_workloads_calls_cost_and_overlap(cli, backend):
    ledger = cli("demo", "--backend", backend, "--json").json

    assert ledger["complete"]
    assert ledger["usage_provenance"] == {"synthetic_fixture": 14}
    for task in ledger["tasks"]:
        assert (task["call_count"], task["estimated_cost_usd"]) == (7, "0.00043")
        assert (task["verification_cost_usd"], task["failed_call_cost_usd"]) == (
            "0.00012",
            "0.00004",
        )
        assert 70 <= task["recorded_wall_ms"] < task["summed_call_ms"]
        assert task["summed_call_ms"] >= 150


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_deadline_changes_the_pick_and_not_the_cost(cli, backend):
    def with_a_slow_best(fixture):  # The others have ample time, even on a busy machine.
        fixture["candidates"][2]["sleep_ms"] = fixture["policies"][1]["deadline_ms"] = 600

    fixture = fixture_with(with_a_slow_best)
    waiting, hurried = cli("demo", "--fixture", fixture, "--backend", backend, "--json").json[
        "policies"
    ]

    assert [decision["selected_id"] for decision in waiting["decisions"]] == ["c", "c"]
    assert [decision["selected_id"] for decision in hurried["decisions"]] == ["b", "b"]
    assert waiting["accounted_cost_usd"] == hurried["accounted_cost_usd"] == "0.00086"
    assert hurried["cancellation_savings_usd"] is None


def test_without_any_one_line_of_its_span_file_the_run_is_incomplete(cli):
    cli("demo", "--output-dir", "run")
    path = Path("run/spans.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    for lost in (0, 7, len(lines) - 1):
        path.write_text("".join(lines[:lost] + lines[lost + 1 :]))
        done = cli("account", "run", "--json")
        assert (done.code, done.json["complete"]) == (3, False)


def test_each_demo_gets_a_new_folder_and_a_run_is_never_overwritten(cli):
    assert cli("demo").code == cli("demo").code == 0
    first, _ = Path("runs").iterdir()
    before = {path: path.read_bytes() for path in first.iterdir()}

    done = cli("demo", "--output-dir", first)

    assert (done.code, "already holds a run" in done.err) == (2, True)
    assert {path: path.read_bytes() for path in first.iterdir()} == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f["candidates"][0].update(sleep_ms=-1), "sleep_ms"),
        (lambda f: f["candidates"][0].update(id="b"), "same id"),
        (lambda f: f["candidates"][0].pop("score"), "needs a score"),
        (lambda f: f["prices"].update(input_per_million=0.5), "input_per_million"),
        (lambda f: f["policies"][1].update(deadline_ms=-5), "deadline"),
        (lambda f: f["tasks"].append(f["tasks"][0]), "repeated"),
    ],
)
def test_a_bad_fixture_is_refused_before_anything_is_written(cli, change, cause):
    done = cli("demo", "--fixture", fixture_with(change), "--output-dir", "run")

    assert (done.code, cause in done.err, Path("run").exists()) == (2, True, False)


def test_the_labs_own_fixture_gives_its_costs(cli, shared):
    lab = shared / "reference/lab/accounting"
    ours = cli("demo", "--fixture", lab / "fixture.json", "--json").json
    theirs = json.loads((lab / "sample/results.json").read_text())

    figures = ("task_id", "call_count", "estimated_cost_usd", "failed_call_cost_usd")
    assert [[task[name] for name in figures] for task in ours["tasks"]] == [
        [task[name] for name in figures] for task in theirs["tasks"]
    ]
