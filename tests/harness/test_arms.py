"""Runs without code: arms, headers, policies that carry their settings, and unusable replies."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

import runoff
from runoff.render.progress import progress_lines
from runoff_harness.running import runner
from runoff_harness.running.jobs import Sampling
from runoff_harness.spec.eval_file import load_evaluation
from runoff_harness.spec.options import Options
from runoff_harness.spec.tasks import Tasks
from tests.harness.clock import on_mock_clock
from tests.harness.model_stub import ModelStub, Reply, in_turn
from tests.harness.runs import column, evaluation, task_file, tasks
from tests.harness.simulated import Server


@pytest.fixture
def stub():
    with ModelStub(lambda body: Reply(f"So, says {body['model']}, it is 42.")) as stub:
        yield stub


@pytest.fixture
def run(cli, tmp_path, stub):
    task_file(tmp_path, 2, reference=42)

    def run(*options, folder="run", url=stub.base_url):
        where = ("--base-url", url) if url else ()
        return cli("run", *where, "--tasks", "tasks.jsonl", "--output-dir", folder, *options)

    return run


def sent(stub, *names):
    return sorted({tuple(str(r.body.get(name)) for name in names) for r in stub.requests})


def test_each_model_is_an_arm_whose_seeds_count_from_the_start(run, stub):
    done = run("--model", "small", "--model", "org/large", "-n", 2, "--seed", 5, "--json")

    assert (done.json["attempts"], done.json["labels"]) == (8, 8)
    assert sent(stub, "model", "seed") == [(m, s) for m in ("org/large", "small") for s in "56"]
    assert sorted(column("run", "candidates", "arm")) == ["org/large"] * 4 + ["small"] * 4


def test_a_run_of_one_model_can_gain_another(run, stub):
    run("--model", "small", "-n", 2, "--seed", 0)
    stub.requests.clear()
    run("--model", "large", "--model", "small", "-n", 3, "--seed", 0, "--resume")

    assert sent(stub, "model", "seed") == [("large", seed) for seed in "012"] + [("small", "2")]
    assert sorted(column("run", "candidates", "arm")) == ["large"] * 6 + ["small"] * 6
    assert (
        run("--model=large", "--model=small", "-n3", "--seed=0", "--resume", "--json").json[
            "attempts"
        ]
        == 0
    )


ARMS = {
    "quick": {"model": "m", "temperature": 0.2, "n": 3},
    "careful": {"model": "m", "prompt": "careful.txt", "settings": {"top_k": 5}},
}
TOML = """
[quick]
model = "m"
temperature = 0.2
n = 3
[careful]
model = "m"
prompt = "Think. {input}"
settings = {top_k = 5}
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("arms.json", json.dumps(ARMS)),
        ("arms.json", "\ufeff" + json.dumps({"arms": [{"name": n, **a} for n, a in ARMS.items()]})),
        ("arms.toml", TOML.replace("\n", "\r\n")),
    ],
)
def test_an_arms_file_gives_each_arm_its_settings_and_its_n(run, stub, name, text):
    Path("careful.txt").write_text("Think. {input}")
    Path(name).write_text(text)
    run("--arms-file", name, "-n", 1, "--temperature", 1)

    assert sent(stub, "temperature", "top_k") == [("0.2", "None"), ("1.0", "5")]
    assert sum("Think." in str(request.body) for request in stub.requests) == 2
    assert sorted(column("run", "candidates", "arm")) == ["careful"] * 2 + ["quick"] * 6


@pytest.mark.parametrize(
    ("arms", "said"),
    [
        ({}, "must hold from 1"),
        ({"a": {"modle": "m"}}, "arm a: Object contains unknown field"),
        ({"a": {"model": "m", "n": 0}}, "arm a: Expected"),
        ({"a b": "m"}, "cannot name an arm"),
        ([{"model": "m"}, {"model": "m"}], "two arms named m"),
    ],
)
def test_a_malformed_arms_file_is_refused_before_any_call(run, stub, arms, said):
    Path("arms.json").write_text(json.dumps(arms))
    done = run("--arms-file", "arms.json", "-n", 1)

    assert (done.code, said in done.err, stub.requests) == (2, True, [])


def test_a_key_and_headers_go_only_to_the_url_that_they_were_given_for(run, stub, monkeypatch):
    monkeypatch.setenv("MINE", "k-93417aa0")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelStub() as other:
        arms = {"here": "m", "there": {"model": "m", "base_url": other.base_url}}
        Path("arms.json").write_text(json.dumps(arms))
        keys = ("--api-key-env", "MINE", "--header-env", "api-key=MINE", "--header", "x-team=b7c1")
        run("--arms-file", "arms.json", "-n", 1, *keys)

    mine = stub.requests[0].headers
    assert (mine["api-key"], mine["x-team"]) == ("k-93417aa0", "b7c1")
    assert other.requests[0].headers.keys().isdisjoint({"api-key", "x-team", "authorization"})
    assert all("k-93417aa0" not in path.read_text() for path in Path("run").iterdir())


def test_a_decided_policy_runs_with_the_settings_of_its_recording(run, stub, cli, tmp_path):
    def varied(body):
        task = int(body["messages"][-1]["content"].split()[-1])
        return Reply(f"It is {42 if (task + body['seed']) % 5 else 7}.")

    stub.script = varied
    task_file(tmp_path, 40, reference=42)
    Path("prompt.txt").write_text("Solve {input}")
    settings = (
        "--system",
        "Be exact.",
        "--prompt",
        "prompt.txt",
        "--temperature",
        0.7,
        "--seed",
        0,
    )
    run("--model", "m", "-n", 4, *settings)
    cli("decide", "run", "--output", "policy.json")
    recorded = [request.body for request in stub.requests]
    stub.requests.clear()
    Path("prompt.txt").unlink()
    task_file(tmp_path, 2)
    done = run("--policy", "policy.json", folder="live", url=None)

    assert (done.code, bool(stub.requests)) == (0, True)
    assert all(request.body in recorded for request in stub.requests)
    assert set(column("live", "candidates", "answer")) <= {"42", "7"}


def test_a_cascade_without_settings_takes_its_arms_for_models(run, stub):
    run("--policy", "lead_vote:n=2,margin=2,arms=a+b then first:n=1,arms=c", "--extract", "text")

    assert sent(stub, "model") == [("a",), ("b",), ("c",)]


def test_a_dry_run_bounds_the_cost_and_makes_no_call(run, stub, prices):
    Path("verifier.txt").write_text("Is {output} right?")
    asked = ("--model", "m", "-n", 4, "--prices", prices, "--verifier", "verifier.txt")
    bounds = ("--max-tokens", 5, "--verifier-param", "max_tokens=5")
    unbounded = run(*asked, "--dry-run")
    plan = run(*asked, *bounds, "--dry-run", "--json").json
    assert (stub.requests, Path("run").exists()) == ([], False)
    done = run(*asked, *bounds, "--json").json

    assert "16 calls" in unbounded.out
    assert "--max-tokens" in unbounded.out
    assert plan["calls"] == done["attempts"] == 16
    assert 0 < Decimal(done["spent"]["known_usd"]) < Decimal(plan["worst_case_usd"])


def test_the_closing_line_gives_what_was_spent(run, prices):
    assert (
        "Spent $0.00021, on 20 input and 10 output tokens."
        in run("--model", "m", "-n", 1, "--prices", prices).out
    )
    assert "no price for m" in " ".join(run("--model", "m", "-n", 1, folder="b").out.split())


def test_the_progress_display_has_the_spend_the_concurrency_and_the_oldest_call(tmp_path, prices):
    shown, server = [], Server(tokens=lambda task, call: 1000)
    functions, options = load_evaluation(server.generate), Options(prices=prices, concurrency=2)
    arguments = functions, Tasks(tasks(2)), tmp_path / "run", Sampling(n=2), options, shown.append
    on_mock_clock(lambda: runner.run(*arguments), "asyncio")

    assert list(progress_lines(shown[3])) == [
        "Spent $0.0306, of about $0.0612 in all.",
        "Calls in flight: 2, of at most 2.",
        "The oldest is generate 0 of task q1, at 479 ms.",
    ]


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_reply_that_was_cut_off_is_paid_for_and_named_and_has_no_answer(run, stub, reason):
    stub.script = in_turn(Reply("First take 6 times 7", reason), Reply("It is 42."))
    done = run("--model", "m", "-n", 2, "--json").json

    assert sorted(column("run", "candidates", "answer"), key=str) == ["42"] * 3 + [None]
    assert [f["count"] for f in done["findings"] if f["code"] == "cut_off"] == [1]
    assert runoff.account("run").totals.output_tokens == 20


@pytest.mark.parametrize("count", [2, 200])
def test_a_run_whose_replies_are_all_reasoning_stops_early(run, stub, tmp_path, count):
    stub.script = lambda body: Reply("", "length")
    task_file(tmp_path, count, reference=42)
    done = run("--model", "m", "-n", 4, "--max-tokens", 50)

    assert (done.code, "--max-tokens" in done.out + done.err, len(stub.requests) < 60) == (
        2,
        True,
        True,
    )


@pytest.mark.parametrize(
    "aborted",
    [Reply(finish_reason="abort"), Reply(raw=b'{"choices": []}'), Reply(finish_reason="error")],
)
def test_an_aborted_reply_is_retried(run, stub, tmp_path, aborted):
    stub.script = in_turn(aborted, Reply())
    task_file(tmp_path, 1, reference=42)
    run("--model", "m", "-n", 1)

    assert column("run", "calls", "outcome") == ["failed", "success"]


def test_a_reference_that_the_grader_cannot_read_is_refused_before_any_call(run, stub, tmp_path):
    task_file(tmp_path, 2, reference="about four")
    done = run("--model", "m", "-n", 1, "--grade", "numeric")

    assert (done.code, "about four" in done.err, stub.requests) == (2, True, [])


@pytest.mark.anyio
@pytest.mark.parametrize("extract", [None, lambda output: output.removeprefix("```")])
async def test_code_reaches_verify_and_grade_with_its_indentation(tmp_path, extract):
    body, seen = "    total = a + b\n    return total\n", []

    async def verify(task, output, call):
        seen.append(output)
        return 1

    def grade(answer, reference):
        seen.append(answer)
        return True

    functions = evaluation(lambda task, call: body, extract=extract, verify=verify, grade=grade)
    await runoff.run(functions, tasks(reference="tests"), n=1, output_dir=tmp_path)

    assert seen == [body, body]
