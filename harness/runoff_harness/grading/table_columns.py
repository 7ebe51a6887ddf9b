"""Writing graded candidates as a table that keeps their scores, usage, times and metadata."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final

import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.files import write_atomically
from runoff_traces.base.findings import Finding, warning
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Outcome, Role
from runoff_traces.readers.candidates import is_known
from runoff_traces.readers.table.tabular import column_name
from runoff_traces.tables.schema import EXTRA_COLUMNS, IDS, TOKEN_COLUMNS, Recording

_WRITERS: Final[dict[str, Callable[[pl.DataFrame, io.BytesIO], object]]] = {
    ".csv": pl.DataFrame.write_csv,
    ".jsonl": pl.DataFrame.write_ndjson,
    ".parquet": pl.DataFrame.write_parquet,
}
_CALL_COLUMNS: Final = {
    "stated_cost_usd": "cost_usd",
    "rejected": "call_rejected",
    "cached": "from_cache",
}
_FLAGS: Final = ("call_rejected", "from_cache", "usage_shared")
_PLACE: Final = ("task", "launch")


def check_destination(output: Path) -> None:
    if output.suffix.lower() not in _WRITERS:
        raise InputError(f"{output}: the graded table's name must end in {listed(_WRITERS)}.")


def write_table(graded: pl.DataFrame, recording: Recording, output: Path) -> None:
    content = io.BytesIO()
    _WRITERS[output.suffix.lower()](_as_table(graded, recording), content)
    write_atomically(output, content.getvalue())


def calls_left_out(recording: Recording) -> Iterator[Finding]:
    kept = [Role.GENERATION.value]
    if _has_one_verifier(recording):
        kept.append(Role.VERIFICATION.value)
    is_kept = pl.col("role").cast(pl.String).is_in(kept) & pl.col("launch").is_not_null()
    if count := recording.calls.height - recording.calls.filter(is_kept).height:
        yield warning(
            "calls_left_out",
            "A table has one generation and at most one verifier for each candidate. It leaves "
            f"out {counted(count, 'other call')}, so costs from it do not include those.",
            count,
        )


def _as_table(graded: pl.DataFrame, recording: Recording) -> pl.DataFrame:
    """The graded candidates with all else that a candidate table can say about them."""
    failed = pl.col("outcome") != Outcome.SUCCESS.value
    table = graded.select(
        *_PLACE,
        *IDS,
        "arm",
        "answer",
        "correct",
        "quality",
        "reference",
        "earlier_answer",
        "earlier_correct",
        "finish_reason",
        call_failed=pl.when(failed).then(True),
        latency_ms=pl.col("end_ms") - pl.col("start_ms"),
    )
    for name in recording.score_names:
        column = name if name == DEFAULT_SCORE else f"score_{name}"
        scores = recording.scores.filter(name=name).select(*_PLACE, pl.col("score").alias(column))
        table = table.join(scores, _PLACE, "left", maintain_order="left")
    table = table.join(_usage(recording, Role.GENERATION), _PLACE, "left", maintain_order="left")
    if _has_one_verifier(recording):
        table = table.join(_verifications(recording), _PLACE, "left", maintain_order="left")
    table = table.join(_task_columns(recording, table), "task", "left", maintain_order="left")
    table = table.with_columns(graded["output"]).drop(_PLACE)
    return table.select(name for name in table.columns if name == "answer" or table[name].count())


def _usage(recording: Recording, role: Role) -> pl.DataFrame:
    """Each step's calls as one. A count is unknown if any call that was billed lacks it."""
    calls = recording.calls.filter(role=role.value).rename(_CALL_COLUMNS)
    is_billed = ~pl.col("call_rejected").fill_null(False)
    totals = [
        pl.when(pl.col(name).filter(is_billed).is_not_null().all(), is_billed.any())
        .then(pl.col(name).sum())
        .alias(name)
        for name in ["input_tokens", "output_tokens", "cost_usd"]
    ]
    parts = [
        pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()).alias(name)
        for name in TOKEN_COLUMNS + EXTRA_COLUMNS
        if name not in ("input_tokens", "output_tokens")
    ]
    flags = [pl.when(pl.col(name).fill_null(False).all()).then(True).alias(name) for name in _FLAGS]
    names = pl.col("model", "provider", "service_tier").drop_nulls().last()
    summed = pl.col("summed_requests").fill_null(1).filter(is_billed)
    requests = pl.when((summed > 0).all(), is_billed.any()).then(summed.sum())
    return calls.group_by(_PLACE).agg(names, *totals, *parts, *flags, requests=requests)


def _task_columns(recording: Recording, table: pl.DataFrame) -> pl.DataFrame:
    columns = recording.tasks.select("task", "split", "group")
    metadata = [json.loads(text or "{}") for text in recording.tasks["metadata"]]
    for name in dict.fromkeys(name for values in metadata for name in values):
        if name not in table.columns and not is_known(column_name(name)):
            cells = [_cell(values.get(name)) for values in metadata]
            columns = columns.with_columns(pl.Series(name, cells, dtype=pl.String))
    return columns


def _cell(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)


def _has_one_verifier(recording: Recording) -> bool:
    verifiers = recording.scores["verifier"]
    return verifiers.n_unique() == 1 and verifiers.count() > 0


def _verifications(recording: Recording) -> pl.DataFrame:
    usage = _usage(recording, Role.VERIFICATION).drop(_FLAGS)
    steps = recording.scores.group_by(_PLACE).agg(
        pl.col("verifier").first(), latency_ms=(pl.col("end_ms") - pl.col("start_ms")).max()
    )
    joined = steps.join(usage, _PLACE, "left")
    own = [name for name in joined.columns if name not in _PLACE and name != "verifier"]
    return joined.rename({name: f"verifier_{name}" for name in own})
