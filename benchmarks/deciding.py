"""What `decide` saves, and how often it ships a policy that is outside the tolerance.

python -m benchmarks.deciding [--pools FOLDER] [--resamples 300] [--whole]

A table of tasks stands for a population. Samples are drawn from it with replacement, and what each
sample ships is held against the whole population. Each policy is replayed once, and a sample goes
through the ladder as `decide` does. With --whole, every sample goes through `runoff.decide` itself.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import runoff
from benchmarks.measure import header, row
from benchmarks.populations import FOOLING
from runoff_replay.data.splits import seeded_share
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.contenders import Contenders
from runoff_replay.deciding.goal import Goal
from runoff_replay.deciding.search import Search, best_of_arms
from runoff_replay.deciding.worst_loss import WorstLosses
from runoff_replay.engine.sweep import Sweep
from runoff_replay.stats import ladder

SIZES = (60, 200, 500)
POOLS = {
    "GPQA, gpt-oss-20b": "gpqa-gpt-oss-20b.csv",
    "GPQA, Phi-4-reasoning": "gpqa-phi-4-reasoning.csv",
    "MATH500, Phi-4-reasoning": "math500-phi-4-reasoning.csv",
    "AIME 2025, gpt-oss-20b": "aime25-gpt-oss-20b.csv",
}
MAX_N = 64
EXACT = Sweep("all", rows_wanted=60_000, timed=False)


class Population:
    """Accuracy and cost as [policy, task], for every policy that `decide` tries on a table."""

    def __init__(self, table, tolerance=1):
        self.tolerance = tolerance
        self.table = pl.read_csv(table, infer_schema=False)
        self.task_set = tasks = TaskSet.of(runoff.load(table))
        contenders = Contenders(tasks, tasks, tasks.scores([]), Goal(max_n=MAX_N))
        arms = best_of_arms(contenders, tasks, Sweep("all"))
        self.policies = list(Search(contenders, arms, len(tasks), Sweep("all")).entries)
        plain = [policy for arms in contenders.each_arm for policy in contenders.plain(arms)]
        self.baselines = [self.policies.index(policy) for policy in plain]
        replayed = [(p.correct, p.relative_cost) for p in EXACT.performances(tasks, self.policies)]
        self.correct, self.cost = np.array(replayed).swapaxes(0, 1).copy()
        self.worst_losses = {}
        for index, baseline in zip(self.baselines, plain, strict=True):
            losses = WorstLosses(baseline, tasks.largest_n(baseline.arms))
            self.worst_losses[index] = np.array([losses.of(policy) for policy in self.policies])

    def sample(self, size, random):
        """About `size` tasks, drawn in whole groups, and the group of each."""
        groups = self.task_set.clusters
        if groups is None:
            return random.integers(len(self.task_set), size=size), np.arange(size)
        count = groups.max() + 1
        drawn = random.integers(count, size=round(size * count / len(groups)))
        number, tasks = np.nonzero(drawn[:, None] == groups)
        return tasks, number

    def by_the_ladder(self, tasks, groups):
        """The baseline and the policy that a sample ships."""
        count = ladder.ordering_count(groups.max() + 1, label_free=len(self.baselines) == 1)
        orders = seeded_share(groups, 0, count)
        ordering, later = tasks[orders], tasks[~orders]
        correct, costs = self.correct.take(ordering, 1), self.cost.take(ordering, 1).mean(axis=1)
        accuracy = {index: round(self.correct[index, tasks].mean(), 9) for index in self.baselines}
        baseline = min(accuracy, key=lambda index: (-accuracy[index], costs[index]))
        worst = self.worst_losses[baseline]
        expected = ladder.expected_bound(correct - correct[baseline], worst, len(later))
        rungs = ladder.rungs(expected, costs, costs[baseline])
        theirs = self.correct[baseline, later]
        tests = ((self.correct[r, later] - theirs, groups[~orders], worst[r]) for r in rungs)
        walked = zip(rungs, ladder.walk(tests, self.tolerance / 100), strict=False)
        passed = [rung for rung, (_, passes) in walked if passes]
        chosen = min(passed, key=lambda rung: self.cost[rung, later].sum(), default=baseline)
        return self.policies[baseline], self.policies[chosen]

    def by_decide(self, tasks, groups):
        decision = decide_on(self.table, tasks, groups, tolerance=self.tolerance, max_n=MAX_N)
        return decision.baseline.policy, shipped(decision)

    def outcome(self, baseline, chosen):
        """The saving as a multiple, and whether the loss is outside the tolerance."""
        correct, cost = zip(*map(self._means, (baseline, chosen)), strict=True)
        return cost[0] / cost[1], 100 * (correct[0] - correct[1]) > self.tolerance + 1e-9

    def _means(self, policy):
        if policy not in self.policies:
            (replayed,) = EXACT.performances(self.task_set, [policy])
            return replayed.correct.mean(), replayed.relative_cost.mean()
        index = self.policies.index(policy)
        return self.correct[index].mean(), self.cost[index].mean()

    def outcomes(self, size, options):
        random = np.random.default_rng(size)
        decide = self.by_decide if options.whole else self.by_the_ladder
        samples = (self.sample(size, random) for _ in range(options.resamples))
        return np.array([self.outcome(*decide(*sample)) for sample in samples]).T


def decide_on(table, tasks, groups, **options):
    """`runoff.decide` on these tasks of a table, given by their places, with repeats renamed."""
    ids = table["task_id"].unique(maintain_order=True).gather(tasks)
    drawn = pl.DataFrame({"task_id": ids, "group": groups}).with_row_index()
    sample = drawn.join(
        table.drop("group", strict=False), on="task_id", maintain_order="left_right"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        sample.with_columns(task_id="index").drop("index").write_csv(path)
        return runoff.decide(path, **options)


def shipped(decision):
    return decision.policy if decision.verdict == "ship" else decision.baseline.policy


def savings(options):
    """On real pools, at a tolerance of 1, against the vote of 64."""
    header("Pool", "Tasks", "Ships something cheaper", "Median saving", "Outside the tolerance")
    for name, file in POOLS.items():
        population = Population(options.pools / file)
        for size in SIZES:
            saving, outside = population.outcomes(size, options)
            cheaper, median = (saving > 1).mean(), np.median(saving)
            row(name, size, f"{cheaper:.0%}", f"{median:.1f}x", f"{outside.mean():.1%}")


def fooling(options):
    """How often a policy outside the tolerance of 1 is shipped. The promise is at most 5%."""
    header("Population", *(f"{size} tasks" for size in (*SIZES, 2000)))
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in FOOLING.items():
            table = Path(folder, "population.csv")
            pl.DataFrame(rows()).write_csv(table)
            population = Population(table)
            shares = (population.outcomes(size, options)[1].mean() for size in (*SIZES, 2000))
            row(name, *(f"{share:.1%}" for share in shares))


def six_models(options):
    """`runoff.decide` itself, at a tolerance of 2, on resamples of six models' GSM8K answers."""
    path = options.pools / "gsm8k-six-models.csv"
    prices = path.with_suffix(".prices.json")
    table = pl.read_csv(path, infer_schema=False)
    size, random = table["task_id"].n_unique(), np.random.default_rng(0)
    policies = []
    for _ in range(max(1, options.resamples // 10)):
        tasks = random.integers(size, size=size)
        policies.append(
            shipped(decide_on(table, tasks, np.arange(size), tolerance=2, prices=prices))
        )
    singles = [runoff.Policy("first", 1, arms=(model,)) for model in table["model"].unique()]

    def replayed(policy):
        return runoff.replay(recording, policy=policy, prices=prices).records[0]

    recording = runoff.load(path)
    best = max(map(replayed, singles), key=lambda found: found.correct)
    rows = [replayed(policy) for policy in policies]
    shares = [float(found.policy_cost_usd / best.policy_cost_usd) for found in rows]
    outside = np.mean([100 * (best.correct - found.correct) / size > 2 for found in rows])
    header("Resamples", "Median share of the best model's cost", "Outside the tolerance")
    row(len(rows), f"{np.median(shares):.1%}", f"{outside:.1%}")


def everything(options):
    """`options` may have `pools`, `resamples` and `whole`."""
    data = os.environ.get("RUNOFF_TEST_DATA")
    defaults = {"pools": data and Path(data, "data", "pools"), "resamples": 300, "whole": False}
    given = {name: value for name, value in vars(options).items() if value is not None}
    options = argparse.Namespace(**(defaults | given))
    for part in (savings, six_models, fooling) if options.pools else (fooling,):
        part(options)
        print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=Path, help="The folder of real candidate tables.")
    parser.add_argument("--resamples", type=int)
    parser.add_argument("--whole", action="store_true")
    everything(parser.parse_args())
