"""Gather all that can be said of a source, for one page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, Unpack

import polars as pl

from runoff.api.account import account, steps_with_tools
from runoff.api.decide import goal_of
from runoff.api.load import Source, load
from runoff.api.overwriting import protect
from runoff.api.replay import input_hashes, read_task_set
from runoff.options.decide import GoalOptions
from runoff.options.declare import File, flags_of, only, with_options
from runoff.options.load import LoadOptions
from runoff.options.report import ReportOptions
from runoff.options.values import as_list
from runoff.page.parts import Parts, Subject, Tries
from runoff.views import names
from runoff_judging.report import JudgeReport, read_report
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.decide import decide
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rules.best_of import FIRST
from runoff_replay.replaying.replay import replay
from runoff_replay.replaying.variations import deadline_curve, schedules
from runoff_replay.showing.missed_tasks import MissedTask, losses
from runoff_replay.trials.lineup import Grid
from runoff_replay.trials.rows import Row
from runoff_traces.base.documents import Result
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import as_path, write_atomically
from runoff_traces.base.findings import Finding
from runoff_traces.format.vocabulary import Split
from runoff_traces.sources import read_content
from runoff_traces.tables.schema import Recording

__all__ = ["Report", "report"]

MOST_SCORES: Final = 12


@dataclass(frozen=True, kw_only=True)
class Report(Parts, Result):
    """The results on one page. A part that the source has no data for is None, or empty.

    Where there is a decision, `replay`, `deadlines` and `missed` are from the tasks that it
    reports on, so that their figures can be held against its own.
    """

    findings: Sequence[Finding] = ()

    @property
    def missed(self) -> list[MissedTask]:
        """The first few tasks on which the page's policy passes over a right answer."""
        return self.subject.losses.missed if self.subject and self.subject.losses else []

    def to_html(self) -> str:
        """The whole page. It holds no script and loads nothing."""
        from runoff.page.document import page

        return page(self)

    def save(self, path: File) -> None:
        write_atomically(Path(path), self.to_html().encode())

    def contents(self) -> dict[str, Any]:
        return {
            "decision": self.decision and self.decision.document(),
            "no_decision": self.no_decision,
            "replay": self.replay and self.replay.document(),
            "deadlines": self.deadlines and self.deadlines.document(),
            "missed": self.missed,
            "pass_rates": self.tries and self.tries.replay.document(),
            "ledger": self.ledger.document(),
            "steps": self.steps,
            "judges": [judge.document() for judge in self.judges],
        }

    def _repr_html_(self) -> str:
        from runoff.page.notebook import framed

        return framed(self.to_html())


@with_options
def report(source: Source, output: File | None = None, **options: Unpack[ReportOptions]) -> Report:
    """The decision, the evidence for it and the ledger, for one HTML page.

    Where the source cannot support a decision, as without answers, `no_decision` says why.

    Args:
        source: What `load` reads. The folder of a judge's check, among the paths, adds its report.
        output: The file to write the page to.

    Raises:
        InputError: The input is malformed, or cannot support a limit that was given.
    """
    inputs = [*as_list(source), options["prices"], options["labels"]]
    protect(output, *inputs)
    judges, runs = _judges_and_runs(source)
    recording = load(runs, **only(LoadOptions, options))
    if len(as_list(options["score"]) or recording.score_names) > MOST_SCORES:
        raise InputError(
            f"{recording.origin.name}: a report shows up to {MOST_SCORES} scores. Choose with "
            f"`score` among: {listed(recording.score_names, 20)}."
        )
    # The lab's deadline table needs labels, and the ledger must not.
    if not _is_graded(recording):
        recording = replace(recording, origin=replace(recording.origin, policies=None))
    ledger = account(recording, prices=options["prices"], executor=options["executor"])
    paths = [os.fspath(path) for path in inputs if isinstance(path, str | os.PathLike)]
    steps = steps_with_tools(recording, options["prices"])
    found = Report(ledger=ledger, judges=judges, paths=paths, steps=steps)
    options["labels"] = None  # They are in the recording by now.
    found = _with_evidence(found, recording, options, is_check=len(judges) == len(as_list(source)))
    found = replace(found, findings=(found.decision or found.replay or ledger).findings)
    if found.missed:
        content = read_content(recording, [task.task_id for task in found.missed])
        if options["include_content"]:
            found = replace(found, content=content)
        elif content.tasks["input"].count() or content.candidates["output"].count():
            found = replace(found, withholds_content=True)
    if output is not None:
        found.save(output)
    return found


def _with_evidence(
    found: Report, recording: Recording, options: ReportOptions, *, is_check: bool
) -> Report:
    """Add the decision if there can be one, and then whatever can be replayed.

    The calls of a judge's check look like answers without labels, but are nothing to decide on.
    """
    goal, scores = goal_of(options), as_list(options["score"])
    given: dict[str, Any] = {**options, "deadline_ms": options["deadline_ms"] or None}
    has_goal = any(given[name] != flag.default for name, flag in flags_of(GoalOptions).items())
    sweep = Sweep("all", options["seed"], options["executor"])
    ran_live = recording.tasks["policy"].count() > 0
    try:
        task_set = read_task_set(recording, options, keeps_unlabelled=True)
        if is_check:
            task_set.require_labels()
    except InputError as error:
        if has_goal or scores or options["threshold"] is not None or _is_graded(recording):
            raise
        return replace(found, no_decision=str(error))

    hashes = input_hashes(task_set, options["prices"])
    can_pick = task_set.candidates.has_answers or bool(task_set.candidates.score_names)
    has_labels = task_set.labelled.shows_accuracy
    if has_labels and not (can_pick or ran_live or recording.origin.quality_scale):
        found = replace(found, tries=_tries(task_set, sweep, hashes))
    try:
        found = replace(found, decision=decide(task_set, goal, scores, sweep, input_sha256=hashes))
    except InputError as error:
        if has_goal:
            raise
        if not has_labels:
            is_bare = not (can_pick or task_set.has_labels)
            return replace(found, no_decision=str(error), is_bare=is_bare)
        found = replace(found, no_decision=None if ran_live else str(error))
    if found.decision:
        task_set, ran_live = found.decision.reported_tasks, False
    elif ran_live:
        sweep = replace(sweep, pools="prefix")
    # The curves show the chosen rule with its own settings. A threshold suits only its own score.
    frozen = found.decision.frozen if found.decision else None
    settings = {**frozen.policy.parameters} if frozen else {}
    grid = Grid(scores=scores, parameters=settings | {"threshold": options["threshold"]})
    replayed = replay(task_set, grid, sweep, input_sha256=hashes)
    found = replace(found, replay=replayed)

    policy, row, role = _subject(found, task_set)
    tasks = task_set if found.decision else task_set.split(Split(row.split)).with_enough()
    subject = Subject(
        policy=policy,
        row=row,
        role=role,
        ran_live=ran_live,
        schedules=[] if ran_live else schedules(tasks, policy, row, sweep),
        losses=losses(recording, tasks, policy) if has_labels and not found.tries else None,
    )
    if ran_live or not has_labels:
        return replace(found, subject=subject)
    deadlines = deadline_curve(tasks, policy, row, replayed, as_list(options["deadline_ms"]), sweep)
    return replace(found, subject=subject, deadlines=deadlines)


def _tries(task_set: TaskSet, sweep: Sweep, hashes: dict[str, str]) -> Tries:
    """Nothing is chosen here, so no task needs to be held out but for a declared split."""
    task_set = task_set.with_enough()
    rates = replay(task_set, Grid(rules=[FIRST]), sweep, input_sha256=hashes)
    candidates = task_set.candidates
    by_task = (
        candidates.recording.candidates.with_columns(right=candidates.labels.correct)
        .filter(task_set.split(Split(rates.records[-1].split)).holds() & ~candidates.labels.missing)
        .group_by("task_id", "arm", maintain_order=True)
        .agg(pl.sum("right"), tries=pl.len(), ms=pl.col("end_ms") - pl.col("start_ms"))
    )
    return Tries(rates, by_task)


def _subject(found: Report, task_set: TaskSet) -> tuple[Policy, Row, str]:
    """The policy that the page is about, its row, and its role."""
    decision = found.decision
    if decision and decision.frozen:
        return decision.frozen.policy, decision.frozen.test, names.role(decision)
    if decision:
        return decision.baseline.policy, decision.baseline.test, "baseline"
    assert found.replay is not None
    rows = [row for row in found.replay.records if row.split == found.replay.records[-1].split]
    if task_set.ran_live:
        return task_set.fit(task_set.live_policy()), rows[-1], "live"
    best = max(rows, key=lambda row: (row.correct_per_task_pct or 0, -(row.mean_candidates or 0)))
    return task_set.fit(Policy.parse(best.text)), best, "most accurate"


def _judges_and_runs(source: Source) -> tuple[list[JudgeReport], Source]:
    """A check's folder is a run too, but its calls are no part of a run that is given beside it."""
    if isinstance(source, Recording):
        return [], source
    paths = [source] if isinstance(source, str | os.PathLike) else source
    reports = [read_report(as_path(path)) for path in paths]
    runs = [path for path, found in zip(paths, reports, strict=True) if found is None]
    return [found for found in reports if found], runs or paths


def _is_graded(recording: Recording) -> bool:
    """Whether it has what a replay needs, so that a refusal means that the input is at fault."""
    has_labels = recording.labels is not None and not recording.labels.is_empty()
    return has_labels and recording.tasks["whole"].any() and not recording.origin.not_replayable
