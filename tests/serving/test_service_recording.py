"""`runoff.record(service=True)`: rotation, restarts, forks, a full disk, and reading meanwhile."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anyio
import httpx2
import pytest

import runoff
from runoff_traces.format import service_folder


def handle(task_id, model="gpt-4o"):
    with runoff.task(task_id, input="PRIVATE"), runoff.generation(0) as call:
        call.usage(input_tokens=1000, output_tokens=100, model=model)
        call.answer("PRIVATE")


def totals(folder):
    return runoff.account(folder).document()["totals"]


@pytest.mark.anyio
async def test_requests_in_flight_outlast_a_rotation_and_the_recordings_end(tmp_path, prices):
    folder, begun, go_on, answers = tmp_path / "live", [], anyio.Event(), []

    async def generate(task, call):
        begun.append(task.id)
        await go_on.wait()
        call.usage(input_tokens=10, output_tokens=5, model="m")
        return task.input

    async def request(text):
        answers.append((await runoff.answer(runoff.Policy("vote", 2), generate, text)).output)

    async with anyio.create_task_group() as group:
        with runoff.record(folder, service=True, rotate="20ms", prices=prices):
            group.start_soon(request, "before")
            while len(service_folder.parts(folder)) < 2:
                await anyio.sleep(0.005)
            group.start_soon(request, "after")
            while len(begun) < 4:
                await anyio.sleep(0.005)
        go_on.set()

    ledger = runoff.account(folder)
    assert sorted(answers) == ["after", "before"]
    assert (ledger.complete, totals(folder)["output_tokens"]) == (True, 20)
    manifests = [(part / "run.json").read_text() for part in service_folder.parts(folder)]
    assert all('"ended": "finished"' in manifest for manifest in manifests)


def test_an_open_recording_has_list_prices_and_no_content(tmp_path):
    with runoff.record(tmp_path, service=True):
        handle("a")
        assert Decimal(totals(tmp_path)["known_cost_usd"]) == Decimal("0.0035")
        assert runoff.account(tmp_path).complete
    assert not [p for p in tmp_path.rglob("*.json*") if "PRIVATE" in p.read_text()]


def test_a_restart_and_a_repeated_id_add_to_the_recording(tmp_path, prices):
    for _ in range(2):
        with runoff.record(tmp_path / "live", service=True, prices=prices):
            handle("same")
            handle("same")

    assert runoff.load(tmp_path / "live").tasks.height == 4
    assert runoff.account(tmp_path / "live").complete


def test_threads_lose_nothing_while_files_rotate(tmp_path, prices):
    folder, count = tmp_path / "live", 0
    with (
        runoff.record(folder, service=True, rotate=0.002, prices=prices),
        ThreadPoolExecutor(4) as threads,
    ):
        while len(service_folder.parts(folder)) < 5:
            list(threads.map(handle, range(count, count + 20)))
            count += 20

    assert (runoff.account(folder).complete, totals(folder)["call_count"]) == (True, count)


FULL_DISK = """
import os, resource, runoff

def requests(*names):
    for name in names:
        with runoff.task(name), runoff.generation(0) as call:
            call.usage(input_tokens=10, output_tokens=5, model="m")

def room(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

with runoff.record("live", service=True, prices="list-prices.json"):
    requests("a", "b")
    room(SIZE)
    if FORKS and os.fork():
        os.wait()
        raise SystemExit
    requests("c", "d", "e")
    room(resource.RLIM_INFINITY)
    requests("f")
"""


@pytest.mark.parametrize(
    ("size", "forks"),
    [
        (450, False),
        pytest.param(0, False, marks=pytest.mark.integration),
        pytest.param(0, True, marks=pytest.mark.integration),
    ],
)
def test_a_full_disk_fails_no_request_and_leaves_a_counted_gap(
    python, tmp_path, prices, size, forks
):
    done = python("-c", f"SIZE, FORKS = {size}, {forks}\n{FULL_DISK}")
    assert done.code == 0, done.err
    assert "the recording has a gap" in done.err

    ledger, found = runoff.account(tmp_path / "live"), totals(tmp_path / "live")
    [lost] = [finding.count for finding in ledger.findings if finding.code == "lost_calls"]
    assert (ledger.complete, found["upper_bound_usd"]) == (False, None)
    assert found["call_count"] + lost == 6
    # A new process tries again for a part within a second, and loses its calls until then.
    assert lost in ((3, 4) if forks else (3,))


@pytest.mark.integration
def test_forked_workers_record_beside_their_parent(python, tmp_path, prices):
    script = """
import multiprocessing, runoff
def request(name):
    def generate(task, call):
        call.usage(input_tokens=10, output_tokens=5, model="m")
        return name
    assert runoff.answer_sync(runoff.Policy("first", 1), generate, "q").output == name

with runoff.record("live", service=True, prices="list-prices.json"):
    request("parent")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(request, "abcd")
    request("parent")
"""
    done = python("-c", script)
    assert (done.code, done.err) == (0, "")
    assert runoff.account(tmp_path / "live").complete
    assert totals(tmp_path / "live")["output_tokens"] == 30


def test_a_service_and_an_ordinary_run_never_share_a_folder(tmp_path, prices):
    with runoff.record(tmp_path / "run", prices=prices):
        handle("a")
    with runoff.record(tmp_path / "live", service=True, prices=prices):
        handle("a")

    with pytest.raises(runoff.InputError, match="holds an ordinary run"):
        runoff.record(tmp_path / "run", service=True).__enter__()
    with pytest.raises(runoff.InputError, match="holds a service"):
        runoff.record(tmp_path / "live").__enter__()


WSGI = """
import contextlib, json, os, time, runoff

held = contextlib.ExitStack()
held.enter_context(runoff.record("live", service=True, prices="list-prices.json"))

def generate(task, call):
    time.sleep(0.02)
    call.usage(input_tokens=10, output_tokens=5, model="m")
    return "42"

def app(environ, start_response):
    answer = runoff.answer_sync(runoff.Policy("vote", 2), generate, "q")
    start_response("200 OK", [])
    return [json.dumps([answer.output, os.getpid()]).encode()]
"""


@pytest.mark.integration
def test_gunicorn_preloads_forks_and_restarts(tmp_path, prices):
    (tmp_path / "wsgi.py").write_text(WSGI)
    answers = []
    for started in (1, 2):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
            command = f"-m gunicorn --preload -w 2 -b fd://{fd} wsgi:app".split()
            with (
                subprocess.Popen(
                    [sys.executable, *command],
                    cwd=tmp_path,
                    pass_fds=[fd],
                    env=os.environ | {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)},
                ) as gunicorn,
                httpx2.Client(base_url=url, trust_env=False, timeout=60) as client,
                ThreadPoolExecutor(4) as threads,
            ):
                try:
                    while len({pid for _, pid in answers}) < 2 * started:
                        answers += [json.loads(r.text) for r in threads.map(client.get, "////")]
                finally:
                    gunicorn.terminate()

    assert {output for output, _ in answers} == {"42"}
    assert runoff.account(tmp_path / "live").complete
    assert totals(tmp_path / "live")["call_count"] == 2 * len(answers)
