"""Two runs or policies side by side, or a prediction beside its live run, and a gate on either."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import msgspec
import numpy as np

from runoff_replay.arrays import Floats
from runoff_replay.comparing import prediction
from runoff_replay.comparing.changes import change, cost_change, saving_usd
from runoff_replay.comparing.comparison import Comparison, Side, Source
from runoff_replay.comparing.gate import Allowance, Loss, fewer_answers, limit_results
from runoff_replay.comparing.prediction import Figures
from runoff_replay.comparing.sides import (
    Argument,
    GivenPolicy,
    PolicyOnTasks,
    both_sides,
    held_out,
    on_shared_tasks,
    on_tasks,
    unshared,
)
from runoff_replay.comparing.what_ran import made_picks, says_unfinished, what_ran
from runoff_replay.data.served import given_up, has_several_policies, run_by
from runoff_replay.data.splits import group_count
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.latency import summarised
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.settings import AnyRule
from runoff_replay.stats.intervals import paired, rounded
from runoff_replay.stats.ladder import FEWEST_TASKS
from runoff_replay.trials.figures import row_findings
from runoff_replay.trials.profile import profile_of
from runoff_replay.trials.trials import Trial
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import Finding, Severity, blockers, distinct, note, warning
from runoff_traces.format.scale import UNIT_SCALE

OWN_PICKS: Final = "own picks"  # A row's policy, where the user's program picked the answers.


def compare(
    first: Argument,
    second: Argument,
    allowance: Allowance,
    sweep: Sweep,
    *,
    on: TaskSet | None = None,
    policy: Policy | None = None,
    rules: Sequence[AnyRule] = (),
    by: str | None = None,
) -> Comparison:
    """Raises InputError for runs with no task in common, unless one predicts the other."""
    if on is None:
        first, second = _served_by(first, second, rules), _served_by(second, first, rules)
    for frozen, run in ((first, second), (second, first)):
        if not (isinstance(frozen, GivenPolicy) and isinstance(run, TaskSet)):
            continue
        if on is None and run.ran_live and frozen.file:
            _refuse_by(by)
            return _against_file(frozen, run, allowance, rules)

    a, b = both_sides(first, second, on, policy, rules)
    _require_one_scale(a.task_set, b.task_set)
    findings = _findings([a, b], allowance)
    predicts = a.policy == b.policy and a.task_set.ran_live != b.task_set.ran_live
    shared = on_shared_tasks(a, b)
    if shared is None:
        if not predicts:
            raise InputError(
                f"{a.task_set.name} and {b.task_set.name} have no task id in common, so their "
                "results cannot be paired."
            )
        _refuse_by(by)
        recorded, live = (b, a) if a.task_set.ran_live else (a, b)
        side, trial = _side(held_out(recorded), sweep)
        return _predicted(side, Figures(side.row, profile_of(trial)), live, allowance, findings)

    for whole, part in zip((a, b), shared, strict=True):
        findings += unshared(whole, part, gated=bool(allowance.limits))
    a, b = shared
    comparison = _paired(a, b, allowance, sweep, findings, predicts=predicts)
    if by is None:
        return comparison
    parts = {}
    for value, task_set in a.task_set.by(by).items():
        ids = task_set.tasks["task_id"]
        parts[value] = _paired(on_tasks(a, ids), on_tasks(b, ids), Allowance(), sweep, [])
    return replace(comparison, by=parts)


def _served_by(run: Argument, other: Argument, rules: Sequence[AnyRule]) -> Argument:
    """Beside a policy, a recording in which the policy changed stands for what that one served."""
    if isinstance(run, TaskSet) and isinstance(other, GivenPolicy) and has_several_policies(run):
        return run_by(run, other.policy, rules)
    return run


def _paired(
    a: PolicyOnTasks,
    b: PolicyOnTasks,
    allowance: Allowance,
    sweep: Sweep,
    findings: list[Finding],
    *,
    predicts: bool = False,
) -> Comparison:
    (side_a, trial_a), (side_b, trial_b) = _side(a, sweep), _side(b, sweep)
    ran_a, ran_b = trial_a.performance, trial_b.performance
    both = ran_a.counted & ran_b.counted
    if not both.any():
        raise InputError("No task has the times that both policies need.")
    findings = [*findings, *row_findings([side_a.row, side_b.row])]
    grouped = a.task_set if a.task_set.clusters is not None else b.task_set
    groups = grouped.clusters
    shared_groups = None if groups is None else groups[both]
    source: Source = "measured" if side_a.basis == side_b.basis == "measured" else "replayed"
    losses = {}

    accuracy = None
    if a.task_set.has_labels and b.task_set.has_labels:
        least, most = (gain[both] for gain in _gains(trial_a, trial_b))
        accuracy = paired(least, shared_groups, -(allowance.max_drop or 0), most=most)
        drop = prediction.negated(Loss(rounded(100 * least.mean()), accuracy.interval_points))
        losses["max_drop"] = drop.plus(_unlabelled_points(a.task_set))

    if side_b.basis == "measured":
        lost = paired((ran_a.answered - ran_b.answered)[both], shared_groups)
        findings += fewer_answers(allowance, Loss(lost.points, lost.interval_points))

    cost, unit = None, a.task_set.candidates.spending.unit
    if unit == b.task_set.candidates.spending.unit:
        cost = cost_change(trial_a, trial_b, groups, source)
        losses["max_cost_increase"] = Loss(cost.pct, cost.interval_pct)
    else:
        said = "The two sides' costs are in different units, so they are not compared."
        findings.append(warning("cost_units_differ", said, fix="Give both runs `prices`."))

    timed_as_run = side_a.row.latency.source == side_b.row.latency.source == "measured"
    timing: Source = "measured" if timed_as_run else "extrapolated"
    latency = change(ran_b.latency_ms, ran_a.latency_ms, groups, timing)
    if latency and timed_as_run:
        losses["max_latency_increase"] = Loss(latency.pct, latency.interval_pct)

    comparison = Comparison(
        a=side_a,
        b=side_b,
        cost_unit=unit,
        too_few_tasks=group_count(grouped) < FEWEST_TASKS,
        accuracy=accuracy,
        cost=cost,
        latency=latency,
        draws=change(ran_b.drawn, ran_a.drawn, groups, source),
        saving_usd=saving_usd(side_a.row, side_b.row),
        gate=list(limit_results(allowance, losses, blocked=_blocks_a_gate(findings))),
        findings=distinct(findings),
    )
    if not predicts:
        return comparison
    of_a, of_b = Figures(side_a.row, profile_of(trial_a)), Figures(side_b.row, profile_of(trial_b))
    if a.task_set.ran_live:
        return _with_prediction(comparison, of_b, of_a, allowance)
    return _with_prediction(comparison, of_a, of_b, allowance)


def _gains(a: Trial, b: Trial) -> tuple[Floats, Floats]:
    """For each task, the least and the most that B's quality less A's can be."""
    unknown_a, unknown_b = a.performance.unknown, b.performance.unknown
    if a.task_set.candidates is b.task_set.candidates:  # Both policies met the same lost calls.
        shared = np.minimum(unknown_a, unknown_b)
        unknown_a, unknown_b = unknown_a - shared, unknown_b - shared
    known = b.performance.correct - a.performance.correct
    return known - unknown_a, known + unknown_b


def _unlabelled_points(task_set: TaskSet) -> float:
    """What A may be ahead by, on the tasks that were left out for lacking a label."""
    count = sum(found.count for found in task_set.left_out if found.code == "unlabelled_tasks")
    return 100 * count / (len(task_set) + count)


def _require_one_scale(a: TaskSet, b: TaskSet) -> None:
    ours, theirs = (side.origin.quality_scale or UNIT_SCALE for side in (a, b))
    if a.has_labels and b.has_labels and ours != theirs:
        raise InputError(
            f"{a.name} is graded on {ours} and {b.name} on {theirs}, so "
            "their quality cannot be compared."
        )


def _against_file(
    frozen: GivenPolicy, run: TaskSet, allowance: Allowance, rules: Sequence[AnyRule]
) -> Comparison:
    place, policy, file = frozen
    assert file is not None
    predicted = prediction.frozen_figures(file)
    live = PolicyOnTasks(run, run.live_policy(rules), as_it_ran=True)
    if live.policy != run.fit(policy):
        raise InputError(f"{run.name}: was run by {live.policy}, but {place} is {policy}.")
    side = Side(place, policy, "predicted", predicted.row)
    return _predicted(side, predicted, live, allowance, _findings([live], allowance))


def _predicted(
    side: Side,
    predicted: Figures,
    live: PolicyOnTasks,
    allowance: Allowance,
    findings: list[Finding],
) -> Comparison:
    """The two have no task in common, so nothing is paired."""
    live_side, trial = _side(live, Sweep())
    comparison = Comparison(
        a=side,
        b=live_side,
        cost_unit=live.task_set.candidates.spending.unit,
        too_few_tasks=min(side.row.tasks, group_count(live.task_set)) < FEWEST_TASKS,
        findings=distinct([*findings, *row_findings([live_side.row])]),
    )
    cancelled = given_up(live.task_set)
    measured = Figures(live_side.row, profile_of(trial), cancelled)
    comparison = _with_prediction(comparison, predicted, measured, allowance)
    checks = comparison.prediction or []
    findings = [*comparison.findings, *fewer_answers(allowance, prediction.answers_lost(checks))]
    losses = prediction.losses(
        checks, allowance, 100 * cancelled / (cancelled + len(live.task_set))
    )
    gate = limit_results(allowance, losses, blocked=_blocks_a_gate(findings))
    return replace(comparison, gate=list(gate), findings=findings)


def _blocks_a_gate(findings: Sequence[Finding]) -> bool:
    return bool(blockers(findings)) or any(found.code == "fewer_answers" for found in findings)


def _with_prediction(
    comparison: Comparison, predicted: Figures, measured: Figures, allowance: Allowance
) -> Comparison:
    checks = prediction.checks(predicted, measured, allowance)
    held = prediction.held(checks)
    unfinished = any(map(says_unfinished, comparison.findings))
    if held and (comparison.too_few_tasks or unfinished or blockers(comparison.findings)):
        held = None
    findings = list(comparison.findings)
    if prediction.lacks_prices(predicted.row, measured.row):
        said = (
            "The prediction is in dollars, and the run has no prices. The policy asks several "
            "models, so its tokens do not tell its cost."
        )
        findings.append(warning("no_price", said, fix="Give `prices`."))
    return replace(comparison, prediction=checks, held=held, findings=findings)


def _side(compared: PolicyOnTasks, sweep: Sweep) -> tuple[Side, Trial]:
    task_set, policy, as_it_ran = compared
    if not as_it_ran:
        (performance,) = sweep.performances(task_set, [policy])
        trial = Trial(task_set, "all", policy, performance, sweep.pools)
        return Side(task_set.name, policy, "replayed", trial.row), trial

    picked = made_picks(task_set)
    performance = what_ran(task_set, policy, sweep)
    trial = Trial(task_set, "all", policy, performance, "prefix" if picked else sweep.pools)
    latency = summarised(performance.latency_ms, "measured")
    row = msgspec.structs.replace(trial.row, latency=latency, deadline_extrapolated=False)
    if picked and not task_set.ran_live:
        most = int(task_set.sizes.max())
        row = msgspec.structs.replace(row, policy=OWN_PICKS, text=OWN_PICKS, score=None, n=most)
        return Side(task_set.name, None, "measured", row), trial
    return Side(task_set.name, policy, "measured", row), trial


def _findings(sides: Sequence[PolicyOnTasks], allowance: Allowance) -> list[Finding]:
    found = []
    several = len({side.task_set.name for side in sides}) > 1
    for task_set, _, as_it_ran in sides:
        for finding in task_set.findings():
            if as_it_ran and finding.code == "calls_outside_candidates":
                continue  # What really ran includes those calls.
            found.append(_of_side(finding, task_set.name if several else "", allowance))
        if not task_set.has_labels:
            said = f"{task_set.name} has no labels, so accuracy is not compared."
            found.append(note("no_labels", said))
    return found


def _of_side(finding: Finding, name: str, allowance: Allowance) -> Finding:
    """It names its side, and an unfinished run stops a gate."""
    if not finding.message.startswith(name):
        finding = msgspec.structs.replace(finding, message=f"{name}: {finding.message}")
    if allowance.limits and says_unfinished(finding):
        fix = "A gate needs a finished run."
        finding = msgspec.structs.replace(finding, severity=Severity.BLOCKING, fix=fix)
    return finding


def _refuse_by(by: str | None) -> None:
    if by not in (None, "policy"):  # A prediction covers one policy's requests already.
        raise InputError("`by` needs the same tasks on both sides, and a prediction has others.")
