"""Runoff inside applications that trace with the real Logfire, OpenInference and Langfuse."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import runoff
from tests.environments import environment_with
from tests.exporters.receivers import http_receiver
from tests.harness.model_stub import ModelStub
from tests.tracing.backend import ancestors, shown
from tests.tracing.program import LIBRARIES, WAYS

pytestmark = pytest.mark.integration

PACKAGES = ["openai", "logfire", "langfuse", "openinference-instrumentation-openai"]
RECORDED = [way for way in WAYS if way != "alone"]
APART = [way for way in RECORDED if "joined" not in way]


def run_program(library, share, folder):
    python, variables = environment_with("tracing", PACKAGES)
    with ModelStub() as model, http_receiver() as backend:
        program = Path(__file__).with_name("program.py")
        command = [python, program, library, model.base_url, backend.url, str(share)]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(model.requests) == 2 * len(WAYS)
    return SimpleNamespace(folder=folder, spans=shown(backend), backend=backend)


@pytest.fixture(scope="module", params=LIBRARIES)
def traced(request, tmp_path_factory):
    return run_program(request.param, 1, tmp_path_factory.mktemp("traced"))


def with_prompt(spans, way):
    return [span for span in spans if f"PROMPT of {way}." in str(span.tags)]


def assert_whole(folder):
    ledger = runoff.account(folder)
    assert (ledger.complete, ledger.totals.call_count, ledger.totals.input_tokens) == (True, 2, 20)
    assert "PROMPT" not in (folder / "spans.jsonl").read_text()


@pytest.mark.parametrize("way", RECORDED)
def test_the_run_folder_holds_each_request_once_and_no_prompt(traced, way):
    assert_whole(traced.folder / way)


@pytest.mark.parametrize("way", APART)
def test_the_programs_trace_is_what_it_is_without_runoff(traced, way):
    def tree(way):
        (root,) = [span for span in traced.spans if span.name == f"app {way}"]
        below = [s for s in traced.spans if s.trace_id == root.trace_id and s is not root]
        return [(s.name, s.parent_id == root.span_id, sorted(s.tags)) for s in below]

    assert len(tree("alone")) == 2
    assert tree(way) == tree("alone")


@pytest.mark.parametrize("way", ["joined", "joined-copied"])
def test_a_joined_trace_is_one_tree(traced, way):
    found = [ancestors(span, traced.spans) for span in with_prompt(traced.spans, way)]
    assert found == [[f"generate {index}", f"task {way}", f"app {way}"] for index in range(2)]


def test_one_backend_counts_each_request_once_and_keeps_its_prompt(traced):
    counted = [span for span in traced.spans if span.input_tokens]
    assert [span.input_tokens for span in counted] == [10] * 2 * len(WAYS)
    assert [len(with_prompt(counted, way)) for way in WAYS] == [2] * len(WAYS)
    assert len({span.span_id for span in traced.spans}) == len(traced.spans)
    assert "task copied" in [span.name for span in traced.spans]


def test_the_backends_file_and_the_folders_account_each_request_once(traced):
    collected = traced.backend.save(traced.folder / "collected.jsonl")
    for sources in ([collected], [collected, *(traced.folder / way for way in RECORDED)]):
        totals = runoff.account(sources).totals
        assert (totals.call_count, totals.input_tokens) == (2 * len(WAYS), 20 * len(WAYS))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_sampler_that_drops_everything_still_does_and_the_run_lacks_nothing(library, tmp_path):
    dropped = run_program(library, 0, tmp_path)

    copies = {"task copied", "task joined-copied", "generate 0", "generate 1"}
    assert {span.name for span in dropped.spans} == copies
    assert "PROMPT" not in str(dropped.backend.requests)
    assert [span.input_tokens for span in dropped.spans if span.input_tokens] == [10] * 4
    for way in RECORDED:
        assert_whole(tmp_path / way)
