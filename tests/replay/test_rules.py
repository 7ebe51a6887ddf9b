import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import runoff
from runoff import Choice, InputError, Policy, Rule
from runoff_replay.policies.rules.stopping import safe_leads
from tests.replay.made import (
    Candidate,
    by_hand,
    every_policy,
    output_tokens,
    picks,
    random_pools,
    recording,
)

POLICIES = every_policy((1, 3, 7), (None, 20, 55))


@pytest.fixture(scope="module")
def pools():
    return random_pools(1, 120, 7)


@pytest.fixture(scope="module")
def replayed(pools):
    return runoff.replay(recording(pools), policy=POLICIES)


def test_every_rule_picks_and_pays_as_a_plain_loop_does(pools, replayed):
    for row, policy in enumerate(POLICIES):
        expected = [by_hand(policy, pool) for pool in pools.values()]
        assert picks(replayed, row) == [pick for pick, _, _ in expected], policy
        tokens = [
            output_tokens(policy, pool[:drawn])
            for pool, (_, drawn, _) in zip(pools.values(), expected, strict=True)
        ]
        assert replayed.records[row].mean_output_tokens == pytest.approx(np.mean(tokens)), policy


def test_flipping_labels_and_shuffling_rows_changes_no_selection(pools, replayed):
    made = recording(pools)
    changed = replace(
        made,
        labels=made.labels.with_columns(~pl.col("correct"), quality=1 - pl.col("quality")).sample(
            fraction=1, shuffle=True, seed=1
        ),
        scores=made.scores.sample(fraction=1, shuffle=True, seed=2),
        calls=made.calls.sample(fraction=1, shuffle=True, seed=3),
    )
    flipped = runoff.replay(changed, policy=POLICIES)
    assert flipped.rows["correct"].to_list() != replayed.rows["correct"].to_list()
    assert flipped.rows["mean_tokens"].equals(replayed.rows["mean_tokens"])
    assert all(picks(flipped, row) == picks(replayed, row) for row in range(len(POLICIES)))


def test_equal_answers_vote_together_whatever_a_noisy_grader_says():
    pool = [Candidate("x", True), Candidate("y", False), Candidate("y", True)]
    result = runoff.replay(recording({"q": pool}), policy="vote", n=3)
    assert picks(result, 0) == [1]
    assert (result.records[0].correct, result.records[0].missed_available_correct_tasks) == (0, 1)


def test_the_safe_leads_are_those_of_the_paper():
    assert safe_leads(0.95, 6).tolist() == [4, 6, 8, 9, 11, 12]
    assert safe_leads(0.75, 1)[0] == 2  # One vote gives exactly 0.75, which does not exceed it.


def test_sums_that_differ_only_by_rounding_tie():
    pool = [Candidate("x", score=0.3), Candidate("y", score=0.1), Candidate("y", score=0.2)]
    assert picks(runoff.replay(recording({"q": pool}), policy="weighted_vote", n=3), 0) == [0]


def test_weighted_vote_refuses_negative_scores_and_is_not_offered_for_them():
    made = recording({"q": [Candidate(score=1.0), Candidate(score=-0.5)]})
    assert "weighted_vote" not in runoff.replay(made).rows["policy"]
    with pytest.raises(InputError, match=r"q/1 .* must not be negative"):
        runoff.replay(made, policy="weighted_vote")


def shortest(pool):
    return Choice(stop=False, pick=pool.highest(-pool.output_tokens))


def test_a_function_is_a_rule(pools):
    def expected(pool):
        ready = [i for i, c in enumerate(pool[:4]) if c.generated]
        return min(ready, key=lambda i: pool[i].tokens, default=None)

    result = runoff.replay(recording(pools), policy=shortest, n=4)
    assert result.records[0].policy == "shortest"
    assert picks(result, 0) == [expected(pool) for pool in pools.values()]


def test_a_rule_of_ones_own_can_stop_early_and_sees_only_what_it_drew(pools):
    widths = set()

    def passing(pool):
        widths.add(pool.score.shape[1])
        pick = pool.highest(np.where(pool.score >= 0.5, 0, np.nan))
        return Choice(pick >= 0, pick)

    rules = [Rule("passing", passing, needs_score=True, batch=1), "first_passing"]
    ours, theirs = runoff.replay(recording(pools), policy=rules, n=3, threshold=0.5).records
    assert widths == {1, 2, 3}
    assert (ours.correct, ours.mean_tokens) == (theirs.correct, theirs.mean_tokens)


@pytest.mark.parametrize("choice", [Choice(False, 1), Choice(False, 5), Choice(False, 0.0), None])
def test_a_rule_may_pick_only_an_eligible_candidate(choice):
    made = recording({"q": [Candidate(), Candidate(generated=False)]})
    with pytest.raises(InputError, match="The rule <lambda> must"):
        runoff.replay(made, policy=lambda pool: choice, n=2)


def test_a_policy_survives_its_file_and_its_text(tmp_path):
    for policy in random.Random(0).sample(POLICIES, 30):
        (tmp_path / "policy.json").write_text(policy.to_json())
        assert Policy.load(tmp_path / "policy.json") == Policy.parse(str(policy)) == policy
    (tmp_path / "policy.json").write_text(Policy(shortest, 2).to_json())
    assert Policy.load(tmp_path / "policy.json", [shortest]) == Policy(shortest, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"rule": "vote", "n": 0}', "n must be a whole number"),
        ('{"rule": "voting", "n": 2}', "no rule named 'voting'"),
        ('{"rule": "vote", "n": 2, "deadline": 5}', "takes no deadline"),
        ('{"rule": "vote", "n": 2, "threshold": 5}', "takes no threshold"),
        ('{"rule": "first_passing", "n": 2}', "needs a value for threshold"),
        ('{"rule": "adaptive_vote", "n": 2, "confidence": 95}', "below 1"),
        ('{"format_version": 4, "rules": []}', "Upgrade"),
    ],
)
def test_a_bad_policy_file_is_refused_with_its_name(tmp_path, content, message):
    (tmp_path / "policy.json").write_text(content)
    with pytest.raises(InputError, match=f"policy.json.*{message}"):
        Policy.load(tmp_path / "policy.json")
