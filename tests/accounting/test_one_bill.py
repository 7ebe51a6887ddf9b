"""A reply costs the same however it reaches the ledger, and what is not understood is a range."""

import datetime
import json
from decimal import Decimal

import pytest

import runoff
from tests.accounting import replies as made
from tests.accounting.replies import CLAUDE, GPT, OTHER_CLAUDE, completion, costs, counts, message
from tests.traces.build import span, usage, write

MILLION = Decimal(10**6)
READERS = [made.reported, made.batched, made.in_promptfoo]
READERS += [made.in_logfire, made.in_langfuse, made.in_mlflow]


@pytest.fixture
def prices(tmp_path):
    return made.write_prices(tmp_path)


@pytest.fixture
def _inspects_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("INSPECT_CACHE_DIR", str(tmp_path / "cache"))


def of_one_provider(seed, key):
    return [reply for reply in made.random_replies(seed, 60) if key in reply]


@pytest.mark.parametrize("key", ["content", "choices"])
def test_every_reader_gives_the_cost_of_the_live_call(tmp_path, prices, key):
    replies = of_one_provider(1, key)
    live = costs(made.watched(tmp_path, replies), prices)
    assert {cost is None for _, cost in live} == {True, False}
    for reader in READERS:
        assert costs(reader(tmp_path, replies), prices) == live, reader.__name__


@pytest.mark.integration
@pytest.mark.usefixtures("_inspects_folders")
@pytest.mark.parametrize("key", ["content", "choices"])
def test_inspect_gives_the_cost_of_the_live_call_or_else_a_range(tmp_path, prices, key):
    from inspect_ai.log import read_eval_log, write_eval_log

    replies = of_one_provider(2, key)
    live = costs(made.watched(tmp_path, replies), prices)
    path = made.in_inspect(tmp_path, replies)
    assert costs(path, prices) == live

    log = read_eval_log(path)  # As in a long sample, only the first replies are kept.
    for event in (event for sample in log.samples[12:] for event in sample.events):
        if event.event == "model":
            event.call = None
    write_eval_log(log, path)
    summed = costs(path, prices)
    assert summed != live
    assert all(cost in (None, true) for (_, cost), (_, true) in zip(summed, live, strict=True))


@pytest.mark.integration
@pytest.mark.usefixtures("_inspects_folders")
def test_inspects_summary_is_enough_for_a_fallback_and_a_batch(tmp_path, prices):
    from inspect_ai.log import read_eval_log, write_eval_log

    path = made.in_inspect(tmp_path, [made.fallback(10)], log_model_api=False)
    assert costs(path, prices)[0][1] == (5 * (3000 + 150) + 3000 + 750) / MILLION

    log = read_eval_log(path)
    for event in log.samples[0].events:
        if event.event == "model":
            event.config.batch = True
    write_eval_log(log, path)
    assert runoff.load(path).calls["service_tier"].to_list() == ["batch", "batch"]


def test_each_attempt_of_a_fallback_has_its_own_models_rate(tmp_path, prices):
    ledger = runoff.account(made.watched(tmp_path, [made.fallback(10)]), prices=prices)
    assert ledger.by_model.select("model", "estimated_cost_usd").rows() == [
        (OTHER_CLAUDE, (3000 + 750) / MILLION),
        (CLAUDE, 5 * (3000 + 150) / MILLION),
    ]


@pytest.mark.parametrize("reader", [made.watched, made.batched, made.in_logfire])
def test_an_attempt_declined_before_any_output_may_be_free(tmp_path, prices, reader):
    totals = runoff.account(reader(tmp_path, [made.fallback(0)]), prices=prices).totals
    assert (totals.known_cost_usd, totals.estimated_cost_usd) == (3750 / MILLION, None)
    assert totals.upper_bound_usd >= (3750 + 5 * 3000) / MILLION
    assert not totals.upper_bound_assumed


def test_a_batch_pays_for_compaction_searches_and_cache_writes(tmp_path, prices):
    steps = [counts(150_000, 3000, type="compaction"), counts(1000, 10, type="message")]
    searched = {"web_search_requests": 2}
    reply = message(counts(1000, 10, 0, 500, iterations=steps, server_tool_use=searched))
    tokens = 5 * (151_000 * 3 + 500 * 4 + 3010 * 15) / MILLION
    assert costs(made.batched(tmp_path, [reply]), prices)[0][1] == tokens + Decimal("0.02")


@pytest.mark.parametrize(("first", "is_known"), [(150_000, True), (250_000, False)])
def test_iterations_do_not_add_up_to_a_long_context(tmp_path, first, is_known):
    prices = made.write_prices(tmp_path, tiers=[{"above_input_tokens": 200_000} | made.rates(10)])
    steps = [counts(first, 0, type="compaction"), counts(90_000, 10, type="message")]
    source = made.reported(tmp_path, [message(counts(90_000, 10, iterations=steps))])
    lower = 5 * ((first + 90_000) * 3 + 150) / MILLION
    assert costs(source, prices) == [(lower, lower if is_known else None)]


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ({"total": 1100, "completionDetails": {"reasoning": 950}}, (100, None, None, 1000)),
        ({"total": 150, "completionDetails": {"reasoning": 40}}, (100, None, None, 50)),
        ({"total": 150, "cached": 60}, (100, 60, None, 50)),
        (
            {"total": 150}
            | {"completionDetails": {"cacheReadInputTokens": 30, "cacheCreationInputTokens": 60}},
            (100, 30, 60, 50),
        ),
    ],
)
def test_promptfoos_summary_is_read_whole(tmp_path, summary, expected):
    source = made.promptfoo(tmp_path, [{"tokenUsage": {"prompt": 100, "completion": 50} | summary}])
    columns = "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"
    assert runoff.load(source).calls.select(columns).rows() == [expected]


def test_cached_tokens_that_only_promptfoos_total_has_are_not_output(tmp_path, prices):
    summary = {"tokenUsage": {"prompt": 100, "completion": 50, "total": 9150}}
    source = made.promptfoo(tmp_path, [summary], f"bedrock:{OTHER_CLAUDE}")
    assert costs(source, prices) == [(1050 / MILLION, None)]


def test_each_batch_result_has_the_list_price_of_its_own_day(tmp_path):
    days = [datetime.datetime(2025, month, 1, tzinfo=datetime.UTC) for month in (5, 7)]
    replies = [completion(10**5, 0, "o3") | {"created": int(day.timestamp())} for day in days]
    plain = [span(None, 0, 1, usage(10**5, 0, model="o3")) for _ in days]
    for made_span, day in zip(plain, days, strict=True):
        nanoseconds = str(int(day.timestamp()) * 10**9)
        made_span |= {"startTimeUnixNano": nanoseconds, "endTimeUnixNano": nanoseconds}
    assert [cost for _, cost in costs(write(tmp_path, plain), None)] == [1, Decimal("0.2")]

    ledger = runoff.account(made.batched(tmp_path, replies[:1]))
    assert ledger.prices.price_date == days[0].date()
    assert Decimal("0.5") in (ledger.totals.estimated_cost_usd, ledger.totals.upper_bound_usd / 2)


def test_a_twelve_hour_cache_write_needs_its_own_rate(tmp_path, prices):
    details = {"cache_write_tokens": 100, "cache_write_tokens_details": {"ttl_12h_tokens": 100}}
    source = made.reported(tmp_path, [completion(100, 0, prompt_tokens_details=details)])
    assert costs(source, prices)[0][1] == 1400 / MILLION

    ledger = runoff.account(
        source, prices=made.write_prices(tmp_path, cache_write_12h_per_million=None)
    )
    assert "cache_write_12h_per_million" in ledger.problems[0]


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"num_sources_used": 3}, "num_sources_used"),
        ({"audio_seconds": 2.5}, "audio_seconds"),
        ({"server_tool_use": {"map_requests": 3}}, "server_tool_use.map_requests"),
        ({"acme": {"deep": {"context_tokens": 3}}}, "acme.deep.context_tokens"),
    ],
)
def test_a_count_that_is_not_known_is_a_range_until_it_has_a_rate(tmp_path, prices, more, name):
    from openai.types.chat import ChatCompletion

    source = made.reported(tmp_path, [ChatCompletion(**completion(100, 10, **more))])
    ledger = runoff.account(source, prices=prices)
    assert (ledger.totals.known_cost_usd, ledger.totals.upper_bound_usd) == (900 / MILLION, None)
    assert name in ledger.problems[0]

    rated = made.write_prices(tmp_path, other_per_million={name: "1000"})
    assert costs(source, rated)[0][1] == 3900 / MILLION


def test_a_part_that_is_written_as_text_is_not_taken_for_zero(tmp_path, prices):
    reply = completion(100, 0, prompt_tokens_details={"cache_write_tokens": "50"})
    assert costs(made.batched(tmp_path, [reply]), prices)[0][1] is None


def test_times_zeros_and_a_stated_cost_leave_nothing_unknown(tmp_path, prices):
    harmless = {"queue_time": 2, "latency_checkpoint": {"engine_ttft_ms": 9}, "acme_tokens": 0}
    harmless |= {"prompt_cache_miss_tokens": 100, "prompt_tokens_details": {"text_tokens": 100}}
    replies = [completion(100, 10, **harmless), completion(100, 10, acme_tokens=3, cost=0.5)]
    found = costs(made.reported(tmp_path, replies), prices)
    assert [cost for _, cost in found] == [900 / MILLION, Decimal("0.5")]


@pytest.mark.parametrize(
    ("about", "expected"),
    [
        ({"mlflow.llm.provider": '"anthropic"'}, 5000),
        ({"mlflow.message.format": '"anthropic"', "telemetry.sdk.version": "3.11.1"}, 5000),
        ({"mlflow.message.format": '"anthropic"', "telemetry.sdk.version": "3.12.0"}, 3000),
        ({"mlflow.message.format": '"langchain"', "mlflow.llm.provider": '"anthropic"'}, 3000),
        ({"mlflow.llm.provider": '"openai"'}, 3000),
    ],
)
def test_older_mlflow_leaves_anthropics_cached_tokens_out(tmp_path, about, expected):
    summary = {"input_tokens": 3000, "output_tokens": 9, "total_tokens": 3009}
    packed = json.dumps(summary | {"cache_read_input_tokens": 2000})
    source = write(tmp_path, [span(attributes={"mlflow.chat.tokenUsage": packed} | about)])
    assert runoff.load(source).calls["input_tokens"].to_list() == [expected]


def test_a_gateways_cache_hit_is_free_but_a_cost_of_zero_alone_is_not(tmp_path, prices):
    cost = "x-litellm-response-cost"
    headers = [{cost: "0.25"}, {cost: "0.0", "x-litellm-cache-key": "a1"}, {cost: "0.0"}]
    source = made.watched(tmp_path, [completion(100, 10)] * 3, headers)
    assert [cost for _, cost in costs(source, prices)] == [Decimal("0.25"), 0, 900 / MILLION]
    assert runoff.account(source, prices=prices).totals.cached_calls == 1


def test_a_service_prices_each_part_at_what_it_had_then(tmp_path):
    for rate in ("1", "10", "1"):
        prices = made.write_prices(tmp_path, input_per_million=rate)
        recording = runoff.record(tmp_path / "service", service=True, prices=prices)
        with recording, runoff.task("q"), runoff.generation(0) as call:
            call.usage(completion(10**6, 0))

    assert [cost for _, cost in costs(tmp_path / "service", None)] == [1, 10, 1]
    assert runoff.account(tmp_path / "service").complete
    assert [cost for _, cost in costs(tmp_path / "service", prices)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("requests", "cost", "bounds"),
    [("", None, (6, 30)), (40, 6, (6, 6)), (1, 30, (30, 30)), (5, None, (6, 30))],
)
def test_a_row_may_add_up_many_short_requests(tmp_path, requests, cost, bounds):
    prices = made.write_prices(tmp_path, tiers=[{"above_input_tokens": 200_000} | made.rates(10)])
    table = tmp_path / "trials.csv"
    table.write_text(
        f"task_id,model,input_tokens,output_tokens,requests\nq,{GPT},1000000,0,{requests}\n"
    )
    totals = runoff.account(table, prices=prices).totals
    assert totals.estimated_cost_usd == cost
    assert (totals.known_cost_usd, totals.upper_bound_usd) == bounds


@pytest.mark.parametrize(
    ("model", "answered_as", "cost"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, "0.33"),
        ("bedrock/eu.anthropic.claude-opus-4-5-20251101-v1:0", None, "0.55"),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929", "0.3"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929", "0.33"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0", None, "0.08"),
        ("us.anthropic.claude-sonnet-4-5-20250929-tuned-v1:0", None, None),
    ],
)
def test_bedrocks_ids_have_list_prices(tmp_path, model, answered_as, cost):
    attributes = usage(10**5, 0, model=model) | {"gen_ai.response.model": answered_as or model}
    with runoff.record(tmp_path / "run"), runoff.task("q"), runoff.generation(0) as call:
        call.usage(completion(10**5, 0, answered_as or model), model=model)
    for source in (write(tmp_path, [span(attributes=attributes)]), tmp_path / "run"):
        assert runoff.account(source).totals.estimated_cost_usd == (cost and Decimal(cost))


def test_a_reply_with_several_choices_is_one_call(tmp_path, prices):
    reply = completion(100, 30)
    reply["choices"] = [reply["choices"][0] | {"index": index} for index in range(3)]
    with runoff.record(tmp_path / "run"), runoff.task("q"):
        for index in range(3):
            with runoff.generation(index) as call:
                call.usage(reply)
    for source in (tmp_path / "run", made.batched(tmp_path, [reply])):
        totals = runoff.account(source, prices=prices).totals
        assert (totals.call_count, totals.estimated_cost_usd) == (1, 1500 / MILLION)
        assert runoff.load(source).candidates.height == 3
