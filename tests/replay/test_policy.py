"""The policy as a value: its parameters, its schedule, its text and its file."""

import json
import pickle
from dataclasses import replace
from fractions import Fraction
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runoff
from runoff import Choice, InputError, Policy, Rule
from runoff_replay.policies.policy import parse_policy
from runoff_replay.policies.policy_file import Setup
from runoff_replay.policies.rules import RULES
from runoff_replay.policies.rules.stopping import safe_leads
from tests.replay.made import Candidate, picks, recording


def near(pool, length, note="none"):
    return Choice(False, pool.highest(-abs(pool.output_tokens - length)))


names = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=6)
names |= st.sampled_from(["a then b:n=1", "3", "true", "org/model:8b", "a+b,c=d%20"])
schedules = {
    "spare": st.integers(0, 3),
    "max_in_flight": st.none() | st.integers(1, 4),
    "choices": st.integers(1, 3),
    "arms": st.lists(names, max_size=3),
}
stages = st.one_of(
    st.builds(Policy, st.just("lead_vote"), st.integers(1, 9), **schedules),
    st.builds(Policy, st.just("softmax_vote"), st.just(2), score=names, **schedules),
    st.builds(Policy, st.just(near), st.just(2), length=st.floats(-1e30, 1e30), note=names),
)


@given(stages, st.none() | stages, st.none() | st.floats(0, 1e6))
def test_any_policy_survives_its_text_its_document_and_another_process(first, later, deadline_ms):

    policy = replace(first, then=later, deadline_ms=deadline_ms)
    assert Policy.parse(str(policy), [near]) == policy
    assert parse_policy(policy.to_json().encode(), "a file", [near]) == policy
    assert hash(pickle.loads(pickle.dumps(policy))) == hash(policy)


def test_a_file_of_version_1_keeps_drawing_one_at_a_time(tmp_path):
    fields = {"rule": "adaptive_vote", "n": 16, "confidence": 0.95}
    for version, in_flight in ((1, 1), (2, 7), (3, 7)):
        (tmp_path / "p.json").write_text(json.dumps({"format_version": version, **fields}))
        assert Policy.load(tmp_path / "p.json").fan_out == in_flight


def test_a_file_carries_the_setup_and_a_span_does_not(tmp_path):
    setup = Setup(arms={"a": {"model": "m"}}, extract="boxed")
    policy = Policy("vote", 2, arms="a", setup=setup)
    (tmp_path / "p.json").write_text(json.dumps(policy.file_document()))

    assert Policy.load(tmp_path / "p.json").setup == setup
    assert "boxed" not in policy.to_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vote", "n is missing"),
        ("vote:n=2,n=3", "n is given twice"),
        ("vote:n=2,arms=a,b", "'b' has no value.* Join arms with +"),
        ("vote:n=2,arms=", "arms must be a list"),
        ("vote:n=two", "n must be a whole number"),
        ("vote:n=2,spare=-1", "spare must be a whole number from 0"),
        ("vote:n=2,choices=0", "choices must be a whole number from 1"),
        ("vote:n=2,then=3", "A policy needs"),
        ("vote:n=2,setup=3", "takes no setup"),
        ("lead_vote:n=2,confidence=0.9", "takes no confidence. Its own parameters are: margin"),
        ("softmax_vote:n=2,score_temperature=0", "above 0"),
        ("lead_vote:n=2 then vote:n=2,deadline_ms=5", "give it to the first policy"),
        (" then ".join(["first:n=1"] * 2000), "at most 16"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        Policy.parse(text)


@pytest.mark.parametrize("rule", [near, Rule("near", near, settings=("length",))])
def test_a_rule_of_ones_own_takes_parameters_from_its_policy(rule):
    made = recording({"q": [Candidate(tokens=tokens) for tokens in (10, 20, 30)]})
    result = runoff.replay(made, policy=[Policy(rule, 3, length=size) for size in (12, 29)])

    assert [picks(result, 0), picks(result, 1)] == [[0], [2]]
    assert result.rows["length"].to_list() == [12, 29]
    with pytest.raises(InputError, match="near needs a value for `length`"):
        Policy(rule, 3)


def test_a_softmax_vote_takes_scores_on_any_scale():
    def picked(scores, **settings):
        pool = [Candidate(answer, score=s) for answer, s in zip("abb", scores, strict=True)]
        policy = Policy("softmax_vote", 3, **settings)
        return picks(runoff.replay(recording({"q": pool}), policy=policy), 0)[0]

    assert [picked([shift + 0.5, shift, shift]) for shift in (-5000.0, 0.0, 5000.0)] == [1, 1, 1]
    assert picked([0.5, 0.0, 0.0], score_temperature=0.1) == 0
    assert picked([-1e308, 1e308, -1e308]) == 1


def test_best_of_n_stops_at_the_top_score_and_otherwise_keeps_the_highest():
    scores = {"early": (2, 4, 4, 1), "never": (1, 3, 3, 0)}
    made = recording({task: [Candidate(score=s) for s in own] for task, own in scores.items()})
    result = runoff.replay(made, policy=["proxy:n=4", "proxy:n=4,stop_at=4"])

    assert picks(result, 0) == picks(result, 1) == [1, 1]
    assert result.rows["mean_candidates"].to_list() == [4, 3]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_rule_has_a_name_for_charts_and_explains_its_pick(rule):
    made = recording({"q": [Candidate(answer, score=0.9) for answer in "abbb"]})
    policy = Policy(rule, 4, **rule.grid(np.array([0.5]))[0])
    (pick,) = runoff.show(made, "q", policy=policy).picks

    assert rule.words.family
    assert pick.picked_id == str(picks(runoff.replay(made, policy=policy), 0)[0])
    assert "The rule" not in pick.why


def test_a_lead_vote_stops_once_it_cannot_be_caught():
    made = recording({"q": [Candidate(answer) for answer in "abaab"]})
    rows = runoff.replay(made, policy="lead_vote", n=[3, 5], margin=9).rows
    assert rows["mean_candidates"].to_list() == [3, 4]


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.95, 0.999])
def test_each_safe_lead_is_the_smallest_that_meets_the_beta_criterion(confidence):
    def is_safe(a, b):
        ahead = Fraction(sum(comb(a + b + 1, j) for j in range(a + 1)), 2 ** (a + b + 1))
        return ahead > Fraction(str(confidence))

    for behind, lead in enumerate(safe_leads(confidence, 40).tolist()):
        assert (is_safe(lead, behind), is_safe(lead - 1, behind)) == (True, False)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_point_of_a_rules_grid_is_a_policy_that_can_say_what_it_does(rule):
    policies = [Policy(rule, 8, **point) for point in rule.grid(np.array([-3.0, 0.1, 250.0]))]
    assert len(set(policies)) == len(policies) > 0
    assert all(policy.says and "{" not in policy.says for policy in policies)
