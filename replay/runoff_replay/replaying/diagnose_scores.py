"""How well a score tells right answers from wrong ones, and whether it does worse at a large n."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import msgspec
import numpy as np
import polars as pl

from runoff_replay.arrays import Flags, Floats
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rules.best_of import PROXY
from runoff_replay.stats.intervals import Difference, Interval, paired, share_interval
from runoff_replay.stats.pairs import ordered_pairs
from runoff_replay.trials.lineup import default_budgets
from runoff_traces.base.errors import counted
from runoff_traces.format.scale import Scale
from runoff_traces.tables.schema import task_slices

MOST_LISTED: Final = 1_000
_BINS: Final = 20


class Bin(msgspec.Struct, frozen=True):
    low: float
    high: float
    right: int
    wrong: int


class Verifier(msgspec.Struct, frozen=True, kw_only=True):
    """How well one score tells better answers from worse ones.

    A rating counts as its share of the scale, and in the histogram the upper half is right.
    """

    score: str
    unscored: int  # It has an answer, but the verifier failed or never ran.
    mixed_tasks: int  # With answers of different quality to rank.
    auc: float | None  # Within a task, averaged over those. A tie counts half.
    auc_interval: Interval | None
    tied_pairs_pct: float | None  # Of a task's pairs of different quality, averaged.
    correct_candidates_pct: float | None  # Of all that it scored.
    correct_winners_pct: float | None  # Of those that it picked, at the largest n, as in the rows.
    accuracy_pct: dict[int, float]  # Of `proxy` over all pools, by n.
    peak_n: int
    decline: Difference | None  # From `peak_n` to the largest n, if those differ.
    declining_tasks: list[str]  # Worst first.
    histogram: list[Bin]


def diagnose_score(task_set: TaskSet, name: str, n: int, sweep: Sweep) -> Verifier:
    candidates = task_set.candidates
    held, pool = task_set.holds(), candidates.draws(name).pool
    scored = held & pool.eligible
    score, quality = pool.score[scored], np.fmax(candidates.quality[scored], 0)
    graded = pl.DataFrame({"task": candidates.task[scored], "score": score, "quality": quality})
    pairs = pl.concat(map(ordered_pairs, task_slices(graded)))
    auc = pairs["auc"].to_numpy()
    clusters = task_set.clusters
    if clusters is not None:
        clusters = clusters[task_set.numbers.searchsorted(pairs["task"].to_numpy())]
    interval = share_interval(auc, clusters)

    budgets = [k for k in default_budgets(task_set) if k < n] + [n]
    policies = [Policy(PROXY, k, score=name) for k in budgets]
    performances = list(replace(sweep, pools="all").performances(task_set, policies))
    curve = {k: found.correct for k, found in zip(budgets, performances, strict=True)}
    accuracy = {k: round(100 * float(correct.mean()), 2) for k, correct in curve.items()}
    peak_n = max(reversed(budgets), key=accuracy.__getitem__)
    largest = performances[-1]
    if sweep.pools != "all":
        (largest,) = sweep.performances(task_set, policies[-1:])
    winners, picked = largest.correct.sum(), largest.picked.sum()
    change = curve[n] - curve[peak_n]
    worst = change.argsort(kind="stable")[: min(MOST_LISTED, int((change < -1e-9).sum()))]
    return Verifier(
        score=name,
        unscored=int((held & candidates.has_answer & ~scored).sum()),
        mixed_tasks=len(auc),
        auc=round(float(auc.mean()), 4) if len(auc) else None,
        auc_interval=interval and (round(interval[0], 4), round(interval[1], 4)),
        tied_pairs_pct=_mean_pct(pairs["tied"].to_numpy()),
        correct_candidates_pct=_mean_pct(quality),
        correct_winners_pct=round(float(100 * winners / picked), 2) if picked else None,
        accuracy_pct=accuracy,
        peak_n=peak_n,
        decline=paired(change, task_set.clusters) if peak_n < n else None,
        declining_tasks=task_set.tasks["task_id"].gather(worst).to_list(),
        histogram=_histogram(score, quality > 0.5),
    )


def _histogram(score: Floats, right: Flags) -> list[Bin]:
    if not len(score):
        return []
    steps = np.linspace(0, 1, _BINS + 1)
    edges = np.unique(score.min() * (1 - steps) + score.max() * steps)  # A range could overflow.
    bins = edges[1:-1].searchsorted(score, "right")
    count = max(1, len(edges) - 1)
    rights, wrongs = (np.bincount(bins[kept], minlength=count) for kept in (right, ~right))
    return [
        Bin(float(edges[i]), float(edges[min(i + 1, len(edges) - 1)]), int(good), int(bad))
        for i, (good, bad) in enumerate(zip(rights, wrongs, strict=True))
    ]


def _mean_pct(values: Floats) -> float | None:
    return round(100 * float(values.mean()), 2) if len(values) else None


def score_sentences(verifier: Verifier, n: int, scale: Scale | None) -> Iterator[str]:
    def figure(pct: float | None, decimals: int) -> str:
        return f"{scale.quality_at((pct or 0) / 100):.3g}" if scale else f"{pct:.{decimals}f}%"

    name = "The verifier" if verifier.score == "score" else f"The score {verifier.score}"
    if verifier.auc is not None:
        bounds = verifier.auc_interval
        doubt = " (chance is not ruled out)" if not bounds or bounds[0] <= 0.5 <= bounds[1] else ""
        winners = figure(verifier.correct_winners_pct or 0, 0)
        pairs, won = "right and wrong pairs", f"{winners} of its winners at n={n} are right"
        every = f"{figure(verifier.correct_candidates_pct, 0)} {'for' if scale else 'of'}"
        if scale:
            pairs = "the pairs that differ in quality"
            won = f"Its winners at n={n} have a mean quality of {winners}"
        yield (
            f"{name} has an AUC of {verifier.auc:.2f} within a task{doubt}, and ties "
            f"{verifier.tied_pairs_pct:.0f}% of {pairs}. {won}, against {every} all candidates."
        )
    if verifier.decline is not None:
        verb = "picks worse" if verifier.decline.above_margin is False else "may pick worse"
        peak, last = (figure(verifier.accuracy_pct[k], 1) for k in (verifier.peak_n, n))
        yield (
            f"{name} {verb} past n={verifier.peak_n}: {peak} there and {last} at n={n}, "
            f"over all pools. It shows most on {', '.join(verifier.declining_tasks[:3])}."
        )
    if verifier.unscored:
        yield f"{name} gave no score to {counted(verifier.unscored, 'generated candidate')}."
