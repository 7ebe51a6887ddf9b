"""What is unknown counts against the cheaper policy, and no task leaves a guarantee."""

import random
from itertools import product

import anyio
import numpy as np
import polars as pl
import pytest

import runoff
from benchmarks.deciding import lossy_trials
from benchmarks.populations import small_arm_that_misses_hard_tasks
from runoff import Policy
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.pairing import answers_of
from runoff_replay.engine.sweep import Sweep
from tests.deciding.tables import candidate, codes, headline, votes, written
from tests.replay.made import Candidate, by_hand, recording

SMALL = Policy("first", 1, arms=("small",))


def two_arms(lose, tasks=1500, size=1):
    """The small arm is wrong on 4% of the tasks, and `lose` changes one of its rows there."""
    rows = []
    for task, arm, place in product(range(tasks), ("small", "large"), range(size)):
        misses = arm == "small" and task % 25 == 0
        row = candidate(task, int(misses or task % 10 == 1), len(arm) ** 2 + place, arm=arm)
        row["output_tokens"] *= 10 if arm == "large" else 1
        rows.append(lose(row) if misses and not place else row)
    return list(filter(None, rows))


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(
    "lose",
    [
        lambda row: None,
        lambda row: row | {"correct": None},
        lambda row: row | {"correct": None, "answer": None, "call_failed": True},
    ],
    ids=["row", "label", "call"],
)
def test_an_arm_is_not_certified_by_losing_the_tasks_that_it_gets_wrong(tmp_path, lose, size):
    decision = runoff.decide(written(tmp_path / "t.csv", two_arms(lose, size=size)))
    assert decision.verdict == "ship"
    assert decision.policy.all_arms != ("small",)
    assert decision.guarantee.tasks + decision.ordering_tasks == 1500


def test_losses_on_hard_tasks_seldom_get_a_policy_outside_the_tolerance_shipped():
    population = pl.DataFrame(small_arm_that_misses_hard_tasks())
    _, outside = lossy_trials(population, ("rows", "labels", "calls"), trials=20).mean(axis=0)
    assert outside <= 0.05


def test_one_missing_row_or_label_among_eighty_costs_next_to_nothing(tmp_path):
    rows = votes(60, 80)
    whole = runoff.decide(written(tmp_path / "whole.csv", rows))
    holed = [row for place, row in enumerate(rows) if place not in (7, 1000)]
    holed[0] |= {"correct": None, "answer": 9}
    decision = runoff.decide(written(tmp_path / "holed.csv", holed))
    assert (decision.policy, decision.guarantee.tasks) == (whole.policy, whole.guarantee.tasks)
    assert decision.baseline.policy == Policy("vote", 80)
    assert codes(decision)["short_pools"].count == 2
    assert codes(decision)["unlabelled_tasks"].examples == ("q0",)
    assert decision.single.test.mean_tokens == pytest.approx(whole.single.test.mean_tokens, 0.01)


def test_pools_are_not_taken_for_whole_because_most_of_them_lost_rows(tmp_path):
    """Two tasks in three have 7 right answers and 5 wrong ones, and lose the wrong ones."""
    rng = random.Random(0)
    rows = [
        candidate(task, int(place >= 7 and task % 3 > 0))
        for task, place in product(range(300), range(12))
        if task % 3 == 0 or place < 7 or rng.random() < 0.1
    ]
    table = written(tmp_path / "t.csv", rows)
    decision = runoff.decide(table)
    assert (decision.baseline.policy, decision.policy.n) == (Policy("vote", 12), 12)
    assert codes(decision)["short_pools"].count == 200
    assert codes(runoff.decide(table, max_n=7))["short_pools_trusted"].count == 200


def test_a_few_larger_pools_leave_the_others_whole(tmp_path):
    decision = runoff.decide(written(tmp_path / "t.csv", votes(90, 8) + votes(30, 8, seed=1)))
    assert decision.baseline.policy == Policy("vote", 8)
    assert "short_pools" not in codes(decision)


def test_an_answer_that_is_not_in_doubt_stands_whatever_the_lost_candidates_were():
    rng = random.Random(0)
    lost = Candidate(None, None, generated=False)
    pools = {
        f"q{task}": [
            lost if rng.random() < 0.2 else Candidate(rng.choice(["a", "a", "a", "b", "c", None]))
            for _ in range(7)
        ]
        for task in range(150)
    }
    policies = [Policy("first", 1), Policy("vote", 7), Policy("window_vote", 6, window=2)]
    policies += [Policy("lead_vote", 7, margin=2), Policy("adaptive_vote", 7, confidence=0.9)]
    tasks = TaskSet.of(recording(pools))
    replayed = Sweep(paired=True).performances(tasks, policies)
    for policy, performance in zip(policies, replayed, strict=True):
        doubts = answers_of(tasks, performance).in_doubt[:, 0]
        assert 0 < doubts.sum() < sum(lost in pool for pool in pools.values())
        for pool in (pool for pool, doubt in zip(pools.values(), doubts, strict=True) if not doubt):
            given = set()
            for fill in product([Candidate(a) for a in "abcd"], repeat=pool.count(lost)):
                filling = iter(fill)
                filled = [next(filling) if one is lost else one for one in pool]
                pick = by_hand(policy, filled)[0]
                given.add(None if pick is None else filled[pick].answer)
            assert len(given) == 1, (policy, pool)


class Refused(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def run_two_arms(folder, status, *, resume=False):
    """The large arm is 3 points better. With a status, its last 6% of the tasks fail."""

    async def generate(task, call):
        number, is_large = int(task.input), call.arm == "large"
        if status and is_large and number >= 188:
            raise Refused(status)
        call.usage(input_tokens=1, output_tokens=100 if is_large else 10)
        return str(int(number % 20 == 0 or (number % 33 == 1 and not is_large)))

    arms = [runoff.Arm("small"), runoff.Arm("large")]
    evaluation = runoff.Evaluation(generate=generate, grade=str.__eq__, arms=arms)
    tasks = [{"id": f"q{task}", "input": str(task), "reference": "0"} for task in range(200)]
    options = {"n": 1, "output_dir": folder, "retries": 0, "resume": resume, "max_pause": 0}
    anyio.run(lambda: runoff.run(evaluation, tasks, **options))


def test_calls_that_failed_for_a_passing_reason_are_unknown_until_a_resume_makes_them(tmp_path):
    run_two_arms(tmp_path / "run", 503)
    decision = runoff.decide(tmp_path / "run")
    assert (decision.verdict, decision.guarantee) == ("cannot tell", None)
    assert decision.baseline.policy.arms == ("large",)
    assert headline(decision).startswith("Cannot tell which is the best of large and small")
    found = codes(decision)["passing_failures"]
    assert (found.count, found.examples[0]) == (12, "q188")
    assert "of large" in found.message
    assert "`resume=True`" in found.fix

    run_two_arms(tmp_path / "run", None, resume=True)
    mended = runoff.decide(tmp_path / "run")
    assert (mended.verdict, mended.baseline.policy.arms) == ("ship", ("large",))
    assert "passing_failures" not in codes(mended)


@pytest.mark.parametrize("both_lose", [False, True])
def test_lost_calls_make_no_run_look_better_in_a_comparison(tmp_path, both_lose):
    """B is 3 points worse, and that is all on tasks whose calls were lost in A."""

    def run(name, wrong_from, lost_from):
        lost = {"answer": None, "correct": None, "call_failed": True}
        rows = [candidate(task, int(task % 20 == 0 or task >= wrong_from)) for task in range(1000)]
        return written(tmp_path / name, rows[:lost_from] + [row | lost for row in rows[lost_from:]])

    a, b = run("a.csv", 1000, 940), run("b.csv", 970, 940 if both_lose else 1000)
    comparison = runoff.compare(a, b, max_drop=1)
    assert comparison.accuracy.interval_points[0] < -3
    assert (comparison.passed, "more accurate" in headline(comparison)) == (False, False)
    assert not runoff.compare(a, b, max_drop=1, gate="point").passed


def test_a_call_that_would_fail_again_is_a_wrong_answer(tmp_path):
    run_two_arms(tmp_path / "run", 400)
    decision = runoff.decide(tmp_path / "run")
    assert (decision.verdict, decision.baseline.policy.arms) == ("ship", ("small",))


def test_tasks_that_were_interrupted_stay_in_the_guarantee():
    pool = [Candidate("a", True, generation_ms=None, tokens=size) for size in range(4)]
    cut = [Candidate(None, None, generated=False, generation_ms=None)]

    def decided(broken):
        pools = {f"q{task}": cut if task < broken else pool for task in range(600)}
        return runoff.decide(recording(pools, whole=[task >= broken for task in range(600)]))

    assert decided(0).policy == Policy("first", 1)
    assert decided(60).policy.n > 1
    assert decided(400).baseline.policy == decided(0).baseline.policy
    assert decided(60).guarantee.tasks == decided(0).guarantee.tasks


def repeating(question):
    return [
        {"id": f"q{task}", "input": question(task), "reference": "0", "subject": "sums"}
        for task in range(200)
    ]


async def answer_at_random(task, call):
    return str(int(random.Random(f"{task.id} {call.candidate}").random() < 0.2))


@pytest.mark.parametrize(
    ("tasks", "groups"),
    [
        (repeating(lambda task: f"Question {task % 8}"), 8),
        ([one | {"reference": one["id"]} for one in repeating(lambda task: task % 8)], 200),
        ([one | {"subject": one["id"]} for one in repeating(lambda task: task % 8)], 200),
        (repeating(lambda task: "All alike"), 200),
        ([one | {"group": int(one["id"][1:]) % 4} for one in repeating(lambda t: t % 6)], 2),
    ],
    ids=["repeats", "other references", "other metadata", "all alike", "with declared groups"],
)
def test_tasks_with_the_same_content_are_one_group(tmp_path, tasks, groups):
    evaluation = runoff.Evaluation(generate=answer_at_random, grade=lambda answer, _: answer == "0")
    anyio.run(lambda: runoff.run(evaluation, tasks, n=2, output_dir=tmp_path / "run"))
    clusters = TaskSet.of(runoff.load(tmp_path / "run")).clusters
    assert (200 if clusters is None else len(np.unique(clusters))) == groups
    decision = runoff.decide(tmp_path / "run")
    assert decision.too_few_tasks == ("repeated_tasks" in codes(decision)) == (groups < 10)
    assert "Question" not in (tmp_path / "run/spans.jsonl").read_text()


def test_a_table_and_wrapped_code_show_their_repeats_too(tmp_path):
    rows = [row | {"input": f"Question {int(row['task_id'][1:]) % 8}"} for row in votes(80, 4)]
    with runoff.record(tmp_path / "run"):
        for number in range(80):
            with runoff.task(number, input=f"Question {number % 8}"):
                for place in range(2):
                    with runoff.generation(place) as call:
                        call.answer(str(number % (place + 2)))
    for source in (written(tmp_path / "t.csv", rows), tmp_path / "run"):
        assert (
            "80 tasks count as 8 groups" in codes(runoff.decide(source))["repeated_tasks"].message
        )


@pytest.mark.parametrize("is_telling", [False, True])
def test_a_policy_that_is_not_shown_to_beat_one_answer_is_not_recommended(tmp_path, is_telling):
    rng = random.Random(3)
    rows = []
    for task, _ in product(range(120), range(10)):
        right = rng.random() < 0.5
        rows.append({"task_id": task, "correct": right, "score": rng.random() + is_telling * right})
    decision = runoff.decide(written(tmp_path / "t.csv", rows))
    assert decision.policy.n > 1
    assert ("no_proven_gain" in codes(decision)) != is_telling
    opening = "Ship this" if is_telling else "Not shown to beat a single answer"
    assert headline(decision).startswith(opening)
