import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import runoff
from runoff import InputError, Policy
from runoff.views.compare import comparison_view
from runoff.views.model import Table
from tests.deciding.tables import RIGHT, WRONG, candidate, live, repeated, written
from tests.replay.made import Candidate, recording

SINGLE = Policy("first", 1)


def headline(comparison):
    return next(comparison_view(comparison)).text


def agreeing(comparison):
    return {c.figure: c.agrees for c in comparison.prediction if c.margin is not None}


@pytest.fixture
def tables(tmp_path):
    for name, right, tasks in (("good", 3, 40), ("poor", 1, 40), ("short", 3, 19), ("one", 3, 1)):
        rows = [
            candidate(t, int(c >= right), subject="ab"[t % 2])
            for t in range(tasks)
            for c in range(4)
        ]
        written(tmp_path / f"{name}.csv", rows)


@pytest.mark.parametrize(
    ("arguments", "code", "result"),
    [
        ("good.csv poor.csv --max-drop 5", 1, "fail"),
        ("poor.csv good.csv --max-drop 0", 0, "pass"),
        ("good.csv good.csv --max-drop 1", 1, "cannot tell"),
        ("good.csv good.csv --max-drop 1 --gate point", 0, "pass"),
        ("good.csv good.csv --max-cost-increase 0", 0, "pass"),
        ("vote:n=2 vote:n=4 --on good.csv --max-cost-increase 50", 1, "fail"),
        ("good.csv good.csv --max-latency-increase 10", 1, "cannot tell"),
        ("good.csv short.csv --max-drop 50", 1, "cannot tell"),
        ("short.csv good.csv --max-drop 50 --gate point", 1, "cannot tell"),
    ],
)
def test_the_gate_passes_only_what_is_shown(cli, tables, arguments, code, result):
    done = cli("compare", *arguments.split())
    assert (done.code, f": {result}\n" in done.out) == (code, True)


def test_tasks_that_one_side_lacks_are_only_named_where_there_is_no_gate(cli, tables):
    done = cli("compare", "good.csv", "short.csv", "--json")
    (finding,) = [found for found in done.json["findings"] if found["code"] == "unshared_tasks"]
    assert (done.code, finding["severity"], finding["count"]) == (0, "warning", 21)


def test_one_task_is_too_few_to_tell_identical_policies_apart(cli, tables):
    done = cli("compare", "vote:n=4", "vote:n=4", "--on", "one.csv", "--max-drop", 1)
    assert (done.code, "Too few tasks" in " ".join(done.out.split())) == (1, True)


def test_several_runs_are_each_held_against_the_first_and_written_for_a_pull_request(
    cli, tables, tmp_path
):
    arguments = ["compare", "good.csv", "good.csv", "poor.csv", "--max-drop", 20]
    done = cli(*arguments, "--output", "comment.md", "--json")
    assert (done.code, [one["passed"] for one in done.json["comparisons"]]) == (1, [True, False])
    comment = (tmp_path / "comment.md").read_text()
    assert "The gate fails for C." in comment
    assert "-100.0" in comment


def test_each_value_of_a_column_gets_its_own_differences(cli, tmp_path):
    for name, failing in (("main", None), ("branch", "algebra")):
        subjects = ["algebra", "logic"] * 15
        rows = [candidate(t, int(s == failing), subject=s) for t, s in enumerate(subjects)]
        written(tmp_path / f"{name}.csv", rows)
    done = cli(
        "compare", "main.csv", "branch.csv", "--by", "subject", "--json", "--output", "t.csv"
    )
    drops = {part["by"]: part["accuracy"]["points"] for part in done.json["by"]}
    assert (drops, done.json["accuracy"]["points"]) == ({"algebra": -100, "logic": 0}, -50)
    assert pl.read_csv(tmp_path / "t.csv")["accuracy_points"].to_list() == [-50, -100, 0]


@pytest.mark.parametrize("picks", [True, False])
def test_programs_that_stop_early_are_compared_by_what_they_really_drew(picks):
    def program(times):
        pools = {f"q{t}": [WRONG] + [RIGHT] * (times - 1) if t else [RIGHT] for t in range(200)}
        return recording(pools, **({"pick": ["0"] * 200} if picks else {}))

    comparison = runoff.compare(program(1), program(5), max_cost_increase=50)
    assert (comparison.cost.pct, comparison.draws.pct) == (398, 398)
    assert (comparison.cost.source, comparison.gate[0].result) == ("measured", "fail")
    assert comparison.accuracy.points == (0 if picks else 99.5)


def test_without_labels_it_compares_what_it_can_and_accuracy_passes_no_gate():
    one, two = (replace(repeated(pool), labels=None) for pool in ([RIGHT], [RIGHT, WRONG]))
    comparison = runoff.compare(two, one, max_drop=50, max_cost_increase=0)
    assert (comparison.accuracy, comparison.cost.pct) == (None, -50)
    assert comparison.to_dict()["a"]["correct_per_task_pct"] is None
    assert [limit.result for limit in comparison.gate] == ["cannot tell", "pass"]


def test_a_run_that_stopped_fails_a_gate_even_beside_itself(cli, tmp_path):
    (tmp_path / "eval.py").write_text(
        "def generate(task, call):\n"
        "    call.usage(input_tokens=1, output_tokens=1)\n"
        "    return task.input\n"
    )
    (tmp_path / "tasks.csv").write_text("id,input\n" + "".join(f"q{i},{i}\n" for i in range(12)))
    assert cli("run", "eval.py", "--tasks", "tasks.csv", "-n", 1, "--output-dir", "run").code == 0
    arguments = ("compare", "run", "run", "--max-cost-increase", 10)
    assert cli(*arguments).code == 0
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    manifest["plan"]["tasks"] = 25
    manifest["segments"][0]["closing"]["ended"] = "stopped"
    (tmp_path / "run/run.json").write_text(json.dumps(manifest))
    done = cli(*arguments)
    assert (done.code, "12 of the 25 planned tasks" in " ".join(done.out.split())) == (1, True)


def test_a_saving_is_measured_only_between_real_runs_and_cancelled_calls_make_it_a_range(prices):
    cancelled = Candidate(generated=False, tokens=None, max_tokens=100)
    raced, full = live(Policy("fastest", 2), [RIGHT, cancelled], "0"), repeated([RIGHT, RIGHT])
    measured = runoff.compare(full, raced, prices=prices)
    assert measured.saving_usd == (Decimal("-0.00102"), Decimal("0.000555"))
    assert (measured.cost.source, measured.cost.pct) == ("measured", None)
    replayed = runoff.compare("proxy:n=2", "first:n=1", on=full, prices=prices).to_dict()
    assert replayed["measured_saving_per_task_usd"] is None
    assert replayed["replayed_saving_per_task_usd"] == ["0.00111"] * 2


def unverified(made):
    return replace(made, scores=made.scores.clear(), calls=made.calls.filter(role="generation"))


@pytest.fixture(scope="module")
def recorded():
    return unverified(repeated([RIGHT], 400, fan_out=1))


@pytest.fixture
def frozen(recorded, tmp_path, prices):
    runoff.decide(recorded, prices=prices, output=tmp_path / "policy.json")
    return tmp_path / "policy.json"


def ran(drawn, tasks=200, **columns):
    return unverified(live(SINGLE, [drawn], "0", "new", tasks, **columns))


def test_a_prediction_holds_where_every_figure_agrees(frozen, recorded, prices):
    for source in (frozen, recorded):
        held = runoff.compare(source, ran(RIGHT), prices=prices, max_drop=5, max_cost_increase=9)
        assert (held.to_dict()["held"], held.passed, len(agreeing(held))) == (True, True, 5)
    assert "The prediction held for accuracy, median latency" in headline(held)


@pytest.mark.parametrize(
    ("drawn", "gate", "figure"),
    [
        (WRONG, "max_drop", "correct_per_task_pct"),
        (replace(RIGHT, tokens=400), "max_cost_increase", "cost_per_task_usd"),
    ],
)
def test_one_figure_that_differs_breaks_a_prediction_and_its_gate(
    frozen, prices, drawn, gate, figure
):
    comparison = runoff.compare(ran(drawn), frozen, prices=prices, **{gate: 10})
    assert (comparison.held, comparison.gate[0].result) == (False, "fail")
    assert [name for name, agrees in agreeing(comparison).items() if not agrees] == [figure]
    assert "did not hold" in headline(comparison)


def test_tokens_are_judged_where_only_one_side_has_prices(frozen):
    comparison = runoff.compare(frozen, ran(replace(RIGHT, tokens=400)), max_cost_increase=50)
    assert (agreeing(comparison)["mean_output_tokens"], comparison.passed) == (False, False)


@pytest.mark.parametrize(("tasks", "said"), [(1, "Too few tasks"), (20, "Cannot tell")])
def test_intervals_that_merely_overlap_confirm_no_prediction(frozen, prices, tasks, said):
    comparison = runoff.compare(frozen, ran(RIGHT, tasks), prices=prices)
    assert (comparison.held, headline(comparison).startswith(said)) == (None, True)


def test_a_prediction_with_unknown_usage_is_a_range(frozen, prices):
    run = ran(RIGHT, 40)
    answered = pl.col("task") >= 10
    counts = pl.when(answered).then(pl.col("input_tokens", "output_tokens"))
    run = replace(run, calls=run.calls.with_columns(counts, usage_known=answered))
    comparison = runoff.compare(frozen, run, prices=prices)
    (table,) = [block for block in comparison_view(comparison) if isinstance(block, Table)]
    (cost,) = [row for row in table.rows if row[0].startswith("cost")]
    assert (cost[2].startswith("$0.45 to $0."), cost[-1]) == (True, "cannot tell")


def test_a_prediction_is_only_held_against_a_run_of_its_own_policy(frozen, recorded):
    with pytest.raises(InputError, match="was run by vote"):
        runoff.compare(frozen, live(Policy("vote", 1), [RIGHT], "0"))
    with pytest.raises(InputError, match="no task id in common"):
        runoff.compare(recorded, recording({"other": [RIGHT]}))


@pytest.fixture(scope="module")
def early_stop(tmp_path_factory):
    file = tmp_path_factory.mktemp("served") / "policy.json"
    made = unverified(repeated([RIGHT, RIGHT, RIGHT, RIGHT, WRONG], 80))
    return file, runoff.decide(made, output=file).policy


def test_more_draws_show_without_labels_and_fail_a_gate(early_stop):
    file, policy = early_stop
    served = replace(unverified(live(policy, [RIGHT] * 5, "0", "new", 100)), labels=None)
    comparison = runoff.compare(file, served, max_cost_increase=20)
    assert (comparison.held, comparison.gate[0].result) == (False, "fail")
    assert "draws a task went from" in headline(comparison)
    assert "correct_per_task_pct" not in agreeing(comparison)


@pytest.mark.parametrize(("baseline_pick", "agrees"), [("1", True), ("4", False)])
def test_explored_requests_give_agreement_and_add_nothing_to_the_cost(
    early_stop, baseline_pick, agrees
):
    file, policy = early_stop
    explored = {"served_candidates": 3, "baseline_pick": baseline_pick}
    served = live(policy, [RIGHT, RIGHT, RIGHT, RIGHT, WRONG], "0", "new", 100, **explored)
    served = replace(unverified(served), labels=None)
    comparison = runoff.compare(file, served, max_drop=15)
    assert (comparison.b.row.mean_candidates, comparison.b.row.mean_tokens) == (3, 360)
    assert (agreeing(comparison)["agreement_pct"], comparison.passed) == (agrees, agrees)


def test_wrapped_programs_are_compared_by_their_picks_and_all_of_their_calls(tmp_path):
    for name, draws in (("main", 1), ("branch", 5)):
        with runoff.record(tmp_path / name):
            for task in range(12):
                with runoff.task(f"q{task}"):
                    for index in range(draws):
                        with runoff.generation(candidate=index) as call:
                            call.usage(input_tokens=10, output_tokens=10)
                            call.answer(str(min(index, 1)))
                        runoff.label(candidate=index, correct=index == 0)
                    runoff.pick(0)
    comparison = runoff.compare(tmp_path / "main", tmp_path / "branch", max_cost_increase=50)
    assert (comparison.cost.pct, comparison.accuracy.points, comparison.passed) == (400, 0, False)
    assert (comparison.b.policy, comparison.b.row.text) == (None, "own picks")


@pytest.mark.anyio
async def test_tokens_do_not_stand_in_for_the_dollars_of_a_cascade(tmp_path):
    stored = Path(__file__).parents[1] / "stored/v2"
    policy, prices = stored / "policy.json", stored / "run/prices.json"

    async def generate(task, call):
        call.usage(input_tokens=20, output_tokens=30 + call.candidate, model=call.arm)
        return task.id

    evaluation = SimpleNamespace(generate=generate, ARMS={"small": 1, "large": 2})
    tasks = [{"id": f"new{number}", "input": ""} for number in range(40)]
    run = await runoff.run(evaluation, tasks, policy=policy, output_dir=tmp_path / "live")
    limits = {"max_cost_increase": 10, "gate": "point"}
    unpriced = runoff.compare(policy, run, **limits)
    assert [limit.result for limit in unpriced.gate] == ["cannot tell"]
    assert "no_price" in [finding.code for finding in unpriced.findings]
    priced = runoff.compare(policy, run, prices=prices, **limits)
    assert [limit.result for limit in priced.gate] == ["pass"]


def test_requests_that_clients_gave_up_on_count_as_unanswered(frozen):
    run = ran(RIGHT)
    is_kept = pl.col("task") % 4 > 0
    run = replace(
        run, tasks=run.tasks.with_columns(whole=is_kept, pick=pl.when(is_kept).then("pick"))
    )
    comparison = runoff.compare(frozen, run, max_drop=5)
    (answers,) = [check for check in comparison.prediction if check.figure == "answer_rate_pct"]
    assert (answers.measured, answers.agrees, comparison.passed) == (75, False, False)


def test_a_run_that_is_cheap_because_it_fails_passes_no_gate():
    failing = replace(RIGHT, generated=False, correct=None, tokens=0)
    pools = {f"q{task}": [RIGHT if task % 8 else failing] for task in range(400)}
    comparison = runoff.compare(repeated([RIGHT], 400), recording(pools), max_cost_increase=10)
    assert not comparison.passed
    assert "fewer_answers" in [finding.code for finding in comparison.findings]
