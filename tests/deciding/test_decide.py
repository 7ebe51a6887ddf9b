import json
import random
from collections import defaultdict
from dataclasses import replace

import pytest

import runoff
from runoff import InputError, Policy
from runoff_replay.data.splits import ladder_parts
from runoff_replay.data.task_set import TaskSet
from runoff_traces.base.findings import blocking
from runoff_traces.format.run_folder import Manifest, Plan
from tests.deciding.tables import RIGHT, WRONG, candidate, headline, repeated, votes, written
from tests.replay.made import Candidate, random_pools, recording


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    return written(tmp_path_factory.mktemp("pools") / "pools.csv", votes(90, 16, seed=1))


@pytest.fixture(scope="module")
def decision(pools):
    return runoff.decide(pools)


def test_few_tasks_are_enough_to_ship_a_vote_that_stops_early(decision):
    chosen, baseline = decision.chosen, decision.baseline
    assert (decision.verdict, baseline.policy) == ("ship", Policy("vote", 16))
    assert chosen.test.mean_tokens < 0.7 * baseline.test.mean_tokens
    guarantee = decision.to_dict()["guarantee"]
    assert (guarantee["confidence"], guarantee["tolerance"]) == (0.95, 1)
    assert -1 <= guarantee["lower_points"] <= decision.against_baseline.points
    assert guarantee["tasks"] == chosen.test.tasks == 90 - chosen.calibration.tasks
    assert headline(decision).startswith("Ship this: draw up to 16 answers and stop")
    assert "with 95% confidence, is at" in headline(decision)


def test_the_ladder_is_walked_to_its_first_failure_and_the_last_pass_is_shipped(decision):
    passed = [rung.passed for rung in decision.ladder]
    failure = passed.index(False)
    assert passed == [True] * failure + [False] + [None] * (len(passed) - failure - 1)
    assert decision.ladder[failure - 1].policy == decision.policy
    assert decision.ladder[failure].lower_points < -1
    assert decision.ladder[-1].policy == Policy("first", 1)


def test_no_rung_has_a_faster_twin_of_the_same_accuracy_and_cost(decision):
    waits = defaultdict(list)
    for row in decision.records:
        waits[row.correct, row.mean_tokens].append(row.latency.p95_tokens)
    rungs = {str(rung.policy) for rung in decision.ladder}
    twins = [(r, waits[r.correct, r.mean_tokens]) for r in decision.records if r.text in rungs]
    assert any(len(alike) > 1 for _, alike in twins)
    assert all(row.latency.p95_tokens == min(alike) for row, alike in twins)


def test_the_unproven_policy_is_cheaper_and_is_frozen_only_when_asked_for(
    pools, decision, tmp_path
):
    unproven, file = decision.unproven, tmp_path / "policy.json"
    assert unproven.test.mean_tokens < decision.chosen.test.mean_tokens
    assert unproven.test.correct_per_task_pct >= decision.baseline.test.correct_per_task_pct - 1
    decision.save(file)
    assert Policy.load(file) == decision.chosen.policy

    asked = runoff.decide(pools, unproven=True, output=file)
    evidence = json.loads(file.read_text())["evidence"]
    assert Policy.load(file) == asked.policy == unproven.policy
    assert evidence["chosen"]["test"]["mean_tokens"] == unproven.test.mean_tokens
    assert (evidence["guarantee"], "Ship" in headline(asked)) == (None, False)


def test_the_baseline_is_shipped_where_nothing_cheaper_is_shown_and_more_tasks_show_it():
    def pools(tasks):
        right, wrong = replace(RIGHT, answer=None), replace(WRONG, answer=None)
        return recording({f"q{t}": [replace(right, score=1 + t), wrong] for t in range(tasks)})

    few = runoff.decide(pools(60), tolerance=5)
    assert (few.verdict, few.policy.name, few.guarantee.lower_points) == ("ship", "proxy", 0)
    assert few.unproven.policy.name == "first_passing"
    enough = runoff.decide(pools(62 + few.unproven_more_tasks), tolerance=5)
    assert (enough.policy, enough.unproven) == (few.unproven.policy, None)


def test_a_single_answer_has_to_pass_the_test_too(tmp_path):
    def decided(tasks):
        rows = [candidate(t, int(t % 5 == 0), 100 + c) for t in range(tasks) for c in range(8)]
        return runoff.decide(written(tmp_path / "t.csv", rows), tolerance=2)

    assert (decided(30).baseline.policy.n, decided(30).policy.n > 1) == (8, True)
    assert decided(200).policy == Policy("first", 1)


def test_test_labels_never_change_the_frozen_policy():
    pools, split = random_pools(2, 60, 3), ["calibration", "test"] * 30
    flipped = {
        task: [replace(c, correct=not c.correct) for c in pool] if side == "test" else pool
        for (task, pool), side in zip(pools.items(), split, strict=True)
    }
    ours, theirs = (
        runoff.decide(recording(p, split=split), tolerance=20) for p in (pools, flipped)
    )
    assert ours.to_dict()["ladder"] == theirs.to_dict()["ladder"] != []
    assert (ours.policy, ours.guarantee) == (theirs.policy, theirs.guarantee)
    assert ours.chosen.test.correct != theirs.chosen.test.correct
    assert (ours.chosen.calibration.tasks, ours.guarantee.tasks) == (30, 20)


def test_a_seeded_split_keeps_groups_together_and_a_declared_one_must():
    pools, groups = random_pools(0, 30, 2), [f"g{task % 7}" for task in range(30)]
    made = TaskSet.of(recording(pools, group=groups))
    sides = [
        [set(part.tasks["group"]) for part in ladder_parts(made, seed, label_free=False)[1:3]]
        for seed in (0, 1)
    ]
    assert all(not ordering & later and len(later) == 5 for ordering, later in sides)
    assert sides[0] != sides[1]
    with pytest.raises(InputError, match="group g0 has both"):
        runoff.decide(recording(pools, group=groups, split=["calibration", "test"] * 15))


@pytest.mark.parametrize(
    "columns",
    [
        {"split": ["calibration"] * 59 + ["test"]},
        {"split": ["calibration"] + ["test"] * 59},
        {"group": ["one", "two", "three"] * 20},
    ],
)
def test_nothing_is_shipped_on_too_few_tasks(columns):
    pools = {f"q{t}": [RIGHT, RIGHT, WRONG] for t in range(60)}
    decision = runoff.decide(recording(pools, **columns), tolerance=50)
    assert (decision.verdict, decision.passed) == ("cannot tell", True)
    assert headline(decision).startswith("Too few tasks")


@pytest.mark.parametrize("calibrating", [20, 100])
def test_a_choice_that_the_test_tasks_contradict_exits_with_1_and_is_not_frozen(
    cli, tmp_path, calibrating
):
    rows = []
    for task in range(120):
        split = "calibration" if task < calibrating else "test"
        for place in range(4):
            misleads = (place % 2 == 0) == (split == "test")
            rows.append(candidate(task, place % 2, split=split, score=place / 10 + (not misleads)))
    table = written(tmp_path / "t.csv", rows)
    done = cli("decide", table, "--tolerance", 10, "--output", "policy.json")
    said = " ".join(done.out.split())
    assert (done.code, "Ship" in said) == (1, False)
    assert "On those it gets 0.0% right, where" in said
    assert not (tmp_path / "policy.json").exists()


def test_the_baseline_is_the_best_arm_over_all_tasks_and_its_settings_are_frozen(tmp_path):
    rows = [
        candidate(task, int(task < wrong), arm=arm)
        for task in range(60)
        for arm, wrong in (("good", 1), ("poor", 2))
    ]
    made = runoff.load(written(tmp_path / "t.csv", rows))
    arms = {name: {"endpoint": "http://127.0.0.1:9/v1", "model": name} for name in ("good", "poor")}
    plan = Plan(provenance={"extract": "number", "arms": arms})
    manifests = (Manifest(run_id="r", plan=plan, segments=()),)
    made = replace(made, origin=replace(made.origin, manifests=manifests))
    for seed in range(5):
        runoff.decide(made, seed=seed, output=tmp_path / "policy.json")
        frozen = Policy.load(tmp_path / "policy.json")
        assert (frozen.arms, frozen.setup.extract) == (("good",), "number")
        assert frozen.setup.arms == {"good": {"model": "good", "base_url": "http://127.0.0.1:9/v1"}}


def test_a_blocking_finding_stops_the_verdict(tmp_path):
    made = repeated([RIGHT, RIGHT, WRONG])
    doubted = replace(made, origin=replace(made.origin, findings=(blocking("odd", "It is odd."),)))
    decision = runoff.decide(doubted, output=tmp_path / "policy.json")
    assert (decision.verdict, decision.passed) == ("blocked", False)
    assert not (tmp_path / "policy.json").exists()
    with pytest.raises(InputError, match="no policy to freeze"):
        decision.save(tmp_path / "policy.json")


def test_a_loss_that_a_limit_forces_is_in_the_headline_and_exits_with_0(cli, tmp_path):
    rows = [candidate(t, max(0, c - 2)) for t in range(90) for c in range(5)]
    table = written(tmp_path / "t.csv", rows)
    done = cli("decide", table, "--max-cost-per-task", 100, "--output", "policy.json")
    said = " ".join(done.out.split())
    assert (done.code, said.startswith("Your limit on cost loses accuracy")) == (0, True)
    assert "40 points less than a vote of 5" in said
    frozen = (tmp_path / "policy.json").read_text()
    assert Policy.load(tmp_path / "policy.json") == Policy("first", 1)

    assert cli("decide", table, "--max-cost-per-task", 1, "--output", "policy.json").code == 1
    assert (tmp_path / "policy.json").read_text() == frozen


def test_a_limit_on_time_is_met_with_spare_candidates_and_a_deadline_that_leaves_room():
    rng = random.Random(0)

    def drawn():
        right = rng.random() < 0.8
        answer = "a" if right else rng.choice("bcd")
        return replace(RIGHT, answer=answer, correct=right, generation_ms=rng.uniform(1000, 3800))

    made = recording({f"q{t}": [drawn() for _ in range(10)] for t in range(120)})
    made = replace(made, scores=made.scores.clear())
    decision = runoff.decide(made, max_p95_ms=5000, tolerance=5)
    assert decision.verdict == "ship"
    assert decision.chosen.test.latency.p95_ms <= decision.policy.deadline_ms < 4950
    assert decision.policy.spare > 0
    assert decision.chosen.test.mean_candidates < 7


def test_a_cascade_of_cheap_arms_is_chosen_over_the_best_arm(cli, tmp_path):
    rng = random.Random(0)
    rows = []
    for task in range(600):
        hard = rng.random() < 0.15
        for arm, tokens in (("small-a", 10), ("small-b", 12), ("large", 300)):
            wrong = rng.random() < (0.05 if arm == "large" else 0.9 * hard)
            rows.append(candidate(task, rng.randint(1, 99) * wrong, tokens, arm=arm))
    decision = runoff.decide(written(tmp_path / "t.csv", rows), output=tmp_path / "policy.json")
    assert decision.baseline.policy == Policy("first", 1, arms=("large",))
    assert (decision.verdict, len(decision.arms)) == ("ship", 3)
    assert headline(decision).startswith(
        "Ship this: ask small-a and small-b, and use their answer if they agree; otherwise ask "
        "large once. It gets"
    )
    assert Policy.load(tmp_path / "policy.json") == decision.policy
    asked_pct = decision.chosen.test.stage_shares_pct[1]
    assert 10 < asked_pct < 20
    assert f"goes on to ask large on {asked_pct:.1f}% of the tasks." in cli("decide", "t.csv").out


def test_a_model_without_a_price_is_named_and_nothing_is_ranked(prices):
    prices.write_text(prices.read_text().replace('"*"', '"checker"'))
    made = repeated([RIGHT, WRONG])
    with pytest.raises(InputError, match=r"cannot rank by cost.*no price for writer"):
        runoff.decide(made, prices=prices)

    document = json.loads(prices.read_text())
    document["models"]["writer"] = {"input_per_million": "0", "output_per_million": "0"}
    prices.write_text(json.dumps(document))
    assert runoff.decide(made, prices=prices).single.test.policy_cost_usd == 0


def test_unknown_usage_blocks_a_ranking_only_where_it_could_change_it(prices):
    cut = replace(RIGHT, tokens=None, max_tokens=100_000)
    single = runoff.decide(repeated([RIGHT, cut]), prices=prices, tolerance=30)
    assert single.policy == Policy("first", 1)

    made = repeated([RIGHT, RIGHT, RIGHT, WRONG], tasks=120)
    unpaid = made.calls["role"] == "verification"
    made = replace(made, calls=made.calls.with_columns(usage_known=~unpaid, max_output_tokens=9999))
    with pytest.raises(InputError, match="allow_unknown"):
        runoff.decide(made, prices=prices, tolerance=10)
    anyway = runoff.decide(made, prices=prices, tolerance=10, allow_unknown=True)
    assert anyway.policy.stop_at == 0.9


@pytest.mark.parametrize(("tasks", "verdict"), [(56, "cannot certify"), (58, "ship")])
def test_an_error_rate_is_certified_only_with_enough_test_answers(tasks, verdict):
    decision = runoff.decide(repeated([RIGHT, WRONG], tasks), max_error_rate=0.1)
    assert (decision.verdict, decision.certificate.more_tasks) == (verdict, 29 - tasks // 2)


def test_a_pick_without_an_answer_is_not_answered_and_still_counts_as_an_error():
    blank = Candidate(None, False, 0.95)
    made = repeated([RIGHT, blank], 200)
    decision = runoff.decide(made, max_n=1, max_error_rate=0.1)
    single = decision.single.test

    assert (single.answer_rate_pct, single.accuracy_when_answered_pct) == (50, 100)
    assert decision.chosen is None


@pytest.mark.parametrize(
    "options",
    [
        {"tolerance": -1},
        {"tolerance": float("nan")},
        {"max_n": 0},
        {"max_cost_per_task": "cheap"},
        {"max_cost_per_task": "1e999999"},
        {"max_error_rate": 10},
        {"max_p95_ms": -1},
    ],
)
def test_a_bad_limit_is_refused(options):
    with pytest.raises(InputError, match="must be"):
        runoff.decide("never read", **options)


def test_the_command_freezes_a_policy_with_its_inputs(cli, pools, tmp_path):
    done = cli("decide", pools, "--max-n", 4, "--output", "my policy.json", "--json")
    frozen = json.loads((tmp_path / "my policy.json").read_text())
    assert (frozen["format_version"], frozen["rule"]) == (3, done.json["chosen"]["policy"])
    assert frozen["input_sha256"] == done.json["input_sha256"] != {}
    assert done.json["baseline"]["n"] == 4


@pytest.mark.parametrize("function", [runoff.decide, runoff.report])
def test_no_output_replaces_an_input(pools, function):
    before = pools.read_text()
    with pytest.raises(InputError, match="is an input"):
        function(pools, output=str(pools))
    assert pools.read_text() == before
