"""What the harness writes in awkward cases, as the ledger and replay read it."""

import json
import shutil
from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace

import httpx2
import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import runoff
from tests.harness.model_stub import ModelStub

pytestmark = pytest.mark.anyio
TASKS = [{"id": f"q{number}", "input": "?", "reference": "yes"} for number in range(2)]


async def generate(task, call):
    call.usage(input_tokens=1000, output_tokens=0, model="m")
    call.score(0.5, name="logprob")
    return "yes"


EVAL = SimpleNamespace(generate=generate, grade=lambda answer, reference: answer == reference)


async def test_a_run_killed_before_its_first_span_has_only_unknown_calls(tmp_path, prices):
    async def snapshot(task, call):
        shutil.copytree(tmp_path / "run", tmp_path / "killed")

    await runoff.run(snapshot, TASKS[:1], n=1, output_dir=tmp_path / "run", prices=prices)
    ledger = runoff.account(tmp_path / "killed")
    assert (ledger.complete, ledger.totals.call_count, ledger.totals.unknown_usage_calls) == (
        False,
        1,
        1,
    )


async def test_more_shards_than_tasks_still_make_a_complete_run(tmp_path, prices):
    for index in range(3):
        folder = tmp_path / "shards" / str(index)
        await runoff.run(EVAL, TASKS, n=1, output_dir=folder, shard=(index, 3), prices=prices)
    assert runoff.account(tmp_path / "shards").totals.estimated_cost_usd == Decimal("0.006")


async def test_a_rescore_that_fails_is_in_the_ledger_and_in_no_other_score_s_policy(
    tmp_path, prices
):
    async def verify(task, output, call):
        call.usage(input_tokens=100_000, output_tokens=0, model="m")

    run = await runoff.run(EVAL, TASKS, n=1, output_dir=tmp_path / "run", prices=prices)
    await runoff.rescore(run, SimpleNamespace(verify=verify), score="big")
    assert runoff.account(run).totals.known_cost_usd == Decimal("0.606")
    [row] = runoff.replay(run, policy="proxy").records
    assert row.policy_cost_usd == Decimal("0.006")


async def test_timing_samples_are_no_part_of_the_cost_of_a_correct_answer(tmp_path, prices):
    run = await runoff.run(
        EVAL, TASKS, n=1, output_dir=tmp_path / "run", prices=prices, time_at=[2]
    )
    (tmp_path / "policies.json").write_text(json.dumps([{"name": "all", "deadline_ms": None}]))
    [row] = runoff.account(run, policies=tmp_path / "policies.json").policies
    assert row.estimated_cost_per_correct_usd == "0.003"


async def test_one_run_s_price_for_any_model_does_not_price_another_run(tmp_path, prices):
    priced = await runoff.run(EVAL, TASKS[:1], n=1, output_dir=tmp_path / "a", prices=prices)
    (tmp_path / "b.csv").write_text("task_id,model,input_tokens,output_tokens\nq9,other,5,5\n")
    assert "no price" in runoff.account([priced, tmp_path / "b.csv"]).problems[0]


def test_a_corrected_label_stands(tmp_path):
    with runoff.record(tmp_path):
        with runoff.task("q"), runoff.generation(0) as call:
            call.no_model()
            runoff.label(0, False)
        runoff.label(0, True, task="q")
    assert runoff.load(tmp_path).labels["correct"].to_list() == [True]


def test_the_choices_of_one_reply_share_its_output(tmp_path, prices):
    counts = {"prompt_tokens": 1000, "completion_tokens": 4000}
    reply = {
        "id": "r",
        "object": "chat.completion",
        "model": "m",
        "choices": [{}] * 4,
        "usage": counts,
    }
    with runoff.record(tmp_path / "run", prices=prices), runoff.task("q"):
        for index in range(4):
            with runoff.generation(index) as call:
                call.usage(reply)
                call.answer("yes")
            runoff.label(index, True)
    rows = runoff.replay(tmp_path / "run", policy="vote", n=[1, 4]).records
    assert [row.policy_cost_usd for row in rows] == [Decimal("0.018"), Decimal("0.063")]


async def test_a_model_that_is_named_before_its_first_request_is_priced_by_where_that_goes(
    tmp_path,
):
    limits = {"model": "deepseek-chat", "max_input_tokens": 100, "max_output_tokens": 10}
    request = {"model": "deepseek-chat", "messages": []}
    with ModelStub() as own_server, runoff.record(tmp_path / "own"), runoff.task("q"):
        with suppress(ValueError), runoff.generation(0, **limits):
            raise ValueError("before any request")
        with runoff.generation(1):
            httpx2.post(f"{own_server.base_url}/chat/completions", json=request)
    with runoff.record(tmp_path / "unsent"), runoff.task("q"):  # noqa: SIM117
        with suppress(ValueError), runoff.generation(0, **limits | {"model": "gpt-4o"}):
            raise ValueError("before any request")

    assert runoff.account(tmp_path / "own").prices is None
    assert runoff.account(tmp_path / "unsent").totals.upper_bound_usd == Decimal("0.00035")


async def test_a_call_has_its_list_price_on_its_span_and_on_disk_as_soon_as_it_ends(tmp_path):
    exported = InMemorySpanExporter()
    with runoff.record(tmp_path, span_processors=[SimpleSpanProcessor(exported)]), runoff.task("q"):
        with runoff.generation(0) as call:
            call.usage(input_tokens=1000, output_tokens=100, model="gpt-4o")
        assert "gpt-4o" in json.loads((tmp_path / "prices.json").read_text())["models"]

    costs = [span.attributes["runoff.cost_usd"] for span in exported.get_finished_spans()]
    assert costs == ["0.0035", "0.0035"]
