"""What a client of `runoff serve` sends and gets back."""

import itertools
import json
import math
import time
from decimal import Decimal

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runoff
from runoff_harness.endpoint.streams import whole_reply
from runoff_harness.serving.replies import as_stream
from tests.harness.model_stub import ModelStub, Reply, in_turn
from tests.serving.servers import QUESTION, serving

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def by_seed(*replies):
    return lambda body: replies[body["seed"] % len(replies)]


def calling(*calls):
    """A reply that calls tools, each given as a name and the text of its arguments."""
    made = [
        {"id": f"call-{id(call)}", "type": "function", "function": {"name": n, "arguments": a}}
        for call in calls
        for n, a in [call]
    ]
    message = {"role": "assistant", "content": None, "tool_calls": made}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    reply = {"object": "chat.completion", "model": "m", "choices": [choice], "usage": usage}
    return Reply(raw=json.dumps(reply | {"system_fingerprint": "fp"}).encode())


@pytest.fixture(scope="module")
def upstream():
    with ModelStub() as stub:
        yield stub


@pytest.fixture(scope="module")
def vote(upstream):
    with serving(upstream, n=3, extract="number", seed=0, temperature=0.7, max_tokens=50) as served:
        yield served


@pytest.fixture
def client(upstream, vote):
    upstream.script = lambda body: Reply()
    upstream.requests.clear()
    with openai.OpenAI(base_url=vote.url, api_key="the client's own") as client:
        yield client


def test_the_picked_reply_comes_back_with_the_usage_of_all_calls(client, upstream):
    upstream.script = by_seed(Reply("So 41."), Reply("It is 42.", cached_tokens=4), Reply("42"))
    raw = client.chat.completions.with_raw_response.create(model="any", messages=QUESTION)
    reply = raw.parse()

    assert reply.choices[0].message.content == "It is 42."
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == upstream.bill == (30, 15)
    assert reply.usage.prompt_tokens_details.cached_tokens == 4
    assert raw.headers["x-runoff-draws"] == "3"
    assert "x-runoff-cost-usd" not in raw.headers  # The model has no price.
    assert [model.id for model in client.models.list()] == ["m"]


def test_the_clients_settings_are_passed_on_but_not_its_key_or_model(client, upstream):
    asked = {"tools": TOOLS, "response_format": {"type": "json_object"}, "temperature": 0.2}
    client.chat.completions.create(
        model="dearer", messages=QUESTION, seed=7, extra_body={"top_k": 5}, **asked
    )

    bodies = sorted((request.body for request in upstream.requests), key=lambda body: body["seed"])
    expected = {"model": "m", "messages": QUESTION, "top_k": 5, "max_tokens": 50, **asked}
    assert bodies == [expected | {"seed": seed} for seed in (7, 8, 9)]
    assert "own" not in str(upstream.requests[0].headers)


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize(("asked", "sent"), [(10, 10), (5000, 50)])
def test_a_client_can_lower_the_token_limit_and_not_raise_it(client, upstream, name, asked, sent):
    client.chat.completions.create(model="m", messages=QUESTION, **{name: asked})
    limits = {k: v for k, v in upstream.requests[0].body.items() if k.startswith("max_")}
    assert limits == {"max_tokens": sent}


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_vote_by_name_and_arguments(client, upstream, stream):
    upstream.script = by_seed(
        calling(("sub", '{"a": 1, "b": 2}'), ("now", "{}")),
        calling(("add", '{"a": 1, "b": 2}'), ("now", "{}")),
        calling(("now", ""), ("add", '{"b":2.0,"a":1}')),
    )
    request = {"model": "m", "messages": QUESTION, "tools": TOOLS}
    if stream:
        with client.chat.completions.stream(**request | {"tools": openai.omit}) as events:
            reply = events.get_final_completion()
    else:
        reply = client.chat.completions.create(**request)

    [choice] = reply.choices
    called = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]
    assert called == [("add", '{"a": 1, "b": 2}'), ("now", "{}")]
    assert (choice.finish_reason, reply.system_fingerprint) == ("tool_calls", "fp")


@pytest.mark.parametrize("with_usage", [False, True])
def test_a_client_that_asks_for_a_stream_gets_one(client, with_usage):
    options = {"stream": True, "stream_options": {"include_usage": with_usage}}
    chunks = list(client.chat.completions.create(model="m", messages=QUESTION, **options))

    assert "".join(c.choices[0].delta.content or "" for c in chunks if c.choices) == "42"
    assert [c.usage.total_tokens for c in chunks if c.usage] == ([45] if with_usage else [])


def test_a_streamed_upstream_gives_the_same_reply(upstream):
    upstream.script = lambda body: Reply("forty-two")
    with serving(upstream, n=2, stream=True) as served:
        reply = served.chat(logprobs=True).json()

    [choice] = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("forty-two", "stop")
    assert (len(choice["logprobs"]["content"]), reply["usage"]["total_tokens"]) == (2, 30)
    assert reply["object"] == "chat.completion"


@given(st.text(), st.lists(st.text(min_size=1), max_size=3), st.integers(1, 5))
def test_a_reply_survives_being_streamed_in_pieces(content, arguments, size):
    def chunk(**delta):
        return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta}]}

    def pieces(text):
        return [text[start : start + size] for start in range(0, len(text), size)]

    chunks = [chunk(role="assistant", content="")] + [chunk(content=p) for p in pieces(content)]
    for index in range(len(arguments)):
        chunks.append(chunk(tool_calls=[{"index": index, "id": "i", "function": {"name": "f"}}]))
    for turn in itertools.zip_longest(*map(pieces, arguments), fillvalue=""):
        calls = [{"index": at, "function": {"arguments": piece}} for at, piece in enumerate(turn)]
        chunks.append(chunk(tool_calls=calls))

    whole = whole_reply(chunks)
    message = whole["choices"][0]["message"]
    assert message["content"] == content
    assert [call["function"]["arguments"] for call in message.get("tool_calls", [])] == arguments
    *events, done = as_stream(whole, with_usage=False).decode().split("\n\n")[:-1]
    again = whole_reply([json.loads(event.removeprefix("data: ")) for event in events])
    assert (again["choices"][0]["message"], done) == (message, "data: [DONE]")


@pytest.mark.parametrize("reply", [Reply("No idea."), Reply("6 times 7", "length")])
def test_an_abstention_is_an_error_that_the_client_does_not_retry(client, upstream, reply):
    upstream.script = lambda body: reply
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        client.chat.completions.create(model="m", messages=QUESTION, stream=True)

    assert (raised.value.code, len(upstream.requests)) == ("abstained", 3)
    assert raised.value.response.headers["x-runoff-draws"] == "3"


def test_with_a_fallback_an_abstention_gets_the_first_reply(upstream):
    upstream.script = by_seed(Reply(status=500), Reply("6 times", "length"))
    with serving(upstream, n=2, seed=0, fallback=True) as served:
        response = served.chat()

    assert response.json()["choices"][0]["finish_reason"] == "length"
    assert response.headers["x-runoff-abstained"] == "true"
    assert response.headers["x-runoff-unknown-calls"] == "1"


@pytest.mark.parametrize("reply", [Reply(None, refusal="No."), Reply("", "content_filter")])
def test_when_every_reply_is_a_refusal_the_client_gets_one(client, upstream, reply):
    upstream.script = lambda body: reply
    [choice] = client.chat.completions.create(model="m", messages=QUESTION).choices
    assert (choice.message.refusal, choice.finish_reason) == (reply.refusal, reply.finish_reason)


@pytest.mark.parametrize("seed", [-5, 2**63 - 4])
def test_any_seed_that_openai_takes_is_taken(client, upstream, seed):
    client.chat.completions.create(model="m", messages=QUESTION, seed=seed)
    assert sorted(request.body["seed"] - seed for request in upstream.requests) == [0, 1, 2]


def test_a_model_can_be_looked_up(upstream):
    with (
        serving(upstream, n=1, model="org/small") as served,
        openai.OpenAI(base_url=served.url, api_key="unused") as client,
    ):
        assert client.models.retrieve("org/small").id == "org/small"
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")


@pytest.mark.parametrize(("kind", "pick"), [("json_object", 1), ("json_schema", 1), ("text", 0)])
def test_json_replies_that_are_equal_as_values_vote_together(upstream, kind, pick):
    texts = [
        '{"city": "oslo", "n": 2}',
        '{"n":2,"city":"Oslo"}',
        '```json\n{"city": "Oslo",\n "n": 2.0}\n```',
    ]
    upstream.script = by_seed(*map(Reply, texts))
    with serving(upstream, n=3, seed=0) as served:
        reply = served.chat(response_format={"type": kind}).json()
    assert reply["choices"][0]["message"]["content"] == texts[pick]


@pytest.mark.parametrize(("choices", "asked"), [(8, [5]), (2, [1, 2, 2])])
def test_with_choices_the_prompt_is_paid_for_once_a_request(upstream, choices, asked):
    upstream.script = lambda body: Reply()
    upstream.requests.clear()
    with serving(upstream, n=5, choices=choices) as served:
        response, total = served.chat(), served.metrics()

    assert sorted(request.body.get("n", 1) for request in upstream.requests) == asked
    assert response.headers["x-runoff-draws"] == "5"
    assert response.json()["usage"]["prompt_tokens"] == upstream.bill[0]
    assert total("gen_ai_client_operation_duration_seconds_count") == len(asked)


def text(words):
    return {"type": "text", "text": words}


def test_the_prompt_goes_around_the_users_last_message_whatever_its_form(upstream, tmp_path):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    tool_turn = [{"role": "assistant", "content": None}, {"role": "tool", "content": "7"}]
    cases = [
        ([text("a")], [], [text("<a>")]),
        ([text("a"), image, text("b")], [], [text("<a"), image, text("b>")]),
        ([image], [], [image, text("<>")]),
        ("a", tool_turn, "<a>"),
    ]
    (tmp_path / "prompt.txt").write_text("<{input}>")
    upstream.script = lambda body: Reply()
    with serving(upstream, n=1, prompt=tmp_path / "prompt.txt") as served:
        for content, later, expected in cases:
            served.chat(messages=[*QUESTION, {"role": "user", "content": content}, *later])
            sent = upstream.requests[-1].body["messages"]
            assert sent == [*QUESTION, {"role": "user", "content": expected}, *later]


TOO_LONG = b'{"error": {"message": "Too long", "code": "context_length_exceeded"}}'


@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        (Reply(status=500), 502, "upstream_failed"),
        (Reply("wrong key", status=401), 502, "upstream_failed"),
        (Reply(cut="drop"), 502, "upstream_failed"),
        (Reply(raw=b"<html>"), 502, "upstream_failed"),
        (Reply(raw=b'{"choices": []}'), 502, "upstream_failed"),
        (Reply(raw=b'{"choices": [{"message": {"tool_calls": [3]}}]}'), 502, "upstream_failed"),
        (Reply(status=429, headers={"Retry-After": 1}), 429, "upstream_rate_limit"),
        (Reply(status=400, raw=TOO_LONG), 400, "context_length_exceeded"),
    ],
)
def test_an_upstream_failure_is_an_api_error(upstream, vote, reply, status, code):
    upstream.script = lambda body: reply
    response = vote.chat()

    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert response.headers.get("retry-after") == ("1" if status == 429 else None)


def test_some_failures_leave_the_rest_to_vote(client, vote, upstream):
    upstream.script = in_turn(Reply(status=500), Reply())
    assert vote.chat().json()["choices"][0]["message"]["content"] == "42"


@pytest.mark.parametrize(
    "policy", ["lead_vote:n=5,margin=2,spare=1", "vote:n=3,deadline_ms=1000"], ids=["done", "late"]
)
def test_a_call_that_the_policy_no_longer_needs_is_cancelled(upstream, tmp_path, policy):
    upstream.script = by_seed(Reply(), Reply(), *[Reply("7", delay_s=600)] * 3)
    with serving(upstream, policy=policy, seed=0, record=tmp_path / "live") as served:
        response = served.chat()

    assert response.json()["choices"][0]["message"]["content"] == "42"
    outcomes = sorted(runoff.load(tmp_path / "live").calls["outcome"])
    unknown = int(response.headers["x-runoff-unknown-calls"])
    assert outcomes == ["cancelled"] * unknown + ["success"] * 2


@pytest.mark.parametrize("timeout", [None, 0.05])
def test_a_silent_upstream_is_given_up_on(upstream, monkeypatch, timeout):
    if timeout is None:
        monkeypatch.setattr("runoff_harness.calling.in_flight.NO_PROGRESS_LIMIT_S", 0.05)
    upstream.script = lambda body: Reply(delay_s=600)
    with serving(upstream, n=2, timeout=timeout) as served:
        response = served.chat()

    assert (response.status_code, response.json()["error"]["code"]) == (504, "upstream_timeout")
    assert ("no progress" in response.text) is (timeout is None)


def test_an_answer_that_came_in_time_counts_although_its_key_is_late(upstream, monkeypatch):
    def slow_key(answer, how):
        time.sleep(1.1)
        return answer

    monkeypatch.setattr("runoff_harness.answers.keys.vote_key", slow_key)
    monkeypatch.setattr("runoff_harness.serving.assembly.prepare", lambda how: None)
    upstream.script = lambda body: Reply(r"\boxed{\sin^2 x + y}")
    with serving(upstream, policy="vote:n=2,deadline_ms=1000", extract="boxed") as served:
        assert served.chat().status_code == 200


def test_a_reply_keeps_what_strict_json_cannot_hold(client, vote, upstream):
    upstream.script = lambda body: Reply(logprobs=(-math.inf,))
    (choice,) = vote.chat(logprobs=True).json()["choices"]
    assert choice["logprobs"]["content"][0]["logprob"] == -math.inf


def test_a_cascade_asks_the_large_model_only_when_the_small_ones_differ(upstream, tmp_path):
    policy = {"format_version": 2, "rule": "lead_vote", "margin": 2, "n": 2, "arms": ["a", "b"]}
    policy["then"] = {"rule": "first", "n": 1, "arms": ["large"]}
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    upstream.script = lambda body: Reply(body["model"] if body["user"] == "hard" else "same")
    options = {"policy": tmp_path / "policy.json", "model": ["a", "b", "large"]}
    with serving(upstream, **options) as served:
        responses = [served.chat(user=user) for user in ("easy", "hard")]
        upstream.script = lambda b: Reply(b["model"], status=503 if b["model"] == "large" else 200)
        failed = served.chat()

    assert (failed.status_code, failed.headers.get("x-should-retry")) == (502, None)
    assert [r.json()["choices"][0]["message"]["content"] for r in responses] == ["same", "large"]
    assert [r.headers["x-runoff-draws"] for r in responses] == ["2", "3"]


def test_a_verifier_scores_the_replies_and_is_paid_for(upstream, tmp_path):
    (tmp_path / "verify.txt").write_text("Rate {output} for {input}")
    (tmp_path / "prompt.txt").write_text("Think. {input}")

    def script(body):
        if "Rate" in (text := body["messages"][-1]["content"]):
            return Reply(json.dumps({"reason": "r", "score": 9 if "good" in text else 2}))
        assert [m["content"] for m in body["messages"]] == [
            "Be brief.",
            "Think. What is 6 times 7?",
        ]
        return Reply(["bad", "good"][body["seed"]])

    upstream.script = script
    files = {"verifier": tmp_path / "verify.txt", "prompt": tmp_path / "prompt.txt"}
    policy = runoff.Policy("proxy", 2, score="verifier")
    with serving(upstream, policy=policy, seed=0, system="Be brief.", **files) as served:
        reply = served.chat().json()

    assert reply["choices"][0]["message"]["content"] == "good"
    assert reply["usage"]["completion_tokens"] == 20


def test_the_recording_has_each_request_in_its_callers_trace_and_no_content(
    upstream, tmp_path, prices
):
    upstream.script = by_seed(Reply("PRIVATE 90210"), Reply(f"Bad: {QUESTION}", status=400))
    trace, parent, folder = "ab" * 16, "cd" * 8, tmp_path / "live"
    with serving(upstream, n=3, seed=0, extract="number", record=folder, prices=prices) as served:
        followed = [served.chat({"traceparent": f"00-{trace}-{parent}-00"}) for _ in range(2)]
        malformed = served.chat({"traceparent": f"00-{'0' * 32}-{parent}-01"})

    assert [response.headers["x-runoff-trace-id"] for response in followed] == [trace] * 2
    assert malformed.headers["x-runoff-trace-id"] not in (trace, "0" * 32)
    recording, stored = runoff.load(folder), "".join(p.read_text() for p in folder.rglob("*.json*"))
    assert (recording.tasks.height, recording.calls.height) == (3, 9)
    assert stored.count(f'"parentSpanId":"{parent}"') == 2
    assert not [text for text in ("PRIVATE", '"90210', "times 7") if text in stored]


def test_a_served_run_is_priced_graded_by_input_and_replayed(upstream, tmp_path, prices, cli):
    upstream.script = by_seed(Reply("41"), Reply("It is 42"), Reply("42."))
    questions = [f"What is 6 times 7? ({number})" for number in range(4)]
    with serving(upstream, n=3, seed=0, record="live", keep_outputs=True, prices=prices) as served:
        responses = [served.chat(messages=[{"role": "user", "content": q}]) for q in questions]
        while_open = cli("account", "live", "--json").json["totals"]["known_cost_usd"]
    rows = [f"q{number},{question},42" for number, question in enumerate(questions)]
    (tmp_path / "tasks.csv").write_text("\n".join(["id,input,reference", *reversed(rows)]))

    costs = [Decimal(response.headers["x-runoff-cost-usd"]) for response in responses]
    assert sum(costs) == Decimal(while_open) == 12 * Decimal("0.000105")
    graded = cli("grade", "live", "--tasks", "tasks.csv", "--extract", "number")
    assert graded.code == 0, graded.err
    rows = cli("replay", "live", "--json").json["rows"]
    right = {(row["policy"], row["n"]): row["correct_per_task_pct"] for row in rows}
    assert (right["vote", 3], right["first", 1]) == (100, 0)
    decided = cli("decide", "live", "--json")
    assert decided.code in (0, 1), decided.err
    assert decided.json["baseline"]["n"] == 3
