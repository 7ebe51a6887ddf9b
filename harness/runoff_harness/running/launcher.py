"""Start a run's tasks and candidates as there is room for them."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final, Protocol

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from runoff_harness.calling.budget import OverBudget
from runoff_harness.calling.candidates import Candidate, Steps
from runoff_harness.calling.jobs import Job
from runoff_harness.calling.supervisor import Supervisor
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.running.monitor import Monitor
from runoff_traces.format import vocabulary as v

# Calls that start in one turn of the loop. More would hold up those that are ending.
_STARTS_A_TURN: Final = 32
_WORKERS_AT_A_TIME: Final = 4

Draw = Callable[[Steps, TaskSpan, Job], Awaitable[Any]]


class Keeper(Protocol):
    """Whoever keeps the record of the tasks, and decides whether the run goes on."""

    def begin(self, job: Job) -> TaskSpan: ...

    async def finish(self, span: TaskSpan, job: Job) -> None: ...

    @property
    def is_doubtful(self) -> bool:
        """Whether so much has failed that the tasks in flight should end before another begins."""

    @property
    def is_over(self) -> bool: ...


@dataclass(slots=True)
class _Begun:
    span: TaskSpan
    job: Job
    candidates_left: int


class Launcher:
    """In a recording each free slot takes the next candidate, whichever task that belongs to.

    A live policy and a timing sample are timed as a whole, so they wait until all their slots
    are free.
    """

    def __init__(
        self, steps: Steps, supervisor: Supervisor, monitor: Monitor, keeper: Keeper
    ) -> None:
        self._steps, self._throttle = steps, steps.caller.throttle
        self._supervisor, self._monitor, self._keeper = supervisor, monitor, keeper
        self._open_tasks = 0
        # Candidates for which there is room, each with its wait so far, until a worker takes them.
        self._ready: deque[tuple[_Begun, Candidate, int]] = deque()
        self._new_workers = 0
        self._finishing = 0  # Tasks that are being graded.
        self._started = 0  # Since the loop last had a turn.

    async def launch(self, jobs: Iterable[Job], draw: Draw | None) -> None:
        async with anyio.create_task_group() as group:
            for job in jobs:
                is_exact = job.alone or draw is not None
                if is_exact:
                    await self._wait_for_all_slots(job)
                else:
                    await self._wait_for_first_slot(job)
                if self._keeper.is_doubtful:  # Failures come back sooner than answers do.
                    await self._wait_until(lambda: not self._open_tasks)
                if self._keeper.is_over:
                    break
                self._open_tasks += 1
                if is_exact:
                    await self._throttle.set_aside.take(job.fan_out)
                    group.start_soon(self._do_whole, job, draw or self._draw_together)
                    await self._pace(job.fan_out)
                else:
                    await self._launch_candidates(group, job)
                if job.alone:
                    await self._wait_until(lambda: not self._open_tasks)
            self._supervisor.more_to_come = False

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
        throttle, starting = self._throttle, len(self._ready)
        if self._finishing >= throttle.concurrency or not self._supervisor.wants_work(starting):
            return False
        if starting and starting + calls > throttle.concurrency:
            return False
        return throttle.has_room(starting + calls)

    def _is_affordable(self, calls: int) -> bool:
        """Near the limit tasks take turns, so that the last of the money buys whole tasks."""
        budget = self._throttle.budget
        if budget is None or not self._open_tasks:
            return True
        return budget.affords(self._throttle.load + len(self._ready) + calls)

    async def _wait_for_first_slot(self, job: Job) -> None:
        throttle = self._throttle
        calls = min(job.fan_out, throttle.concurrency)
        await self._wait_until(lambda: self._has_room() and self._is_affordable(calls))
        if throttle.rate:
            await throttle.rate.admit(calls)

    async def _wait_for_all_slots(self, job: Job) -> None:
        """Whatever waiting can be done before a task's clock starts is not its latency."""
        throttle = self._throttle

        def fits() -> bool:
            if not self._open_tasks:
                return throttle.calls.has_room(job.fan_out)
            if job.alone or not self._is_affordable(job.fan_out):
                return False
            return throttle.set_aside.has_room(job.fan_out) and self._has_room(job.fan_out)

        await self._wait_until(fits)
        self._supervisor.keep_at_least(job.fan_out)
        if throttle.rate:
            await throttle.rate.admit(job.fan_out)

    async def _launch_candidates(self, group: TaskGroup, job: Job) -> None:
        span, candidates = self._keeper.begin(job), self._due(job)
        span.attributes[v.FAN_OUT] = min(job.fan_out, self._throttle.concurrency)
        task = _Begun(span, job, len(candidates) + 1)
        has_waited = False
        for candidate in candidates:
            if not self._has_room():
                has_waited = True
                await self._wait_until(self._has_room)
            if job.over_budget:
                task.candidates_left -= 1
                continue
            queued_ns = span.recorder.now_ns() - span.start_ns if has_waited else 0
            self._ready.append((task, candidate, queued_ns))
            self._add_workers(group)
            has_waited |= await self._pace(1)
        task.candidates_left -= 1
        if not task.candidates_left:
            group.start_soon(self._finish, span, job)

    def _due(self, job: Job) -> list[Candidate]:
        for index, arm, number in list(job.missing()):
            job.candidates[index] = self._steps.new_candidate(index, arm, number)
        ordered = sorted(job.candidates.values(), key=lambda candidate: candidate.index)
        return [candidate for candidate in ordered if self._steps.has_work(candidate)]

    def _add_workers(self, group: TaskGroup) -> None:
        """Workers are used again, since starting one costs a tenth as much as recording a call."""
        if not self._new_workers:
            self._new_workers = min(len(self._ready), _WORKERS_AT_A_TIME)
            for _ in range(self._new_workers):
                group.start_soon(self._work, group)

    async def _work(self, group: TaskGroup) -> None:
        self._new_workers -= 1
        while self._ready:
            task, candidate, queued_ns = self._ready.popleft()
            self._add_workers(group)
            await self._draw(task.span, task.job, candidate, queued_ns)
            task.candidates_left -= 1
            self._throttle.changes.announce()
            if not task.candidates_left:
                await self._finish(task.span, task.job)

    async def _draw(self, span: TaskSpan, job: Job, candidate: Candidate, queued_ns: int) -> None:
        try:
            if candidate.generation.succeeded is None:
                await self._steps.generate(span, job.task, candidate, queued_ns)
                queued_ns = 0
            await self._steps.verify(span, job.task, candidate, queued_ns)
        except OverBudget as refusal:
            job.cut_off(span, refusal)
        self._monitor.ended_candidates += 1

    async def _draw_together(self, _: Steps, span: TaskSpan, job: Job) -> None:
        async with anyio.create_task_group() as group:
            for candidate in self._due(job):
                group.start_soon(self._draw, span, job, candidate, 0)

    async def _do_whole(self, job: Job, draw: Draw) -> None:
        span = self._keeper.begin(job)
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
        await self._keeper.finish(span, job)
        self._finishing -= 1
        self._open_tasks -= 1
        self._throttle.changes.announce()
