"""What an Inspect log's scorers said: each epoch's label, and its answer where that can vote.

Some scorers look for the target in the output, and record what they found as the answer. Right
epochs then agree and wrong ones do not, so a vote on those answers would be reading the labels.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.tables.mapping import Names

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample

_LETTERS: Final = {"C": 1.0, "I": 0.0, "N": 0.0, "P": 0.5}
_WORDS: Final = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


@dataclass(frozen=True, slots=True)
class Grades:
    """A label and an answer for each sample, in the order in which they were given."""

    labels: list[float | None]  # Right is 1, and wrong is 0.
    answers: list[str | None]
    findings: list[Finding]
    leaking_scorer: str | None = None  # Its answers depend on the target, and were left out.


def grades(path: Path, log: EvalLog, samples: Sequence[EvalSample], names: Names) -> Grades:
    """From the first scorer, or the one that is mapped to `quality` or `correct`."""
    values = [dict(_values(sample)) for sample in samples]
    choices = list(dict.fromkeys(choice for own in values for choice in own))
    outputs: list[str | None] = [sample.output.completion for sample in samples]
    if (chosen := _chosen(path, choices, names)) is None:
        return Grades([None] * len(samples), outputs, [])

    findings = []
    if len(choices) > 1:
        said = (
            f"Labels are from the scorer {_spelled(chosen)}, of {listed(map(_spelled, choices))}."
        )
        fix = 'To use another, pass `map={"quality": "SCORER"}`.'
        findings.append(note("several_scorers", said, len(choices), map(_spelled, choices), fix))
    is_graded = "quality" in names.theirs or "correct" not in names.theirs
    label = _number if is_graded else _right_or_wrong
    labels = [label(own.get(chosen)) for own in values]
    if partial := sum(chosen in own for own in values) - len(labels) + labels.count(None):
        said = (
            f"The scorer {_spelled(chosen)} gave {counted(partial, 'epoch')} a score that is "
            f"{'no number' if is_graded else 'neither right nor wrong'}, so they have no label."
        )
        findings.append(warning("partial_scores", said, partial))

    scorer = chosen[0]
    scores = [(sample.scores or {}).get(scorer) for sample in samples]
    answers = [score.answer if score else None for score in scores]
    leaks = _reads_the_target(log, scorer, samples)
    if leaks is None:
        leaks = _only_right_ones_have_answers(samples, answers, labels)
    if leaks:
        return Grades(labels, [None] * len(samples), findings, leaking_scorer=scorer)
    return Grades(labels, outputs if set(answers) == {None} else answers, findings)


def _values(sample: EvalSample) -> Iterator[tuple[tuple[str, str | None], object]]:
    """Each value by its scorer and key. Inspect counts each key of a dict as a score of its own."""
    for scorer, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            yield from (((scorer, key), value) for key, value in score.value.items())
        else:
            yield (scorer, None), score.value


def _spelled(choice: tuple[str, str | None]) -> str:
    return ".".join(filter(None, choice))


def _chosen(
    path: Path, choices: list[tuple[str, str | None]], names: Names
) -> tuple[str, str | None] | None:
    if not (wanted := names.theirs.get("quality") or names.theirs.get("correct")):
        return next(iter(choices), None)
    for choice in choices:
        if wanted in choice or wanted == _spelled(choice):
            return choice
    known = listed(map(_spelled, choices), 12) or "none"
    raise InputError(f"{path}: has no scorer {wanted}. Its scorers are {known}.")


def _right_or_wrong(value: object) -> float | None:
    """Partly right is not right."""
    number = 0.0 if value == "P" else _number(value)
    return number if number in (0, 1) else None


def _number(value: object) -> float | None:
    """As Inspect's value_to_float reads a score."""
    number = math.nan
    if isinstance(value, str):
        value = _LETTERS.get(value, _WORDS.get(value.lower(), value))
    if isinstance(value, str | int | float):
        with suppress(ValueError, OverflowError):
            number = float(value)
    return number if math.isfinite(number) else None


def _reads_the_target(log: EvalLog, scorer: str, samples: Sequence[EvalSample]) -> bool | None:
    """Whether one of Inspect's own scorers lets the target decide its answer.

    None for a user's scorer, and for those that give the whole output, such as `includes`.
    """
    if (described := _described(log, scorer)) is None:
        return None
    name, options = described
    if name in ("answer", "choice"):
        return False
    if name == "math":  # It tries other parts of the output until one equals the target.
        return True
    if name == "pattern":  # With several groups, the answer is whichever matched the target.
        with suppress(re.error):
            groups = re.compile(str(options.get("pattern", ""))).groups
            return groups > 1 or bool(options.get("match_all"))
    if name == "match":  # It gives a number for a numeric target, and the whole text for another.
        if not options.get("numeric"):
            return False
        targets = (sample.target for sample in samples if isinstance(sample.target, list))
        is_mixed = any(len(set(map(_is_number, target))) > 1 for target in targets)
        return options.get("location") == "any" or is_mixed
    return None


def _described(log: EvalLog, scorer: str) -> tuple[str, dict[str, Any]] | None:
    """A scorer's name and options. A second use of `match` has its scores under `match1`."""
    taken: list[str] = []
    for used in log.eval.scorers or ():
        name = key = used.name.rpartition("/")[2]
        while key in taken:
            key = f"{name}{sum(earlier.startswith(name) for earlier in taken)}"
            if key in taken:
                return None
        taken.append(key)
        if scorer == (getattr(used, "score_name", None) or key):
            return used.name.removeprefix("inspect_ai/"), used.options or {}
    for result in log.results.scores if log.results else ():
        if result.scorer == scorer and result.params:
            return scorer.rstrip("0123456789"), result.params
    return None


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+$€£\s]*[\d.,]+\s*", text))


def _only_right_ones_have_answers(
    samples: Sequence[EvalSample], answers: list[str | None], labels: list[float | None]
) -> bool:
    """The sign of a scorer that looks for the target: it extracts nothing from a wrong epoch."""
    extracted: dict[bool, list[bool]] = {True: [], False: []}
    for sample, answer, label in zip(samples, answers, labels, strict=True):
        output = sample.output.completion.strip().casefold()
        text = (answer or "").strip().casefold()
        if output and label is not None:
            is_target = not label and text == str(sample.target).strip().casefold()
            extracted[label > 0].append(text not in ("", output) and not is_target)
    return any(extracted[True]) and bool(extracted[False]) and not any(extracted[False])
