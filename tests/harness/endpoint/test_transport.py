"""Headers, refusals, proxies and certificates, on both event loops."""

import json
import ssl
import sys

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from runoff import Endpoint, EndpointError, UnusableReply
from runoff_harness.endpoint.refusals import explanation
from runoff_harness.recording.failures import diagnose
from runoff_harness.redaction import Privacy
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.base.errors import InputError
from tests.harness.model_stub import ModelStub, Reply

PROMPT = 'Dear "Dr. Ågren",\nmy patient Mia Holm has had a fever since Tuesday.'


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


async def ask(url, prompt="q", **arguments):
    async with Endpoint(url, "m", **arguments) as endpoint:
        return await endpoint.chat(AttemptHandle(), prompt)


@pytest.mark.anyio
@pytest.mark.parametrize("stream", [True, False])
async def test_only_a_stream_gives_up_its_plain_connection(stream):
    with ModelStub() as stub:
        await ask(stub.base_url, stream=stream)
        assert (stub.requests[0].headers.get("connection") == "close") is stream


@pytest.mark.anyio
async def test_a_header_is_sent_and_is_in_no_message():
    with ModelStub(lambda body: Reply("bad key azure-0123", status=401)) as stub:
        with pytest.raises(EndpointError, match="bad key") as raised:
            await ask(stub.base_url, headers={"API-Key": "azure-0123\n"})
        assert stub.requests[0].headers["api-key"] == "azure-0123"
    assert "azure-0123" not in str(raised.value)


@pytest.mark.anyio
async def test_credentials_in_the_url_become_basic_authentication():
    with ModelStub() as stub:
        await ask(stub.base_url.replace("//", "//me:p%40ss@"), api_key="unused")
    assert stub.requests[0].headers["authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.anyio
async def test_a_refusal_gives_the_reason_and_the_fix_without_the_prompt():
    def refuse(body):
        return Reply(f"json_schema is not supported. Got {body['messages']}", status=400)

    with ModelStub(refuse) as stub, pytest.raises(EndpointError) as raised:
        await ask(stub.base_url, PROMPT, response_format={"type": "json_schema"})
    message = str(raised.value)
    assert "json_schema is not supported" in message
    assert "no structured output" in message
    assert not [word for word in ("Ågren", "Holm", "Tuesday") if word in message]


@settings(max_examples=60, derandomize=True)
@given(
    st.text(' \n"\\é語abc', max_size=40),
    st.sampled_from([str, repr, json.dumps, lambda text: text[:-3] + "..."]),
)
def test_no_way_of_quoting_a_prompt_gets_it_into_a_message(filler, quote):
    prompt = f"{filler} the PIN of account seven is 90210 {filler} end."
    request = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    said = explanation(400, {"message": f"Too long: {quote(prompt)}"}, request, [])
    assert said.startswith("Too long")
    assert "90210" not in said


@pytest.mark.anyio
@pytest.mark.parametrize(
    "choices", [[], [{"error": {"code": 502}}], [{"message": {}, "finish_reason": "abort"}]]
)
async def test_a_reply_that_the_server_gave_up_on_is_no_answer(choices):
    raw = json.dumps({"choices": choices}).encode()
    with ModelStub(lambda body: Reply(raw=raw)) as stub, pytest.raises(UnusableReply):
        await ask(stub.base_url)


@pytest.mark.anyio
async def test_the_proxy_in_the_environment_is_used(monkeypatch):
    with ModelStub() as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"me:pw@127.0.0.1:{proxy.server_port}")
        assert (await ask("http://model.invalid/v1")).text == "42"
    headers = proxy.requests[0].headers
    assert (headers["host"], headers["proxy-authorization"]) == ("model.invalid", "Basic bWU6cHc=")


def test_no_proxy_and_this_machine_are_reached_directly(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "ftp://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid")
    assert Endpoint("http://model.inside.invalid/v1", "m").address.proxy is None
    assert Endpoint("http://localhost/v1", "m").address.proxy is None
    with pytest.raises(InputError, match="not an http, https or socks5 URL"):
        Endpoint("http://model.invalid/v1", "m")


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("192.0.2.0/24", "192.0.2.7:8000", "198.51.100.7"),
        ("2001:db8::1", "[2001:db8::1]:8000", "[2001:db8::2]"),
        ("2001:db8::/32", "[2001:db8::2]", "192.0.2.7"),
        ("*.corp.test", "model.corp.test", "notcorp.test"),
        ("other.test, corp.test:8000", "model.corp.test:8000", "model.corp.test:9000"),
    ],
)
def test_no_proxy_takes_ranges_addresses_and_wildcards(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTP_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert Endpoint(f"http://{direct}/v1", "m").address.proxy is None
    assert Endpoint(f"http://{proxied}/v1", "m").address.proxy == "http://127.0.0.1:1"


@pytest.mark.anyio
async def test_the_wait_in_an_error_that_is_wrapped_in_a_list_is_obeyed():
    error = {"code": 429, "message": "Slow down", "details": [{}, {"retryDelay": "4s"}]}
    reply = Reply(status=429, raw=json.dumps([{"error": error}]).encode())
    with ModelStub(lambda body: reply) as stub, pytest.raises(EndpointError) as raised:
        await ask(stub.base_url)
    assert diagnose(raised.value, Privacy()).backoff_s(0) == 4
    assert str(raised.value).endswith("answered 429: Slow down.")


def test_a_socks_proxy_without_its_package_names_the_package(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    monkeypatch.setitem(sys.modules, "socksio", None)
    with pytest.raises(InputError, match="pip install socksio"):
        Endpoint("http://model.invalid/v1", "m")


@pytest.mark.anyio
async def test_only_the_certificates_in_the_environment_are_trusted(monkeypatch, tmp_path):
    authority, stub = trustme.CA(), ModelStub()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    stub.socket = context.wrap_socket(stub.socket, server_side=True)
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    url = stub.base_url.replace("http", "https")
    with stub:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours.pem"))
        assert (await ask(url)).text == "42"
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
        with pytest.raises(ConnectionRefusedError, match="certificate"):
            await ask(url)


def test_a_missing_certificate_file_matters_only_to_https(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    Endpoint("http://localhost/v1", "m")
    with pytest.raises(InputError, match=r"SSL_CERT_FILE=.*gone\.pem.*no such file"):
        Endpoint("https://localhost/v1", "m")


@pytest.mark.integration
def test_an_endpoint_that_is_never_closed_leaves_no_warning(python):
    script = """
import asyncio, sys
from runoff import Call, Endpoint
print(asyncio.run(Endpoint(sys.argv[1], "m").chat(Call(), "q")).text)
"""
    with ModelStub() as stub:
        done = python("-W", "default::ResourceWarning", "-c", script, stub.base_url)
    assert (done.out, done.err) == ("42\n", "")


@pytest.mark.parametrize("headers", [{"a b": "x"}, {"a": "x\ny"}, {"Content-Length": "1"}])
def test_a_header_that_cannot_be_sent_is_refused(headers):
    with pytest.raises(InputError, match="header"):
        Endpoint("http://localhost/v1", "m", headers=headers)
