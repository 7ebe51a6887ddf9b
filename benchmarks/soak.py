"""Many requests through `runoff serve`, with everything going wrong that can.

The upstream refuses, fails and drops requests, clients hang up, the recording rotates, and one of
the two workers is killed half way. Everything listens on this machine only.

    python -m benchmarks.soak [REQUESTS]
"""

import asyncio
import itertools
import json
import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import psutil

import runoff
from benchmarks.load import http_request, read_message, status
from benchmarks.measure import RUNOFF, header, row
from runoff_traces.format import service_folder

CLIENTS = 64
OUTPUT_TOKENS = 5
_HANGS_UP = 0.02  # The share of clients that leave before their answer.
_USAGE = {"prompt_tokens": 10, "completion_tokens": OUTPUT_TOKENS}
_CHOICE = {"message": {"role": "assistant", "content": "42"}, "finish_reason": "stop"}


@dataclass
class Soaked:
    """What the clients, the upstream and the ledger each saw."""

    statuses: Counter[int | str] = field(default_factory=Counter)
    received: Counter[int] = field(default_factory=Counter)  # Upstream, by the client's request.
    billed_tokens: int = 0
    memory_mb: list[float] = field(default_factory=list)  # Of the spared worker, at each tenth.
    parts: int = 0
    calls: int = 0
    unknown_calls: int = 0
    missing_calls: int = 0  # Those that the upstream received and the ledger lacks.
    known_tokens: int = 0


class _Soak:
    def __init__(self, requests: int) -> None:
        self.requests, self.seen = requests, Soaked()
        self.numbers, self.ids = itertools.count(1), itertools.count()
        self.chance = random.Random(0)
        self.workers: list[psutil.Process] = []

    async def upstream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                _, body = await read_message(reader)
                self.seen.received[int(json.loads(body)["messages"][0]["content"])] += 1
                code = self.chance.choices([200, 429, 500, None], [94, 2, 2, 2])[0]
                if code in (200, None):
                    self.seen.billed_tokens += OUTPUT_TOKENS
                if code is None:
                    break
                if self.chance.random() < 0.05:
                    await asyncio.sleep(0.02)
                writer.write(self._reply(code))
        writer.close()

    def _reply(self, code: int) -> bytes:
        reply: object = {"error": {"message": "Not now."}}
        if code == 200:
            reply = {"id": str(next(self.ids)), "model": "m", "choices": [_CHOICE], "usage": _USAGE}
        content = json.dumps(reply)
        head = f"HTTP/1.1 {code} X\r\nretry-after-ms: 5\r\ncontent-length: {len(content)}"
        return f"{head}\r\n\r\n{content}".encode()

    async def client(self, port: int) -> None:
        while True:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                if await self._ask_until_hanging_up(reader, writer):
                    return
            except (asyncio.IncompleteReadError, ConnectionError):
                self.seen.statuses["lost with the worker"] += 1
            finally:
                writer.close()

    async def _ask_until_hanging_up(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        """True once there are no more requests to send."""
        while (number := next(self.numbers)) <= self.requests:
            if number % (self.requests // 10) == 0:
                self.seen.memory_mb.append(self.workers[0].memory_info().rss / 2**20)
            if number == self.requests // 2:
                self.workers[1].kill()
            body = {"messages": [{"role": "user", "content": str(number)}]}
            writer.write(http_request(body, f"traceparent: 00-{number:032x}-{1:016x}-01\r\n"))
            if self.chance.random() < _HANGS_UP:
                await asyncio.sleep(self.chance.random() * 0.03)
                self.seen.statuses["hung up"] += 1
                return False
            head, _ = await read_message(reader)
            self.seen.statuses[status(head)] += 1
        return True

    async def run(self, folder: Path, rotate: str) -> None:
        async with await asyncio.start_server(self.upstream, "127.0.0.1", 0, backlog=1024) as model:
            url = f"http://127.0.0.1:{model.sockets[0].getsockname()[1]}/v1"
            options = f"-n 2 --workers 2 --port 0 --max-tokens {OUTPUT_TOKENS} --rotate {rotate}"
            command = [*RUNOFF, "serve", *options.split(), "--base-url", url, "--model", "m"]
            server = await asyncio.create_subprocess_exec(
                *command, "--record", folder, stderr=asyncio.subprocess.PIPE
            )
            try:
                assert server.stderr
                said = await server.stderr.readline()
                if not (found := re.search(rb":(\d+)/v1", said)):
                    sys.exit(f"The server did not start: {said + await server.stderr.read()!r}")
                draining = asyncio.create_task(server.stderr.read())
                family = psutil.Process(server.pid).children()
                self.workers = [each for each in family if "spawn_main" in str(each.cmdline())]
                await asyncio.gather(*(self.client(int(found[1])) for _ in range(CLIENTS)))
            finally:
                with suppress(ProcessLookupError):
                    server.terminate()
                await server.wait()
            if b"Traceback" in (log := await draining):
                sys.exit(log.decode()[-4000:])


def soaked(requests: int, rotate: str) -> Soaked:
    soak = _Soak(requests)
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(soak.run(Path(name), rotate))
        recording = runoff.load(name)
        calls = recording.calls.join(recording.tasks.select("task_id", "trace_id"), on="task_id")
        seen, parts = soak.seen, service_folder.parts(Path(name))
    recorded = Counter(int(trace, 16) for trace in calls["trace_id"])
    seen.parts, seen.calls = len(parts), calls.height
    seen.unknown_calls = calls.filter(~pl.col("usage_known")).height
    seen.missing_calls = (seen.received - recorded).total()
    seen.known_tokens = int(calls["output_tokens"].sum())
    return seen


def soak(options: object = None, requests: int = 100_000) -> None:
    seen = soaked(requests, f"{requests // 10}ms")
    most_tokens = seen.known_tokens + OUTPUT_TOKENS * seen.unknown_calls
    header("What", "Found")
    row("Requests", ", ".join(f"{count:,} {how}" for how, count in seen.statuses.most_common()))
    row("Parts of the recording", seen.parts)
    row("Requests that the upstream received", f"{seen.received.total():,}")
    row("Calls in the ledger", f"{seen.calls:,}, of which {seen.unknown_calls:,} are unknown")
    row("Received and not in the ledger", f"{seen.missing_calls:,}")
    row("Output tokens billed", f"{seen.billed_tokens:,}")
    row("Output tokens by the ledger", f"{seen.known_tokens:,} to {most_tokens:,}")
    row("A worker's memory at each tenth, in MB", ", ".join(f"{mb:.0f}" for mb in seen.memory_mb))


if __name__ == "__main__":
    soak(requests=int(sys.argv[1]) if sys.argv[1:] else 100_000)
