"""Notice a run in which everything fails, as with a wrong key, before it uses up its tasks."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from runoff_exporters.line_file import as_text
from runoff_harness.calling.candidates import Candidate
from runoff_harness.recording.failures import Failure
from runoff_harness.redaction import REDACTED
from runoff_harness.spec.evaluation import Task
from runoff_traces.base.errors import counted
from runoff_traces.format.vocabulary import Outcome, Role

# One task may fail for reasons of its own, however many candidates it has.
_TASKS_AT_FIRST: Final = 3
_STEPS_AT_FIRST: Final = 12
_TASKS_AFTER_A_SUCCESS: Final = 20
_SHORTEST_CONTENT: Final = 8


@dataclass(slots=True)
class CircuitBreaker:
    """The latest tasks in a row in which no step of one role succeeded."""

    role: Role
    only_transport: bool = False  # Other failures, but for typos, are replies, if unusable ones.
    ever_succeeded: bool = False
    task_ids: list[str] = field(default_factory=list)
    tasks: int = 0
    steps: int = 0
    cause: str = ""

    def note(self, task: Task, candidates: Collection[Candidate], *, counts: bool) -> None:
        """A task that failed before does not count, or it would stop every resume."""
        steps = [getattr(candidate, self.role) for candidate in candidates]
        if any(step.end_ns and self._got_through(step.failure) for step in steps):
            self.ever_succeeded, self.tasks, self.steps = True, 0, 0
            self.task_ids.clear()
        elif failures := [step.failure for step in steps if step.failure]:
            self.task_ids.append(task.id)
            self.tasks += counts
            self.steps += len(failures)
            self.cause = failures[-1].explanation.rstrip(".")
            for content in (task.input, *(candidate.output for candidate in candidates)):
                if len(text := as_text(content)) >= _SHORTEST_CONTENT:
                    self.cause = self.cause.replace(text, REDACTED)

    def _got_through(self, failure: Failure | None) -> bool:
        if failure is None:
            return True
        if failure.is_typo and not self.ever_succeeded:
            return False
        timed_out = failure.outcome is Outcome.TIMEOUT
        return self.only_transport and not (failure.status or failure.retryable or timed_out)

    @property
    def is_hopeless(self) -> bool:
        if self.ever_succeeded:
            return self.tasks >= _TASKS_AFTER_A_SUCCESS
        return self.tasks >= _TASKS_AT_FIRST and self.steps >= _STEPS_AT_FIRST

    @property
    def is_total(self) -> bool:
        return bool(self.task_ids) and not self.ever_succeeded

    def __str__(self) -> str:
        return f"{counted(self.steps, self.role)} in a row failed, the last with {self.cause}"
