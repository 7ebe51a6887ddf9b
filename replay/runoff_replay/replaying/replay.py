"""Replay: a row for each split and policy, with the pick on each task and a diagnosis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Final

import msgspec
import numpy as np
import polars as pl

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.costs import Unit
from runoff_replay.data.served import by_policy, has_several_policies
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.pairing import agreement
from runoff_replay.engine.sweep import PoolKind, Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.schedule import deepest
from runoff_replay.replaying.diagnose import Diagnosis, diagnose
from runoff_replay.trials.figures import row_findings, row_of
from runoff_replay.trials.lineup import Grid, full_vote, lineup
from runoff_replay.trials.rows import Row, frame_of
from runoff_traces.base.documents import Result
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, distinct, note, warning
from runoff_traces.format.vocabulary import Split
from runoff_traces.tables.parts import grading_advice

MAX_TASKS_WITH_DIAGNOSTICS: Final = 10_000
MAX_VALUES_BY: Final = 1_000


@dataclass(frozen=True, slots=True)
class Picks:
    """What one row picked on each task, kept small until someone asks."""

    task_set: TaskSet
    launch: Ints
    available: Floats  # The best quality that it could have drawn, from 0 to 1.
    counted: Flags

    def frame(self) -> pl.DataFrame:
        task_set = self.task_set
        ids = {
            "task_id": task_set.tasks["task_id"],
            "selected_id": task_set.picked_values("candidate_id", self.launch),
        }
        quality = task_set.picked_quality(self.launch)
        scale = task_set.origin.quality_scale
        labels: dict[str, Any] = {}
        if scale:
            labels["selected_quality"] = scale.quality_at(quality)
            labels["best_available_quality"] = scale.quality_at(self.available)
        elif task_set.has_labels:
            labels["selected_correct"] = quality == 1
            labels["correct_available"] = self.available > 0
            labels["missed_available_correct"] = (self.available > 0) & (quality != 1)
        return pl.DataFrame(ids | labels).filter(self.counted)


@dataclass(frozen=True, kw_only=True)
class Replay(Result):
    """What each policy would have answered, cost and taken. `rows` is `records` as a frame."""

    kind: str
    pools: PoolKind
    seed: int
    threshold: float | None
    cost_unit: Unit
    records: list[Row] = field(repr=False)
    # None for the run of a live policy. With several arms, it is that of the most accurate.
    diagnosis: Diagnosis | None = field(repr=False)
    diagnosis_by_arm: dict[str, Diagnosis] = field(repr=False, default_factory=dict)
    by: str | None = None  # The column whose values the rows are for.
    agreement_with: str | None = None  # Without labels: the policy that the rows are held against.
    only_labels: bool = False  # The source has no answers and no scores to select by.
    findings: Sequence[Finding]
    validation: str
    input_sha256: dict[str, str]
    picks: list[Picks] | None = field(repr=False)  # For each row, where they are kept.

    @cached_property
    def rows(self) -> pl.DataFrame:
        return frame_of(self.records)

    def diagnostics(self, row: int) -> pl.DataFrame | None:
        """A row's pick on each task. None over all pools, or for many tasks without `decisions`."""
        return self.picks[row].frame() if self.picks else None

    def contents(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "threshold": self.threshold,
            "trace_sha256": self.input_sha256.get("traces"),
            "input_sha256": self.input_sha256,
            "pools": self.pools,
            "seed": self.seed,
            "cost_unit": self.cost_unit,
            "validation": self.validation,
            "caveats": self.caveats,
            "by": self.by,
            "agreement_with": self.agreement_with,
            "diagnosis": self.diagnosis,
            "diagnosis_by_arm": self.diagnosis_by_arm,
            "rows": [
                {**record.document(), "diagnostics": self.diagnostics(row)}
                for row, record in enumerate(self.records)
            ],
        }


def replay(
    task_set: TaskSet,
    grid: Grid,
    sweep: Sweep,
    *,
    input_sha256: dict[str, str],
    decisions: bool = False,
    by: str | None = None,
) -> Replay:
    if by in (None, "policy") and has_several_policies(task_set):
        alone = partial(replay, input_sha256=input_sha256, decisions=decisions)
        return _joined([(text, alone(own, grid, sweep)) for text, own in by_policy(task_set)])
    only_labels = not (task_set.candidates.has_answers or task_set.candidates.score_names)
    if only_labels and not task_set.ran_live:
        task_set.require_labels()
    task_set = task_set.with_enough(grid.largest_n)
    # This prices every call, so it goes before other arrays are made.
    findings = task_set.findings(task_set.scores(grid.scores) if grid.scores else None)
    planned = lineup(task_set, grid)
    policies = planned.policies
    has_labels, baseline = task_set.labelled.shows_accuracy, None
    if not has_labels:
        findings.append(_no_labels(task_set))
        baseline = None if task_set.ran_live else full_vote(task_set)
    keep_picks = sweep.pools == "prefix" and (
        decisions or len(task_set) <= MAX_TASKS_WITH_DIAGNOSTICS
    )
    kept = [
        one
        for split, value, part in _parts(task_set, by)
        for one in _rows(part, split, value, policies, baseline, sweep, keep_picks=keep_picks)
    ]
    records = [row for row, _ in kept]

    findings += planned.findings + row_findings(records)
    diagnoses = {}
    if planned.own:
        findings += _live_findings(task_set, planned.own)
    elif has_labels:
        diagnoses = _diagnoses(task_set, policies, task_set.scores(grid.scores), sweep)
    return Replay(
        kind=task_set.origin.kind,
        pools=sweep.pools,
        seed=sweep.seed,
        threshold=planned.threshold,
        cost_unit=task_set.candidates.spending.unit,
        records=records,
        diagnosis=max(diagnoses.values(), key=lambda one: one.correct_tasks, default=None),
        diagnosis_by_arm={arm: one for arm, one in diagnoses.items() if arm is not None},
        by=by,
        agreement_with=str(baseline) if baseline else None,
        only_labels=only_labels,
        findings=findings,
        validation=_validated(records),
        input_sha256=input_sha256,
        picks=[picks for _, picks in kept if picks] or None,
    )


def _joined(replays: Sequence[tuple[str | None, Replay]]) -> Replay:
    """One result from those of each live policy's own tasks."""
    parts = [part for _, part in replays]
    rows = [
        (msgspec.structs.replace(row, by=text), part.picks and part.picks[index])
        for text, part in replays
        for index, row in enumerate(part.records)
    ]
    rows.sort(key=lambda pair: pair[0].split != Split.CALIBRATION.value)
    baselines = dict.fromkeys(part.agreement_with for part in parts)
    picks = [picks for _, picks in rows if picks]
    return replace(
        parts[0],
        by="policy",
        agreement_with=" or ".join(filter(None, baselines)) or None,
        records=[row for row, _ in rows],
        picks=picks if len(picks) == len(rows) else None,
        findings=distinct(finding for part in parts for finding in part.findings),
    )


def _parts(task_set: TaskSet, by: str | None) -> Iterator[tuple[Split, str | None, TaskSet]]:
    """The sets of tasks that get rows of their own: each split, and in it each value of `by`."""
    parts = {None: task_set} if by is None else task_set.by(by)
    if len(parts) > MAX_VALUES_BY:
        raise InputError(
            f"`by`: {by} has {len(parts):,} values, and the limit is {MAX_VALUES_BY:,}."
        )
    for split in (Split.CALIBRATION, Split.TEST):
        for value, part in parts.items():
            if len(in_split := part.split(split)):
                yield split, value, in_split


def _rows(
    task_set: TaskSet,
    split: Split,
    value: str | None,
    policies: Sequence[Policy],
    baseline: Policy | None,
    sweep: Sweep,
    *,
    keep_picks: bool,
) -> Iterator[tuple[Row, Picks | None]]:
    theirs = None
    if baseline:
        sweep = replace(sweep, paired=True)
        (theirs,) = sweep.performances(task_set, [baseline])
    for policy, ours in zip(policies, sweep.performances(task_set, policies), strict=True):
        agrees = agreement(task_set, ours, theirs) if theirs else None
        row = row_of(task_set, split.value, policy, ours, sweep.pools, value, agrees)
        picks = None
        if keep_picks:
            picks = Picks(task_set, ours.pick.astype(np.int32), ours.available, ours.counted)
        yield row, picks


def _diagnoses(
    task_set: TaskSet, policies: Sequence[Policy], scores: Sequence[str], sweep: Sweep
) -> dict[str | None, Diagnosis]:
    """For each arm that was drawn from, at the most candidates that were."""
    return {
        arm: diagnose(task_set.only_arm(arm), scores, n, sweep)
        for arm, n in deepest(policies).items()
    }


def _no_labels(task_set: TaskSet) -> Finding:
    advice = grading_advice(task_set.origin.parts)
    said = "Labels are lacking, so these figures say nothing of how often an answer is right."
    return note("no_labels", said, fix=advice or "Give labels in a file, with `labels`.")


def _live_findings(task_set: TaskSet, own: Policy) -> list[Finding]:
    (performance,) = Sweep().performances(task_set, [own])
    replayed = task_set.picked_values("candidate_id", performance.pick)
    differs = replayed.ne_missing(task_set.tasks["pick"]).to_numpy() & performance.counted
    names = task_set.tasks["task_id"].filter(differs)
    if names.is_empty():
        return []
    said = f"The live pick differs from replay's on {counted(len(names), 'task')}: {listed(names)}."
    return [warning("live_pick_differs", said, len(names), names)]


def _validated(rows: list[Row]) -> str:
    """Check what must hold of any result, and name the checks. A failure is a fault of ours."""
    rounding, nested = 1e-6, False
    available: dict[tuple[object, ...], tuple[int, float]] = {}
    for row in sorted(rows, key=lambda row: row.n):
        if not (row.correct or 0) - rounding <= row.answered <= row.tasks + rounding:
            raise AssertionError(f"Counts are out of bounds in {row}")
        within_reach = row.available_correct_tasks or 0
        if row.pass_at_n_pct is not None and not row.untimed_tasks and row.then is None:
            pools = (row.split, row.by, row.arms)
            n, fewer = available.get(pools, (row.n, 0))
            if within_reach < fewer - rounding:
                raise AssertionError(f"Availability falls as n grows in {row}")
            nested |= n < row.n
            available[pools] = row.n, within_reach
    return "passed: bounds, nested availability" if nested else "passed: bounds"
