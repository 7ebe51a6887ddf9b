"""How often the 95% intervals of `replay`, `decide` and `compare` hold the truth, in simulation.

python benchmarks/interval_coverage.py [--repeats 2000]
"""

import argparse
from itertools import product

import numpy as np

from runoff_replay.stats.intervals import paired, share_interval

TASKS = (20, 30, 50, 100, 300, 1000)
ACCURACIES = (0.05, 0.2, 0.5, 0.8, 0.9, 0.95, 0.98)
GROUPINGS = ("none", "fives", "uneven")
OUTCOMES = ("right or wrong", "mean over pools", "paired")
# Groups differ far more than real benchmarks' do: two tasks of a group correlate at 2/3.
CONCENTRATION = 0.5
# How often each rating from 1 to 5 is given.
RATINGS = {
    "nearly all 5": (0.01, 0.01, 0.02, 0.06, 0.9),
    "5, and a few 4": (0, 0, 0, 0.15, 0.85),
    "5 or 4": (0, 0, 0, 0.3, 0.7),
    "4, and a few 5": (0, 0, 0, 0.9, 0.1),
    "4, and a rare 1": (0.03, 0, 0, 0.97, 0),
    "mostly 1": (0.7, 0.2, 0.05, 0.03, 0.02),
    "2, and a few 1": (0.1, 0.9, 0, 0, 0),
    "at both ends": (0.2, 0.02, 0.02, 0.06, 0.7),
    "around 3": (0.05, 0.25, 0.4, 0.25, 0.05),
}


def chances(random, tasks, accuracy, grouping):
    """Each task's chance of a right answer, and its group."""
    clusters = None
    if grouping == "fives":
        clusters = np.arange(tasks) // 5
    elif grouping == "uneven":
        sizes = np.minimum(random.geometric(0.2, tasks), tasks // 2)
        clusters = np.arange(tasks).repeat(sizes)[:tasks]
    drawn = random.beta(CONCENTRATION * accuracy, CONCENTRATION * (1 - accuracy), tasks)
    return (drawn, None) if clusters is None else (drawn[clusters], clusters)


def covers(random, tasks, accuracy, grouping, outcome):
    chance, clusters = chances(random, tasks, accuracy, grouping)
    if outcome == "paired":
        # The second policy loses a tenth of the first one's right answers, in whole groups.
        right = random.random(tasks) < chance
        lost = (random.random(tasks) < 0.1)[slice(None) if clusters is None else clusters]
        low, high = paired(-1.0 * (right & lost), clusters).interval_points
        return low <= -10 * accuracy <= high
    pools = 1 if outcome == "right or wrong" else 16
    low, high = share_interval(random.binomial(pools, chance) / pools, clusters)
    return low <= accuracy <= high


def coverage(tasks, accuracy, grouping, outcome, repeats):
    random = np.random.default_rng([tasks, round(100 * accuracy)])
    return np.mean([covers(random, tasks, accuracy, grouping, outcome) for _ in range(repeats)])


def rating_coverage(tasks, shares, outcome, repeats):
    """A task's value is one rating, the mean of three, or one rating less another's near it."""
    random, levels = np.random.default_rng(tasks), np.linspace(0, 1, 5)
    truth, covered = levels @ shares, 0
    for _ in range(repeats):
        ratings = random.choice(levels, (3, tasks), p=shares)
        if (
            outcome == "paired ratings"
        ):  # The second policy gives one answer in five a fresh rating.
            changed = (random.random(tasks) < 0.2) * (ratings[1] - ratings[0])
            low, high = paired(changed, None).interval_points
            covered += low <= 0 <= high
        else:
            values = ratings[0] if outcome == "one rating" else ratings.mean(axis=0)
            low, high = share_interval(values, None, graded=True)
            covered += low <= truth <= high
    return covered / repeats


def report(outcome, grouping, cells):
    worst = min(cells, key=cells.get)
    print(
        f"| {outcome} | {grouping} | {cells[worst]:.1%} | {worst[0]}, {worst[1]} "
        f"| {np.mean(list(cells.values())):.1%} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    print("| Outcome | Groups | Lowest coverage | At tasks, case | Mean |\n|---|---|--:|--:|--:|")
    for outcome, grouping in product(OUTCOMES, GROUPINGS):
        cells = {c: coverage(*c, grouping, outcome, repeats) for c in product(TASKS, ACCURACIES)}
        report(outcome, grouping, cells)
    for outcome in ("one rating", "mean of ratings", "paired ratings"):
        cells = {
            (tasks, name): rating_coverage(tasks, shares, outcome, repeats)
            for tasks, (name, shares) in product(TASKS, RATINGS.items())
        }
        report(outcome, "none", cells)


if __name__ == "__main__":
    main()
