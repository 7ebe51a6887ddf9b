"""A real Prometheus scrapes `runoff serve`, and its totals are the ledger's."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

import runoff
from examples.model_server.serve import CACHE
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import eventually, serve_command

pytestmark = pytest.mark.integration

VERSION = "2.34.0"


@pytest.fixture(scope="module")
def program():
    prefix = CACHE / f"prometheus-{VERSION}"
    if not (prefix / "installed").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        create = ["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*create, f"prometheus={VERSION}"], check=True)
        (prefix / "installed").touch()
    return prefix / "bin" / "prometheus"


@contextmanager
def scraping(program, url, folder):
    """Gives a function from a query to its value, which is None until there is one."""
    job = {"job_name": "runoff", "static_configs": [{"targets": [urlsplit(url).netloc]}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def value(query):
        with suppress(httpx2.TransportError, ValueError, LookupError):
            found = client.get(f"http://{address}/api/v1/query", params={"query": query})
            return Decimal(found.json()["data"]["result"][0]["value"][1])

    with (
        subprocess.Popen([program, f"--web.listen-address={address}"], cwd=folder) as process,
        httpx2.Client(trust_env=False) as client,
    ):
        try:
            yield value
        finally:
            process.kill()


@pytest.mark.parametrize("workers", [1, 2])
def test_prometheus_counts_what_the_ledger_does(program, tmp_path, prices, workers):
    def script(body):
        if len(stub.requests) % 17 == 16:
            return Reply(cut="drop")
        return Reply(output_tokens=len(stub.requests), delay_s=0.01)

    def ask(count):
        with ThreadPoolExecutor(8) as threads:
            asked = threads.map(lambda _: served.chat({"connection": "close"}), range(count))
            assert {response.status_code for response in asked} == {200}

    folder = tmp_path / "live"
    options = ["-n", 3, "--workers", workers, "--record", folder, "--prices", prices]
    with (
        ModelStub(script) as stub,
        serve_command("--base-url", stub.base_url, "--model", "m", *options) as served,
        scraping(program, served.url, tmp_path) as value,
    ):
        sent = 0
        while sum(bool(path.stat().st_size) for path in folder.rglob("spans*")) < workers:
            ask(40)
            sent += 40
        if workers > 1:  # What a worker counted outlives it.
            children = psutil.Process(served.process.pid).children()
            next(child for child in children if "spawn_main" in str(child.cmdline())).kill()
            eventually(lambda: "a worker has ended" in served.said())
        ask(10)
        eventually(lambda: value("sum(runoff_requests_total)") == sent + 10)

        ledger = runoff.account(folder).document()["totals"]
        tokens = 'sum(gen_ai_client_token_usage_sum{gen_ai_token_type="%s"})'
        expected = {
            "sum(gen_ai_client_operation_duration_seconds_count)": len(stub.requests),
            tokens % "input": ledger["input_tokens"],
            tokens % "output": ledger["output_tokens"],
            "runoff_cost_usd_total": Decimal(ledger["known_cost_usd"]),
            "runoff_unknown_cost_calls_total": ledger["unknown_usage_calls"],
            "runoff_ready": 1,
        }
        assert {query: value(query) for query in expected} == expected
        assert ledger["call_count"] == len(stub.requests) > 3 * sent
