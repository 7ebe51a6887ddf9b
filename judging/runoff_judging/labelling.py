"""A labelling session: which cases are still to label, and the file that keeps the labels."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, Literal

import msgspec
import numpy as np

from runoff_judging.cases import FORMAT_VERSION, Case, Subject
from runoff_judging.sampling import draw, inclusion_probabilities
from runoff_traces.base.documents import check_version, decode
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import read_bytes, write_atomically

DEFAULT_SIZE: Final = 100


class Label(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """One line of a label file."""

    format_version: int
    case_id: str
    human: Literal["pass", "fail"]
    note: str
    answer_sha256: str
    inclusion_probability: float
    sample_size: int
    sample_id: str  # The same for the same cases, likely failures and seed.
    # What `replay --labels` reads.
    task_id: str | None = None
    candidate_id: str | None = None
    answer_key: str | None = None
    correct: bool | None = None


class Session:
    """Draws `n` of the subjects, or carries on with the draw that `path` holds labels for.

    Raises InputError if `path` holds anything else, so that no label is ever overwritten.
    """

    def __init__(
        self, subjects: Sequence[Subject], path: Path, n: int | None = None, seed: int = 0
    ) -> None:
        if n is not None and n < 2:
            raise InputError(f"`n` is {n}, and must be at least 2.")
        if seed < 0:
            raise InputError(f"`seed` is {seed}, and must not be negative.")
        self.path = path
        self.subjects = sorted(subjects, key=lambda subject: subject.case.case_id)
        self._rows = {subject.case.case_id: row for row, subject in enumerate(self.subjects)}
        self._likely_fail = np.array([subject.likely_fail for subject in self.subjects])
        population = msgspec.json.encode([seed, list(self._rows), self._likely_fail.tolist()])
        self._sample_id = hashlib.sha256(population).hexdigest()[:16]
        self.labels = self._read()

        begun = max((label.sample_size for label in self.labels.values()), default=0)
        self.size = min(len(subjects), max(begun, n or begun or DEFAULT_SIZE))
        self._drawn = [self.subjects[row].case for row in draw(self._likely_fail, self.size, seed)]

    def pending(self) -> Iterator[Case]:
        """The cases without a label, in an order that says nothing about them."""
        return (case for case in self._drawn if case.case_id not in self.labels)

    def save(self, case: Case, passed: bool, note: str = "") -> None:
        """Put a label on disk, and bring the inclusion probabilities of all up to date."""
        subject = self._subject(case.case_id)
        labels = self._read()  # Someone else may be labelling into the same file.
        labels[case.case_id] = Label(
            format_version=FORMAT_VERSION,
            case_id=case.case_id,
            human="pass" if passed else "fail",
            note=note,
            answer_sha256=case.answer_sha256,
            inclusion_probability=1,
            sample_size=self.size,
            sample_id=self._sample_id,
            task_id=subject.task_id,
            candidate_id=subject.candidate_id,
            answer_key=subject.answer_key,
            correct=None if subject.task_id is None else passed,
        )
        rows = np.array([self._rows[case_id] for case_id in labels])
        chances = inclusion_probabilities(self._likely_fail, rows).tolist()
        self.labels = {
            case_id: msgspec.structs.replace(label, inclusion_probability=chance)
            for (case_id, label), chance in zip(labels.items(), chances, strict=True)
        }
        write_atomically(self.path, msgspec.json.Encoder().encode_lines(self.labels.values()))

    def _subject(self, case_id: str) -> Subject:
        return self.subjects[self._rows[case_id]]

    def _read(self) -> dict[str, Label]:
        content = read_bytes(self.path) if self.path.exists() else b""
        lines = [(n, line) for n, line in enumerate(content.splitlines(), 1) if line.strip()]
        if lines and b'"sample_id"' not in lines[0][1]:
            raise InputError(f"{self.path}: was not made by labelling. Choose another `output`.")
        labels = {}
        for number, line in lines:
            check_version(line, FORMAT_VERSION, f"{self.path} line {number}")
            label = decode(line, Label, self.path, number)
            labels[label.case_id] = label
        if any(
            i not in self._rows or one.sample_id != self._sample_id for i, one in labels.items()
        ):
            raise InputError(
                f"{self.path}: was drawn from other cases, likely failures or `seed`. "
                "Give those that it began with, or choose another `output`."
            )
        hashes = {case_id: self._subject(case_id).case.answer_sha256 for case_id in labels}
        if stale := [i for i, label in labels.items() if label.answer_sha256 != hashes[i]]:
            raise InputError(
                f"{self.path}: the answer has changed since it was labelled, in {listed(stale)}. "
                "Delete those lines to label them again, or choose another `output`."
            )
        return labels
