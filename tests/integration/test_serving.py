"""Real clients through `runoff serve`, against llama.cpp, and the server under faults."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import runoff
from benchmarks.soak import OUTPUT_TOKENS, soaked
from examples.model_server.running import Counters
from runoff_traces.format import service_folder
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import serve_command
from tests.traces.tool_runs import lm_eval_program

pytestmark = pytest.mark.integration

SUMS = [(f"What is {a} + {b}? Reply with the number.", a + b) for a, b in [(1, 1), (2, 3), (4, 4)]]


def in_front_of(model_server, *arguments):
    upstream = ["--base-url", model_server.base_url, "--model", model_server.model]
    return serve_command(*upstream, "--extract", "number", "--fallback", *arguments)


@pytest.mark.parametrize("upstream", [[], ["--stream"]], ids=["whole", "streamed"])
def test_the_openai_client_is_told_what_the_model_counted(
    model_server, cli, prices, tmp_path, upstream
):
    before, folder = model_server.counters(), tmp_path / "live"
    request = {"model": "any", "max_tokens": 24, "temperature": 0.8}
    request["messages"] = [{"role": "user", "content": SUMS[1][0]}]
    schema = {"type": "object", "properties": {"sum": {"enum": [4, 5]}}, "required": ["sum"]}
    shaped = {"type": "json_schema", "json_schema": {"name": "sum", "schema": schema}}
    with (
        in_front_of(model_server, "-n", 3, "--record", folder, "--prices", prices, *upstream) as to,
        openai.OpenAI(base_url=to.url, api_key="unused") as client,
    ):
        plain = client.chat.completions.create(**request, logprobs=True)
        structured = client.chat.completions.create(**request, response_format=shaped)
        with client.chat.completions.stream(
            **request | {"stop": ["."], "max_tokens": 200}, stream_options={"include_usage": True}
        ) as events:
            streamed = events.get_final_completion()
        ledger = cli("account", folder, "--json").json

    counted = model_server.counters() - before
    told = sum(reply.usage.completion_tokens for reply in (plain, structured, streamed))
    assert plain.choices[0].logprobs.content
    assert structured.choices[0].message.content.lstrip().startswith("{")
    assert streamed.choices[0].message.content
    assert (ledger["complete"], ledger["totals"]["call_count"]) == (True, 9)
    assert Counters.of_ledger(ledger["totals"]) == counted
    assert told == counted.output_tokens


def test_lm_evaluation_harness_is_recorded_and_then_graded(model_server, cli, prices, tmp_path):
    lm_eval = lm_eval_program()
    rows = [{"id": f"q{i}", "input": q, "reference": str(a)} for i, (q, a) in enumerate(SUMS)]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "sums.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "input",
        "doc_to_target": "reference",
        "generation_kwargs": {"until": ["Question:"], "max_gen_toks": 32, "temperature": 0.8},
        "metric_list": [{"metric": "exact_match"}],
    }
    (tmp_path / "sums.yaml").write_text(json.dumps(task))
    offline = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    before, recording = model_server.counters(), ["--record", tmp_path / "live", "--keep-outputs"]

    with in_front_of(model_server, "-n", 4, "--prices", prices, *recording) as served:
        arguments = (
            "--model local-chat-completions --apply_chat_template --include_path . --tasks sums "
            f"--model_args model=any,base_url={served.url}/chat/completions,num_concurrent=2 "
            "--log_samples --output_path results"
        )
        subprocess.run([lm_eval, *arguments.split()], env=os.environ | offline, check=True)

    ledger = cli("account", "live", "--json").json
    assert (ledger["complete"], ledger["totals"]["call_count"]) == (True, 12)
    assert Counters.of_ledger(ledger["totals"]) == model_server.counters() - before
    [samples] = (tmp_path / "results").rglob("samples_*.jsonl")
    got = [json.loads(line)["resps"][0][0] for line in samples.read_text().splitlines()]
    [outputs] = (tmp_path / "live").rglob("outputs.jsonl")
    drawn = {json.loads(line)["output"] for line in outputs.read_text().splitlines()}
    assert (len(got), set(got) <= drawn) == (3, True)
    graded = cli("grade", "live", "--tasks", "sums.jsonl")
    assert graded.code == 0, graded.err
    assert len(next((tmp_path / "live").rglob("labels.jsonl")).read_text().splitlines()) >= 3


def test_under_faults_and_a_killed_worker_every_request_is_in_the_ledger():
    seen = soaked(2000, "300ms")

    assert seen.statuses.total() == 2000
    assert min(seen.statuses[200] - 1600, seen.statuses["hung up"], seen.parts - 4) > 0
    assert (seen.missing_calls, seen.received.total() > 3500) == (0, True)
    most_tokens = seen.known_tokens + OUTPUT_TOKENS * seen.unknown_calls
    assert seen.known_tokens < seen.billed_tokens <= most_tokens


def test_the_recording_is_read_while_it_is_written_and_rotated(tmp_path, prices):
    folder, ledgers = tmp_path / "live", []
    recording = ["--record", folder, "--rotate", "300ms", "--prices", prices]
    with (
        ModelStub(lambda body: Reply(delay_s=0.02)) as stub,
        serve_command("--base-url", stub.base_url, "--model", "m", "-n", 3, *recording) as served,
        ThreadPoolExecutor(2) as threads,
    ):
        served.chat()
        runoff.account(folder)  # Its imports would take longer than the requests.
        asked = [threads.submit(served.chat) for _ in range(100)]
        while not ledgers or not asked[-1].done():
            ledgers.append(runoff.account(folder))

    assert {future.result().status_code for future in asked} == {200}
    assert len(service_folder.parts(folder)) > 1
    assert [ledger.problems for ledger in ledgers if not ledger.complete] == []
