"""Carry out a run's jobs, and stop when going on would only waste money."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import anyio

from runoff_exporters.jaeger import search_link
from runoff_harness.calling.budget import Budget
from runoff_harness.calling.candidates import Job
from runoff_harness.calling.cost_bounds import CostBounds
from runoff_harness.calling.steps import Steps
from runoff_harness.calling.throttle import Throttle
from runoff_harness.grading.early_checks import EarlyChecks
from runoff_harness.grading.labelling import Grader
from runoff_harness.recording.failures import first_leaf
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.recording.writer import RunWriter
from runoff_harness.running.circuit_breaker import CircuitBreaker
from runoff_harness.running.launcher import Draw, Launcher
from runoff_harness.running.levels import Levels
from runoff_harness.running.monitor import Monitor
from runoff_harness.running.summary import OnProgress, RunSummary
from runoff_harness.running.supervisor import Supervisor
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.options import Options
from runoff_traces.base.errors import InputError, RunError
from runoff_traces.base.findings import Finding, blocking, distinct
from runoff_traces.format import run_folder
from runoff_traces.format import vocabulary as v
from runoff_traces.format.run_folder import Label
from runoff_traces.format.vocabulary import Outcome, Role


class Scheduler:
    """One segment of a run. `spent_usd` is what counts against `max_cost` from earlier ones."""

    def __init__(
        self,
        recorder: Recorder,
        writer: RunWriter,
        evaluation: Evaluation,
        options: Options,
        levels: Levels,
        spent_usd: Decimal = Decimal(0),
    ) -> None:
        self.findings: list[Finding] = list(evaluation.findings)
        self._recorder, self._writer, self._options = recorder, writer, options
        self._purpose = writer.manifest.segments[-1].purpose
        self._end_ns = 0
        self.budget = None
        if (limit_usd := options.max_cost_usd) is not None:
            bounds = CostBounds(writer.pricing, recorder.log, options.allow_overshoot)
            self.budget = Budget(limit_usd, bounds, spent_usd)
        throttle = Throttle(levels.start, options.rate_limit, levels.burst, self.budget)
        self.supervisor = Supervisor(
            throttle, options, writer.pricing, recorder.log, levels.adaptive
        )
        self.monitor = Monitor(recorder, self.supervisor, throttle)
        self._steps = Steps(evaluation, self.supervisor.caller)
        self._grader = evaluation.grade and Grader(
            evaluation.grade, recorder.privacy, recorder.log, writer.quality_scale
        )
        self._breakers = [CircuitBreaker(role, evaluation.expects_failures) for role in Role]
        is_checked = self._purpose != "rescore" and not evaluation.expects_failures
        self._checks = (
            EarlyChecks(evaluation.provenance, writer.quality_scale) if is_checked else None
        )
        self._problem: Finding | None = None

    async def run(
        self, jobs: Iterable[Job], draw: Draw | None = None, on_progress: OnProgress | None = None
    ) -> None:
        """Raises InputError if the run cannot go on, once the calls in flight are recorded."""
        supervisor = self.supervisor
        try:
            async with anyio.create_task_group() as watchers:
                watchers.start_soon(supervisor.caller.in_flight.follow_progress)
                watchers.start_soon(self.monitor.watch, on_progress)
                await Launcher(self._steps, supervisor, self.monitor, self, jobs, draw).launch()
                watchers.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            leaf = first_leaf(group.subgroup((InputError, KeyboardInterrupt, SystemExit)) or group)
            if isinstance(leaf, InputError | KeyboardInterrupt | SystemExit):
                raise leaf from None
            raise
        self._end_ns = self._recorder.now_ns()
        self._raise_if_stopped()

    def begin(self, job: Job) -> TaskSpan:
        task = job.recorded_as or job.task
        span = TaskSpan(self._recorder, task, rescoring=self._purpose == "rescore")
        span.attributes[v.PLANNED_TASKS] = self.monitor.planned_tasks
        if job.repeats:
            span.attributes[v.REPEATS] = job.repeats
        if job.candidates:  # Some of its cost is under an earlier span.
            span.cost_usd = None
        return span

    async def finish(self, span: TaskSpan, job: Job) -> None:
        end_ns, candidates = self._recorder.now_ns(), job.candidates.values()
        if job.refusal:  # The task stays unfinished, and no other is begun.
            self._recorder.stop(str(job.refusal))
            span.end(Outcome.CANCELLED, end_ns)
            return
        answers = {c.id: c.answer for c in candidates if c.answer and c.id not in job.labelled}
        labels = span.labels = await self._labels(job.task.id, answers, job.reference)
        span.end(Outcome.SUCCESS, end_ns)
        self.monitor.task_ended(job)
        for breaker in self._breakers:
            breaker.note(span.task, candidates, counts=not job.failed_before)
        if self._checks and not job.alone:
            problem = self._checks.add(job.id, candidates, labels)
            if self._purpose == "run":  # A resume is the user's word that the run is sound.
                problem = (self._grader and self._grader.problem) or problem
                self._problem = self._problem or problem

    async def relabel(self, task_id: str, answers: Mapping[str, str], reference: Any) -> None:
        """Label answers of a finished task, whose labels a crash has lost."""
        labels = await self._labels(task_id, answers, reference)
        self._writer.labels([Label.of(task_id, *label) for label in labels.items()])
        self._recorder.labels += len(labels)

    @property
    def is_doubtful(self) -> bool:
        return any(breaker.is_hopeless for breaker in self._breakers)

    @property
    def is_over(self) -> bool:
        is_refused = self.budget is not None and self.budget.refusal is not None
        is_stopped = self._recorder.ended != "finished" or self._problem is not None
        return is_refused or is_stopped

    def summary(self) -> RunSummary:
        recorder, writer = self._recorder, self._writer
        findings = [*self.findings, *self.monitor.findings()]
        if self._grader:
            findings += self._grader.findings()
        if self._checks:
            findings += self._checks.findings()
        is_answerless = bool(
            self._purpose == "run" and self._checks and self._checks.has_no_answers
        )
        return RunSummary(
            folder=writer.folder,
            run_id=writer.manifest.run_id,
            purpose=self._purpose,
            ended=recorder.ended,
            reason=recorder.reason,
            planned_tasks=self.monitor.planned_tasks,
            finished_tasks=self.monitor.finished_tasks,
            attempts=recorder.attempts.total(),
            failed_attempts=self.monitor.failed_attempts,
            cancelled_attempts=recorder.attempts[Outcome.CANCELLED],
            labels=recorder.labels,
            wall_ms=(self._end_ns - recorder.start_ns) / 1e6,
            spent=self.supervisor.spending.so_far(),
            concurrency=self.supervisor.most_in_flight,
            all_failed=is_answerless or any(breaker.is_total for breaker in self._breakers),
            findings=distinct(findings),
            delivery=writer.delivery,
            link=self._link(),
        )

    async def _labels(
        self, task_id: str, answers: Mapping[str, str], reference: Any
    ) -> dict[str, float]:
        if not (self._grader and answers) or reference is None:
            return {}
        return await self._grader.labels(task_id, answers, reference)

    def _raise_if_stopped(self) -> None:
        recorder, folder = self._recorder, self._writer.folder
        if self.budget and self.budget.refusal:
            raise RunError(f"{self.budget.refusal}.")
        is_unfinished = self.monitor.finished_tasks < self.monitor.planned_tasks
        for breaker in self._breakers:
            if breaker.is_hopeless or breaker.is_total:
                recorder.failing += tuple(breaker.task_ids)
                said = f"{breaker}.{self._where_errors_are()}"
                self.findings.append(blocking("calls_keep_failing", said, breaker.steps))
            if breaker.is_hopeless and is_unfinished:
                recorder.stop(str(breaker))
                raise RunError(f"{folder}: stopped early, because {self.findings[-1]}")
        if self._problem and is_unfinished and recorder.ended == "finished":
            recorder.stop(self._problem.message.rstrip("."))
            raise RunError(
                f"{folder}: stopped after {self.monitor.finished_tasks:,} of "
                f"{self.monitor.planned_tasks:,} tasks, before the rest was paid for. "
                f"{self._problem} To go on all the same, use `resume=True`."
            )

    def _link(self) -> str | None:
        if self._options.destination is None:
            return None
        return search_link(
            self._options.destination,
            service=self._writer.service,
            run_id=self._writer.manifest.run_id,
            start_ns=self._recorder.start_ns,
            end_ns=self._end_ns,
        )

    def _where_errors_are(self) -> str:
        path = self._writer.folder / run_folder.OUTPUTS
        return f" The full messages are in {path}." if self._options.outputs else ""
