import json
from dataclasses import replace
from decimal import Decimal

import pytest

import runoff
from runoff import InputError, Policy
from runoff_replay.lab.deadlines import Deadline, deadline_table, parse_deadlines
from runoff_traces.base.findings import gap
from runoff_traces.tables.schema import Origin
from tests.replay.made import Candidate, picks, random_pools, recording

RIGHT = Candidate("a", True)


def only_row(made, **options):
    (row,) = runoff.replay(made, **options).records
    return row


def test_a_deadline_keeps_the_full_cost_and_a_vote_pays_no_verifier(prices):
    made = recording({"q": [RIGHT, *[Candidate(generation_ms=90.0)] * 3]})
    late = only_row(made, policy="proxy", n=4, deadline_ms=50, prices=prices)
    assert late.policy_cost_usd == late.cost_per_correct_usd == Decimal("0.00342")
    assert late.cancellation_savings_usd is None
    assert only_row(made, policy="vote", n=4, prices=prices).policy_cost_usd == Decimal("0.0024")


def test_costs_beyond_64_bits_stay_exact(prices):
    prices.write_text(prices.read_text().replace('"15"', '"15.00000000000000000001"'))
    made = recording({"q": [replace(RIGHT, tokens=10**9)] * 2})
    for pools in ("prefix", "all"):
        row = only_row(made, policy="vote", n=2, prices=prices, pools=pools)
        assert row.policy_cost_usd == Decimal("30000.00060000000000002")
    tiny = runoff.replay(
        recording({"q": [replace(RIGHT, tokens=1)]}), policy="first", prices=prices
    )
    assert tiny.to_dict()["rows"][0]["policy_cost_usd"] == "0.00031500000000000000000001"
    assert tiny.rows["policy_cost_usd"].to_list() == [Decimal("0.000315")]


def test_unknown_usage_makes_a_range_only_for_policies_that_launch_it(prices):
    made = recording({"q": [RIGHT, Candidate(tokens=None, max_tokens=1000)]})
    one, two = runoff.replay(made, policy="vote", prices=prices).records
    assert one.policy_cost_usd == Decimal("0.0006")
    assert (two.policy_cost_usd, two.mean_output_tokens, two.unknown_cost_calls) == (None, None, 1)
    assert (two.known_cost_usd, two.upper_cost_usd) == (Decimal("0.0009"), Decimal("0.015975"))


def test_a_gap_leaves_no_complete_cost_and_a_broken_task_is_named(prices):
    origin = Origin(name="made", kind="", findings=(gap("missing_spans", "A span is missing."),))
    made = recording({"q": [RIGHT], "cut": [RIGHT]}, origin, whole=[True, False])
    result = runoff.replay(made, policy="first", prices=prices)
    assert (result.records[0].tasks, result.records[0].policy_cost_usd) == (1, None)
    assert "missing a span: cut" in " ".join(result.caveats)


def test_a_short_pool_is_named_and_never_padded():
    made = recording({"full": [RIGHT] * 4, "short": [RIGHT] * 3})
    with pytest.raises(InputError, match=r"short \(has 3\)"):
        runoff.replay(made, n=4)
    result = runoff.replay(made, policy="vote")
    assert result.rows["n"].to_list() == [1, 2, 3]
    assert "short" in result.caveats[0]


def test_only_a_candidate_with_an_answer_needs_a_label():
    pool = [Candidate(None, None), Candidate(correct=True, generated=False), Candidate()]
    assert only_row(recording({"q": pool}), policy="vote", n=3).available_correct_tasks == 0
    with pytest.raises(InputError, match="task q has no label for candidate 3"):
        runoff.replay(recording({"q": [*pool, Candidate("new", None)]}))


def test_unknown_times_are_never_on_time():
    untimed = replace(RIGHT, generation_ms=None)
    made = recording({"timed": [RIGHT], "resumed": [untimed]})
    row = only_row(made, policy="proxy", deadline_ms=50)
    assert (row.tasks, row.correct, row.untimed_tasks) == (1, 1, 1)
    table = deadline_table(made, [Deadline("none", None), Deadline("50", 50)], Decimal(1))
    assert [(row.attempted, row.correct) for row in table.rows] == [(2, 2), (1, 1)]
    with pytest.raises(InputError, match="holds no times"):
        runoff.replay(recording({"q": [untimed]}), deadline_ms=50)


def test_a_deadline_row_is_flagged_for_lag_and_for_another_fan_out():
    made = recording({"q": [RIGHT] * 2}, loop_lag_ms=[1.0], fan_out=[2])
    rows = runoff.replay(made, policy="proxy", deadline_ms=[5, 14, 15]).rows
    assert rows["lag_sensitive_tasks"].to_list() == [0, 1, 0] * 2
    assert rows["deadline_extrapolated"].to_list() == [True] * 3 + [False] * 3
    table = deadline_table(made, [Deadline(str(ms), ms) for ms in (5, 14, 15)], None)
    assert [row.lag_sensitive_tasks for row in table.rows] == [0, 1, 0]


def test_latency_comes_from_the_policys_own_fan_out_where_there_is_a_sample():
    slow, quick = Candidate(generation_ms=40.0), Candidate(correct=None, generation_ms=10.0)
    made = recording({"q": [slow] * 4, "t": [quick]}, split=["test", "timing"], fan_out=[4, 1])
    policies = [
        Policy("first", 1),
        Policy("vote", 2),
        Policy("vote", 4),
        Policy("adaptive_vote", 4, max_in_flight=1),
    ]
    rows = runoff.replay(made, policy=policies).rows
    assert rows.select("tasks", "latency_source", "latency_p50_ms").rows() == [
        (1, "measured", 10),
        (1, "extrapolated", 40),
        (1, "measured", 40),
        (1, "extrapolated", 40),  # Four draws at the pace of the sample.
    ]


def test_the_deadline_table_is_proxy_over_the_whole_pool():
    pools = {
        task: [replace(one, answer=one.answer or "d") for one in pool]
        for task, pool in random_pools(5, 80, 5).items()
    }
    made, moments = recording(pools), [None, 0, 10, 19.9, 20, 30, 45, 50]
    table = deadline_table(made, [Deadline(str(ms), ms) for ms in moments], Decimal(3))
    result = runoff.replay(made, policy="proxy", n=5, deadline_ms=moments)
    for index, (ours, theirs) in enumerate(zip(table.rows, result.records, strict=True)):
        assert (ours.answered, ours.correct) == (theirs.answered, theirs.correct)
        assert [id_ and int(id_) for id_ in ours.decisions["selected_id"]] == picks(result, index)


@pytest.mark.parametrize(
    "policies",
    [[], [{"name": "a"}], [{"name": "a", "deadline_ms": None}] * 2]
    + [[{"name": "a", "deadline_ms": bad}] for bad in (-1, True, "5", float("inf"), 10**400)],
)
def test_bad_deadlines_are_refused(policies):
    with pytest.raises(InputError, match=r"policies\.json"):
        parse_deadlines(json.dumps(policies).encode(), "policies.json")


def test_the_diagnosis_finds_a_verifier_that_more_candidates_make_worse():
    fooled = [
        *[Candidate("a", True, 0.8)] * 2,
        Candidate("b", False, 0.8),
        Candidate("c", False, 1),
    ]
    pools = {f"q{i}": fooled for i in range(30)} | {"hard": [Candidate()] * 4}
    diagnosis = runoff.replay(recording(pools)).diagnosis
    (verifier,) = diagnosis.verifiers
    assert (diagnosis.never_generated, diagnosis.missed_tasks) == (["hard"], 0)
    assert (verifier.auc, verifier.tied_pairs_pct, verifier.correct_winners_pct) == (0.25, 50, 0)
    assert (verifier.peak_n, len(verifier.declining_tasks)) == (1, 30)
    assert sum(bin_.right for bin_ in verifier.histogram) == 60
    assert "picks worse past n=1" in diagnosis.findings[-1]


@pytest.fixture
def table(tmp_path):
    rows = ["q1,7,0.2,900,true", "q1,007,0.9,1100,false", "q2,5,0.5,300,true", "q2,5,0.1,40,true"]
    (tmp_path / "t.csv").write_text("\n".join(["task_id,answer,score,latency_ms,correct", *rows]))
    return "t.csv"


def test_the_command_takes_lists_and_durations(cli, table):
    rows = cli("replay", table, "-n", "2", "--policy", "proxy", "--deadline", "none,1s", "--json")
    assert [(r["deadline_ms"], r["correct"]) for r in rows.json["rows"]] == [(None, 1), (1000, 2)]
    printed = cli("replay", table, "--threshold", "0.5", "--deadline", "50ms").out
    assert printed.startswith("Best on 2 test tasks")
    assert max(len(line) for line in printed.splitlines() if "─" in line) <= 80


@pytest.mark.parametrize(
    "arguments",
    [
        "-n 0",
        "-n 1.5",
        "-n 3",
        "--deadline 50",
        "--deadline -1s",
        "--threshold nan",
        "--confidence 1",
        "--window 0",
        "--seed -1",
        "--score judge",
        "--policy best",
        "--policy first_passing",
        "--output t.csv",
    ],
)
def test_a_bad_option_exits_with_2(cli, table, arguments):
    done = cli("replay", table, *arguments.split())
    assert (done.code, done.out, done.err[:7]) == (2, "", "runoff:")
