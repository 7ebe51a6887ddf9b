"""The span at the root of a task's trace."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from opentelemetry.trace import SpanContext, SpanKind

from runoff_exporters.line_file import as_text
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.request_spans import UnclaimedRequests
from runoff_harness.recording.scope import Scope
from runoff_harness.spec.evaluation import Task
from runoff_harness.usage.model_calls import ModelCall
from runoff_harness.usage.reported import SharedReplies
from runoff_traces.base.documents import money_text
from runoff_traces.format import vocabulary as v
from runoff_traces.format.outputs import Question
from runoff_traces.format.run_folder import Label
from runoff_traces.format.vocabulary import Outcome
from runoff_traces.usage.counts import Usage


class TaskSpan(Scope):
    """The task's clock starts when this is made. A rescoring one only groups its attempts."""

    sender: UnclaimedRequests
    error: str | None = None  # Set it to end the span with an error status.
    wraps = False  # Its blocks are opened by the user's own code.
    outside: UnclaimedRequests | None = None  # What its recording saw outside any task.

    def __init__(
        self,
        recorder: Recorder,
        task: Task,
        *,
        rescoring: bool = False,
        remote: SpanContext | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        """`remote` is its parent in another process."""
        name, tracing = f"task {task.id}", recorder.tracing
        if rescoring:
            span = tracing.unrecorded(name)
        else:
            span = tracing.start(name, kind, remote, recorder.now_ns())
        super().__init__(recorder, span, None)
        self.task, self.rescoring = task, rescoring
        self.attributes: dict[str, Any] = {v.TASK_ID: task.id}
        self.attempts = 0
        self.lag_ns: int | None = None
        self.cost_usd: Decimal | None = Decimal(0)  # None once any call's cost is unknown.
        self.calls: list[ModelCall] = []
        self.shared_replies: SharedReplies = {}
        self.paid: dict[str, tuple[int, int]] = {}  # The tokens of its requests, by reply id.
        self.sender = UnclaimedRequests(recorder, None if rescoring else span)
        self.labels: dict[str, float] = {}
        # It goes out with the task's first output, so that the task can be rescored.
        self.question = None if rescoring else Question(task.input, dict(task.metadata))
        self.prompts: dict[object, Any] = {}  # The latest that was saved, by who asked.
        recorder.open_tasks.add(self)
        self.probe = recorder.lag.probe()

    def end(self, outcome: Outcome, end_ns: int | None = None) -> None:
        """Write the labels and then the span, so that a finished task never lacks them."""
        recorder, end_ns = self.recorder, end_ns or self.recorder.now_ns()
        with recorder.lock:
            if self not in recorder.open_tasks:
                return
            recorder.open_tasks.remove(self)
            self.span.ended = True
            if self.sender.requests:
                self.add_calls(self.sender.close())
            if not self.rescoring:
                self.write_labels()
                self._end_span(outcome, end_ns)
            recorder.tasks[outcome] += 1

    @property
    def usages(self) -> list[Usage]:
        return [call.usage for call in self.calls]

    def abandon(self) -> None:
        self.end(Outcome.CANCELLED)

    def add_calls(self, calls: Iterable[ModelCall]) -> None:
        for call in calls:
            self.calls.append(call)
            if call.request and call.reply and call.reply.id:
                self.paid[call.reply.id] = call.usage.tokens
            if self.cost_usd is None or call.cost_usd is None or not call.exact:
                self.cost_usd = None
            else:
                self.cost_usd += call.cost_usd

    def write_labels(self) -> None:
        labels, self.labels = self.labels, {}
        self.recorder.writer.labels([Label.of(self.task.id, *label) for label in labels.items()])
        self.recorder.labels += len(labels)

    def _end_span(self, outcome: Outcome, end_ns: int) -> None:
        task, privacy = self.task, self.recorder.privacy
        attributes = self.added_by_others() | self.attributes
        attributes[v.OUTCOME] = outcome.value
        attributes[v.TASK_ATTEMPTS] = self.attempts
        optional = {v.SPLIT: task.split, v.GROUP: task.group, v.LOOP_LAG_NS: self.lag_ns}
        optional[v.COST_USD] = money_text(self.cost_usd)
        attributes |= {name: value for name, value in optional.items() if value is not None}
        if privacy.record_content and task.input is not None:
            attributes[v.INPUT_TEXT] = as_text(task.input)
        raised = "the task raised an exception" if outcome is Outcome.FAILED else None
        self.span.end(attributes, end_ns, self.error or raised)
