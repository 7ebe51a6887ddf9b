"""A whole default run, and the time to an answer, beside release 0.2 on the same server.

python -m benchmarks.previous [--python PATH] [--repeat N]

The release is installed from this repository's history, unless --python names one that has it.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import runoff
from benchmarks.measure import header, made, measure, peer, row
from benchmarks.playback import Script, playing

RELEASE = "88faaa7"
POOL = "data/pools/gpqa-gpt-oss-20b.csv"
MEAN_CALL_S = 0.2
LIVE = ("--policy", "adaptive_vote:n=64", "--concurrency", 40, "--extract", "Answer: (.+)")


def against_the_previous_release(options: argparse.Namespace) -> None:
    path = Path(os.environ["RUNOFF_TEST_DATA"], POOL)
    pool = pl.read_csv(path, columns=["task_id", "output_tokens"])
    ids = pool["task_id"].unique(maintain_order=True).head(60).to_list()
    pythons = sys.executable, getattr(options, "python", None) or installed(RELEASE)[0]
    quick = pool["output_tokens"].mean() / MEAN_CALL_S
    workloads = {
        "A default run of 60 tasks x 16": (Script(str(path), slots=256), ("-n", 16)),
        "A live stopping vote": (Script(str(path), quick, reply="Answer: ANSWER"), LIVE),
    }
    header("Work", "Figure", "Today", "0.2", "Ratio")
    for name, (script, arguments) in workloads.items():
        rounds = [
            [_run(python, script, ids, arguments) for python in pythons]
            for _ in range(options.repeat)
        ]
        for figure in rounds[0][0]:
            today, before = (
                statistics.median(turn[at][figure] for turn in rounds) for at in (0, 1)
            )
            row(name, figure, f"{today:.2f} s", f"{before:.2f} s", f"{today / before:.2f}")


def _run(
    python: object, script: Script, ids: list[str], arguments: tuple[object, ...]
) -> dict[str, float]:
    with playing(script) as server, tempfile.TemporaryDirectory() as scratch:
        tasks, folder = Path(scratch, "tasks.jsonl"), Path(scratch, "run")
        tasks.write_text("".join(json.dumps({"id": i, "input": f"[{i}]"}) + "\n" for i in ids))
        asked = ["--base-url", server.base_url, "--model", "m", "--seed", 0, "--tasks", tasks]
        # Without -P, Python would import today's package from the working directory.
        command = [python, "-P", "-m", "runoff", "run", *asked, "--output-dir", folder]
        ran = measure([*command, *arguments])
        figures = {"Wall time": ran.wall_s, "CPU time": ran.cpu_s}
        if arguments is LIVE:
            figures["p95 to an answer"] = runoff.load(folder).tasks["wall_ms"].quantile(0.95) / 1000
        return figures


def installed(commit: str) -> tuple[Path, Path]:
    """An interpreter that has the release of this commit, and the folder of its source."""
    source = made(f"source-{commit}", partial(_unpack, commit))
    return peer(commit, "--constraint", str(source / "constraints.txt"), str(source)), source


def _unpack(commit: str, folder: Path) -> None:
    archive = folder / "source.tar"
    repository = Path(__file__).parents[1]
    subprocess.run(["git", "archive", "--output", archive, commit], cwd=repository, check=True)
    shutil.unpack_archive(archive, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=Path, help="An interpreter that has release 0.2.")
    parser.add_argument("--repeat", type=int, default=3, help="Runs of each. The median counts.")
    against_the_previous_release(parser.parse_args())
