"""Record code that exists already, with its own concurrency: sync, threads, asyncio or trio."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from runoff_harness.answers.labels import as_label
from runoff_harness.recording.attempt import Attempt
from runoff_harness.recording.instrumentation import notice_libraries
from runoff_harness.recording.open_recordings import OpenRecording, current_recording, opened
from runoff_harness.recording.open_task import Block, OpenTask, candidate_id
from runoff_harness.recording.opening import Opening
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.request_spans import UnclaimedRequests
from runoff_harness.recording.scope import current_scope
from runoff_harness.recording.segment import recording
from runoff_harness.recording.service import Rotation, service_recording
from runoff_harness.spec.evaluation import Task
from runoff_harness.spec.options import Options
from runoff_harness.spec.tasks import checked_task, identifier
from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_traces.base.errors import InputError, counted
from runoff_traces.format import vocabulary as v
from runoff_traces.format.run_folder import Label
from runoff_traces.format.vocabulary import REPEATS, Outcome, Role

_IF_UNSEEN: Final = (
    "Runoff saw no request either. Pass the reply to call.usage(), or say call.no_model()."
)
_IF_FROM_THREADS: Final = (
    "Some requests were made where no block could be seen, as in a thread pool. Pass each reply "
    "to call.usage(), or start the thread's work with contextvars.copy_context().run."
)


@contextmanager
def record(folder: Path, options: Options) -> Iterator[Path]:
    """Record the tasks inside the block as one run."""
    privacy = options.privacy()
    with recording(folder, Opening.of(options, privacy), privacy) as (recorder, writer):
        unclaimed = UnclaimedRequests(recorder)
        try:
            with opened(OpenRecording(recorder, unclaimed)):
                yield folder
        finally:
            had_unclaimed = bool(unclaimed.requests)
            unclaimed.close()
    if recorder.unreported:
        calls = counted(recorder.unreported, "call")
        fix = _IF_FROM_THREADS if had_unclaimed else _IF_UNSEEN
        recorder.log.warning(f"{calls} reported no usage. {fix}")
    if writer.delivery and not writer.delivery.complete:
        recorder.log.warning(writer.delivery.summary())


@contextmanager
def record_service(folder: Path, options: Options, rotation: Rotation) -> Iterator[Path]:
    """Record the tasks inside the block in files that rotate. A failed write fails no task."""
    privacy = options.privacy()
    privacy.keeps_answers = options.outputs
    opening = Opening.of(options, privacy)
    with (
        service_recording(folder, opening, privacy, rotation) as service,
        opened(OpenRecording(service)),
    ):
        yield folder


@contextmanager
def new_task(given: Task) -> Iterator[tuple[Recorder, Task] | None]:
    """The recorder for a task, and the checked task. None if no recording is open.

    Raises InputError if the task is malformed, or its id was used in this run.
    """
    if (current := current_recording()) is None:
        yield None
        return
    with current.source.lease() as recorder:
        yield recorder, _claimed(recorder, checked_task(given))


def _claimed(recorder: Recorder, checked: Task) -> Task:
    task_id = recorder.claim(checked.id)
    return checked if task_id == checked.id else replace(checked, id=task_id)


def _opened(recorder: Recorder, given: Task, *, may_reopen: bool) -> OpenTask:
    """In a run, a repeated id goes on with its task. In a service, it is another request."""
    checked = checked_task(given)
    with recorder.lock:
        if checked.id in recorder.generations:
            return OpenTask(recorder, checked, recorder.generations[checked.id])
        checked = _claimed(recorder, checked)
        generations = recorder.generations.setdefault(checked.id, {}) if may_reopen else {}
        return OpenTask(recorder, checked, generations)


@contextmanager
def task(
    id: str | int,
    *,
    split: str | None = None,
    group: str | int | None = None,
    input: Any = None,
    metadata: Mapping[str, Any] | None = None,
) -> Iterator[OpenTask]:
    """One question, and one trace. Its clock starts here.

    Args:
        id: The task's name. Open it again to add candidates, scores or labels to that task.
        split: "calibration" or "test", if you choose which tasks a decision is tested on.
        group: A name that tasks share if they are not independent, such as variants of a question.
        input: The question. It is kept in the run's private file, for rescoring.
        metadata: The task's other columns, which are kept with its input.

    Raises:
        InputError: Outside `runoff.record`, or if the task is malformed.
    """
    current = _recording_for("task")
    given = Task(id, input, metadata or {}, split, group)  # type: ignore[arg-type]
    notice_libraries()
    with current.source.lease() as recorder:
        span = _opened(recorder, given, may_reopen=bool(current.unclaimed))
        if input is not None and (first_id := recorder.repeats.note(span.task)):
            span.attributes[REPEATS] = first_id
        span.outside = current.unclaimed
        if current.unclaimed:  # In a service, the only open task may be another request's.
            current.tasks.add(span)
        span.enter()
        outcome = Outcome.SUCCESS
        try:
            yield span
        except BaseException as error:
            outcome = Outcome.FAILED if isinstance(error, Exception) else Outcome.CANCELLED
            raise
        finally:
            span.leave()
            current.tasks.discard(span)
            span.end(outcome)


def generation(
    candidate: int | str,
    *,
    arm: str | None = None,
    model: str | None = None,
    max_input_tokens: int | None = None,
    max_output_tokens: int | None = None,
    task: OpenTask | None = None,
) -> Block:
    """One attempt at a candidate. Open it again for the same candidate to record a retry.

    Args:
        candidate: Its place in launch order, from 0, or a name, which takes the next place.
        arm: A name for the model and settings that make it, where a task has several such arms.
            Each arm numbers its own candidates.
        model: The model that is asked, where Runoff cannot see the request.
        max_input_tokens: With `model`, bounds the cost of a call that ends without usage.
        max_output_tokens: The same, for the output.
        task: The open task, in a thread that cannot see which is current.

    Raises:
        InputError: Before the block runs, if the call could not be recorded.
    """
    limits = _limits(model, max_input_tokens, max_output_tokens)
    return Block(_open_task(task, "generation"), Role.GENERATION, candidate, arm, None, limits)


def verification(
    candidate: int | str,
    *,
    arm: str | None = None,
    verifier: str | None = None,
    model: str | None = None,
    max_input_tokens: int | None = None,
    max_output_tokens: int | None = None,
    task: OpenTask | None = None,
) -> Block:
    """One attempt at scoring a candidate. Without a finite score it has failed.

    Args:
        candidate: As it was given to `runoff.generation`.
        arm: Its arm, where several arms have a candidate of this number.
        verifier: The name of the score, where a candidate has several verifiers.
        model: The model that is asked, where Runoff cannot see the request.
        max_input_tokens: With `model`, bounds the cost of a call that ends without usage.
        max_output_tokens: The same, for the output.
        task: The open task, in a thread that cannot see which is current.

    Raises:
        InputError: Before the block runs, if the task has no such candidate.
    """
    limits = _limits(model, max_input_tokens, max_output_tokens)
    span = _open_task(task, "verification")
    return Block(span, Role.VERIFICATION, candidate, arm, verifier, limits)


def pick(
    candidate: int | str | None, *, arm: str | None = None, task: OpenTask | None = None
) -> None:
    """Say which candidate the program chose, so that what really ran can be scored and compared.

    Args:
        candidate: As it was given to `runoff.generation`. None if the program chose none.
        arm: Its arm, where several arms have a candidate of this number.
        task: The open task, in a thread that cannot see which is current.

    Raises:
        InputError: If the task has no such candidate, or has ended.
    """
    span = _open_task(task, "pick")
    with span.recorder.lock:
        if span.span.ended:
            raise InputError(
                f"runoff.pick(): task {span.task.id} has ended. Pick inside its block."
            )
        if candidate is None:
            span.attributes.pop(v.PICK, None)
        else:
            span.attributes[v.PICK] = span.known(candidate, arm).candidate_id


def label(
    candidate: int | str,
    correct: bool | None = None,
    *,
    quality: float | None = None,
    arm: str | None = None,
    task: OpenTask | str | int | None = None,
) -> None:
    """Say how good a candidate is. The label goes to the labels file, never to a span.

    Args:
        candidate: As it was given to `runoff.generation`.
        correct: Whether its answer is right.
        quality: In place of `correct`, a rating on the recording's `quality_scale`.
        arm: Its arm, where several arms have a candidate of this number, or `task` is an id.
        task: After the task's block has ended: the task, or its id.

    Raises:
        InputError: If the label is malformed, or there is no such task or candidate.
    """
    if task is None or isinstance(task, OpenTask):
        span = _open_task(task, "label")
        value = _label_value(correct, quality, span.recorder)
        with span.recorder.lock:
            span.labels[span.known(candidate, arm).candidate_id] = value
            if span.span.ended:
                span.write_labels()
        return
    current, task_id = _recording_for("label"), identifier(task, "A task's id")
    with current.source.lease() as recorder:
        value = _label_value(correct, quality, recorder)
        with recorder.lock:
            if current.unclaimed and task_id not in recorder.task_ids:
                raise InputError(f"runoff.label(): this recording has no task {task_id}.")
        recorder.writer.labels([Label.of(task_id, candidate_id(candidate, arm), value)])


def _label_value(correct: object, quality: object, recorder: Recorder) -> float:
    if quality is None:
        value = as_label(correct, None)
        if isinstance(value, bool):
            return value
    elif correct is None:
        value = as_label(quality, recorder.writer.quality_scale)
        if value is not None:
            return value
    raise InputError(
        "runoff.label(): give either `correct`, True or False, or `quality`, a number."
    )


def _limits(model: str | None, most_input: int | None, most_output: int | None) -> Limits:
    if model is None and most_input is None and most_output is None:
        return NO_LIMITS
    return Limits(model, most_input, most_output)


def _open_task(given: OpenTask | None, caller: str) -> OpenTask:
    """The task that was passed, or the current one, or else the only one that is open."""
    scope = given or current_scope()
    found = scope.task if isinstance(scope, Attempt) else scope
    if isinstance(found, OpenTask) and not found.recorder.closed:
        return found
    tasks = list(_recording_for(caller).tasks)
    if not tasks:
        raise InputError(f"runoff.{caller}() must be inside `with runoff.task(...)`.")
    if len(tasks) == 1 and isinstance(tasks[0], OpenTask):
        return tasks[0]
    raise InputError(
        f"runoff.{caller}() is in a thread that cannot see which task it serves. "
        "Write `with runoff.task(...) as task`, and pass task=task."
    )


def _recording_for(caller: str) -> OpenRecording:
    if current := current_recording():
        return current
    raise InputError(f"runoff.{caller}() must be inside `with runoff.record(...)`.")
