"""How outputs become answers, keys and labels: as the user chose, or as suits the references."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Final

from runoff_harness.answers import extractors, graders
from runoff_harness.answers.extractors import Extractor
from runoff_harness.answers.graders import GRADERS, Grade, reference_number, reference_texts
from runoff_harness.answers.json_values import is_json
from runoff_harness.answers.keys import VoteKey, implied_key
from runoff_harness.answers.label_sets import are_labels, label_key, labels_among
from runoff_harness.answers.letters import letter_set
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, note

AUTO: Final = "auto"
NO_GRADE: Final = "none"

_GRADE_FOR: Final = {"number": "numeric", "choice": "choice", "label": "label", "json": "json"}
_EXTRACT_FOR: Final = {"numeric": "number", "choice": "choice", "json": "json"}
_STRUCTURE: Final = re.compile(r'\{\s*["}]|\[\s*["{\]]')  # [1, 2] is more likely an interval.
_MATHEMATICS: Final = re.compile(
    r"\\[a-zA-Z]{2}|\^|^[(\[].*\d.*[)\]]$|[\da-z] ?[+=] ?[\da-z]|\b\d+[a-z]\b"
)
# What a spreadsheet leaves in a column of numbers. It is named, and never taken for text.
_BROKEN_NUMBER: Final = re.compile(r"-?[\d.]+,\d+|nan|-?inf(?:inity)?|n/a|null|#\S+", re.IGNORECASE)
_PROSE: Final = re.compile(r"(?<![\\a-zA-Z{])[a-zA-Z]{5}|\n")
_WHY: Final = {
    "number": "The references are numbers, so each answer is the number that a reply gives",
    "choice": "The references are letters, so each answer is the option that a reply chooses",
    "label": "The references are a few classes, so each answer is the one that a reply chooses",
    "json": "The references are JSON, so each answer is the JSON in a reply",
    "boxed": r"The references are mathematics, so each answer is what a reply puts in \boxed{}",
    "text": "The references are text, so each answer is the whole reply",
}


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """What the user said of the method. None leaves a thing to be chosen."""

    extract: str | None = None
    grade: str | None = None
    label_set: Sequence[str] | None = None
    json_field: str | None = None

    @property
    def extract_name(self) -> str | None:
        """Raises InputError for a setting of another extractor."""
        name = None if self.extract == AUTO else self.extract
        for setting, owner in (("label_set", "label"), ("json_field", "json")):
            if getattr(self, setting) and name not in (None, owner):
                raise InputError(f'`{setting}` is for `extract="{owner}"`, and not for {name}.')
            if getattr(self, setting):
                name = owner
        return name


@dataclass(frozen=True)
class Method:
    """An extractor and a grader, by the names and settings that a run freezes."""

    extract_name: str
    grade_name: str
    label_set: tuple[str, ...] = ()
    json_field: str | None = None
    findings: tuple[Finding, ...] = ()

    @cached_property
    def extract(self) -> Extractor:
        if self.extract_name == "label":
            return extractors.label(self.label_set)
        if self.json_field:
            return partial(extractors.json, field=self.json_field)
        return extractors.extractor(self.extract_name)

    @property
    def grade(self) -> Grade | None:
        if self.grade_name == "json" and self.json_field:
            return partial(graders.json, field=self.json_field)
        return GRADERS.get(self.grade_name)

    @property
    def vote_key(self) -> VoteKey | None:
        return implied_key(GRADERS.get(self.grade_name))

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the extractor has."""
        settings = {"label_set": list(self.label_set), "json_field": self.json_field}
        return {name: value for name, value in settings.items() if value}

    @property
    def frozen(self) -> dict[str, Any]:
        """As `run.json` and a policy file have it."""
        return {"extract": self.extract_name, "grade": self.grade_name, **self.settings}


def choose_method(
    wanted: Wanted, references: Iterable[object] = (), frozen: Mapping[str, Any] | None = None
) -> Method:
    """Fill in what the user left out: from `frozen`, or else from the references as a whole.

    `frozen` is the method of a run that is resumed, or of a policy.
    Raises InputError for an unknown name, and for a reference that the method cannot read.
    """
    extract, grade = wanted.extract_name, wanted.grade
    if grade is not None and grade not in GRADERS and grade != NO_GRADE:
        names = ", ".join([*GRADERS, NO_GRADE])
        raise InputError(f"`grade` is {grade}, and must be one of {names}.")
    texts = _texts(references)
    earlier, findings = frozen or {}, []
    extract = extract or earlier.get("extract") or _EXTRACT_FOR.get(grade or "")
    if extract is None:
        extract = _suited(texts, grade)
        findings.append(_explained(extract, texts, grade))
    if extract != earlier.get("extract"):
        earlier = {}
    grade = grade or earlier.get("grade") or _implied_grade(extract)
    labels: Sequence[str] = ()
    if extract == "label":
        labels = wanted.label_set or earlier.get("label_set") or labels_among(texts)
        _check_labels(labels, texts)
    check_references(GRADERS.get(grade), texts)
    field = wanted.json_field or earlier.get("json_field")
    method = Method(extract, grade, tuple(labels), field, tuple(findings))
    _ = method.extract  # It checks its settings.
    return method


def check_references(grade: object, references: Iterable[object]) -> None:
    """Raises InputError if `grade` compares numbers or letters, and some reference is not one."""
    if grade is graders.numeric:
        unread = [text for text in _texts(references) if reference_number(text) is None]
        needs, how = "numeric grader needs numbers", ", writing decimals with a point"
    elif grade is graders.choice:
        unread = [text for text in _texts(references) if letter_set(text) is None]
        needs, how = "choice grader needs letters", ""
    else:
        return
    if unread:
        raise InputError(
            f"The {needs}, and cannot read {counted(len(unread), 'reference')}: {_quoted(unread)}. "
            f'Correct the tasks{how}, or choose `extract="boxed"` for mathematics or '
            '`extract="text"` for words.'
        )


def _check_labels(labels: Sequence[str], references: list[str]) -> None:
    known = {label_key(label) for label in labels}
    if unknown := [text for text in dict.fromkeys(references) if label_key(text) not in known]:
        raise InputError(
            f"Some references are not among the labels ({listed(labels)}): {_quoted(unknown)}. "
            "Correct the tasks, or give every label in `label_set`."
        )


def _quoted(texts: Iterable[str]) -> str:
    return listed(f"{text!r:.40}" for text in texts)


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
    if kinds["choice"] == total and not _are_orderings(references):
        return "choice"
    if kinds["json"] > total / 2:
        return "json"
    if kinds["boxed"] and kinds["boxed"] + kinds["number"] > total / 2:
        return "boxed"
    # A stray word among numbers is a slip in the tasks, which check_references then names.
    if kinds["number"] and kinds["number"] + kinds["broken"] >= 0.95 * total:
        return "number"
    return "label" if are_labels(references) else "text"


def _are_orderings(references: list[str]) -> bool:
    """The same letters in several orders are a ranking, which a set of letters would lose."""
    sets = set(map(letter_set, references))
    return len(sets) == 1 and "," in str(*sets) and len(set(references)) > 1


def _kind(reference: str) -> str:
    if letter_set(reference):
        return "choice"
    if _STRUCTURE.match(reference) and is_json(reference):
        return "json"
    if "\\" not in reference and reference_number(reference) is not None:
        return "number"
    if _BROKEN_NUMBER.fullmatch(reference):
        return "broken"
    if _MATHEMATICS.search(reference) and not _PROSE.search(reference):
        return "boxed"
    return "text"


def _implied_grade(extract: str) -> str:
    return "math" if extract == "boxed" else _GRADE_FOR.get(extract, "exact")


def _explained(extract: str, references: list[str], grade: str | None) -> Finding:
    why = _WHY[extract]
    if grade == "math" and extract == "boxed":
        why = r"Answers are graded as mathematics, so each is what a reply puts in \boxed{}"
    elif not references:
        why = "There are no references to go by, so each answer is the whole reply"
    return note("extract_auto", f'{why} (`extract="{extract}"`).')
