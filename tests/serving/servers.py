"""Start `runoff serve`: as a command, or more quickly on a thread of this process."""

import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO
from unittest import mock

import httpx2
from prometheus_client.parser import text_string_to_metric_families

import runoff
from runoff_harness.serving import server

QUESTION = [{"role": "user", "content": "What is 6 times 7?"}]


def eventually(condition, within_s=60):
    """The condition's first true value."""
    deadline = time.monotonic() + within_s
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


@dataclass
class Served:
    url: str
    client: httpx2.Client
    process: subprocess.Popen | None = None
    log: IO[str] | None = None

    def chat(self, headers=None, **body):
        body = {"model": "any", "messages": QUESTION} | body
        return self.client.post(f"{self.url}/chat/completions", json=body, headers=headers)

    def get(self, path, headers=None):
        return self.client.get(self.url.removesuffix("/v1") + path, headers=headers)

    def metrics(self):
        """Scrape once. What it returns adds up the samples that have a name and some labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]

        def total(name, **labels):
            wanted = {(key, str(value)) for key, value in labels.items()}
            found = [s.value for s in samples if s.name == name and wanted <= s.labels.items()]
            assert found, name
            return sum(found)

        return total

    def said(self):
        self.log.seek(0)
        return self.log.read()


def _client():
    return httpx2.Client(trust_env=False, timeout=60, verify=False)


@contextmanager
def serving(upstream, **options):
    """`runoff.serve` on a thread. Leaving the block stops it as SIGTERM would."""
    found = {}

    @contextmanager
    def on_stop_signal(stop):
        found["stop"] = stop
        yield

    def listen(host, port, listen=server.listen):
        listener = listen(host, port)
        found["port"] = listener.getsockname()[1]
        return listener

    options = {"base_url": upstream.base_url, "model": "m", "port": 0, "retries": 0} | options
    thread = threading.Thread(target=runoff.serve, kwargs=options, daemon=True)
    with mock.patch.multiple(server, on_stop_signal=on_stop_signal, listen=listen):
        thread.start()
        eventually(lambda: "stop" in found or not thread.is_alive())
    try:
        with _client() as client:
            yield Served(f"http://127.0.0.1:{found['port']}/v1", client)
    finally:
        found["stop"]()
        thread.join(60)
    assert not thread.is_alive()


@contextmanager
def serve_command(*arguments, cwd=None):
    command = [sys.executable, "-m", "runoff", "serve", "--port", "0", *map(str, arguments)]
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(command, cwd=cwd, stdout=log, stderr=log) as process,
        _client() as client,
    ):
        served = Served("", client, process, log)

        def announced():
            assert process.poll() is None, served.said()
            return re.search(r"http://\S+/v1(?=[\n\"])", served.said())

        try:
            served.url = eventually(announced)[0]
            yield served
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
