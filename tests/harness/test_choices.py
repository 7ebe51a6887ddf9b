"""A policy with `choices` pays for a prompt once."""

import json
from decimal import Decimal
from random import Random

import anyio
import pytest

import runoff
from tests.harness.model_stub import ModelStub, Reply
from tests.harness.runs import column, tasks
from tests.serving.servers import serving

pytestmark = pytest.mark.anyio

PROMPT, REPLY = 20_000, 200


def choosing(most=100, answers=lambda body, place: f"The answer is {place % 3 // 2}"):
    """An upstream that gives at most so many choices, and bills each of them."""

    def script(body):
        count = min(body.get("n", 1), most)
        choices = [
            {"index": i, "message": {"content": answers(body, i)}, "finish_reason": "stop"}
            for i in range(count)
        ]
        usage = {"prompt_tokens": PROMPT, "completion_tokens": REPLY * count}
        raw = json.dumps({"model": "m", "choices": choices, "usage": usage}).encode()
        return Reply(raw=raw, input_tokens=PROMPT, output_tokens=REPLY * count)

    return script


def asked_for(stub):
    return sorted((request.body.get("n", 1) for request in stub.requests), reverse=True)


def billed_usd(stub):
    return Decimal(3 * stub.bill[0] + 15 * stub.bill[1]) / 10**6


def asking(stub, prompt=lambda task, call: task.input, **settings):
    endpoint = runoff.Endpoint(stub.base_url, "m", **settings)

    async def generate(task, call):
        return (await endpoint.chat(call, prompt(task, call))).text

    return runoff.Evaluation(
        generate=generate, extract=runoff.extractors.number, grade=runoff.graders.exact
    )


@pytest.fixture
def run(tmp_path, prices):
    async def run(functions, policy, count=1, name="run", **options):
        options |= {"output_dir": tmp_path / name, "prices": prices, "policy": policy}
        return await runoff.run(functions, tasks(count, reference="0"), **options)

    return run


@pytest.mark.parametrize(
    ("choices", "most", "requests"),
    [(8, 8, [8]), (3, 8, [3, 3, 2]), (8, 5, [8, 1, 1, 1]), (8, 1, [8] + [1] * 7), (1, 8, [1] * 8)],
)
async def test_a_vote_goes_upstream_in_few_requests_and_is_billed_once(
    run, choices, most, requests
):
    with ModelStub(choosing(most)) as stub:
        summary = await run(asking(stub, seed=1), f"vote:n=8,choices={choices}")

    ledger = runoff.account(summary)
    assert asked_for(stub) == requests
    assert (ledger.complete, ledger.totals.estimated_cost_usd) == (True, billed_usd(stub))
    assert summary.spent.known_usd == billed_usd(stub)
    assert column(summary, "candidates", "outcome") == ["success"] * 8


async def test_each_candidate_gets_its_own_choice_and_finish_reason(run):
    reasons = ["stop", "length", "stop"]
    choices = [
        {"index": i, "message": {"content": str(i)}, "finish_reason": reason}
        for i, reason in enumerate(reasons)
    ]
    raw = json.dumps({"choices": choices, "usage": {"prompt_tokens": 1, "completion_tokens": 3}})
    with ModelStub(lambda body: Reply(raw=raw.encode())) as stub:
        summary = await run(asking(stub), "vote:n=3,choices=3")

    assert column(summary, "candidates", "answer") == ["0", None, "2"]


async def test_candidates_that_ask_different_things_share_nothing():
    with ModelStub(choosing(answers=lambda body, place: body["messages"][0]["content"])) as stub:
        functions = asking(stub, lambda task, call: str(call.candidate % 3))
        got = await runoff.answer("vote:n=7,choices=8", functions, "?")

    assert (asked_for(stub), got.votes) == ([3, 2, 2], {"0": 3, "1": 2, "2": 2})


@pytest.mark.parametrize(("status", "requests"), [(429, [4, 4]), (400, [4, 1, 1, 1, 1])])
async def test_a_refused_request_is_made_again_together_unless_n_is_the_cause(
    run, status, requests
):
    def script(body):
        return choosing()(body) if stub.requests else Reply(status=status)

    with ModelStub(script) as stub:
        summary = await run(asking(stub), "vote:n=4,choices=4")

    assert asked_for(stub) == requests
    assert runoff.account(summary).totals.estimated_cost_usd == billed_usd(stub)
    assert column(summary, "candidates", "outcome") == ["success"] * 4


@pytest.mark.parametrize(("deadline", "timeout"), [(",deadline_ms=500", None), ("", 0.5)])
async def test_a_request_that_is_cut_short_is_one_unknown_call_with_its_whole_bound(
    run, deadline, timeout
):
    with ModelStub(lambda body: Reply(delay_s=60)) as stub:
        functions = asking(stub, max_tokens=1000)
        summary = await run(functions, f"vote:n=4,choices=4{deadline}", timeout=timeout)

    assert (asked_for(stub), summary.spent.unknown_calls) == ([4], 1)
    assert Decimal("0.06") < summary.spent.most_usd < Decimal("0.063")


async def test_candidates_that_wait_for_each_other_are_not_stuck():
    with ModelStub(choosing()) as stub:
        inner, lock = asking(stub), anyio.Lock()

        async def generate(task, call):
            async with lock:
                return await inner.generate(task, call)

        got = await runoff.answer("vote:n=2,choices=2", generate, "?")

    assert (asked_for(stub), got.errors) == ([1, 1], ())


async def test_a_budget_holds_and_leaves_the_requests_whole(run):
    with ModelStub(choosing()) as stub:
        functions = asking(stub, lambda task, call: "x" * PROMPT, max_tokens=REPLY)
        summary = await run(functions, "vote:n=4,choices=4", count=20, max_cost="0.8")

    assert (summary.ended, asked_for(stub)[:5]) == ("stopped", [4] * 5)
    assert Decimal("0.5") < billed_usd(stub) <= Decimal("0.8")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("rule", ["vote:n=8", "adaptive_vote:n=8"])
async def test_replay_predicts_the_cost_from_an_ordinary_recording(run, tmp_path, rule):
    def answers(body, place):
        """A choice is what the candidate in its place answers when it asks alone."""
        draw = Random(f"{body['messages']}/{body['seed'] + place}")
        return f"The answer is {int(draw.random() < 0.25)}"

    policy = f"{rule},choices=8"
    with ModelStub(choosing(answers=answers)) as stub:
        pool = await run(asking(stub, seed=0), None, count=12, name="pool", n=8)
        stub.requests.clear()
        live = await run(asking(stub, seed=0), policy, count=12)

    (predicted,) = runoff.replay(pool, policy=policy, pools="prefix").records
    (ran,) = runoff.replay(live).records
    assert predicted.cost_per_task_usd == pytest.approx(billed_usd(stub) / 12, rel=Decimal("0.05"))
    assert ran.cost_per_task_usd == pytest.approx(billed_usd(stub) / 12)


def test_a_server_needs_the_budget_for_one_prompt_only(prices, tmp_path):
    messages = [{"role": "user", "content": "x" * PROMPT}]
    options = {"max_tokens": REPLY, "max_cost": "0.15", "prices": prices, "record": tmp_path / "s"}
    with (
        ModelStub(choosing()) as stub,
        serving(stub, policy="vote:n=8,choices=8", **options) as served,
    ):
        reply, refused = served.chat(messages=messages), served.chat(messages=messages)

    assert (asked_for(stub), reply.status_code, refused.status_code) == ([8], 200, 429)
    assert [choice["index"] for choice in reply.json()["choices"]] == [0]
    assert reply.json()["usage"]["total_tokens"] == PROMPT + 8 * REPLY
    assert runoff.account(tmp_path / "s").totals.known_cost_usd == billed_usd(stub)


async def test_the_log_says_when_another_client_cannot_share_a_request(capfd):
    got = await runoff.answer("vote:n=3,choices=3", lambda task, call: "A", "?")

    assert (got.launched, capfd.readouterr().err.count("needs the built-in client")) == (3, 1)
