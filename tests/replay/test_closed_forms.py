import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runoff
from benchmarks.interval_coverage import coverage
from runoff_replay.engine import closed_forms
from runoff_replay.lab.exact import AnswerType, best_of, enumerated
from runoff_replay.stats.intervals import error_bound, quantile_interval, share_interval
from tests.replay.made import (
    Candidate,
    by_hand,
    every_policy,
    output_tokens,
    random_pools,
    recording,
)


def over_all_orders(policy, pool):
    totals, orders = np.zeros(4), list(permutations(pool, policy.n))
    for order in orders:
        pick, drawn, _ = by_hand(policy, order)
        totals += (
            pick is not None and order[pick].answer is not None,
            pick is not None and order[pick].correct,
            any(c.correct and c.generated for c in order),
            output_tokens(policy, order[:drawn]),
        )
    return totals / len(orders)


def figures(row):
    tokens = row.mean_output_tokens * row.tasks
    return [row.answered, row.correct, row.available_correct_tasks, tokens]


@pytest.mark.parametrize("seed", range(3))
def test_all_pools_equal_enumeration_under_ties_thresholds_and_deadlines(seed):
    pools, policies = random_pools(seed, 4, [3, 4, 5, 4]), every_policy((1, 2, 3), (None, 25))
    result = runoff.replay(recording(pools), policy=policies, pools="all")
    for policy, row in zip(policies, result.records, strict=True):
        expected = sum(over_all_orders(policy, pool) for pool in pools.values())
        assert figures(row) == pytest.approx(expected), policy


def test_sampled_orders_come_close_to_enumeration():
    pools, policies = random_pools(7, 5, 8), every_policy((3,), (None,))
    result = runoff.replay(recording(pools), policy=policies, pools="all")
    for policy, row in zip(policies, result.records, strict=True):
        expected = sum(over_all_orders(policy, pool) for pool in pools.values())
        assert figures(row) == pytest.approx(expected, rel=0.03), policy


def test_best_of_k_shares_a_tie():
    pairs = [(0.9, False), (0.9, True), (0.5, True), (0.1, False)]
    made = recording({"q": [Candidate(score=s, correct=c) for s, c in pairs]})
    rows = runoff.replay(made, policy="proxy", n=[1, 2, 3, 4], pools="all").rows
    assert rows["correct"].to_list() == pytest.approx([1 / 2, 7 / 12, 1 / 2, 1 / 2])


@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_availability_never_falls_as_n_grows(correct):
    size = len(correct)
    curve = [1 - closed_forms.within(size, n + 1)[size - sum(correct)] for n in range(size)]
    assert curve == sorted(curve)
    assert [curve[0], curve[-1]] == pytest.approx([np.mean(correct), float(any(correct))])


def test_a_row_depends_on_the_seed_but_not_on_the_executor_or_the_other_rows():
    """There are enough tasks for two blocks, and enough policies for two passes over them."""
    made, vote = recording(random_pools(3, 4200, 9)), runoff.Policy("vote", 3)
    others = [runoff.Policy("proxy_threshold", 2, threshold=k / 500) for k in range(500)]
    (alone,) = runoff.replay(made, policy=vote, pools="all").records
    with ThreadPoolExecutor(2) as executor:
        policies = [vote.with_n(8), *others, vote]
        together = runoff.replay(made, policy=policies, pools="all", executor=executor)
    assert together.records[-1] == alone
    assert runoff.replay(made, policy=vote, pools="all", seed=1).records[0] != alone


def test_an_expected_cost_is_exact(prices):
    made = recording({"q": [Candidate(tokens=tokens) for tokens in (0, 0, 1)]})
    row = runoff.replay(made, policy="first", n=1, pools="all", prices=prices).records[0]
    assert row.policy_cost_usd == Decimal("0.000305")


answer_types = st.builds(
    AnswerType, st.integers(1, 9), st.integers(-2, 2).map(lambda s: Fraction(s, 2)), st.booleans()
)


@given(st.lists(answer_types, min_size=1, max_size=4), st.integers(1, 4))
def test_exact_equals_enumeration(types, n):
    assert best_of(types, n) == enumerated(types, n)


def fixture(*entries):
    keys = ("id", "answer", "weight", "proxy_score")
    candidates = [dict(zip(keys, entry, strict=True)) for entry in entries]
    return json.dumps({"expected_answer": 1, "candidates": candidates})


def test_exact_takes_tied_fractional_and_negative_scores(cli, tmp_path):
    (tmp_path / "f.json").write_text(fixture(("a", 1, 1, -0.1), ("b", 2, 1, -0.1), ("c", 3, 2, -7)))
    (row,) = cli("exact", "--fixture", "f.json", "-n", "2", "--json").json["rows"]
    assert (row["selected_correct_exact"], row["correct_available_exact"]) == ("3/8", "7/16")
    assert row["mean_selected_proxy_score"] == -1.825


def test_exact_reports_only_the_enumerations_that_it_ran(cli, tmp_path):
    (tmp_path / "f.json").write_text(fixture(*((i, i, 1, i) for i in range(30))))
    validation = cli("exact", "--fixture", "f.json", "--json").json["validation"]
    assert validation["exhaustive_enumeration_n"] == [1, 2]
    assert "most accurate at n=2: 72.00%" in cli("exact").out


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([], "length >= 1"),
        ([("a", 1, 0, 1)], "weight"),
        ([("a", "1", 1, 1)], "text in one place"),
        ([("a", 1, 1.5, 1)], "weight"),
        ([("a", 1, True, 1)], "weight"),
        ([("a", 1, 1, float("nan"))], "finite"),
        ([("a", 1, 1, "1e999999")], "finite"),
        ([("a", 1, 1, 1), ("a", 2, 1, 2)], "repeated"),
    ],
)
def test_exact_refuses_a_bad_fixture(cli, tmp_path, entries, message):
    (tmp_path / "f.json").write_text(fixture(*entries))
    done = cli("exact", "--fixture", "f.json")
    assert (done.code, "f.json" in done.err, message in done.err) == (2, True, True)


@pytest.mark.parametrize(
    "cell",
    [
        (20, 0.98, "none", "right or wrong"),
        (20, 0.5, "uneven", "right or wrong"),
        (30, 0.05, "fives", "mean over pools"),
        (100, 0.5, "none", "paired"),
    ],
)
def test_intervals_cover(cell):
    assert coverage(*cell, repeats=600) >= 0.93


def test_an_interval_never_collapses_and_one_group_gives_none():
    assert share_interval(np.ones(20), None)[0] < 0.85
    assert share_interval(np.ones(20), np.zeros(20, int)) is None


def test_quantile_intervals_use_the_textbook_order_statistics():
    assert quantile_interval(np.arange(1.0, 101), 0.5) == (40, 61)
    assert quantile_interval(np.arange(1.0, 21), 0.95) == (17, None)


def test_a_rate_of_a_tenth_takes_29_answers_without_error():
    assert error_bound(0, 29) < 0.1 < error_bound(0, 28)
