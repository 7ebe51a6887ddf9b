"""Runoff as a guest in its user's process."""

import ast
import csv
import gc
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import runoff
from runoff_traces.base import process
from tests.harness.model_stub import ModelStub, Reply
from tests.harness.runs import task_file

CHILDREN = """
import asyncio, multiprocessing, time, runoff

def spin():
    while True:
        time.sleep(0.01)

def terminate_children():
    forking = multiprocessing.get_context("fork")
    for wait_s in (0, 0, 0, 0.1):
        child = forking.Process(target=spin, daemon=True)
        child.start()
        time.sleep(wait_s)
        child.terminate()
        child.join(20)
        print(child.exitcode, flush=True)
        child.kill()
    with forking.Pool(1) as pool:
        try:
            pool.apply_async(spin).get(timeout=0.05)
        except multiprocessing.TimeoutError:
            print("timed out", flush=True)

class Eval:
    def generate(task, call):
        call.no_model()
        return "4"

    def verify(task, output, call):
        call.no_model()
        terminate_children()
        return 1

asyncio.run(runoff.run(Eval, [{"id": "q", "input": "2+2"}], n=1, output_dir="run"))
with runoff.record("wrapped"), runoff.task("q"), runoff.generation(0) as call:
    call.no_model()
    terminate_children()
"""


def test_a_child_that_is_terminated_dies(python, tmp_path):
    done = python("-c", CHILDREN, timeout=100)

    assert done.out.splitlines() == ["-15", "-15", "-15", "-15", "timed out"] * 2
    assert runoff.account(tmp_path / "run").complete
    assert runoff.account(tmp_path / "wrapped").complete


ROOT = Path(__file__).parents[2]
PACKAGES = ("runoff", "judging", "harness", "replay", "accounting", "exporters", "traces")
EFFECT = re.compile(
    r"""signal\.(signal|alarm|setitimer|pthread_sigmask|set_wakeup_fd) | atexit\.\w+
    | gc\.(set_\w+|disable|enable|freeze|unfreeze) | resource\.setrlimit | random\.seed
    | sys\.(set\w+|addaudithook|std\w+\.reconfigure)
    | sys\.(path|meta_path|argv|modules)\.(insert|append|remove|pop|update|setdefault)
    | os\.(chdir|umask|dup2|putenv|nice|_exit|register_at_fork|environ\.(setdefault|update|pop))
    | warnings\.(filterwarnings|simplefilter|catch_warnings) | logging\.(disable|basicConfig)
    | contextlib\.(redirect_\w+|chdir) | structlog\.configure\w* | polars\.Config\.set\w+
    | opentelemetry\.\w+\.set_\w+_provider | numpy\.(seterr|random\.seed)""",
    re.X,
)
NOTEBOOK_VIEW = "__init__.py", "runoff_traces.base.documents.Result.notebook_view"  # Our own.
# These have their effects only in a child process that is wholly ours.
OWN_PROCESSES = {"algebra.py", "sitecustomize.py", "workers.py"}


def effects_in(source):
    """What a module uses, or assigns to, that belongs to the whole process."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {a.asname or a.name: package + a.name for a in node.names}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            first, rest = re.fullmatch(r"(\w*)(.*)", ast.unparse(node), re.S).groups()
            if first in imported:
                name = imported[first] + rest
                is_assigned = rest and not isinstance(node.ctx, ast.Load)
                if is_assigned or EFFECT.fullmatch(name):
                    yield name


def test_every_effect_on_the_process_is_in_one_module():
    found = {
        (path.name, effect)
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        if path.name not in OWN_PROCESSES
        for effect in effects_in(path.read_text())
    }
    assert ("process.py", "signal.signal") in found
    assert {place for place in found if place[0] != "process.py"} - {NOTEBOOK_VIEW} == set()


@pytest.mark.parametrize(
    "source",
    [
        "from gc import freeze as keep; keep()",
        "import os; os.environ['A'] = '1'",
        "import sys; sys.path.insert(0, '.')",
        "import httpx2; httpx2.Client.send = None",
    ],
)
def test_an_effect_is_found_however_it_is_written(source):
    assert list(effects_in(source))


def settings():
    return gc.get_threshold(), gc.get_freeze_count(), csv.field_size_limit(), list(sys.path)


@pytest.mark.anyio
async def test_a_run_leaves_the_processs_settings_alone(tmp_path):
    before, handler, during = settings(), signal.getsignal(signal.SIGTERM), []

    async def generate(task, call):
        during.append(settings())
        return "4"

    await runoff.run(generate, task_file(tmp_path), n=1, output_dir=tmp_path / "run")

    assert during[0] == during[-1] == settings() == before
    assert signal.getsignal(signal.SIGTERM) is handler


@pytest.mark.integration
def test_importing_runoff_changes_no_setting(python):
    script = """
import csv, gc, sys
def settings():
    return gc.get_threshold(), gc.isenabled(), csv.field_size_limit(), list(sys.path)
before = settings()
import runoff
for name in runoff.__all__:
    getattr(runoff, name)
import runoff_traces.readers.table.delimited
assert settings() == before
"""
    done = python("-c", script)
    assert done.code == 0, done.err


def test_overlapping_blocks_undo_a_change_when_the_last_ends(tmp_path):
    class Library:
        def send(self):
            return "plain"

    def wrap(original):
        return lambda self: f"watched {original(self)}"

    first = SimpleNamespace(
        path=process.importable(tmp_path), patch=process.patched(Library, "send", wrap)
    )
    first.path.__enter__(), first.patch.__enter__()
    with process.importable(tmp_path), process.patched(Library, "send", wrap):
        first.path.__exit__(None, None, None), first.patch.__exit__(None, None, None)
        assert (Library().send(), sys.path.count(str(tmp_path))) == ("watched plain", 1)
    assert (Library().send(), sys.path.count(str(tmp_path))) == ("plain", 0)


@pytest.mark.parametrize(
    "backend", ["asyncio", pytest.param("trio", marks=pytest.mark.integration)]
)
def test_a_second_ctrl_c_does_not_spoil_the_closing(python, tmp_path, backend):
    (tmp_path / "eval.py").write_text("""
import anyio, signal
async def generate(task, call):
    try:
        signal.raise_signal(signal.SIGINT)
        await anyio.sleep_forever()
    finally:
        signal.raise_signal(signal.SIGINT)
""")
    arguments = ["eval.py", "--tasks", task_file(tmp_path), "-n", 1, "--backend", backend]
    done = python("-m", "runoff", "run", *arguments, "--output-dir", "run")

    assert (done.code, "Traceback" in done.err) == (130, False), done.err
    assert "To go on" in done.err
    assert '"ended": "interrupted"' in (tmp_path / "run/run.json").read_text()


@pytest.mark.integration
@pytest.mark.parametrize(("limit", "code"), [("-Sn", 0), ("-n", 2)], ids=["soft", "hard"])
def test_more_calls_than_open_files_work_or_are_refused(tmp_path, limit, code):
    with ModelStub(lambda body: Reply(delay_s=2)) as stub:
        command = (
            f"ulimit {limit} 256; {sys.executable} -m runoff run --base-url {stub.base_url} "
            f"--model m --tasks {task_file(tmp_path)} -n 384 --concurrency 384 --retries 0"
        )
        done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    assert "failed" not in done.stderr
    assert ("open" in done.stderr) == bool(code)
