import datetime

import msgspec
import pytest

from runoff_accounting.catalogue import freeze_prices
from runoff_accounting.prices import Tariff, parse_prices

DATE = datetime.date(2027, 1, 1)


def matched(model, base_url=None):
    price = freeze_prices([model], DATE, base_url).models.get(model)
    return price and price.matched_model


def test_a_frozen_file_holds_the_date_the_source_and_the_matched_model():
    frozen = freeze_prices(["GPT-4o-2024-08-06", "my-model"], DATE)
    prices = parse_prices(msgspec.json.encode(frozen), "prices.json")
    assert (prices.price_date, prices.source.split()[0]) == (DATE, "genai-prices")
    [price] = prices.models.values()
    assert price.matched_model == "openai/gpt-4o"
    assert (price.input_per_million, price.cache_read_per_million) == ("2.5", "1.25")


@pytest.mark.parametrize(
    "model",
    [
        "claude-opus-4-1-my-distillation",
        "not-claude-2",
        "claude-2000",
        "gemini-1.5-pro-ultra",
        "claude-opus-4-1-20991231",
        "claude-opus-4-1-20251399",
    ],
)
def test_a_made_up_or_merely_similar_name_has_no_price(model):
    assert matched(model) is None


@pytest.mark.parametrize(
    ("model", "entry"),
    [
        ("claude-opus-4-1-20250805", "anthropic/claude-opus-4-1"),
        ("models/gemini-1.5-pro-latest", "google/gemini-1.5-pro"),
    ],
)
def test_a_snapshot_has_its_familys_price(model, entry):
    assert matched(model) == entry


def test_the_seller_is_the_endpoints_owner():
    assert matched("openai/gpt-4o", "https://openrouter.ai/api/v1") == "openrouter/openai/gpt-4o"
    assert matched("gpt-4o", "https://api.groq.com/openai/v1") is None


def test_an_open_model_on_an_unknown_server_has_no_price():
    assert matched("mistral-nemo") is not None
    assert matched("mistral-nemo", "local") is matched("gpt-oss-120b") is None
    assert matched("gpt-4o", "local") == "openai/gpt-4o"


def test_a_price_that_tokens_cannot_state_is_no_price():
    assert matched("deepseek-v4-pro") is None  # It depends on the hour.
    assert matched("whisper-1") is None
    assert matched("sonar-deep-research", "https://api.perplexity.ai") is None


def test_the_rates_are_those_of_the_date():
    before, after = (freeze_prices(["o3"], datetime.date(2025, month, 1)) for month in (5, 7))
    assert [prices.models["o3"].input_per_million for prices in (before, after)] == ["10", "2"]


def test_frozen_rates_cost_what_the_catalogue_says_on_both_sides_of_every_tier():
    from genai_prices import Usage, calc_price
    from genai_prices.data import providers

    noon = datetime.datetime.combine(DATE, datetime.time(12), datetime.UTC)
    makers = [p for p in providers if p.id in ("openai", "anthropic", "google", "x-ai")]
    prices = freeze_prices([model.id for maker in makers for model in maker.models], DATE)
    tariff = Tariff(prices)
    assert len(prices.models) > 100
    assert any(price.tiers for price in prices.models.values())
    for model, price in prices.models.items():
        cliffs = [tier.above_input_tokens + step for tier in price.tiers for step in (0, 1)]
        for size in (1000, *cliffs):
            used = {"cache_read_tokens": 300, "cache_write_tokens": 200, "output_tokens": 70}
            theirs = calc_price(
                Usage(input_tokens=size, **used), model, genai_request_timestamp=noon
            )
            ours = tariff.cost(model, counts={"input_tokens": size, **used})
            assert ours.usd == theirs.total_price, model
