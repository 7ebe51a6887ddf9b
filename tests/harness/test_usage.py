import json
from decimal import Decimal
from functools import cache

import httpx2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

import runoff
from runoff_accounting.prices import read_prices
from runoff_harness.usage.pricing import Pricing
from runoff_harness.usage.reported import ReportedReplies
from runoff_traces.base.errors import InputError
from runoff_traces.usage.counts import Usage


def metered(*items):
    meter = ReportedReplies()
    for item in items:
        meter.add(item)
    return [reply.usage for reply in meter.replies]


adapter_for = cache(TypeAdapter)


@pytest.fixture(params=["sdk", "json"])
def typed(request):
    """A payload, checked against the SDK's own type, as that type or as the provider's JSON."""

    def build(shape, payload):
        value = adapter_for(shape).validate_python(payload)
        return value if request.param == "sdk" else payload

    return build


@pytest.fixture
def cost(prices):
    pricing = Pricing(given=read_prices(prices))
    return lambda usage: pricing.cost(usage, None).usd


def chat_usage(prompt, completion, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {**counts, "total_tokens": prompt + completion, **more}


def chat(usage, choices=1, id="c1"):
    message = {"role": "assistant", "content": "7"}
    made = [{"index": i, "finish_reason": "stop", "message": message} for i in range(choices)]
    head = {"id": id, "object": "chat.completion", "created": 1, "model": "gpt"}
    return {**head, "choices": made, "usage": usage}


def chunk(text=None, usage=None, finish=None, id="c1"):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    head = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "gpt"}
    return {**head, "choices": [choice] if text or finish else [], "usage": usage}


def response(status, usage=None):
    head = {"id": "r1", "object": "response", "created_at": 1, "model": "o", "status": status}
    tools = {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    return {**head, **tools, "output": [], "usage": usage}


RESPONSE_USAGE = {
    "input_tokens": 50,
    "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10},
    "output_tokens": 20,
    "output_tokens_details": {"reasoning_tokens": 15},
    "total_tokens": 70,
}


def message(usage, stop_reason="end_turn", id="m1"):
    head = {"id": id, "type": "message", "role": "assistant", "model": "claude"}
    return {**head, "content": [], "stop_reason": stop_reason, "usage": usage}


def message_events(output_tokens, id="m1"):
    opening = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    return [
        {"type": "message_start", "message": message(opening, None, id)},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "7"}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": output_tokens},
        },
        {"type": "message_stop"},
    ]


def gemini(finish="STOP", **counts):
    candidate = {"content": {"parts": [{"text": "7"}]}, "finishReason": finish}
    head = {"responseId": "g1", "modelVersion": "gemini"}
    return {**head, "candidates": [candidate], "usageMetadata": counts}


class TestOpenAIChat:
    @pytest.fixture(autouse=True)
    def _types(self, typed):
        from openai.types.chat import ChatCompletion, ChatCompletionChunk

        self.reply = lambda *a, **k: typed(ChatCompletion, chat(*a, **k))
        self.chunk = lambda *a, **k: typed(ChatCompletionChunk, chunk(*a, **k))

    def test_cached_tokens_are_part_of_the_input(self, cost):
        usage = chat_usage(20_000, 0, prompt_tokens_details={"cached_tokens": 19_000})
        [call] = metered(self.reply(usage))
        assert call == Usage(20_000, 0, cache_read_tokens=19_000, model="gpt")
        assert cost(call) == Decimal("0.0087")

    def test_reasoning_tokens_are_part_of_the_output(self, cost):
        usage = chat_usage(0, 2_000, completion_tokens_details={"reasoning_tokens": 1_500})
        [call] = metered(self.reply(usage))
        assert (call.reasoning_tokens, cost(call)) == (1_500, Decimal("0.03"))

    def test_reasoning_that_only_the_total_includes_is_still_output(self):
        [call] = metered(self.reply(chat_usage(10, 2, total_tokens=82)))
        assert call.output_tokens == 72

    def test_a_gateway_that_copies_anthropics_fields_is_not_counted_twice(self):
        usage = chat_usage(100, 5, cache_read_input_tokens=60, cache_creation_input_tokens=30)
        assert metered(self.reply(usage)) == [Usage(100, 5, 60, 30, model="gpt")]

    def test_zeros_beside_a_reply_are_as_unknown_as_no_usage(self):
        calls = metered(self.reply(chat_usage(0, 0)), self.reply(None, id="c2"))
        assert calls == [Usage(model="gpt")] * 2

    def test_a_stream_is_one_call(self):
        stream = self.chunk("7"), self.chunk(finish="stop"), self.chunk(usage=chat_usage(9, 2))
        assert metered(*stream) == [Usage(9, 2, model="gpt")]
        assert metered(*stream, self.reply(chat_usage(9, 2))) == [Usage(9, 2, model="gpt")]

    def test_a_stream_without_usage_is_one_call_of_unknown_usage(self):
        assert metered(self.chunk("7"), self.chunk(finish="stop")) == [Usage(model="gpt")]

    def test_running_totals_are_a_lower_bound_until_the_stream_ends(self):
        first = self.chunk("7", chat_usage(9, 1))
        assert metered(first) == [Usage(9, 1, model="gpt", partial=True)]
        assert metered(first, self.chunk("7", chat_usage(9, 20), "stop")) == [
            Usage(9, 20, model="gpt")
        ]

    def test_a_reply_added_twice_counts_once_and_two_with_one_id_twice(self):
        reply = self.reply(chat_usage(9, 2))
        assert len(metered(reply, reply)) == 1
        assert len(metered(reply, self.reply(chat_usage(9, 2)))) == 2

    @pytest.mark.parametrize(("choices", "expected"), [(3, [30, 0, 0]), (1, [30, 30, 30])])
    def test_one_reply_with_several_choices_is_charged_once(self, choices, expected):
        charged = {}
        steps = [ReportedReplies(charged) for _ in range(3)]
        for step in steps:
            step.add(self.reply(chat_usage(9, 30), choices))
        assert [reply.usage.output_tokens for step in steps for reply in step.replies] == expected


class TestOpenAIResponses:
    EXPECTED = Usage(50, 20, 30, 10, 15, "o")

    def test_a_reply(self, typed):
        from openai.types.responses import Response

        assert metered(typed(Response, response("completed", RESPONSE_USAGE))) == [self.EXPECTED]

    def test_polling_a_background_response_is_one_call(self, typed):
        from openai.types.responses import Response

        polls = response("queued"), response("in_progress"), response("completed", RESPONSE_USAGE)
        assert metered(*(typed(Response, poll) for poll in polls)) == [self.EXPECTED]

    def test_a_stream_and_a_cut_stream(self, typed):
        from openai.types import responses

        def event(shape, kind, body):
            return typed(shape, {"type": kind, "sequence_number": 0, "response": body})

        created = event(responses.ResponseCreatedEvent, "response.created", response("in_progress"))
        delta = {"type": "response.output_text.delta", "delta": "7"}
        final = response("incomplete", RESPONSE_USAGE)
        ended = event(responses.ResponseIncompleteEvent, "response.incomplete", final)
        assert metered(created, delta, ended, final) == [self.EXPECTED]
        assert metered(created, delta) == [Usage(model="o")]


class TestAnthropic:
    @pytest.fixture(autouse=True)
    def _types(self, typed):
        from anthropic.types import Message, RawMessageStreamEvent

        self.reply = lambda *a: typed(Message, message(*a))
        self.events = lambda *a: [typed(RawMessageStreamEvent, e) for e in message_events(*a)]

    def test_cache_reads_and_writes_are_added_to_the_input(self, cost):
        cache = {"cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 2_000}
        [call] = metered(self.reply({"input_tokens": 10, "output_tokens": 0, **cache}))
        assert (call.input_tokens, cost(call)) == (102_010, Decimal("0.03753"))

    def test_thinking_is_part_of_the_output(self):
        thinking = {"output_tokens_details": {"thinking_tokens": 7}}
        [call] = metered(self.reply({"input_tokens": 1, "output_tokens": 9, **thinking}))
        assert (call.output_tokens, call.reasoning_tokens) == (9, 7)

    def test_a_stream_reports_running_totals(self):
        assert metered(*self.events(20)) == [Usage(100, 20, 90, model="claude")]

    def test_a_cut_stream_stays_a_lower_bound_when_another_follows(self):
        assert metered(*self.events(20)[:2], *self.events(30, "m2")) == [
            Usage(100, 1, 90, model="claude", partial=True),
            Usage(100, 30, 90, model="claude"),
        ]

    def test_the_snapshot_of_an_unfinished_stream_is_a_lower_bound(self):
        [call] = metered(self.reply({"input_tokens": 10, "output_tokens": 1}, None))
        assert call.partial

    def test_compaction_is_added(self, typed):
        from anthropic.types.beta import BetaUsage

        counts = {"input_tokens": 100, "output_tokens": 10}
        cache = {"cache_read_input_tokens": 5, "cache_creation_input_tokens": 0}
        usage = {**counts, "iterations": [{"type": "compaction", **counts, **cache}]}
        assert metered(typed(BetaUsage, usage)) == [Usage(205, 20, 5, 0)]


class TestGemini:
    @pytest.fixture(autouse=True)
    def _types(self, typed):
        from google.genai.types import GenerateContentResponse

        self.reply = lambda *a, **k: typed(GenerateContentResponse, gemini(*a, **k))

    def test_thoughts_and_tool_results_are_added(self):
        reply = self.reply(
            promptTokenCount=100,
            cachedContentTokenCount=60,
            toolUsePromptTokenCount=11,
            candidatesTokenCount=2,
            thoughtsTokenCount=70,
            totalTokenCount=183,
        )
        assert metered(reply) == [Usage(111, 72, 60, None, 70, "gemini")]

    def test_an_omitted_output_count_is_zero_where_the_total_says_so(self):
        [call] = metered(self.reply("SAFETY", promptTokenCount=8, totalTokenCount=8))
        assert (call.output_tokens, call.known) == (0, True)

    def test_a_stream_reports_running_totals(self):
        first = self.reply(None, promptTokenCount=8, candidatesTokenCount=1)
        last = self.reply(promptTokenCount=8, candidatesTokenCount=20)
        assert metered(first, last) == [Usage(8, 20, model="gemini")]
        assert metered(first) == [Usage(8, 1, model="gemini", partial=True)]


def serving(events):
    """Options that make an SDK's client receive these server-sent events."""
    text = "".join(f"event: {e.get('type', 'chunk')}\ndata: {json.dumps(e)}\n\n" for e in events)
    reply = httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: reply))
    return {"api_key": "none", "base_url": "http://127.0.0.1/v1", "http_client": client}


def test_anthropics_stream_helper_and_its_final_message_are_one_call():
    from anthropic import Anthropic

    start, *rest = message_events(20)
    block = {
        "type": "content_block_start",
        "index": 0,
        "content_block": {"type": "text", "text": ""},
    }
    client = Anthropic(**serving([start, block, *rest]))
    with client.messages.stream(model="claude", max_tokens=20, messages=[]) as stream:
        assert metered(*stream, stream.get_final_message()) == [Usage(100, 20, 90, model="claude")]


def test_openais_stream_helper_and_its_final_completion_are_one_call():
    from openai import OpenAI

    client = OpenAI(**serving([chunk("7"), chunk(finish="stop"), chunk(usage=chat_usage(9, 2))]))
    with client.chat.completions.stream(model="gpt", messages=[]) as stream:
        assert metered(*stream, stream.get_final_completion()) == [Usage(9, 2, model="gpt")]


def test_usage_keeps_its_meaning_from_the_reply_to_the_ledger(tmp_path, prices):
    cache = {"cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 2_000}
    several = chat(chat_usage(1_000, 0), choices=3)
    candidates = {
        "cached": [message({"input_tokens": 10, "output_tokens": 0, **cache})],
        "several choices": [several] * 3,
        "zero": [chat(chat_usage(0, 0))],
        "absent": [chat(None)],
        "cut": [chunk("7", chat_usage(1_000, 0))],
    }
    with runoff.record(tmp_path / "run", prices=prices):
        for name, pool in candidates.items():
            with runoff.task(name):
                for index, reply in enumerate(pool):
                    with runoff.generation(candidate=index) as call:
                        call.usage(reply)
    tasks = runoff.account(tmp_path / "run").to_dict()["tasks"]
    found = {t["task_id"]: (Decimal(t["known_cost_usd"]), t["unknown_usage_calls"]) for t in tasks}
    assert found == {
        "cached": (Decimal("0.03753"), 0),
        "several choices": (Decimal("0.003"), 0),
        "zero": (0, 1),
        "absent": (0, 1),
        "cut": (Decimal("0.003"), 1),
    }


def test_a_providers_usage_object_works_without_its_reply():
    assert metered(chat_usage(9, 2), None, RESPONSE_USAGE) == [
        Usage(9, 2),
        Usage(50, 20, 30, 10, 15),
    ]


def test_a_content_filter_chunk_is_not_a_call():
    filtered = {"id": "", "object": "", "model": "", "choices": [], "prompt_filter_results": []}
    assert metered(filtered, chunk("7", chat_usage(9, 2), "stop")) == [Usage(9, 2, model="gpt")]


@pytest.mark.parametrize("count", [-1, 1.5, float("nan"), float("inf"), True, "7", 10**11])
def test_a_nonsense_count_is_unknown_from_a_provider_and_refused_from_a_caller(count):
    assert metered({"usage": {"prompt_tokens": 9, "completion_tokens": count}}) == [Usage(9)]
    with pytest.raises(InputError, match="output_tokens is"):
        Usage(9, count)


def test_numpy_counts_become_plain_integers():
    assert type(Usage(np.int64(9), 2).input_tokens) is int


def test_a_part_larger_than_its_whole_is_refused():
    with pytest.raises(InputError, match="must include the cached"):
        Usage(10, 0, cache_read_tokens=100)
    with pytest.raises(InputError, match="must include the reasoning"):
        Usage(10, 2, reasoning_tokens=70)


@pytest.mark.parametrize("wrong", ["the text", iter([chunk("7")])])
def test_text_or_an_unread_stream_is_refused(wrong):
    with pytest.raises(InputError, match="Pass the whole reply"):
        metered(wrong)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.randoms())
def test_interleaved_streams_keep_their_own_totals(lengths, random):
    streams = [
        [chunk("x", chat_usage(5, made), id=f"c{i}") for made in range(1, length)]
        + [chunk(usage=chat_usage(5, length), id=f"c{i}")]
        for i, length in enumerate(lengths)
    ]
    turns = [i for i, length in enumerate(lengths) for _ in range(length)]
    random.shuffle(turns)
    calls = metered(*(streams[turn].pop(0) for turn in turns))
    assert sorted(call.output_tokens for call in calls) == sorted(lengths)
    assert all(call.known for call in calls)


@pytest.mark.parametrize("running_totals", [False, True])
def test_two_finished_streams_with_one_id_are_two_calls(running_totals):
    def stream(made):
        words = {"id": "same", "choices": [{"delta": {"content": "a"}}]}
        end = {"id": "same", "choices": [{"delta": {}, "finish_reason": "stop"}]}
        total = end | {"usage": chat_usage(100, made)}
        return [
            words | {"usage": chat_usage(100, 1) if running_totals else None},
            total,
            total,
            end,
        ]

    assert metered(*stream(50), *stream(20)) == [Usage(100, 50), Usage(100, 20)]


@pytest.mark.parametrize("count", [0, 5])
def test_audio_and_one_hour_cache_writes_are_counted_apart(count):
    plain, audio = {"input_tokens": 9, "output_tokens": 9}, {"audio_tokens": count}
    units = [
        "cache_write_1h_tokens",
        "input_audio_tokens",
        "output_audio_tokens",
        "input_audio_tokens",
    ]
    modalities = [{"modality": "AUDIO", "tokenCount": count}]
    calls = metered(
        {"usage": plain | {"cache_creation": {"ephemeral_1h_input_tokens": count}}},
        {"usage": chat_usage(9, 9, prompt_tokens_details=audio)},
        {"usage": chat_usage(9, 9, completion_tokens_details=audio)},
        {"usageMetadata": {"promptTokenCount": 9, "promptTokensDetails": modalities}},
    )
    assert [call.units for call in calls] == [{unit: count} if count else {} for unit in units]
