"""Requests a second through `runoff serve`, beside its_hub's gateway and LiteLLM's proxy.

Each server is one process with its default settings, in front of the same upstream, which answers
at once. Runoff records every call and keeps metrics, and the others do neither.

    python -m benchmarks.serving [ROUNDS]
"""

import asyncio
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import psutil

import runoff
from benchmarks.load import http_request, read_message, status
from benchmarks.measure import RUNOFF, header, peer, row
from benchmarks.playback import Playing, Script, playing

CLIENTS = 32
SECONDS = 3  # In shorter rounds its_hub is slower, which would flatter Runoff.
ROUNDS = 7
MODEL = "gpt-4o-mini"
_KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM's proxy does not start without one.
_ENVIRONMENT = {
    "LITELLM_MASTER_KEY": _KEY,
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "DO_NOT_TRACK": "1",
}
_REQUEST = http_request(
    {"model": MODEL, "messages": [{"role": "user", "content": "What is 6 times 7? Think first."}]},
    f"Authorization: Bearer {_KEY}\r\n",
)


class Server(NamedTuple):
    port: int
    process: psutil.Popen


class Rate(NamedTuple):
    requests_a_second: float
    cpu_ms: float  # Of the server, for one request.

    def __str__(self) -> str:
        return f"{self.requests_a_second:,.0f} a second, {self.cpu_ms:.2f} ms of CPU each"


@contextmanager
def started(command: list[object], health: str, folder: Path) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with (folder / f"{port}.log").open("w+") as log:
        process = psutil.Popen(
            arguments,
            cwd=folder,
            env=os.environ | _ENVIRONMENT,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            while not _answers(f"http://127.0.0.1:{port}{health}"):
                if process.poll() is not None:
                    sys.exit(f"{arguments} exited:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.1)
            yield Server(port, process)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def _answers(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False, verify=False).is_success
    return False


def runoff_serve(upstream: Playing, n: int, folder: Path, choices: int = 1) -> Any:
    options = f"-n {n} --choices {choices} --extract number --record recording-{choices}"
    command = [*RUNOFF, "serve", *options.split(), "--base-url", upstream.base_url]
    return started([*command, "--model", MODEL], "/health", folder)


@contextmanager
def its_hub(upstream: Playing, n: int, folder: Path) -> Iterator[Server]:
    command = peer("its-hub-gateway", "its_hub[iaas]==1.2.0").with_name("its-iaas")
    with started([command, "--log-level", "WARNING"], "/v1/models", folder) as server:
        settings = {"endpoint": upstream.base_url, "api_key": "none", "model": MODEL, "budget": n}
        settings |= {"alg": "self-consistency", "regex_patterns": [r"boxed\{(\d+)\}"]}
        url = f"http://127.0.0.1:{server.port}/configure"
        httpx2.post(url, json=settings, trust_env=False).raise_for_status()
        yield server


def litellm(upstream: Playing, n: int, folder: Path) -> Any:
    command = peer("litellm-proxy", "litellm[proxy]").with_name("litellm")
    target = {"model": f"openai/{MODEL}", "api_base": upstream.base_url, "api_key": "none"}
    models = {"model_list": [{"model_name": MODEL, "litellm_params": target}]}
    (folder / "litellm.yaml").write_text(json.dumps(models))
    return started([command, "--config", "litellm.yaml"], "/health/liveliness", folder)


async def _load(port: int, seconds: float) -> int:
    async def client() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        answered = 0
        while time.perf_counter() < ends_at:
            writer.write(_REQUEST)
            head, body = await read_message(reader)
            if status(head) != 200 or b"42" not in body:
                raise RuntimeError(f"A request failed: {head!r} {body!r}")
            answered += 1
        writer.close()
        return answered

    ends_at = time.perf_counter() + seconds
    return sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))


def rate(server: Server, upstream: Playing, calls: int, seconds: float = SECONDS) -> Rate:
    upstream.bill()
    start, cpu_before = time.perf_counter(), sum(server.process.cpu_times()[:2])
    answered = asyncio.run(_load(server.port, seconds))
    wall_s, cpu_s = time.perf_counter() - start, sum(server.process.cpu_times()[:2]) - cpu_before
    if (asked := upstream.bill().requests) != calls * answered:
        sys.exit(f"{answered} requests made {asked} upstream calls, and not {calls} each.")
    return Rate(answered / wall_s, 1000 * cpu_s / answered)


def serving(options: object = None, rounds: int = ROUNDS) -> None:
    header("Work", "Against", "Theirs", "Runoff", "Requests a second", "CPU time", "Target")
    contests = [
        ("A vote of 8 with `--choices 8`", 8, 8, "its_hub's gateway", its_hub, "2x"),
        ("A vote of 8 as 8 requests", 8, 1, "its_hub's gateway", its_hub, "1x"),
        ("One candidate", 1, 1, "LiteLLM's proxy", litellm, "8x"),
    ]
    for work, n, choices, name, theirs, target in contests:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            upstream = stack.enter_context(playing(Script(tokens_a_second=None)))
            servers = [
                (stack.enter_context(theirs(upstream, n, folder)), n),
                (stack.enter_context(runoff_serve(upstream, n, folder, choices)), n // choices),
            ]
            for server, calls in servers:
                rate(server, upstream, calls, seconds=1)
            rates = [
                [rate(each, upstream, calls) for each, calls in servers] for _ in range(rounds)
            ]
        other, ours = map(_median, zip(*rates, strict=True))
        row(
            work,
            name,
            other,
            ours,
            f"{ours.requests_a_second / other.requests_a_second:.1f}x",
            f"{other.cpu_ms / ours.cpu_ms:.1f}x",
            target,
        )
    print()
    header("Work", "As 8 requests", "With `--choices 8`", "Share of the bill", "Target")
    apart, together = _bill_usd(choices=1), _bill_usd(choices=8)
    work = f"A vote of 8 by {MODEL}, with a prompt of 20,000 tokens and replies of 200"
    row(work, f"${apart}", f"${together}", f"{together / apart:.1%}", "20%")


def _bill_usd(choices: int) -> Decimal:
    """By the ledger, at list prices, from an upstream that has no prompt cache."""
    script = Script(tokens_a_second=None, input_tokens=20_000, output_tokens=200)
    with tempfile.TemporaryDirectory() as name, playing(script) as upstream:
        with runoff_serve(upstream, 8, Path(name), choices) as server:
            body = {"messages": [{"role": "user", "content": "word " * 20_000}]}
            url = f"http://127.0.0.1:{server.port}/v1/chat/completions"
            httpx2.post(url, json=body, trust_env=False).raise_for_status()
            totals = runoff.account(Path(name, f"recording-{choices}")).totals
        bill = upstream.bill()
    if (totals.input_tokens, totals.output_tokens) != (bill.input_tokens, bill.output_tokens):
        sys.exit(f"The ledger has {totals}, and the upstream billed {bill}.")
    return totals.known_cost_usd.normalize()


def _median(rates: tuple[Rate, ...]) -> Rate:
    return Rate(*map(statistics.median, zip(*rates, strict=True)))


if __name__ == "__main__":
    serving(rounds=int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
