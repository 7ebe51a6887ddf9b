"""A run folder's answers and labels: as they were before a grading, and as it leaves them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Self

import msgspec

from runoff_exporters.line_file import json_line
from runoff_harness.answers.keys import answer_hash
from runoff_harness.calling.candidates import Candidate
from runoff_harness.grading.regrader import Regrader
from runoff_harness.recording.writer import save_manifest
from runoff_harness.redaction import LONGEST_ANSWER
from runoff_harness.resuming.history import History, is_own_task
from runoff_traces.base.files import read_bytes, write_atomically
from runoff_traces.format import run_folder
from runoff_traces.format.outputs import Question, whole_lines
from runoff_traces.format.run_folder import Label, read_manifest
from runoff_traces.format.scale import Scale
from runoff_traces.format.vocabulary import FORMAT_VERSION
from runoff_traces.tables.regraded import Heading, SavedAnswer, read_answers

Place = tuple[str, str]  # A task's id and a candidate's.
Pools = dict[str, dict[str, Candidate]]  # By task id and candidate id.


class _BoundLabel(Label, frozen=True, gc=False, kw_only=True):
    """A label that names its answer, so that it is never read as the label of another."""

    answer_key: str | None


@dataclass
class SavedRun:
    """`grade` it, and then `save` it. Until then its folder is as it was."""

    folder: Path
    pools: Pools
    questions: Mapping[str, Question]
    made: Heading  # How its newest answers were made.
    keys: dict[Place, str | None]  # The hashes of those answers' keys.
    labels: dict[Place, float]
    was_regraded: bool
    new_labels: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        history = History(folder, read_manifest(folder))
        return cls.of(folder, history.candidates(lambda task_id: True), history.questions)

    @classmethod
    def of(cls, folder: Path, pools: Pools, questions: Mapping[str, Question]) -> Self:
        made = Heading(**run_folder.method_of(read_manifest(folder)))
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
        return cls(folder, pools, questions, made, keys, labels, saved is not None)

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for _, candidate in _each(self.pools)]

    @property
    def changed_answers(self) -> int:
        return sum(_hash(candidate) != self.keys[place] for place, candidate in _each(self.pools))

    @property
    def changed_labels(self) -> int:
        labels = self._labels_now().items()
        return sum(self.labels.get(place, label) != label for place, label in labels)

    async def grade(self, regrader: Regrader, references: Mapping[str, Any]) -> None:
        await regrader.answer(self.candidates)
        for task_id in filter(is_own_task, self.pools):
            pool = self.pools[task_id].values()
            if (labels := await regrader.label(task_id, pool, references.get(task_id))) is not None:
                self.new_labels[task_id] = labels

    def save(self, regrader: Regrader) -> Path | None:
        """Write the labels and the answers. Returns the copy of the earlier labels, if any."""
        heading, made = regrader.heading, self.made
        is_other_method = heading.has_new_answers and (
            heading.method != made.method or heading.extracted_by_code != made.extracted_by_code
        )
        has_new_keys = bool(self.was_regraded or is_other_method or self.changed_answers)
        labels, backup = self._labels_now(), None
        if not self.labels.items() <= labels.items():
            backup = _back_up(self.folder / run_folder.LABELS)
        if self.was_regraded and self.changed_answers:
            _back_up(self.folder / run_folder.ANSWERS)
        lines: list[Label] = []
        for (task_id, name), label in labels.items():
            if has_new_keys:
                key = _hash(self.pools[task_id][name])
                lines.append(_BoundLabel.of(task_id, name, label, answer_key=key))
            else:
                lines.append(Label.of(task_id, name, label))
        if regrader.mean_quality is not None:
            _freeze_scale(self.folder, regrader.scale)
        _write(self.folder / run_folder.LABELS, lines)
        if has_new_keys:
            _write(self.folder / run_folder.ANSWERS, [heading, *self._answers(regrader)])
        return backup

    def _labels_now(self) -> dict[Place, float]:
        """A task that was not labelled again keeps the labels of its unchanged answers."""
        labels = {}
        for place, candidate in _each(self.pools):
            task_id, candidate_id = place
            if task_id in self.new_labels:
                if candidate_id in self.new_labels[task_id]:
                    labels[place] = self.new_labels[task_id][candidate_id]
            elif place in self.labels and _hash(candidate) == self.keys[place]:
                labels[place] = self.labels[place]
        return labels

    def _answers(self, regrader: Regrader) -> Iterator[SavedAnswer]:
        """The file may be shared like the spans, so it shows only what a span would."""
        heading = regrader.heading
        is_whole_reply = heading.extract in ("text", "json") and not heading.json_field
        is_shown = heading.has_new_answers and not is_whole_reply
        for (task_id, name), candidate in _each(self.pools):
            shown = None
            if candidate.answer and is_shown:
                shown = regrader.privacy.redact(candidate.answer)[:LONGEST_ANSWER]
            if candidate.generation.succeeded is not False:
                yield SavedAnswer(task_id, name, shown, _hash(candidate))


def _freeze_scale(folder: Path, scale: Scale | None) -> None:
    """Ratings need the current format, whichever release began the run."""
    manifest = msgspec.structs.replace(
        read_manifest(folder), format_version=FORMAT_VERSION, quality_scale=scale
    )
    save_manifest(folder, manifest)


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
