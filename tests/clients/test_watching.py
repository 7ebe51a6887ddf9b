"""What the ledger makes of requests that are seen on the wire."""

import asyncio
import datetime
import json
import pickle
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal

import aiohttp
import anyio
import httpx
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace

import runoff
from runoff_harness.usage.request import Request
from runoff_harness.usage.wire import bodies
from runoff_harness.usage.wire.targets import target_of
from runoff_traces.usage.counts import Usage
from tests.harness.runs import attempts, column, spans

MESSAGES = [{"role": "user", "content": "PRIVATE"}]
tracer = trace.get_tracer("library")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="module")
def http():
    with httpx2.Client() as client:
        yield client


@pytest.fixture
def ask(provider, http):
    def post(path="/v1/chat/completions", **settings):
        body = {"model": "gpt-4o", "messages": MESSAGES, "max_tokens": 64} | settings
        return http.post(provider.url + path, json=body).json()

    return post


@pytest.fixture
def generating(folder, prices):
    @contextmanager
    def blocks(prices=prices):
        with runoff.record(folder, prices=prices), runoff.task("q1"), runoff.generation(0) as call:
            yield call

    return blocks


def assert_is_the_bill(folder, bill):
    ledger = runoff.account(folder)
    totals = ledger.totals
    assert (totals.call_count, totals.rejected_calls) == (bill.requests, bill.rejected)
    assert (totals.estimated_cost_usd, ledger.complete) == (bill.usd, True)


def sdk(name, url):
    """One call through a real client, with its default retries and without its waits."""
    if name == "openai":
        from openai import OpenAI

        client = OpenAI(base_url=f"{url}/v1", api_key="none")
        return lambda: client.chat.completions.create(
            model="gpt-4o", messages=MESSAGES, max_tokens=64
        )
    from anthropic import Anthropic

    client = Anthropic(base_url=url, api_key="none")
    return lambda: client.messages.create(model="claude", messages=MESSAGES, max_tokens=64)


@pytest.mark.parametrize("name", ["openai", "anthropic"])
@pytest.mark.parametrize("reports", [False, True])
def test_a_clients_hidden_retries_are_each_in_the_ledger(
    provider, folder, prices, monkeypatch, name, reports
):
    provider.reset(faults=["lose", "ok", "ok"])
    create = sdk(name, provider.url)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with runoff.record(folder, prices=prices), runoff.task("q1"):
        for index in range(4):
            with runoff.generation(index) as call:
                reply = create()
                if reports:
                    call.usage(reply)

    ledger, bill = runoff.account(folder), provider.bill
    totals = ledger.totals
    assert (totals.call_count, totals.unknown_usage_calls, ledger.complete) == (6, 2, False)
    assert totals.known_cost_usd < bill.usd <= totals.upper_bound_usd
    calls = runoff.load(folder).calls.sort("start_ms")
    assert calls["outcome"].to_list() == ["failed", "success", "success"] * 2
    assert calls["end_ms"][0] <= calls["start_ms"][1]


@pytest.mark.parametrize("status", [401, 403, 404, 429, 529])
def test_a_request_that_was_turned_away_is_free(provider, ask, generating, folder, status):
    provider.reset(faults=[status, "ok"])
    with generating():
        ask(), ask()

    assert_is_the_bill(folder, provider.bill)


@pytest.mark.parametrize("status", [400, 408, 500, 503])
def test_any_other_error_may_have_been_billed(provider, ask, generating, folder, status):
    provider.reset(faults=[status, "ok"])
    with generating():
        ask(), ask()

    totals = runoff.account(folder).totals
    assert (totals.rejected_calls, totals.unknown_usage_calls) == (0, 1)


def test_a_refused_connection_is_free(generating, folder, http):
    with socket.socket() as unheard, suppress(httpx2.ConnectError), generating():
        unheard.bind(("127.0.0.1", 0))
        http.post(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1/chat/completions", json={})

    totals = runoff.account(folder).totals
    assert (totals.call_count, totals.rejected_calls, totals.unknown_usage_calls) == (1, 1, 0)


def test_a_rejection_that_only_an_exception_shows_is_free(generating, folder):
    class Throttled(Exception):
        status_code = 429

    with suppress(Throttled), generating():
        raise Throttled

    assert runoff.account(folder).totals.rejected_calls == 1


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
@pytest.mark.anyio
async def test_a_stream_is_read_as_it_passes(provider, generating, folder, library, path):
    body = {"model": "gpt-4o", "stream": True}
    with generating():
        with (
            library.Client(verify=False) as client,
            client.stream("POST", provider.url + path, json=body) as got,
        ):
            lines = list(got.iter_lines())
        async with (
            library.AsyncClient(verify=False) as client,
            client.stream("POST", provider.url + path, json=body) as got,
        ):
            assert len([line async for line in got.aiter_lines()]) == len(lines)

    assert_is_the_bill(folder, provider.bill)


def test_a_compressed_stream_is_given_to_its_caller_piece_by_piece(generating, folder):
    events = [{"choices": [{"delta": {"content": word}}]} for word in "ab"]
    events.append({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}})
    sent = []

    def pieces():
        packer = zlib.compressobj(wbits=31)
        for event in events:
            sent.append(b"data: %b\n\n" % json.dumps(event).encode())
            yield packer.compress(sent[-1]) + packer.flush(zlib.Z_SYNC_FLUSH)
        yield packer.flush()

    headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=headers, content=pieces())
    )
    client = httpx2.Client(transport=transport)
    with generating(), client.stream("POST", "http://127.0.0.1/v1/chat/completions") as response:
        for piece in filter(None, response.iter_bytes()):
            assert piece == sent[-1]

    assert runoff.load(folder).calls.select("input_tokens", "output_tokens").rows() == [(9, 2)]


def test_a_stream_that_is_left_early_is_a_lower_bound(provider, generating, folder, http):
    body = {"model": "claude", "stream": True, "max_tokens": 64}
    with generating(), http.stream("POST", f"{provider.url}/v1/messages", json=body) as response:
        next(response.iter_lines())

    totals = runoff.account(folder).totals
    assert (totals.call_count, totals.unknown_usage_calls) == (1, 1)
    assert 0 < totals.known_cost_usd < provider.bill.usd <= totals.upper_bound_usd


def test_a_request_that_its_blocks_time_limit_cancelled_has_timed_out(generating, folder):
    async def never(request):
        await anyio.sleep_forever()

    async def ask():
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(never))
        with suppress(TimeoutError), generating(), anyio.fail_after(0):
            await client.post("http://127.0.0.1/v1/chat/completions", json={"model": "m"})

    anyio.run(ask)
    assert column(folder, "calls", "outcome") == ["timeout"]


@pytest.mark.anyio
async def test_a_cancelled_request_is_bounded_by_its_body(provider, generating, folder):
    provider.reset(faults=["hang"])
    provider.hanging.clear()

    async def ask():
        with generating():
            async with httpx2.AsyncClient(verify=False) as client:
                body = {"model": "gpt-4o", "max_tokens": 10, "n": 3}
                await client.post(f"{provider.url}/v1/chat/completions", json=body)

    async with anyio.create_task_group() as group:
        group.start_soon(ask)
        await anyio.to_thread.run_sync(provider.hanging.wait, 60)
        group.cancel_scope.cancel()

    calls = runoff.load(folder).calls
    assert calls.select("outcome", "usage_known", "max_output_tokens").rows() == [
        ("cancelled", False, 30)
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_aiohttp_is_watched_and_keeps_its_own_middleware(provider, generating, folder, stream):
    seen = []

    async def theirs(request, send):
        seen.append(request.method)
        return await send(request)

    async def ask():
        async with aiohttp.ClientSession(middlewares=[theirs]) as session:
            url, body = f"{provider.url}/v1/chat/completions", {"model": "m", "stream": stream}
            async with session.request("POST", url, json=body) as response:
                return (
                    [line async for line in response.content] if stream else await response.json()
                )

    with generating():
        assert asyncio.run(ask())

    assert seen == ["POST"]
    assert_is_the_bill(folder, provider.bill)


def test_other_requests_are_not_counted(provider, generating, folder, http):
    with generating() as call:
        call.no_model()
        http.post(f"{provider.url}/search", json={"model": "m"})
        http.post(f"{provider.url}/channels/1/messages", json={"content": "hello"})
        http.post(f"{provider.url}/v1/messages/count_tokens", json={"model": "m"})

    totals = runoff.account(folder).totals
    assert (totals.call_count, totals.estimated_cost_usd) == (1, 0)


@pytest.mark.parametrize(
    ("url", "model", "operation"),
    [
        ("https://x.openai.azure.com/openai/deployments/d1/chat/completions", "d1", "chat"),
        ("https://g/v1beta/models/gemini-3:streamGenerateContent", "gemini-3", "generate_content"),
        (
            "https://b/model/us.anthropic.claude-v1%3A0/converse-stream",
            "us.anthropic.claude-v1:0",
            "chat",
        ),
        ("https://user:secret@h/v1/embeddings", None, "embeddings"),
    ],
)
def test_a_url_names_its_operation_and_perhaps_its_model(url, model, operation):
    target = target_of(url)
    assert (target.model, target.operation) == (model, operation)
    assert "secret" not in target.url


def test_nothing_of_a_body_or_a_url_is_kept(ask, generating, folder):
    with generating():
        reply = ask("/v1/chat/completions?key=PRIVATE")

    assert not [path.name for path in folder.iterdir() if "PRIVATE" in path.read_text()]
    attributes = attempts(folder)[0]["attributes"]
    assert attributes["gen_ai.response.id"] == reply["id"]
    assert attributes["gen_ai.provider.name"] == "openai"
    assert "stop" in str(attributes["gen_ai.response.finish_reasons"])


def test_a_fault_in_watching_leaves_the_call_alone_and_its_usage_unknown(
    ask, generating, folder, monkeypatch
):
    monkeypatch.setattr(Request, "add", lambda *_: 1 / 0)
    with generating():
        assert ask()["choices"][0]["message"]["content"] == "42"

    assert runoff.account(folder).totals.unknown_usage_calls == 1


def test_the_libraries_are_as_they_were_once_the_last_recording_closes(tmp_path, provider, http):
    owners = (
        httpx.Client,
        httpx2.AsyncClient,
        httpx2.Response,
        aiohttp.ClientSession,
        trace.ProxyTracer,
    )
    before = [dict(vars(owner)) for owner in owners]
    with runoff.record(tmp_path / "outer"):
        with runoff.record(tmp_path / "inner"):
            pass
        with runoff.task("q1"), runoff.generation(0):
            response = http.post(f"{provider.url}/v1/chat/completions", json={"model": "m"})

    assert [dict(vars(owner)) for owner in owners] == before
    assert runoff.load(tmp_path / "outer").calls["usage_known"].to_list() == [True]
    assert pickle.loads(pickle.dumps(response)).json() == response.json()


def test_a_program_can_set_its_tracer_provider_after_a_recording(python):
    script = """
import runoff
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

usage = {"gen_ai.usage.input_tokens": 5, "gen_ai.usage.output_tokens": 1}
with runoff.record("run"), runoff.task("q1"), runoff.generation(0):
    with trace.get_tracer("library").start_as_current_span("chat", attributes=usage):
        pass
trace.set_tracer_provider(theirs := TracerProvider())
print(trace.get_tracer_provider() is theirs, "input_tokens" in open("run/spans.jsonl").read())
"""
    assert python("-c", script).out == "True True\n"


class TestOneRequestCountsOnce:
    @pytest.mark.parametrize("report", ["reply", "usage", "counts", "estimate", "new id"])
    def test_when_the_code_reports_it_too(self, provider, ask, generating, folder, report):
        with generating() as call:
            reply = ask()
            given, made = reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]
            if report in ("counts", "estimate"):
                call.usage(input_tokens=given - (report == "estimate"), output_tokens=made)
            else:
                call.usage(
                    {"reply": reply, "usage": reply["usage"], "new id": reply | {"id": "x"}}[report]
                )

        assert_is_the_bill(folder, provider.bill)

    @pytest.mark.parametrize("has_id", [False, True])
    def test_when_two_layers_of_spans_report_it(self, provider, ask, generating, folder, has_id):
        with generating() as call:
            layers = [tracer.start_span("chat"), tracer.start_span("chat")]
            reply = ask()
            for span in layers:
                span.set_attribute("gen_ai.usage.input_tokens", reply["usage"]["prompt_tokens"])
                span.set_attribute(
                    "gen_ai.usage.output_tokens", reply["usage"]["completion_tokens"]
                )
                span.set_attributes({"gen_ai.response.id": reply["id"]} if has_id else {})
                span.end()
            call.usage(reply)

        assert len(spans(folder)) == 4
        assert_is_the_bill(folder, provider.bill)

    @pytest.mark.parametrize("by_span", [False, True])
    def test_beside_a_call_over_another_transport(self, provider, ask, generating, folder, by_span):
        with generating() as call:
            call.usage(ask())
            if by_span:
                usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 0}
                tracer.start_span("chat", attributes=usage).end()
            call.usage(input_tokens=1000, output_tokens=0)

        totals = runoff.account(folder).totals
        assert (totals.call_count, totals.estimated_cost_usd) == (
            2,
            provider.bill.usd + Decimal("0.003"),
        )

    def test_when_its_choices_become_several_candidates(self, provider, ask, folder, prices):
        with runoff.record(folder, prices=prices), runoff.task("q1"):
            reply = ask(n=3)
            for index in range(3):
                with runoff.generation(index) as call:
                    call.usage(reply)

        assert runoff.account(folder).totals.estimated_cost_usd == provider.bill.usd

    def test_when_a_cache_of_the_programs_own_repeats_it(self, provider, ask, folder, prices):
        reply = None
        with runoff.record(folder, prices=prices), runoff.task("q1"):
            for index in range(4):
                with runoff.generation(index) as call:
                    call.usage(reply := reply or ask())

        totals = runoff.account(folder).totals
        assert (totals.cached_calls, totals.estimated_cost_usd) == (3, provider.bill.usd)

    def test_when_a_thread_pool_sends_it(self, provider, ask, generating, folder):
        with generating(), ThreadPoolExecutor(1) as pool:
            pool.submit(ask).result()

        assert_is_the_bill(folder, provider.bill)
        assert column(folder, "calls", "candidate_id") == ["0"]


def test_requests_stay_apart_when_a_server_gives_every_reply_one_id(provider, ask, folder, prices):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    provider.reset(extra_reply={"id": "same", "usage": usage})
    with runoff.record(folder, prices=prices), runoff.task("q1"):
        for index in range(2):
            with runoff.generation(index) as call:
                for _ in range(index + 1):
                    call.usage(ask())
        ask(), ask()

    totals = runoff.account(folder).totals
    assert (totals.call_count, totals.estimated_cost_usd) == (5, Decimal("0.015"))


def test_requests_outside_any_candidate_are_paid_for_too(provider, ask, folder, prices):
    with runoff.record(folder, prices=prices):
        ask()
        with runoff.task("q1"):
            ask()
            with runoff.generation(0):
                ask()

    assert_is_the_bill(folder, provider.bill)
    assert column(folder, "calls", "candidate_id").count("0") == 1
    assert runoff.account(folder).tasks.height == 1


@pytest.mark.parametrize("in_task", [False, True])
def test_blocks_that_open_after_their_replies_came_have_no_times(
    provider, ask, folder, prices, in_task
):
    with runoff.record(folder, prices=prices):
        replies = [] if in_task else [ask(), ask()]
        with runoff.task("q1"):
            for index, reply in enumerate(replies or [ask(), ask()]):
                with runoff.generation(index) as call:
                    call.usage(reply)

    assert_is_the_bill(folder, provider.bill)
    assert column(folder, "candidates", "end_ms") == [None, None]


@pytest.mark.parametrize(
    "path", ["/v1/chat/completions", "/v1/messages", "/v1/models/g:generateContent"]
)
def test_a_reply_that_was_cut_off_is_paid_for_and_has_no_answer(
    provider, ask, generating, folder, path
):
    provider.reset(finish="length")
    with generating() as call:
        ask(path)
        call.answer("7")

    assert_is_the_bill(folder, provider.bill)
    assert runoff.load(folder).candidates.select("answer_key", "finish_reason").rows() == [
        (None, "length")
    ]


def test_a_request_after_the_answer_cannot_cut_it_off(provider, ask, generating, folder):
    with generating() as call:
        ask()
        call.answer("7")
        provider.script.finish = "length"
        call.usage(ask(max_tokens=1))

    assert column(folder, "candidates", "answer") == ["7"]


def test_requests_from_threads_that_see_no_block_are_paid_for_and_explained(
    provider, ask, folder, prices, capfd
):
    with (
        runoff.record(folder, prices=prices),
        runoff.task("q1"),
        runoff.generation(0),
        runoff.generation(1),
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(ask).result()

    assert "copy_context" in capfd.readouterr().err
    assert runoff.account(folder).totals.known_cost_usd == provider.bill.usd


def test_zeros_beside_real_text_are_unknown(provider, ask, generating, folder):
    zeros = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    provider.reset(extra_reply={"usage": zeros})
    with generating() as call:
        call.usage(ask())

    totals = runoff.account(folder).totals
    assert (totals.call_count, totals.unknown_usage_calls) == (1, 1)


@pytest.mark.parametrize(
    "script",
    [
        {"extra_usage": {"cost": 0.0125}},
        {"extra_usage": {"cost": {"total_cost": 0.0125}}},
        {"extra_usage": {"cost_in_usd_ticks": 125_000_000}},
        {
            "extra_usage": {
                "cost": 0.0025,
                "is_byok": True,
                "cost_details": {"upstream_inference_cost": 0.01},
            }
        },
        {"headers": {"X-LiteLLM-Response-Cost": "1.25e-02"}},
    ],
)
def test_a_cost_that_a_gateway_states_is_the_cost(provider, ask, generating, folder, script):
    provider.reset(**script)
    with generating() as call:
        call.usage(ask())

    totals = runoff.account(folder).totals
    assert totals.estimated_cost_usd == totals.reported_cost_usd == Decimal("0.0125")


class TestListPrices:
    @staticmethod
    def listed(reply, seller, flavor="default", **context):
        from genai_prices import calc_price, extract_usage

        read = extract_usage(reply, provider_id=seller, api_flavor=flavor)
        now = datetime.datetime.now(datetime.UTC)
        return calc_price(
            read.usage,
            read.model.id,
            provider_id=seller,
            genai_request_timestamp=now,
            price_context=context,
        ).total_price

    @pytest.mark.parametrize("tier", ["default", "priority", "flex"])
    def test_a_service_tier(self, provider, ask, generating, folder, tier):
        provider.reset(extra_reply={"service_tier": tier})
        with generating(prices=None):
            reply = ask(model="gpt-5")

        expected = self.listed(reply, "openai", "chat", service_tier=tier)
        assert runoff.account(folder).totals.estimated_cost_usd == expected

    @pytest.mark.parametrize(
        ("usage", "context"),
        [
            ({"speed": "fast"}, {"speed": "fast"}),
            ({"server_tool_use": {"web_search_requests": 3}}, {}),
            (
                {
                    "cache_creation_input_tokens": 900,
                    "cache_creation": {
                        "ephemeral_1h_input_tokens": 700,
                        "ephemeral_5m_input_tokens": 200,
                    },
                },
                {},
            ),
        ],
    )
    def test_anthropics_extras(self, provider, ask, generating, folder, usage, context):
        provider.reset(extra_usage=usage)
        with generating(prices=None):
            reply = ask("/v1/messages", model="claude-opus-4-8")

        expected = self.listed(reply, "anthropic", **context)
        assert expected > self.listed(
            reply | {"usage": reply["usage"] | dict.fromkeys(usage)}, "anthropic"
        )
        assert runoff.account(folder).totals.estimated_cost_usd == expected

    def test_an_advisor_is_a_call_to_its_own_model(self, provider, ask, generating, folder):
        advice = {"model": "claude-opus-4-8", "input_tokens": 800, "output_tokens": 90}
        provider.reset(extra_usage={"iterations": [{"type": "advisor_message", **advice}]})
        with generating(prices=None) as call:
            call.usage(reply := ask("/v1/messages", model="claude-sonnet-4-6"))

        parts = reply, {"model": advice["model"], "usage": advice}
        expected = sum(self.listed(part, "anthropic") for part in parts)
        assert runoff.account(folder).totals.estimated_cost_usd == expected

    def test_geminis_images(self, provider, ask, generating, folder):
        images = [{"modality": "IMAGE", "tokenCount": 1290}]
        counts = {"candidatesTokenCount": 1290, "candidatesTokensDetails": images}
        provider.reset(extra_reply={"usageMetadata": {"promptTokenCount": 10, **counts}})
        with generating(prices=None):
            reply = ask("/v1/models/gemini-2.5-flash-image:generateContent", model=None)

        assert runoff.account(folder).totals.estimated_cost_usd == self.listed(reply, "google")

    def test_an_agents_summed_usage_stays_below_the_long_context_rate(
        self, provider, ask, generating, folder
    ):
        provider.reset(input_tokens=110_000)
        with generating(prices=None) as call:
            replies = [
                ask("/v1/models/gemini-2.5-pro:generateContent", model=None) for _ in range(2)
            ]
            call.usage(input_tokens=220_000, output_tokens=provider.bill.output_tokens)

        totals = runoff.account(folder).totals
        expected = sum(self.listed(reply, "google") for reply in replies)
        assert (totals.call_count, totals.estimated_cost_usd) == (2, expected)


@pytest.mark.integration
def test_a_killed_run_shows_every_request_of_an_open_block(provider, python, tmp_path):
    script = f"""
import os, httpx2, runoff
with runoff.record("run"), runoff.task("q1"), runoff.generation(0):
    for _ in range(3):
        httpx2.post("{provider.url}/v1/chat/completions", json={{"model": "m"}}, verify=False)
    os._exit(0)
"""
    python("-c", script)
    assert runoff.account(tmp_path / "run").totals.unknown_usage_calls == 3


@given(
    st.lists(st.integers(32_400, 33_200)),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", " "]),
)
def test_a_stream_reads_the_same_however_it_is_cut_into_pieces(cuts, newline, space):
    chunks = [
        {"choices": [{"delta": {"content": text}}], "usage": None}
        for text in ("a", '"usage": {', "é")
    ]
    chunks.append({"choices": [{"delta": {}, "finish_reason": "length"}]})
    chunks.append({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 3}})
    lines = [
        ": " + "waiting " * 4060,  # So that it is read in more than one batch.
        *(f"data:{space}{json.dumps(chunk, ensure_ascii=False)}" for chunk in chunks),
    ]
    body = (newline * 2).join(lines).encode()
    reader = bodies.BodyReader(request := Request(), "text/event-stream")
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        reader.feed(body[start:stop])
    reader.end()

    assert (request.usage, request.reply.finish_reason) == (Usage(9, 3), "length")


@given(
    st.lists(st.binary() | st.sampled_from([b"data: {", b'"usage":{', b"[", b"}", b"\n"])),
    st.booleans(),
)
def test_no_body_can_raise_or_be_taken_for_usage(pieces, streams):
    reader = bodies.BodyReader(request := Request(), "text/event-stream" if streams else "")
    for piece in pieces:
        reader.feed(piece)
    reader.end()

    assert not request.usage.known


def test_keep_alives_are_no_sign_of_progress():
    request = Request()
    request.observer = object()
    reader = bodies.BodyReader(request, "text/event-stream")
    reader.feed(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n')
    request.active_ns = 0
    reader.feed(b': waiting\n\nevent: ping\ndata: {"type": "ping"}\n\n')
    assert request.active_ns == 0
    reader.feed(b'data: {"choices": [{"delta": {"content": "b"}}]}\n\n')
    assert request.active_ns > 0
