"""Grading, showing, comparing, arms and cascades, from the command line and from Python."""

import csv
import json
import random
import subprocess
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import inputs
from benchmarks.measure import RUNOFF, Work, by_sizes, header, made
from benchmarks.recording import WORKLOADS

_CASCADE = "lead_vote:n=2,margin=2,arms=a+b then adaptive_vote:n=8,arms=d"
_SIDES = ("vote:n=8,arms=d", "vote:n=8,arms=a", "proxy:n=8,arms=b", "lead_vote:n=8,arms=c")
WORK = {
    "grade a table": Work(
        "grade {table} --output {out}/graded.csv",
        "asyncio.run(runoff.grade(table, output=out + '/graded.csv'))",
    ),
    "grade a run": Work(
        "grade {run} --tasks {tasks} --extract number",
        "asyncio.run(runoff.grade(run, tasks=tasks, extract='number'))",
    ),
    "show a table's tasks": Work("show {table}", "runoff.show(table)"),
    "show one task of a run": Work("show {run} q7", "runoff.show(run, 'q7')"),
    "replay four arms, as LaTeX": Work(
        "replay {table} --output {out}/rows.tex", "runoff.replay(table).rows"
    ),
    "replay by subject, as CSV": Work(
        "replay {table} --by subject --output {out}/rows.csv",
        "runoff.replay(table, by='subject').rows",
    ),
    "replay a cascade, as Markdown": Work(
        "replay {table} --policy {cascade} --pools all --output {out}/rows.md",
        "runoff.replay(table, policy=cascade, pools='all').rows",
    ),
    "replay with choices": Work(
        "replay {table} --choices 8 --pools all --prices {prices}",
        "runoff.replay(table, choices=8, pools='all', prices=prices).rows",
    ),
    "decide among arms and cascades": Work(
        "decide {table} --prices {prices}", "runoff.decide(table, prices=prices)"
    ),
    "decide without labels, with --to-label": Work(
        "decide {unlabelled} --prices {prices} --to-label {out}/wanted.csv",
        "runoff.decide(unlabelled, prices=prices, to_label=out + '/wanted-2.csv')",
    ),
    "decide on ratings": Work(
        "decide {rated} --prices {prices} --quality-scale 1..5",
        "runoff.decide(rated, prices=prices, quality_scale='1..5')",
    ),
    "account by step": Work("account {run} --by step", "runoff.account(run, by='step')"),
    "compare four sides": Work(
        f"compare {' '.join(_SIDES)} --on {{table}}", f"runoff.compare(*{_SIDES}, on=table)"
    ),
    "compare with --since": Work(
        "compare {run} {run} --since 3650d", "runoff.compare(run, run, since='3650d')"
    ),
    "run --dry-run": Work(
        "run {code} --tasks {tasks} -n 8 --output-dir {out}/dry --dry-run",
        "asyncio.run(runoff.run(code, tasks, n=8, output_dir=out + '/dry', dry_run=True))",
    ),
}

_ARMS = {"a": 0.2, "b": 0.3, "c": 0.6, "d": 0.9}  # Each one's skill, which sets its price too.
_POOL = 8
_SUBJECTS = 57
_CODE = WORKLOADS / "instant_eval.py"


def by_size(options: Namespace) -> None:
    counts = (1_000, options.calls // 25, options.calls * 2 // 5)
    header("Command, by candidates", *(f"{count:,}" for count in counts), "Ten times the input")
    with tempfile.TemporaryDirectory() as out:
        by_sizes(WORK, [places_for(count, tempfile.mkdtemp(dir=out)) for count in counts])


def places_for(candidates: int, out: str) -> dict[str, str]:
    folder = made(f"commands-2-{candidates}", partial(_write, candidates=candidates))
    names = {"table": "table.csv", "prices": "prices.json", "tasks": "tasks.csv", "run": "run"}
    names |= {"unlabelled": "unlabelled.csv", "rated": "rated.csv"}
    places = {place: str(folder / name) for place, name in names.items()}
    return places | {"out": out, "code": str(_CODE), "cascade": _CASCADE}


def _write(folder: Path, candidates: int) -> None:
    """A table of four models' answers, and a run. The run has a call for each row of the table."""
    _write_table(folder / "table.csv", candidates // (_POOL * len(_ARMS)))
    table = pl.read_csv(folder / "table.csv").drop("output", "reference")
    table.drop("correct").write_csv(folder / "unlabelled.csv")
    rating = 1 + 3 * pl.col("correct") + pl.col("answer") % 2
    table.with_columns(quality=rating).drop("correct").write_csv(folder / "rated.csv")
    models = {
        arm: {"input_per_million": str(skill), "output_per_million": f"{20 * skill**3:.2f}"}
        for arm, skill in _ARMS.items()
    }
    (folder / "prices.json").write_text(json.dumps({**inputs.PRICE_HEADER, "models": models}))
    rows = "".join(f"q{number},{number},2\n" for number in range(candidates // _POOL))
    (folder / "tasks.csv").write_text(f"id,input,reference\n{rows}")
    command = [*RUNOFF, "run", _CODE, "--tasks", "tasks.csv", "-n", "4", "--output-dir", "run"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def _write_table(path: Path, tasks: int) -> None:
    rng = random.Random(0)
    columns = "task_id subject model output reference answer correct score"
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow([*columns.split(), "latency_ms", "input_tokens", "output_tokens"])
        for number in range(tasks):
            ease, reference = rng.random(), rng.randrange(10_000)
            task = (f"q{number}", f"subject {rng.randrange(_SUBJECTS)}")
            for arm, skill in _ARMS.items():
                for _ in range(_POOL):
                    right = rng.random() < ease ** (1 - skill)
                    answer = reference if right else reference + rng.randint(1, 4)
                    output = f"{'Let us work it out. ' * rng.randrange(20)}The answer is {answer}."
                    score, tokens = round(rng.random() + right / 2, 3), rng.randrange(50, 900)
                    graded = (output, reference, answer, right, score)
                    table.writerow([*task, arm, *graded, 9 * tokens, 120, tokens])
