"""Answers, keys and labels for the saved outputs of one task. Nothing is generated again."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, Self

import anyio

from runoff_exporters.line_file import as_text
from runoff_harness.answers.keys import VoteKey, vote_key
from runoff_harness.answers.labels import as_graded
from runoff_harness.answers.method import NO_GRADE, Method, Wanted
from runoff_harness.answers.reply_forms import WHAT_VOTES, suited_to_replies
from runoff_harness.calling.candidates import Candidate
from runoff_harness.grading.early_checks import EarlyChecks
from runoff_harness.grading.labelling import Grader
from runoff_harness.recording.failures import diagnose
from runoff_harness.redaction import Privacy
from runoff_harness.spec.evaluation import Evaluation
from runoff_traces.base.documents import Result
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.base.log import Log
from runoff_traces.format.scale import UNIT_SCALE, Scale
from runoff_traces.format.vocabulary import CUT_OFF
from runoff_traces.tables.regraded import Heading


@dataclass(frozen=True, kw_only=True)
class Grading(Result):
    """What `runoff.grade` did.

    Attributes:
        path: The run's labels, or the graded table.
        labels: How many answers were given a label.
        correct: How many of those are right. A rating is not counted here.
        mean_quality: Where labels are ratings, their mean, with the lowest for each unanswered one.
        unanswered: How many more candidates have a reference but no answer, and so are wrong.
        changed: How many labels there were before, with another value.
        backup: The run's earlier labels, if any changed or were removed.
        extract: The built-in extractor that found the answers, if one did.
        grade: The built-in grader that labelled them, if one did.
        changed_answers: How many candidates have another answer than before.
    """

    path: Path
    labels: int
    correct: int
    mean_quality: float | None
    unanswered: int
    changed: int
    backup: Path | None
    extract: str | None
    grade: str | None
    changed_answers: int
    findings: Sequence[Finding]

    def contents(self) -> dict[str, Any]:
        return vars(self) | {
            "caveats": self.caveats,
            "path": str(self.path),
            "backup": self.backup and str(self.backup),
        }


_BATCH: Final = 200  # Candidates. Going to a thread takes longer than finding a few answers.


@dataclass(frozen=True, slots=True, kw_only=True)
class GradingSetup:
    """What the user asked for. A named extractor or grader takes the place of the eval's own."""

    evaluation: Evaluation
    method: Wanted
    quality_scale: Scale | None = None

    @property
    def own_extract(self) -> Callable[[Any], Any] | None:
        return None if self.method.extract_name else self.evaluation.extract

    @property
    def own_grade(self) -> Callable[[str, Any], Any] | None:
        return None if self.method.grade else self.evaluation.grade

    @property
    def names_extractor(self) -> bool:
        return bool(self.method.extract or self.method.extract_name or self.own_extract)

    @property
    def built_in(self) -> Wanted:
        """What is left to the built-in extractors and graders."""
        return replace(self.method, grade=NO_GRADE) if self.own_grade else self.method

    def without_references(
        self, outputs: Sequence[object], made: Heading | None = None
    ) -> tuple[Self, tuple[Finding, ...]]:
        """The setup that only finds answers. If no extractor is chosen, it goes by the replies."""
        method = replace(self.method, grade=NO_GRADE)
        if self.method.extract_name or self.own_extract or (made and made.has_new_answers):
            return replace(self, method=method), ()
        name = suited_to_replies(outputs)
        said = f'Going by the replies, each answer is {WHAT_VOTES[name]} (`extract="{name}"`).'
        return replace(self, method=replace(method, extract=name)), (note("extract_auto", said),)


class Regrader:
    """Applies the eval's functions where the user gave them, and those of `method` elsewhere."""

    def __init__(self, setup: GradingSetup, method: Method, *, keeps_answers: bool) -> None:
        self.privacy = Privacy(secrets=setup.evaluation.secrets)
        extract_name = None if keeps_answers or setup.own_extract else method.extract_name
        self.heading = Heading(
            extract=extract_name,
            grade=None if setup.own_grade else method.grade_name,
            extracted_by_code=setup.own_extract is not None,
            **(method.settings if extract_name else {}),
        )
        self.labelled = self.correct = self.unanswered = 0
        self._ratings: list[float] = []
        self.scale = setup.quality_scale
        self._notes = () if setup.own_extract or keeps_answers else method.findings
        self._extract = setup.own_extract
        if extract_name:
            self._extract = _on_text(method.extract)
        self._how: VoteKey | None = setup.evaluation.vote_key
        if self.heading.grade:
            self._how = self._how or method.vote_key
        grade = setup.own_grade or method.grade
        self._grader = Grader(grade, self.privacy, Log(), self.scale) if grade else None
        self._checks = EarlyChecks({}, grading_advice="`runoff grade` can find the answers again.")
        self._unreferenced: list[str] = []
        self._extract_failures = 0
        self._first_failure = ""

    async def answer(self, candidates: Sequence[Candidate]) -> None:
        """Give the candidates their new answers and keys."""
        for start in range(0, len(candidates), _BATCH):
            await anyio.to_thread.run_sync(self._answer, candidates[start : start + _BATCH])

    async def label(
        self, task_id: str, pool: Collection[Candidate], reference: Any
    ) -> dict[str, float] | None:
        """The labels of a task's new answers. None if there is nothing to label them by."""
        labels = None
        if self._grader and reference is None:
            self._unreferenced.append(task_id)
        elif self._grader:
            answers = {c.id: c.answer for c in pool if c.answer and c.key}
            labels = await self._grader.labels(task_id, answers, reference)
            self.unanswered += len(pool) - len(answers)
            self.labelled += len(labels)
            self.correct += sum(label is True for label in labels.values())
            self._ratings += [label for label in labels.values() if not isinstance(label, bool)]
        self._checks.add(task_id, pool, labels)
        return labels

    @property
    def mean_quality(self) -> float | None:
        if not self._ratings:
            return None
        low, high = self.scale or UNIT_SCALE
        candidates = self.labelled + self.unanswered
        wrong = candidates - self.correct - len(self._ratings)
        return (sum(self._ratings) + high * self.correct + low * wrong) / candidates

    def result(
        self,
        path: Path,
        *,
        changed: int,
        changed_answers: int,
        backup: Path | None = None,
        findings: Iterable[Finding] = (),
    ) -> Grading:
        return Grading(
            path=path,
            labels=self.labelled,
            correct=self.correct,
            mean_quality=self.mean_quality,
            unanswered=self.unanswered,
            changed=changed,
            backup=backup,
            extract=self.heading.extract,
            grade=self.heading.grade,
            changed_answers=changed_answers,
            findings=[*findings, *self._findings()],
        )

    def _findings(self) -> list[Finding]:
        return [*self._notes, *self._faults(), *self._checks.findings()]

    def require_labels(self, place: object) -> None:
        """Raises InputError if labels were wanted and none was made, before anything is written."""
        if self._grader and self._grader.off_scale:
            raise InputError(f"{place}: {self._grader.off_scale.message}")
        if self._grader and not self.labelled:
            causes = " ".join(map(str, self._findings()))
            raise InputError(f"{place}: no answer could be labelled. {causes}".rstrip())

    def _answer(self, pool: Sequence[Candidate]) -> None:
        for candidate in pool:
            if not candidate.generation.succeeded or candidate.finish_reason in CUT_OFF:
                candidate.answer = candidate.key = None
            elif self._extract and candidate.output is not None:
                self._extract_answer(candidate, self._extract)
            elif self._how or not candidate.key:
                candidate.key = vote_key(candidate.answer, self._how)

    def _extract_answer(self, candidate: Candidate, extract: Callable[[Any], Any]) -> None:
        try:
            found = extract(candidate.output)
        except Exception as error:
            self._extract_failures += 1
            self._first_failure = self._first_failure or diagnose(error, self.privacy).explanation
            found = None
        candidate.key = vote_key(found, self._how)
        candidate.answer = as_graded(found) if candidate.key else None

    def _faults(self) -> Iterator[Finding]:
        if tasks := self._unreferenced:
            said = f"No reference for {counted(len(tasks), 'task')}: {listed(tasks)}."
            yield warning("no_reference", said, len(tasks), tasks)
        if count := self._extract_failures:
            cause = self._first_failure.rstrip(".")
            said = f"extract failed on {counted(count, 'output')}, first with {cause}."
            yield warning("extract_failed", said, count)
        if self._grader:
            yield from self._grader.findings()


def _on_text(extract: Callable[[str], str | None]) -> Callable[[Any], str | None]:
    return lambda output: extract(as_text(output))
