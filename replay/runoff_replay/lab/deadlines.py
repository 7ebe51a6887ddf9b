"""The ledger's deadline table: `proxy` over each task's whole pool, at any number of deadlines.

A candidate is the pick from the moment that it is scored until a better one is. Counting those
periods answers every deadline with one sort, whatever the sizes of the pools.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Final

import msgspec
import polars as pl

from runoff_accounting.money import quotient
from runoff_replay.data.labels import SCORED, every_label
from runoff_replay.data.scores import score_among
from runoff_replay.engine.lag import LAGS_IN_A_DRAW, lag_finding
from runoff_traces.base.documents import decode, money_text
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding, warning
from runoff_traces.format.vocabulary import Outcome
from runoff_traces.tables.schema import IS_CUT_OFF, Recording

MAX_POLICIES: Final = 100_000
MAX_POLICIES_WITH_DECISIONS: Final = 10
_NEVER: Final = float("inf")


class Deadline(msgspec.Struct, frozen=True):
    """An entry of `policies.json`."""

    name: str
    deadline_ms: int | float | None


class DeadlineRow(msgspec.Struct, frozen=True, kw_only=True):
    policy: str
    counterfactual_deadline_ms: float | None
    attempted: int
    answered: int
    correct: int
    correct_per_attempt: float | None
    accuracy_when_answered: float | None
    accounted_cost_usd: str | None
    estimated_cost_per_correct_usd: str | None
    cancellation_savings_usd: None = None
    untimed_tasks: int  # Left out of a row with a deadline, because their times are unknown.
    lag_sensitive_tasks: int  # Event-loop lag may have made a better candidate late.
    decisions: Any  # A frame of task_id, selected_id and correct, or None.


@dataclass(frozen=True, slots=True)
class DeadlineTable:
    rows: list[DeadlineRow]
    findings: tuple[Finding, ...]


def read_deadlines(path: Path) -> list[Deadline]:
    return parse_deadlines(read_bytes(path), path)


def parse_deadlines(content: bytes, place: object) -> list[Deadline]:
    """Raises InputError unless the file lists policies with unique names and valid deadlines."""
    deadlines = decode(content, list[Deadline], place)
    if not 0 < len(deadlines) <= MAX_POLICIES:
        raise InputError(f"{place}: must list from 1 to {MAX_POLICIES:,} policies.")
    name, times = Counter(deadline.name for deadline in deadlines).most_common(1)[0]
    if times > 1:
        raise InputError(f"{place}: the policy {name} is repeated. Names must be unique.")
    for deadline in deadlines:
        if not 0 <= (deadline.deadline_ms or 0) <= sys.float_info.max:
            raise InputError(
                f"{place}: the deadline of {deadline.name} must be null, or finite and at least 0."
            )
    return deadlines


def deadline_table(
    recording: Recording,
    deadlines: list[Deadline],
    accounted_cost_usd: Decimal | None,
    *,
    decisions: bool = False,
    score: str | None = None,
) -> DeadlineTable:
    """Every row keeps the whole cost. Raises InputError without scores, or for a missing label."""
    if recording.origin.not_replayable:
        raise InputError(recording.origin.not_replayable)
    scored = _scored_candidates(recording, score)
    untimed = scored.filter(pl.col("end_ms").is_null())["task"].unique().implode()
    tasks = recording.tasks.filter(SCORED).select("task", "task_id")
    timed_tasks = tasks.filter(~pl.col("task").is_in(untimed))
    best = scored.filter(pl.col("task").is_first_distinct())
    periods = _periods_as_pick(scored.filter(~pl.col("task").is_in(untimed)))

    moments = pl.Series([float(deadline.deadline_ms or 0) for deadline in deadlines])

    def current(spans: pl.DataFrame, since: str, until: str) -> list[int]:
        begun, over = (
            spans[edge].sort().search_sorted(moments, "right") for edge in (since, until)
        )
        return (begun.cast(pl.Int64) - over).to_list()

    counts = zip(
        current(periods.filter("is_answer"), "end_ms", "until_ms"),
        current(periods.filter("correct"), "end_ms", "until_ms"),
        current(periods, "doubt_ms", "end_ms"),
        strict=True,
    )
    decisions = decisions or len(deadlines) <= MAX_POLICIES_WITH_DECISIONS
    rows = []
    for deadline, (answered, correct, sensitive) in zip(deadlines, counts, strict=True):
        limit, attempted, picks = deadline.deadline_ms, timed_tasks, best
        if limit is None:
            attempted, sensitive = tasks, 0
            answered, correct = int(best["is_answer"].sum()), int(best["correct"].sum())
        elif decisions:
            picks = periods.filter(pl.lit(float(limit)).is_between("end_ms", "until_ms", "left"))
        left_out = tasks.height - attempted.height
        rows.append(
            DeadlineRow(
                policy=deadline.name,
                counterfactual_deadline_ms=limit,
                attempted=attempted.height,
                answered=answered,
                correct=correct,
                correct_per_attempt=correct / attempted.height if attempted.height else None,
                accuracy_when_answered=correct / answered if answered else None,
                accounted_cost_usd=money_text(accounted_cost_usd),
                estimated_cost_per_correct_usd=(
                    None if left_out else money_text(quotient(accounted_cost_usd, correct))
                ),
                untimed_tasks=left_out,
                lag_sensitive_tasks=sensitive,
                decisions=_decisions(recording, attempted, picks) if decisions else None,
            )
        )
    return DeadlineTable(rows, _findings(rows))


def _scored_candidates(recording: Recording, score: str | None) -> pl.DataFrame:
    """The eligible candidates, with each task's in the order in which `proxy` prefers them."""
    score = score_among(recording.score_names, score, recording.origin.name)
    candidates, tasks = recording.candidates, recording.tasks
    scores = recording.scores.select("task", "launch", "name", "score", "end_ms").filter(
        pl.col("name") == score, pl.col("score").is_not_null(), pl.col("launch").is_not_null()
    )
    first_rows = candidates["task"].search_sorted(tasks["task"])
    rows = first_rows.gather(scores["task"]) + scores["launch"]
    correct = every_label(recording)
    has_answer = candidates["answer_key"].is_not_null()
    is_answer = has_answer | correct | (not has_answer.any())
    is_eligible = (pl.col("outcome") == Outcome.SUCCESS.value) & ~IS_CUT_OFF
    scores = scores.select(
        "task",
        "score",
        "end_ms",
        row=rows,
        correct=correct.gather(rows),
        is_answer=is_answer.gather(rows),
        loop_lag_ms=tasks["loop_lag_ms"].gather(scores["task"]),
    ).filter(
        tasks.select(SCORED).to_series().gather(scores["task"]),
        candidates.select(is_eligible).to_series().gather(rows),
    )
    return scores.sort("task", -pl.col("score"), "row")


def _periods_as_pick(scored: pl.DataFrame) -> pl.DataFrame:
    """Those that are ever the pick: from `end_ms`, or but for lag `doubt_ms`, to `until_ms`."""
    end = pl.col("end_ms")

    def neighbour(places: int, otherwise: float) -> pl.Expr:
        same_task = pl.col("task").shift(places) == pl.col("task")
        return pl.when(same_task).then(end.shift(places)).otherwise(otherwise)

    # Taken by end time, a candidate is ever the pick if it is preferred to all that ended before.
    # Later tasks come first, so that one running minimum starts afresh in each task.
    ranked = scored.with_row_index("rank")
    by_end = ranked.sort("task", "end_ms", "rank", descending=[True, False, False])
    ever_picked = by_end.filter(pl.col("rank") == pl.col("rank").cum_min()).sort("rank")
    without_lag = end - LAGS_IN_A_DRAW * pl.col("loop_lag_ms").fill_null(0)
    return ever_picked.drop("rank").with_columns(
        until_ms=neighbour(1, _NEVER),
        doubt_ms=pl.max_horizontal(without_lag, neighbour(-1, -_NEVER)),
    )


def _decisions(recording: Recording, tasks: pl.DataFrame, picks: pl.DataFrame) -> pl.DataFrame:
    picked = tasks.join(picks, on="task", how="left", maintain_order="left")
    return picked.select(
        "task_id",
        selected_id=recording.candidates["candidate_id"].gather(picked["row"]),
        correct=pl.col("correct").fill_null(False),
    )


def _findings(rows: list[DeadlineRow]) -> tuple[Finding, ...]:
    found = []
    if untimed := max((row.untimed_tasks for row in rows), default=0):
        said = f"Deadline rows leave out {counted(untimed, 'task')} of unknown timing."
        found.append(warning("untimed_tasks", said, untimed))
    if sensitive := max((row.lag_sensitive_tasks for row in rows), default=0):
        found.append(lag_finding(sensitive))
    return tuple(found)
