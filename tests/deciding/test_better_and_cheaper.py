"""Stopping at the top score, a policy that beats the baseline, graded labels and choices."""

import json
import random
import re

import pytest

import runoff
from runoff import InputError, Policy
from tests.deciding.tables import codes, headline, votes, written


def judged(path, score):
    """Programs with a score that says something, but not all, of whether they are right."""
    rng = random.Random(0)
    rows = []
    for task in range(90):
        for _ in range(12):
            right = rng.random() < 0.5
            rows.append({"task_id": task, "correct": right, "score": score(rng, right)})
    return written(path, rows)


@pytest.mark.parametrize(
    ("score", "top", "is_assumed"),
    [
        (lambda rng, right: int(right or rng.random() < 0.2), 1, False),
        (lambda rng, right: min(4, rng.randint(0, 4) + 2 * right), 4, True),
    ],
)
def test_stopping_at_the_top_score_is_shipped_however_few_the_tasks(
    tmp_path, score, top, is_assumed
):
    decision = runoff.decide(judged(tmp_path / "t.csv", score), tolerance=0)
    assert decision.policy == Policy("proxy", 12, score="score", stop_at=top)
    assert decision.chosen.test.correct == decision.baseline.test.correct
    assert decision.chosen.test.mean_candidates < 3
    assert "always gives the same answer as the best of 12" in headline(decision)
    assert ("assumes that no score is above" in headline(decision)) == is_assumed


def test_a_rare_top_score_has_to_be_given_and_cannot_be_below_a_recorded_one(tmp_path):
    table = judged(tmp_path / "t.csv", lambda rng, right: min(10, 3 * right + 8 * rng.random()))
    assert runoff.decide(table, tolerance=0).policy.stop_at is None
    given = runoff.decide(table, tolerance=0, score_max=10)
    assert (given.policy.stop_at, "assumes" in headline(given)) == (10, False)
    with pytest.raises(InputError, match='"score" goes up to 10'):
        runoff.decide(table, score_max=9)


@pytest.mark.parametrize("penalty_ms", [0, 5000])
def test_a_policy_that_is_clearly_more_accurate_is_named_and_can_be_frozen(tmp_path, penalty_ms):
    rng = random.Random(1)
    rows = []
    for task in range(90):
        for _ in range(5):
            right = rng.random() < 0.6
            took_ms = rng.uniform(1000, 4000) + penalty_ms * (not right)
            rows.append({"task_id": task, "correct": right, "latency_ms": took_ms})
    table, file = written(tmp_path / "t.csv", rows), tmp_path / "policy.json"
    decision = runoff.decide(table, best=True, output=file)
    assert (decision.verdict, decision.chosen.policy) == ("ship", Policy("first", 1))
    if not penalty_ms:
        assert (decision.to_dict()["best"], Policy.load(file)) == (None, Policy("first", 1))
        assert "No policy was shown to be better" in headline(decision)
        return
    assert Policy.load(file) == decision.best.policy == Policy("fastest", 5, finishers=1)
    assert json.loads(file.read_text())["evidence"]["chosen"] == decision.to_dict()["best"]
    assert "To do better, start 5 answers and keep the first to finish" in headline(
        runoff.decide(table)
    )
    assert runoff.decide(table, max_cost_per_task=1).best is None


def test_ratings_are_decided_on_in_hundredths_of_their_scale(tmp_path):
    def decided(low, high):
        rows = [
            {**row, "correct": None, "quality": high if row["correct"] else low}
            for row in votes(90, 8)
        ]
        table = written(tmp_path / "t.csv", rows)
        return runoff.decide(table, quality_scale=(low - 1, high + 1), tolerance=2)

    narrow, shifted = decided(2, 4), decided(12, 14)
    assert narrow.to_dict()["ladder"] == shifted.to_dict()["ladder"]
    assert narrow.chosen.test.mean_tokens < narrow.baseline.test.mean_tokens
    assert "at most 2 points (0.08 on the scale 1..5) below a vote of 8" in headline(narrow)
    assert "a mean quality of 13." in headline(shifted)
    with pytest.raises(InputError, match="do not say what an error is"):
        runoff.decide(tmp_path / "t.csv", quality_scale="11..15", max_error_rate=0.1)


@pytest.mark.parametrize("prompt_tokens", [10, 20_000])
def test_it_says_what_choices_would_save_and_that_is_what_they_save(tmp_path, prompt_tokens):
    table = written(tmp_path / "t.csv", votes(90, 8, input_tokens=prompt_tokens))
    singly, together = runoff.decide(table), runoff.decide(table, choices=8)
    assert "choices_would_save" not in codes(together)
    saved = 1 - together.chosen.test.mean_tokens / singly.chosen.test.mean_tokens
    if prompt_tokens == 10:
        assert (saved < 0.2, "choices_would_save" in codes(singly)) == (True, False)
        return
    assert together.policy.choices > 1
    said = re.search(r"would save about (\d+)%", codes(singly)["choices_would_save"].message)
    assert int(said[1]) == pytest.approx(100 * saved, abs=1)


def test_real_programs_take_under_two_draws_and_a_real_agent_is_best_raced(shared):
    programs = runoff.decide(shared / "data/pools/humaneval-java-judged.csv")
    assert (programs.policy.stop_at, programs.chosen.test.mean_candidates <= 2) == (4, True)
    agent = runoff.decide(shared / "data/pools/terminal-bench-deepseek.csv")
    assert agent.best.policy == Policy("fastest", 5, finishers=1)
