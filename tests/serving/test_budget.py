"""A budget that many requests share, in `serve` and in `answer`."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import count

import anyio
import pytest

import runoff
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import eventually, serving

HELD = Reply(delay_s=60)  # Until the upstream's `closing` is set.
_distinct = count(1)


def asking(text):
    return [{"role": "user", "content": text}]


def billed_usd(stub):
    return Decimal(3 * stub.bill[0] + 15 * stub.bill[1]) / 10**6


def until_refused(served, **body):
    """The statuses of requests that are sent one at a time."""
    statuses = []
    while 429 not in statuses and len(statuses) < 200:
        statuses.append(served.chat(**body).status_code)
    return statuses


@pytest.mark.parametrize(
    "added",
    [
        {"options": {"num_predict": 1}},
        {"generationConfig": {"maxOutputTokens": 1}},
        {"max_output_tokens": 1},
    ],
)
def test_a_limit_that_the_upstream_ignores_does_not_lower_the_bound(prices, added):
    with (
        ModelStub(lambda body: Reply(output_tokens=2000)) as stub,
        serving(stub, n=2, max_tokens=2000, max_cost="0.10", prices=prices) as served,
    ):
        statuses = until_refused(served, **added)

    assert billed_usd(stub) <= Decimal("0.10")
    assert statuses in ([200, 429], [400] * 200)


def with_stated_cost(usd):
    choice = {"message": {"content": "42"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "cost": usd}
    return Reply(raw=json.dumps({"model": "m", "choices": [choice], "usage": usage}).encode())


@pytest.mark.parametrize("reply", [Reply(output_tokens=1998), with_stated_cost(0.03)])
def test_bounds_rise_to_what_a_reply_was_seen_to_cost(prices, capfd, reply):
    with (
        ModelStub(lambda body: reply) as stub,
        serving(stub, n=1, max_tokens=100, max_cost="0.10", prices=prices) as served,
        ThreadPoolExecutor(8) as threads,
    ):
        assert served.chat().status_code == 200
        statuses = [r.status_code for r in threads.map(lambda _: served.chat(), range(16))]

    assert (len(stub.requests), statuses.count(200)) == (3, 2)  # At 3 cents each.
    assert "past its bound" in capfd.readouterr().err


def test_a_long_prompt_does_not_hold_back_the_short_ones_after_it(prices):
    with (
        ModelStub(lambda body: Reply(input_tokens=120_000)) as stub,
        serving(stub, n=1, max_tokens=100, max_cost="2", prices=prices) as served,
        ThreadPoolExecutor(6) as threads,
    ):
        assert served.chat(messages=asking("word " * 96_000)).status_code == 200
        stub.script = lambda body: HELD
        asked = [threads.submit(served.chat) for _ in range(6)]
        eventually(lambda: len(stub.requests) == 7, within_s=20)
        stub.closing.set()
        assert [future.result().status_code for future in asked] == [200] * 6


def test_a_request_that_can_never_fit_is_refused_while_others_hold_every_slot(prices):
    with (
        ModelStub(lambda body: HELD) as stub,
        serving(stub, n=1, concurrency=1, max_tokens=9, max_cost="0.1", prices=prices) as served,
        ThreadPoolExecutor(1) as thread,
    ):
        active = thread.submit(served.chat)
        eventually(lambda: stub.requests)
        refused = served.chat(messages=asking("word " * 96_000))
        assert not active.done()
        stub.closing.set()
        assert (refused.status_code, active.result().status_code) == (429, 200)


@pytest.mark.parametrize("fallback", [False, True])
def test_a_vote_that_cannot_be_paid_for_whole_is_not_begun(prices, fallback):
    options = {"max_tokens": 1000, "max_cost": "0.16", "prices": prices, "fallback": fallback}
    with (
        ModelStub(lambda body: Reply(output_tokens=1000)) as stub,
        serving(stub, n=8, **options) as served,
    ):
        assert (until_refused(served), len(stub.requests)) == ([200, 429], 8)


def metered(made):
    """Each call costs 3 cents, which is its bound."""

    async def generate(task, call):
        made.append(task.id)
        await anyio.sleep(0.001)
        call.usage(input_tokens=0, output_tokens=2000, model="m")
        return str(call.candidate)

    limits = runoff.Limits("m", 0, 2000)
    return runoff.Evaluation(generate=generate, generation_limits=lambda task: limits)


def own_budget(usd):
    """Requests that name the same limits share them, for as long as the process lives."""
    return Decimal(usd) + Decimal(next(_distinct)) / 10**9


@pytest.mark.anyio
async def test_answers_that_are_asked_for_together_get_whole_votes_or_none(prices):
    made, launched, max_cost = [], [], own_budget("0.55")

    async def ask():
        try:
            got = await runoff.answer(
                "vote:n=8", metered(made), "?", max_cost=max_cost, prices=prices
            )
        except runoff.InputError:
            return
        launched.append(got.launched)

    async with anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(ask)

    assert (launched, len(made)) == ([8, 8], 16)


@pytest.mark.anyio
async def test_a_policy_whose_later_draws_are_refused_gives_no_answer(prices):
    made, policy = [], "vote:n=8,max_in_flight=1"
    with pytest.raises(runoff.InputError, match="max_cost"):
        await runoff.answer(policy, metered(made), "?", max_cost=own_budget("0.07"), prices=prices)

    assert len(made) == 2
