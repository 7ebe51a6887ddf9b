"""What `decide` saves, and how often it ships a policy that is outside the tolerance.

python -m benchmarks.deciding [--pools FOLDER] [--resamples 300] [--whole] [--only PART]

A table of tasks stands for a population. Samples are drawn from it with replacement, and what each
sample ships is held against the whole population. Each policy is replayed once, and a sample goes
through the ladder as `decide` does. With --whole, every sample goes through `runoff.decide` itself.
"""

import argparse
import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import runoff
from benchmarks.measure import header, row
from benchmarks.populations import FOOLING, FOOLING_WITHOUT_LABELS, LOSSY, damaged
from runoff_replay.data.splits import seeded_share
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.baseline import baselines_of
from runoff_replay.deciding.contenders import Contenders
from runoff_replay.deciding.goal import Goal
from runoff_replay.deciding.search import Search, early_stops
from runoff_replay.deciding.to_label import worth_of_rungs
from runoff_replay.deciding.worst_loss import WorstLosses
from runoff_replay.engine.pairing import agreement
from runoff_replay.engine.sweep import Sweep
from runoff_replay.stats import ladder

SETTINGS = ((60, 1), (200, 1), (500, 1), (500, 0.2), (60, 0), (500, 0))  # Tasks, share labelled.
LOSSES = ((), ("rows",), ("labels",), ("calls",), ("rows", "labels", "calls"))
POOLS = {
    "GPQA, gpt-oss-20b": "gpqa-gpt-oss-20b.csv",
    "GPQA, Phi-4-reasoning": "gpqa-phi-4-reasoning.csv",
    "MATH500, Phi-4-reasoning": "math500-phi-4-reasoning.csv",
    "AIME 2025, gpt-oss-20b": "aime25-gpt-oss-20b.csv",
}
MAX_N = 64
EXACT = Sweep("all", rows_wanted=60_000, timed=False, paired=True)


class Population:
    """Arrays of [policy, task], for every policy that `decide` tries on a table."""

    def __init__(self, table, tolerance=1):
        self.tolerance = tolerance
        self.table = pl.read_csv(table, infer_schema=False)
        self.task_set = tasks = TaskSet.of(runoff.load(table))
        contenders = Contenders(tasks, tasks, tasks.scores([]), Goal(max_n=MAX_N))
        baselines = baselines_of(contenders, tasks, tasks.labelled, Sweep("all"))
        self.policies = list(Search(contenders, baselines, len(tasks), Sweep("all")).entries)
        plain = [policy for arms in contenders.each_arm for policy in contenders.plain(arms)]
        self.baselines = [self.policies.index(policy) for policy in plain]
        (self._first,) = EXACT.performances(tasks, plain[:1])  # The baseline, without labels.
        self.correct, self.cost, self.differs = np.stack(list(self._replayed(self.policies)), 1)
        self.worst_losses = {index: self._worst(index) for index in self.baselines}
        self.worst_disagreements = self._worst(self.baselines[0], of_agreement=True)

    def _replayed(self, policies):
        for one in EXACT.performances(self.task_set, policies):
            yield one.correct, one.relative_cost, 1 - agreement(self.task_set, one, self._first)

    def _worst(self, index, **kind):
        baseline = self.policies[index]
        losses = WorstLosses(baseline, self.task_set.largest_n(baseline.arms), **kind)
        return np.array([losses.of(policy) for policy in self.policies])

    def sample(self, size, random):
        """About `size` tasks, drawn in whole groups, and the group of each."""
        groups = self.task_set.clusters
        if groups is None:
            return random.integers(len(self.task_set), size=size), np.arange(size)
        count = groups.max() + 1
        drawn = random.integers(count, size=round(size * count / len(groups)))
        number, tasks = np.nonzero(drawn[:, None] == groups)
        return tasks, number

    def by_the_ladder(self, tasks, groups, labelled):
        """The baseline and the policy that a sample ships, with this share of it labelled."""
        if labelled == 1:
            accuracy = {one: round(self.correct[one, tasks].mean(), 9) for one in self.baselines}
            baseline = min(accuracy, key=lambda one: (-accuracy[one], self.cost[one, tasks].sum()))
            least = self.correct[:, tasks] - self.correct[baseline, tasks]
            sample = Sample(self, tasks, groups, baseline, label_free=len(self.baselines) == 1)
            return sample.shipped(least, self.worst_losses[baseline])
        baseline, least = self.baselines[0], -self.differs[:, tasks]
        always, is_one_arm = (
            early_stops(self.policies, self.policies[baseline]),
            len(self.task_set.arms) < 2,
        )
        sample = Sample(self, tasks, groups, baseline, always, label_free=is_one_arm)
        if not labelled:
            return sample.shipped(least, self.worst_disagreements)
        chosen = sample.most_useful(least, self.worst_disagreements)[: int(labelled * len(tasks))]
        least[:, chosen] = self.correct[:, tasks[chosen]] - self.correct[baseline, tasks[chosen]]
        return sample.shipped(least, self.worst_losses[baseline])

    def by_decide(self, tasks, groups, labelled):
        options = {"tolerance": self.tolerance, "max_n": MAX_N}
        decision = decide_on(resampled(self.table, tasks, groups), labelled, **options)
        return decision.baseline.policy, shipped(decision)

    def outcome(self, baseline, chosen, labelled):
        """The saving as a multiple, and whether the promise is broken."""
        correct, cost, differs = zip(*map(self._means, (baseline, chosen)), strict=True)
        loss = correct[0] - correct[1] if labelled else differs[1]
        return cost[0] / cost[1], 100 * loss > self.tolerance + 1e-9

    def _means(self, policy):
        if policy not in self.policies:
            return np.mean(next(self._replayed([policy])), axis=1)
        index = self.policies.index(policy)
        return self.correct[index].mean(), self.cost[index].mean(), self.differs[index].mean()

    def outcomes(self, size, options, labelled=1):
        random = np.random.default_rng(size)
        decide = self.by_decide if options.whole else self.by_the_ladder
        samples = (self.sample(size, random) for _ in range(options.resamples))
        return np.array([self.outcome(*decide(*one, labelled), labelled) for one in samples]).T


class Sample:
    """Some tasks of a population, on their way through the ladder as `decide` takes them."""

    def __init__(self, population, tasks, groups, baseline, always=(), *, label_free):
        self.population, self.baseline, self.groups = population, baseline, groups
        count = ladder.ordering_count(groups.max() + 1, label_free=label_free)
        self.orders = seeded_share(groups, 0, count)
        self.cost, self.always = population.cost[:, tasks], always

    def walked(self, least, worst):
        """The rungs, and how many of them pass. `least` is [policy, task]."""
        later, costs = ~self.orders, self.cost[:, self.orders].mean(axis=1)
        expected = ladder.expected_bound(least[:, self.orders], worst, later.sum())
        rungs = ladder.rungs(expected, costs, costs[self.baseline], self.always)
        evidence = ([ladder.Evidence(least[r, later], self.groups[later], worst[r])] for r in rungs)
        results = ladder.walk(evidence, self.population.tolerance / 100)
        return rungs, sum(passed for _, passed in results)

    def shipped(self, least, worst):
        rungs, passed = self.walked(least, worst)
        costs = self.cost[:, ~self.orders].sum(axis=1)
        chosen = min(rungs[:passed], key=costs.__getitem__, default=self.baseline)
        return self.population.policies[self.baseline], self.population.policies[chosen]

    def most_useful(self, least, worst):
        """The tasks in the order of `--to-label`."""
        rungs, passed = self.walked(least, worst)
        use = np.zeros(len(self.groups))
        for rung, worth in zip(rungs, worth_of_rungs(len(rungs), passed), strict=True):
            disputes = -least[rung] * ~self.orders
            use += worth * disputes / (disputes.sum() or 1)
        return np.argsort(-use, kind="stable")


def resampled(table, tasks, groups):
    """These tasks of a table, given by their places, with repeats renamed."""
    ids = table["task_id"].unique(maintain_order=True).gather(tasks)
    drawn = pl.DataFrame({"task_id": ids, "group": groups}).with_row_index()
    sample = drawn.join(
        table.drop("group", strict=False), on="task_id", maintain_order="left_right"
    )
    return sample.with_columns(task_id="index").drop("index")


def decide_on(table, labelled=1, **options):
    """`runoff.decide` on a table. The share of tasks that is labelled comes from `to_label`."""
    with tempfile.TemporaryDirectory() as folder:
        path, labels = Path(folder, "sample.csv"), Path(folder, "labels.csv")
        table = table.with_columns(candidate_id=pl.int_range(pl.len()))
        table.drop([] if labelled == 1 else "correct").write_csv(path)
        if labelled in (0, 1):
            return runoff.decide(path, **options)
        runoff.decide(path, to_label=labels, **options)
        wanted = pl.read_csv(labels, infer_schema=False)
        count = int(labelled * table["task_id"].n_unique())
        wanted = wanted.filter(pl.col("task_id").is_first_distinct().cum_sum() <= count)
        wanted.with_columns(table["correct"].gather(wanted["candidate_id"].cast(int))).write_csv(
            labels
        )
        return runoff.decide(path, labels=labels, **options)


def shipped(decision):
    return decision.policy if decision.verdict == "ship" else decision.baseline.policy


def savings(options):
    """On real pools, at a tolerance of 1, against the vote of 64."""
    header("Pool", "Tasks", "Labelled", "Ships something cheaper", "Median saving", "Outside")
    for name, file in POOLS.items():
        population = Population(options.pools / file)
        for size, labelled in SETTINGS:
            saving, outside = population.outcomes(size, options, labelled)
            cheaper, median = f"{(saving > 1).mean():.0%}", f"{np.median(saving):.2f}x"
            row(name, size, f"{labelled:.0%}", cheaper, median, f"{outside.mean():.1%}")


def fooling(options):
    """How often a policy outside the tolerance of 1 is shipped. The promise is at most 5%."""
    sizes = (60, 200, 500, 2000)
    header("Population", "Labelled", *(f"{size} tasks" for size in sizes))
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (FOOLING | FOOLING_WITHOUT_LABELS).items():
            table = Path(folder, "population.csv")
            pl.DataFrame(rows()).write_csv(table)
            population = Population(table)
            # With several arms, a few labels leave the baseline open, which only --whole follows.
            for labelled in (1, 0) if population.task_set.arms else (1, 0.2, 0):
                shares = (population.outcomes(size, options, labelled)[1].mean() for size in sizes)
                row(name, f"{labelled:.0%}", *(f"{share:.1%}" for share in shares))


def with_losses(options):
    """`runoff.decide` itself, where rows, labels and calls are lost more often on hard tasks."""
    header("Population", "Lost", "Trials", "Ships something cheaper", "Outside the tolerance")
    for name, rows in LOSSY.items():
        for lost in LOSSES:
            trials = max(1, options.resamples // 5)
            cheaper, outside = lossy_trials(pl.DataFrame(rows()), lost, trials).mean(axis=0)
            row(name, ", ".join(lost) or "nothing", trials, f"{cheaper:.0%}", f"{outside:.1%}")


def lossy_trials(population, lost, trials, size=400, tolerance=2):
    """For each trial: whether it ships a cheaper policy, and whether that is outside the tolerance.

    What is shipped is held against the most accurate arm of the whole population.
    """
    with tempfile.TemporaryDirectory() as folder:
        population.write_csv(path := Path(folder, "population.csv"))
        whole = TaskSet.of(runoff.load(path))

    @cache
    def accuracy(policy):
        return next(EXACT.performances(whole, [policy])).correct.mean()

    contenders = Contenders(whole, whole, [], Goal())
    best = max(accuracy(one) for arms in contenders.each_arm for one in contenders.plain(arms))
    random, outcomes = np.random.default_rng(0), []
    for _ in range(trials):
        sample = resampled(population, random.integers(len(whole), size=size), np.arange(size))
        decision = decide_on(damaged(sample, lost, random), tolerance=tolerance)
        ships = decision.verdict == "ship"
        is_outside = 100 * (best - accuracy(decision.policy)) > tolerance + 1e-9
        outcomes.append(
            (ships and decision.policy != decision.baseline.policy, ships and is_outside)
        )
    return np.array(outcomes)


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
            shipped(decide_on(resampled(table, tasks, np.arange(size)), tolerance=2, prices=prices))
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


PARTS = (savings, six_models, fooling, with_losses)


def everything(options):
    """`options` may have `pools`, `resamples`, `whole` and `only`."""
    data = os.environ.get("RUNOFF_TEST_DATA")
    defaults = {"pools": data and Path(data, "data", "pools"), "resamples": 300, "whole": False}
    given = {name: value for name, value in vars(options).items() if value is not None}
    options = argparse.Namespace(**(defaults | given))
    for part in PARTS:
        is_wanted = getattr(options, "only", part.__name__) == part.__name__
        if is_wanted and (options.pools or part not in (savings, six_models)):
            part(options)
            print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=Path, help="The folder of real candidate tables.")
    parser.add_argument("--resamples", type=int)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--only", choices=[part.__name__ for part in PARTS])
    everything(parser.parse_args())
