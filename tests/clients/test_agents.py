"""A real pydantic-ai agent under each kind of tracing, against a server that keeps its own bill."""

import subprocess
from pathlib import Path

import pytest

import runoff
from tests.clients.test_libraries import OFFLINE
from tests.environments import environment_with

pytestmark = pytest.mark.integration

LIBRARIES = ["pydantic-ai-slim[openai]", "anthropic", "logfire"]
LIBRARIES += ["openinference-instrumentation-pydantic-ai"]
AGENT = Path(__file__).with_name("traced_agent.py")


@pytest.fixture
def run(provider, tmp_path):
    python, variables = environment_with("agents", LIBRARIES)
    urls = {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
    variables |= OFFLINE | urls | {"HOME": str(tmp_path)}

    def finished(*arguments):
        command = [python if argument == "python" else argument for argument in arguments]
        subprocess.run(command, cwd=tmp_path, env=variables, check=True, timeout=200)

    return finished


def assert_has_the_steps(ledger, bill):
    steps = {row["by"]: row for row in ledger.by_value.iter_rows(named=True)}
    assert (steps["search"]["call_count"], steps["gpt-4o"]["call_count"]) == (4, bill.requests)
    assert steps["search"]["summed_ms"] >= 4 * 300
    assert (steps["gpt-4o"]["estimated_cost_usd"], ledger.complete) == (bill.usd, True)


@pytest.mark.parametrize("way", ["genai", "openinference", "logfire"])
def test_its_spans_give_each_tools_time_and_the_bill(run, provider, tmp_path, prices, way):
    run("python", AGENT, way, "spans.jsonl")
    ledger = runoff.account(tmp_path / "spans.jsonl", prices=prices, by="step")
    assert_has_the_steps(ledger, provider.bill)


def test_logfires_own_spans_give_a_complete_ledger(run, provider, tmp_path, prices):
    run("python", AGENT, "logfire's clients", "spans.jsonl")
    ledger = runoff.account(tmp_path / "spans.jsonl", prices=prices)
    assert (ledger.totals.call_count, ledger.totals.estimated_cost_usd) == (5, provider.bill.usd)
