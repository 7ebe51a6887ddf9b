"""A row's figures, worked out from a policy's performance."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from runoff_replay.arrays import Floats, Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.lag import lag_finding
from runoff_replay.engine.latency import at_own_fan_out, latency_of
from runoff_replay.engine.pass_rates import pass_rates
from runoff_replay.engine.performance import Performance
from runoff_replay.engine.shortcuts import follows_the_clock
from runoff_replay.engine.sweep import PoolKind
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.intervals import in_percent, share_interval
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.format.scale import UNIT_SCALE


class _Counted:
    """The tasks that a row covers."""

    def __init__(self, task_set: TaskSet, performance: Performance, kind: PoolKind) -> None:
        self.kind = kind
        self.is_graded = task_set.origin.quality_scale is not None
        self.kept = performance.counted
        self.tasks = int(performance.counted.sum())
        groups = task_set.clusters
        self.groups: Ints | None = None if groups is None else groups[self.kept]

    def total(self, values: Floats) -> float:
        total = round(float(values[self.kept].sum()), 9)
        return int(total) if self.kind == "prefix" and total.is_integer() else total

    def percent(self, values: Floats) -> float | None:
        return _percent(round(float(values[self.kept].sum()), 7), self.tasks)

    def interval(self, values: Floats) -> tuple[float, float] | None:
        return share_interval(values[self.kept], self.groups, graded=self.is_graded)

    def interval_pct(self, values: Floats) -> tuple[float, float] | None:
        return in_percent(self.interval(values))


def row_of(
    task_set: TaskSet,
    split: str,
    policy: Policy,
    performance: Performance,
    kind: PoolKind,
    by: str | None = None,
    agreement: Floats | None = None,
) -> Row:
    """`agreement` is, for each task, the chance that it answers as some baseline does."""
    own, follows_clock = _Counted(task_set, performance, kind), follows_the_clock(policy)
    tasks, answered = own.tasks, own.total(performance.answered)
    figures: dict[str, Any] = {}
    if task_set.labelled.shows_accuracy:
        figures |= _accuracy(own, performance) | _quality(task_set, own, performance)
        if not (own.is_graded or task_set.ran_live) and task_set.supports(policy):
            figures |= _passes(task_set, own, policy)
    if agreement is not None:
        figures["agreement_pct"] = own.percent(agreement)
        figures["agreement_interval_pct"] = own.interval_pct(agreement)
    right_answers = 0 if own.is_graded else figures.get("correct", 0)
    return Row(
        split=split,
        n=policy.n,
        policy=policy.name,
        score=policy.score,
        parameters=dict(policy.parameters),
        deadline_ms=policy.deadline_ms,
        spare=policy.spare,
        max_in_flight=policy.max_in_flight,
        choices=policy.choices,
        arms=policy.arms or task_set.arms[:1],
        then=policy.then.fields() if policy.then else None,
        text=str(policy),
        by=by,
        tasks=tasks,
        answered=answered,
        answer_rate_pct=_percent(answered, tasks),
        unknown_tasks=own.total(performance.unknown),
        **figures,
        mean_candidates=round(own.total(performance.drawn) / tasks, 4) if tasks else None,
        stage_shares_pct=_stage_shares(performance.handed_over[own.kept]),
        **_costs(task_set, performance.spent, tasks, Fraction(str(right_answers))),
        latency=latency_of(task_set, policy, performance),
        untimed_tasks=len(task_set) - tasks,
        lag_sensitive_tasks=int(performance.lag_sensitive.sum()),
        deadline_extrapolated=(
            follows_clock and task_set.has_times and not at_own_fan_out(task_set, policy)
        ),
        picks_by_length=follows_clock and not task_set.has_times,
    )


def _accuracy(own: _Counted, performance: Performance) -> dict[str, Any]:
    correct, available = own.total(performance.correct), own.total(performance.available)
    return {
        "correct": correct,
        "correct_per_task_pct": _percent(correct, own.tasks),
        "interval_pct": own.interval_pct(performance.correct),
        "accuracy_when_answered_pct": _percent(correct, own.total(performance.answered)),
        "available_correct_tasks": available,
        "missed_available_correct_tasks": max(0, round(available - correct, 9)),
    }


def _quality(task_set: TaskSet, own: _Counted, performance: Performance) -> dict[str, Any]:
    """In the scale's own units. Right and wrong are 1 and 0."""
    scale = task_set.origin.quality_scale
    if not own.tasks:
        return {"quality_scale": scale}

    def on_scale(share: float) -> float:
        return round((scale or UNIT_SCALE).quality_at(share), 6)

    bounds = own.interval(performance.correct)
    best = on_scale(own.total(performance.available) / own.tasks)
    return {
        "quality_scale": scale,
        "mean_quality": on_scale(own.total(performance.correct) / own.tasks),
        "quality_interval": bounds and (on_scale(bounds[0]), on_scale(bounds[1])),
        "best_available_quality": None if task_set.ran_live else best,  # It may not draw all n.
    }


def _passes(task_set: TaskSet, own: _Counted, policy: Policy) -> dict[str, Any]:
    some, every = pass_rates(task_set, policy.pool_sizes)
    return {
        "pass_at_n_pct": own.percent(some),
        "pass_at_n_interval_pct": own.interval_pct(some),
        "pass_all_n_pct": own.percent(every),
    }


def _costs(
    task_set: TaskSet, spent: dict[str, Fraction], tasks: int, correct: Fraction
) -> dict[str, Any]:
    """The row's figures of cost. Each is left out unless all that it rests on is known."""
    spending, known = task_set.candidates.spending, spent["known"]
    costs: dict[str, Any] = {"unknown_cost_calls": round(float(spent["unknown"]), 6)}
    if not tasks:
        return costs
    costs["known_cost_usd"] = spending.usd(known)
    costs["mean_known_output_tokens"] = float(spent["output_tokens"] / tasks)
    if not spent["unknown_output"]:
        costs["mean_output_tokens"] = costs["mean_known_output_tokens"]
    if spending.unit == "tokens":
        costs["mean_tokens"] = float(known / tasks)
    if task_set.origin.gaps:
        return costs
    if not spent["unbounded"]:
        costs["upper_cost_usd"] = spending.usd(known + spent["slack"])
    if not spent["unknown"]:
        costs["policy_cost_usd"] = costs["known_cost_usd"]
        costs["cost_per_task_usd"] = spending.usd(known / tasks)
        if correct:
            costs["cost_per_correct_usd"] = spending.usd(known / correct)
    return costs


def _stage_shares(handed_over: Floats) -> list[float] | None:
    if not handed_over.size:
        return None
    return [100.0, *(round(100 * float(share), 2) for share in handed_over.mean(axis=0))]


def _percent(part: float, whole: float) -> float | None:
    return round(part / whole * 100, 2) if whole else None


def row_findings(rows: Sequence[Row]) -> list[Finding]:
    found = []
    if any(row.unknown_cost_calls for row in rows):
        said = "Some calls are of unknown cost. A policy that launches one has a cost range."
        found.append(warning("unknown_cost", said))
    if untimed := max(row.untimed_tasks for row in rows):
        said = f"Rows that need times leave out {counted(untimed, 'task')} without them."
        found.append(warning("untimed_tasks", said, untimed))
    if any(row.deadline_extrapolated for row in rows if row.tasks):
        said = (
            "Some picks depend on times that were taken with more or fewer calls in flight than "
            "the policy has. A server answers more slowly when it has more requests at once, so "
            "live results may differ."
        )
        found.append(warning("extrapolated_times", said))
    if any(row.picks_by_length for row in rows):
        said = (
            "Some picks depend on which candidates end first. The source has no times, so those "
            "with fewer output tokens are assumed to."
        )
        found.append(note("lengths_for_times", said))
    if sensitive := max(row.lag_sensitive_tasks for row in rows):
        found.append(lag_finding(sensitive))
    return found
