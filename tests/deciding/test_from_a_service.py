"""Serve a vote, decide from its recording without a label, and serve what was decided."""

import random

import pytest

import runoff
from tests.deciding.tables import codes
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import serving


def model(body):
    chance = random.Random(f"{body['messages']}{body['seed']}")
    return Reply(str(100 + body["seed"] if chance.random() < 0.2 else 42))


def ask(served, count):
    questions = [[{"role": "user", "content": f"question {number}"}] for number in range(count)]
    return [served.chat(messages=messages) for messages in questions]


@pytest.mark.integration
@pytest.mark.parametrize("keep_outputs", [False, True])
def test_a_served_vote_is_made_cheaper_and_gives_the_same_answers(tmp_path, keep_outputs):
    folder, file = tmp_path / "service", tmp_path / "policy.json"
    options = {"extract": "number", "seed": 0, "record": folder, "keep_outputs": keep_outputs}
    with ModelStub(model) as stub:
        with serving(stub, policy="vote:n=12", **options) as served:
            before = ask(served, 60)
        decision = runoff.decide(folder, output=file, to_label=tmp_path / "f.csv")
        assert (decision.verdict, decision.guarantee.labelled_tasks) == ("ship", 0)
        with serving(stub, policy=file, seed=0, record=tmp_path / "cheaper") as served:
            after = ask(served, 60)

    assert [r.json()["choices"] for r in after] == [r.json()["choices"] for r in before]
    assert sum(int(r.headers["x-runoff-draws"]) for r in after) < 0.7 * 12 * 60
    assert (",42,\n" in (tmp_path / "f.csv").read_text()) == keep_outputs
    assert ("no_answer_texts" in codes(decision)) != keep_outputs
    assert "agrees with a vote of 12" in runoff.report(folder).to_html()


@pytest.mark.integration
def test_a_policy_that_stops_early_is_decided_on_by_the_requests_that_were_explored(tmp_path):
    file = tmp_path / "policy.json"
    evidence = '"evidence": {"baseline": {"policy": "vote", "n": 8}}'
    file.write_text(f'{{"rule": "lead_vote", "n": 8, "margin": 2, {evidence}}}')
    options = {"extract": "number", "seed": 0, "record": tmp_path / "service", "explore": 0.5}
    with ModelStub(model) as stub, serving(stub, policy=file, **options) as served:
        ask(served, 60)
    decision = runoff.decide(tmp_path / "service")
    assert decision.baseline.policy == runoff.Policy("vote", 8)
    assert 10 < codes(decision)["whole_pools_only"].count < 50
