from itertools import combinations_with_replacement, product

import numpy as np
import pytest

from runoff import Policy
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.worst_loss import WorstLosses
from runoff_replay.engine.pairing import agreement
from runoff_replay.engine.sweep import Sweep
from tests.replay.made import Candidate, recording

VOTE = Policy("vote", 12)


@pytest.mark.parametrize("size", [12, 16])
def test_no_random_pool_loses_more_than_the_worst_loss(size):
    random = np.random.default_rng(size)
    pools = {}
    for task in range(100):
        shares = random.dirichlet(np.full(random.integers(2, 8), 4))
        answers = random.choice(len(shares), size, p=shares)
        right = np.bincount(answers).argmax()
        blank = random.choice([None, 1])
        pools[f"q{task}"] = [
            Candidate(None if a == blank else str(a), a == right != blank) for a in answers
        ]
    policies = [Policy("first", 1), Policy("vote", 5), Policy("adaptive_vote", 12, confidence=0.9)]
    policies += [Policy("lead_vote", n, margin=margin) for n in (8, 12) for margin in (2, 4, 5)]
    task_set, sweep = TaskSet.of(recording(pools)), Sweep("all", rows_wanted=40_000, timed=False)
    baseline, *others = sweep.performances(task_set, [VOTE, *policies])
    worst = WorstLosses(VOTE, size)
    for policy, performance in zip(policies, others, strict=True):
        met = (baseline.correct - performance.correct).max()
        assert worst.of(policy) - 0.3 < met < worst.of(policy) + 0.05, policy


@pytest.mark.parametrize("size", [12, 13, 16])
def test_no_close_pool_disagrees_more_than_the_worst_loss_of_agreement(size):
    leaders = [votes for count in (2, 3) for votes in product(range(2, 9), repeat=count)]
    pools = {
        str(votes): [Candidate(str(a)) for a in np.repeat(range(len(votes)), votes)]
        + [Candidate(f"other {place}") for place in range(size - sum(votes))]
        for votes in leaders
        if size - 2 <= sum(votes) <= size and votes == tuple(sorted(votes))
    }
    policies = [Policy("adaptive_vote", 12, confidence=chance) for chance in (0.8, 0.9, 0.95)]
    policies += [Policy("lead_vote", 12, margin=margin) for margin in (2, 3, 4)]
    task_set = TaskSet.of(recording(pools))
    sweep = Sweep("all", rows_wanted=10**6, timed=False, paired=True)
    baseline, *others = sweep.performances(task_set, [VOTE, *policies])
    worst = WorstLosses(VOTE, size, of_agreement=True)
    for policy, performance in zip(policies, others, strict=True):
        met = 1 - agreement(task_set, performance, baseline).min()
        assert worst.of(policy) - 0.05 < met < 1.2 * worst.of(policy) + 0.02, policy


def test_only_stopping_when_the_vote_is_decided_loses_nothing():
    worst = WorstLosses(VOTE, 16)
    assert worst.of(Policy("lead_vote", 12, margin=7)) == 0
    assert worst.of(Policy("lead_vote", 12, margin=6)) > 0


@pytest.mark.parametrize(
    "policy",
    [
        Policy("lead_vote", 12, margin=7, spare=1),
        Policy("lead_vote", 12, margin=7, deadline_ms=100),
        Policy("vote", 12, arms=("other",)),
        Policy("proxy", 12, score="judge"),
    ],
)
def test_a_policy_that_sees_other_candidates_or_scores_can_lose_a_whole_task(policy):
    assert WorstLosses(VOTE, 16).of(policy) == 1


@pytest.mark.parametrize(("size", "n"), [(2, 2), (4, 2), (5, 4), (6, 6)])
def test_no_small_pool_at_all_loses_more_than_the_worst_loss(size, n):
    make_ups = combinations_with_replacement(["right", "b", "c", "d", "e", None], size)
    pools = {
        f"q{task}": [Candidate(answer, answer == "right") for answer in answers]
        for task, answers in enumerate(make_ups)
        if "right" in answers
    }
    policies = [Policy("first", 1)]
    for fewer in range(2, n + 1):
        policies += [Policy("vote", fewer), Policy("adaptive_vote", fewer, confidence=0.8)]
        policies += [Policy("lead_vote", fewer, margin=margin) for margin in (1, 2, 3)]
    task_set, sweep = TaskSet.of(recording(pools)), Sweep("all", rows_wanted=10**6, timed=False)
    baseline, *others = sweep.performances(task_set, [Policy("vote", n), *policies])
    worst = WorstLosses(Policy("vote", n), size)
    for policy, performance in zip(policies, others, strict=True):
        met = (baseline.correct - performance.correct).max()
        assert met == pytest.approx(worst.of(policy), abs=0.035), policy
