"""`runoff account` beside the lab's account.py, on the same calls."""

import json
import sys
import tempfile
from argparse import Namespace
from decimal import Decimal
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import RUNOFF, header, made, measure, ratios, row, side_by_side

# The source and whether the cache is warm, by number of deadlines.
CASES = {
    2: (
        ("lab format", False),
        ("span file", False),
        ("span file", True),
        ("span file of watched requests", False),
    ),
    100: (("lab format", False), ("span file", False)),
}


def against_the_lab(options: Namespace) -> None:
    sizes = inputs.pool_sizes(options.calls)
    sources = {
        "lab format": made(f"lab-{options.calls}", partial(inputs.write_lab, sizes=sizes)),
        "span file": made(f"spans-{options.calls}", partial(inputs.write_run, sizes=sizes)),
        "span file of watched requests": made(
            f"spans-watched-{options.calls}", partial(inputs.write_run, sizes=sizes, watched=True)
        ),
    }
    policies = sources["lab format"] / "policies.json"
    script = [sys.executable, options.lab / "accounting/account.py", "--directory", policies.parent]

    header(
        f"Account {options.calls:,} calls",
        "Runoff",
        "account.py",
        "Wall",
        "CPU",
        "Memory",
        "Target",
    )
    for deadlines, cases in CASES.items():
        inputs.write_policies(policies, deadlines)
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            entrants = {"lab": partial(measure, [*script, "--output", scratch / "lab"])}
            for source, warm in cases:
                case = f"{source}, {'read again' if warm else 'first read'}"
                command = [*RUNOFF, "account", sources[source], "--policies", policies]
                command += ["--output", scratch / case]
                entrants[case] = partial(_account, command, scratch / "cache" if warm else None)
                if warm:
                    entrants[case]()
            found = side_by_side(options.repeat, **entrants)
            lab, expected = found.pop("lab"), _answers(scratch / "lab")
            for case, ours in found.items():
                if _answers(scratch / case) != expected:
                    sys.exit(f"{case}: Runoff and account.py disagree")
                row(f"{deadlines} deadlines, {case}", ours, lab, *ratios(ours, lab), "No slower")


def _account(command, cache):
    """A first read pays for filling an empty cache, as a user's would."""
    with tempfile.TemporaryDirectory() as empty:
        return measure(command, cache or empty)


def _answers(path: Path) -> tuple[dict, list]:
    result = json.loads(path.read_bytes())
    costs = {task["task_id"]: Decimal(task["estimated_cost_usd"]) for task in result["tasks"]}
    return costs, [(policy["answered"], policy["correct"]) for policy in result["policies"]]
