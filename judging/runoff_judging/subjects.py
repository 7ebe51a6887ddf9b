"""Cases to label or to judge: the rows of a table, or the candidates of a recorded run."""

from pathlib import Path
from typing import Any, Final

import msgspec
import polars as pl

from runoff_judging.cases import Case, Subject
from runoff_judging.reading import Tabular, is_folder, read_cases
from runoff_judging.verifier import passes, scored_candidates
from runoff_traces.base.errors import InputError
from runoff_traces.format.outputs import saved_outputs
from runoff_traces.format.vocabulary import Role
from runoff_traces.sources import read_sources
from runoff_traces.tables.mapping import Names

_LOW_SCORES: Final = 0.25


def read_subjects(
    source: Tabular, names: Names, score: str | None = None, threshold: float | None = None
) -> list[Subject]:
    if is_folder(source):
        return _candidates(Path(source), score, threshold)
    if score is not None or threshold is not None:
        raise InputError("`score` and `threshold` are for a run folder, and `cases` is a table.")
    return read_cases(source, names)


def _candidates(folder: Path, score: str | None, threshold: float | None) -> list[Subject]:
    """Likely failures are those below `threshold`, or without one the lowest quarter of scores."""
    lines = list(saved_outputs(folder))
    questions = {line.task_id: line.question for line in lines if line.question}
    outputs = {
        (line.task_id, line.candidate_id): line.answer if line.output is None else line.output
        for line in lines
        if line.role is Role.GENERATION
    }
    low = pl.col("score") < pl.col("score").quantile(_LOW_SCORES)
    recording = read_sources([str(folder)], Names(), labels=None)
    if threshold is None:  # Any score will do as a hint.
        score = score or next(iter(recording.score_names), None)
    candidates = scored_candidates(recording, score).select(
        "case_id",
        "task_id",
        "candidate_id",
        "answer_key",
        likely_fail=(low if threshold is None else ~passes(threshold)).fill_null(False),
    )
    subjects = []
    for case_id, task_id, candidate_id, answer_key, likely_fail in candidates.iter_rows():
        asked = questions.get(task_id)
        if asked is None or asked.input is None or (task_id, candidate_id) not in outputs:
            raise InputError(
                f"{folder}: has not kept the input and the output of {case_id}, "
                "and an answer cannot be judged without them."
            )
        context = _text(asked.metadata) if asked.metadata else None
        case = Case(case_id, _text(asked.input), _text(outputs[task_id, candidate_id]), context)
        subjects.append(Subject(case, likely_fail, task_id, candidate_id, answer_key))
    if not subjects:
        raise InputError(f"{folder}: has no candidate that was generated.")
    return subjects


def _text(value: Any) -> str:
    """Text as it is, and messages or other structures a part to a line."""
    match value:
        case None:
            return ""
        case str():
            return value.strip()
        case {"role": str(role), "content": content, **rest} if not rest:
            return f"{role}: {_text(content)}"
        case dict():
            return "\n".join(f"{key}: {_text(part)}" for key, part in value.items())
        case [dict(), *_]:
            return "\n\n".join(map(_text, value))
    return msgspec.json.encode(value).decode()
