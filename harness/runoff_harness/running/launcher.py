"""Start a run's tasks and candidates as there is room for them."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Final, Protocol

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from runoff_harness.calling.budget import OverBudget
from runoff_harness.calling.candidates import Candidate, Job
from runoff_harness.calling.steps import Steps
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.running.jobs import JobQueue
from runoff_harness.running.monitor import Monitor
from runoff_harness.running.supervisor import Supervisor
from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_traces.format import vocabulary as v

# Calls that start in one turn of the loop. More would hold up those that are ending.
_STARTS_A_TURN: Final = 32
_OTHER_TASKS_TO_TRY: Final = 3  # Before a run in which everything fails is stopped.

Draw = Callable[[Steps, TaskSpan, Job], Awaitable[Any]]


class Run(Protocol):
    """It records each task, and decides whether to go on."""

    def begin(self, job: Job) -> TaskSpan: ...

    async def finish(self, span: TaskSpan, job: Job) -> None: ...

    @property
    def is_doubtful(self) -> bool:
        """Whether so much has failed that the run may have to stop."""

    @property
    def is_over(self) -> bool: ...


@dataclass(slots=True)
class _OpenJob:
    span: TaskSpan
    job: Job
    candidates_left: int


class Launcher:
    """In a recording each free slot takes the next candidate, whichever task that belongs to.

    A live policy and a timing sample are timed as a whole, so they wait until all their slots
    are free.
    """

    def __init__(
        self,
        steps: Steps,
        supervisor: Supervisor,
        monitor: Monitor,
        run: Run,
        jobs: Iterable[Job],
        draw: Draw | None,
    ) -> None:
        self._steps, self._throttle = steps, steps.caller.throttle
        self._supervisor, self._monitor, self._run = supervisor, monitor, run
        self._jobs, self._live_draw = JobQueue(jobs), draw
        self._open_tasks = 0
        self._starting = 0  # Candidates whose anyio tasks have not had their first turn.
        self._finishing = 0  # Tasks that are being graded.
        self._started = 0  # Since the loop last had a turn.

    async def launch(self) -> None:
        async with anyio.create_task_group() as helpers:
            async with anyio.create_task_group() as group:
                helpers.start_soon(self._supply_probes, group)
                await self._launch_in_order(group)
                self._supervisor.no_other_tasks()
            helpers.cancel_scope.cancel()

    async def _launch_in_order(self, group: TaskGroup) -> None:
        while job := self._jobs.first:
            if self._is_timed(job):
                await self._wait_for_all_slots(job)
            else:
                await self._wait_for_first_slot(job)
            if self._run.is_doubtful:
                await self._settle_doubt(group)
            if self._run.is_over or self._run.is_doubtful:
                return
            if self._jobs.first is not job:  # It was taken out of turn meanwhile.
                continue
            self._open(self._jobs.take_first())
            if self._is_timed(job):
                group.start_soon(self._do_whole, job)
                await self._pace(job.fan_out)
            else:
                await self._launch_candidates(group, job)
            if job.alone:
                await self._wait_until(lambda: not self._open_tasks)

    async def _settle_doubt(self, group: TaskGroup) -> None:
        """Find out whether everything fails, or only a block of tasks."""
        await self._wait_until(lambda: not self._open_tasks)  # Failures come back before answers.
        if self._run.is_doubtful:
            for _ in range(_OTHER_TASKS_TO_TRY):
                self._launch_out_of_turn(group)
            await self._wait_until(lambda: not self._open_tasks)

    async def _supply_probes(self, group: TaskGroup) -> None:
        """In an outage, start the other tasks with which the endpoint is to be tried."""
        healths = self._supervisor.health
        while True:
            await self._wait_until(lambda: any(health.wants_other_task for health in healths))
            for health in healths:
                health.wants_other_task = False
            self._launch_out_of_turn(group)

    def _launch_out_of_turn(self, group: TaskGroup) -> None:
        job = None if self._run.is_over else self._jobs.take_any()
        if job is None:
            return
        self._open(job)
        if self._is_timed(job):
            group.start_soon(self._do_whole, job)
        else:  # Any of its arms may be the one that is failing.
            group.start_soon(self._launch_candidates, group, job, max(len(job.pool), 1))

    def _is_timed(self, job: Job) -> bool:
        return job.alone or self._live_draw is not None

    def _open(self, job: Job) -> None:
        self._open_tasks += 1
        if self._is_timed(job):
            self._throttle.set_aside.take_now(job.fan_out)
        if (following := self._jobs.first) is None or following.alone:
            self._supervisor.no_other_tasks()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._throttle.changes.wait()

    async def _pace(self, calls: int) -> bool:
        """Give the loop a turn now and then. Returns whether it had one."""
        self._started += calls
        if self._started < _STARTS_A_TURN:
            return False
        self._started = 0
        await checkpoint()
        return True

    def _has_room(self, calls: int = 1) -> bool:
        throttle, starting = self._throttle, self._starting
        if self._finishing >= throttle.concurrency or not self._supervisor.wants_work(starting):
            return False
        if starting and starting + calls > throttle.concurrency:
            return False
        return throttle.has_room(starting + calls)

    def _affordability(self, job: Job, calls: int) -> Callable[[], bool]:
        """Near the limit tasks take turns, so that the last of the money buys whole tasks."""
        throttle, budget = self._throttle, self._throttle.budget
        if budget is None:
            return lambda: True
        stated: dict[Hashable, Limits] = {
            (v.Role.GENERATION, arm): self._steps.generation_limits(job.task, arm)
            for arm in self._steps.evaluation.arm_names or [None]
        }

        def is_affordable() -> bool:
            if not self._open_tasks:
                return True
            if not (kinds := list(budget.unstated_usd)):
                return False
            expected = (budget.expected_usd(kind, stated.get(kind, NO_LIMITS)) for kind in kinds)
            unreserved = max(throttle.load - len(budget.open), 0) + self._starting + calls
            return unreserved * max(usd or Decimal(0) for usd in expected) <= budget.left_usd

        return is_affordable

    async def _wait_for_first_slot(self, job: Job) -> None:
        throttle = self._throttle
        calls = min(job.fan_out, throttle.concurrency)
        is_affordable = self._affordability(job, calls)
        await self._wait_until(lambda: self._has_room() and is_affordable())
        if throttle.rate:
            await throttle.rate.admit(calls)

    async def _wait_for_all_slots(self, job: Job) -> None:
        """Whatever waiting can be done before a task's clock starts is not its latency."""
        throttle, is_affordable = self._throttle, self._affordability(job, job.fan_out)

        def fits() -> bool:
            if not self._open_tasks:
                return throttle.calls.has_room(job.fan_out)
            if job.alone or not is_affordable():
                return False
            return throttle.set_aside.has_room(job.fan_out) and self._has_room(job.fan_out)

        await self._wait_until(fits)
        self._supervisor.keep_at_least(job.fan_out)
        if throttle.rate:
            await throttle.rate.admit(job.fan_out)

    async def _launch_candidates(self, group: TaskGroup, job: Job, at_once: int = 0) -> None:
        """The first `at_once` start whether or not there is room."""
        span, candidates = self._run.begin(job), self._due(job)
        span.attributes[v.FAN_OUT] = min(job.fan_out, self._throttle.concurrency)
        task = _OpenJob(span, job, len(candidates) + 1)
        has_waited = False
        for place, candidate in enumerate(candidates):
            if place >= at_once and not self._has_room():
                has_waited = True
                await self._wait_until(self._has_room)
            if job.refusal:
                task.candidates_left -= 1
                continue
            queued_ns = span.recorder.now_ns() - span.start_ns if has_waited else 0
            self._starting += 1
            group.start_soon(self._do_candidate, task, candidate, queued_ns)
            has_waited |= await self._pace(1)
        task.candidates_left -= 1
        if not task.candidates_left:
            group.start_soon(self._finish, span, job)

    def _due(self, job: Job) -> list[Candidate]:
        for index, arm, number in list(job.missing()):
            job.candidates[index] = self._steps.new_candidate(index, arm, number)
        ordered = sorted(job.candidates.values(), key=lambda candidate: candidate.index)
        return [candidate for candidate in ordered if self._steps.has_work(candidate)]

    async def _do_candidate(self, task: _OpenJob, candidate: Candidate, queued_ns: int) -> None:
        self._starting -= 1
        await self._draw(task.span, task.job, candidate, queued_ns)
        task.candidates_left -= 1
        self._throttle.changes.announce()
        if not task.candidates_left:
            await self._finish(task.span, task.job)

    async def _draw(self, span: TaskSpan, job: Job, candidate: Candidate, queued_ns: int) -> None:
        try:
            if candidate.generation.succeeded is None:
                await self._steps.generate(span, job, candidate, queued_ns)
                queued_ns = 0
            await self._steps.verify(span, job, candidate, queued_ns)
        except OverBudget as refusal:
            job.refusal = refusal
        self._monitor.ended_candidates += 1

    async def _draw_together(self, _: Steps, span: TaskSpan, job: Job) -> None:
        async with anyio.create_task_group() as group:
            for candidate in self._due(job):
                group.start_soon(self._draw, span, job, candidate, 0)

    async def _do_whole(self, job: Job) -> None:
        draw = self._live_draw or self._draw_together
        span = self._run.begin(job)
        span.attributes[v.FAN_OUT] = job.fan_out
        pauses = self._supervisor.pauses_over()
        await draw(self._steps, span, job)
        if self._supervisor.pauses_over() > pauses:  # The pause says nothing of the policy's speed.
            span.attributes[v.UNTIMED] = True
        if not job.alone:
            self._monitor.ended_candidates += job.n
        self._throttle.set_aside.give_back(job.fan_out)
        await self._finish(span, job)

    async def _finish(self, span: TaskSpan, job: Job) -> None:
        self._finishing += 1
        self._throttle.changes.announce()
        await self._run.finish(span, job)
        self._finishing -= 1
        self._open_tasks -= 1
        self._throttle.changes.announce()
