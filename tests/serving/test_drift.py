"""From a recording to a served policy, and back to whether it still behaves as it did."""

import json
import random

import pytest

import runoff
from tests.deciding.tables import candidate, written
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import serving

POOL, REQUESTS = 8, 200


def model(slips):
    """It answers 42, but for a share of slips that each give another number."""

    def script(body):
        chance = random.Random(f"{body['messages']}{body['seed']}")
        return Reply(str(100 + body["seed"] if chance.random() < slips else 42))

    return script


def ask(served, count):
    questions = [[{"role": "user", "content": f"live {number}"}] for number in range(count)]
    return [served.chat(messages=messages) for messages in questions]


@pytest.mark.integration
def test_more_draws_without_labels_show_in_compare_and_fail_a_gate(cli, tmp_path, prices):
    rows = [f"q{number},question {number},42" for number in range(300)]
    (tmp_path / "tasks.csv").write_text("\n".join(["id,input,reference", *rows]))
    codes, draws = [], []
    with ModelStub(model(0.25)) as stub:
        options = f"--base-url {stub.base_url} --model m --seed 0 --prices {prices} -n {POOL}"
        cli("run", *options.split(), "--tasks", "tasks.csv", "--output-dir", "run")
        decided = cli("decide", "run", "--tolerance", 5, "--output", "policy.json")
        assert decided.code == 0, decided.out + decided.err
        for folder, slips in [("calm", 0.25), ("drifted", 0.7)]:
            stub.script = model(slips)
            options = {"policy": "policy.json", "record": folder, "prices": prices, "explore": 0.3}
            with serving(stub, **options) as served:
                responses = ask(served, REQUESTS)
                gate = ["--since", "24h", "--max-cost-increase", 20]
                done = cli("compare", "policy.json", folder, *gate)
            draws.append(sum(int(r.headers["x-runoff-draws"]) for r in responses) / REQUESTS)
            assert f"{draws[-1]:.1f}" in done.out, done.out + done.err
            assert "agree" in done.out
            codes.append(done.code)
            (tmp_path / f"{folder}.txt").write_text(done.out)

    assert draws[1] > 1.25 * draws[0]
    assert codes == [0, 1]


def test_exploring_fills_the_baselines_pool_after_the_answer(tmp_path, prices):
    path, folder = tmp_path / "policy.json", tmp_path / "live"
    policy = runoff.Policy("lead_vote", POOL, margin=2).document()
    path.write_text(json.dumps(policy | {"evidence": {"baseline": {"policy": "vote", "n": POOL}}}))
    with pytest.raises(runoff.InputError, match="does not say how to find the answer"):
        runoff.serve(policy=path, base_url="http://127.0.0.1:1/v1", model="m", port=-1)
    exploring = {"record": folder, "prices": prices, "explore": 1}
    with (
        ModelStub(model(0.1)) as stub,
        serving(stub, policy=path, extract="number", seed=0, **exploring) as served,
    ):
        responses = ask(served, 5)

    draws = [int(response.headers["x-runoff-draws"]) for response in responses]
    assert max(draws) < POOL
    assert [r.json()["usage"]["completion_tokens"] for r in responses] == [5 * n for n in draws]
    recording = runoff.load(folder)
    assert recording.calls.height == len(stub.requests) == 5 * POOL
    assert sorted(recording.tasks["served_candidates"]) == sorted(draws)
    assert recording.tasks["baseline_pick"].null_count() == 0
    assert runoff.account(folder).complete


@pytest.fixture
def frozen(tmp_path):
    """A file from `decide` for a policy that has always agreed with its baseline."""
    written(tmp_path / "pools.csv", [candidate(t, 0, 5) for t in range(400) for _ in range(4)])
    decision = runoff.decide(tmp_path / "pools.csv", tolerance=5)
    decision.save(tmp_path / "policy.json")
    return tmp_path / "policy.json"


@pytest.mark.parametrize(
    "fault", [Reply("down", status=500), Reply("no idea")], ids=["down", "mute"]
)
def test_a_gate_counts_the_requests_that_got_no_answer(cli, tmp_path, frozen, fault):
    options = {"policy": frozen, "record": tmp_path / "live", "extract": "number", "explore": 1}
    with ModelStub(lambda body: Reply("42")) as stub, serving(stub, **options) as served:
        ask(served, 100)
        assert cli("compare", frozen, "live", "--max-drop", 5).code == 0
        stub.script = lambda body: fault
        ask(served, 50)

    done = cli("compare", frozen, "live", "--max-drop", 5)
    assert (done.code, "The gate fails on accuracy" in done.out) == (1, True)
    assert "answer rate went from 100.0% to 66.7%" in " ".join(done.out.split())
    assert cli("compare", frozen, "live", "--max-cost-increase", 1000).code == 1


def test_a_recording_in_which_the_policy_changed_is_read_by_policy(cli, tmp_path, frozen):
    own, folder = str(runoff.Policy.load(frozen)), tmp_path / "live"
    with ModelStub(lambda body: Reply("42")) as stub:
        for policy, requests in (("vote:n=3", 4), (frozen, 6), ("vote:n=3", 1)):
            with serving(stub, policy=policy, record=folder, extract="number") as served:
                ask(served, requests)
        with serving(stub, n=2, record=folder, extract="number") as served:
            ask(served, 2)

    done = cli("compare", frozen, folder, "--since", "24h", "--json")
    assert (done.code, done.json["b"]["tasks"], done.json["b"]["text"]) == (0, 6, own)
    ledger = cli("account", folder, "--by", "policy", "--json").json["by_value"]
    assert {row["by"]: row["call_count"] for row in ledger} == {
        "vote:n=2": 4,
        "vote:n=3": 15,
        own: 6,
    }
    rows = runoff.replay(folder, by="policy").records[-3:]
    assert {row.by: (row.tasks, row.mean_candidates) for row in rows} == {
        "vote:n=2": (2, 2),
        "vote:n=3": (5, 3),
        own: (6, 1),
    }
    with pytest.raises(runoff.InputError, match=r"was run by .*vote:n=3.*, and not by vote:n=9"):
        runoff.compare("vote:n=9", folder)
