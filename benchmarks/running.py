"""How long a whole run takes, beside Inspect AI and a plain semaphore, and on limited endpoints.

python -m benchmarks.running [peers] [limited] [llama]

The endpoints play back the lengths of the GPQA pool of gpt-oss-20b, at 9,000 tokens a second.
The pool is read from the folder that RUNOFF_TEST_DATA names.
"""

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import RUNOFF, Measured, header, measure, peer, row
from benchmarks.playback import Script, playing

WORKLOADS = Path(__file__).parent / "workloads"
TASKS, N = 60, 16


def against_peers(options: Namespace) -> None:
    inspect = [peer("inspect-run", "inspect-ai", "openai"), WORKLOADS / "run_inspect.py"]
    semaphore = [sys.executable, WORKLOADS / "run_semaphore.py"]
    header(f"A run of {TASKS} tasks x {N}", "Against", "Runoff", "Theirs", "Ratio")
    with playing(Script(_pool(), slots=256)) as server, tempfile.TemporaryDirectory() as logs:

        def timed(run: partial[Measured]) -> float:
            wall_s, bill = run().wall_s, server.bill()
            if bill.requests != TASKS * N:
                sys.exit(f"{run.args} made {bill.requests} requests.")
            return wall_s

        ours = timed(partial(_run, server.base_url, TASKS, N))
        theirs = timed(partial(measure, [*inspect, server.base_url, TASKS, N, logs]))
        ratio = f"{theirs / ours:.1f}x faster"
        row("Default settings", "Inspect AI", f"{ours:.1f} s", f"{theirs:.1f} s", ratio)

        ours = timed(partial(_run, server.base_url, TASKS, N, "--concurrency", N))
        theirs = timed(partial(measure, [*semaphore, server.base_url, TASKS, N, N]))
        ratio = f"{ours / theirs:.2f}x its time"
        name = f"A concurrency of {N}"
        row(name, "A plain semaphore", f"{ours:.1f} s", f"{theirs:.1f} s", ratio)


def on_limited_endpoints(options: Namespace) -> None:
    """These endpoints write three times as fast, so that many settings can be tried."""
    script = partial(Script, _pool(), tokens_a_second=27_000)
    endpoints = {
        "8 at a time, and 429 past that": (script(slots=8), (8, 16)),
        "8 at a time, and a queue past that": (script(slots=8, queues=True), (8, 16)),
        "4,800 requests a minute": (script(requests_a_minute=4800), (16, 32)),
    }
    _header()
    for name, (played, levels) in endpoints.items():
        with playing(played) as server:
            _compare(name, server.base_url, 40, levels)


def on_llama_cpp(options: Namespace) -> None:
    from examples.model_server.running import running

    _header()
    with running() as server:
        # The grammar ends each reply after six words, as a run stops if every reply is cut off.
        grammar = 'grammar=root ::= [a-z]{1,6} (" " [a-z]{1,6}){5}'
        settings = ("--max-tokens", 64, "--seed", 1, "--param", grammar)
        _compare("llama.cpp", server.base_url, 8, (1, 4, 16), *settings)


def _header() -> None:
    settings = ("Default: tokens a second", "Best fixed", "Ratio")
    header("Endpoint", *settings, "Call time: default", "Best fixed", "Calls turned away")


def _compare(name: str, url: str, tasks: int, levels: Sequence[int], *settings: object) -> None:
    default = _settled(url, tasks, *settings)
    fixed = {level: _settled(url, tasks, *settings, "--concurrency", level) for level in levels}
    level = max(fixed, key=lambda level: fixed[level][0])
    (ours, our_ms, refused), (best, best_ms, _) = default, fixed[level]
    rates = (f"{ours:,.0f}", f"{best:,.0f} at {level}", f"{ours / best:.2f}")
    row(name, *rates, f"{our_ms:,.0f} ms", f"{best_ms:,.0f} ms", f"{refused:.0%}")


def _settled(url: str, tasks: int, *settings: object) -> tuple[float, float, float]:
    """Tokens a second, the mean time of a call in ms, and the share that was turned away.

    The first two leave out the first quarter of the calls, in which the level settles.
    """
    import polars as pl

    import runoff

    with tempfile.TemporaryDirectory() as scratch:
        _run(url, tasks, N, *settings, folder=Path(scratch))
        recording = runoff.load(Path(scratch, "run"))
    began = recording.tasks.select("task", began_ms=pl.col("start_unix_ns") / 1e6)
    calls = (
        recording.calls.filter(pl.col("outcome") == "success")
        .join(began, on="task")
        .with_columns(pl.col("start_ms", "end_ms") + pl.col("began_ms"))
        .sort("start_ms")
    )
    if calls.height != tasks * N:
        print(f"{settings}: {tasks * N - calls.height} candidates were lost.", file=sys.stderr)
    later = calls[calls.height // 4 :]
    seconds = (later["start_ms"][-1] - later["start_ms"][0]) / 1000
    call_ms = later.select((pl.col("end_ms") - pl.col("start_ms")).mean()).item()
    refused = 1 - calls.height / recording.calls.height
    return later["output_tokens"].sum() / seconds, call_ms, refused


def _run(url: str, tasks: int, n: int, *settings: object, folder: Path | None = None) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder or Path(scratch)
        rows = ({"id": f"q{number}", "input": f"[q{number}]"} for number in range(tasks))
        (folder / "tasks.jsonl").write_text("".join(f"{json.dumps(task)}\n" for task in rows))
        asked = ["--base-url", url, "--model", "m", "--tasks", folder / "tasks.jsonl", "-n", n]
        return measure([*RUNOFF, "run", *asked, "--output-dir", folder / "run", *settings])


def _pool() -> str:
    if "RUNOFF_TEST_DATA" not in os.environ:
        sys.exit("RUNOFF_TEST_DATA must name the folder that holds data/pools.")
    return str(Path(os.environ["RUNOFF_TEST_DATA"], "data/pools/gpqa-gpt-oss-20b.csv"))


PARTS = {"peers": against_peers, "limited": on_limited_endpoints, "llama": on_llama_cpp}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part](Namespace())
        print()
