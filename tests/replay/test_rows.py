"""Which tasks a row covers, and the figures that it gives beside accuracy."""

import json
import random
from dataclasses import replace
from decimal import Decimal
from math import comb

import polars as pl
import pytest

import runoff
from runoff import InputError
from runoff_replay.trials.rows import Row
from tests.replay.made import Candidate, every_policy, picks, random_pools, recording

RIGHT, WRONG = Candidate("a", True), Candidate("b", False)


def codes(result):
    return {finding.code: finding for finding in result.findings}


def with_unlabelled(count):
    pools = {f"q{task}": [RIGHT, WRONG] for task in range(40)}
    return recording(pools | {f"q{task}": [RIGHT, Candidate("new", None)] for task in range(count)})


def test_a_few_tasks_that_lack_a_label_are_left_out_and_named():
    result = runoff.replay(with_unlabelled(2), policy="vote", n=2)
    assert result.records[0].tasks == 38
    assert codes(result)["unlabelled_tasks"].examples == ("q0", "q1")


def test_more_than_a_twentieth_are_left_out_only_when_asked():
    with pytest.raises(InputError, match=r"3 of 40 tasks lack a label.*`labelled_only=True`"):
        runoff.replay(with_unlabelled(3))
    assert runoff.replay(with_unlabelled(39), labelled_only=True).records[0].tasks == 1
    with pytest.raises(InputError, match="40 of 40 tasks"):
        runoff.replay(with_unlabelled(40), labelled_only=True)


def test_one_short_pool_does_not_hold_the_others_down():
    made = recording({f"q{task}": [RIGHT, WRONG] * 4 for task in range(30)} | {"short": [RIGHT]})
    for asked in ({}, {"n": 8}):
        result = runoff.replay(made, policy="vote", **asked)
        assert (result.records[-1].n, result.records[-1].tasks) == (8, 30)
        assert codes(result)["short_pools"].examples == ("short",)
    assert runoff.replay(made, policy="vote", n=1).records[0].tasks == 31


@pytest.mark.parametrize("pools", ["prefix", "all"])
def test_pass_at_n_and_pass_all_n_use_every_recorded_candidate(pools):
    counts = [(0, 5), (2, 5), (3, 7), (6, 6)]
    made = recording({f"q{c}": [WRONG] * (m - c) + [RIGHT] * c for c, m in counts})
    for row in runoff.replay(made, policy="vote", n=[1, 2, 5], pools=pools).records:
        some = sum(1 - comb(m - c, row.n) / comb(m, row.n) for c, m in counts)
        every = sum(comb(c, row.n) / comb(m, row.n) for c, m in counts)
        assert row.pass_at_n_pct == pytest.approx(25 * some, abs=0.005)
        assert row.pass_all_n_pct == pytest.approx(25 * every, abs=0.005)
        assert row.pass_at_n_interval_pct[0] <= row.pass_at_n_pct <= row.pass_at_n_interval_pct[1]


def test_a_source_with_only_labels_leads_with_pass_at_n(cli, tmp_path):
    (tmp_path / "t.csv").write_text("task_id,correct\nq1,false\nq1,true\nq2,false\nq2,false\n")
    printed = cli("replay", "t.csv").out
    assert printed.startswith("On 2 test tasks, pass@1 is 25.00% and pass@2 is 50.00%.")
    assert "pass^n" in printed


def test_each_value_of_a_column_gets_rows_of_its_own(cli, tmp_path):
    rows = ["q1,maths,7,true", "q2,law,8,false", "q3,maths,9,false", "q4,,9,true"]
    (tmp_path / "t.csv").write_text("\n".join(["task_id,subject,answer,correct", *rows]))
    result = cli("replay", "t.csv", "--by", "subject", "--policy", "first", "--json").json

    figures = [(row["by"], row["tasks"], row["correct"]) for row in result["rows"]]
    assert figures == [("law", 1, 0), ("maths", 2, 1), (None, 1, 1)]
    printed = cli("replay", "t.csv", "--by", "subject").out
    assert ("on 4 test tasks" in printed, "subject = maths (2" in printed) == (True, True)
    assert "subject" in cli("replay", "t.csv", "--by", "topic").err


def test_rows_can_be_written_as_csv_and_read_back_from_json(tmp_path, prices):
    result = runoff.replay(
        recording(random_pools(0, 9, 4)),
        policy=["proxy", "lead_vote:n=2,margin=2 then vote:n=2"],
        prices=prices,
    )
    result.rows.write_csv(tmp_path / "rows.csv")

    read = pl.read_csv(tmp_path / "rows.csv")
    assert read["interval_low_pct"].to_list() == [row.interval_pct[0] for row in result.records]
    assert read["then"][0] == "vote:n=2"
    assert [Row.of_document(row) for row in json.loads(result.to_json())["rows"]] == result.records


def test_a_cached_reply_makes_no_policy_free_or_instant(prices):
    made = recording({"q": [RIGHT, replace(RIGHT, cached=True)]})
    result = runoff.replay(made, policy="vote", prices=prices)
    one, two = result.records

    assert (one.policy_cost_usd, one.latency.p50_ms) == (Decimal("0.0006"), 10)
    assert (two.policy_cost_usd, two.unknown_cost_calls, two.latency.p50_ms) == (None, 1, None)
    assert codes(result)["cached_replies"].count == 1


def test_a_run_whose_replies_were_all_cut_off_is_refused_for_that(tmp_path):
    (tmp_path / "t.csv").write_text("task_id,answer,finish_reason\nq1,7,length\nq2,8,length")
    with pytest.raises(InputError, match=r"has no labels\..*cut off"):
        runoff.replay(tmp_path / "t.csv")


@pytest.mark.parametrize(("odd_one", "tasks", "n"), [(4, 21, 4), (1, 20, 5)])
def test_pools_of_many_sizes_lose_only_a_task_that_stands_apart(odd_one, tasks, n):
    made = recording({f"q{size}": [RIGHT] * size for size in [odd_one, *range(5, 25)]})
    row = runoff.replay(made, policy="first").records[-1]
    assert (row.tasks, row.n) == (tasks, n)


def test_priced_pools_of_very_different_sizes_give_their_expected_cost(tmp_path, prices):
    rng, rows, expected = (
        random.Random(0),
        ["task_id,model,answer,input_tokens,output_tokens,correct"],
        0,
    )
    for size in range(4, 401, 7):
        lengths = [rng.randrange(1000) for _ in range(size)]
        rows += [f"q{size},writer,a,100,{length},true" for length in lengths]
        expected += 4 * (300 + 15 * sum(lengths) / size) / 1e6
    (tmp_path / "t.csv").write_text("\n".join(rows))

    (row,) = runoff.replay(
        tmp_path / "t.csv", policy="first", n=4, pools="all", prices=prices
    ).records
    assert float(4 * row.policy_cost_usd) == pytest.approx(expected)


def test_a_table_with_only_output_tokens_is_costed_on_them(tmp_path):
    (tmp_path / "t.csv").write_text(
        "task_id,answer,output_tokens,correct\nq,a,30,true\nq,b,50,false"
    )
    result = runoff.replay(tmp_path / "t.csv", policy="vote", n=2)
    assert (result.records[0].mean_tokens, result.records[0].unknown_cost_calls) == (80, 0)
    assert "unknown" not in " ".join(result.caveats)


def test_without_times_schedules_are_compared_by_tokens_on_the_longest_path():
    pool = [Candidate("a", True, generation_ms=None, tokens=size) for size in (90, 10, 20, 30, 40)]
    schedules = ["max_in_flight=1", "spare=0", "spare=2"]
    result = runoff.replay(recording({"q": pool}), policy=[f"lead_vote:n=5,{s}" for s in schedules])

    assert result.rows["latency_p95_tokens"].to_list() == [120, 90, 30]
    assert result.rows["mean_output_tokens"].to_list() == [120, 120, 190]
    assert set(result.rows["latency_source"]) == {"unknown"}
    assert "lengths_for_times" in codes(result)


def test_times_taken_under_a_heavy_load_are_not_called_measured():
    made = recording({"q": [RIGHT] * 4}, fan_out=[4])
    for load, source in ((16, "measured"), (200, "extrapolated")):
        loaded = replace(made, candidates=made.candidates.with_columns(load=pl.lit(load)))
        latency = runoff.replay(loaded, policy="vote", n=4).records[0].latency
        assert (latency.source, latency.load) == (source, load)


@pytest.mark.parametrize(("wait_ms", "source"), [(0.1, "measured"), (3, "extrapolated")])
def test_times_of_candidates_that_started_apart_are_not_called_measured(wait_ms, source):
    made = recording({"q": [RIGHT] * 4}, fan_out=[4])
    calls = made.calls.with_columns(queue_wait_ms=pl.col("launch") * float(wait_ms))
    row = runoff.replay(replace(made, calls=calls), policy="vote", n=4).records[0]
    assert row.latency.source == source


def test_a_wait_for_a_slot_is_no_part_of_a_policys_time():
    made = recording({"q": [RIGHT] * 2}, fan_out=[1])
    waited = made.candidates.with_columns(pl.col("start_ms", "end_ms") + 500 * pl.col("launch"))
    row = runoff.replay(replace(made, candidates=waited), policy="vote", n=2).records[0]
    assert (row.latency.source, row.latency.p50_ms) == ("extrapolated", 10)


@pytest.mark.parametrize("pools", ["prefix", "all"])
def test_a_reply_that_was_cut_off_answers_nothing_and_is_named(tmp_path, pools):
    rows = ["q1,7,0.9,length,false", "q2,7,0.9,stop,true"]
    (tmp_path / "t.csv").write_text(
        "\n".join(["task_id,answer,score,finish_reason,correct", *rows])
    )
    result = runoff.replay(tmp_path / "t.csv", pools=pools)

    assert set(result.rows["answered"]) == {1}
    assert codes(result)["cut_off"].count == 1


def test_the_time_that_starting_took_counts_alike_for_every_rule():
    made = recording({"q": [RIGHT] * 4}, fan_out=[4])
    late = made.candidates.with_columns(pl.col("start_ms", "end_ms") + 5)
    policies = ["first:n=1", "vote:n=2", "lead_vote:n=4,margin=2"]
    rows = runoff.replay(replace(made, candidates=late), policy=policies).rows
    assert rows["latency_p50_ms"].to_list() == [15, 15, 15]


def test_the_rows_of_each_value_are_those_of_its_tasks_alone():
    pools = random_pools(3, 18, 4)
    pools["q4"][0] = replace(pools["q4"][0], generation_ms=None, tokens=None)
    policies = every_policy((3,), (None, 25))
    groups = [f"g{number % 3}" for number in range(len(pools))]
    together = runoff.replay(recording(pools, group=groups), policy=policies, by="group")

    for start, value in enumerate(("g0", "g1", "g2")):
        own = dict(list(pools.items())[start::3])
        alone = runoff.replay(recording(own, group=[value] * 6), policy=policies)
        for number, row in enumerate(alone.records):
            index = start * len(policies) + number
            assert together.records[index].document() == row.document() | {"by": value}
            assert picks(together, index) == picks(alone, number)
