import json
from pathlib import Path

import pytest

import runoff
from tests.harness.runs import closing, column, manifest, shared_text, task_file

EVAL = """
async def generate(task, call):
    print("chatter")
    call.usage(input_tokens=100, output_tokens=20, model="gpt-4o-mini")
    return f"It is {call.candidate}"

def extract(output):
    return output.split()[-1]

def grade(answer, reference):
    return answer == reference
"""


@pytest.fixture
def run(cli, tmp_path):
    task_file(tmp_path, 3, reference="1")

    def run(*options, source=EVAL):
        Path("eval.py").write_text(source)
        return cli("run", "eval.py", "--tasks", "tasks.jsonl", "--output-dir", "run", *options)

    return run


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_run_prints_one_object_and_keeps_its_plan(run, prices, backend):
    done = run("-n", 2, "--backend", backend, "--meta", "prompt=v3", "--prices", prices, "--json")

    assert (done.code, done.json["finished_tasks"], done.json["labels"]) == (0, 3, 6)
    assert (manifest("run")["meta"], manifest("run")["plan"]["n"]) == ({"prompt": "v3"}, 2)
    assert (closing("run")["spans"], closing("run")["attempts"]) == (9, 6)
    assert Path("run/outputs.jsonl").stat().st_mode & 0o777 == 0o600


def test_without_a_price_file_the_catalogues_prices_are_frozen(run, cli):
    run("-n", 1)

    frozen = json.loads(Path("run/prices.json").read_text())
    assert frozen["models"]["gpt-4o-mini"]["matched_model"].endswith("gpt-4o-mini")
    assert cli("account", "run", "--json").json["totals"]["estimated_cost_usd"] == "0.000081"


def test_a_run_with_no_outputs_replays_but_cannot_be_resumed(run):
    run("-n", 2, "--no-outputs")

    assert not Path("run/outputs.jsonl").exists()
    assert column("run", "candidates", "answer") == ["0", "1"] * 3
    assert "--no-outputs" in run("-n", 2, "--resume").err
    assert len(manifest("run")["segments"]) == 1


def test_a_small_run_in_which_every_call_fails_does_not_exit_with_zero(run):
    done = run("-n", 1, source="def generate(task, call):\n    return cleint.chat()")

    assert done.code == 2
    assert "NameError at eval.py line 2: name 'cleint' is not defined" in done.out


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def generate(task, call)\n    pass", "eval.py line 1: expected ':'"),
        ("\nimport nowhere_to_be_found", "eval.py line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", "eval.py line 1: SystemExit"),
        ("def make(task, call): ...", "must define generate(task, call)"),
        ("def generate(task): ...", "must define generate(task, call)"),
        (EVAL + "def verify(output): ...", "must define verify(task, output, call)"),
        (EVAL + "GENERATE_LIMITS = 500", "must be a runoff.Limits"),
    ],
)
def test_a_faulty_eval_file_is_refused_with_its_place(run, source, cause):
    done = run("-n", 1, source=source)

    assert (done.code, cause in done.err, Path("run").exists()) == (2, True, False)


@pytest.mark.parametrize(
    "options",
    [
        *("", "-n 0", "-n 1000000000", "-n 1 --concurrency 0", "-n 1 --retries -1"),
        *("-n 1 --timeout nan", "-n 1 --timeout 0", "-n 1 --rate-limit -1"),
        *("-n 1 --max-cost nan", "-n 1 --max-cost 0", "-n 1 --max-cost lots"),
        *("-n 1 --shard 4/3", "-n 1 --shard 1", "-n 1 --shard 0/0", "-n 1 --time-at 0,1"),
        *("-n 1 --time-at 8 --concurrency 4", "-n 1 --prices absent.json", "-n 1 --meta x"),
        *("--policy absent.json", "-n 1 --model m", "-n 1 --output run/spans.jsonl"),
        *("-n 1 --otlp ftp://127.0.0.1", "-n 1 --output-dir tasks.jsonl"),
    ],
)
def test_a_bad_option_is_refused_before_any_call(run, options):
    done = run(*options.split())

    assert (done.code, "chatter" in done.err, Path("run").exists()) == (2, False, False)


def test_files_of_the_users_own_in_the_folder_are_not_taken_over(run):
    Path("run").mkdir()
    Path("run/labels.jsonl").write_text("mine")

    assert "already holds labels.jsonl" in run("-n", 1).err
    assert Path("run/labels.jsonl").read_text() == "mine"


def test_recording_from_memory_imports_no_analysis_library(python):
    script = """
import sys, anyio, runoff
async def generate(task, call):
    call.no_model()
async def main():
    await runoff.run(generate, [{"id": 1, "input": "x"}], n=2, output_dir="a")
anyio.run(main)
with runoff.record("b"), runoff.task(1), runoff.generation(0) as call:
    call.no_model()
print(sorted({"polars", "scipy", "altair"} & set(sys.modules)))
"""
    assert python("-c", script).out == "[]\n"


def test_a_reference_that_is_not_text_does_not_make_every_answer_wrong(run, cli, tmp_path):
    task_file(tmp_path, 3, reference=1)
    done = run("-n", 2, "--json")
    assert "runoff.graders.exact" in done.err
    assert (done.json["labels"], "No label for 3 answers" in done.json["caveats"][0]) == (3, True)

    Path("eval.py").write_text(EVAL.replace("== reference", "== str(reference)"))
    graded = cli("grade", "run", "eval.py", "--tasks", "tasks.jsonl", "--json").json
    assert (graded["labels"], graded["correct"], graded["caveats"]) == (6, 3, [])


@pytest.mark.parametrize(("typo", "meant"), [("verfiy", "verify"), ("grader", "grade")])
def test_a_misspelled_function_is_refused_unless_it_is_used(run, typo, meant):
    source = EVAL.replace("def grade(", f"def {typo}(")
    done = run("-n", 1, source=source)
    assert (done.code, f"Name it {meant}," in done.err, Path("run").exists()) == (2, True, False)
    used = run("-n", 1, "--json", source=f"{source}\nHELPERS = [{typo}]")
    assert "there is no grade" in used.json["caveats"][0]


def test_a_wrong_call_to_the_api_shows_its_message(run):
    done = run("-n", 1, "--json", source=EVAL.replace("input_tokens", "prompt_tokens"))
    assert "unexpected keyword argument 'prompt_tokens'" in done.json["caveats"][0]


def test_an_output_that_looks_like_a_folder_is_refused(cli, run):
    done = cli("run", "eval.py", "--tasks", "tasks.jsonl", "-n", 1, "--output", "out1")
    assert (done.code, "use --output-dir out1" in done.err) == (2, True)


@pytest.mark.parametrize("timeout", ["0.02", "0.02s", "20ms"])
def test_a_timeout_may_have_a_unit(run, timeout):
    source = "import anyio\nasync def generate(task, call):\n    await anyio.sleep_forever()"
    done = run("-n", 1, "--timeout", timeout, source=source)
    assert "no reply within 0.02 s" in done.err
    assert "--timeout soon: must be a duration" in run("-n", 1, "--timeout", "soon").err


@pytest.mark.parametrize("replies", [1, 2])
def test_a_reply_with_audio_has_no_exact_cost(run, prices, replies):
    source = f"""
async def generate(task, call):
    for _ in range({replies}):
        audio = dict(audio_tokens=5)
        used = dict(prompt_tokens=9, completion_tokens=9, prompt_tokens_details=audio)
        call.usage(dict(usage=used, model="m"))
"""
    run("-n", 1, "--prices", prices, source=source)
    totals = runoff.account("run").totals
    assert (totals.known_cost_usd > 0, totals.estimated_cost_usd) == (True, None)
    assert totals.upper_bound_usd is None
    assert "runoff.cost_usd" not in shared_text("run")
    options = ("--prices", prices, "--max-cost", 1, "--output-dir", "limited")
    assert "--max-cost cannot be kept" in run("-n", 1, *options, source=source).err
