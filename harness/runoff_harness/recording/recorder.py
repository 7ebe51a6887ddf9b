"""A recording in progress: its clock, its open spans, and how it ends."""

import threading
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Literal, Protocol

from runoff_harness.recording.failures import first_leaf
from runoff_harness.recording.lag import LagMeter
from runoff_harness.recording.step import Step
from runoff_harness.recording.tracing import Tracing
from runoff_harness.recording.writer import Writer
from runoff_harness.redaction import Privacy
from runoff_harness.spec.repeats import Repeats
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.base.log import Log
from runoff_traces.format.run_folder import Closing
from runoff_traces.format.vocabulary import Outcome


class _Abandonable(Protocol):
    def abandon(self) -> None:
        """End as cancelled, because the recording is closing."""


class Recorder:
    """Shared by all the spans of one segment, from any thread."""

    def __init__(self, writer: Writer, privacy: Privacy, log: Log, synthetic: bool = False) -> None:
        self.writer, self.privacy, self.log, self.synthetic = writer, privacy, log, synthetic
        self.tracing = Tracing(writer, privacy, log)
        self.open_tasks: set[_Abandonable] = set()
        self.open_attempts: set[_Abandonable] = set()
        self.lag = LagMeter(self.now_ns, lambda: bool(self.open_tasks or self.open_attempts))
        self.lock = threading.RLock()  # Over the sets above, and the counts below.
        self.attempts: Counter[Outcome] = Counter()
        self.tasks: Counter[Outcome] = Counter()
        self.unreported = 0  # Attempts that succeeded and gave no usage.
        self.labels = 0
        self.generation_scores: set[str] = set()
        self.ended: Literal["finished", "interrupted", "stopped"] = "finished"
        self.reason: str | None = None
        self.failing: tuple[str, ...] = ()
        self.closed = False
        self.task_ids: set[str] = set()  # Those that were claimed.
        self.generations: dict[str, dict[str, Step]] = {}  # Of wrapped tasks, which may reopen.
        self.repeats = Repeats()
        # One reading of the wall clock, so that a later step in it changes no duration.
        self.start_ns = time.time_ns()
        self._epoch_ns = self.start_ns - time.perf_counter_ns()

    def now_ns(self) -> int:
        return self._epoch_ns + time.perf_counter_ns()

    def lease(self) -> AbstractContextManager["Recorder"]:
        """The recorder for one task. A service has several, and a run only this one."""
        return nullcontext(self)

    def claim(self, task_id: str) -> str:
        """The id under which to record a task. Raises InputError if it was used before."""
        with self.lock:
            if task_id in self.task_ids:
                raise InputError(f"task {task_id} is repeated. Give each task its own id.")
            self.task_ids.add(task_id)
        return task_id

    def stop(self, reason: str) -> None:
        """Note that the run will end short of its plan. The first reason stands."""
        if self.ended == "finished":
            self.ended, self.reason = "stopped", reason

    def close(self, error: BaseException | None) -> Closing:
        """End whatever is still open, such as a call in a thread that nobody waited for."""
        with self.lock, suppress(WriteError):  # The writer reports that when it closes.
            for attempt in list(self.open_attempts):
                attempt.abandon()
            for task in list(self.open_tasks):
                task.abandon()
        self.closed = True
        self.tracing.close()
        if isinstance(error := error and first_leaf(error), InputError):
            self.stop(self.privacy.redact(str(error)))
        elif isinstance(error, Exception):
            self.stop(f"the program raised {type(error).__name__}")
        elif error and not (isinstance(error, SystemExit) and not error.code):
            self.ended = "interrupted"
        return Closing(
            ended=self.ended,
            reason=self.reason,
            spans=0,  # The writer counts them.
            attempts=self.attempts.total(),
            tasks=self.tasks.total(),
            failing=self.failing,
        )
