"""How outputs become answers, keys and labels: as the user chose, or as suits the references."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from runoff_harness.answers import graders
from runoff_harness.answers.extractors import Extractor, extractor
from runoff_harness.answers.graders import GRADERS, Grade, reference_number, reference_texts
from runoff_harness.answers.keys import VoteKey, implied_key
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, note

AUTO: Final = "auto"
NO_GRADE: Final = "none"

_GRADE_FOR: Final = {"number": "numeric", "boxed": "math"}
_EXTRACT_FOR: Final = {"numeric": "number"}
_LETTER: Final = re.compile(r"[A-Ja-j]|\([A-Ja-j]\)")
_MATHEMATICS: Final = re.compile(
    r"\\[a-zA-Z]{2}|\^|^[(\[].*\d.*[)\]]$|[\da-z] ?[+=] ?[\da-z]|\b\d+[a-z]\b"
)
# What a spreadsheet leaves in a column of numbers. It is named, and never taken for text.
_BROKEN_NUMBER: Final = re.compile(r"-?[\d.]+,\d+|nan|-?inf(?:inity)?|n/a|null|#\S+", re.IGNORECASE)
_PROSE: Final = re.compile(r"(?<![\\a-zA-Z{])[a-zA-Z]{5}|\n")
_WHY: Final = {
    "number": "The references are numbers, so each answer is the number that a reply gives",
    "choice": "The references are letters, so each answer is the option that a reply chooses",
    "boxed": r"The references are mathematics, so each answer is what a reply puts in \boxed{}",
    "text": "The references are text, so each answer is the whole reply",
}


@dataclass(frozen=True, slots=True)
class Method:
    """An extractor and a grader, by the names that a run freezes."""

    extract_name: str
    grade_name: str
    findings: tuple[Finding, ...] = ()

    @property
    def extract(self) -> Extractor:
        return extractor(self.extract_name)

    @property
    def grade(self) -> Grade | None:
        return GRADERS.get(self.grade_name)

    @property
    def vote_key(self) -> VoteKey | None:
        return implied_key(self.grade)


def choose_method(
    extract: str | None,
    grade: str | None,
    references: Iterable[object] = (),
    frozen: Mapping[str, Any] | None = None,
) -> Method:
    """Fill in what the user left out: from `frozen`, or else from the references as a whole.

    `frozen` holds the "extract" and "grade" of a run that is resumed, or of a policy.
    Raises InputError for an unknown name, and for a reference that the grader cannot read.
    """
    if grade is not None and grade not in GRADERS and grade != NO_GRADE:
        raise InputError(f"`grade` is {grade}, and must be one of {listed([*GRADERS, NO_GRADE])}.")
    texts = _texts(references)
    earlier, findings = frozen or {}, []
    if extract in (None, AUTO):
        extract = earlier.get("extract") or _EXTRACT_FOR.get(grade or "")
    if extract is None:
        extract = _suited(texts, grade)
        findings.append(_explained(extract, texts, grade))
    extractor(extract)
    if grade is None and extract == earlier.get("extract"):
        grade = earlier.get("grade")
    if grade is None:
        grade = _implied_grade(extract, texts)
    check_references(GRADERS.get(grade), texts)
    return Method(extract, grade, tuple(findings))


def check_references(grade: object, references: Iterable[object]) -> None:
    """Raises InputError if `grade` is the numeric grader and some reference is no number."""
    if grade is not graders.numeric:
        return
    unread = [f"{text!r:.40}" for text in _texts(references) if reference_number(text) is None]
    if unread:
        raise InputError(
            f"The numeric grader needs numbers, and cannot read {counted(len(unread), 'reference')}"
            f": {listed(unread)}. Correct the tasks, writing decimals with a point, or choose "
            '`extract="boxed"` for mathematics or `extract="text"` for words.'
        )


def _texts(references: Iterable[object]) -> list[str]:
    given = (reference for reference in references if reference is not None)
    return [text for reference in given for text in reference_texts(reference)]


def _suited(references: list[str], grade: str | None) -> str:
    kinds: Counter[str] = Counter()
    for text, count in Counter(references).items():
        kinds[_kind(text)] += count
    total = len(references)
    if grade == "math" and (not total or kinds["number"] < total):
        return "boxed"
    if not total:
        return "text"
    if kinds["choice"] == total:
        return "choice"
    if kinds["boxed"] and kinds["boxed"] + kinds["number"] > total / 2:
        return "boxed"
    # A stray word among numbers is a slip in the tasks, which check_references then names.
    if kinds["number"] and kinds["number"] + kinds["broken"] >= 0.95 * total:
        return "number"
    return "text"


def _kind(reference: str) -> str:
    if _LETTER.fullmatch(reference):
        return "choice"
    if "\\" not in reference and reference_number(reference) is not None:
        return "number"
    if _BROKEN_NUMBER.fullmatch(reference):
        return "broken"
    if _MATHEMATICS.search(reference) and not _PROSE.search(reference):
        return "boxed"
    return "text"


def _implied_grade(extract: str, references: list[str]) -> str:
    if extract == "choice" and not all(text.isalpha() and text.isupper() for text in references):
        return "math"  # It takes "c" and "(C)" for the letter C.
    return _GRADE_FOR.get(extract, "exact")


def _explained(extract: str, references: list[str], grade: str | None) -> Finding:
    why = _WHY[extract]
    if grade == "math" and extract == "boxed":
        why = r"Answers are graded as mathematics, so each is what a reply puts in \boxed{}"
    elif not references:
        why = "There are no references to go by, so each answer is the whole reply"
    return note("extract_auto", f'{why} (`extract="{extract}"`).')
