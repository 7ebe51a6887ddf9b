"""Deciding with no labels, or with the few that `to_label` asks for."""

import random
import re

import anyio
import polars as pl
import pytest

import runoff
from runoff import InputError, Policy
from tests.deciding.tables import candidate, codes, headline, votes, written


@pytest.fixture(scope="module")
def rows():
    return votes(150, 16, seed=2)


@pytest.fixture
def unlabelled(rows, tmp_path):
    pl.DataFrame(rows).drop("correct").write_csv(tmp_path / "t.csv")
    return tmp_path / "t.csv"


def filled(path, tasks):
    """Label the answers of the first so many tasks of the file."""
    table = pl.read_csv(path, infer_schema=False)
    is_done = pl.col("task_id").is_first_distinct().cum_sum() <= tasks
    label = pl.when(is_done).then((pl.col("answer") == "0").cast(pl.String))
    table.with_columns(correct=pl.coalesce("correct", label)).write_csv(
        done := path.with_stem("done")
    )
    return done


def test_without_labels_it_promises_agreement_and_never_accuracy(cli, unlabelled):
    decision = runoff.decide(unlabelled)
    assert (decision.verdict, decision.baseline.policy) == ("ship", Policy("vote", 16))
    assert (decision.guarantee.labelled_tasks, decision.against_single) == (0, None)
    assert decision.chosen.test.mean_tokens < 0.7 * decision.baseline.test.mean_tokens
    assert decision.chosen.test.agreement_pct >= 99 > decision.single.test.agreement_pct
    assert "agrees with a vote of 16 on at least 99% of requests" in headline(decision)
    assert not re.search("accura|correct|% right", cli("decide", unlabelled).out)


def test_each_label_from_the_list_tightens_the_result(rows, unlabelled, tmp_path):
    bare = runoff.decide(unlabelled, to_label=tmp_path / "f.csv")
    wanted = pl.read_csv(tmp_path / "f.csv")
    assert wanted.columns == ["task_id", "candidate_id", "answer", "correct"]
    assert not wanted["correct"].count()
    assert wanted.select("task_id", "answer").is_unique().all()
    assert wanted["task_id"].n_unique() < 100

    decisions = [
        runoff.decide(unlabelled, labels=filled(tmp_path / "f.csv", tasks))
        for tasks in (0, 1, 20, 150)
    ]
    counts = [decision.guarantee.labelled_tasks for decision in decisions]
    assert counts == [0, 1, 20, wanted["task_id"].n_unique()]
    costs = [decision.chosen.test.mean_tokens for decision in decisions]
    assert bare.chosen.test.mean_tokens == costs[0] >= costs[1] >= costs[2] >= costs[3]
    assert costs[2] < 0.9 * costs[0]
    assert decisions[-1].policy == runoff.decide(written(tmp_path / "all.csv", rows)).policy
    assert "whatever the missing labels are" in headline(decisions[2])
    assert not re.search("accura|% right", headline(decisions[2]))


def test_a_second_list_keeps_the_labels_of_the_first_and_replaces_no_file(unlabelled, tmp_path):
    runoff.decide(unlabelled, to_label=tmp_path / "f.csv")
    first = runoff.decide(
        unlabelled, labels=filled(tmp_path / "f.csv", 5), to_label=tmp_path / "g.csv"
    )
    again = runoff.decide(unlabelled, labels=tmp_path / "g.csv")
    assert again.guarantee == first.guarantee
    with pytest.raises(InputError, match="exists already"):
        runoff.decide(unlabelled, to_label=tmp_path / "g.csv")


def test_an_answer_to_label_is_never_a_formula(tmp_path):
    rows = [{"task_id": t, "answer": f"=SUM({c % 2})"} for t in range(20) for c in range(5)]
    runoff.decide(written(tmp_path / "t.csv", rows), to_label=tmp_path / "f.csv")
    assert set(pl.read_csv(tmp_path / "f.csv")["answer"]) == {"'=SUM(0)", "'=SUM(1)"}


def test_without_labels_the_first_arm_is_the_baseline_unless_another_is_named(tmp_path):
    rows = [candidate(t, t % 3 * (arm == "b"), arm=arm) for t in range(60) for arm in "ab"]
    pl.DataFrame(rows).drop("correct").write_csv(table := tmp_path / "t.csv")
    decision = runoff.decide(table)
    assert decision.baseline.policy.arms == ("a",)
    assert "the first, a." in codes(decision)["first_arm_is_baseline"].message
    assert runoff.decide(table, arms=["b", "a"]).baseline.policy.arms == ("b",)


def test_a_vote_of_any_size_may_stop_once_it_is_decided(tmp_path):
    pl.DataFrame(votes(20, 70)).drop("correct").write_csv(table := tmp_path / "t.csv")
    decision = runoff.decide(table, tolerance=0)
    assert decision.policy == Policy("lead_vote", 70, margin=36)
    assert "always gives the same answer as a vote of 70" in headline(decision)


def test_a_source_with_nothing_to_compare_is_refused(tmp_path):
    rows = [{"task_id": task, "output_tokens": 5} for task in range(30) for _ in range(2)]
    with pytest.raises(InputError, match="has no labels"):
        runoff.decide(written(tmp_path / "t.csv", rows))


@pytest.mark.parametrize("policy", ["vote:n=8", "lead_vote:n=8,margin=2"])
def test_a_live_run_is_decided_on_only_if_it_drew_whole_pools(tmp_path, policy):
    async def generate(task, call):
        rng = random.Random(f"{task.id} {call.candidate}")
        call.usage(input_tokens=1, output_tokens=rng.randrange(50))
        return str(int(rng.random() < 0.1))

    tasks = [{"id": task, "input": task} for task in range(60)]
    options = {"policy": policy, "output_dir": tmp_path / "run"}
    anyio.run(lambda: runoff.run(runoff.Evaluation(generate=generate), tasks, **options))
    if policy.startswith("lead"):
        with pytest.raises(InputError, match="serve a plain vote"):
            runoff.decide(tmp_path / "run")
        return
    decision = runoff.decide(tmp_path / "run")
    assert (decision.verdict, decision.baseline.policy) == ("ship", Policy("vote", 8))
    assert decision.chosen.test.mean_candidates < 7
