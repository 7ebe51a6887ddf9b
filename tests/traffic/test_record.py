"""`runoff record`: the program runs as it would alone, and what it spent is never lost."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import runoff
from tests.serving.servers import eventually
from tests.traffic.checks import assert_is_the_bill, assert_replays_as_the_log
from tests.traffic.server import TASKS

# httpx2 alone starts in a fraction of the time that a provider's client takes.
CLIENT = """
import os, sys, httpx2
client = httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"], timeout=60)
def ask(text, model="small", **settings):
    body = {"model": model, "messages": [{"role": "user", "content": text}], **settings}
    reply = client.post("/chat/completions", json=body)
    if reply.status_code == 429:
        return ask(text, model, **settings)
    return reply.text if "stream" in settings else reply.json()["choices"][0]["message"]["content"]
"""
QUESTIONS = [question for question, _ in TASKS.values()]
JUDGED = f"""
for question in {QUESTIONS} * 3:
    reply = ask(f"Solve this. {{question}} Be brief.")
    ask(f"Is {{reply}} a good reply to {{question}}", "judge")
"""


def program(text):
    Path("my_eval.py").write_text(CLIENT + text)
    return sys.executable, "my_eval.py"


def recorded(text, tasks="tasks.csv", **options):
    return runoff.record_program(
        program(text), tasks, output_dir="run", prices="prices.json", **options
    )


def codes(result):
    return [finding.code for finding in result.findings]


def test_an_eval_is_recorded_labelled_and_ready_to_decide(record, server, cli):
    server.turn_away_every = 7
    done = record("--tasks", "tasks.csv", "--meta", "prompt=v3", "--", *program(JUDGED))

    assert (done.returncode, done.stdout) == (0, "")
    assert "41 requests: 6 tasks x 3 candidates, each with one verification, with 5" in done.stderr
    assert_is_the_bill("run", server.log, server.turned_away)
    assert_replays_as_the_log("run", server.log, judged=True)
    assert runoff.load("run").origin.manifests[0].meta == {"prompt": "v3"}
    assert "best guess" in cli("decide", "run").out
    assert "Solve this. What is 31 plus 4?" in cli("show", "run", "q1").out


def test_prompts_and_replies_are_only_in_private_files(server):
    recorded(JUDGED)

    holders = [path for path in Path("run").iterdir() if "answer is" in path.read_text()]
    holders += [path for path in Path("run").iterdir() if "What is" in path.read_text()]
    assert {path.name for path in holders} == {"requests.jsonl", "outputs.jsonl"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}
    for path in set(holders):
        path.unlink()
    assert_replays_as_the_log("run", server.log, judged=True)


def test_without_outputs_it_is_graded_and_then_keeps_no_text(server, cli):
    recorded(JUDGED, outputs=False)

    assert not [path for path in Path("run").iterdir() if "What is" in path.read_text()]
    assert_replays_as_the_log("run", server.log, judged=True)
    assert "kept no prompts" in cli("grade", "run").err


def test_without_tasks_it_has_answers_and_can_be_labelled_later(server, cli):
    result = recorded(JUDGED, tasks=None)

    assert (result.grading.extract, result.grading.labels) == ("number", 0)
    recording = runoff.load("run")
    answers = sorted(answer for entry in server.log for answer in entry.answers)
    assert sorted(map(int, recording.candidates["answer"])) == answers
    assert (recording.labels, recording.scores["score"].count()) == (None, 18)
    assert cli("decide", "run", "--json").json["guarantee"]["labelled_tasks"] == 0

    assert cli("grade", "run", "--tasks", "tasks.csv").code == 0
    assert_replays_as_the_log("run", server.log, judged=True)
    assert cli("grade", "run", "--json").json["labels"] == 18  # It remembers the task file.


def test_tasks_that_fit_no_request_lose_nothing(server):
    Path("other.csv").write_text("id,input,reference\na,What is the time?,4\n")
    result = recorded(JUDGED, tasks="other.csv")

    assert "not_graded" in codes(result)
    assert runoff.load("run").candidates["answer"].count() == 18
    assert_is_the_bill("run", server.log)


def test_streams_and_choices_are_candidates(server):
    recorded(f"for q in {QUESTIONS}: ask(q, n=2, stream=True); ask(q, n=2)")

    assert_is_the_bill("run", server.log)
    assert_replays_as_the_log("run", server.log, judged=False)


def test_forked_and_new_processes_are_recorded(server):
    Path("child.py").write_text(f"{CLIENT}\nfor q in {QUESTIONS}: ask(q)")
    recorded(f"""
import subprocess
for q in {QUESTIONS}: ask(q)
if not os.fork():
    client = httpx2.Client(base_url=client.base_url)
    for q in {QUESTIONS}: ask(q)
    os._exit(0)
subprocess.run([sys.executable, "child.py"], check=True)
os.wait()
""")

    assert len(server.log) == 18
    assert_is_the_bill("run", server.log)
    assert_replays_as_the_log("run", server.log, judged=False)


def test_the_programs_streams_code_path_and_sitecustomize_are_its_own(record):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("OWNER = 'the program'")
    command = program("""
import random, sitecustomize
random.seed(0)
ask("What is 1 plus 1?")
print(input(), sitecustomize.OWNER, sys.argv, sys.path, random.random())
print("to stderr", file=sys.stderr)
sys.exit(7)
""")
    command = (*command, "--help", "--")
    variables = os.environ | {"PYTHONPATH": "site"}
    alone = subprocess.run(command, env=variables, input="hi", capture_output=True, text=True)

    done = record("--", *command, typed="hi", PYTHONPATH="site")

    assert "hi the program" in alone.stdout
    assert (done.returncode, done.stdout) == (7, alone.stdout)
    assert done.stderr.startswith("to stderr Runoff recorded")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_ends_runoff_as_it_does(start, server, number):
    process = start("--", *program(f'for q in {QUESTIONS}: ask(q)\nask("Hang!")'))
    assert server.hanging.wait(60)

    process.send_signal(number)

    assert process.wait(60) == -number
    ledger = runoff.account("run")
    assert (ledger.totals.call_count, ledger.totals.unknown_usage_calls) == (7, 1)
    assert "run_not_finished" in codes(ledger)
    assert runoff.load("run").candidates["answer"].count() == 6


def test_a_kill_of_everything_loses_no_finished_call(start, server, cli):
    process = start("--", *program(f'{JUDGED}\nask("Hang!", max_tokens=5)'))
    assert server.hanging.wait(60)

    os.killpg(process.pid, signal.SIGKILL)
    process.wait()

    ledger = runoff.account("run")
    assert ledger.totals.known_cost_usd == sum(entry.usd for entry in server.log)
    assert (ledger.totals.call_count, ledger.totals.unknown_usage_calls) == (37, 1)
    assert not ledger.complete
    assert "runoff grade run" in cli("replay", "run").err
    assert cli("grade", "run", "--tasks", "tasks.csv").code == 0
    recording = runoff.load("run")
    assert recording.labels.height == recording.scores["score"].count() == 18


def test_a_worker_that_is_killed_in_a_call_leaves_it_unknown(server):
    recorded("""
import signal, time
ask("What is 20 plus 3?")
if not (worker := os.fork()):
    signal.alarm(3)
    ask("Hang!")
os.wait()
""")

    ledger = runoff.account("run")
    assert (ledger.totals.call_count, ledger.totals.unknown_usage_calls) == (2, 1)
    assert not ledger.complete


def test_a_request_that_cannot_be_recorded_is_not_sent(server):
    result = recorded("""
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
sys.stderr = open(os.devnull, "w")
for _ in range(50): ask("What is 20 plus 3?")
""")

    assert result.exit_code == 1
    assert runoff.account("run").totals.call_count == len(server.log) < 10


def test_a_python_without_runoff_is_named_at_once(start):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    process = start("--", "bare/bin/python", "-c", "input()")

    assert "bare/bin/python lacks this release of Runoff" in eventually(process.stderr.readline)
    process.communicate("\n")
    assert process.returncode == 0
    assert not Path("run").exists()


def test_a_program_that_calls_no_model_leaves_no_run(server):
    result = recorded("sys.exit(3)")

    assert (result.exit_code, result.folder, codes(result)) == (3, None, ["no_requests"])
    assert not Path("run").exists()


def test_the_programs_own_blocks_come_first(server):
    recorded("""
import runoff
with runoff.record("own"), runoff.task("q"), runoff.generation(0):
    ask("What is 20 plus 3?")
ask("What is 20 plus 3?")
ask("What is 20 plus 3?")
""")

    assert [runoff.account(name).totals.call_count for name in ("own", "run")] == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tasks", "missing.csv"], "missing.csv"),
        (["--tasks", "tasks.csv", "--grade", "kindly"], "--grade is kindly"),
        (["--output-dir", "taken"], "already holds"),
        (["--otlp", "ftp://x"], "needs a URL"),
    ],
)
def test_bad_options_are_refused_before_anything_is_spent(cli, server, arguments, cause):
    Path("taken").mkdir()
    Path("taken/run.json").write_text("{}")

    refused = cli("record", *arguments, "--", *program(JUDGED))

    assert (refused.code, server.log) == (2, [])
    assert cause in refused.err


def test_a_command_that_does_not_exist_is_named(cli):
    refused = cli("record", "--output-dir", "run", "--", "no-such-program")

    assert refused.code == 2
    assert "no-such-program: cannot be run" in refused.err
    assert not Path("run/run.json").exists()
