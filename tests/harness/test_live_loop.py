"""The live loop on a mock clock, held to replay and to the simulator on the same candidates."""

import random
from collections import Counter
from dataclasses import replace
from functools import partial

import anyio
import numpy as np
import pytest
import trio
from trio.testing import MockClock

import runoff
from runoff import Choice, Policy, Rule
from runoff_harness.live.loop import Drawn, drive
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine import shortcuts
from runoff_replay.engine.askers import ByPools
from runoff_replay.engine.simulator import simulate
from runoff_replay.engine.sweep import Sweep
from tests.harness.clock import on_mock_clock
from tests.replay.made import Candidate, recording

ARMS = ("small", "medium", "large")
SIZE = 27  # Enough of each arm for three stages of nine.


def passes_twice(pool, bar=0.5):
    passing = pool.score >= bar
    lacking = 2 - passing.sum(axis=1)
    return Choice(lacking <= 0, pool.highest(np.where(passing, -pool.end_ms, np.nan)), lacking)


def short_and_not_small(pool, to_come, most):
    pick = pool.highest(np.where(pool.arm == "small", np.nan, -pool.output_tokens))
    return Choice((pool.output_tokens < most).any(axis=1) | (to_come == 1), pick)


RULES = [
    ("first", {}),
    ("proxy", {}),
    ("proxy_threshold", {"threshold": 0.9}),
    ("vote", {}),
    ("weighted_vote", {}),
    ("softmax_vote", {"score_temperature": 0.3}),
    ("first_passing", {"threshold": 0.9}),
    ("adaptive_vote", {"confidence": 0.85}),
    ("lead_vote", {"margin": 2}),
    ("lead_vote", {"margin": 4}),
    ("window_vote", {"window": 2}),
    ("fastest", {"finishers": 2}),
    (Rule("eager", passes_twice, needs_score=True, batch=3, eager=True), {}),
    (Rule("all_at_once", passes_twice, needs_score=True, eager=True), {"bar": 0.9}),
    (Rule("batched", short_and_not_small, batch=2), {"most": 12}),
    ("proxy", {"stop_at": 1}),
]


def pools_of(seed, tasks):
    rng = random.Random(seed)

    def candidate(arm):
        return Candidate(
            answer=rng.choice(["a", "a", "a", "b", "b", "c", None]),
            score=rng.choice([0.0, 0.25, 0.5, 0.5, 1.0, None]),
            generated=rng.random() < 0.85,
            generation_ms=rng.uniform(5, 40),
            verification_ms=rng.uniform(1, 10),
            tokens=rng.randrange(50),
            arm=arm,
        )

    arms = ARMS * SIZE
    return {f"q{t}": [candidate(arm) for arm in rng.sample(arms, len(arms))] for t in range(tasks)}


def random_policy(rng, rule, parameters, stages):
    later = None
    if stages > 1:
        later = random_policy(rng, *rng.choice(RULES), stages - 1)
    return Policy(
        rule,
        rng.randint(1, 9),
        spare=rng.choice([0, 0, 1, 3]),
        max_in_flight=rng.choice([None, None, 1, 2, 3]),
        arms=rng.choices(ARMS, k=rng.choice([1, 1, 2, 3])),
        then=later,
        **parameters,
    )


async def run_live(policy, pool):
    """The pick, the output tokens that it launched, how many, the time, and the most in flight."""
    waiting = {arm: [i for i, one in enumerate(pool) if one.arm == arm] for arm in ARMS}
    launches, tally, began = {}, Counter(), anyio.current_time()

    async def draw(stage, one, generation_ms):
        verified = stage.needs_score and one.generated
        tally.update(begun=1, flying=1, tokens=one.tokens + 5 * verified)
        tally["most"] = max(tally["most"], tally["flying"])
        try:
            await anyio.sleep((generation_ms + one.verification_ms * verified) / 1000)
        finally:
            tally["flying"] -= 1
        now_ms = 1000 * (anyio.current_time() - began)
        return Drawn(one.generated, now_ms, one.answer, one.score, one.tokens)

    def launch(indexes, stage, arm):
        launches.update({index: waiting[arm].pop(0) for index in indexes})
        choices = [pool[launches[index]] for index in indexes]
        slowest_ms = max(one.generation_ms for one in choices)
        return [partial(draw, stage, one, slowest_ms) for one in choices]

    driven = await drive(policy, launch)
    assert tally["flying"] == 0
    assert tally["most"] <= policy.fan_out
    pick = -1 if driven.pick is None else launches[driven.pick]
    return pick, tally["tokens"], tally["begun"], 1000 * (anyio.current_time() - began)


def on_a_mock_clock(function, *arguments):
    return trio.run(function, *arguments, clock=MockClock(autojump_threshold=0))


@pytest.fixture(scope="module")
def pools():
    return pools_of(0, 5)


@pytest.fixture(scope="module")
def task_set(pools):
    return TaskSet.of(recording(pools))


@pytest.mark.parametrize("rounds", [1, pytest.param(15, marks=pytest.mark.integration)])
@pytest.mark.parametrize("number", range(len(RULES)))
@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_the_live_loop_launches_cancels_and_picks_as_replay_does(
    pools, task_set, number, rounds, backend
):
    rng, policies = random.Random(number), []
    for stages in (1, 1, 1, 1, 1, 1, 2, 2, 2, 3) * rounds:
        policy = random_policy(rng, *RULES[number], stages)
        deadline_ms = rng.choice([None, None, rng.uniform(10, 150)])
        policies.append(task_set.fit(replace(policy, deadline_ms=deadline_ms)))
    policies += [policy.with_choices(rng.choice([2, 8])) for policy in policies[::4]]

    async def every_task(policy):
        return [await run_live(policy, pool) for pool in pools.values()]

    for policy, replayed in zip(policies, Sweep().performances(task_set, policies), strict=True):
        ran = on_mock_clock(partial(every_task, policy), backend)
        picks, tokens, drawn, times_ms = zip(*ran, strict=True)
        assert list(picks) == replayed.pick.tolist(), policy
        assert list(drawn) == replayed.drawn.tolist(), policy
        assert sum(tokens) == replayed.spent["output_tokens"], policy
        assert times_ms == pytest.approx(replayed.latency_ms.tolist()), policy


@pytest.mark.parametrize(
    "pools_kind", ["prefix", pytest.param("all", marks=pytest.mark.integration)]
)
def test_every_fast_path_gives_what_the_simulator_does(monkeypatch, pools_kind):
    rng, task_set = random.Random(1), TaskSet.of(recording(pools_of(1, 12)))
    families = [random_policy(rng, *rule, stages) for rule in RULES for stages in (1, 1, 2)]
    families += [Policy(rule, 1, arms=ARMS[:2], **parameters) for rule, parameters in RULES]
    families += [family.with_choices(3) for family in families[::2]]
    policies = [task_set.fit(family.with_n(n)) for family in families for n in (1, 2, 5, 18)]
    sweep = Sweep(pools_kind, rows_wanted=1)
    fast = list(sweep.performances(task_set, policies))

    def simulated(stages, queue, *, timed):
        return (simulate(stage, queue, ByPools) for stage in stages)

    monkeypatch.setattr(shortcuts, "runs", simulated)
    slow = sweep.performances(task_set, policies)
    for policy, ours, theirs in zip(policies, fast, slow, strict=True):
        assert (ours.pick.tolist(), ours.spent) == (theirs.pick.tolist(), theirs.spent), policy
        assert ours.answered.tolist() == theirs.answered.tolist(), policy
        assert np.allclose(ours.latency_ms, theirs.latency_ms), policy


@pytest.mark.parametrize("rule", ["adaptive_vote", "lead_vote"])
def test_without_spare_a_stopping_vote_picks_and_pays_as_one_at_a_time_but_sooner(pools, rule):
    async def every_task(policy):
        return [await run_live(policy, pool) for pool in pools.values()]

    policy = Policy(rule, SIZE, arms="small")
    together = on_a_mock_clock(every_task, policy)
    in_turn = on_a_mock_clock(every_task, replace(policy, max_in_flight=1))

    assert [one[:3] for one in together] == [one[:3] for one in in_turn]
    assert all(ours[3] < theirs[3] for ours, theirs in zip(together, in_turn, strict=True))


def test_candidates_that_end_at_the_same_moment_are_seen_together():
    pool = [Candidate(answer, arm="small") for answer in "abaaaaaa"]
    policy = Policy("lead_vote", 8, margin=2, spare=2, arms="small")
    (row,) = runoff.replay(recording({"q": pool}), policy=policy).records

    assert (row.mean_candidates, row.latency.p50_ms) == (4, 10)
    assert on_a_mock_clock(run_live, policy, pool)[2:] == (4, pytest.approx(10))
