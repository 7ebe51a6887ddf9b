"""Candidate tables: a row for each sampled answer, in launch order, or a list for each question."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final, Self

import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Outcome
from runoff_traces.readers import candidate_calls as calls
from runoff_traces.readers.labels import label_cells, label_column
from runoff_traces.readers.table import nested
from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.tasks import splits
from runoff_traces.tables.assembly import assemble, repeated
from runoff_traces.tables.content import Content
from runoff_traces.tables.parts import Part
from runoff_traces.tables.schema import IDS, Origin, Recording
from runoff_traces.usage.rows import Row

MAX_SCORE_NAMES: Final = 200
MOST_METADATA: Final = 100  # Only so many columns are tried.
LONGEST_METADATA: Final = 100  # In characters. Anything longer is content, and groups no tasks.

_OF_TASK: Final = ("task_id", "split", "group", "input", "reference")
# Beside columns of lists, a single value in one of these holds for each of the row's candidates.
_SHARED: Final = ("arm", "finish_reason", "input_tokens", "verifier", *calls.NAMES)
_TEXTS: Final = ("answer", "output")
_ONLY_CONTENT: Final = ("prompt", "error")
_OF_CANDIDATE: Final = (
    "candidate_id",
    "correct",
    "quality",
    *calls.MEASURES,
    *calls.FLAGS,
    *calls.OF_VERIFIER,
)
_NOT_METADATA: Final = re.compile(
    r"question|problem|query|solution|target|answer|gold.*|pred.*|unnamed.*"
)


def score_name(column: str) -> str | None:
    """`judge` for `score_judge`, and None for a column that holds no score."""
    if column == DEFAULT_SCORE or column.startswith("score_"):
        return column.removeprefix("score_")
    return None


def is_known(column: str) -> bool:
    """Whether a column has a meaning of its own. Any other may be a task's metadata."""
    return column in _OF_TASK or column in _SHARED + _ONLY_CONTENT or _is_of_candidate(column)


@dataclass(frozen=True, slots=True)
class CandidateTable:
    """A table with a row for each candidate, and the checked ids and arms of those rows."""

    table: Table
    rows: pl.DataFrame
    findings: tuple[Finding, ...]
    billed: Sequence[Sequence[Row]] = ()  # The calls of each row, where a tool keeps its reply.

    @classmethod
    def of(cls, table: Table, findings: Iterable[Finding] = ()) -> Self:
        """Raises InputError, naming the line, for ids that are missing or repeated."""
        if sum(1 for column in table.headers if score_name(column)) > MAX_SCORE_NAMES:
            raise InputError(
                f"{table.path}: has over {MAX_SCORE_NAMES} score columns, which is the limit."
            )
        table, of_tasks = _without_values_of_several_tasks(table)
        table, noticed = _row_for_each_candidate(table)
        return cls(table, _checked_rows(table), (*findings, *of_tasks, *noticed))

    def recording(self, part: Part) -> Recording:
        """Each row is one generation. Its scores came with that, unless it has a verifier."""
        table = self.table
        is_failed = table.booleans("call_failed") | table.booleans("call_rejected")
        rows = self.rows.with_columns(
            outcome=pl.when(is_failed)
            .then(pl.lit(Outcome.FAILED))
            .otherwise(pl.lit(Outcome.SUCCESS)),
            finish_reason=calls.reworded(table.text("finish_reason"), finish_reason),
        )
        answer = pl.when(~is_failed.fill_null(False)).then(_answers(table))
        label = label_column(table, part.names)
        steps = calls.scoring_steps(table, rows)
        made = [calls.generations(table, rows, self.billed), calls.verifications(table, steps)]
        scores = [
            steps.with_columns(name=pl.lit(name), score=table.scores(column))
            for column in table.headers
            if (name := score_name(column))
        ]
        part = replace(
            part,
            has_outputs=any(column in table for column in _TEXTS),
            has_references="reference" in table,
        )
        return assemble(
            Origin(name=part.name, kind=part.format, findings=self.findings, parts=(part,)),
            tasks=_tasks(table, rows),
            candidates=rows.with_columns(answer=answer, answer_key=answer),
            scores=pl.concat(scores or [pl.DataFrame()]),
            calls=pl.concat(made, how="diagonal_relaxed"),
            labels=rows.with_columns(label_cells(table, label)) if label else None,
        )

    def content(self) -> Content:
        texts = self.rows.select(IDS).with_columns(
            *[self.table.exact(column) for column in ("input", "output", *_ONLY_CONTENT)],
            reference=self.table.exact("reference").str.strip_chars().replace("", None),
            answer=_answers(self.table),
        )
        of_task = pl.col("input", "reference").drop_nulls().first()
        return Content.of(texts.group_by("task_id", maintain_order=True).agg(of_task), texts)


def _is_of_candidate(column: str) -> bool:
    return column in _OF_CANDIDATE or column in _TEXTS or bool(score_name(column))


def _without_values_of_several_tasks(table: Table) -> tuple[Table, list[Finding]]:
    """Beside a list of tasks, a single score or count is their mean or their sum."""
    unused = [
        name
        for name in table.headers
        if name in table.repeated and _is_of_candidate(name) and name != "candidate_id"
    ]
    return table.without(unused), _not_read(table, unused)


def _not_read(table: Table, columns: list[str]) -> list[Finding]:
    headers = [table.headers[name] for name in columns]
    said = f"Where candidates are in lists, single values are not read: {listed(headers)}."
    return [note("single_values", said, len(headers), headers)] if headers else []


def _row_for_each_candidate(table: Table) -> tuple[Table, list[Finding]]:
    """Spread the columns of lists, unless the lists are only answers such as [1, 2]."""
    columns = [name for name in table.headers if name in _SHARED or _is_of_candidate(name)]
    lists = [name for name in columns if nested.holds_lists(table, name)]
    if not lists or _are_plain_values(table, lists):
        return table, []

    findings = []
    single = [name for name in columns if name not in lists and name not in _SHARED]
    if "answer" in single and "reference" not in table:
        table = table.with_values("reference", table.exact("answer").to_list())
        said = "Each row has one answer beside its lists, which is taken to be the reference."
        findings.append(note("answer_is_reference", said))
    findings += _not_read(table, [name for name in single if name != "answer"])
    spread = nested.spread(table.without(single), lists)
    if empty := table.ids("task_id").filter(~table.rows.is_in(spread.rows.implode())).to_list():
        said = f"Left out for having no candidates: {counted(len(empty), 'row')}, {listed(empty)}."
        findings.append(warning("empty_lists", said, len(empty), empty))
    return spread, findings


def _are_plain_values(table: Table, lists: list[str]) -> bool:
    """An answer or a name may look like a list. A label, a score or a count cannot."""
    if not set(lists) <= {*_TEXTS, "candidate_id", "arm", *calls.NAMES}:
        return False
    if table.separator or any(
        name in table for name in {"correct", "quality", "candidate_id"} - set(lists)
    ):
        return True
    return table.ids("task_id").is_duplicated().any()


def _checked_rows(table: Table) -> pl.DataFrame:
    latency = calls.latency_ms(table, "latency_ms")
    rows = pl.DataFrame(
        {
            "task_id": table.ids("task_id"),
            "split": splits(table).cast(pl.String),
            "group": table.text("group"),
            "start_ms": latency * 0,
            "end_ms": latency,
        }
    )
    rows = rows.with_columns(arm=_arms(table, rows["task_id"]))

    def refuse(fault: pl.Expr, message: str) -> None:
        faults = rows.select(fault).to_series()
        table.refuse(faults, lambda row: message.format_map(rows.row(row, named=True)))

    if "candidate_id" in table:
        rows = rows.with_columns(table.ids("candidate_id"))
        if rows["arm"].count() and rows.select(repeated(*IDS).any()).item():
            rows = rows.with_columns(candidate_id=pl.format("{}/{}", "arm", "candidate_id"))
        refuse(repeated(*IDS), "task {task_id} has candidate {candidate_id} twice.")
    else:
        rows = rows.with_columns(candidate_id=pl.int_range(pl.len()).over("task_id").cast(str))
    is_total = pl.col("task_id").str.contains("(?i)^(grand )?(totals?|sum):?$")
    is_last = pl.int_range(pl.len()) == pl.len() - 1
    refuse(is_total & is_last & (is_total.sum() == 1), "looks like a row of totals. Remove it.")
    for column in ("split", "group"):
        if column in table:
            first = pl.col(column).drop_nulls().first().over("task_id")
            refuse(pl.col(column) != first, f"task {{task_id}} is in more than one {column}.")
    return rows


def _arms(table: Table, task_ids: pl.Series) -> pl.Series:
    """The `arm` column, or else the models if some task was given to more than one."""
    arms = table.text("arm")
    if not arms.count() and "model" in table:
        models = pl.DataFrame([task_ids, table.text("model")]).drop_nulls().unique()
        if models["task_id"].is_duplicated().any():
            arms = table.text("model")
    if arms.count():
        table.refuse(arms.is_null(), lambda _: f"{arms.name} is empty, so its arm is not known.")
    return arms


def _answers(table: Table) -> pl.Series:
    """Among numbers, the text NaN is how a missing one was saved."""
    answers = table.exact("answer").str.strip_chars().replace("", None)
    is_nan = answers.is_in(["NaN", "nan"])
    if is_nan.any() and answers.cast(pl.Float64, strict=False).count() == answers.count():
        return answers.set(is_nan.fill_null(False), None)
    return answers


def _tasks(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """A column of short values that never differ within a task is that task's metadata."""
    others = [
        column
        for column, dtype in table.frame.schema.items()
        if not is_known(column) and not _NOT_METADATA.fullmatch(column)
        if not dtype.is_nested() and dtype not in (pl.Binary, pl.Duration, pl.Object)
        if table.headers[column] not in table.nested
    ]
    tasks = rows.group_by("task_id", maintain_order=True).agg(pl.col("split", "group").max())
    kept = []
    for column in others[:MOST_METADATA]:
        cells = table.text(column)
        if not cells.count() or (cells.str.len_chars() > LONGEST_METADATA).any():
            continue
        pairs = pl.DataFrame({"task_id": rows["task_id"], "value": cells}).drop_nulls().unique()
        if not pairs["task_id"].is_duplicated().any():
            values = tasks.join(pairs, on="task_id", how="left", maintain_order="left")["value"]
            kept.append(values.alias(table.headers[column].strip()))
    metadata = pl.DataFrame(kept).to_struct().struct.json_encode() if kept else None
    return _with_repeats(tasks.with_columns(metadata=metadata), table, rows)


def _with_repeats(tasks: pl.DataFrame, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """For each task with an input, the first one with the same input, metadata and reference."""
    if "input" not in table:
        return tasks
    texts = rows.select("task_id", input=table.exact("input"), reference=table.exact("reference"))
    texts = texts.group_by("task_id", maintain_order=True).agg(pl.all().drop_nulls().first())
    first = pl.col("task_id").first().over("input", "reference", "metadata")
    repeats = pl.when(pl.col("input").is_not_null(), first != pl.col("task_id")).then(first)
    found = texts.with_columns(tasks["metadata"].cast(pl.String)).select(repeats=repeats)
    return tasks.hstack(found)
