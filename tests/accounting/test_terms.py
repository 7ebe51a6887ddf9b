"""Prices follow what the reply states: its tier, its kinds of token, its tools and its own cost."""

import datetime
import json
from decimal import Decimal
from fractions import Fraction

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runoff
from runoff import InputError
from runoff_accounting.catalogue import freeze_prices
from runoff_accounting.money import quotient
from runoff_accounting.prices import Tariff, merged, parse_prices, read_prices
from runoff_traces.format import vocabulary as v
from tests.accounting.test_ledger import RATES, price_file
from tests.traces.build import EPOCH_NS, attempt, span, task, usage, write

DAY = datetime.datetime.fromtimestamp(EPOCH_NS / 1e9, datetime.UTC)
LONG = {"above_input_tokens": 200_000, "input_per_million": "6", "output_per_million": "30"}


def ledger_of(folder, *calls, prices=None):
    root = task("q", attempts=len(calls))
    attempts = [attempt(root, n, "generation", 0, 1, call) for n, call in enumerate(calls)]
    return runoff.account(write(folder, [root, *attempts]), prices=prices)


def bounds(ledger):
    totals = ledger.to_dict()["totals"]
    return totals["known_cost_usd"], totals["estimated_cost_usd"], totals["upper_bound_usd"]


def codes(ledger):
    return [finding.code for finding in ledger.findings]


def units(**counts):
    return {v.USAGE_UNIT_PREFIX + name: count for name, count in counts.items()}


@pytest.mark.parametrize(
    ("model", "context", "extras"),
    [
        ("gpt-5", {"service_tier": "priority"}, {}),
        ("gpt-5", {"service_tier": "flex"}, {"web_searches": 2, "storage_searches": 1}),
        ("gpt-5", {"service_tier": "default"}, {}),
        ("gpt-5", {"processing": "batch"}, {}),
        ("claude-opus-4-8", {"speed": "fast"}, {}),
        ("claude-opus-4-6", {}, {"cache_write_1h_tokens": 150, "web_searches": 3}),
        ("gemini-2.5-flash-image", {}, {"output_image_tokens": 1290, "input_image_tokens": 258}),
        ("gemini-2.5-flash", {}, {"input_audio_tokens": 400, "cache_audio_read_tokens": 100}),
        ("gemini-2.5-flash", {}, {"input_video_tokens": 400, "cache_video_read_tokens": 100}),
    ],
)
def test_the_ledger_charges_what_the_catalogue_does(tmp_path, model, context, extras):
    from genai_prices import Usage, calc_price

    keys = {"service_tier": v.SERVICE_TIER, "speed": v.SPEED, "processing": v.PROCESSING}
    call = usage(1000, 1500, 300, model) | {v.CACHE_WRITE_TOKENS: 200} | units(**extras)
    ledger = ledger_of(tmp_path, call | {keys[key]: word for key, word in context.items()})
    counts = {"input_tokens": 1000, "output_tokens": 1500, "cache_read_tokens": 300}
    theirs = Usage(**counts, cache_write_tokens=200, **extras)
    expected = calc_price(theirs, model, genai_request_timestamp=DAY, price_context=context)
    assert ledger.totals.estimated_cost_usd == expected.total_price
    assert codes(ledger) == ["list_prices"]


@pytest.mark.parametrize(
    ("more", "expected", "named"),
    [
        ({v.SERVICE_TIER: "priority"}, ("0.003", None, None), "service tier priority"),
        ({v.SERVICE_TIER: "flex"}, ("0", None, "0.003"), "service tier flex"),
        ({v.SERVICE_TIER: "scale"}, ("0", None, None), "service tier scale"),
        (units(web_searches=1), ("0.003", None, None), "web_searches_per_thousand"),
        (units(input_audio_tokens=5), ("0.003", None, None), "input_audio_per_million"),
    ],
)
def test_a_missing_rate_makes_a_range_and_is_named(tmp_path, prices, more, expected, named):
    ledger = ledger_of(tmp_path, usage(1000, 0) | more, prices=prices)
    assert (ledger.complete, bounds(ledger)) == (False, expected)
    assert named in ledger.problems[0]


def test_a_price_file_gives_rates_for_a_tier_and_fees_apply_to_every_tier(tmp_path):
    flex = {"input_per_million": "1.5", "output_per_million": "7.5"}
    price = RATES | {"web_searches_per_thousand": "10", "service_tiers": {"Flex": flex}}
    call = usage(1000, 0) | units(web_searches=2) | {v.SERVICE_TIER: "FLEX"}
    ledger = ledger_of(tmp_path, call, usage(1000, 0), prices=price_file(tmp_path, {"m": price}))
    assert ledger.totals.estimated_cost_usd == Decimal("0.0245")


def test_a_lost_request_is_bounded_at_the_tier_and_with_the_tools_of_those_like_it(tmp_path):
    priority = {"input_per_million": "6", "output_per_million": "30"}
    price = RATES | {"web_searches_per_thousand": "10", "service_tiers": {"priority": priority}}
    answered = usage(1000, 0) | units(web_searches=1) | {v.SERVICE_TIER: "priority"}
    prices = price_file(tmp_path, {"m": price})
    ledger = ledger_of(tmp_path, answered, {v.REQUEST_MODEL: "m"}, prices=prices)
    assert bounds(ledger) == ("0.016", None, "0.032")


@pytest.mark.parametrize(
    ("tokens", "expected"), [(220_000, ("0.66", None, "1.32")), (100_000, ("0.3", "0.3", "0.3"))]
)
def test_a_sum_of_requests_is_a_range_only_if_it_passes_a_tier(tmp_path, tokens, expected):
    prices = price_file(tmp_path, {"m": RATES | {"tiers": [LONG]}})
    ledger = ledger_of(tmp_path, usage(tokens, 0) | {v.USAGE_SUMMED: 2}, prices=prices)
    assert bounds(ledger) == expected


def test_a_stated_cost_is_charged_in_place_of_the_price(tmp_path, prices):
    stated = usage(1000, 0) | {v.REPORTED_COST_USD: "0.000123456789"}
    ledger = ledger_of(tmp_path, stated, usage(1000, 0), prices=prices)
    assert ledger.totals.estimated_cost_usd == Decimal("0.003123456789")
    assert ledger.to_dict()["totals"]["reported_cost_usd"] == "0.000123456789"
    assert ledger_of(tmp_path, usage(1, 1), prices=prices).totals.reported_cost_usd is None


def test_stated_costs_need_neither_prices_nor_usage(tmp_path):
    calls = [{v.REPORTED_COST_USD: "1e-3"}, usage(5, 5) | {v.REPORTED_COST_USD: "20"}]
    ledger = ledger_of(tmp_path, *calls)
    assert (ledger.complete, ledger.totals.estimated_cost_usd) == (True, Decimal("20.001"))
    assert bounds(ledger_of(tmp_path, *calls, usage(5, 5))) == ("20.001", None, None)


@pytest.mark.parametrize("cost", ["-1", "free", "NaN", "1e30"])
def test_a_stated_cost_that_is_no_amount_is_refused(tmp_path, cost):
    with pytest.raises(InputError, match="cost"):
        ledger_of(tmp_path, usage(1, 1) | {v.REPORTED_COST_USD: cost})


def test_rejected_and_cached_calls_are_counted_and_free(tmp_path, prices):
    rejected = {v.REQUEST_MODEL: "no-price", v.REJECTED: True}
    copy = usage(1000, 0) | {v.CACHED: True, v.REPORTED_COST_USD: "5"}
    ledger = ledger_of(tmp_path, rejected, usage(1000, 0), copy, prices=prices)
    totals = ledger.totals
    assert (totals.call_count, totals.rejected_calls, totals.cached_calls) == (3, 1, 1)
    assert (totals.estimated_cost_usd, totals.input_tokens) == (Decimal("0.003"), 1000)
    assert ledger.findings[0].examples == ("q/2",)
    assert runoff.load(tmp_path / "spans.jsonl").candidates["end_ms"].to_list() == [1, 1, None]


def test_a_cut_off_reply_is_paid_for_named_and_has_no_answer(tmp_path, prices):
    cut = usage(1000, 0) | {v.FINISH_REASON: "length", v.ANSWER_HASH: "seven"}
    ledger = ledger_of(tmp_path, usage(1000, 0), cut, prices=prices)
    assert (ledger.totals.estimated_cost_usd, ledger.totals.cut_off_replies) == (
        Decimal("0.006"),
        1,
    )
    assert ledger.findings[0].examples == ("q/1 (length)",)
    assert runoff.load(tmp_path / "spans.jsonl").candidates["answer_key"].count() == 0


@pytest.mark.parametrize(
    ("model", "provider", "is_priced"),
    [
        ("openai/gpt-4o", None, True),
        ("gpt-4o", "litellm", True),
        ("llama-3.3-70b-versatile", "groq", True),
        ("llama-3.3-70b-versatile", "openai", False),
        ("gpt-oss-120b", "openai", False),
        ("mistral-nemo", "ollama", False),
        ("mistral-nemo", None, False),
    ],
)
def test_list_prices_apply_only_where_the_seller_is_certain(tmp_path, model, provider, is_priced):
    call = usage(1000, 10, model=model) | ({v.PROVIDER: provider} if provider else {})
    ledger = ledger_of(tmp_path, call)
    assert (ledger.complete, ledger.prices is not None) == (True, is_priced)


def test_a_source_with_an_unlisted_model_is_costed_in_tokens(tmp_path):
    ledger = ledger_of(tmp_path, usage(9, 1, model="gpt-4o"), usage(9, 1, model="mine"))
    assert (ledger.complete, ledger.prices, ledger.totals.input_tokens) == (True, None, 18)


def test_prices_of_version_1_merge_with_the_fuller_ones_of_version_2():
    newer = freeze_prices(["gpt-5"], DAY.date())
    stored = json.loads(msgspec.json.encode(newer)) | {"format_version": 1}
    for later in ("service_tiers", "web_searches_per_thousand", "storage_searches_per_thousand"):
        del stored["models"]["gpt-5"][later]
    older = parse_prices(json.dumps(stored).encode(), "old")
    assert merged({"new": newer, "old": older}).models == newer.models
    with pytest.raises(InputError, match="Upgrade Runoff"):
        parse_prices(json.dumps(stored | {"format_version": 3}).encode(), "later")


def test_amounts_of_any_size_stay_exact(prices):
    tariff, orders = Tariff(read_prices(prices)), 7**400
    share = quotient(tariff.usd(3 * orders + 1), orders)
    assert Fraction(share) == Fraction(3, 10**tariff.scale)


FULL = RATES | {
    "cache_read_per_million": "0.3",
    "cache_write_per_million": "3.75",
    "cache_write_1h_per_million": "6",
    "web_searches_per_thousand": "10",
    "tiers": [LONG],
    "service_tiers": {"priority": {"input_per_million": "7", "output_per_million": "31"}},
}
parts = st.integers(0, 90_000)
calls = st.tuples(
    st.tuples(parts, parts, parts, parts, parts, st.integers(0, 2)),
    st.sampled_from([None, "priority", "flex", "fast"]),
    st.booleans(),
)


@settings(max_examples=8)
@given(st.lists(calls, min_size=12, max_size=12))
def test_the_ledger_and_a_run_s_own_pricing_agree(tmp_path_factory, drawn):
    folder = tmp_path_factory.mktemp("agree")
    prices = price_file(folder, {"m": FULL})
    tariff, spans, costs = Tariff(read_prices(prices)), [], []
    for number, ((plain, read, short, long, made, searches), tier, is_sum) in enumerate(drawn):
        extras = {"cache_write_1h_tokens": long, "web_searches": searches}
        given = 1 + plain + read + short + long
        counts = {"input_tokens": given, "output_tokens": made, "cache_read_tokens": read}
        counts |= {"cache_write_tokens": short + long, **extras}
        costs.append(tariff.cost("m", counts=counts, service_tier=tier, is_sum=is_sum))
        call = usage(given, made, read) | {v.CACHE_WRITE_TOKENS: short + long} | units(**extras)
        call |= {v.SERVICE_TIER: tier or "auto", v.USAGE_SUMMED: 1 + is_sum}
        spans.append(span(None, number, number + 1, call))
    tasks = runoff.account(write(folder, spans), prices=prices).tasks
    assert tasks["known_cost_usd"].to_list() == [cost.usd for cost in costs]
    assert tasks["estimated_cost_usd"].is_not_null().to_list() == [c.is_exact for c in costs]


def test_an_aborted_reply_counts_as_cut_off_and_a_one_token_verdict_does_not(tmp_path):
    root = task("q", attempts=3)
    aborted = attempt(
        root, 0, "generation", 0, 1, usage(9, 4) | {v.FINISH_REASONS: "abort"}, "failed"
    )
    retried = attempt(root, 0, "generation", 2, 3, usage(9, 9))
    verdict = usage(9, 1) | {v.FINISH_REASONS: "length", "runoff.score.yes": 0.9}
    spans = [root, aborted, retried, attempt(root, 0, "verification", 3, 4, verdict)]
    [finding] = runoff.account(write(tmp_path, spans)).findings
    assert (finding.count, finding.examples) == (1, ("q/0 (error)",))


@pytest.mark.integration
def test_pools_of_very_different_sizes_have_exact_costs_over_all_pools(tmp_path, prices):
    rows = [
        f"q{size},{number},{number % 2},{number},{number % 3 == 0},1000,0"
        for size in range(4, 401, 3)
        for number in range(size)
    ]
    header = "task_id,candidate_id,answer,score,correct,input_tokens,output_tokens"
    (tmp_path / "pools.csv").write_text("\n".join([header, *rows]))
    options = {"n": 4, "policy": ["proxy", "proxy_threshold"], "threshold": 2, "pools": "all"}
    found = runoff.replay(tmp_path / "pools.csv", prices=prices, **options).to_dict()["rows"]
    assert [row["cost_per_task_usd"] for row in found] == ["0.012", "0.012"]
