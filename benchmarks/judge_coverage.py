"""How often the judge's 95% intervals hold the truth, and how often a poor judge is called fit.

    python -m benchmarks.judge_coverage [--trials 1000]

Each trial draws labels from a fixed population with the sampler of `runoff judge label`, and
measures them as `runoff judge agreement` and `runoff judge correct` do. Exits 1 if a coverage
is under 93%, or if a judge whose TNR is 0.7 is called fit in 5% of trials or more.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from runoff_judging.agreement import measure_agreement
from runoff_judging.correction import correct_pass_rate
from runoff_judging.gate import Gate
from runoff_judging.sampling import draw, inclusion_probabilities
from runoff_judging.versions import compare_verdicts
from runoff_traces.base.errors import InputError

POPULATION = 20_000
JUDGED_ITEMS = 300
FIGURES = ("tpr", "tnr", "agreement", "kappa", "pass_rate", "own_sample", "difference")


@dataclass(frozen=True)
class Scenario:
    labelling: (
        str  # plain, enriched, or misleading: enriched with the fails that the judge catches.
    )
    labels: int
    fail_share: float
    tpr: float
    tnr: float


SCENARIOS = [
    Scenario(labelling, labels, *judge)
    for labelling, labels, judge in product(
        ("plain", "enriched", "misleading"),
        (30, 100, 400),
        ((0.3, 0.95, 0.7), (0.1, 0.95, 0.7), (0.3, 0.97, 0.93)),
    )
]


def population(scenario, random):
    """Cases with exactly the scenario's rates, a weaker judge's verdicts, and `likely_fail`."""
    fails = round(POPULATION * scenario.fail_share)
    passes = POPULATION - fails
    human = np.arange(POPULATION) < passes
    judge = np.r_[
        np.arange(passes) < passes * scenario.tpr, np.arange(fails) >= fails * scenario.tnr
    ]
    chance = {
        "plain": 0,
        "enriched": np.where(human, 0.08, 0.6),
        "misleading": np.where(judge, 0.02, 0.9),
    }[scenario.labelling]
    return pl.DataFrame(
        {
            "human": human,
            "judge": judge,
            "weaker": judge ^ (random.random(POPULATION) < 0.1),
            "likely_fail": random.random(POPULATION) < chance,
        }
    ).with_columns(case_id=pl.row_index().cast(pl.String), note=None, reason=None)


def truth(cases):
    human, judge, weaker = (cases[name].to_numpy() for name in ("human", "judge", "weaker"))
    agreement = (human == judge).mean()
    by_chance = human.mean() * judge.mean() + (1 - human.mean()) * (1 - judge.mean())
    return {
        "tpr": judge[human].mean(),
        "tnr": 1 - judge[~human].mean(),
        "agreement": agreement,
        "kappa": (agreement - by_chance) / (1 - by_chance),
        "pass_rate": human.mean(),
        "own_sample": human.mean(),
        "difference": agreement - (human == weaker).mean(),
    }


def simulate(scenario, trials):
    """Each figure's coverage, in the trials that gave it an interval, and the share called fit."""
    random = np.random.default_rng(0)
    cases = population(scenario, random)
    true, outcomes = truth(cases), defaultdict(list)
    likely_fail = cases["likely_fail"].to_numpy()
    for seed in range(trials):
        rows = draw(likely_fail, scenario.labels, seed)
        labelled = cases[rows].with_columns(weight=1 / inclusion_probabilities(likely_fail, rows))
        found = measure_agreement(labelled, Gate())
        intervals = {name: getattr(found, f"{name}_interval") for name in FIGURES[:4]}
        weaker = labelled.with_columns(judge="weaker")
        intervals["difference"] = compare_verdicts(labelled, weaker)[0].interval
        judged = cases[random.integers(POPULATION, size=JUDGED_ITEMS)]
        judged = judged.with_columns(case_id=pl.lit("another"))
        try:
            intervals["pass_rate"] = correct_pass_rate(judged, labelled).interval
        except InputError:
            intervals["pass_rate"] = None
        intervals["own_sample"] = correct_pass_rate(cases, labelled).interval
        for name, interval in intervals.items():
            if interval:
                outcomes[name].append(interval[0] <= true[name] <= interval[1])
        outcomes["fit"].append(found.verdict == "fit")
    return {name: float(np.mean(hits)) for name, hits in outcomes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    columns = (*FIGURES, "fit")
    print("labelling  labels fails  TPR  TNR |", *(f"{name:>10}" for name in columns))
    lowest, wrongly_fit = 1.0, 0.0
    for s in SCENARIOS:
        shares = simulate(s, trials)
        figures = (f"{shares[name]:10.1%}" for name in columns)
        scenario = f"{s.labelling:10} {s.labels:6} {s.fail_share:5} {s.tpr:4} {s.tnr:4} |"
        print(scenario, *figures, flush=True)
        lowest = min(lowest, *(shares[name] for name in FIGURES))
        wrongly_fit = max(wrongly_fit, shares["fit"] if s.tnr == 0.7 else 0)
    print(
        f"Lowest coverage: {lowest:.1%}. Called fit with a TNR of 0.7: at most {wrongly_fit:.2%}."
    )
    return int(lowest < 0.93 or wrongly_fit >= 0.05)


if __name__ == "__main__":
    sys.exit(main())
