"""Replies in each form that HTTP/1.1 allows, and connections that break, by both transports."""

import asyncio
import gzip
import json
import random
import socket
import ssl
from contextlib import asynccontextmanager, closing, suppress

import anyio
import psutil
import pytest
import trustme

from benchmarks.load import read_message
from runoff import Call, Endpoint, EndpointError
from runoff_harness.recording.client_errors import read_client_error

CHOICE = {"message": {"content": "forty-two"}, "finish_reason": "stop"}
BODY = json.dumps({"choices": [CHOICE]}).encode()
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKS = b"a\r\n%b\r\n%x\r\n%b\r\n" % (BODY[:10], len(BODY) - 10, BODY[10:])
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n" + CHUNKS
PACKED = gzip.compress(BODY)
WHOLE = {
    "compressed": OK + b"Content-Encoding: gzip\r\n\r\n" + PACKED,
    "with odd headers": SIZED.replace(OK, OK + b"X-Odd: \xff\x01\r\nX-Folded: a\r\n b\r\n"),
    "sized": SIZED,
    "chunked": CHUNKED + b"0\r\n\r\n",
    "with its length twice": SIZED.replace(OK, OK + b"Content-Length: %d\r\n" % len(BODY)),
    "with a space after a size": CHUNKED.replace(b"\r\na\r\n", b"\r\na \r\n") + b"0\r\n\r\n",
    "with a long header": SIZED.replace(OK, OK + b"Set-Cookie: %b\r\n" % (b"x" * 20_000)),
    "with a trailer": CHUNKED + b"0\r\nExpires: never\r\n\r\n",
    "after a hint": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + SIZED,
    "ended by closing": OK + b"\r\n" + BODY,
    "of version 1.0": b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
    "with bare line feeds": SIZED.replace(b"\r\n", b"\n"),
}
LOST = {
    "nothing": b"",
    "half a head": SIZED[:20],
    "half a body": SIZED[:-5],
    "no last chunk": CHUNKED,
    "badly compressed": OK + b"Content-Encoding: gzip\r\n\r\n" + BODY,
    "another protocol": b"SSH-2.0-OpenSSH_9.2\r\n\r\n",
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def use_proxy(monkeypatch, url):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, url)


class OnTrio:
    """An endpoint whose calls are made on trio, in a thread, while asyncio runs the server."""

    def __init__(self, endpoint, portal):
        self.endpoint, self.portal = endpoint, portal

    async def chat(self, *arguments):
        return await asyncio.wrap_future(
            self.portal.start_task_soon(self.endpoint.chat, *arguments)
        )


@pytest.fixture(params=["direct", "by a proxy", "on trio"])
def serving(request, monkeypatch):
    """Runs `handle(reader, writer)` for each connection, and gives an endpoint that leads there."""

    @asynccontextmanager
    async def serve(handle, path="/v1"):
        async def on_connection(reader, writer):
            with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
                await handle(reader, writer)

        async with await asyncio.start_server(on_connection, "127.0.0.1") as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            if request.param == "by a proxy":
                use_proxy(monkeypatch, url)
                url = "http://model.invalid"
            async with Endpoint(url + path, "m") as endpoint:
                if request.param != "on trio":
                    yield endpoint
                    return
                with anyio.from_thread.start_blocking_portal("trio") as portal:
                    yield OnTrio(endpoint, portal)
                    portal.call(endpoint.aclose)

    return serve


def replying(reply, seed=0):
    """It arrives in pieces of random sizes, and then the connection closes."""

    async def handle(reader, writer):
        await read_message(reader)
        sizes, left = random.Random(seed), reply
        while left:
            size = sizes.choice([1, 7, 40, 1000])
            writer.write(left[:size])
            left = left[size:]
            await asyncio.sleep(0)

    return handle


@pytest.mark.anyio
@pytest.mark.parametrize("form", WHOLE)
async def test_a_reply_is_read_however_it_is_framed_and_split(serving, form):
    for seed in range(5):
        async with serving(replying(WHOLE[form], seed)) as endpoint:
            assert (await endpoint.chat(Call(), "q")).text == "forty-two"


@pytest.mark.anyio
@pytest.mark.parametrize("form", LOST)
async def test_a_reply_that_is_lost_may_have_been_paid_for(serving, form):
    call = Call()
    async with serving(replying(LOST[form])) as endpoint:
        with pytest.raises(ConnectionError) as raised:
            await endpoint.chat(call, "q")
    assert type(raised.value) is ConnectionError
    assert read_client_error(raised.value).is_transient
    assert (call.requests[0].rejected, call.requests[0].usage.known) == (False, False)


@pytest.mark.anyio
async def test_an_errors_headers_are_found_in_any_case(serving):
    reply = b"HTTP/1.1 429 Slow\r\nRetry-After: 3\r\nX-Note: caf\xe9\r\nContent-Length: 0\r\n\r\n"
    async with serving(replying(reply)) as endpoint:
        with pytest.raises(EndpointError) as raised:
            await endpoint.chat(Call(), "q")
    assert raised.value.headers["RETRY-after"] == "3"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("reply", "expected"),
    [(SIZED, 1), (SIZED.replace(OK, OK + b"Connection: close\r\n"), 3)],
    ids=["kept", "closing"],
)
async def test_a_connection_is_used_again_only_if_the_server_keeps_it(serving, reply, expected):
    opened = []

    async def handle(reader, writer):
        opened.append(writer)
        while await read_message(reader):
            writer.write(reply)

    async with serving(handle) as endpoint:
        for _ in range(3):
            await endpoint.chat(Call(), "q")
    assert len(opened) == expected


@pytest.mark.anyio
@pytest.mark.parametrize("delay_s", [0, 0.01], ids=["at once", "when idle"])
@pytest.mark.parametrize("serving", ["direct"], indirect=True)
async def test_a_reply_that_nobody_asked_for_answers_no_later_request(serving, delay_s):
    stray = SIZED.replace(b"forty-two", b"unrelated")

    async def handle(reader, writer):
        await read_message(reader)
        writer.write(SIZED if delay_s else SIZED + stray)
        await asyncio.sleep(delay_s)
        writer.write(stray)
        await reader.read()

    async with serving(handle) as endpoint:
        for _ in range(2):
            assert (await endpoint.chat(Call(), "q")).text == "forty-two"
            await asyncio.sleep(3 * delay_s)


@pytest.mark.anyio
@pytest.mark.parametrize("sent", [b"", SIZED[:-5]], ids=["before the head", "within the body"])
async def test_cancelling_closes_the_connection(serving, sent):
    call, asked, closed = Call(), asyncio.Event(), asyncio.Event()

    async def handle(reader, writer):
        await read_message(reader)
        writer.write(sent)
        asked.set()
        try:
            await reader.read()
        finally:
            closed.set()

    async with serving(handle) as endpoint, asyncio.timeout(20):
        chat = asyncio.create_task(endpoint.chat(call, "q"))
        await asked.wait()
        chat.cancel()
        await closed.wait()


@pytest.mark.anyio
async def test_a_large_request_arrives_whole_at_its_quoted_path(serving):
    received, prompt = [], "語" * 2_000_000

    async def handle(reader, writer):
        received.extend(await read_message(reader))
        writer.write(SIZED)

    async with serving(handle, "/my model/v1?api-version=1") as endpoint:
        await endpoint.chat(Call(), prompt)
    assert b"/my%20model/v1/chat/completions?api-version=1 HTTP/1.1\r\n" in received[0]
    assert json.loads(received[1])["messages"][0]["content"] == prompt


@pytest.mark.anyio
@pytest.mark.skipif(not hasattr(socket, "TCP_KEEPIDLE"), reason="It reads Linux's options")
async def test_a_silent_connection_is_kept_alive(serving):
    found = []

    async def handle(reader, writer):
        await read_message(reader)
        peer = writer.get_extra_info("peername")
        [fd] = [each.fd for each in psutil.Process().net_connections() if each.laddr == peer]
        with socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as ours:
            found.append(ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
            found.append(ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE))
        writer.write(SIZED)

    async with serving(handle) as endpoint:
        await endpoint.chat(Call(), "q")
    assert found == [1, 60]


@pytest.mark.anyio
@pytest.mark.parametrize("text", ["forty-two", "x" * 2_000_000], ids=["short", "of 2 MB"])
async def test_a_stream_ends_at_done_though_its_connection_stays_open(serving, text):
    chunk = json.dumps({"choices": [{"delta": {"content": text}}]}).encode()

    async def handle(reader, writer):
        await read_message(reader)
        writer.write(OK + b"Content-Type: Text/Event-Stream\r\n\r\n")
        writer.write(b"data: %b\n\ndata: [DONE]\n\n" % chunk)
        await reader.read()

    async with serving(handle) as endpoint, asyncio.timeout(20):
        assert (await endpoint.chat(call := Call(), "q")).text == text
    assert call.requests[0].outcome == "success"


@pytest.mark.anyio
@pytest.mark.parametrize("serving", ["direct"], indirect=True)
async def test_closing_one_endpoint_leaves_anothers_call_alone(serving):
    async def handle(reader, writer):
        await read_message(reader)
        await Endpoint("http://localhost/v1", "other").aclose()
        writer.write(SIZED)

    async with serving(handle) as endpoint:
        assert (await endpoint.chat(Call(), "q")).text == "forty-two"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": u}) for u in (False, True)])
@pytest.mark.parametrize(
    ("status", "certified", "refusal"),
    [
        (200, "model.invalid", None),
        (200, "127.0.0.1", "certificate"),
        (407, "model.invalid", "the proxy answered 407"),
    ],
)
async def test_https_goes_through_a_proxys_tunnel(
    monkeypatch, tmp_path, status, certified, refusal
):
    authority, context, heads = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert(certified).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    async def proxy(reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            heads.append((await read_message(reader))[0])
            writer.write(b"HTTP/1.1 %d -\r\n\r\n" % status)
            await writer.start_tls(context)
            heads.append((await read_message(reader))[0])
            writer.write(SIZED)

    async with await asyncio.start_server(proxy, "127.0.0.1") as server:
        use_proxy(monkeypatch, f"http://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with Endpoint("https://model.invalid/v1", "m", api_key="sk-secret") as endpoint:
            if refusal:
                with pytest.raises(ConnectionRefusedError, match=refusal):
                    await endpoint.chat(Call(), "q")
                return
            assert (await endpoint.chat(Call(), "q")).text == "forty-two"
    to_proxy, to_model = heads
    assert to_proxy.startswith(b"CONNECT model.invalid:443 HTTP/1.1\r\n")
    assert (b"bWU6cHc=" in to_proxy, b"sk-secret" in to_proxy) == (True, False)
    assert (b"bWU6cHc=" in to_model, b"sk-secret" in to_model) == (False, True)
