"""A loopback model that does sums, judges and uses tools, and keeps a log of what it billed."""

import json
import random
import re
import threading
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_RATE, OUTPUT_RATE = Decimal(3), Decimal(15)  # Dollars for a million tokens.
TASKS = {f"q{n}": (f"What is {11 * n + 20} plus {n + 3}?", 12 * n + 23) for n in range(6)}
_SUM = re.compile(r"What is (\d+) plus (\d+)\?")


@dataclass
class Entry:
    """One request that was answered."""

    model: str
    question: str | None
    answers: list[int]  # Empty for a judge, and for a turn that calls a tool.
    input_tokens: int
    output_tokens: int

    @property
    def usd(self):
        return (self.input_tokens * INPUT_RATE + self.output_tokens * OUTPUT_RATE) / 1_000_000


def score_for(answer):
    return answer % 10


def write_inputs(folder):
    rows = [f"{name},{question},{answer}" for name, (question, answer) in TASKS.items()]
    (folder / "tasks.csv").write_text("\n".join(["id,input,reference", *rows, ""]))
    rates = {"input_per_million": str(INPUT_RATE), "output_per_million": str(OUTPUT_RATE)}
    prices = {
        "currency": "USD",
        "price_date": "2027-01-01",
        "price_provenance": "estimated_unit_prices",
    }
    (folder / "prices.json").write_text(json.dumps(prices | {"models": {"*": rates}}))


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, turn_away_every=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log, self.turned_away, self.traces = [], 0, []
        self.turn_away_every, self.lock, self.draws = turn_away_every, threading.Lock(), Counter()
        self.hanging, self.released = threading.Event(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Programs are killed in the middle of requests."""

    def draw(self, question, right):
        self.draws[question] += 1
        chance = random.Random(f"{question}{self.draws[question]}")
        return right if chance.random() < 0.6 else right + chance.choice([1, 2])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_): ...

    def do_POST(self):
        raw, server = self.rfile.read(int(self.headers["content-length"])), self.server
        if self.path.endswith("/traces"):
            server.traces.append((self.headers.get("content-encoding"), raw))
            return self._send(200, b"", "application/x-protobuf")
        if b"Hang!" in raw:
            server.hanging.set()
            server.released.wait(60)
        body = json.loads(raw)
        with server.lock:
            count = len(server.log) + server.turned_away + 1
            if server.turn_away_every and count % server.turn_away_every == 0:
                server.turned_away += 1
                return self._send(429, b'{"error": {"message": "Slow down."}}')
            entry, messages = self._answer(body, raw.decode(), count)
            server.log.append(entry)
        usage = {"prompt_tokens": entry.input_tokens, "completion_tokens": entry.output_tokens}
        usage["total_tokens"] = sum(usage.values())
        head = {"id": f"reply-{count}", "model": body["model"], "created": 1}
        if self.path.endswith("/responses"):
            return self._send(200, json.dumps(_response(head, messages[0], entry)).encode())
        choices = [
            {"index": index, "message": message, "finish_reason": _reason(message)}
            for index, message in enumerate(messages)
        ]
        if body.get("stream"):
            return self._send(200, _events(head, choices, usage), "text/event-stream")
        whole = head | {"object": "chat.completion", "choices": choices, "usage": usage}
        return self._send(200, json.dumps(whole).encode())

    def _answer(self, body, text, count):
        asked, answers = _SUM.findall(text), []
        question = f"What is {asked[-1][0]} plus {asked[-1][1]}?" if asked else None
        tools = [tool.get("function", tool)["name"] for tool in body.get("tools", [])]
        if "judge" in body["model"]:
            score = score_for(int(re.findall(r"The answer is (\d+)", text)[-1]))
            verdict = json.dumps({"reason": "It is so.", "pass": True, "score": score})
            messages = [_tool_call(tools[0], verdict, count) if tools else _said(verdict)]
        elif tools and '"tool"' not in text and "function_call_output" not in text:
            first, second = map(int, asked[-1])
            messages = [_tool_call(tools[0], json.dumps({"b": second, "a": first}), count)]
        else:
            right = sum(map(int, asked[-1])) if asked else 0
            answers = [self.server.draw(question, right) for _ in range(body.get("n") or 1)]
            messages = [_said(f"The answer is {answer}.") for answer in answers]
        return Entry(body["model"], question, answers, len(text) // 4, 5 + count % 7), messages

    def _send(self, status, content, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(content)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(content)


def _said(text):
    return {"role": "assistant", "content": text}


def _tool_call(name, arguments, count):
    function = {"name": name, "arguments": arguments}
    call = {"id": f"call_{count}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _reason(message):
    return "tool_calls" if "tool_calls" in message else "stop"


def _events(head, choices, usage):
    chunks = []
    for choice in choices:
        text, index = choice["message"]["content"], choice["index"]
        deltas = [{"role": "assistant"}, {"content": text[:5]}, {"content": text[5:]}]
        chunks += [{"choices": [{"index": index, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": index, "delta": {}, "finish_reason": "stop"}]})
    chunks.append({"choices": [], "usage": usage})
    head = head | {"object": "chat.completion.chunk"}
    lines = [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"]
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def _response(head, message, entry):
    """The reply as OpenAI's Responses API gives it."""
    if calls := message.get("tool_calls"):
        item = {"type": "function_call", "call_id": calls[0]["id"], **calls[0]["function"]}
    else:
        part = {"type": "output_text", "text": message["content"], "annotations": []}
        item = {"type": "message", "role": "assistant", "content": [part]}
    usage = {
        "input_tokens": entry.input_tokens,
        "output_tokens": entry.output_tokens,
        "total_tokens": entry.input_tokens + entry.output_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    output = [item | {"id": f"item-{head['id']}", "status": "completed"}]
    fields = {"object": "response", "created_at": 1, "status": "completed", "tools": []}
    return head | fields | {"output": output, "usage": usage}
