import socket
from dataclasses import dataclass
from typing import Literal

import anyio
import pytest

from runoff import Endpoint, EndpointError, UnusableReply
from runoff_harness.endpoint.completion import response_format
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.base.errors import InputError
from runoff_traces.usage.counts import Usage
from tests.harness.model_stub import ModelStub, Reply

KEY = "sk-0123456789abcdef"


@dataclass
class Step:
    text: str


@dataclass
class Verdict:
    steps: list[Step]
    verdict: Literal["pass", "fail"]
    note: str | None = None


def usages(call):
    return [request.usage for request in call.requests]


@pytest.fixture(scope="module")
def server():
    with ModelStub() as stub:
        yield stub


@pytest.fixture
async def connect(server):
    endpoints = []

    def connect(reply=Reply(), **settings):  # noqa: B008
        server.script = lambda body: reply
        server.requests.clear()
        endpoints.append(Endpoint(server.base_url, "m", api_key=KEY, **settings))
        return endpoints[-1]

    yield connect
    for endpoint in endpoints:
        await endpoint.aclose()


@pytest.mark.anyio
class TestChat:
    @pytest.mark.parametrize("stream", [False, True])
    async def test_a_reply_gives_text_logprobs_and_usage(self, connect, server, stream):
        endpoint = connect(Reply("forty", cached_tokens=4), stream=stream, logprobs=True)
        reply = await endpoint.chat(call := AttemptHandle(), "6 x 7?")
        assert (reply.text, reply.finish_reason, reply.mean_logprob) == ("forty", "stop", -0.5)
        assert usages(call) == [Usage(10, 5, 4, model="m")]
        assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"

    async def test_each_candidate_has_its_own_seed(self, connect, server):
        endpoint = connect(seed=10, temperature=0.5, top_p=0.9)
        await endpoint.chat(AttemptHandle(candidate=3), "q", temperature=1, top_p=None)
        messages = [{"role": "user", "content": "q"}]
        expected = {"model": "m", "messages": messages, "seed": 13, "temperature": 1}
        assert server.requests[0].body == expected

    async def test_a_stream_without_usage_keeps_its_answer(self, connect):
        reply = await connect(Reply(reports_usage=False), stream=True).chat(
            call := AttemptHandle(), "q"
        )
        assert reply.text == "42"
        assert usages(call) == [Usage(model="m")]

    @pytest.mark.parametrize(("stream", "cut"), [(True, "drop"), (True, "end"), (False, "drop")])
    async def test_a_cut_reply_is_a_connection_error_with_a_bound(self, connect, stream, cut):
        with pytest.raises(ConnectionError):
            await connect(Reply(cut=cut), stream=stream, max_tokens=9).chat(
                call := AttemptHandle(), "é" * 500
            )
        assert not any(usage.known for usage in usages(call))
        [limits] = [request.limits for request in call.requests]
        assert (limits.model, limits.max_output_tokens) == ("m", 9)
        assert limits.max_input_tokens > 1000

    @pytest.mark.parametrize(
        ("reply", "status"),
        [
            (Reply(status=429, headers={"Retry-After": "3"}), 429),
            (Reply(status=502, raw=b"<html>Bad gateway</html>"), 502),
            (Reply(status=307, headers={"Location": "/v1/chat/completions"}), 307),
            (Reply(raw=b'{"error": {"code": 429, "message": "busy"}}'), 429),
            (Reply(cut="error"), 500),
        ],
    )
    async def test_an_error_is_one_request_and_has_a_status(self, connect, server, reply, status):
        with pytest.raises(EndpointError) as raised:
            await connect(reply, stream=True).chat(AttemptHandle(), "q")
        assert (raised.value.status_code, len(server.requests)) == (status, 1)
        assert raised.value.response.headers.get("retry-after") == reply.headers.get("Retry-After")

    async def test_the_key_is_in_no_message_or_description(self, connect):
        endpoint = connect(Reply(f"Incorrect key: {KEY}", status=401))
        with pytest.raises(EndpointError, match="api_key_env") as raised:
            await endpoint.chat(AttemptHandle(), "q")
        assert KEY not in f"{raised.value} {endpoint} {endpoint.provenance} {endpoint.address}"

    @pytest.mark.parametrize("raw", [b"<html>", b"[]", b"{}", b'{"choices": [{"message": 3}]}'])
    async def test_something_else_than_a_completion_is_unusable(self, connect, raw):
        with pytest.raises(UnusableReply):
            await connect(Reply(raw=raw)).chat(AttemptHandle(), "q")

    async def test_an_untidy_stream_is_still_one_call(self, connect):
        chunks = (
            r'{"id": "a", "choices": [{"delta": {"content": "\ud83d"}}]}',
            r'{"id": "b", "choices": [{"delta": {"content": "\ude00\ud83d"}, "finish_reason": "x",'
            '"logprobs": {"content": [{"logprob": -Infinity}]}}]}',
            '{"id": "c", "usage": {"prompt_tokens": 3, "completion_tokens": 2}}',
        )
        raw = "".join(f": ping\r\n\r\ndata: {chunk}\r\n\r\n" for chunk in chunks).encode()
        endpoint = connect(Reply(raw=raw, headers={"Content-Type": "text/event-stream"}))
        reply = await endpoint.chat(call := AttemptHandle(), "q")
        assert reply.text == "\N{GRINNING FACE}\N{REPLACEMENT CHARACTER}"
        assert usages(call) == [Usage(3, 2)]

    async def test_a_request_that_never_left_costs_nothing(self):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            endpoint = Endpoint(f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "m")
            with pytest.raises(ConnectionError):
                await endpoint.chat(call := AttemptHandle(), "q")
        assert usages(call) == [Usage(0, 0)]

    async def test_a_cancelled_call_has_a_bound_and_no_usage(self, connect, server):
        endpoint, call = connect(Reply(delay_s=60), max_tokens=9), AttemptHandle()
        async with anyio.create_task_group() as group:
            group.start_soon(endpoint.chat, call, "q")
            while not server.requests:
                await anyio.sleep(0.005)
            group.cancel_scope.cancel()
        assert (usages(call), call.requests[0].limits.max_output_tokens) == ([Usage()], 9)

    @pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```"])
    async def test_structured_output_is_parsed(self, connect, wrapping):
        text = wrapping.format('{"steps": [{"text": "add"}], "verdict": "pass", "note": null}')
        verdict = await connect(Reply(text)).structured(AttemptHandle(), "q", Verdict)
        assert verdict == Verdict([Step("add")], "pass")

    @pytest.mark.parametrize(
        ("reply", "why"),
        [
            (Reply(None, refusal="No."), "refused"),
            (Reply('{"steps": [', "length"), "cut"),
            (Reply('{"steps": [], "verdict": "maybe"}'), "not the JSON"),
        ],
    )
    async def test_an_unusable_reply_is_still_paid_for(self, connect, reply, why):
        with pytest.raises(UnusableReply, match=why):
            await connect(reply).structured(call := AttemptHandle(), "q", Verdict)
        assert usages(call) == [Usage(10, 5, model="m")]


def test_one_endpoint_serves_one_event_loop_after_another():
    with ModelStub() as stub:
        endpoint = Endpoint(stub.base_url, "m")
        for backend in ("asyncio", "trio", "asyncio"):
            assert anyio.run(endpoint.chat, AttemptHandle(), "q", backend=backend).text == "42"


def test_a_schema_is_strict_at_every_level():
    schema = response_format(Verdict)["json_schema"]["schema"]
    assert (schema["type"], schema["required"]) == ("object", ["steps", "verdict", "note"])
    assert (
        schema["additionalProperties"] is schema["$defs"]["Step"]["additionalProperties"] is False
    )
    with pytest.raises(InputError, match="not a dataclass"):
        response_format(int)


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://api.openai.com/v1", True),
        ("http://localhost:8000/v1", True),
        ("https://gateway.example/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://other.example/v1", False),
    ],
)
def test_the_ambient_openai_key_does_not_follow_a_url_to_a_stranger(monkeypatch, url, sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1/")
    assert Endpoint(url, "m").address.api_key == (KEY if sent else None)
    assert Endpoint(url, "m", api_key_env="OPENAI_API_KEY").address.api_key == KEY


def test_credentials_in_a_url_are_secrets():
    endpoint = Endpoint("https://me:hunter22@h.example/v1/?key=k123&api-version=1", "m")
    assert endpoint.provenance["endpoint"] == "https://h.example/v1"
    assert endpoint.address.secrets == ("hunter22", "k123")


@pytest.mark.parametrize("typed", ["/v1", "/v1/", "/v1/chat/completions", "/v1 "])
def test_a_base_url_works_as_people_type_it(typed):
    assert Endpoint(f"http://h.example{typed}", "m").address.url.path == "/v1/chat/completions"


@pytest.mark.parametrize(
    ("host", "model", "name"),
    [
        ("api.openai.com", "any", "max_completion_tokens"),
        ("mine.openai.azure.com", "prod", "max_completion_tokens"),
        ("mine.services.ai.azure.com", "gpt-5-mini", "max_completion_tokens"),
        ("mine.cognitiveservices.azure.com", "o4-mini", "max_completion_tokens"),
        ("mine.openai.azure.com", "Ministral-3B", "max_tokens"),
        ("mine.services.ai.azure.com", "Mistral-Large-3", "max_tokens"),
        ("mine.eastus.models.ai.azure.com", "Llama-4", "max_tokens"),
        ("mine.eastus.cloudapp.azure.com", "gpt-oss-20b", "max_tokens"),
        ("localhost:11434", "gpt-4o", "max_tokens"),
    ],
)
def test_the_token_limit_has_the_name_that_the_server_obeys(host, model, name):
    body = Endpoint(f"https://{host}/v1", model, max_tokens=9).request("q")
    assert set(body) == {"model", "messages", name}


@pytest.mark.anyio
async def test_a_server_that_asks_for_the_newer_name_gets_it_from_then_on():
    said = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    with ModelStub(lambda b: Reply(said, status=400) if "max_tokens" in b else Reply()) as stub:
        async with Endpoint(stub.base_url, "prod", max_tokens=9) as endpoint:
            for _ in range(2):
                assert (await endpoint.chat(AttemptHandle(), "q")).text == "42"
    assert [sent.body.get("max_completion_tokens") for sent in stub.requests] == [None, 9, 9]


def test_an_image_leaves_the_input_without_a_bound():
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]
    assert Endpoint("http://localhost/v1", "m").limits(image).max_input_tokens is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base_url": "localhost:8080"}, "base URL is malformed"),
        ({"base_url": "http://localhost:99999"}, "base URL is malformed"),
        ({"model": " "}, "name is empty"),
        ({"api_key_env": "RUNOFF_NO_SUCH_VARIABLE"}, "not set"),
        ({"api_key": "a\nb"}, "line break"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"top_p": 1.5}, "top_p is 1.5"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"max_tokens": 2.5}, "whole number"),
        ({"n": 4}, "n cannot be"),
    ],
)
def test_a_bad_setting_is_refused_at_once(arguments, message):
    with pytest.raises(InputError, match=message):
        Endpoint(**{"base_url": "http://localhost/v1", "model": "m", **arguments})
