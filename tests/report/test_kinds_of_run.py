"""The page for an agent, a cascade, ratings and several arms, as its reader meets it."""

import html
import re

import polars as pl
import pytest

import runoff
from tests.report.sources import Page, agent_with_tools, rated, table, write

pytestmark = pytest.mark.usefixtures("undrawn")


def tries(path, outcomes, **more):
    """An agent's table. Each word of `outcomes` is a task, with a 1 for each try that succeeded."""
    rows = [
        {"task_id": f"t{task}", "correct": label.strip("?"), "cost_usd": "0.25"}
        | {"latency_ms": 60_000 * (3 + launch), **more}
        for task, labels in enumerate(outcomes.split())
        for launch, label in enumerate(labels)
    ]
    return write(path, rows)


def cascade(path, names=("small", "tiny", "large")):
    """The two cheap models disagree on each fifth task, and are both wrong there."""
    rows = [
        {"task_id": task, "model": model, "answer": answer, "correct": answer == "a"}
        | {"output_tokens": tokens}
        for task in range(600)
        for model, answer, tokens in zip(
            names, "aaa" if task % 5 else "bca", (1, 1, 100), strict=True
        )
    ]
    return write(path, rows)


class TestAnAgent:
    def test_it_leads_with_pass_rates_cost_and_time_on_all_tasks(self, page, tmp_path):
        found = page(tries(tmp_path / "agent.csv", "111 110 100 000 " * 10))
        top = found.sections["summary"]
        assert "One try succeeds on 50.0% of 40 tasks." in top
        assert "at least one succeeds on 75.0% of the tasks, and all succeed on 25.0%" in top
        assert "Cost of a task$0.25" in top
        assert "Median time of a try4.0 min95% take at most 5.0 min" in top
        rates = [(row[0], row[1], row[3], row[4]) for row in found.tables["by-n"][0][1:]]
        assert rates[1] == ("2 tries", "66.67%", "33.33%", "$0.50")
        failures = [(row[0], row[2]) for row in found.tables["missed"][0][1:]]
        assert failures == [("0 of 3", "10"), ("1 of 3", "10"), ("2 of 3", "10")]
        assert "may differ from those at the top" in found.sections["decision"]

    @pytest.mark.parametrize("outcomes", ["10", "1 0 1 1", "11 11 10"])
    def test_one_task_or_one_try_is_enough_for_a_page(self, page, tmp_path, outcomes):
        assert (
            "One try succeeds on" in page(tries(tmp_path / "a.csv", outcomes)).sections["summary"]
        )

    def test_a_missing_label_makes_the_rate_a_lower_bound(self, page, tmp_path):
        top = page(tries(tmp_path / "a.csv", "1? " + "10 " * 39)).sections["summary"]
        assert "One try succeeds on at least 50.0% of 40 tasks." in top

    def test_of_several_agents_it_names_the_best(self, page, tmp_path):
        weak = tries(tmp_path / "weak.csv", "10 00 " * 10, model="weak")
        found = page(weak, tries(tmp_path / "strong.csv", "11 01 " * 10, model="strong"))
        assert "One try by strong, the best arm, succeeds on 75.0%" in found.sections["summary"]
        assert ["1 try by weak", "25.00%"] in [row[:2] for row in found.tables["by-n"][0]]

    def test_it_says_where_the_time_went(self, cli, page, tmp_path):
        found = page(source := agent_with_tools(tmp_path))
        assert "The tool search took 60% of the time." in found.sections["steps"]
        assert found.tables["steps"][0][1][:5] == ["tool", "search", "8", "480 ms", "60%"]
        steps = cli("account", source, "--by", "step", "--json").json["by_value"]
        assert cli("report", source, "--json").json["steps"] == steps


def test_a_cascade_says_how_often_the_later_model_is_asked(tmp_path):
    report = runoff.report(cascade(tmp_path / "pool.csv"))
    share = sum(int(task) % 5 == 0 for task in report.decision.reported_on) / 400
    assert f"ask large on {share:.1%} of the tasks" in Page(report.to_html()).sections["decision"]


def test_long_names_of_policies_are_whole(page, tmp_path):
    names = [f"{'organisation-' * 7}{size}" for size in ("small", "tiny", "large")]
    found = page(cascade(tmp_path / "pool.csv", names))
    for section in ("decision", "ladder", "arms"):
        (ours,) = [row[0] for row in found.tables[section][0] if "★" in row[0]]
        assert all(name in ours for name in names)
        assert "…" not in found.sections[section]


def test_local_models_lose_their_folders_and_stay_apart(page, tmp_path):
    names = ["/home/me/a/final", "/home/me/b/final", "C:\\Users\\me\\large"]
    found = page(cascade(tmp_path / "pool.csv", names))
    assert "ask a/final and b/final" in found.sections["decision"]
    assert not re.search("home|Users", (tmp_path / "page.html").read_text())


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("/api/v1/users", "/api/v2/users"),
        ("`max_n`", "Run it. Then use `ls -l` here."),
        ("C:\\logs\\a.txt", "~/logs/a.txt"),
        ("../x/pool.csv", "a  b_c"),
    ],
)
def test_answers_and_ids_are_shown_as_they_were_given(tmp_path, wrong, right):
    rows = [
        {"task_id": f"{wrong}{task}", "candidate_id": f"{right}{launch}"}
        | {"answer": answer, "correct": answer == right}
        for task in range(30)
        for launch, answer in enumerate([wrong, wrong, right] if task % 3 else [right] * 3)
    ]
    report = runoff.report(write(tmp_path / "pool.csv", rows), max_cost_per_task=0)
    task, shown = report.missed[0], html.unescape(report.to_html())
    assert f'"{wrong}" won' in task.why
    assert task.why in shown
    assert f"<b>{task.task_id}</b>" in shown
    candidate, answer, _ = Page(report.to_html()).tables["missed"][0][-1]
    assert (candidate, answer.strip()) == (f"{right}2", right)


def test_the_cost_table_has_each_policy_once_in_the_order_of_cost(page, tmp_path):
    _, *rows = page(table(tmp_path / "pool.csv", size=8, arms=2)).tables["by-cost"][0]
    names = [row[0].removeprefix("★ ") for row in rows]
    assert len(set(names)) == len(names) > 20
    assert sorted(name for name in names if "Single" in name or name.endswith("n = 1")) == [
        "Single answer, m0",
        "Single answer, m1",
    ]
    costs = [float(row[3].replace(",", "")) for row in rows]
    assert costs == sorted(costs)


@pytest.mark.parametrize("flags", [[], ["--include-content"]])
def test_a_source_without_texts_says_so(page, tmp_path, flags):
    pool = table(tmp_path / "pool.csv", without=["input", "output"])
    missed = page(pool, *flags).sections["missed"]
    assert "The source does not hold their questions or full outputs." in missed
    assert "withheld" not in missed


def test_it_says_why_a_simple_policy_beats_the_baseline_here(page, tmp_path):
    """The vote is right on the calibration tasks, and the score on half of the test tasks too."""
    rows = [
        {"task_id": f"{split}{task}", "split": split, "answer": answer, "score": score}
        | {"correct": answer == ("b" if split == "test" and task % 4 else "a")}
        for split in ("calibration", "test")
        for task in range(40)
        for answer, score in [("a", 1), ("a", 1), ("b", 1.5)]
    ]
    top = page(write(tmp_path / "pool.csv", rows)).sections["decision"]
    assert "the best of 3 by score gets 75.0%, which is above the baseline's 25.0%" in top
    assert "The baseline was chosen on other tasks" in top


def test_it_says_why_a_deadline_raises_the_accuracy(page, tmp_path):
    """On one test task, the answer with the highest score is late and wrong."""
    rows = [
        {"task_id": f"{split}{task}", "split": split, "score": score, "latency_ms": ms}
        | {"correct": score == (1 if (split, task) == ("test", 0) else 2)}
        for split in ("calibration", "test")
        for task in range(20)
        for score, ms in [(1, 100), (2, 900 if task == 0 else 200), (0, 1000)]
    ]
    said = page(write(tmp_path / "pool.csv", rows), "--score-max", 9).sections["by-deadline"]
    assert "it does better than with more time, by as much as 1 of those tasks" in said


def test_ratings_are_in_the_units_of_their_scale(tmp_path):
    report = runoff.report(rated(tmp_path / "pool.csv"), quality_scale="1..5")
    found, row = Page(report.to_html()), report.decision.chosen.test
    low, high = row.quality_interval
    assert found.tables["decision"][0][1][1:3] == [
        f"{row.mean_quality:.2f}",
        f"{low:.2f} to {high:.2f}",
    ]
    assert "a loss of 0.04" in found.sections["ladder"]
    assert re.search(r"The pick got \d\.00, and the best \d\.00", found.sections["missed"])
    assert not re.search("[Aa]ccura|pass@|[Rr]ight answer|no label", str(found.sections))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "options", "without"),
    [
        ("gpqa-gpt-oss-20b", {}, []),
        ("gpqa-gpt-oss-20b", {}, ["correct"]),
        ("gpqa-four-models", {}, []),
        ("humaneval-java-judged", {}, []),
        ("terminal-bench-deepseek", {}, []),
        ("hanna-stories", {"quality_scale": "1..5"}, []),
    ],
)
def test_the_tables_of_public_pools_have_the_figures_of_decide_and_replay(
    shared, tmp_path, name, options, without
):
    pool = pl.read_csv(shared / f"data/pools/{name}.csv", infer_schema=False).drop(without)
    pool.write_csv(whole := tmp_path / "pool.csv")
    decision = runoff.decide(whole, **options)
    pool.filter(pl.col("task_id").is_in(decision.reported_on)).write_csv(tmp_path / "held.csv")
    settings = decision.policy.parameters
    rows = runoff.replay(tmp_path / "held.csv", pools="all", **options, **settings).records

    def figures(row):
        if row.quality_scale:
            return row.mean_quality, row.mean_candidates
        cost = row.cost_per_task_usd or row.mean_tokens or row.mean_candidates
        return row.correct_per_task_pct or row.agreement_pct, float(cost)

    def is_among(shown, rows):
        numbers = [re.sub("[%$,]", "", cell) for cell in shown]
        steps = [0.501 * 10 ** -len(number.partition(".")[2]) for number in numbers]
        steps[0] += 0.005  # A row's own percentage is rounded too.
        return any(
            all(abs(float(a) - b) <= step for a, b, step in zip(numbers, one, steps, strict=False))
            for one in map(figures, rows)
        )

    tables = Page(runoff.report(whole, **options).to_html()).tables
    contenders = [decision.chosen, decision.unproven, decision.best, decision.baseline]
    tested = [one.test for one in [*contenders, decision.single, *decision.arms] if one]
    for section in tables.keys() & {"decision", "arms", "by-cost"}:
        for cells in tables[section][0][1:]:
            shown = [cells[1], cells[2 if without else 3]]
            assert is_among(shown, [*tested, *rows]), (section, cells)
