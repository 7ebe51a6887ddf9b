"""Keep count of how far a run has come, tell whoever shows that, and say what went wrong."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Final

import anyio

from runoff_harness.calling.candidates import Job
from runoff_harness.calling.throttle import Throttle
from runoff_harness.recording.recorder import Recorder
from runoff_harness.running.summary import OnProgress, RunProgress
from runoff_harness.running.supervisor import Supervisor
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import MOST_EXAMPLES, Finding, gap, note, warning
from runoff_traces.format.vocabulary import Outcome

_LOOK_EVERY_S: Final = 0.5


class Monitor:
    def __init__(self, recorder: Recorder, supervisor: Supervisor, throttle: Throttle) -> None:
        self.planned_tasks = self.tasks_done_before = 0
        self.planned_candidates = self.ended_candidates = 0  # Those that this process has to do.
        self._recorder, self._supervisor, self._throttle = recorder, supervisor, throttle
        self._lost_steps = 0
        self._lost_examples: list[str] = []
        self._lost_cause = ""

    @property
    def finished_tasks(self) -> int:
        return self.tasks_done_before + self._recorder.tasks[Outcome.SUCCESS]

    @property
    def failed_attempts(self) -> int:
        attempts = self._recorder.attempts
        return attempts[Outcome.FAILED] + attempts[Outcome.TIMEOUT]

    async def watch(self, on_progress: OnProgress | None) -> None:
        """Runs until it is cancelled."""
        while True:
            self._supervisor.look_around()
            if on_progress:
                on_progress(self.progress())
            await anyio.sleep(_LOOK_EVERY_S)

    def task_ended(self, job: Job) -> None:
        for candidate in job.candidates.values():
            for step in (candidate.generation, candidate.verification):
                if step.failure and step.failure.passing:
                    self._lost_steps += 1
                    self._lost_cause = step.failure.summary
                    examples = self._lost_examples
                    if len(examples) < MOST_EXAMPLES and job.id not in examples:
                        examples.append(job.id)

    def progress(self) -> RunProgress:
        supervisor = self._supervisor
        spent, oldest = supervisor.spending.so_far(), supervisor.caller.in_flight.oldest
        paused = (health.failure.summary for health in supervisor.health if health.failure)
        expected_usd: Decimal | None = None
        if self.ended_candidates and spent.known_usd:
            planned = max(self.planned_candidates, self.ended_candidates)
            expected_usd = spent.known_usd * planned / self.ended_candidates
        return RunProgress(
            finished_tasks=self.finished_tasks,
            planned_tasks=self.planned_tasks,
            failed_attempts=self.failed_attempts,
            in_flight=len(supervisor.caller.in_flight),
            concurrency=self._throttle.concurrency,
            spent=spent,
            expected_usd=expected_usd,
            oldest_call=str(oldest) if oldest else None,
            oldest_s=anyio.current_time() - oldest.began_at if oldest else 0,
            paused_by=next(paused, None),
        )

    def findings(self) -> Iterator[Finding]:
        if unreported := self._recorder.unreported:
            yield gap(
                "unknown_usage",
                f"{counted(unreported, 'call')} reported no usage, so the cost is unknown.",
                unreported,
                fix="Pass each reply to call.usage(), or say call.no_model().",
            )
        if self._lost_steps:
            yield warning(
                "passing_failures",
                f"{counted(self._lost_steps, 'call')} failed for a reason that may pass, such as "
                f"{self._lost_cause}, and had no retries left.",
                self._lost_steps,
                self._lost_examples,
                fix="`resume=True` makes those calls again, and no others.",
            )
        healths = self._supervisor.health
        if (paused_s := sum(health.down_s for health in healths)) >= 1:
            pauses = sum(health.outages for health in healths)
            said = f"The run paused for {paused_s:,.0f} s in all while the endpoint was failing."
            yield note("paused", said, pauses)
        budget = self._throttle.budget
        if budget and budget.guessed:
            yield warning(
                "may_overshoot",
                "Some calls had no bound on their cost, or cost more than their bound, so "
                "`max_cost` may have been overshot.",
                fix="In an eval file, GENERATE_LIMITS and VERIFY_LIMITS give a bound.",
            )
