"""From what a reader found to a Recording: defaults, keys, order and the checks they all share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import MAX_TOKENS, Outcome, Role, UsageProvenance
from runoff_traces.tables import schema as tables
from runoff_traces.tables.schema import (
    EXTRA_COLUMNS,
    IDS,
    IS_CUT_OFF,
    IS_FREE,
    TOKEN_COLUMNS,
    Origin,
    Recording,
)

_MOST_USD: Final = 10**6  # For one call.


def assemble(
    origin: Origin,
    *,
    tasks: pl.DataFrame,
    candidates: pl.DataFrame,
    scores: pl.DataFrame,
    calls: pl.DataFrame,
    labels: pl.DataFrame | None = None,
) -> Recording:
    """Key the tables by `task_id` and `candidate_id`, and give each its full schema.

    A reader passes the columns that it knows, with each task's candidates in launch order. Those
    that it leaves out are unknown, except that tasks are whole, outcomes are successes, and usage
    is known where both counts are. A call that was rejected or cached is given no tokens,
    and a candidate that was cut off no answer.

    Raises InputError for duplicate ids, non-finite scores and impossible token counts.
    """
    if tasks.is_empty():
        raise InputError(f"{origin.name}: holds no tasks.")
    refuse(origin.name, tasks, ~pl.col("task_id").is_first_distinct(), "task {task_id} is repeated")
    tasks = conform(tasks, tables.TASKS, whole=pl.lit(True), task=pl.int_range(pl.len()))
    success = pl.lit(Outcome.SUCCESS.value)

    candidates = _by_task(candidates, tasks).with_columns(launch=_position_in_task())
    refuse(
        origin.name,
        candidates,
        repeated("task", "candidate_id"),
        "task {task_id} has candidate {candidate_id} twice",
    )
    candidates = conform(candidates, tables.CANDIDATES, outcome=success)
    if candidates["finish_reason"].count():
        answers = pl.when(~IS_CUT_OFF).then(pl.col("answer", "answer_key"))
        candidates = candidates.with_columns(answers)

    scores = conform(_with_launch(scores, tasks, candidates), tables.SCORES)
    refuse(
        origin.name,
        scores,
        ~pl.col("score").is_finite(),
        "candidate {task_id}/{candidate_id} has the score {score}. Scores must be finite",
    )

    began = tasks["start_unix_ns"].cast(pl.Datetime("ns")).dt.date()
    calls = conform(
        _with_launch(calls, tasks, candidates),
        tables.CALLS,
        attempt=pl.lit(1),
        outcome=success,
        rescored=pl.lit(False),
        usage_known=pl.lit(True),
        usage_provenance=pl.lit(UsageProvenance.PROVIDER.value),
    ).with_columns(
        pl.col("usage_known")
        & pl.col("input_tokens").is_not_null()
        & pl.col("output_tokens").is_not_null(),
        day=pl.coalesce("day", pl.lit(began).gather("task")),
    )
    calls = _with_free_calls(calls)
    _check_usage(origin.name, calls)
    if candidates["arm"].count():
        calls = calls.with_columns(_looked_up(calls, candidates, ["task", "launch"], "arm"))
    if calls["cached"].any():
        candidates, scores = _without_times_of_copies(candidates, scores, calls)

    return Recording(
        tasks=tasks,
        candidates=candidates,
        scores=scores,
        calls=calls,
        labels=None if labels is None else as_labels(labels),
        origin=origin,
    )


def as_labels(frame: pl.DataFrame, *, keep_empty: bool = False) -> pl.DataFrame:
    """The rows that have a `correct` or a `quality`, as a table of labels."""
    quality = pl.coalesce(pl.col("correct").cast(pl.Float64), "quality")
    labels = conform(frame, tables.LABELS).with_columns(quality=quality)
    return labels if keep_empty else labels.drop_nulls("quality")


def only_tasks(recording: Recording, keep: pl.Series) -> Recording:
    """The recording with only the tasks that are marked true, numbered afresh."""
    keep = keep.fill_null(False)
    numbers = keep.cum_sum().cast(pl.UInt32)

    def kept(table: pl.DataFrame) -> pl.DataFrame:
        table = table.filter(keep.gather(table["task"]))
        return table.with_columns(task=numbers.gather(table["task"]) - 1)

    tasks, labels = kept(recording.tasks), recording.labels
    if labels is not None:
        labels = labels.filter(pl.col("task_id").is_in(tasks["task_id"].implode()))
    return replace(
        recording,
        tasks=tasks,
        candidates=kept(recording.candidates),
        scores=kept(recording.scores),
        calls=kept(recording.calls),
        labels=labels,
    )


def conform(frame: pl.DataFrame, schema: pl.Schema, **defaults: pl.Expr) -> pl.DataFrame:
    """Exactly the schema's columns. One that is absent takes its default, or else null."""
    absent = {name: defaults.get(name, pl.lit(None)) for name in schema if name not in frame}
    return with_compact_nulls(
        frame.with_columns(**absent).select(pl.col(n).cast(t) for n, t in schema.items())
    )


def with_compact_nulls(frame: pl.DataFrame) -> pl.DataFrame:
    """The same frame, with each column that is all null held as one value."""
    return frame.with_columns(
        pl.lit(None, column.dtype).alias(column.name)
        for column in frame
        if frame.height and not column.count()
    )


def in_order(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """A stable sort that is quicker on wide frames, and where a column has only one value."""
    varying = [name for name in columns if not _is_constant(frame[name])]
    if not varying:
        return frame
    return frame[frame.select(pl.arg_sort_by(varying, maintain_order=True)).to_series()]


def _is_constant(column: pl.Series) -> bool:
    return column.dtype.is_integer() and not column.has_nulls() and column.min() == column.max()


def refuse(place: object, frame: pl.DataFrame, fault: pl.Expr, message: str) -> None:
    """Raise InputError for the first row with a fault. The message may name its {columns}."""
    for row in frame.select(fault).to_series().arg_true()[:1] if frame.height else ():
        raise InputError(f"{place}: {message.format_map(frame.row(row, named=True))}.")


def repeated(*columns: str) -> pl.Expr:
    """Whether an earlier row has the same values."""
    return ~pl.struct(columns).is_first_distinct()


def are_distinct(frame: pl.DataFrame, columns: Sequence[str]) -> bool:
    """A quick test. True is certain, and False means that two rows probably agree."""
    return frame.select(columns).hash_rows().n_unique() == frame.height


def _position_in_task() -> pl.Expr:
    row = pl.int_range(pl.len(), dtype=pl.UInt32)
    return row - pl.when(pl.col("task").diff().ne_missing(0)).then(row).forward_fill()


def _by_task(frame: pl.DataFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    """The rows in the order of their tasks. A reader may have numbered the tasks already."""
    if not frame.width:
        return pl.DataFrame(schema={name: tables.CALLS[name] for name in ("task", *IDS)})
    if "task" not in frame:
        frame = frame.with_columns(_looked_up(frame, tasks, ["task_id"], "task"))
    return frame if frame["task"].is_sorted() else in_order(frame, "task")


def _with_launch(
    frame: pl.DataFrame, tasks: pl.DataFrame, candidates: pl.DataFrame
) -> pl.DataFrame:
    frame = _by_task(frame, tasks)
    return frame.with_columns(_looked_up(frame, candidates, ["task", "candidate_id"], "launch"))


def _looked_up(frame: pl.DataFrame, table: pl.DataFrame, key: list[str], column: str) -> pl.Series:
    found = frame.select(key).join(
        table.select(*key, column), on=key, how="left", nulls_equal=True, maintain_order="left"
    )
    return found[column]


def _with_free_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """A rejected call used nothing, and a cached one only repeats what another call used."""
    if not (calls["rejected"].any() or calls["cached"].any()):
        return calls
    unused = [*EXTRA_COLUMNS, "other_counts", "stated_cost_usd", "surcharged", "summed_requests"]
    calls = calls.with_columns(pl.when(~IS_FREE).then(pl.col(unused)))
    calls = calls.with_columns(
        pl.when(IS_FREE).then(0).otherwise(name).alias(name) for name in TOKEN_COLUMNS
    )
    return with_compact_nulls(calls.with_columns(usage_known=pl.col("usage_known") | IS_FREE))


def _without_times_of_copies(
    candidates: pl.DataFrame, scores: pl.DataFrame, calls: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The time that a local cache took says nothing of how long the model takes."""
    copies = calls.filter("cached")
    untimed = pl.when(pl.col("cached").is_null()).then(pl.col("start_ms", "end_ms"))
    key = ["task", "launch"]
    generated = copies.filter(role=Role.GENERATION.value).unique(key)
    candidates = candidates.with_columns(_looked_up(candidates, generated, key, "cached"))
    key = ["task", "launch", "verifier"]  # A score that came with the generation has no verifier.
    scores = scores.with_columns(_looked_up(scores, copies.unique(key), key, "cached"))
    return candidates.with_columns(untimed), scores.with_columns(untimed).drop("cached")


def _check_usage(place: str, calls: pl.DataFrame) -> None:
    refuse(
        place,
        calls,
        ~pl.col("stated_cost_usd").is_between(0, _MOST_USD),
        "a call of task {task_id} has a cost of {stated_cost_usd} dollars. "
        f"Costs must be between 0 and {_MOST_USD:,}",
    )
    for column in TOKEN_COLUMNS + EXTRA_COLUMNS:
        if not calls[column].count():
            continue
        refuse(
            place,
            calls,
            ~pl.col(column).is_between(0, MAX_TOKENS),
            f"a call of task {{task_id}} has {column} {{{column}}}. "
            f"Counts must be between 0 and {MAX_TOKENS:,}",
        )
    refuse(
        place,
        calls,
        pl.sum_horizontal("cache_read_tokens", "cache_write_tokens") > pl.col("input_tokens"),
        "a call of task {task_id} has more cached tokens than its {input_tokens} input tokens. "
        "Input counts must include cached tokens",
    )


def with_fan_out(tasks: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """Where a timed task declares no fan-out, count the candidates begun before the first ended."""
    together = candidates.group_by("task_id").agg(
        together=(pl.col("start_ms") <= pl.col("end_ms").min()).sum().replace(0, None)
    )
    declared = pl.col("fan_out") if "fan_out" in tasks else pl.lit(None)
    return tasks.join(together, on="task_id", how="left", maintain_order="left").with_columns(
        fan_out=pl.coalesce(declared, "together")
    )
