"""Real client libraries, with their default settings, against a server that keeps its own bill."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import runoff
from tests.clients.programs import CANDIDATES, TASKS
from tests.clients.provider import ANSWER
from tests.environments import environment_with

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
LIBRARIES = [
    "openai",
    "anthropic",
    "google-genai",
    "litellm",
    "langchain-openai",
    "langchain-anthropic",
    "pydantic-ai-slim[openai]",
    "dspy",
]
WAYS = {
    "openai": ["plain", "streamed", "responses"],
    "anthropic": ["plain", "streamed"],
    "google": ["plain", "awaited", "streamed"],
    "litellm": ["plain", "awaited", "streamed"],
    "langchain": ["plain", "streamed"],
    "pydantic_ai": ["awaited", "responses", "reported", "summed"],
    "dspy": ["plain", "awaited"],
}
every_way = pytest.mark.parametrize(
    ("library", "way"), [(library, way) for library, ways in WAYS.items() for way in ways]
)
# Nothing is downloaded or reported, and no real key is at hand.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING": "false",
    "DO_NOT_TRACK": "1",
    "OPENAI_API_KEY": "none",
    "ANTHROPIC_API_KEY": "none",
    "GOOGLE_API_KEY": "none",
}


@pytest.fixture(scope="module")
def environment():
    """An interpreter that has the libraries, and the variables that show it this checkout."""
    python, variables = environment_with("clients", LIBRARIES)
    return python, OFFLINE | variables


@pytest.fixture(scope="module")
def program(environment, running_provider, tmp_path_factory):
    """The running program of a library. Each is started once, as importing it takes seconds."""
    python, variables = environment
    started = {}
    with ExitStack() as stack:

        def get(library):
            if library not in started:
                home = tmp_path_factory.mktemp("home")  # For DSPy's cache on disk.
                command = [
                    python,
                    ROOT / "tests/clients/programs.py",
                    library,
                    running_provider.url,
                ]
                process = subprocess.Popen(
                    command,
                    env=variables | {"HOME": str(home)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                started[library] = stack.enter_context(process)
                stack.callback(process.kill)
            return started[library]

        yield get


@pytest.fixture
def record(program, tmp_path, prices):
    def run(library, way):
        folder, process = tmp_path / "run", program(library)
        print(json.dumps([way, str(folder), str(prices)]), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline()) == "recorded"
        return folder

    return run


def assert_is_the_bill(folder, bill, cached=0):
    ledger = runoff.account(folder)
    totals = ledger.totals
    assert (totals.call_count, totals.rejected_calls) == (bill.requests + cached, bill.rejected)
    assert (totals.input_tokens, totals.output_tokens) == (bill.input_tokens, bill.output_tokens)
    assert (totals.estimated_cost_usd, totals.cached_calls) == (bill.usd, cached)
    assert ledger.complete


@every_way
def test_the_ledger_is_the_bill(record, provider, library, way):
    folder = record(library, way)

    assert_is_the_bill(folder, provider.bill)
    assert provider.bill.requests == TASKS * CANDIDATES * (2 if library == "pydantic_ai" else 1)
    assert runoff.load(folder).candidates["answer"].to_list() == [ANSWER] * TASKS * CANDIDATES


@every_way
def test_requests_that_were_turned_away_are_counted_and_free(record, provider, library, way):
    provider.reset(faults=["ok", "ok", 429, "ok", "ok", "ok", "ok", "ok"])
    folder = record(library, way)

    assert provider.bill.rejected
    assert_is_the_bill(folder, provider.bill)


@every_way
def test_with_lost_replies_every_request_is_there_and_the_bill_is_in_range(
    record, provider, library, way
):
    faults = ["ok", "ok", "lose", "ok", "ok", "ok", "ok", "ok"]
    if way == "streamed":
        faults[4] = "cut"
    provider.reset(faults=faults)
    ledger = runoff.account(record(library, way))

    bill, totals = provider.bill, ledger.totals
    assert (totals.call_count, totals.unknown_usage_calls) == (bill.requests, bill.lost)
    assert totals.known_cost_usd < bill.usd <= totals.upper_bound_usd
    assert (ledger.complete, totals.upper_bound_assumed) == (False, False)


@pytest.mark.parametrize("library", ["litellm", "langchain", "dspy"])
def test_replies_from_a_local_cache_are_free_and_have_no_times(record, provider, library):
    folder = record(library, "cached")

    assert provider.bill.requests == TASKS
    assert_is_the_bill(folder, provider.bill, cached=TASKS * (CANDIDATES - 1))
    untimed = runoff.load(folder).candidates["end_ms"].is_null().to_list()
    assert untimed == [False, True, True] * TASKS


@pytest.mark.parametrize("library", ["litellm", "langchain", "dspy"])
def test_a_cached_copy_of_a_reply_that_was_cut_off_has_no_answer(record, provider, library):
    provider.reset(finish="length")
    candidates = runoff.load(record(library, "cached")).candidates

    assert candidates["answer_key"].to_list() == [None] * TASKS * CANDIDATES


def test_the_real_instrumentations_add_no_calls(provider, python, tmp_path, prices):
    script = f"""
import anthropic, openai, runoff
from opentelemetry import trace
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider

OpenAIInstrumentor().instrument()
asking = dict(model="m", messages=[], max_tokens=9)
with runoff.record("run", prices="{prices}"):
    with runoff.task("without a provider"), runoff.generation(0):
        gpt = openai.OpenAI(base_url="{provider.url}/v1", api_key="none")
        gpt.chat.completions.create(**asking)
        list(gpt.chat.completions.create(stream=True, **asking))
    trace.set_tracer_provider(TracerProvider())
    with runoff.task("with one"), runoff.generation(0) as call:
        claude = anthropic.Anthropic(base_url="{provider.url}", api_key="none")
        call.usage(claude.messages.create(**asking))
"""
    assert python("-c", script).code == 0
    assert (tmp_path / "run/spans.jsonl").read_text().count("runoff.usage.repeated") == 3
    assert_is_the_bill(tmp_path / "run", provider.bill)


def test_blocks_opened_after_a_batch_are_paid_for_once_and_have_no_times(record, provider):
    folder = record("langchain", "batch")

    assert_is_the_bill(folder, provider.bill)
    recording = runoff.load(folder)
    assert recording.calls["candidate_id"].null_count() == 0
    assert recording.candidates["end_ms"].null_count() == TASKS * CANDIDATES
