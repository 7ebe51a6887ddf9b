"""Small sources for deciding and comparing."""

import random

import polars as pl

from runoff.views.model import blocks_of, register_every_view
from tests.replay.made import Candidate, recording

RIGHT, WRONG = Candidate("a", True, 0.9), Candidate("b", False, 0.1)


def headline(result):
    register_every_view()
    return blocks_of(result)[0].text


def codes(result):
    return {finding.code: finding for finding in result.findings}


def repeated(pool, tasks=40, prefix="q", **columns):
    """The same pool for every task. Half are declared for calibration, and half for the test."""
    columns = {name: [value] * tasks for name, value in columns.items()}
    columns.setdefault("split", ["calibration", "test"] * (tasks // 2))
    return recording({f"{prefix}{i}": pool for i in range(tasks)}, **columns)


def live(policy, pool, pick, prefix="q", tasks=40, **columns):
    own = {"policy": policy.to_json(), "pick": pick, "wall_ms": 10.0, "fan_out": policy.fan_out}
    return repeated(pool, tasks, prefix, split="test", **own, **columns)


def written(path, rows):
    pl.DataFrame(rows, infer_schema_length=None).write_csv(path)
    return path


def candidate(task, answer, tokens=100, **columns):
    """A row of a candidate table, in which 0 is the right answer."""
    row = {"task_id": f"q{task}", "answer": answer, "output_tokens": tokens, "correct": answer == 0}
    return {**row, **columns}


def votes(tasks, n, seed=0, **columns):
    """Most tasks are easy, some are close and some are hopeless, as in a real pool."""
    rng = random.Random(seed)
    rows = []
    for task in range(tasks):
        ease = rng.choice([0.05, 0.6, 0.9, 1, 1, 1])
        for _ in range(n):
            answer = 0 if rng.random() < ease else rng.randint(1, 4)
            rows.append(candidate(task, answer, rng.randint(100, 300), **columns))
    return rows
