"""A prompt that is paid for once: by a cache, by a reply with several choices, or by a policy."""

import json
import random
from dataclasses import replace
from decimal import Decimal

import polars as pl
import pytest

import runoff
from runoff import Policy
from tests.replay.made import Candidate, picks, random_pools, recording

RATES = {"input_per_million": "2.50", "output_per_million": "10"}
RATES |= {"cache_read_per_million": "0.25", "cache_write_per_million": "3.125"}
COLD, WARM, REPLY = Decimal("0.05"), Decimal("0.005"), Decimal("0.002")


@pytest.fixture
def prices(tmp_path):
    models = dict.fromkeys(["m", "other", "writer", "checker"], RATES)
    about = {"currency": "USD", "price_date": "2027-01-01", "price_provenance": "synthetic_fixture"}
    (tmp_path / "prices.json").write_text(json.dumps({"models": models, **about}))
    return tmp_path / "prices.json"


def table(tmp_path, usage_at, models=("m",), size=8):
    rng = random.Random(0)
    rows = [
        {"task_id": f"q{task}", "model": model, "answer": answer, "correct": answer == "a"}
        | {"score": rng.random(), "input_tokens": 20_000, "output_tokens": 200}
        | usage_at(place)
        for task in range(40)
        for place in range(size)
        for model in models
        for answer in rng.choice("aaab")
    ]
    pl.DataFrame(rows, infer_schema_length=None).write_csv(tmp_path / "pools.csv")
    return tmp_path / "pools.csv"


def cached(place):
    return {"cache_read_tokens": 20_000 if place else 0}


def written(place):
    return cached(place) | {"cache_write_tokens": 0 if place else 20_000}


def after_a_system_prompt(place):
    return {"cache_read_tokens": 20_000 if place else 2_000}


def in_replies_of_four(place):
    if place % 4:
        return {"input_tokens": 0, "output_tokens": 0, "usage_shared": True}
    return {"output_tokens": 800}


def stated(place):
    return cached(place) | {"cost_usd": str((WARM if place else COLD) + REPLY)}


def stated_for_four(place):
    return in_replies_of_four(place) | {"cost_usd": None if place % 4 else str(COLD + 4 * REPLY)}


def costs(source, policies, **options):
    return [
        row.cost_per_task_usd for row in runoff.replay(source, policy=policies, **options).records
    ]


@pytest.mark.parametrize("usage", [cached, written, after_a_system_prompt, in_replies_of_four])
@pytest.mark.parametrize("models", [("m",), ("m", "other")])
def test_a_shuffle_leaves_the_cost_of_the_prompt_in_its_place(tmp_path, prices, usage, models):
    path = table(tmp_path, usage, models)
    policies = [f"{rule}:n={n},arms=m" for rule in ("first", "proxy", "vote") for n in (1, 3, 5, 8)]
    policies += [f"vote:n=3,arms={'+'.join(models)}", "vote:n=2,arms=m then vote:n=3,arms=m"]

    assert costs(path, policies, prices=prices, pools="all") == costs(path, policies, prices=prices)


@pytest.mark.parametrize("usage", [cached, in_replies_of_four, stated])
def test_a_single_answer_pays_for_the_whole_prompt(tmp_path, prices, usage):
    path = table(tmp_path, usage)
    assert costs(path, "first:n=1", prices=prices, pools="all") == [COLD + REPLY]


def test_decide_ships_nothing_under_a_limit_that_one_prompt_breaks(tmp_path, prices):
    decision = runoff.decide(table(tmp_path, cached), prices=prices, max_cost_per_task="0.02")
    assert not decision.can_freeze


def test_a_stated_cost_stays_in_place_without_any_rates(tmp_path):
    assert costs(table(tmp_path, stated), "first:n=1", pools="all") == [COLD + REPLY]


def test_a_stated_cost_covers_every_choice_of_its_reply(tmp_path, prices):
    path = table(tmp_path, stated_for_four)
    found = costs(path, ["first:n=1", "vote:n=8"], prices=prices, pools="all")
    assert found == [COLD + REPLY, 2 * COLD + 8 * REPLY]


def test_a_first_call_that_was_turned_away_does_not_make_the_first_place_free(tmp_path, prices):
    def usage(place):
        if place:
            return cached(place - 1)
        return {"input_tokens": 0, "output_tokens": 0, "call_rejected": True, "answer": None}

    (cost,) = costs(table(tmp_path, usage), "first:n=1", prices=prices, pools="all")
    assert COLD <= cost <= COLD + REPLY


def test_an_agents_own_conversation_is_shuffled_with_it(tmp_path, prices):
    def usage(place):
        return {"input_tokens": 900_000 // (place + 1), "cache_read_tokens": 800_000 // (place + 1)}

    path = table(tmp_path, usage)
    one, every, sharing = costs(
        path, ["first:n=1", "vote:n=8", "vote:n=8,choices=8"], prices=prices, pools="all"
    )
    assert (8 * one, sharing) == (every, every)


def test_a_verifiers_prompt_stays_in_place_too(prices):
    made = recording({"q": [Candidate()] * 4})
    is_warm = (pl.col("role") == "verification") & (pl.col("launch") > 0)
    made = replace(made, calls=made.calls.with_columns(cache_read_tokens=is_warm * pl.lit(50, int)))
    assert costs(made, "proxy:n=1", prices=prices, pools="all") == costs(
        made, "proxy:n=1", prices=prices
    )


@pytest.mark.parametrize("pools", ["prefix", "all"])
@pytest.mark.parametrize(
    ("usage", "again"), [(lambda _: {}, COLD), (cached, WARM), (in_replies_of_four, COLD)]
)
def test_each_request_of_several_choices_pays_for_one_prompt(tmp_path, prices, pools, usage, again):
    path = table(tmp_path, usage)
    assert costs(path, ["vote:n=8", "proxy:n=3"], choices=8, prices=prices, pools=pools) == [
        COLD + 8 * REPLY,
        COLD + 3 * REPLY,
    ]
    assert costs(path, "vote:n=8,choices=3", prices=prices, pools=pools) == [
        COLD + 2 * again + 8 * REPLY
    ]


def test_arms_share_no_request(tmp_path, prices):
    path = table(tmp_path, lambda _: {}, ("m", "other"))
    policy = "vote:n=6,choices=8,arms=m+other+m"
    assert costs(path, policy, prices=prices) == [2 * COLD + 6 * REPLY]


def test_choices_end_together_and_are_then_verified_apart():
    times = [("a", 10, 50), ("b", 40, 1), ("a", 20, 1), ("a", 5, 1)]
    pool = [Candidate(answer, generation_ms=g, verification_ms=v) for answer, g, v in times]
    policies = ["proxy:n=2", "lead_vote:n=4,margin=2"]
    apart, shared = (
        runoff.replay(recording({"q": pool}), policy=policies, choices=k).records for k in (1, 2)
    )
    assert [row.latency.p50_ms for row in apart] == [60, 60]
    assert [row.latency.p50_ms for row in shared] == [90, 60]
    assert apart[1].mean_tokens - shared[1].mean_tokens == 200  # Two requests in place of four.


@pytest.mark.parametrize("rule", ["vote", "lead_vote", "adaptive_vote", "window_vote"])
def test_choices_change_no_pick_and_no_draw(rule):
    policies = [Policy(rule, 7, choices=k) for k in (1, 2, 7)]
    result = runoff.replay(recording(random_pools(5, 80, 7)), policy=policies)
    assert picks(result, 0) == picks(result, 1) == picks(result, 2)
    assert len({row.mean_candidates for row in result.records}) == 1
    assert result.rows["mean_tokens"].is_sorted(descending=True)


@pytest.mark.parametrize("pools", ["prefix", "all"])
def test_a_cascades_row_says_how_many_tasks_reach_each_stage(pools):
    answers = {"q0": "aaaa", "q1": "aaaa", "q2": "abcd", "q3": "aaaa"}
    made = recording({task: [Candidate(a) for a in own] for task, own in answers.items()})
    policies = ["vote:n=2", "lead_vote:n=2,margin=2 then first:n=1 then first:n=1"]
    result = runoff.replay(made, policy=policies, pools=pools)
    assert [row.stage_shares_pct for row in result.records] == [None, [100, 25, 0]]
