import os
import subprocess
import sys

import pytest

from tests.traffic.server import Server, write_inputs


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A model at OPENAI_BASE_URL, with its tasks and prices in the working folder."""
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    with Server() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield running


@pytest.fixture
def start(server):
    """Start `runoff record` on the folder `run`, in a process group of its own."""
    started = []

    def start(*arguments, **variables):
        record = [sys.executable, "-m", "runoff", "record", "--output-dir", "run"]
        process = subprocess.Popen(
            [*record, "--prices", "prices.json", *map(str, arguments)],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def record(start):
    def record(*arguments, typed="", **variables):
        process = start(*arguments, **variables)
        out, err = process.communicate(typed, timeout=280)
        return subprocess.CompletedProcess(
            arguments, process.returncode, out, " ".join(err.split())
        )

    return record
