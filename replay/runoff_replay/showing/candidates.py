"""A task's candidates for a person to read: each with its label, scores, texts, cost and calls."""

import difflib
from decimal import Decimal

import msgspec
import polars as pl

from runoff_accounting.costs import priced
from runoff_accounting.prices import Tariff
from runoff_traces.base.documents import money_text
from runoff_traces.base.errors import InputError, listed
from runoff_traces.format.scale import UNIT_SCALE
from runoff_traces.tables.assembly import only_tasks
from runoff_traces.tables.content import Content
from runoff_traces.tables.schema import IDS, LABELS, Recording


class TimedCall(msgspec.Struct, frozen=True, kw_only=True):
    role: str | None
    outcome: str
    start_ms: float
    end_ms: float | None  # None for a call that never ended.


class ShownCandidate(msgspec.Struct, frozen=True, kw_only=True):
    """None is unknown, or was not kept. Tokens and cost cover its verifiers and retries too."""

    candidate_id: str
    arm: str | None
    outcome: str
    finish_reason: str | None
    prompt: str | None = None
    output: str | None = None
    answer: str | None
    error: str | None = None
    correct: bool | None  # None for a rating too.
    quality: float | None  # In the units of its scale. Right is 1, and wrong 0.
    scores: dict[str, float | None]
    reasons: dict[str, str]
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: str | None = None
    duration_ms: float | None
    calls: list[TimedCall]  # Those that have a start.


def one_task(recording: Recording, task_id: str) -> Recording:
    """Raises InputError, naming the nearest ids, if there is no such task."""
    ids = recording.tasks["task_id"]
    if task_id not in ids:
        near = ids.filter(ids.str.contains(task_id, literal=True)).head(5).to_list()
        near = near or difflib.get_close_matches(task_id[:200], ids.head(10_000).to_list(), 5)
        hint = f"The nearest are {listed(near)}" if near else f"Its tasks are {listed(ids)}"
        raise InputError(f"{recording.origin.name}: has no task {task_id}. {hint}.")
    return only_tasks(recording, ids == task_id)


def candidates_of(
    recording: Recording, task_id: str, content: Content | None = None, tariff: Tariff | None = None
) -> list[ShownCandidate]:
    """In launch order. Raises InputError if there is no such task."""
    alone = one_task(recording, task_id)
    rows = (
        labelled(alone)
        .join(spent_by(alone.calls, tariff, "launch"), "launch", "left", maintain_order="left")
        .with_columns(duration_ms=pl.col("end_ms") - pl.col("start_ms"))
    )
    reasons = {}
    if content is not None:
        texts = content.candidates.drop("answer")
        rows = rows.join(texts, on=IDS, how="left", maintain_order="left")
        reasons = content.reasons.drop("task_id").rows_by_key("candidate_id")
    scores = alone.scores.select("candidate_id", "name", "score").rows_by_key("candidate_id")
    calls = alone.calls.drop_nulls("start_ms").sort("start_ms").rows_by_key("launch", named=True)
    return [
        msgspec.convert(
            {
                **row,
                "scores": dict(scores.get(row["candidate_id"], ())),
                "reasons": dict(reasons.get(row["candidate_id"], ())),
                "calls": calls.get(row["launch"], []),
            },
            ShownCandidate,
        )
        for row in rows.iter_rows(named=True)
    ]


def labelled(recording: Recording) -> pl.DataFrame:
    """The candidates table with `correct`, and with `quality` in the units of its scale."""
    labels = pl.DataFrame(schema=LABELS) if recording.labels is None else recording.labels
    scale = recording.origin.quality_scale or UNIT_SCALE
    joined = recording.candidates.join(labels, on=IDS, how="left", maintain_order="left")
    return joined.with_columns(quality=scale.quality_at(pl.col("quality")).round(9))


def spent_by(calls: pl.DataFrame, tariff: Tariff | None, by: str) -> pl.DataFrame:
    """Tokens and dollars for each value of a column. A sum with an unknown part is null."""
    counts = pl.col("input_tokens", "output_tokens")
    sums = (
        priced(calls, tariff)
        .group_by(by)
        .agg(
            pl.when(counts.is_not_null().all()).then(counts.sum()),
            units=pl.when(pl.col("cost_known").all()).then(pl.col("known_units").sum()),
        )
    )

    def dollars(units: int | None) -> Decimal | None:
        return tariff.usd(units) if tariff and units is not None else None

    costs = pl.Series([money_text(dollars(units)) for units in sums["units"]], dtype=pl.String)
    return sums.drop("units").with_columns(cost_usd=costs)
