"""Real eval tools with their default settings, against a server that keeps its own bill."""

import sys
from pathlib import Path

import pytest

import runoff
from tests.environments import environment_with
from tests.traffic.checks import assert_is_the_bill, assert_replays_as_the_log

pytestmark = pytest.mark.integration

PROGRAMS = Path(__file__).with_name("programs.py")
SUITE = f"""
import runpy, pytest
programs = runpy.run_path({str(PROGRAMS)!r})

@pytest.mark.parametrize("sample", range(4))
@pytest.mark.parametrize("question", programs["questions"]())
def test_sum(question, sample):
    programs["sample_and_judge"](question)
    assert sample
"""


@pytest.fixture(scope="module")
def pydantic():
    return environment_with("evals", ["pydantic-evals", "pydantic-ai-slim[openai]"])


@pytest.mark.parametrize(
    "way", [["threads"], ["streams"], ["choices"], ["processes", "fork"], ["processes", "spawn"]]
)
def test_an_openai_script(record, server, way):
    server.turn_away_every = 9
    done = record("--tasks", "tasks.csv", "--", sys.executable, PROGRAMS, *way)

    assert done.returncode == 0, done.stderr
    assert_is_the_bill("run", server.log, server.turned_away)
    assert_replays_as_the_log("run", server.log, judged=way != ["choices"])


def test_a_pytest_suite_under_xdist(record, server):
    Path("test_sums.py").write_text(SUITE)
    done = record("--tasks", "tasks.csv", "--", sys.executable, "-m", "pytest", "-n", "2")

    assert done.returncode == 1
    assert "6 failed, 18 passed" in done.stdout
    assert len(runoff.load("run").origin.manifests[0].segments) == 2
    assert_is_the_bill("run", server.log)
    assert_replays_as_the_log("run", server.log, judged=True)


def test_inspect_with_epochs(record, server, tmp_path):
    command = sys.executable, PROGRAMS, "inspect"
    done = record("--tasks", "tasks.csv", "--", *command, XDG_DATA_HOME=str(tmp_path / "data"))

    assert "6 tasks x 4 candidates" in done.stderr
    assert_is_the_bill("run", server.log)
    assert_replays_as_the_log("run", server.log, judged=False)


def test_pydantic_evals_with_repeats_and_a_judge(record, server, pydantic, cli):
    python, variables = pydantic
    done = record("--tasks", "tasks.csv", "--", python, PROGRAMS, "evals", **variables)

    assert done.returncode == 0, done.stderr
    assert_is_the_bill("run", server.log)
    assert_replays_as_the_log("run", server.log, judged=False)
    assert "--verifier-model" in done.stderr  # By default, its judge is not shown the question.
    assert cli("grade", "run", "--verifier-model", "openai:judge").code == 0
    assert_replays_as_the_log("run", server.log, judged=True)


def test_a_pydantic_ai_agent_with_tools(record, server, pydantic, cli):
    python, variables = pydantic
    done = record("--tasks", "tasks.csv", "--", python, PROGRAMS, "agent", **variables)

    assert "48 requests: 6 tasks x 4 candidates of 2 turns." in done.stderr
    assert_is_the_bill("run", server.log)
    assert_replays_as_the_log("run", server.log, judged=False)
    steps = runoff.account("run", by="step").to_dict()["by_value"]
    assert any("add" in str(step) for step in steps)
    shown = cli("show", "run", "q1").out
    assert ("assistant calls add(" in shown, "add returned: " in shown) == (True, True)
