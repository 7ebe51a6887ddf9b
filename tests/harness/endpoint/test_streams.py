"""A stream adds up to the reply that would have come whole."""

import json
import random

import pytest

from runoff import UnusableReply
from runoff_harness.endpoint.completion import completion_of
from runoff_harness.endpoint.streams import whole_reply

CALLS = [("weather", '{"city": "Oslo"}'), ("weather", '{"city": "Rome"}'), ("clock", "{}")]


def message_of(*deltas):
    reply = whole_reply({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    return reply["choices"][0]["message"]


def split(text, chance):
    cut = chance.randrange(len(text))
    return [text[:cut], text[cut:]]


@pytest.mark.parametrize("index", ["own", "always 0", "none"])
@pytest.mark.parametrize("ids", ["first", "repeated", "empty"])
@pytest.mark.parametrize("repeats_name", [False, True])
def test_tool_calls_come_out_as_they_were_meant(index, ids, repeats_name):
    for seed in range(10):
        chance, pieces = random.Random(seed), []
        for number, (name, arguments) in enumerate(CALLS):
            for place, part in enumerate(split(arguments, chance)):
                piece = {"function": {"arguments": part}}
                if place == 0 or repeats_name:
                    piece["function"]["name"] = name
                if place == 0 or ids == "repeated":
                    piece["id"] = "" if ids == "empty" else f"call_{number}"
                if index != "none":
                    piece["index"] = number if index == "own" else 0
                pieces.append(piece)
        calls = message_of(*({"tool_calls": [piece]} for piece in pieces))["tool_calls"]
        assert [(c["function"]["name"], c["function"]["arguments"]) for c in calls] == CALLS


def test_the_pieces_of_two_calls_may_alternate():
    def piece(index, **function):
        return {"tool_calls": [{"index": index, "function": function}]}

    halves = [piece(i, arguments=part) for part in ("[1", "]") for i in (0, 1)]
    calls = message_of(piece(0, name="a"), piece(1, name="b"), *halves)["tool_calls"]
    assert calls == [{"function": {"name": name, "arguments": "[1]"}} for name in "ab"]


def test_each_choice_gets_its_own_pieces():
    pieces = [(1, "b", None), (0, "a", None), (1, "B", "length"), (0, "A", "stop"), (0, "", None)]
    reply = whole_reply(
        {"choices": [{"index": index, "delta": {"content": text}, "finish_reason": reason}]}
        for index, text, reason in pieces
    )
    completions = [completion_of(reply, index) for index in (0, 1)]
    assert [(c.text, c.finish_reason) for c in completions] == [("aA", "stop"), ("bB", "length")]


def test_text_may_follow_parts_of_thinking():
    message = message_of({"content": [{"type": "thinking"}]}, {"content": "4"}, {"content": "2"})
    assert completion_of({"choices": [{"message": message}]}).text == "42"


@pytest.mark.parametrize(
    "choices", ["3", '"ab"', "[3]", '[{"delta": 3}]', '[{"delta": {"tool_calls": [3]}}]']
)
def test_a_malformed_stream_is_unusable(choices):
    with pytest.raises(UnusableReply):
        whole_reply([{"choices": json.loads(choices)}])
