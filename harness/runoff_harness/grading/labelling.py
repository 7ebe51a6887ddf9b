"""Labels from `grade`, the only function that is ever handed a reference answer."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from runoff_exporters.line_file import as_text
from runoff_harness.answers import graders
from runoff_harness.answers.graders import GRADERS, exact, numeric
from runoff_harness.answers.labels import ScaleError, as_label
from runoff_harness.recording.failures import diagnose
from runoff_harness.redaction import Privacy
from runoff_harness.spec.functions import awaitable
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.findings import Finding, blocking, warning
from runoff_traces.base.log import Log
from runoff_traces.format.scale import Scale

_NOT_TEXT: Final = (
    "Answers are text, and these references are not, or are written as 4.0 is for 4. Grade with "
    "runoff.graders.exact or numeric, which allow for that. `runoff grade` then labels the run "
    "without new calls."
)
_NO_SIGNALS: Final = (
    "grade sets a signal handler, which Python allows only on the main thread. Start the run from "
    "the main thread, or use runoff.graders.math, whose time limit needs no signals."
)
_PROOF: Final = 3  # The tasks in which grade must reject the reference itself to stop a run.


class Grader:
    """Labels answers. A `grade` that fails leaves its candidate with no label, not a wrong one."""

    def __init__(
        self, grade: Callable[[str, Any], Any], privacy: Privacy, log: Log, scale: Scale | None
    ) -> None:
        self.off_scale: Finding | None = None
        self._scale = scale
        self.failures = self.mistyped = 0
        self.first_failure = ""
        self._grade, self._privacy, self._log = grade, privacy, log
        self._in_thread = awaitable(self._verdicts)  # One thread for a task, not one an answer.
        self._is_built_in = grade in GRADERS.values()
        self._needs_main_thread = False
        self._mistyped_tasks = self._respelled_and_right = self._near_misses = 0

    @property
    def problem(self) -> Finding | None:
        """The reason to stop a run, if `grade` leaves its scale or rejects the reference itself."""
        if self.off_scale:
            return self.off_scale
        if self._mistyped_tasks < _PROOF or self._respelled_and_right:
            return None
        return self._mistyping()

    async def labels(
        self, task_id: str, answers: Mapping[str, str], reference: Any
    ) -> dict[str, float]:
        labels: dict[str, float] = {}
        mistyped = 0
        for candidate_id, verdict in (await self._graded(answers, reference)).items():
            try:
                if isinstance(verdict, Exception):
                    raise verdict
                label = as_label(
                    await verdict if inspect.isawaitable(verdict) else verdict, self._scale
                )
            except ScaleError as error:
                fix = "`runoff grade` with that option labels the run without new calls."
                self.off_scale = blocking("quality_off_scale", str(error), fix=fix)
                continue
            except Exception as error:
                self._count_failure(task_id, candidate_id, error)
                continue
            is_reference = not self._is_built_in and _respells(answers[candidate_id], reference)
            if label is False and is_reference:
                mistyped += 1
            elif label is not None:
                self._respelled_and_right += is_reference
                labels[candidate_id] = label
                if self._grade is exact and not label:
                    self._near_misses += graders.label(answers[candidate_id], reference)
        if mistyped and not self.mistyped:
            event = f"grade called an answer wrong that equals its reference. {_NOT_TEXT}"
            self._log.warning(event, task=task_id)
        self.mistyped += mistyped
        self._mistyped_tasks += mistyped > 0
        return labels

    def findings(self) -> Iterator[Finding]:
        if self.off_scale:
            yield self.off_scale
        if self.mistyped:
            yield self._mistyping()
        if self._near_misses:
            yield warning(
                "near_misses",
                f"The exact grader rejected {counted(self._near_misses, 'answer')} only for letter "
                "case, gaps, bold type or a final full stop.",
                self._near_misses,
                fix='If those are right, grade again with `grade="label"`.',
            )
        if self.failures:
            yield warning(
                "grade_failed",
                f"grade failed on {counted(self.failures, 'answer')}, first with "
                f"{self.first_failure.rstrip('.')}.",
                self.failures,
                fix="Once it is corrected, `runoff grade` labels the run without new calls.",
            )

    def _mistyping(self) -> Finding:
        make = warning if self._respelled_and_right else blocking
        return make(
            "mistyped_references",
            f"No label for {counted(self.mistyped, 'answer')} that grade called wrong "
            "though equal to the reference.",
            self.mistyped,
            fix=_NOT_TEXT,
        )

    def _count_failure(self, task_id: str, candidate_id: str, error: Exception) -> None:
        failure = diagnose(
            InputError(_NO_SIGNALS) if _wants_signals(error) else error, self._privacy
        )
        self._log.warning(
            "grade failed", task=task_id, candidate=candidate_id, error=failure.summary
        )
        self.failures += 1
        self.first_failure = self.first_failure or failure.explanation

    async def _graded(self, answers: Mapping[str, str], reference: Any) -> dict[str, Any]:
        """Grade in a thread, unless `grade` uses signal.alarm, which only the main thread may.

        The plain built-in graders take less time than going to a thread does.
        """
        if not (self._needs_main_thread or self._grade in (exact, numeric)):
            verdicts: dict[str, Any] = await self._in_thread(answers, reference)
            on_main_thread = threading.current_thread() is threading.main_thread()
            if not (on_main_thread and any(map(_wants_signals, verdicts.values()))):
                return verdicts
            self._needs_main_thread = True
        return self._verdicts(answers, reference)

    def _verdicts(self, answers: Mapping[str, str], reference: Any) -> dict[str, Any]:
        verdicts = {}
        for candidate_id, answer in answers.items():
            try:
                verdicts[candidate_id] = self._grade(answer, reference)
            except Exception as error:
                verdicts[candidate_id] = error
        return verdicts


def _wants_signals(verdict: object) -> bool:
    """Python raises a plain ValueError for this, so only the message tells it from others."""
    return isinstance(verdict, ValueError) and "signal" in str(verdict)


def _respells(answer: str, reference: Any) -> bool:
    """Whether an answer is its reference, in a type or a spelling that `==` would miss."""
    if isinstance(reference, str):
        return answer.strip() != reference.strip() and exact(answer, reference)
    if isinstance(reference, float):
        return exact(answer, reference)
    return answer.strip() in (str(reference), as_text(reference))
