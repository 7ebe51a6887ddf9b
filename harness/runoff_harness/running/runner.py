"""Record a run: lay out its tasks, leave out what is done already, and schedule the rest."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path

from runoff_exporters.line_file import LineFile, json_line
from runoff_harness.answers.method import check_references
from runoff_harness.calling.candidates import Job
from runoff_harness.calling.cost_bounds import CostBounds
from runoff_harness.recording.extension import TASKS_HASH
from runoff_harness.recording.opening import Opening, next_manifest
from runoff_harness.recording.segment import recording
from runoff_harness.recording.writer import RunWriter
from runoff_harness.resuming.fingerprints import Fingerprints
from runoff_harness.resuming.resume import Remainder, grown_from, spent_before
from runoff_harness.running.estimate import DryRun, estimate, require_bounds
from runoff_harness.running.jobs import Layout, Sampling
from runoff_harness.running.launcher import Draw
from runoff_harness.running.levels import Levels
from runoff_harness.running.scheduler import Scheduler
from runoff_harness.running.summary import OnProgress, RunSummary
from runoff_harness.spec.arms import for_policy
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.options import Options
from runoff_harness.spec.tasks import Tasks
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.errors import RunError, counted
from runoff_traces.base.findings import Finding, warning
from runoff_traces.base.log import Log
from runoff_traces.format import run_folder
from runoff_traces.format.run_folder import MANIFEST, Plan, Prompts


class _Run:
    """A run that has been checked, and has not yet touched its folder."""

    def __init__(
        self,
        evaluation: Evaluation,
        tasks: Tasks,
        folder: Path,
        sampling: Sampling,
        options: Options,
    ) -> None:
        if sampling.policy:
            evaluation = for_policy(evaluation, sampling.policy)
        self.evaluation = evaluation
        self.layout = layout = Layout(tasks, sampling, evaluation.arms)
        is_live = sampling.policy is not None
        self.levels = Levels.of(options, evaluation, layout.fan_out, layout.together, live=is_live)
        check_references(evaluation.grade, (reference for _, reference in tasks))
        self.privacy = options.privacy(evaluation.secrets)
        self.is_resumed = options.resume and (folder / MANIFEST).exists()
        self.opening = Opening.of(
            options,
            self.privacy,
            plan=self._plan(tasks, sampling),
            kind=evaluation.synthetic,
            concurrency=options.concurrency or self.levels.start,
            fan_out=min(layout.fan_out, options.concurrency or layout.fan_out),
            base_urls=evaluation.base_urls,
            task_file=tasks.path and os.path.relpath(tasks.path, folder),
            task_columns=dict(tasks.names.theirs),
            grown_from=grown_from(folder, tasks) if self.is_resumed else None,
        )
        self.manifest = next_manifest(folder, self.opening)
        origin = evaluation.origin
        self.fingerprints = origin and Fingerprints(folder, origin, tasks.path)

    def pricing(self, folder: Path) -> Pricing:
        """The prices that the run will have. Nothing is written."""
        path, opening = folder / run_folder.PRICES, self.opening
        return Pricing(path, opening.prices, opening.base_urls, saves=False)

    def _plan(self, tasks: Tasks, sampling: Sampling) -> Plan:
        layout, arms = self.layout, self.evaluation.arms
        provenance = {**self.evaluation.provenance, TASKS_HASH: tasks.sha256}
        if layout.time_at:
            provenance["time_at"] = layout.time_at
        if arms:
            provenance["arms"] = {arm.name: dict(arm.provenance) for arm in arms}
        return Plan(
            tasks=layout.planned_tasks,
            n=layout.n,
            arms={arm: n for arm, n in layout.pool.items() if arm is not None},
            shard=sampling.shard and layout.shard,
            policy=sampling.policy.document() if sampling.policy else None,
            provenance=self.privacy.redact_value(provenance),
        )


def dry_run(
    evaluation: Evaluation, tasks: Tasks, folder: Path, sampling: Sampling, options: Options
) -> DryRun:
    """Count the calls that `run` would make, and bound their cost. Nothing is called or written."""
    checked = _Run(evaluation, tasks, folder, sampling, options)
    jobs: Iterable[Job] = checked.layout.jobs()
    if checked.is_resumed:
        jobs = Remainder(folder, checked.manifest).of(jobs)
    live: list[str | None] = []
    evaluation = checked.evaluation
    if policy := sampling.policy:
        for stage in policy.stages:
            live += map(stage.arm_at, range(stage.draws))
        if not any(stage.needs_score for stage in policy.stages):
            evaluation = replace(evaluation, verify=None)
    return estimate(evaluation, jobs, checked.pricing(folder), live)


async def run(
    evaluation: Evaluation,
    tasks: Tasks,
    folder: Path,
    sampling: Sampling,
    options: Options,
    on_progress: OnProgress | None = None,
) -> RunSummary:
    """Record candidates for each task. At `max_cost` it returns, with `ended` "stopped".

    Raises InputError for a folder that cannot take the run, WriteError for a full disk, and
    RunError if it has to stop early. What was recorded until then is kept.
    """
    checked = _Run(evaluation, tasks, folder, sampling, options)
    evaluation, layout = checked.evaluation, checked.layout
    if (limit_usd := options.max_cost_usd) is not None:
        bounds = CostBounds(checked.pricing(folder), Log(), options.allow_overshoot)
        require_bounds(evaluation, (task for task, _ in tasks), bounds)
    draw: Draw | None = None
    if sampling.policy:
        from runoff_harness.live.task import follow

        draw = partial(follow, sampling.policy)

    scheduler, had_prices = None, (folder / run_folder.PRICES).exists()
    try:
        with ExitStack() as stack:
            recorder, writer = stack.enter_context(
                recording(folder, checked.opening, checked.privacy, verbose=options.verbose)
            )
            stack.enter_context(evaluation.importable())
            if checked.fingerprints:
                stack.enter_context(checked.fingerprints.kept())
            if options.outputs and evaluation.prompts:
                _save_prompts(folder, evaluation)
            spent_usd = Decimal(0)
            if limit_usd is not None:
                spent_usd = spent_before(folder, writer.manifest, writer.pricing)
            scheduler = Scheduler(recorder, writer, evaluation, options, checked.levels, spent_usd)
            scheduler.findings += _missing_labels(evaluation, tasks)
            jobs = await _jobs(scheduler, writer, layout, tasks)
            await scheduler.run(jobs, draw, on_progress)
    except RunError:
        if scheduler and not checked.is_resumed and not scheduler.supervisor.has_sent:
            _discard(folder, keep_prices=had_prices)
        raise
    return replace(scheduler.summary(), timing_samples=layout.timing_samples)


async def _jobs(
    scheduler: Scheduler, writer: RunWriter, layout: Layout, tasks: Tasks
) -> Iterator[Job]:
    monitor = scheduler.monitor
    monitor.planned_tasks = layout.planned_tasks
    monitor.planned_candidates = layout.planned_candidates
    if len(writer.manifest.segments) == 1:
        return layout.jobs()
    remainder = Remainder(writer.folder, writer.manifest)
    monitor.tasks_done_before = len(remainder.finished)
    monitor.planned_candidates -= monitor.tasks_done_before * layout.n + remainder.generated
    for task_id, answers, reference in remainder.lost_labels(tasks) if tasks.references else ():
        await scheduler.relabel(task_id, answers, reference)
    return remainder.of(layout.jobs())


def _missing_labels(evaluation: Evaluation, tasks: Tasks) -> Iterator[Finding]:
    if evaluation.grade and (unlabelled := tasks.count - tasks.references):
        said = f"No reference, so no labels, for {counted(unlabelled, 'task')}."
        yield warning("no_reference", said, unlabelled)
    if tasks.references and not evaluation.grade:
        said = "The tasks have references, but there is no grade(answer, reference), so no labels."
        fix = "Add it, and `runoff grade` labels the run without new calls."
        yield warning("no_grader", said, fix=fix)


def _save_prompts(folder: Path, evaluation: Evaluation) -> None:
    path = folder / run_folder.PROMPTS
    path.unlink(missing_ok=True)
    file = LineFile(path, private=True)
    try:
        file.append(json_line(Prompts(arms={k: dict(v) for k, v in evaluation.prompts.items()})))
    finally:
        file.close()


def _discard(folder: Path, *, keep_prices: bool) -> None:
    """A run that was refused before its first request leaves its folder free for the next try."""
    written = [MANIFEST, run_folder.OUTPUTS, run_folder.LABELS, run_folder.SOURCES]
    written += [run_folder.PROMPTS, run_folder.LOCK]
    if not keep_prices:
        written.append(run_folder.PRICES)
    paths = [folder / name for name in written]
    paths += [run_folder.span_file(folder, 1), run_folder.marker_file(folder, 1)]
    with suppress(OSError):
        for path in paths:
            path.unlink(missing_ok=True)
        folder.rmdir()
