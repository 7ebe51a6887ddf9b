"""The examples, against llama.cpp and SmolLM2."""

import sys

import pytest

import runoff
from examples.arithmetic.record import HERE, record
from examples.model_server.running import Counters

pytestmark = pytest.mark.integration


def first_tasks(folder, count):
    path = folder / "tasks.csv"
    path.write_text("\n".join((HERE / "tasks.csv").read_text().splitlines()[: count + 1]))
    return path


def test_the_main_job_on_a_real_model_matches_the_servers_counters(model_server, cli, tmp_path):
    counted = record(model_server, tmp_path / "run", first_tasks(tmp_path, 20))
    ledger = cli("account", "run", "--json").json
    unverified = ledger["totals"]["cut_off_replies"]
    assert (ledger["complete"], ledger["totals"]["call_count"]) == (True, 20 * 4 * 2 - unverified)
    assert Counters.of_ledger(ledger["totals"]) == counted

    for score in ("logprob", "score"):
        rows = cli("replay", "run", "--policy", "proxy", "--score", score, "--json").json["rows"]
        assert {(row["split"], row["n"]) for row in rows} == {
            (split, n) for split in ("calibration", "test") for n in (1, 2, 4)
        }
    assert 0 < runoff.load(tmp_path / "run").labels["correct"].mean() < 1


def test_a_streamed_run_without_code_matches_the_servers_counters(model_server, cli, tmp_path):
    before = model_server.counters()
    done = cli(
        *("run", "--base-url", model_server.base_url, "--model", model_server.model, "--stream"),
        *("--tasks", first_tasks(tmp_path, 2), "-n", 4, "--concurrency", 4, "--output-dir", "run"),
        *("--system", "Be brief.", "--max-tokens", 48, "--logprob"),
        *("--verifier", HERE / "verifier.txt", "--verifier-score", "yes"),
    )
    assert done.code == 0, done.err
    totals = cli("account", "run", "--json").json["totals"]
    assert Counters.of_ledger(totals) == model_server.counters() - before
    verdicts = runoff.load(tmp_path / "run").scores.filter(name="verifier")["score"]
    assert verdicts.count() == 2 * 4 - totals["cut_off_replies"]


def test_a_wrapped_script_matches_the_servers_counters(model_server, cli, python):
    before = model_server.counters()
    done = python(HERE.parent / "wrapped_openai.py", model_server.base_url, "run")
    assert done.code == 0, done.err
    totals = cli("account", "run", "--json").json["totals"]
    assert (totals["call_count"], totals["unknown_usage_calls"]) == (12, 0)
    assert Counters.of_ledger(totals) == model_server.counters() - before


def test_an_unchanged_script_matches_the_servers_counters(model_server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    tasks, before = first_tasks(tmp_path, 3), model_server.counters()

    command = [sys.executable, HERE.parent / "plain_eval.py", tasks]
    recorded = runoff.record_program(command, tasks, output_dir=tmp_path / "run")

    assert recorded.exit_code == 0
    found = "24 requests: 3 tasks x 4 candidates, each with one verification."
    assert found in [finding.message for finding in recorded.findings]
    totals = runoff.account(recorded.folder).to_dict()["totals"]
    assert Counters.of_ledger(totals) == model_server.counters() - before


def test_doctor_finds_what_llama_cpp_reports(model_server):
    checks = runoff.doctor(model_server.base_url, model_server.model).checks
    reported = ("usage", "cached_tokens", "stream_usage", "logprobs")
    assert all(checks[name].ok for name in reported)
    assert not checks["several_choices"].ok  # It reports the tokens of one choice.
