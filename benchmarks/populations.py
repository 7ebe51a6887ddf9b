"""Populations of tasks that are built to make `decide` ship a policy that is not good enough.

In each, the tempting policies lose a little more than one point, in a way that a sample may miss.
Each function gives the rows of a candidate table.
"""

import numpy as np
import polars as pl

TASKS = 400
POOL = 80


def _pool(task, votes, **columns):
    """The first count of `votes` is the right answer's."""
    answers = np.repeat(np.arange(len(votes)), votes)
    return [
        {"task_id": f"q{task}", "answer": a, "correct": a == 0, "output_tokens": 100, **columns}
        for a in answers.tolist()
    ]


def rare_close_votes():
    """Nearly every task is unanimous. On the rest, stopping early loses the most that it can."""
    return [row for t in range(TASKS) for row in _pool(t, [44, 36] if t % 15 == 0 else [POOL])]


def rare_scattered_votes():
    """On a few tasks every wrong answer is different, and only a large vote finds the right one."""
    scattered = [4] + [1] * (POOL - 4)
    return [row for t in range(TASKS) for row in _pool(t, scattered if t % 50 == 0 else [POOL])]


def near_ties():
    random = np.random.default_rng(0)
    right = random.binomial(POOL, np.where(np.arange(TASKS) % 2, 1, 0.53)).tolist()
    return [row for t in range(TASKS) for row in _pool(t, [right[t], POOL - right[t]])]


def close_votes_in_groups():
    """The same as `rare_close_votes`, but they come in whole groups, of two to eight tasks."""
    groups = np.arange(TASKS).repeat(np.resize([2, 5, 8, 5], TASKS))[:TASKS].tolist()
    rows = []
    for task, group in enumerate(groups):
        rows += _pool(task, [44, 36] if group % 15 == 2 else [POOL], group=f"g{group}")
    return rows


def score_that_rarely_fails():
    """Right answers score highest. On one task in 60, the wrong ones score enough to pass too."""
    rows = []
    for task in range(TASKS):
        right, wrong = (1.0, 0.95) if task % 60 == 0 else (0.9, 0.1)
        rows += [
            {**row, "score": right if row["correct"] else wrong} for row in _pool(task, [3, 5])
        ]
    return rows


def equal_arms():
    """Six dear arms are equally accurate. Six cheap ones all miss five more tasks, 1.25 points."""
    random = np.random.default_rng(0)
    rows = []
    for arm in range(12):
        cheap = arm >= 6
        wrong = {*range(45 if cheap else 40), *random.choice(range(45, TASKS), 4, replace=False)}
        for task in range(TASKS):
            (row,) = _pool(task, [0, 1] if task in wrong else [1], arm=f"arm-{arm}")
            rows.append({**row, "output_tokens": 10 + arm if cheap else 100 + arm})
    return rows


FOOLING = {
    "Rare close votes": rare_close_votes,
    "Rare tasks that only a large vote solves": rare_scattered_votes,
    "Near ties on half of the tasks": near_ties,
    "Rare close votes, in groups": close_votes_in_groups,
    "A score that fails on rare tasks": score_that_rarely_fails,
    "Six equal arms, and six cheap ones just below": equal_arms,
}


def rare_even_splits():
    """One task in 14 is a dead heat, on which a vote that stops early often answers otherwise."""
    return [row for t in range(TASKS) for row in _pool(t, [40, 40] if t % 14 == 0 else [POOL])]


def rare_crowds():
    """On one task in 40, five answers are level."""
    return [row for t in range(TASKS) for row in _pool(t, [16] * 5 if t % 40 == 0 else [POOL])]


def rare_leads_of_one():
    """The baseline draws the whole pool, so it always finds a lead of one vote."""
    return [row for t in range(TASKS) for row in _pool(t, [32, 31, 1] if t % 25 == 0 else [64])]


FOOLING_WITHOUT_LABELS = {
    "Rare dead heats": rare_even_splits,
    "Rare five-way ties": rare_crowds,
    "Rare leads of one vote in the whole pool": rare_leads_of_one,
}


def small_arm_that_misses_hard_tasks():
    """It is wrong on one task in 40 more than the large arm, and those tasks are the hard ones."""
    rows = []
    for task in range(TASKS):
        is_hard, is_hopeless = task % 40 == 0, task % 10 == 1
        for arm, tokens, wrong in (("small", 10, is_hard), ("large", 100, False)):
            (row,) = _pool(task, [0, 1] if wrong or is_hopeless else [1], arm=arm)
            rows.append({**row, "output_tokens": tokens, "hard": is_hard})
    return rows


def hard_tasks_with_close_votes():
    """Pools of 12. On one task in 8, the right answer wins by 7 to 5."""
    return [
        row
        for task in range(TASKS)
        for row in _pool(task, [7, 5] if task % 8 == 0 else [12], hard=task % 8 == 0)
    ]


LOSSY = {
    "A small arm that misses hard tasks": small_arm_that_misses_hard_tasks,
    "Close votes on hard tasks": hard_tasks_with_close_votes,
}


def damaged(table, lost, random):
    """The table, after `rows`, `labels` or `calls` were lost on most of its hard tasks.

    It is the wrong answers that go, which flatters whatever would have given them. An easy task
    loses a candidate now and then too.
    """
    share = np.where(table["hard"], np.where(table["correct"], 0.02, 0.8), 0.001)
    is_hit = random.random(table.height) < share
    kind = random.choice([*lost] or [""], table.height)
    rows, labels, calls = (pl.Series(is_hit & (kind == one)) for one in ("rows", "labels", "calls"))
    return table.with_columns(
        call_failed=calls,
        answer=pl.when(~calls).then("answer"),
        correct=pl.when(~calls & ~labels).then("correct"),
    ).filter(~rows)
