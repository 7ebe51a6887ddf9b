"""Another verifier's scores for a run's saved outputs. Nothing is generated again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, cast

import msgspec

from runoff_exporters.line_file import json_line
from runoff_harness.calling.candidates import Candidate, Job
from runoff_harness.recording.opening import Opening
from runoff_harness.recording.segment import recording
from runoff_harness.resuming.history import History, check_same_input, is_own_task
from runoff_harness.running.levels import Levels
from runoff_harness.running.scheduler import Scheduler
from runoff_harness.running.summary import OnProgress, RunSummary
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.spec.options import Options
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.format.outputs import Question
from runoff_traces.format.run_folder import Manifest, read_manifest


@dataclass(frozen=True, slots=True)
class _WithoutInput:
    """A verifier that reads the input must fail, and not pay to judge an answer to "None"."""

    id: str
    metadata: Mapping[str, Any]

    @property
    def input(self) -> NoReturn:
        raise InputError(f"the run did not keep the input of task {self.id}. Pass `tasks`.")


async def rescore(
    folder: Path,
    evaluation: Evaluation,
    score: str,
    options: Options,
    tasks: Tasks | None = None,
    on_progress: OnProgress | None = None,
) -> RunSummary:
    """Verify each saved output under a new name. Run again, it does only what is left or failed.

    Raises InputError if the name is taken, and as a run does.
    """
    if not isinstance(score, str) or not score.strip():
        raise InputError("`score` must be a name for the new score.")
    manifest, privacy = read_manifest(folder), options.privacy(evaluation.secrets)
    rescoring = {"score": score, "provenance": privacy.redact_value(evaluation.provenance)}
    history = History(folder, manifest)
    pools = history.candidates(is_own_task, score)
    _check_name_is_free(folder, manifest, history, msgspec.json.decode(json_line(rescoring)))

    levels = Levels.of(options, evaluation)
    given = {task.id: task for task, _ in tasks or () if task.id in pools}
    jobs = []
    for task_id, pool in pools.items():
        question = history.questions.get(task_id, Question())
        if task := given.get(task_id):
            check_same_input(task, question, folder)
        task = task or Task(task_id, question.input, question.metadata)
        if job := _what_is_left(task, pool.values()):
            jobs.append(job)

    opening = Opening.of(
        options,
        privacy,
        rescoring=rescoring,
        concurrency=options.concurrency,
        base_urls=evaluation.base_urls,
    )
    with recording(folder, opening, privacy, verbose=options.verbose) as (recorder, writer):
        if writer.manifest.segments[:-1] != manifest.segments:
            raise InputError(f"{folder}: changed while it was being read. Try again.")
        verifying = replace(evaluation, verifier=score, grade=None)
        scheduler = Scheduler(recorder, writer, verifying, options, levels)
        scheduler.monitor.planned_tasks = len(jobs)
        scheduler.monitor.planned_candidates = sum(len(job.candidates) for job in jobs)
        with evaluation.importable():
            await scheduler.run(jobs, on_progress=on_progress)
    return scheduler.summary()


def _what_is_left(task: Task, pool: Iterable[Candidate]) -> Job | None:
    due = [c for c in pool if c.is_verifiable and not c.verification.succeeded]
    if not due:
        return None
    failed_before = any(candidate.verification.succeeded is False for candidate in due)
    for candidate in due:
        candidate.verification.succeeded = None
    return Job(
        cast(Task, _WithoutInput(task.id, task.metadata)) if task.input is None else task,
        n=0,
        fan_out=len(due),
        recorded_as=task,
        candidates=dict(enumerate(due)),
        failed_before=failed_before,
    )


def _check_name_is_free(
    folder: Path, manifest: Manifest, history: History, rescoring: dict[str, Any]
) -> None:
    name = rescoring["score"]
    earlier = [
        s.rescoring for s in manifest.segments if s.rescoring and s.rescoring["score"] == name
    ]
    if name in history.score_names and rescoring not in earlier[-1:]:
        raise InputError(
            f"{folder}: already has a score named {name}, from another verifier. "
            "Choose another `score`."
        )
