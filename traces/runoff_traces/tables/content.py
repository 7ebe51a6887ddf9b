"""A source's texts. They are read only on request, and kept apart from what selection sees."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Self

import polars as pl

from runoff_traces.base.json_text import as_text
from runoff_traces.format import run_folder, service_folder
from runoff_traces.format.outputs import Output, saved_outputs, with_prompts
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Role
from runoff_traces.tables.assembly import conform
from runoff_traces.tables.schema import IDS


def _texts(*columns: str) -> pl.Schema:
    return pl.Schema(dict.fromkeys(columns, pl.String()))


TASKS: Final = _texts("task_id", "input", "reference")
CANDIDATES: Final = _texts(*IDS, "prompt", "output", "answer", "error")
REASONS: Final = _texts(*IDS, "name", "reason")

Rows = pl.DataFrame | Sequence[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Content:
    """Tables of text under a recording's own ids. What was not kept is null, or has no row.

    A value that is not text, such as a list of messages, is written as JSON.

    Attributes:
        tasks: `task_id`, `input` and `reference`.
        candidates: `task_id`, `candidate_id`, `prompt`, `output`, `answer` and `error`.
        reasons: `task_id`, `candidate_id`, the `name` of a verifier, and the `reason` that it gave.
    """

    tasks: pl.DataFrame
    candidates: pl.DataFrame
    reasons: pl.DataFrame

    @classmethod
    def of(cls, tasks: Rows = (), candidates: Rows = (), reasons: Rows = ()) -> Self:
        return cls(_frame(tasks, TASKS), _frame(candidates, CANDIDATES), _frame(reasons, REASONS))

    @classmethod
    def joined(cls, contents: Iterable[Self]) -> Self:
        """The texts of several parts. Where they share a task, the first with a text gives it."""
        every = [cls.of(), *contents]
        tasks = pl.concat(content.tasks for content in every)
        return cls(
            tasks.group_by("task_id", maintain_order=True).agg(pl.all().drop_nulls().first()),
            pl.concat(content.candidates for content in every),
            pl.concat(content.reasons for content in every),
        )

    def only(self, task_ids: pl.Series) -> Self:
        is_wanted = pl.col("task_id").is_in(task_ids.implode())
        return type(self)(
            self.tasks.filter(is_wanted),
            self.candidates.filter(is_wanted),
            self.reasons.filter(is_wanted),
        )

    def renamed(self, task_id: pl.Expr, candidate_id: pl.Expr) -> Self:
        return type(self)(
            self.tasks.with_columns(task_id=task_id),
            self.candidates.with_columns(task_id=task_id, candidate_id=candidate_id),
            self.reasons.with_columns(task_id=task_id, candidate_id=candidate_id),
        )


def output_folders(folder: Path) -> list[Path]:
    """The run folder, or the parts of a service's folder, where they kept their outputs."""
    folders = service_folder.parts(folder) if service_folder.is_service(folder) else [folder]
    return [path for path in folders if (path / run_folder.OUTPUTS).exists()]


def run_content(folder: Path, task_ids: Collection[str] | None) -> Content:
    """The texts in a run's `outputs.jsonl`."""
    lines = (line for path in output_folders(folder) for line in saved_outputs(path))
    return content_of(lines, task_ids)


def content_of(lines: Iterable[Output], task_ids: Collection[str] | None) -> Content:
    """Of several attempts at one step, the last counts."""
    tasks, candidates, reasons = {}, {}, {}
    for line in with_prompts(x for x in lines if task_ids is None or x.task_id in task_ids):
        ids = {"task_id": line.task_id, "candidate_id": line.candidate_id}
        if line.question:
            tasks[line.task_id] = {"task_id": line.task_id, "input": line.question.input}
        if line.role is Role.GENERATION:
            texts = {name: getattr(line, name) for name in CANDIDATES}
            candidates[line.task_id, line.candidate_id] = texts
        if reason := line.reason or (line.role is Role.VERIFICATION and line.error):
            name = line.verifier or DEFAULT_SCORE
            given = ids | {"name": name, "reason": reason}
            reasons[line.task_id, line.candidate_id, name] = given
    return Content.of(list(tasks.values()), list(candidates.values()), list(reasons.values()))


def _frame(rows: Rows, schema: pl.Schema) -> pl.DataFrame:
    if isinstance(rows, pl.DataFrame):
        return conform(rows, schema)
    return pl.DataFrame({name: as_text([row.get(name) for row in rows]) for name in schema})
