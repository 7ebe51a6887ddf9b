from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import runoff

CASES = st.lists(st.tuples(st.integers(0, 2), st.integers(2, 9), st.integers(2, 5)), min_size=2)


def table(cases):
    return [{"task_id": task, "human": human, "judge": judge} for task, human, judge in cases]


@given(CASES)
def test_the_share_of_ordered_pairs_is_that_of_a_plain_loop(cases):
    shares = []
    for task in {case[0] for case in cases}:
        pairs = combinations([case for case in cases if case[0] == task], 2)
        signs = [np.sign((a[1] - b[1]) * (a[2] - b[2])) for a, b in pairs if a[1] != b[1]]
        shares += [(np.mean(signs) + 1) / 2] if signs else []
    found = runoff.judge.agreement(table(cases))
    assert found.mixed_tasks == len(shares)
    assert found.auc == (pytest.approx(np.mean(shares)) if shares else None)


def test_a_missing_rating_counts_against_the_judge_at_the_gate():
    cases = [(task, quality, quality) for task in range(100) for quality in (2, 3, 4)]
    assert runoff.judge.agreement(table(cases)).verdict == "fit"
    holed = [(task, human, "n/a?" if human == 3 else str(judge)) for task, human, judge in cases]
    found = runoff.judge.agreement(table(holed))
    assert (found.auc, found.errors, found.verdict) == (1, 100, "unfit")
    assert found.criteria[0].value == pytest.approx(1 / 3)


def test_cases_of_no_task_have_a_correlation_and_no_verdict():
    human, judge = [2, 3, 4, 5, 2, 4], [2.5, 2, 4, 4.5, 3, 5]
    found = runoff.judge.agreement({"human": human, "judge": judge})
    assert found.rank_correlation == pytest.approx(spearmanr(human, judge).statistic)
    assert (found.auc, found.verdict) == (None, "inconclusive")


def test_the_judges_of_real_stories_rank_better_than_chance_and_are_not_fit(cli, shared):
    path = shared / "data/pools/hanna-stories.csv"
    options = ["--score", "beluga", "--quality-scale", "1..5"]
    found = cli("judge", "agreement", path, *options, "--json").json
    stories = pl.read_csv(path)
    expected = spearmanr(stories["quality"], stories["score_beluga"]).statistic
    assert found["rank_correlation"] == pytest.approx(expected)
    assert 0.5 < found["auc_interval"][0] < found["auc_interval"][1] < 0.8
    assert found["verdict"] == "unfit"
    assert "ratings" in cli("judge", "agreement", path, *options, "--threshold", 2).err
