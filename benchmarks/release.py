"""Today's `decide` and `report` beside those of release 0.1, on pools of 1,000 candidates.

The release is installed from this repository's history, with the versions that it pinned. Its own
code writes the run, so that both read the very same files.
"""

import shutil
import subprocess
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

from benchmarks.measure import header, made, measure, peer, ratios, row, side_by_side
from benchmarks.scaling import WORK

RELEASE = "d1676ce"
_WRITE_RUN = """
import pathlib, sys
from benchmarks import inputs
inputs.write_run(pathlib.Path(sys.argv[1]), inputs.pool_sizes(int(sys.argv[2]), 1000))
"""


def against_the_release(options: Namespace) -> None:
    calls = options.calls // 5
    python, source = installed(RELEASE)

    def write_run(folder: Path) -> None:
        subprocess.run([python, "-c", _WRITE_RUN, folder, str(calls)], cwd=source, check=True)

    run = made(f"run-{RELEASE}-{calls}", write_run)
    title = f"1,000 candidates a task, {calls:,} calls, first read"
    header(title, "Today", "0.1", "Wall", "CPU", "Memory")
    with tempfile.TemporaryDirectory() as out:
        for name in ("decide", "report"):
            today = WORK[name].command({"run": str(run), "out": out})
            # Without -P, Python would import today's package from the working directory.
            released = [python, "-P", *today[1:]]
            found = side_by_side(
                options.repeat, today=partial(measure, today), released=partial(measure, released)
            )
            row(name, found["today"], found["released"], *ratios(found["today"], found["released"]))


def installed(commit: str) -> tuple[Path, Path]:
    """An interpreter that has the release of this commit, and the folder of its source."""
    source = made(f"source-{commit}", partial(_unpack, commit))
    return peer(commit, "--constraint", str(source / "constraints.txt"), str(source)), source


def _unpack(commit: str, folder: Path) -> None:
    archive = folder / "source.tar"
    repository = Path(__file__).parents[1]
    subprocess.run(["git", "archive", "--output", archive, commit], cwd=repository, check=True)
    shutil.unpack_archive(archive, folder)
