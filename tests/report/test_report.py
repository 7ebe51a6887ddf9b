import json
import re
from contextlib import chdir
from functools import partial

import anyio
import pytest

import runoff
from runoff.views import text
from tests.report.sources import CHARTED, MARKUP, STEPS, Page, table, write
from tests.traces import samples


def test_a_full_source_has_every_section_and_markup_in_it_stays_text(page, tmp_path, prices):
    found = page(table(tmp_path / "pool.csv", text=MARKUP), "--prices", prices, "--include-content")
    assert list(found.sections) == STEPS
    assert list(found.drawn) == [*CHARTED, "verifier"]
    assert not found.tags & {"script", "img"}
    assert not found.attributes & {"onerror", "src"}
    for name in ("wrong", r"q\d+", r"Question \d+", r"Output \d+/3"):
        assert re.search(name + re.escape(MARKUP), found.sections["missed"])
    assert any("judge<img" in label for label in found.drawn["by-n"] + found.drawn["by-deadline"])
    assert "chosen" in found.drawn["by-cost"]


@pytest.mark.usefixtures("undrawn")
class TestWords:
    def test_the_figures_are_those_of_the_other_commands(self, cli, page, tmp_path, prices):
        given = (table(tmp_path / "pool.csv"), "--prices", prices)
        limits = ("--max-n", 3, "--tolerance", 5, "--seed", 2)
        report = cli("report", *given, *limits, "--json").json
        decision = cli("decide", *given, *limits, "--json").json
        assert report["decision"] == decision
        assert report["ledger"] == cli("account", *given, "--json").json
        first = page(*given, *limits).sections["decision"]
        assert text.percent(decision["chosen"]["test"]["correct_per_task_pct"]) in first

    def test_every_figure_beside_the_decision_is_from_its_own_tasks(self, tmp_path, prices):
        report = runoff.report(table(tmp_path / "pool.csv"), prices=prices)
        held_out, chosen = report.decision.reported_on, report.decision.chosen.test
        assert len(held_out) < 40
        rows = [*report.replay.records, *report.deadlines.records]
        assert {row.tasks for row in rows} == {len(held_out)}
        assert {task.task_id for task in report.missed} <= set(held_out)
        single = next(row for row in report.replay.records if row.policy == "first")
        assert single.correct == report.decision.single.test.correct
        assert {row.policy for row in report.deadlines.records} == {chosen.policy}

    def test_the_chosen_rule_has_its_own_settings_in_the_curves_and_a_star_in_each_table(
        self, tmp_path
    ):
        rows = [
            {"task_id": task, "answer": answer, "correct": answer == "a", "output_tokens": 9}
            for task in range(300)
            for answer in "aaaaaaab"
        ]
        report = runoff.report(write(tmp_path / "pool.csv", rows), tolerance=3)
        chosen = report.decision.chosen.policy
        assert chosen.parameters != runoff.Policy(chosen.name, chosen.n).parameters
        curve = [row for row in report.replay.records if row.policy == chosen.name]
        assert {str(row.parameters) for row in curve} == {str(dict(chosen.parameters))}
        sections = Page(report.to_html()).sections
        for name in ("decision", "ladder", "by-cost", "by-wait"):
            assert re.search("★ [A-Z]", sections[name])
        assert f"{chosen.name}:" not in sections["decision"]

    def test_the_opening_gives_multiples_and_small_costs_for_a_thousand_tasks(
        self, page, tmp_path, prices
    ):
        rows = [
            {
                "task_id": task,
                "answer": answer,
                "correct": answer == "a",
                "input_tokens": 0,
                "output_tokens": 100,
            }
            for task in range(60)
            for answer in "aab"
        ]
        first = page(
            write(tmp_path / "pool.csv", rows), "--prices", prices, "--tolerance", 0
        ).sections["decision"]
        assert "Ship this: draw up to 3 answers and stop as soon as" in first
        assert "Accuracy100.0%66.7% for a single answer" in first
        # The first two answers agree in a third of the orders, and the third is then not drawn.
        assert "Cost of 1,000 tasks$4.002.7x that of a single answer" in first

    def test_each_chart_has_a_table_and_failed_calls_have_a_total_of_zero(
        self, page, tmp_path, prices
    ):
        sections = page(table(tmp_path / "pool.csv", size=8, arms=2), "--prices", prices).sections
        html = (tmp_path / "page.html").read_text()
        assert (
            html.count("<figure") == len(re.findall(r"</figure>\s*<details.*?<td", html, re.S)) > 5
        )
        assert "★" in sections["arms"]
        assert "Calls that failed or timed out00$0" in sections["money"]

    def test_no_flag_and_no_local_path_reaches_the_page(self, page, tmp_path, prices):
        (tmp_path / "client").mkdir()
        rows = [
            {
                "task_id": task,
                "answer": "a",
                "correct": task % 2,
                "model": f"/home/me/models/{model}",
                "output_tokens": 5,
            }
            | {"finish_reason": "length" if task == 3 else "stop"}
            for task in range(30)
            for model in ("small", "small", "large")
        ]
        write(tmp_path / "client/pool.csv", rows)
        for source in (tmp_path / "client/pool.csv", "client/pool.csv"):
            said = " ".join(page(source, "--prices", prices, "--allow-unknown").sections.values())
            assert "small" in said
            assert not re.search(r"--[a-z]|`|/home/me|client/|pytest", said)

    def test_questions_and_outputs_are_withheld_unless_asked_for(self, page, tmp_path):
        pool = table(tmp_path / "pool.csv")
        assert "were withheld" in page(pool).sections["missed"]
        assert not re.search(r"Question \d|Output \d", (tmp_path / "page.html").read_text())
        shown = page(pool, "--include-content").sections["missed"]
        assert re.search(r"The questionQuestion (\d+).*A right outputOutput \1/3", shown)
        assert "withheld" not in shown

    @pytest.mark.parametrize(
        ("without", "gone"),
        [
            (["latency_ms"], ["by-deadline"]),
            (["score_judge"], ["verifier"]),
            (["correct"], ["by-deadline", "missed", "verifier"]),
        ],
    )
    def test_a_section_without_data_is_left_out(self, page, tmp_path, without, gone):
        sections = page(table(tmp_path / "pool.csv", without=without)).sections
        assert [name for name in STEPS if name not in sections] == gone

    def test_without_labels_the_page_speaks_of_agreement_and_never_of_accuracy(
        self, page, tmp_path
    ):
        sections = page(table(tmp_path / "pool.csv", tasks=90, without=["correct"])).sections
        assert "on which it answers like the baseline" in sections["decision"]
        assert {"ladder", "by-n", "by-cost"} <= sections.keys()
        assert not re.search("[Aa]ccura|% right", " ".join(sections.values()))

    def test_the_top_of_the_page_says_why_there_is_no_decision(self, page, tmp_path):
        bare = table(tmp_path / "pool.csv", without=["correct", "answer", "score_judge"])
        unlabelled = page(bare).sections
        assert "No decision. The source has no labels" in unlabelled["summary"]
        assert str(tmp_path) not in "".join(unlabelled.values())
        single = page(table(tmp_path / "one.csv", tasks=1)).sections
        assert "has a single task" in single["summary"]
        assert "by-cost" in single

    def test_a_missed_task_shows_its_pick_and_a_right_answer_in_any_pool(self, page, tmp_path):
        missed = page(table(tmp_path / "pool.csv", size=40), "--max-cost-per-task", 1).sections[
            "missed"
        ]
        assert "Picked wrong, not right. Right answers: 1 of 40." in missed
        assert "highest judge" in missed or "In the vote" in missed
        assert "c39right✓ right" in missed
        assert "picked" in missed
        assert "more answers" in missed

    def test_synthetic_figures_are_marked_where_they_are_used(self, cli, page, tmp_path, prices):
        cli("demo", "--output-dir", "demo")
        demo = page("demo").sections
        assert "Some figures here are invented" in demo["decision"]
        assert demo["by-n"].startswith("What more answers buy replayed synthetic")

        pool = table(tmp_path / "pool.csv")
        assert "synthetic" not in "".join(page(pool, "--prices", prices).sections.values())
        prices.write_text(prices.read_text().replace("estimated_unit_prices", "synthetic_fixture"))
        real = page(pool, "--prices", prices).sections
        marked = [name for name in STEPS[1:-1] if "synthetic" in real[name]]
        assert marked == ["ladder", "by-cost", "by-wait", "money"]

    def test_a_live_run_is_measured_and_has_no_curves(self, page, tmp_path):
        async def generate(task, call):
            call.usage(input_tokens=10, output_tokens=5)
            return "a"

        evaluation = runoff.Evaluation(generate=generate, grade=lambda answer, ref: answer == ref)
        tasks = [{"id": f"q{i}", "input": "", "reference": ref} for i, ref in enumerate("aaab")]
        policy = runoff.Policy("window_vote", 4, window=2)
        anyio.run(lambda: runoff.run(evaluation, tasks, policy=policy, output_dir=tmp_path / "r"))
        sections = page("r").sections
        assert list(sections) == ["summary", "missed", "money", "provenance"]
        assert "measured This run answered its tasks live." in sections["summary"]
        assert "Accuracy75.0%" in sections["summary"]

    def test_a_judges_check_stands_alone_or_joins_a_run(self, cli, page, tmp_path):
        cli("judge", "demo", "--output-dir", "check")
        alone = page("check").sections
        assert list(alone) == ["summary", "judge", "provenance"]
        assert "This judge is fit to mark answers. It met 8 of 8 tests." in alone["summary"]
        assert "Fails an answer that should fail97.0%84.2 to 99.9%32 of 33✓ met" in alone["summary"]
        assert not re.search("TPR|TNR|[Pp]added", alone["summary"])
        assert not re.search(r"\w_\w|check/", " ".join(alone.values()))
        assert "No decision" not in alone["summary"]
        joined = page(table(tmp_path / "pool.csv"), "check").sections
        assert list(joined) == [*STEPS[:-1], "judge", "provenance"]
        assert "40 tasks · 160 calls" in joined["decision"]
        assert joined["judge"].startswith("The judge in detail synthetic This judge is fit")
        assert "rest on invented answers" in joined["decision"]

    def test_a_judges_page_names_no_folder_and_claims_no_skipped_test(self, page, tmp_path):
        (folder := tmp_path / "my client/secret").mkdir(parents=True)
        for name in ("new.py", "old.py"):
            (folder / name).write_text("def judge(case, call): return True")
        rows = [{"question": "q", "answer": "a", "human": i % 2} for i in range(20)]
        cases, output_dir = write(folder / "cases.csv", rows), folder / "check"
        check = partial(runoff.judge.check, "my client/secret/new.py", cases, padding=False)
        with chdir(tmp_path):
            anyio.run(partial(check, against=folder / "old.py", output_dir=output_dir))
        sections = page(output_dir.rename(tmp_path / "sent")).sections
        assert "not fit to mark answers. It failed 1 of 2 tests." in sections["summary"]
        assert "Is not swayed by filler in an answer---not run" in sections["summary"]
        assert "Against old.py" in sections["judge"]
        assert not re.search("client|secret", (tmp_path / "page.html").read_text())

    def test_no_policy_within_the_limits_is_a_finding(self, page, tmp_path):
        first = page(table(tmp_path / "pool.csv"), "--max-cost-per-task", 1).sections["decision"]
        assert "No policy meets the limits." in first
        assert "rules out" in first

    def test_long_text_and_many_tasks_do_not_make_a_large_page(self, page, tmp_path):
        rows = [
            {"task_id": f"{task}{'<' * 999}", "answer": f"{right}{'<' * 999}", "correct": right}
            for task in range(200)
            for right in (0, 0, 1)
        ]
        missed = page(write(tmp_path / "pool.csv", rows), "--max-cost-per-task", 0).sections[
            "missed"
        ]
        assert re.search(r"the first 20 of 1\d\d", missed)
        assert (tmp_path / "page.html").stat().st_size < 200_000

    @pytest.mark.parametrize("name", sorted(samples.SAMPLES.keys() - {"lab scores"}))
    def test_every_format_gets_a_page(self, name, tmp_path):
        """The sample of the lab's scores is too small to replay, so that format is tested below."""
        sample = samples.SAMPLES[name]
        for file, content in sample.files.items():
            (tmp_path / file).write_bytes(content)
        source = tmp_path if sample.is_folder else tmp_path / next(iter(sample.files))
        found = runoff.report(source, **sample.options)
        first = next(iter(Page(found.to_html()).sections.values()))
        assert f"{found.ledger.totals.call_count} calls" in first


@pytest.mark.parametrize("name", ["traces.json", "accounting/sample"])
def test_the_labs_own_files_are_marked_as_synthetic(page, shared, undrawn, name):
    sections = page(shared / "reference/lab" / name).sections
    assert "Some figures here are invented" in sections["decision"]
    assert "verifier" in sections


def test_unknown_usage_is_on_the_chart_and_in_the_decision(page, tmp_path, prices):
    rows = [
        {"task_id": task, "answer": "a", "correct": 1, "model": model, "input_tokens": 1000}
        | {"output_tokens": "" if model == "constructor" else 1000}
        for task in "ab"
        for model in ("__proto__", "constructor")
    ]
    found = page(write(tmp_path / "pool.csv", rows), "--prices", prices, "--allow-unknown")
    assert "unknown cost" in found.sections["decision"]
    assert "Incomplete: at least $0.042" in found.sections["money"]
    labels = {"__proto__", "$0.036", "constructor", "$0.006 + 2 unknown calls"}
    assert labels <= set(found.drawn["money"])


@pytest.mark.parametrize(
    ("without", "arguments", "message"),
    [
        ([], ["--max-n", "0"], "--max-n must be"),
        ([], ["--tolerance", "nan"], "tolerance must be"),
        ([], ["--score", "other"], "no score named other"),
        (["correct"], ["--seed", "-1"], "seed must be"),
        (["correct"], ["--max-error-rate", "0.1"], "has no labels"),
        (["latency_ms"], ["--max-p95", "1s"], "holds no times"),
    ],
)
def test_a_bad_request_leaves_the_earlier_page(cli, tmp_path, without, arguments, message):
    (earlier := tmp_path / "page.html").write_text("earlier")
    pool = table(tmp_path / "pool.csv", without=without)
    done = cli("report", pool, *arguments, "--output", earlier)
    assert (done.code, earlier.read_text()) == (2, "earlier")
    assert message in done.err


def test_bad_sources_and_outputs_are_refused(cli, tmp_path):
    pool = table(tmp_path / "pool.csv")
    assert "is an input" in cli("report", pool, "--output", pool).err
    assert "--output report.html" in cli("report", pool).err
    wide = write(tmp_path / "wide.csv", [{"task_id": "q", **{f"score_{i}": 1 for i in range(13)}}])
    assert "up to 12 scores" in cli("report", wide, "--json").err


def test_json_goes_to_stdout_and_the_page_to_its_file(cli, tmp_path, undrawn):
    done = cli("report", table(tmp_path / "pool.csv"), "--json", "--output", "new/page.html")
    missed = json.loads(done.out)["missed"][0]
    assert [c["correct"] for c in missed["candidates"]] == [False, False, False, True]
    assert (tmp_path / "new/page.html").read_text().startswith("<!doctype html>")
