"""What a run's earlier segments did, read back from its files."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec

from runoff_exporters.line_file import json_line
from runoff_harness.calling.candidates import Candidate, Progress
from runoff_harness.recording.failures import ACCOUNT_STATUSES
from runoff_harness.recording.opening import require_spans
from runoff_harness.spec.evaluation import Task
from runoff_harness.usage.connection_errors import BROKEN
from runoff_traces.base.errors import InputError
from runoff_traces.format import run_folder
from runoff_traces.format import vocabulary as v
from runoff_traces.format.markers import Marker
from runoff_traces.format.otlp_json import Export, Span
from runoff_traces.format.outputs import Question, saved_outputs, whole_lines
from runoff_traces.format.run_folder import Label, Manifest, Segment
from runoff_traces.format.vocabulary import Outcome, Role

Attributes = dict[str, Any]

_TIMING_SAMPLE: Final = re.compile(r".*@fan-out-\d+", re.S)


class History:
    """Reads in passes, and keeps only the tasks that it is asked for."""

    def __init__(self, folder: Path, manifest: Manifest, segments: Sequence[Segment] = ()) -> None:
        self._folder, self._segments = folder, segments or manifest.segments
        require_spans(folder, self._segments)
        self._unnamed_arm = manifest.plan.unnamed_arm
        self.questions: dict[str, Question] = {}
        self.score_names: set[str] = set()

    def tasks(self) -> tuple[set[str], set[str]]:
        """The ids of the tasks that were begun, and of those that have nothing left to do."""
        begun: set[str] = set()
        ended: set[str] = set()
        to_redo: set[tuple[str, int, str]] = set()
        for segment, _, attributes in self._spans():
            if v.TASK_ATTEMPTS in attributes:
                begun.add(attributes[v.TASK_ID])
                if attributes[v.OUTCOME] != Outcome.CANCELLED and not segment.outgrown:
                    ended.add(attributes[v.TASK_ID])
            elif v.ROLE in attributes and not segment.rescoring:
                step = attributes[v.TASK_ID], attributes[v.CANDIDATE_INDEX], attributes[v.ROLE]
                if _failed_in_passing(attributes):
                    to_redo.add(step)
                elif attributes[v.OUTCOME] != Outcome.CANCELLED:
                    to_redo.discard(step)
        reopened = {task_id for task_id, _, _ in to_redo} | self.failing
        return begun, ended - reopened

    @property
    def failing(self) -> frozenset[str]:
        """The tasks whose unbroken run of failures ended the last segment that generated."""
        last = [segment for segment in self._segments if not segment.rescoring][-1]
        return frozenset(last.closing.failing if last.closing else ())

    def candidates(
        self, wanted: Callable[[str], bool], rescoring: str | None = None
    ) -> dict[str, dict[str, Candidate]]:
        """By task and candidate id. Verifications are the run's own, or those of one rescoring."""
        tasks: dict[str, dict[str, Candidate]] = {}

        def progress(marker: Marker) -> Progress | None:
            verifier = marker.verifier if marker.rescored else None
            generates = marker.role is Role.GENERATION
            if not wanted(marker.task_id) or not (generates or verifier == rescoring):
                return None
            name = _candidate_id(marker)
            pool = tasks.setdefault(marker.task_id, {})
            if (candidate := pool.get(name)) is None:
                candidate = pool[name] = self._candidate(marker, name)
            step = candidate.generation if generates else candidate.verification
            step.attempts = max(step.attempts, marker.attempt)
            return step

        for segment in self._segments:
            for marker in whole_lines(run_folder.marker_file(self._folder, segment.number), Marker):
                progress(marker)
        generated: dict[str, Candidate] = {}
        for _, span, attributes in self._spans():
            scores = _scores(attributes)
            self.score_names.update(scores)
            if v.ROLE in attributes and (step := progress(marker := _marker(span, attributes))):
                candidate = tasks[marker.task_id][_candidate_id(marker)]
                if _restore(candidate, step, attributes):
                    candidate.scores |= scores
                    if marker.role is Role.GENERATION:
                        generated[span.span_id] = candidate
        self._add_outputs(generated, wanted)
        return tasks

    def labelled(self, wanted: Callable[[str], bool]) -> set[tuple[str, str]]:
        labels = whole_lines(self._folder / run_folder.LABELS, Label)
        return {(label.task_id, label.candidate_id) for label in labels if wanted(label.task_id)}

    def unlabelled(self, wanted: Callable[[str], bool]) -> dict[str, dict[str, str]]:
        """The saved answers that have no label, by task id and candidate id."""
        labelled = self.labelled(wanted)
        answers: dict[str, dict[str, str]] = {}
        for line in saved_outputs(self._folder):
            if line.role is not Role.GENERATION or line.error or not line.answer:
                continue
            if (line.task_id, line.candidate_id) not in labelled and wanted(line.task_id):
                answers.setdefault(line.task_id, {})[line.candidate_id] = line.answer
        return answers

    def _candidate(self, marker: Marker, name: str) -> Candidate:
        if marker.arm is None:
            return Candidate(marker.candidate_index, name, self._unnamed_arm)
        number = name.rpartition("/")[2]  # Wrapped code may name its candidates otherwise.
        place = int(number) if number.isdecimal() else None
        return Candidate(marker.candidate_index, name, marker.arm, place)

    def _add_outputs(self, generated: dict[str, Candidate], wanted: Callable[[str], bool]) -> None:
        for line in saved_outputs(self._folder):
            if line.question and wanted(line.task_id):
                self.questions[line.task_id] = line.question
            if candidate := generated.pop(line.span_id, None):
                candidate.output, candidate.answer = line.output, line.answer
                candidate.key = line.key or line.answer
                candidate.finish_reason = line.finish_reason
        for candidate in generated.values():  # A power cut kept its span, and lost its output.
            candidate.generation.succeeded = candidate.verification.succeeded = None

    def _spans(self) -> Iterator[tuple[Segment, Span, Attributes]]:
        for segment in self._segments:
            for export in whole_lines(run_folder.span_file(self._folder, segment.number), Export):
                groups = (g for entry in export.resource_spans or () for g in entry.scope_spans)
                for span in (span for group in groups for span in group.spans):
                    given = span.attributes or ()
                    attributes: Attributes = {a.key: a.value.scalar() for a in given if a.value}
                    yield segment, span, attributes


def _marker(span: Span, attributes: Attributes) -> Marker:
    return Marker(
        trace_id=span.trace_id,
        span_id=span.span_id,
        start_ns=span.start_time_unix_nano,
        task_id=attributes[v.TASK_ID],
        candidate_index=attributes[v.CANDIDATE_INDEX],
        role=Role(attributes[v.ROLE]),
        arm=attributes.get(v.ARM),
        candidate_id=attributes.get(v.CANDIDATE_ID),
        attempt=attributes.get(v.ATTEMPT, 1),
        verifier=attributes.get(v.VERIFIER, v.DEFAULT_SCORE),
        rescored=attributes.get(v.RESCORED, False),
    )


def _candidate_id(marker: Marker) -> str:
    return marker.candidate_id or str(marker.candidate_index)


def _restore(candidate: Candidate, step: Progress, attributes: Attributes) -> bool:
    """Take in one attempt, and say whether it succeeded. A cancelled one decides nothing."""
    outcome = attributes[v.OUTCOME]
    if outcome == Outcome.SUCCESS:
        step.succeeded = True
        if step is candidate.generation:
            candidate.output_tokens = attributes.get(v.OUTPUT_TOKENS)
    elif not step.succeeded:
        is_open = outcome == Outcome.CANCELLED or v.WILL_RETRY in attributes
        step.succeeded = None if is_open or _failed_in_passing(attributes) else False
    return bool(outcome == Outcome.SUCCESS)


def _failed_in_passing(attributes: Attributes) -> bool:
    """Spans of format version 1 do not say so themselves, but have the status or the error."""
    if attributes[v.OUTCOME] not in (Outcome.FAILED, Outcome.TIMEOUT) or v.WILL_RETRY in attributes:
        return False
    if v.PASSING in attributes:
        return True
    if status := attributes.get(v.HTTP_STATUS):
        return status in ACCOUNT_STATUSES or status == 408 or status >= 500
    return attributes.get(v.ERROR_TYPE) in BROKEN


def _scores(attributes: Attributes) -> dict[str, float]:
    return {
        name.removeprefix(v.SCORE_PREFIX): score
        for name, score in attributes.items()
        if name.startswith(v.SCORE_PREFIX)
    }


def is_own_task(task_id: str) -> bool:
    """Whether an id is that of one of the user's tasks, and not of a timing sample."""
    return not _TIMING_SAMPLE.fullmatch(task_id)


def check_same_input(task: Task, saved: Question | None, folder: Path) -> None:
    recorded = saved and saved.input
    if recorded is not None and recorded != msgspec.json.decode(json_line(task.input)):
        raise InputError(
            f"Task {task.id} has another input than it had in {folder}. Pass the run's own tasks."
        )
