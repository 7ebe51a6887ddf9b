"""A loopback chat endpoint that plays back a pool's answers and lengths, and keeps its own bill.

    with playing(Script(pool="gpqa-gpt-oss-20b.csv", slots=256)) as server:
        ...  # Ask server.base_url, and then read server.bill().

A request names its task in its last message, as `[q17]` anywhere or as the whole message. It gets
that task's candidate number `seed`, or without a seed the next one in order of arrival. The server
uses only the standard library and runs in a process of its own, so that it takes little CPU time
from the client that is being timed.
"""

import asyncio
import csv
import json
import math
import re
import subprocess
import sys
import time
import urllib.request
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

INPUT_TOKENS = 100
_TASK = re.compile(r"\[([^\[\]\s]+)\]")
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Script:
    """How the server behaves."""

    pool: str | None = None  # A candidate table. Without one, every reply is "42".
    tokens_a_second: float | None = 9000  # Of each reply. None answers at once.
    slots: int | None = None  # How many replies it writes at a time.
    queues: bool = False  # Whether a request without a slot waits, or is answered with 429.
    requests_a_minute: float | None = None  # Enforced by the second, with 429 and Retry-After.
    input_tokens: int = INPUT_TOKENS
    output_tokens: int = 20  # Of each choice, without a pool.
    reply: str = "The answer is \\boxed{ANSWER}."


@dataclass
class Bill:
    """What the server did. A reply is billed in full, even if the client has gone away."""

    requests: int = 0
    refused: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    most_in_flight: int = 0  # Those that were waiting for a slot included.
    waited_s: float = 0  # For a slot, over all requests.
    ended: list[tuple[float, int]] = field(default_factory=list)  # Each reply's time and tokens.


@dataclass(frozen=True)
class Playing:
    base_url: str

    def bill(self) -> Bill:
        """The bill since the last one. Each task then starts again from its first candidate."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.base_url}/bill") as response:
            return Bill(**json.load(response))


@contextmanager
def playing(script: Script) -> Iterator[Playing]:
    command = [sys.executable, __file__, json.dumps(asdict(script))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Playing(f"http://127.0.0.1:{int(process.stdout.readline())}/v1")
        finally:
            process.kill()


class _Model:
    def __init__(self, script: Script) -> None:
        self.script, self.bill = script, Bill()
        self.pools: dict[tuple[str | None, str], list[tuple[str, int]]] = defaultdict(list)
        if script.pool:
            with Path(script.pool).open(newline="") as file:
                for row in csv.DictReader(file):
                    pool = self.pools[row.get("model"), row["task_id"]]
                    pool.append((row["answer"], int(row["output_tokens"])))
        self.drawn: Counter[tuple[str | None, str]] = Counter()
        self.busy = self.replies = 0
        self.queue: deque[tuple[_Connection, dict[str, Any], float]] = deque()
        self.allowance, self.allowance_at = 0.0, -math.inf

    def receive(self, connection: "_Connection", body: dict[str, Any]) -> None:
        is_full = self.script.slots is not None and self.busy >= self.script.slots
        if is_full and not self.script.queues:
            self.refuse(connection, "")
        elif not self.is_within_rate():
            self.refuse(connection, "Retry-After: 1\r\n")
        else:
            self.queue.append((connection, body, time.monotonic()))
            self.bill.most_in_flight = max(self.bill.most_in_flight, self.busy + len(self.queue))
            if not is_full:
                self.begin_next()

    def refuse(self, connection: "_Connection", headers: str) -> None:
        self.bill.refused += 1
        connection.send({"error": {"message": "Too many requests."}}, 429, headers)

    def is_within_rate(self) -> bool:
        if self.script.requests_a_minute is None:
            return True
        a_second, now = self.script.requests_a_minute / 60, time.monotonic()
        earned = (now - self.allowance_at) * a_second
        self.allowance, self.allowance_at = min(self.allowance + earned, max(a_second, 1)), now
        if self.allowance < 1:
            return False
        self.allowance -= 1
        return True

    def begin_next(self) -> None:
        connection, body, arrived = self.queue.popleft()
        answer, tokens = self.candidate(body)
        self.busy += 1
        self.bill.requests += 1
        self.bill.input_tokens += self.script.input_tokens
        self.bill.output_tokens += tokens * body.get("n", 1)
        self.bill.waited_s += time.monotonic() - arrived
        if self.script.tokens_a_second is None:
            self.finish(connection, body, answer, tokens)
            return
        delay_s = tokens / self.script.tokens_a_second
        loop = asyncio.get_running_loop()
        loop.call_later(delay_s, self.finish, connection, body, answer, tokens)

    def candidate(self, body: dict[str, Any]) -> tuple[str, int]:
        if not self.pools:
            return "42", self.script.output_tokens
        content = body["messages"][-1]["content"]
        if not isinstance(content, str):
            content = "".join(part.get("text", "") for part in content)
        named = _TASK.search(content)
        task = named[1] if named else content.strip()
        name = (body["model"], task) if (body["model"], task) in self.pools else (None, task)
        number = body.get("seed")
        if number is None:
            number = self.drawn[name]
            self.drawn[name] += 1
        pool = self.pools.get(name) or [("", 1)]
        return pool[number % len(pool)]

    def finish(
        self, connection: "_Connection", body: dict[str, Any], answer: str, tokens: int
    ) -> None:
        self.busy -= 1
        self.replies += 1
        self.bill.ended.append((time.monotonic(), tokens))
        text = self.script.reply.replace("ANSWER", answer) if answer else "I cannot tell."
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        choices = [choice | {"index": index} for index in range(body.get("n", 1))]
        connection.send(
            {
                "id": f"chatcmpl-{self.replies}",
                "object": "chat.completion",
                "created": 1,
                "model": body["model"],
                "choices": choices,
                "usage": {
                    "prompt_tokens": self.script.input_tokens,
                    "completion_tokens": tokens * len(choices),
                    "total_tokens": self.script.input_tokens + tokens * len(choices),
                },
            }
        )
        if self.queue:
            self.begin_next()

    def close_bill(self) -> dict[str, Any]:
        bill, self.bill = self.bill, Bill()
        self.drawn.clear()
        return vars(bill)


class _Connection(asyncio.Protocol):
    """Just enough of HTTP/1.1: requests with a Content-Length, one after another."""

    def __init__(self, model: _Model) -> None:
        self.model, self.received = model, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, is_whole, body = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not is_whole or len(body) < (int(length[1]) if length else 0):
            return
        self.received = b""
        if head.startswith(b"POST"):
            self.model.receive(self, json.loads(body))
        elif head.startswith(b"GET /v1/bill"):
            self.send(self.model.close_bill())
        else:
            self.send({"object": "list", "data": []})

    def send(self, document: object, status: int = 200, headers: str = "") -> None:
        if self.transport.is_closing():
            return
        content = json.dumps(document).encode()
        head = (
            f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n{headers}\r\n"
        )
        self.transport.write(head.encode() + content)


async def _serve(script: Script) -> None:
    model, loop = _Model(script), asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(model), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(Script(**json.loads(sys.argv[1]))))
