import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy.stats import binomtest

import runoff
from benchmarks.judge_coverage import Scenario, simulate
from tests.judging.tables import verdict_rows, write_csv


def judged(passes, fails, missing=0):
    return [{"judge": word} for word in ["pass"] * passes + ["fail"] * fails + ["??"] * missing]


def test_the_published_vector(cli, tmp_path):
    items = write_csv(tmp_path / "judged.csv", judged(400, 600))
    labels = write_csv(tmp_path / "labels.csv", verdict_rows(tp=180, fn=20, fp=60, tn=140))
    found = cli("judge", "correct", items, "--validation", labels, "--json").json
    assert found["pass_rate"] == approx(1 / 6)
    assert found["interval"] == approx([0.05635, 0.26273], abs=5e-6)
    assert "16.7% (5.6% to 26.3%)" in cli("judge", "correct", items, "--validation", labels).out


def test_items_without_a_verdict_widen_the_interval_to_either_side():
    labels = verdict_rows(tp=95, fn=5, fp=5, tn=95)
    whole, holed = (runoff.judge.correct(judged(7, 1, gone), labels) for gone in (0, 2))
    assert (holed.n, holed.errors, holed.judged_pass_rate) == (8, 2, 7 / 8)
    assert holed.judged_pass_range == approx((0.7, 0.9))
    assert holed.interval == approx((0.8 * whole.interval[0], 0.8 * whole.interval[1] + 0.2))


@pytest.mark.parametrize(
    ("items", "counts", "message"),
    [
        (judged(5, 5), {"tp": 7, "fn": 3, "fp": 7, "tn": 3}, "no better than chance"),
        (judged(5, 5), {"tp": 9}, "no labelled fail"),
        (judged(5, 5), {"tn": 9}, "no labelled pass"),
        (judged(0, 0, 5), {"tp": 9, "tn": 9}, "readable verdict"),
    ],
)
def test_a_correction_that_cannot_be_made_is_refused(items, counts, message):
    with pytest.raises(runoff.InputError, match=message):
        runoff.judge.correct(items, verdict_rows(**counts))


@pytest.mark.integration
@pytest.mark.parametrize("labelling", ["plain", "misleading"])
def test_intervals_cover_and_a_poor_judge_is_seldom_fit(labelling):
    """The short form of benchmarks/judge_coverage.py. A true 95% reads under 88% 1 time in 700."""
    shares = simulate(Scenario(labelling, 100, fail_share=0.3, tpr=0.95, tnr=0.7), trials=100)
    assert shares.pop("fit") < 0.05
    assert min(shares.values()) >= 0.88, shares


def own_sample(human, judge, chosen):
    items = pl.DataFrame({"case_id": np.arange(len(human)), "human": human, "judge": judge})
    return runoff.judge.correct(items.drop("human"), items[chosen])


def alone(labels):
    low, high = binomtest(int(labels.sum()), len(labels)).proportion_ci()
    return high - low


@pytest.mark.parametrize(("tpr", "tnr"), [(0.95, 0.9), (0.5, 0.5), (1, 0), (0.2, 0.3)])
def test_labels_of_the_judged_set_are_never_made_less_sure_by_the_judge(tpr, tnr):
    random = np.random.default_rng(0)
    human = random.random(1000) < 0.2
    judge = random.random(1000) < np.where(human, tpr, 1 - tnr)
    held = 0
    for _ in range(50):
        chosen = random.choice(1000, 100, replace=False)
        low, high = own_sample(human, judge, chosen).interval
        assert high - low <= alone(human[chosen]) + 1e-9
        held += low <= human.mean() <= high
    assert held >= 43


@pytest.mark.parametrize("by", ["human", "judge"])
def test_a_sample_that_was_balanced_still_holds_the_truth(by):
    random = np.random.default_rng(1)
    human = random.random(5000) < 0.1
    judge = random.random(5000) < np.where(human, 0.8, 0.1)
    side = {"human": human, "judge": judge}[by]
    chosen = np.r_[np.flatnonzero(side)[:150], np.flatnonzero(~side)[:150]]
    found = own_sample(human, judge, chosen)
    assert found.interval[0] <= human.mean() <= found.interval[1]
    assert [finding.code for finding in found.findings] == ["skewed_sample"]


def test_ids_that_two_unrelated_tables_share_do_not_make_a_sample():
    random = np.random.default_rng(2)
    human = random.random(100) < 0.5
    items = {"case_id": list(range(500)), "judge": (random.random(500) < 0.5).tolist()}
    labels = {"case_id": list(range(100)), "human": human.tolist(), "judge": human.tolist()}
    assert runoff.judge.correct(items, labels).method == "error rates"


def test_a_weak_judge_of_real_stories_sharpens_their_labels(shared):
    stories = pl.read_csv(shared / "data/pools/hanna-stories.csv")
    human, judge = (stories["quality"] >= 3).to_numpy(), (stories["score_beluga"] >= 2.5).to_numpy()
    assert round(100 * human.mean(), 1) == 14.7
    random, gains = np.random.default_rng(0), []
    for _ in range(21):
        chosen = random.choice(960, 100, replace=False)
        low, high = own_sample(human, judge, chosen).interval
        gains.append(alone(human[chosen]) - (high - low))
    assert min(gains) > -1e-9
    assert np.median(gains) > 0.002
