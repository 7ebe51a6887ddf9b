"""The cost of recording a call and of starting up, and the error of recorded durations."""

import json
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from benchmarks.measure import RUNOFF, Measured, header, measure, peer, ratios, row, side_by_side

WORKLOADS = Path(__file__).parent / "workloads"
# Each peer's name in the table, workload, packages, and number of calls.
PEERS = (
    ("stock OpenTelemetry", "stock", ("anyio", "opentelemetry-exporter-otlp-json-file"), 40_000),
    ("pydantic-evals", "pydantic_evals", ("pydantic-evals", "logfire"), 10_000),
    ("Inspect AI", "inspect", ("inspect-ai",), 2_000),
)


def against_peers(options: Namespace) -> None:
    pythons = {workload: peer(workload, *packages) for _, workload, packages, *_ in PEERS}
    header("Work", "Against", "Runoff", "Theirs", "Wall", "CPU", "Memory")
    for name, workload, _, calls in PEERS:
        found = side_by_side(
            options.repeat,
            ours=partial(_recorded, sys.executable, "runoff", calls),
            theirs=partial(_recorded, pythons[workload], workload, calls),
        )
        each = (f"{side.wall_s / calls * 1e6:,.0f} µs" for side in found.values())
        row(f"Record a call ({calls:,} of them)", name, *each, *ratios(**found))

    starts = {
        "runoff --help": [*RUNOFF, "--help"],
        "import runoff": [sys.executable, "-c", "import runoff"],
    }
    for name, command in starts.items():
        found = side_by_side(
            options.repeat,
            ours=partial(measure, command),
            theirs=partial(measure, [pythons["inspect"], "-c", "import inspect_ai"]),
        )
        row(f"`{name}`", "`import inspect_ai`", *found.values(), *ratios(**found))

    print()
    header("Error of a duration, 5,000 calls in flight", "p50", "p99", "Worst")
    for name, python in (("runoff", sys.executable), ("stock", pythons["stock"])):
        errors = json.loads(measure([python, WORKLOADS / "record_durations.py", 5000, name]).output)
        row(name, *(f"{errors[f'{at}_ms']:.1f} ms" for at in ("p50", "p99", "max")))


def watching(options: Namespace) -> None:
    """What watching requests adds to the CPU time of a call through the `openai` client."""
    header("An `openai` call", "CPU time unwatched", "Watching adds", "Share")
    found = json.loads(measure([sys.executable, WORKLOADS / "record_watching.py"]).output)
    for name, times in found.items():
        each = (f"{seconds * 1e6:,.0f} µs" for seconds in times.values())
        row(name, *each, f"{times['added_s'] / times['unwatched_s']:.1%}")


def _recorded(python: Path | str, workload: str, calls: int) -> Measured:
    """The workload times itself, without imports, and fails unless every call was recorded."""
    figures = json.loads(measure([python, WORKLOADS / f"record_{workload}.py", calls]).output)
    return Measured(figures["wall_s"], figures["cpu_s"], figures["peak_mb"])


if __name__ == "__main__":
    for part in (watching, against_peers):
        part(Namespace(repeat=3))
        print()
