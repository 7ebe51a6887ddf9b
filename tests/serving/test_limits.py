"""What `runoff serve` refuses, what its requests share, and how it stops."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

import runoff
from runoff_traces.format import service_folder
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import QUESTION, eventually, serve_command, serving

BODY = json.dumps({"messages": QUESTION})
JSON = {"content-type": "application/json"}
HELD = Reply(delay_s=60)  # Until the upstream's `closing` is set.


@pytest.fixture
def upstream():
    with ModelStub() as stub:
        yield stub


@pytest.fixture(scope="module")
def guarded():
    with ModelStub() as stub, serving(stub, n=2) as served:
        yield served, stub


@pytest.mark.parametrize(
    ("headers", "content", "status"),
    [
        (JSON | {"origin": "https://page.example"}, BODY, 403),
        (JSON | {"origin": "null"}, BODY, 403),
        (JSON | {"host": "page.example:8100"}, BODY, 403),
        (JSON | {"host": "127.0.0.1.page.example"}, BODY, 403),
        ({"content-type": "text/plain"}, BODY, 415),
        ({"content-type": "text/plain; application/json"}, BODY, 415),
        ({}, BODY, 415),
        (JSON, "", 400),
        (JSON, "[]", 400),
        (JSON, b'{"messages": "\xff"}', 400),
        (JSON, '{"messages": []}', 400),
        (JSON, '{"messages": ["hello"]}', 400),
        (JSON, BODY[:-1] + ', "n": 2}', 400),
        (JSON, BODY[:-1] + ', "max_tokens": "many"}', 400),
        (JSON, BODY[:-1] + ', "api_base": "http://127.0.0.1:1"}', 400),
        (JSON, BODY[:-1] + ', "models": ["dearer"]}', 400),
        pytest.param(JSON, BODY[:-1] + f', "a": {"[" * 101}{"]" * 101}}}', 400, id="deep"),
        pytest.param(JSON, '{"a":' + "[" * 100_000, 400, id="deeper"),
        pytest.param(JSON, BODY + " " * (16 << 20), 413, id="large"),
        pytest.param(JSON, [b" " * (1 << 20)] * 17, 413, id="large in chunks"),
    ],
)
def test_a_request_that_is_refused_costs_nothing(guarded, headers, content, status):
    served, stub = guarded
    response = served.client.post(
        f"{served.url}/chat/completions", headers=headers, content=content
    )
    assert (response.status_code, stub.requests) == (status, [])
    assert response.json()["error"]["message"]
    assert "access-control-allow-origin" not in response.headers


def test_other_routes_say_what_is_there(guarded):
    served, _ = guarded
    paths = ["/health", "/v1/models", "/v1/chat/completions", "/v1/completions"]
    responses = [served.client.get(served.url.removesuffix("/v1") + path) for path in paths]
    assert [response.status_code for response in responses] == [200, 200, 405, 404]


def test_with_a_client_key_only_its_holders_are_served(upstream, monkeypatch):
    monkeypatch.setenv("CLIENTS", "open-sesame")
    with serving(upstream, n=1, client_key_env="CLIENTS") as served:
        wrong = [
            served.chat({"authorization": given}) for given in ("", "Bearer open", "open-sesame")
        ]
        assert upstream.requests == []
        right = served.chat({"authorization": "Bearer open-sesame", "host": "runoff.internal"})

    assert [response.status_code for response in [*wrong, right]] == [401, 401, 401, 200]
    assert "sesame" not in str(upstream.requests[0].headers)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n 2 --host 0.0.0.0", "--client-key-env"),
        ("-n 2 --client-key-env RUNOFF_NO_SUCH_VARIABLE", "is not set"),
        ("", "either --policy"),
        ("-n 0", "-n must be"),
        ("-n 4 --concurrency 6 --workers 2", "--concurrency is too low"),
        ("-n 2 --explore 0.1 --record live", "needs a baseline"),
        ("-n 2 --keep-outputs", "needs --record"),
        ("-n 2 --record live --rotate 60", "with a unit"),
        ("-n 2 --max-cost 1 --max-tokens 9", "no price for m"),
        ("-n 2 --max-cost 1 --prices list-prices.json", "--max-tokens"),
        ("-n 2 --port PORT", "already in use"),
    ],
)
def test_a_server_that_would_be_unsafe_or_useless_does_not_start(
    cli, upstream, prices, monkeypatch, arguments, message
):
    monkeypatch.setattr("runoff_harness.serving.server.run_worker", lambda *_: pytest.fail("ran"))
    arguments = arguments.replace("PORT", str(upstream.server_port)).split()
    done = cli("serve", "--base-url", upstream.base_url, "--model", "m", "--port", 0, *arguments)
    assert (done.code, message in done.err) == (2, True), done.err


def test_requests_share_the_slots_and_past_the_queue_get_429(upstream):
    upstream.script = lambda body: HELD
    with (
        serving(upstream, n=2, concurrency=4, max_queue=3) as served,
        ThreadPoolExecutor(8) as threads,
    ):
        asked = [threads.submit(served.chat) for _ in range(8)]
        eventually(lambda: sum(a.done() for a in asked) == 3 and len(upstream.requests) >= 4)
        assert len(upstream.requests) == 4
        upstream.closing.set()
        responses = [future.result() for future in asked]

    assert sorted(response.status_code for response in responses) == [200] * 5 + [429] * 3
    assert all("retry-after" in r.headers for r in responses if r.status_code == 429)


def test_requests_share_one_budget_and_one_without_a_bound_spoils_no_other(upstream, prices):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    with (
        serving(upstream, n=2, max_cost="0.004", max_tokens=5, prices=prices) as served,
        ThreadPoolExecutor(4) as threads,
    ):
        assert (served.chat(messages=image).status_code, upstream.requests) == (400, [])
        responses = list(threads.map(lambda _: served.chat(), range(25)))

    assert {response.status_code for response in responses} == {200, 429}
    assert responses[-1].json()["error"]["code"] == "insufficient_quota"
    assert 0.001 < (3 * upstream.bill[0] + 15 * upstream.bill[1]) / 1e6 <= 0.004


def test_a_client_that_goes_away_cancels_its_calls(upstream, tmp_path):
    upstream.script = lambda body: HELD
    with serving(upstream, n=2, concurrency=2, record=tmp_path / "live") as served:
        with socket.create_connection(("127.0.0.1", urlsplit(served.url).port)) as connection:
            connection.sendall(
                "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: "
                f"application/json\r\nContent-Length: {len(BODY)}\r\n\r\n{BODY}".encode()
            )
            eventually(lambda: len(upstream.requests) == 2)
        upstream.script = lambda body: Reply()
        assert served.chat().status_code == 200  # So the first request's slots are free.

    outcomes = runoff.load(tmp_path / "live").calls["outcome"].to_list()
    assert sorted(outcomes) == ["cancelled"] * 2 + ["success"] * 2


def is_listening(served):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(served.url).port)) == 0


@pytest.mark.integration
@pytest.mark.parametrize("workers", [1, 2])
def test_on_sigterm_it_finishes_what_is_in_flight(upstream, tmp_path, prices, workers):
    upstream.script = lambda body: HELD
    arguments = ["--base-url", upstream.base_url, "--model", "m", "-n", 2, "--workers", workers]
    with (
        serve_command(*arguments, "--record", tmp_path / "live", "--prices", prices) as served,
        ThreadPoolExecutor(1) as thread,
    ):
        asked = thread.submit(served.chat)
        eventually(lambda: len(upstream.requests) == 2)
        served.process.send_signal(signal.SIGTERM)
        eventually(lambda: not is_listening(served))
        upstream.closing.set()
        assert (asked.result().status_code, served.process.wait(60)) == (200, 0)

    assert runoff.account(tmp_path / "live").complete
    for part in service_folder.parts(tmp_path / "live"):
        assert '"ended": "finished"' in (part / "run.json").read_text()


@pytest.mark.integration
def test_workers_stop_when_their_parent_is_killed(upstream):
    arguments = ["--base-url", upstream.base_url, "--model", "m", "-n", 1, "--workers", 2]
    with serve_command(*arguments) as served:
        assert served.chat().status_code == 200
        assert len(psutil.Process(served.process.pid).children()) >= 2
        served.process.kill()
        eventually(lambda: not is_listening(served))


def test_while_the_upstream_is_down_one_call_at_a_time_tries_it(upstream, capfd):
    down = Reply(status=503, headers={"retry-after-ms": 1})
    with serving(upstream, n=8, retries=2) as served:
        for _ in range(2):
            upstream.script, before = lambda body: down, len(upstream.requests)
            statuses = [served.chat().status_code for _ in range(6)]
            assert statuses == [502] * 6
            assert len(upstream.requests) - before <= 24 + 5
            upstream.script = lambda body: Reply()
            answered = eventually(lambda: (got := served.chat()).status_code == 200 and got)
            assert answered.headers["x-runoff-draws"] == "8"

    said = capfd.readouterr().err
    assert (said.count("the upstream is down"), said.count("upstream answers again")) == (2, 2)


def test_one_request_that_breaks_the_upstream_turns_no_other_away(upstream):
    broken = Reply(status=500, headers={"retry-after": 60})
    upstream.script = lambda body: broken if body.get("user") else Reply()
    with serving(upstream, n=8) as served:
        assert [served.chat(user="x").status_code, served.chat().status_code] == [502, 200]
