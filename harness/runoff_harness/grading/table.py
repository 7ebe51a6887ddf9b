"""New answers and labels for a source that is not a run, written as a candidate table."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Final

import polars as pl

from runoff_harness.answers.graders import reference_text, reference_texts
from runoff_harness.answers.method import NO_GRADE, choose_method
from runoff_harness.calling.candidates import Candidate, Progress
from runoff_harness.grading.references import about_traffic
from runoff_harness.grading.regrader import Grading, GradingSetup, Regrader
from runoff_harness.grading.table_columns import calls_left_out, write_table
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import Finding
from runoff_traces.format.scale import UNIT_SCALE
from runoff_traces.format.vocabulary import FinishReason, Outcome
from runoff_traces.tables.content import Content
from runoff_traces.tables.schema import IDS, Recording

_SENTENCE: Final = r"\\boxed|\\fbox|(?i:answer)|\n|(?:[a-zA-Z]{2,}[,:]? ){3}"


async def grade_table(
    recording: Recording, content: Content, setup: GradingSetup, tasks: Tasks | None, output: Path
) -> Grading:
    """Raises InputError, and writes nothing, if there are no outputs or no references."""
    name = recording.origin.name
    if recording.candidates.is_empty() and recording.origin.not_replayable:
        raise InputError(recording.origin.not_replayable)
    rows = _rows(recording, content)
    if not rows["output"].count() and not rows["earlier_answer"].count():
        raise InputError(
            f'{name}: has neither a column "output" nor a column "answer" to grade. '
            "If it calls them otherwise, name them with `map`."
        )
    references = _references(recording, content, tasks)
    notes: tuple[Finding, ...] = ()
    if about_traffic(recording) and not (tasks and tasks.references):
        setup, notes = setup.without_references(rows["output"].to_list())
    if not references and setup.method.grade != NO_GRADE:
        raise InputError(
            f'{name}: none of its tasks has a reference. Give them in a column "reference", or in '
            "a task file with the same ids as `tasks`."
        )
    method = choose_method(setup.built_in, references.values())
    if not rows["output"].count() and _holds_replies(rows, setup):
        rows = rows.with_columns(output="earlier_answer")
    keeps_answers = not rows["output"].count()
    regrader = Regrader(setup, method, keeps_answers=keeps_answers)

    answers: list[str | None] = []
    labels: list[float | None] = []
    pools = list(_pools(rows))
    await regrader.answer([candidate for _, pool in pools for candidate in pool])
    for task_id, pool in pools:
        given = await regrader.label(task_id, pool, references.get(task_id)) or {}
        spellings: dict[str | None, str | None] = {}
        answers += [spellings.setdefault(candidate.key, candidate.answer) for candidate in pool]
        labels += [given.get(candidate.id) for candidate in pool]
    regrader.require_labels(name)
    texts = {task_id: _reference_text(known) for task_id, known in references.items()}
    graded = rows.with_columns(
        answer=pl.Series(answers, dtype=pl.String),
        **_label_columns(labels, regrader),
        reference=pl.col("task_id").replace_strict(texts, default=None, return_dtype=pl.String),
    )
    write_table(graded, recording, output)
    return regrader.result(
        output,
        changed=int((graded["correct"] != graded["earlier_correct"]).sum()),
        changed_answers=_changed_answers(graded),
        findings=[*about_traffic(recording), *notes, *calls_left_out(recording)],
    )


def _label_columns(labels: list[float | None], regrader: Regrader) -> dict[str, pl.Series]:
    """`correct` and `quality`, of which one is filled. Among ratings, right is the highest."""
    empty = pl.Series([None] * len(labels), dtype=pl.Boolean)
    if regrader.mean_quality is None:
        return {"correct": pl.Series(labels, dtype=pl.Boolean), "quality": empty}
    scale = regrader.scale or UNIT_SCALE
    ratings = [scale.quality_at(one) if isinstance(one, bool) else one for one in labels]
    return {"correct": empty, "quality": pl.Series(ratings, dtype=pl.Float64)}


def _changed_answers(graded: pl.DataFrame) -> int:
    if not graded["earlier_answer"].count():
        return 0
    return int(graded["answer"].ne_missing(graded["earlier_answer"]).sum())


def _rows(recording: Recording, content: Content) -> pl.DataFrame:
    rows = recording.candidates.rename({"answer": "earlier_answer"})
    outputs = content.candidates.select(*IDS, "output").unique(IDS, keep="last")
    rows = rows.join(outputs, IDS, "left", maintain_order="left")
    if recording.labels is None:
        return rows.with_columns(earlier_correct=pl.lit(None, pl.Boolean))
    earlier = recording.labels.select(*IDS, earlier_correct="correct")
    return rows.join(earlier, IDS, "left", maintain_order="left")


def _holds_replies(rows: pl.DataFrame, setup: GradingSetup) -> bool:
    """Whether the column "answer" holds what the model wrote, and not what that concludes."""
    if setup.own_extract or setup.method.extract_name not in (None, "boxed"):
        return True
    answers = rows["earlier_answer"].drop_nulls()
    return answers.str.contains(_SENTENCE).sum() > len(answers) / 2


def _references(recording: Recording, content: Content, tasks: Tasks | None) -> dict[str, Any]:
    if tasks is None:
        saved = content.tasks.select("task_id", "reference").drop_nulls().iter_rows()
        return {task_id: _reference_value(text) for task_id, text in saved}
    wanted = set(recording.tasks["task_id"])
    return {task.id: known for task, known in tasks if task.id in wanted and known is not None}


def _reference_value(text: str) -> Any:
    """Several right answers are kept as a JSON list of texts. `[1, 2]` is an interval."""
    with suppress(ValueError, RecursionError):
        if text.startswith('["') and all(isinstance(one, str) for one in json.loads(text)):
            return json.loads(text)
    return text


def _reference_text(reference: Any) -> str:
    if isinstance(reference, list):
        return json.dumps(reference_texts(reference), ensure_ascii=False)
    return reference_text(reference)


def _pools(rows: pl.DataFrame) -> Iterator[tuple[str, list[Candidate]]]:
    columns = "task_id", "candidate_id", "launch", "arm", "outcome", "finish_reason"
    each = rows.select(*columns, "output", "earlier_answer").iter_rows(named=True)
    for task_id, members in groupby(each, key=lambda row: row["task_id"]):
        yield task_id, [_candidate(row) for row in members]


def _candidate(row: Mapping[str, Any]) -> Candidate:
    return Candidate(
        row["launch"],
        row["candidate_id"],
        arm=row["arm"],
        generation=Progress(succeeded=row["outcome"] == Outcome.SUCCESS.value),
        output=row["output"],
        answer=row["earlier_answer"],
        finish_reason=row["finish_reason"] and FinishReason(row["finish_reason"]),
    )
