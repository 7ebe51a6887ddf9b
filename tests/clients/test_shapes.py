"""Usage as each provider and framework spells it, and the bound that a request's body gives."""

import json
from decimal import Decimal
from types import SimpleNamespace as Object

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import runoff
from runoff_harness.usage.bounds import limits_of
from runoff_harness.usage.handle import AttemptHandle
from runoff_harness.usage.request import Request
from runoff_harness.usage.wire.bodies import BodyReader, read_whole
from runoff_traces.usage.counts import Usage


def reported(*items, **terms):
    call = AttemptHandle()
    for item in items:
        call.usage(item, **terms)
    return [reply.usage for reply in call.reported.replies], call.finish_reason


BEDROCK = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 105, "cacheReadInputTokens": 90}
COHERE = {
    "billed_units": {"input_tokens": 9.0, "output_tokens": 5.0},
    "tokens": {"input_tokens": 500},
}
CHAT = {"prompt_tokens": 9, "completion_tokens": 5}
WORDS = {"id": "1", "choices": [{"delta": {"content": "a"}}]}
END = {"id": "1", "choices": [{"delta": {}, "finish_reason": "length"}]}
OLLAMA = {"done": True, "done_reason": "length", "prompt_eval_count": 9, "eval_count": 5}
STREAMS = {
    "Bedrock": ([{"output": {}, "stopReason": "max_tokens", "usage": BEDROCK}], Usage(100, 5, 90)),
    "Bedrock's stream": (
        [
            {"messageStart": {"role": "assistant"}},
            {"contentBlockDelta": {"delta": {"text": "a"}}},
            {"messageStop": {"stopReason": "max_tokens"}},
            {"metadata": {"usage": BEDROCK}},
        ],
        Usage(100, 5, 90),
    ),
    "Cohere": ([{"id": "1", "finish_reason": "MAX_TOKENS", "usage": COHERE}], Usage(9, 5)),
    "Cohere's first API": (
        [{"response_id": "1", "finish_reason": "MAX_TOKENS", "meta": COHERE}],
        Usage(9, 5),
    ),
    "Cohere's stream": (
        [
            {"type": "message-start", "id": "1", "delta": {}},
            {"type": "content-delta", "delta": {}},
            {"type": "message-end", "delta": {"finish_reason": "MAX_TOKENS", "usage": COHERE}},
        ],
        Usage(9, 5),
    ),
    "Ollama": ([Object(**OLLAMA)], Usage(9, 5)),
    "Ollama's stream": ([{"done": False}, {"done": False}, OLLAMA], Usage(9, 5)),
    "Groq's stream": (
        [WORDS | {"x_groq": {"id": "r"}}, END | {"x_groq": {"usage": CHAT}}],
        Usage(9, 5),
    ),
    "Mistral's stream": ([Object(data=WORDS), Object(data=END | {"usage": CHAT})], Usage(9, 5)),
}


@pytest.mark.parametrize(("items", "usage"), STREAMS.values(), ids=STREAMS)
def test_a_providers_own_shape_is_read(items, usage):
    assert reported(*items) == ([usage], "length")


def test_two_streams_without_ids_are_two_calls():
    for name in ("Ollama's stream", "Bedrock's stream", "Cohere's stream"):
        items, usage = STREAMS[name]
        assert reported(*items, *items)[0] == [usage, usage]


def langchain(details, kind="ai", **counts):
    usage = {"input_tokens": 100, "output_tokens": 5, "input_token_details": details} | counts
    about = {"model_name": "m", "finish_reason": "stop"}
    return Object(type=kind, id="run-1", content="", usage_metadata=usage, response_metadata=about)


def test_langchains_cache_writes_tiers_and_model_are_read():
    by_lifetime = {
        "cache_creation": 0,
        "ephemeral_5m_input_tokens": 20,
        "ephemeral_1h_input_tokens": 70,
    }
    assert reported(langchain(by_lifetime), langchain({"flex_cache_read": 90, "flex": 10}))[0] == [
        Usage(100, 5, None, 90, model="m", units={"cache_write_1h_tokens": 70}),
        Usage(100, 5, 90, model="m", service_tier="flex"),
    ]


def test_langchains_chunks_add_up():
    chunks = langchain({}, "AIMessageChunk"), langchain({}, "AIMessageChunk", input_tokens=0)
    assert reported(*chunks)[0] == [Usage(100, 10, model="m")]


def test_pydantic_ais_responses_and_sums_are_read():
    counts = {"input_tokens": 100, "output_tokens": 5}
    response = Object(kind="response", model_name="m", usage=Object(**counts, cost=Decimal(1)))
    result = Object(
        new_messages=lambda: [Object(kind="request"), response, Object(**vars(response))]
    )
    assert reported(result)[0] == [Usage(100, 5, model="m")] * 2
    assert reported(Object(**counts, requests=2))[0] == [Usage(100, 5, summed=2)]


@pytest.mark.parametrize(
    "copy",
    [
        Object(usage=CHAT, _hidden_params={"cache_hit": True}),
        Object(usage={}, cache_hit=True),
        langchain({}, total_cost=0),
    ],
)
def test_a_reply_that_its_library_marks_as_cached_is_free(copy):
    [usage], _ = reported(copy)
    assert (usage.cached, usage.tokens) == (True, (0, 0))


def test_the_code_can_state_a_cost_a_tier_and_a_cache_hit(tmp_path, prices):
    with runoff.record(tmp_path / "run", prices=prices), runoff.task("q1"):
        with runoff.generation(0) as call:
            call.usage({"usage": CHAT}, cost_usd=0.25, service_tier="flex")
        with runoff.generation(1) as call:
            call.usage(input_tokens=9, output_tokens=5, cached=True)
        with runoff.generation(2) as call:
            call.usage(cost_usd="0.5")

    totals = runoff.account(tmp_path / "run").totals
    assert (totals.known_cost_usd, totals.cached_calls) == (Decimal("0.75"), 1)
    assert runoff.load(tmp_path / "run").calls["service_tier"].to_list() == ["flex", None, None]


@pytest.mark.parametrize("cost", [-1, float("nan"), "a lot", True])
def test_a_cost_that_is_none_is_refused(cost):
    with pytest.raises(runoff.InputError, match="`cost_usd` is"):
        AttemptHandle().usage(cost_usd=cost)


def test_openais_tools_are_counted_by_the_call():
    search, page = (
        {"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page")
    )
    [searched, ran], _ = reported(
        {"output": [search, page, search], "usage": CHAT},
        {"output": [{"type": "code_interpreter_call"}], "usage": CHAT},
    )
    assert (searched.units, searched.surcharged, ran.surcharged) == (
        {"web_searches": 2},
        False,
        True,
    )


@given(st.tuples(*[st.integers(1, 1000)] * 5))
def test_counts_agree_with_genai_prices(counts):
    from genai_prices import extract_usage

    fresh, read, written, made, thought = counts
    given_in, given_out = fresh + read + written, made + thought
    audio = [{"modality": "AUDIO", "tokenCount": fresh}]
    replies = {
        ("openai", "chat"): {
            "prompt_tokens": given_in,
            "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            "completion_tokens": given_out,
            "completion_tokens_details": {"reasoning_tokens": thought, "audio_tokens": made},
        },
        ("anthropic", "default"): {
            "input_tokens": fresh,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_1h_input_tokens": written},
            "output_tokens": made,
        },
        ("aws", "default"): {
            "inputTokens": fresh,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": written,
            "cacheDetails": [{"ttl": "1h", "inputTokens": written}],
            "outputTokens": made,
        },
        ("google", "default"): {
            "promptTokenCount": fresh + read,
            "promptTokensDetails": audio,
            "cachedContentTokenCount": read,
            "toolUsePromptTokenCount": written,
            "candidatesTokenCount": made,
            "thoughtsTokenCount": thought,
        },
    }
    for (seller, flavor), usage in replies.items():
        reply = {"usageMetadata" if seller == "google" else "usage": usage}
        theirs = extract_usage(reply, provider_id=seller, api_flavor=flavor).usage
        [ours], _ = reported(reply)
        names = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
        found = {name: getattr(ours, name) or 0 for name in names} | dict(ours.units)
        assert ours.units
        assert found == {name: getattr(theirs, name) or 0 for name in found}


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"content": [{"type": "image_url", "image_url": {"url": "u"}}]}]},
        {"messages": [{"content": [{"type": "tool_result", "content": [{"type": "document"}]}]}]},
        {"messages": [{"content": "a", "images": ["AAAA"]}]},
        {"contents": [{"parts": [{"fileData": {"fileUri": "u"}}]}]},
        {"input": "a", "previous_response_id": "r"},
        {"input": "a", "prompt": {"id": "stored"}},
        {"input": "a", "tools": [{"type": "web_search"}]},
    ],
)
def test_input_that_the_body_does_not_hold_has_no_bound(body):
    assert limits_of(body).max_input_tokens is None


@pytest.mark.parametrize(
    ("path", "body", "most"),
    [
        ("/chat/completions", {"max_completion_tokens": 10, "n": 3}, 30),
        ("/chat/completions", {"max_tokens": 10, "options": {"num_predict": 1}}, 10),
        ("/chat/completions", {"max_tokens": 10, "options": {"num_predict": 50}}, 50),
        ("/chat/completions", {"max_tokens": 10, "options": {"num_predict": -1}}, None),
        ("/chat/completions", {"max_tokens": 10, "generationConfig": {"topK": 1}}, 10),
        ("/chat/completions", {"max_tokens": 10, "max_completion_tokens": 1}, 10),
        ("/chat/completions", {"max_tokens": 10, "best_of": 1, "n": 4}, 40),
        ("/chat/completions", {"options": {"num_predict": 1}, "max_output_tokens": 1}, None),
        ("/chat/completions", {}, None),
        (":generateContent", {"generationConfig": {"maxOutputTokens": 5, "candidateCount": 2}}, 10),
        ("/converse", {"inferenceConfig": {"maxTokens": 10}}, 10),
        ("/api/chat", {"options": {"num_predict": 7}}, 7),
        ("/api/chat", {"max_tokens": 7}, None),
        ("/completions", {"prompt": ["a", "b"], "max_tokens": 10}, 20),
        ("/responses", {"max_output_tokens": 10}, 10),
    ],
)
def test_the_output_limit_is_the_apis_own_and_covers_every_choice(path, body, most):
    limits = limits_of(body | {"messages": [{"content": "é" * 1000}]}, url=path)
    assert (limits.max_output_tokens, limits.max_input_tokens > 2000) == (most, True)


counts = st.integers(0, 50)
details = st.none() | st.dictionaries(
    st.sampled_from(["cached_tokens", "cache_write_tokens", "reasoning_tokens", "audio_tokens"]),
    st.none() | counts,
    max_size=2,
)


@given(
    counts,
    counts,
    st.sampled_from([0, 0, 7]),
    details,
    details,
    st.sampled_from(["stop", "length"]),
)
@example(9, 2, 0, {"cached_tokens": 4}, {"reasoning_tokens": 1}, "length")
def test_a_reply_reads_the_same_as_bytes_as_json_and_as_a_stream(
    given_in, made, hidden, of_input, of_output, finish
):
    usage = {
        "prompt_tokens": given_in,
        "completion_tokens": made,
        "total_tokens": given_in + made + hidden,
        "prompt_tokens_details": of_input,
        "completion_tokens_details": of_output,
    }
    reply = {"object": "chat.completion", "id": "1", "model": "m", "usage": usage}
    reply["choices"] = [{"finish_reason": finish}]
    fast, general = Request(), Request()
    read_whole(fast, json.dumps(reply).encode())
    general.add(reply)
    assert fast.usage == general.usage
    chunk = reply | {"object": "chat.completion.chunk"}
    streamed = BodyReader(stream := Request(), "text/event-stream")
    for event in (chunk | {"usage": None}, chunk | {"choices": []}):
        streamed.feed(f"data: {json.dumps(event)}\n\n".encode())
    streamed.end()
    assert (stream.usage, stream.reply.finish_reason) == (general.usage, finish)
    assert (fast.reply.id, fast.reply.finish_reason) == (general.reply.id, finish)
