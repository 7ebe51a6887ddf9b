"""What `runoff record` adds to a call, and how the time to find tasks grows."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import runoff
from benchmarks.measure import RUNOFF, header, measure, peer, row
from runoff_traces.base.process import collecting_seldom
from runoff_traces.format.exchanges import Exchange, Message
from runoff_traces.tables.mapping import KnownTask
from runoff_traces.traffic.finding import find_tasks

WORKLOAD = Path(__file__).parent / "workloads/plain_openai.py"
PEER = ("openai", "openinference-instrumentation-openai", "opentelemetry-exporter-otlp-json-file")
CALLS, SAMPLES, SIZES = 1_000, 8, (20_000, 200_000)
WORDS = [f"word{number}" for number in range(2_000)]


def traffic(options: Namespace) -> None:
    _added_to_a_call(options.repeat)
    print()
    header("Finding tasks", *(f"{size:,} requests" for size in SIZES), "Growth", "Target")
    for name, has_tasks in (("With a task file", True), ("Without", False)):
        small, large = (_finding_s(size, has_tasks=has_tasks) for size in SIZES)
        row(name, f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}x", "within 12x")


def _added_to_a_call(repeat: int) -> None:
    from benchmarks.workloads.record_watching import SERVER

    python = peer("openinference", *PEER)
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            rounds = [_added_s(python, [WORKLOAD, url, CALLS]) for _ in range(repeat)]
        finally:
            server.kill()
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    header("CPU time added to an `openai` call", "OpenInference", "Share", "Target")
    row(f"{ours * 1e6:,.0f} µs", f"{theirs * 1e6:,.0f} µs", f"{ours / theirs:.2f}", "half")


def _added_s(python: Path, workload: list[object]) -> tuple[float, float]:
    """Each side is held against the bare call in its own environment."""

    def call_s(*command: object) -> float:
        return float(measure(command).output)

    with tempfile.TemporaryDirectory() as folder:
        run, spans = Path(folder, "run"), Path(folder, "spans.jsonl")
        recorded = call_s(*RUNOFF, "record", "--output-dir", run, "--", sys.executable, *workload)
        ours = recorded - call_s(sys.executable, *workload)
        theirs = call_s(python, *workload, spans) - call_s(python, *workload)
        if {runoff.account(run).totals.call_count, len(spans.read_text().splitlines())} != {CALLS}:
            sys.exit("Not every call was recorded.")
    return ours, theirs


def _finding_s(requests: int, *, has_tasks: bool) -> float:
    """Questions have 40 words and replies 60, and each reply is judged."""
    chance, exchanges, tasks = random.Random(0), [], []

    def send(model: str, asked: str, reply: str) -> None:
        now = 2 * len(exchanges)
        texts = {"messages": (Message("user", asked),), "replies": (Message("assistant", reply),)}
        exchanges.append(Exchange(id=str(now), start_ns=now, end_ns=now + 1, model=model, **texts))

    for number in range(requests // SAMPLES // 2):
        question = " ".join(chance.choices(WORDS, k=40))
        tasks.append(KnownTask(id=str(number), input=question))
        for _ in range(SAMPLES):
            reply = " ".join(chance.choices(WORDS, k=60))
            send("small", f"Solve this: {question}", reply)
            send("judge", f"Question: {question}\nReply: {reply}\nRate it.", "7")
    with collecting_seldom():  # As the commands do.
        start = time.process_time()
        found = find_tasks(exchanges, tasks if has_tasks else ())
        seconds = time.process_time() - start
    said = f"{len(tasks):,} tasks x {SAMPLES} candidates, each with one verification."
    if not found.structure.findings[0].message.endswith(said):
        sys.exit(found.structure.findings[0].message)
    return seconds
