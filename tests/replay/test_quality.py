"""Replay on ratings, without labels, and on code whose verifier is its tests."""

import random

import anyio
import numpy as np
import polars as pl
import pytest

import runoff
from runoff import InputError
from tests.deciding.tables import candidate, votes, written

RATED = {"q0": [(1, 0.1), (4, 0.9), (5, 0.5)], "q1": [(3, 0.7), (2, 0.7), (2, 0.1)]}


@pytest.fixture
def rated(tmp_path):
    rows = [
        {"task_id": task, "quality": quality, "score": score}
        for task, pool in RATED.items()
        for quality, score in pool
    ]
    return written(tmp_path / "rated.csv", rows)


def flat(text):
    return " ".join(text.split())


def test_a_row_gives_quality_in_the_units_of_its_scale(rated):
    result = runoff.replay(rated, quality_scale="1..5", policy=["first:n=1", "proxy:n=3"])
    figures = result.rows.select("mean_quality", "best_available_quality", "pass_at_n_pct")
    assert figures.rows() == [(2, 2, None), (3.5, 4, None)]
    assert result.diagnostics(1)["selected_quality"].to_list() == [4, 3]
    low, high = result.records[1].quality_interval
    assert 1 <= low < 3.5 < high <= 5


def test_over_all_pools_the_best_available_is_the_expected_best_of_n(rated):
    (row,) = runoff.replay(rated, quality_scale="1..5", policy="proxy:n=2", pools="all").records
    assert row.best_available_quality == pytest.approx((4 + 5 + 5 + 3 + 3 + 2) / 6)


def test_a_scores_auc_is_the_share_of_unequal_pairs_that_it_orders_rightly(rated):
    (verifier,) = runoff.replay(rated, quality_scale="1..5").diagnosis.verifiers
    assert verifier.auc == pytest.approx((2 / 3 + 1.5 / 2) / 2, abs=1e-4)


def test_ratings_are_never_called_right_or_correct(cli, rated):
    scale = ["--quality-scale", "1..5"]
    replayed, listed = cli("replay", rated, *scale).out, cli("show", rated, *scale).out
    shown = cli("show", rated, "q0", *scale).out
    compared = cli("compare", "first:n=1", "proxy:n=3", "--on", rated, *scale).out

    assert "a mean quality of 3.50 on 1..5" in flat(replayed)
    assert "picks candidate 1, of quality 4" in shown
    assert "mean quality" in listed
    assert "where a point is 0.04 on 1..5" in flat(compared)
    for word in ("correct", "right", "accura"):
        assert word not in (replayed + listed + shown + compared).lower()


def test_runs_on_different_scales_are_not_compared(rated):
    sides = (runoff.load(rated, quality_scale=scale) for scale in ("1..5", "0..10"))
    with pytest.raises(InputError, match=r"1\.\.5 .* 0\.\.10"):
        runoff.compare(*sides)


@pytest.mark.parametrize("shape", [(2, 2), (0.3, 6), (8, 0.2), (0.1, 0.1)])
def test_intervals_on_skewed_ratings_cover_the_mean(tmp_path, shape):
    samples, tasks = 300, 25
    table = pl.DataFrame(
        {
            "task_id": range(samples * tasks),
            "sample": np.arange(samples).repeat(tasks),
            "quality": np.random.default_rng(0).beta(*shape, samples * tasks),
        }
    )
    table.write_csv(tmp_path / "samples.csv")
    rows = runoff.replay(tmp_path / "samples.csv", policy="first:n=1", by="sample").records
    mean = shape[0] / sum(shape)
    assert (
        np.mean([row.quality_interval[0] <= mean <= row.quality_interval[1] for row in rows]) > 0.93
    )


def without_labels(tmp_path, rows):
    pl.DataFrame(rows).drop("correct").write_csv(tmp_path / "unlabelled.csv")
    return tmp_path / "unlabelled.csv"


def test_without_labels_rows_give_agreement_with_the_full_vote(cli, tmp_path):
    answers = {0: [1, 2, 2], 1: [5, 5, 5], 2: [7, 7, 8], 3: [3, 4, 4]}
    path = without_labels(tmp_path, [candidate(t, a) for t, own in answers.items() for a in own])
    done = cli("replay", path, "--policy", "first,vote", "-n", "1,3", "--json")

    assert done.json["agreement_with"] == "vote:n=3"
    assert [row["agreement_pct"] for row in done.json["rows"]] == [50, 50, 50, 100]
    for key in ("correct", "correct_per_task_pct", "mean_quality", "available_correct_tasks"):
        assert {row[key] for row in done.json["rows"]} == {None}
    assert [row["mean_tokens"] for row in done.json["rows"]] == [100, 100, 100, 300]
    (row,) = runoff.replay(path, policy="first:n=1", pools="all").records
    assert row.agreement_pct == 75


def test_without_labels_the_text_promises_no_accuracy(cli, tmp_path):
    done = cli("replay", without_labels(tmp_path, votes(60, 16)))
    assert (done.code, "gives the same answer as a vote of 16" in flat(done.out)) == (0, True)
    assert not any(word in done.out for word in ("correct", "accura", "pass@"))


@pytest.fixture
def programs(tmp_path):
    rng = random.Random(0)
    rows = [
        {"task_id": task, "answer": f"def f(): return {task} + {draw}", "score": int(passes)}
        | {"correct": passes and rng.random() < 0.8}
        for task in range(30)
        for draw in range(8)
        for passes in [rng.random() < 0.5]
    ]
    return written(tmp_path / "programs.csv", rows)


def test_code_gets_no_votes_and_no_advice_to_extract_a_number(cli, programs):
    assert set(runoff.replay(programs).rows["policy"]) == {"first", "proxy"}
    done = cli("replay", programs)
    assert "extract" not in done.out + done.err
    assert runoff.replay(programs, policy="vote").rows.height == 4


def test_rated_essays_without_scores_get_no_votes_either(cli, programs):
    pl.read_csv(programs).select("task_id", "answer", quality=1 + 3 * pl.col("score")).write_csv(
        programs
    )
    done = cli("replay", programs, "--quality-scale", "1..5")
    assert (done.code, "best of n" in done.out) == (0, True)
    assert not any(word in done.out for word in ("maj@n", "extract", "Blocking"))


def test_best_of_n_that_stops_at_a_known_top_gets_rows_with_the_same_picks(programs):
    result = runoff.replay(programs, n=8)
    every, stopping = (row for row in result.records if row.policy == "proxy")
    assert (stopping.stop_at, stopping.correct) == (1, every.correct)
    assert stopping.mean_candidates < 3 < every.mean_candidates


def test_without_labels_or_answers_rows_are_held_against_the_highest_score(programs):
    pl.read_csv(programs).select("task_id", "score").write_csv(programs)
    result = runoff.replay(programs, n=8)
    assert result.agreement_with == "proxy:n=8,score=score"
    first, *best_of_n = (row.agreement_pct for row in result.records)
    assert (first < 70, best_of_n) == (True, [100, 100])


def test_a_live_run_that_stops_early_claims_no_best_of_n(cli, tmp_path):
    async def generate(task, call):
        call.no_model()
        call.score(1)
        return str(2 + call.candidate)

    evaluation = runoff.Evaluation(generate=generate, grade=lambda answer, _: int(answer))
    tasks = [{"id": "q", "input": "Write.", "reference": "A story"}]
    options = {"output_dir": tmp_path / "live", "quality_scale": "1..5"}
    anyio.run(lambda: runoff.run(evaluation, tasks, policy="proxy:n=4,stop_at=1", **options))
    (row,) = runoff.replay(tmp_path / "live").records
    assert (row.mean_quality, row.best_available_quality) == (2, None)
    assert "best of n" not in cli("replay", "live").out.lower()


def test_a_top_score_that_the_recording_exceeds_is_refused(rated):
    with pytest.raises(InputError, match=r"goes up to 0\.9"):
        runoff.replay(rated, quality_scale="1..5", policy="proxy", score_max=0.5)


def test_hannas_stories(shared):
    path, options = shared / "data/pools/hanna-stories.csv", {"quality_scale": "1..5"}
    rows = runoff.replay(
        path, policy="proxy", score="beluga", n=[1, 2, 4, 8], pools="all", **options
    )
    assert rows.rows["mean_quality"].round(3).to_list() == [2.429, 2.582, 2.684, 2.747]
    assert rows.rows["best_available_quality"].round(3).to_list() == [2.429, 2.718, 2.957, 3.165]


def test_humaneval_java_stops_at_the_top_rating(shared):
    path = shared / "data/pools/humaneval-java-judged.csv"
    rows = runoff.replay(path, policy=["first", "proxy"], n=20, score_max=4).records
    assert [row.correct for row in rows] == [48, 67, 67]
    assert rows[-1].mean_candidates == pytest.approx(1.80625, abs=1e-4)


def test_terminal_benchs_published_figures(shared):
    path = shared / "data/pools/terminal-bench-deepseek.csv"
    single, race = runoff.replay(path, policy=["first:n=1", "fastest:n=5"]).records
    assert [round(row.pass_at_n_pct, 1) for row in (single, race)] == [78.7, 96.6]
    assert (round(race.correct_per_task_pct, 1), f"{race.policy_cost_usd:.2f}") == (91, "11.49")
