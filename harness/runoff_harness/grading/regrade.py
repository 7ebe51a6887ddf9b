"""New answers, keys and labels for a recorded run, in files beside its spans."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from runoff_exporters.line_file import json_line
from runoff_harness.answers.keys import answer_hash
from runoff_harness.answers.method import NO_GRADE, choose_method
from runoff_harness.calling.candidates import Candidate
from runoff_harness.grading.regrade_pool import Grading, Regrader, Wishes, count_changes
from runoff_harness.grading.regrade_references import by_id, by_wording, matched, repeated_inputs
from runoff_harness.recording.task_span import as_text
from runoff_harness.recording.writer import locked
from runoff_harness.redaction import LONGEST_ANSWER, Privacy
from runoff_harness.resuming.history import History, is_own_task
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.files import read_bytes, write_atomically
from runoff_traces.base.findings import Finding, note
from runoff_traces.format import run_folder, service_folder
from runoff_traces.format.outputs import Question, whole_lines
from runoff_traces.format.run_folder import Label, read_manifest
from runoff_traces.format.scale import Scale
from runoff_traces.format.vocabulary import FORMAT_VERSION
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.regraded import Heading, SavedAnswer, read_answers

Place = tuple[str, str]  # A task's id and a candidate's.


class _BoundLabel(Label, frozen=True, gc=False, kw_only=True):
    """A label that names its answer, so that it is never read as the label of another."""

    answer_key: str | None


@dataclass
class _Run:
    """One run folder, as it was before this grading."""

    folder: Path
    pools: dict[str, dict[str, Candidate]]
    questions: Mapping[str, Question]
    made: Heading  # How its newest answers were made.
    keys: dict[Place, str | None]  # The hashes of those answers' keys.
    labels: dict[Place, float]
    was_regraded: bool
    new_labels: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "_Run":
        manifest = read_manifest(folder)
        history = History(folder, manifest)
        pools = history.candidates(lambda task_id: True)
        made = Heading(**run_folder.method_of(manifest))
        keys = {place: _hash(candidate) for place, candidate in _each(pools)}
        if saved := read_answers(folder):
            made = saved[0]
            keys |= {(one.task_id, one.candidate_id): one.answer_key for one in saved[1]}
        lines = whole_lines(folder / run_folder.LABELS, Label)
        labels = {
            (line.task_id, line.candidate_id): line.value
            for line in lines
            if line.value is not None
        }
        return cls(folder, pools, history.questions, made, keys, labels, saved is not None)


async def grade(folder: Path, wishes: Wishes, tasks: Tasks | None) -> Grading:
    """Grade a run folder, or each closed part of a service's recording.

    Raises InputError, and changes nothing, if the tasks are not those of the run or if no answer
    could be labelled.
    """
    is_service = service_folder.is_service(folder)
    if is_service and tasks is None:
        raise InputError(f"{folder}: give `tasks`, with the inputs to match and their references.")
    with ExitStack() as locks:
        if is_service:
            runs, skipped = _closed_parts(folder, locks)
        else:
            tasks = tasks or _own_tasks(folder, wishes)
            locks.enter_context(locked(folder))
            runs, skipped = [_Run.read(folder)], []
        frozen_scale = read_manifest(runs[-1].folder).quality_scale
        wishes = replace(wishes, quality_scale=wishes.quality_scale or frozen_scale)
        references = list(tasks.distinct_references()) if tasks else []
        regrader = _regrader(runs, wishes, references, is_service)
        by_input = by_wording(tasks) if is_service else {}
        for run in runs:
            if is_service:
                known = matched(run.questions, by_input)
            else:
                known = by_id(tasks, run.questions, run.pools, folder)
            await _regrade(run, regrader, known)
        if (
            is_service
            and not any(run.new_labels for run in runs)
            and wishes.method.grade != NO_GRADE
        ):
            raise InputError(
                f"{folder}: no request matches a task. A task's input must be the whole of a "
                "request's last user message, or its list of messages. `runoff show` prints those."
            )
        regrader.require_labels(folder)
        repeats = list(repeated_inputs(_labelled_inputs(runs))) if is_service else []
        changed = sum(count_changes(run.labels, _labels(run)) for run in runs)
        backups = [_save(run, regrader, wishes) for run in runs]
    return Grading(
        path=folder if is_service else folder / run_folder.LABELS,
        labels=regrader.labelled,
        correct=regrader.correct,
        mean_quality=regrader.mean_quality,
        unanswered=regrader.unanswered,
        changed=changed,
        backup=next(filter(None, backups), None),
        extract=regrader.extract_name,
        grade=regrader.grade_name,
        changed_answers=sum(_changed_answers(run) for run in runs),
        findings=regrader.findings() + skipped + repeats,
    )


def _own_tasks(folder: Path, wishes: Wishes) -> Tasks | None:
    """The task file that the run was made from, if it is still where it was."""
    for segment in reversed(read_manifest(folder).segments):
        if segment.task_file and (folder / segment.task_file).is_file():
            return Tasks(folder / segment.task_file, Names(segment.task_columns))
    if wishes.method.grade == NO_GRADE:
        return None
    raise InputError(f"{folder}: a run keeps no references. Give its task file with `tasks`.")


def _closed_parts(folder: Path, locks: ExitStack) -> tuple[list[_Run], list[Finding]]:
    kept = [part for part in service_folder.parts(folder) if (part / run_folder.OUTPUTS).exists()]
    if not kept:
        raise InputError(
            f"{folder}: has no outputs to grade. Record them with `runoff serve --keep-outputs`."
        )
    closed, busy = [], []
    for part in kept:
        try:
            locks.enter_context(locked(part))
        except InputError:
            busy.append(part.name)
        else:
            closed.append(_Run.read(part))
    if not closed:
        raise InputError(
            f"{folder}: is still being written. Stop the server, or wait until it rotates."
        )
    said = f"Left out, as still being written: {counted(len(busy), 'part')} of the recording."
    return closed, [note("parts_left_out", said, len(busy), busy)] if busy else []


def _regrader(
    runs: list[_Run], wishes: Wishes, references: list[Any], is_service: bool
) -> Regrader:
    """Unless the user says otherwise, answers are found in the way that they last were."""
    made = runs[-1].made
    frozen = _settled(made, wishes, is_service)
    is_told = bool(wishes.names_extractor or frozen.get("extract"))
    if made.extracted_by_code and not is_told:
        raise InputError(
            f"{runs[-1].folder}: its answers were last found by an eval file's extract(). "
            "Give that file again, or choose `extract`."
        )
    candidates = [candidate for run in runs for _, candidate in _each(run.pools)]
    keeps_answers = not is_told and bool(wishes.own_grade or any(map(_was_extracted, candidates)))
    if keeps_answers and wishes.evaluation.generate:
        for candidate in candidates:
            if isinstance(candidate.output, str) and candidate.answer == candidate.output.strip():
                candidate.answer = candidate.output
    method = choose_method(wishes.built_in, references, frozen)
    return Regrader(wishes, method, keeps_answers=keeps_answers)


def _settled(made: Heading, wishes: Wishes, is_service: bool) -> dict[str, Any]:
    """The earlier choices that still hold. Whoever names an extractor gets its grader too."""
    if wishes.names_extractor:
        return {}
    # A server has no references to choose by, and a whole reply is seldom a number.
    if made.extract == "text" and (is_service or wishes.method.grade == "numeric"):
        return {}
    return made.method | {"grade": None if made.grade == NO_GRADE else made.grade}


def _was_extracted(candidate: Candidate) -> bool:
    """Whether the run's own code found this answer, so that it is not just the whole output."""
    if candidate.answer is None or candidate.output is None:
        return False
    return candidate.answer.strip() != as_text(candidate.output).strip()


async def _regrade(run: _Run, regrader: Regrader, references: Mapping[str, Any]) -> None:
    await regrader.answer([candidate for _, candidate in _each(run.pools)])
    for task_id in filter(is_own_task, run.pools):
        labels = await regrader.label(task_id, run.pools[task_id].values(), references.get(task_id))
        if labels is not None:
            run.new_labels[task_id] = labels


def _labels(run: _Run) -> dict[Place, float]:
    """The new labels. A task that was not labelled again keeps those of its unchanged answers."""
    labels = {}
    for place, candidate in _each(run.pools):
        task_id, candidate_id = place
        if task_id in run.new_labels:
            if candidate_id in run.new_labels[task_id]:
                labels[place] = run.new_labels[task_id][candidate_id]
        elif place in run.labels and _hash(candidate) == run.keys[place]:
            labels[place] = run.labels[place]
    return labels


def _labelled_inputs(runs: list[_Run]) -> list[Any]:
    return [run.questions[task_id].input for run in runs for task_id in run.new_labels]


def _changed_answers(run: _Run) -> int:
    return sum(_hash(candidate) != run.keys[place] for place, candidate in _each(run.pools))


def _save(run: _Run, regrader: Regrader, wishes: Wishes) -> Path | None:
    """Write the labels and the answers. Returns the copy of the earlier labels, if one is made."""
    heading = Heading(
        extract=regrader.extract_name,
        grade=regrader.grade_name,
        extracted_by_code=wishes.own_extract is not None,
        **regrader.settings,
    )
    is_other_method = heading.has_new_answers and (heading.method, heading.extracted_by_code) != (
        run.made.method,
        run.made.extracted_by_code,
    )
    has_new_keys = bool(run.was_regraded or is_other_method or _changed_answers(run))
    labels, backup = _labels(run), None
    if not run.labels.items() <= labels.items():
        backup = _back_up(run.folder / run_folder.LABELS)
    if run.was_regraded and _changed_answers(run):
        _back_up(run.folder / run_folder.ANSWERS)
    lines: list[Label] = []
    for (task_id, name), label in labels.items():
        if has_new_keys:
            key = _hash(run.pools[task_id][name])
            lines.append(_BoundLabel.of(task_id, name, label, answer_key=key))
        else:
            lines.append(Label.of(task_id, name, label))
    if regrader.mean_quality is not None:
        _freeze_scale(run.folder, regrader.scale)
    _write(run.folder / run_folder.LABELS, lines)
    if has_new_keys:
        _write(
            run.folder / run_folder.ANSWERS, [heading, *_answers(run, heading, regrader.privacy)]
        )
    return backup


def _freeze_scale(folder: Path, scale: Scale | None) -> None:
    """Ratings need the current format, whichever release began the run."""
    manifest = msgspec.structs.replace(
        read_manifest(folder), format_version=FORMAT_VERSION, quality_scale=scale
    )
    write_atomically(folder / run_folder.MANIFEST, msgspec.json.format(json_line(manifest)))


def _answers(run: _Run, heading: Heading, privacy: Privacy) -> Iterator[SavedAnswer]:
    """The file may be shared like the spans, so it shows only what a span would."""
    is_whole_reply = heading.extract in ("text", "json") and not heading.json_field
    is_shown = heading.has_new_answers and not is_whole_reply
    for (task_id, name), candidate in _each(run.pools):
        shown = None
        if candidate.answer and is_shown:
            shown = privacy.redact(candidate.answer)[:LONGEST_ANSWER]
        if candidate.generation.succeeded is not False:
            yield SavedAnswer(task_id, name, shown, _hash(candidate))


def _back_up(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    backup = next(name for name in names if not name.exists())
    write_atomically(backup, read_bytes(path))
    return backup


def _write(path: Path, lines: Iterable[object]) -> None:
    write_atomically(path, b"".join(map(json_line, lines)))


def _each(pools: Mapping[str, Mapping[str, Candidate]]) -> Iterator[tuple[Place, Candidate]]:
    for task_id, pool in pools.items():
        for name, candidate in pool.items():
            yield (task_id, name), candidate


def _hash(candidate: Candidate) -> str | None:
    return answer_hash(candidate.key) if candidate.key else None
