"""Runoff beside its alternatives, and against itself at other sizes and shapes.

Each part prints a Markdown table. Inputs and peers are kept in the user's cache folder. The parts
on real data need RUNOFF_TEST_DATA to name the folder that holds data/pools and reference/lab.
"""

import argparse
import os
import platform
from pathlib import Path

from benchmarks import (
    calling,
    commands,
    deciding,
    grading,
    previous,
    ratio_coverage,
    reading,
    recording,
    running,
    scaling,
    schedules,
    serving,
    small_tables,
    soak,
    traffic,
)

ON_REAL_DATA = {
    "running": running.against_peers,
    "previous": previous.against_the_previous_release,
    "limited": running.on_limited_endpoints,
    "schedules": schedules.against_peers,
    "grading": grading.against_math_verify,
    "reading": reading.against_the_lab,
    "deciding": deciding.everything,
    "coverage": ratio_coverage.lowest_coverage,
}
ON_MADE_UP_DATA = {
    "llama": running.on_llama_cpp,
    "serving": serving.serving,
    "soak": soak.soak,
    "recording": recording.against_peers,
    "watching": recording.watching,
    "traffic": traffic.traffic,
    "tables": small_tables.small_tables,
    "scaling": scaling.by_size,
    "shapes": scaling.by_shape,
    "calling": calling.by_size,
    "commands": commands.by_size,
}
PARTS = ON_REAL_DATA | ON_MADE_UP_DATA

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of: {', '.join(PARTS)}.")
parser.add_argument("--repeat", type=int, default=3, help="Runs of each. The median counts.")
parser.add_argument("--calls", type=int, default=500_000, help="The size of the large input.")
options = parser.parse_args()

options.data = os.environ.get("RUNOFF_TEST_DATA")
parts = options.parts or list(PARTS if options.data else ON_MADE_UP_DATA)
if unknown := set(parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)}")
if options.data:
    options.pools = Path(options.data, "data/pools")
    options.lab = Path(options.data, "reference/lab")
elif needy := set(parts) & set(ON_REAL_DATA):
    parser.error(f"the part {min(needy)} needs RUNOFF_TEST_DATA")
options.resamples, options.whole = None, False

print(f"Python {platform.python_version()} on {platform.platform()}, {os.cpu_count()} cores")
for name in parts:
    print(f"\n## {name}\n", flush=True)
    PARTS[name](options)
