import json
import tempfile
from decimal import Decimal
from functools import partial
from pathlib import Path
from random import Random

import anyio
import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import runoff
from runoff import Limits
from tests.harness.clock import on_mock_clock
from tests.harness.model_stub import ModelStub, Reply
from tests.harness.runs import HttpError, attempts, evaluation, generate, tasks
from tests.harness.test_wrapping import instrumented

pytestmark = pytest.mark.anyio

CALL_USD = Decimal("0.0006")


async def slow(task, call):
    await anyio.sleep(0.001)
    return await generate(task, call)


@pytest.fixture
def run(tmp_path, prices):
    async def run(functions, max_cost, **options):
        options = {"output_dir": tmp_path / "run", "prices": prices, "n": 4, **options}
        return await runoff.run(functions, tasks(10), max_cost=max_cost, **options)

    return run


async def test_with_token_limits_no_call_starts_that_could_pass_the_limit(run):
    summary = await run(evaluation(slow, GENERATE_LIMITS=Limits("m", 100, 100)), "0.01")

    worst = Decimal("0.001875")
    spent = runoff.account(summary).totals.known_cost_usd
    assert (summary.ended, summary.caveats) == ("stopped", [])
    assert Decimal("0.01") - worst < spent <= Decimal("0.01")


async def test_without_limits_the_dearest_call_stands_in_and_the_overshoot_is_stated(run):
    summary = await run(slow, 5.5 * float(CALL_USD), allow_overshoot=True)

    assert runoff.account(summary).totals.known_cost_usd == 5 * CALL_USD
    assert "overshot" in summary.caveats[0]


async def test_a_tight_budget_holds_back_whole_tasks_and_not_their_calls(run):
    async def slower(task, call):
        await anyio.sleep(0.05)
        return await generate(task, call)

    five_worst_cases = "0.8"
    summary = await run(
        evaluation(slower, GENERATE_LIMITS=Limits("m", 0, 10_000)), five_worst_cases
    )

    assert summary.ended == "finished"
    assert runoff.load(summary).calls["queue_wait_ms"].median() < 25


async def test_steps_that_use_more_than_their_limits_reserve_more_and_the_run_says_so(run):
    async def three_calls(task, call):
        for _ in range(3):
            await slow(task, call)

    functions = evaluation(three_calls, GENERATE_LIMITS=Limits("m", 100, 20))
    summary = await run(functions, 8 * CALL_USD, n=1, concurrency=1)

    assert runoff.account(summary).totals.known_cost_usd == 6 * CALL_USD
    assert "overshot" in summary.caveats[0]


async def test_a_resume_counts_what_was_spent_before(run):
    run = partial(run, allow_overshoot=True)
    await run(slow, 5 * CALL_USD)
    again = await run(slow, 5 * CALL_USD, resume=True)
    more = await run(slow, 7 * CALL_USD, resume=True)
    rest = await run(slow, 1, resume=True)

    assert [summary.attempts for summary in (again, more, rest)] == [0, 2, 33]
    assert runoff.account(rest).totals.estimated_cost_usd == 40 * CALL_USD


async def test_a_call_of_unknown_usage_is_charged_its_worst_case(run):
    async def cut(task, call):
        raise HttpError(500)

    summary = await run(evaluation(cut, GENERATE_LIMITS=Limits("m", 0, 1000)), "0.05", retries=0)

    assert summary.attempts == 3


async def test_usage_from_an_instrumented_client_counts(run):
    async def silent(task, call):
        instrumented(100, 20)

    assert (await run(silent, 3 * CALL_USD, allow_overshoot=True)).attempts == 3


@pytest.mark.parametrize(("limits", "calls"), [(Limits("m"), 0), (None, 1)])
async def test_a_model_without_a_price_is_refused_as_soon_as_it_is_known(
    run, prices, tmp_path, limits, calls
):
    prices.write_text(prices.read_text().replace('"*"', '"other"'))

    with pytest.raises(runoff.InputError, match="no price for m"):
        await run(evaluation(slow, GENERATE_LIMITS=limits), 1, allow_overshoot=True)

    assert (len(attempts(tmp_path / "run")), (tmp_path / "run").exists()) == (calls, bool(calls))


async def test_a_budget_cannot_be_kept_for_calls_that_report_no_usage(run, tmp_path):
    with pytest.raises(runoff.InputError, match="reported no usage"):
        await run(lambda task, call: "A", 1, allow_overshoot=True)

    assert len(attempts(tmp_path / "run")) == 1


async def test_a_resume_may_add_a_price_but_not_change_one(run, prices, tmp_path):
    run = partial(run, allow_overshoot=True)
    await run(slow, CALL_USD)
    listed = prices.read_text()
    prices.write_text(listed.replace('"15"', '"1"'))
    with pytest.raises(runoff.InputError, match="frozen"):
        await run(slow, 1, resume=True)
    prices.write_text(listed.replace('"*"', '"other"'))
    await run(slow, 1, resume=True)

    assert set(json.loads((tmp_path / "run/prices.json").read_text())["models"]) == {"*", "other"}


def billed_usd(stub):
    input_tokens, output_tokens = stub.bill
    return Decimal(3 * input_tokens + 15 * output_tokens) / 10**6


def cheap_then_long(body):
    is_first = body["messages"][0]["content"] == "question 0"
    return Reply(output_tokens=5 if is_first else min(8000, body.get("max_tokens", 8000)))


def with_endpoint(url, **settings):
    endpoint = runoff.Endpoint(url, "m", **settings)

    async def generate(task, call):
        return (await endpoint.chat(call, task.input)).text

    return generate


def with_openai(url, **settings):
    client = openai.OpenAI(base_url=url, api_key="unused")

    def generate(task, call):
        messages = [{"role": "user", "content": task.input}]
        reply = client.chat.completions.create(model="m", messages=messages, **settings)
        return reply.choices[0].message.content

    return generate


@pytest.mark.parametrize("asking", [with_endpoint, with_openai])
async def test_a_cheap_first_task_does_not_let_long_later_ones_pass_the_limit(run, asking):
    with ModelStub(cheap_then_long) as stub:
        summary = await run(asking(stub.base_url, max_tokens=8000), "0.40")

    assert (summary.ended, summary.spent.known_usd) == ("stopped", billed_usd(stub))
    assert Decimal("0.36") < billed_usd(stub) <= Decimal("0.40")


@pytest.mark.parametrize("asking", [with_endpoint, with_openai])
async def test_a_request_without_a_token_limit_is_refused_before_it_is_sent(run, tmp_path, asking):
    with ModelStub(cheap_then_long) as stub:
        with pytest.raises(runoff.InputError, match=r"`max_tokens`.*`allow_overshoot=True`"):
            await run(asking(stub.base_url), "0.05")
        assert (stub.requests, (tmp_path / "run").exists()) == ([], False)
        assert (await run(asking(stub.base_url), "0.05", allow_overshoot=True)).attempts


async def test_code_whose_requests_cannot_be_seen_needs_stated_limits(run, tmp_path):
    with pytest.raises(runoff.InputError, match="GENERATE_LIMITS"):
        await run(slow, 1)

    assert not (tmp_path / "run").exists()


async def test_a_call_that_times_out_is_charged_its_bound(run):
    with ModelStub(lambda body: Reply(output_tokens=8000, delay_s=60)) as stub:
        summary = await run(with_endpoint(stub.base_url, max_tokens=8000), "0.25", timeout=0.05)

    assert (summary.attempts, summary.ended) == (2, "stopped")
    assert billed_usd(stub) <= summary.spent.most_usd <= Decimal("0.25")


async def test_a_request_that_is_turned_away_uses_none_of_the_limit(run):
    seen = []

    def busy_at_first(body):
        seen.append(body)
        is_busy = len(seen) % 3 == 1
        return Reply(status=429, headers={"retry-after-ms": 1}) if is_busy else Reply()

    with ModelStub(busy_at_first) as stub:
        summary = await run(with_endpoint(stub.base_url, max_tokens=1000), "0.02", n=1)

    assert (summary.ended, summary.spent.most_usd) == ("finished", billed_usd(stub))


@pytest.mark.parametrize("is_stated", [True, False])
async def test_one_long_prompt_does_not_stop_the_short_ones_after_it(run, is_stated):
    def limits(task):
        return Limits("m", 100_000 if task.id == "q1" else 100, 20)

    async def generate(task, call):
        request = await call.send(limits(task))
        await anyio.sleep(0.001)
        usage = {"prompt_tokens": limits(task).max_input_tokens, "completion_tokens": 20}
        request.add({"model": "m", "usage": usage})
        request.end()
        return "A"

    stated = limits if is_stated else None
    summary = await run(runoff.Evaluation(generate=generate, generation_limits=stated), "0.4", n=1)

    assert (summary.ended, summary.attempts, summary.caveats) == ("finished", 10, [])


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    limits_usd=st.lists(st.decimals("0.01", "0.6", places=2), min_size=1, max_size=2).map(sorted),
    concurrency=st.sampled_from([None, 1, 3, 50]),
    backend=st.sampled_from(["asyncio", "trio"]),
)
def test_no_lengths_faults_or_timeouts_bill_more_than_the_limit(
    prices, seed, limits_usd, concurrency, backend
):
    random, bill = Random(seed), []

    async def ask(call):
        limits = Limits("m", random.randint(1, 3000), random.choice([50, 500, 4000]))
        request = await call.send(limits)
        fault = random.choice([None] * 6 + [429, 500, "lost", "slow"])
        if fault == 429:
            request.respond(429, {})
            request.end()
            raise HttpError(429)
        used = (
            random.randint(1, limits.max_input_tokens),
            random.randint(1, limits.max_output_tokens),
        )
        bill.append(Decimal(3 * used[0] + 15 * used[1]) / 10**6)
        await anyio.sleep(5 if fault == "slow" else random.random())
        if fault:
            request.end(error := HttpError(500) if fault == 500 else ConnectionResetError())
            raise error
        request.respond(200, {})
        request.add(
            {"model": "m", "usage": {"prompt_tokens": used[0], "completion_tokens": used[1]}}
        )
        request.end()

    async def generate(task, call):
        for _ in range(random.randint(1, 3)):
            await ask(call)
        return "A"

    async def verify(task, output, call):
        await ask(call)
        return 1

    functions = runoff.Evaluation(
        generate=generate,
        verify=verify,
        generation_limits=lambda task: Limits("m", 1, 1),
        verification_limits=lambda task, output: Limits("m", 1, 1),
    )
    with tempfile.TemporaryDirectory() as folder:
        for limit_usd in limits_usd:
            options = {"prices": prices, "max_cost": limit_usd, "concurrency": concurrency}
            work = partial(runoff.run, functions, tasks(8), n=3, timeout=2, resume=True, **options)
            summary = on_mock_clock(partial(work, output_dir=Path(folder)), backend)
            assert sum(bill) <= limit_usd
            assert summary.ended == "finished" or "`max_cost`" in summary.reason
