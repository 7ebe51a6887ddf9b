"""Real clients' errors, from a loopback server."""

import email.utils
import json
import socket
import threading
import time
import urllib.request

import anthropic
import boto3
import httpx
import openai
import pytest
import requests
from botocore.config import Config

import runoff
from runoff_harness.recording.failures import diagnose
from runoff_harness.redaction import Privacy
from tests.exporters.receivers import closed_port
from tests.harness.model_stub import ModelStub, Reply, in_turn
from tests.harness.runs import column, tasks

KEY = "no-known-shape-1234"
BODY = {"model": "m", "messages": [{"role": "user", "content": "?"}]}
CLIENTS = {
    "openai": lambda url: openai.OpenAI(
        base_url=url, api_key=KEY, max_retries=0
    ).chat.completions.create(**BODY),
    "anthropic": lambda url: anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0).post(
        "/chat/completions", body=BODY, cast_to=object
    ),
    "httpx": lambda url: httpx.post(f"{url}/chat/completions", json=BODY).raise_for_status(),
    "requests": lambda url: requests.post(f"{url}/chat/completions", json=BODY).raise_for_status(),
    "urllib": lambda url: urllib.request.urlopen(f"{url}/chat/completions", b'{"model": "m"}'),
}


def failure_of(client, url):
    try:
        CLIENTS[client](url)
    except Exception as error:
        return diagnose(error, Privacy())
    pytest.fail("the request succeeded")


@pytest.mark.parametrize("client", CLIENTS)
def test_each_clients_errors_are_told_apart(client):
    in_a_minute = email.utils.formatdate(time.time() + 60, usegmt=True)
    replies = Reply(status=429, headers={"Retry-After": in_a_minute}), Reply(KEY, status=401)
    with ModelStub(in_turn(*replies)) as stub:
        limited, refused = failure_of(client, stub.base_url), failure_of(client, stub.base_url)
    with closed_port() as port:
        unreachable = failure_of(client, f"http://127.0.0.1:{port}/v1")

    assert (limited.status, limited.retryable, 0 < limited.retry_after_s <= 60) == (429, True, True)
    assert (refused.status, refused.retryable, KEY in repr(refused)) == (401, False, False)
    assert (unreachable.status, unreachable.retryable) == (None, True)


@pytest.mark.anyio
async def test_500_500_200_is_three_attempts_as_the_server_counted(tmp_path):
    broken = Reply(status=500, headers={"retry-after-ms": 1})
    with ModelStub(in_turn(broken, broken, Reply())) as stub:
        client = openai.OpenAI(base_url=stub.base_url, api_key=KEY, max_retries=0)

        def generate(task, call):
            call.usage(reply := client.chat.completions.create(**BODY))
            return reply.choices[0].message.content

        await runoff.run(generate, tasks(), n=1, output_dir=tmp_path)

    assert column(tmp_path, "calls", "outcome") == ["failed", "failed", "success"]
    assert len(stub.requests) == 3


class Scripted(ModelStub):
    """Answers every path with one reply."""

    def __init__(self, status, body, headers=None):
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.reply = Reply(status=status, raw=raw, headers=headers or {})
        super().__init__()

        class AnyPath(self.RequestHandlerClass):
            def do_POST(handler):
                handler.rfile.read(int(handler.headers["Content-Length"]))
                handler._send(self.reply, raw)

        self.RequestHandlerClass = AnyPath


def diagnosed(ask):
    try:
        ask()
    except Exception as error:
        return diagnose(error, Privacy())
    pytest.fail("the request succeeded")


def bedrock(url):
    client = boto3.client(
        "bedrock-runtime",
        endpoint_url=url,
        region_name="us-east-1",
        aws_access_key_id="unused",
        aws_secret_access_key="unused",
        config=Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy"),
    )
    return client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "?"}]}])


@pytest.mark.parametrize(
    ("status", "headers", "error", "retryable"),
    [
        (409, {}, {}, True),
        (529, {}, {}, True),
        (400, {}, {}, False),
        (400, {"x-should-retry": "true"}, {}, True),
        (503, {"x-should-retry": "false"}, {}, False),
        (429, {}, {"code": "insufficient_quota", "type": "insufficient_quota"}, False),
        (429, {}, {"code": "rate_limit_exceeded"}, True),
    ],
)
@pytest.mark.parametrize("client", ["openai", "anthropic", "httpx"])
def test_retries_follow_the_status_the_header_and_the_quota(
    client, status, headers, error, retryable
):
    with Scripted(status, {"error": {"message": "no", **error}}, headers) as stub:
        assert failure_of(client, stub.base_url).retryable is retryable


@pytest.mark.parametrize(
    ("status", "code", "retryable", "throttled"),
    [
        (429, "ThrottlingException", True, True),
        (400, "ThrottlingException", True, True),
        (503, "ServiceUnavailableException", True, False),
        (400, "ValidationException", False, False),
    ],
)
def test_botocores_errors_are_told_apart(status, code, retryable, throttled):
    with Scripted(status, {"message": "no"}, {"x-amzn-ErrorType": code}) as stub:
        failure = diagnosed(lambda: bedrock(stub.base_url))

    assert (failure.status, failure.retryable, failure.throttled) == (status, retryable, throttled)


def test_a_connection_that_drops_under_boto3_is_a_failed_attempt():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=lambda: listener.accept()[0].close(), daemon=True).start()
        failure = diagnosed(lambda: bedrock(f"http://127.0.0.1:{listener.getsockname()[1]}"))

    assert (failure.error_type, failure.retryable) == ("ConnectionClosedError", True)


@pytest.mark.integration
def test_gemini_states_its_wait_in_the_body():
    from google import genai

    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34.5s"}]
    error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "no", "details": details}
    with Scripted(429, {"error": error}) as stub:
        client = genai.Client(api_key=KEY, http_options={"base_url": stub.base_url})
        failure = diagnosed(lambda: client.models.generate_content(model="m", contents="?"))

    assert (failure.retryable, failure.backoff_s(0)) == (True, 34.5)


@pytest.mark.parametrize(
    ("kind", "retryable"),
    [("overloaded_error", True), ("server_error", True), ("invalid_request_error", False)],
)
def test_an_error_inside_a_stream_is_retried_as_its_status_would_be(kind, retryable):
    event = {"type": "error", "error": {"type": kind, "message": "no"}}
    stream = f"event: error\ndata: {json.dumps(event)}\n\n".encode()
    with Scripted(200, stream, {"Content-Type": "text/event-stream"}) as stub:
        options = {"base_url": stub.base_url, "api_key": KEY}
        failures = [
            diagnosed(lambda: list(create(**BODY, max_tokens=1, stream=True)))  # noqa: B023
            for create in (
                anthropic.Anthropic(**options).messages.create,
                openai.OpenAI(**options).chat.completions.create,
            )
        ]

    assert [failure.retryable for failure in failures] == [retryable] * 2


def test_a_frameworks_error_is_judged_by_the_clients_error_that_caused_it():
    def through_a_framework(url):
        try:
            CLIENTS["openai"](url)
        except openai.APIError as error:
            raise RuntimeError("The model failed.") from error

    with closed_port() as port:
        failure = diagnosed(lambda: through_a_framework(f"http://127.0.0.1:{port}/v1"))

    assert (failure.retryable, failure.unreachable, failure.bug) == (True, True, None)
