"""What a run's steps came to: its candidates, their scores, and any labels mapped from spans."""

from typing import Final

import polars as pl

from runoff_traces.format.vocabulary import CUT_OFF, Outcome, Role
from runoff_traces.readers.table.cells import BOOLEANS
from runoff_traces.spans.columns import SCORE
from runoff_traces.tables.assembly import are_distinct, as_labels, in_order, refuse
from runoff_traces.tables.schema import CALLS, IDS

_SUCCEEDED: Final = pl.col("outcome") == Outcome.SUCCESS
_GENERATES: Final = pl.col("role") == Role.GENERATION
_VERIFIES: Final = pl.col("role") == Role.VERIFICATION
_STATUS: Final = pl.col("http_status").cast(pl.String).cast(pl.Int64, strict=False)
_PASSING_STATUSES: Final = (401, 402, 408, 429)
# Of attempts. Other tools' spans, and ours of format version 1, do not say if a failure is passing.
IS_OWN_FAULT: Final = (
    pl.col("outcome").is_in([Outcome.FAILED.value, Outcome.TIMEOUT.value])
    & ~pl.any_horizontal(pl.col("passing", "will_retry").fill_null(False))
    & pl.when(_STATUS.is_not_null())
    .then((_STATUS < 500) & ~_STATUS.is_in(_PASSING_STATUSES))
    .otherwise(pl.col("ours") & ~pl.col("error_type").cast(pl.String).str.contains("Connect"))
)
_OF_ATTEMPT: Final = (
    *IDS,
    "row",
    "root",
    "span",
    "segment",
    "ours",
    "own_clock",
    "start_ns",
    "end_ns",
    "role",
    "verifier",
    "rescored",
    "candidate_index",
    "arm",
    "attempt",
    "queue_wait_ns",
    "load",
    "outcome",
    "error_type",
    "http_status",
    "passing",
    "will_retry",
    "finish_reason",
    "reply_reason",
    "answer",
    "answer_key",
)


def without_waits(spans: pl.DataFrame) -> pl.DataFrame:
    """Each attempt's times as they would have been if its candidate had never waited for a slot."""
    if not (spans["queue_wait_ns"].count() and spans["own_clock"].any()):
        return spans
    wait = pl.col("queue_wait_ns").fill_null(0)
    of_generation = pl.when(_GENERATES).then(wait).sum().over("root", "candidate_id")
    same_step = ("root", "candidate_id", "verifier")
    # A wait that began before the task did is not in the task's times to begin with.
    since_start = (pl.col("start_ns") - pl.col("task_start_ns")).clip(0)
    recorded = spans.filter("is_root", pl.col("policy").is_null())  # A live task really waited.
    tries = (
        spans.select(*same_step, "row", "role", "start_ns", "queue_wait_ns")
        .filter(spans["is_step"] & spans["own_clock"] & ~spans["rescored"])
        .join(recorded.select(root="row", task_start_ns="start_ns"), on="root")
    )
    of_step = wait
    if not are_distinct(tries, same_step):  # A retry also started later by the earlier waits.
        tries, of_step = tries.sort("start_ns"), wait.cum_sum().over(same_step)
    waited = of_step + pl.when(_VERIFIES).then(of_generation).otherwise(0)
    shifts = tries.select("row", shift_ns=pl.min_horizontal(waited, since_start))
    spans = spans.join(shifts, on="row", how="left", maintain_order="left")
    return spans.with_columns(pl.col("start_ns", "end_ns") - pl.col("shift_ns").fill_null(0))


def attempts(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """The attempts, oldest first."""
    steps = spans.select(_OF_ATTEMPT).filter(spans["is_step"])
    if not steps["ours"].all():
        steps = _with_foreign_results(spans, steps, calls)
    return in_order(steps, "segment", "start_ns", "span")


def _with_foreign_results(
    spans: pl.DataFrame, steps: pl.DataFrame, calls: pl.DataFrame
) -> pl.DataFrame:
    """Other tools put the answer on any span of a candidate, and mark no cancellation."""
    said = spans.filter(pl.col("answer").is_not_null() & ~_VERIFIES.fill_null(False))
    answers = said.group_by(IDS).agg(said=pl.col("answer").sort_by("end_ns", "span").last())
    replies = spans.filter(pl.col("reply_reason").is_not_null(), pl.col("step").is_not_null())
    reasons = replies.group_by(row="step").agg(pl.col("reply_reason").sort_by("end_ns").last())
    steps = steps.drop("reply_reason").join(reasons, on="row", how="left")
    steps = steps.join(answers, on=IDS, how="left").with_columns(
        answer=pl.when("ours").then("answer").when(_SUCCEEDED).then("said"),
    )
    # Where generations hold a client's span, one with neither span nor result was cancelled.
    unreported = calls.filter(pl.col("input_tokens").is_null() & pl.col("output_tokens").is_null())
    is_bare = pl.col("row").is_in(unreported["row"].implode())
    scored = spans.filter(_has_score(spans) | _VERIFIES).select(pl.struct(IDS)).to_series()
    is_scored = pl.struct(IDS).is_in(scored.implode())
    is_cancelled = (
        (~pl.col("ours") & _GENERATES & _SUCCEEDED & is_bare & pl.col("answer").is_null())
        & (_GENERATES & ~is_bare).any()
        & ~is_scored
    )
    cancelled = pl.lit(Outcome.CANCELLED.value, CALLS["outcome"])
    key = pl.coalesce("answer_key", pl.col("answer").str.strip_chars().replace("", None))
    reason = pl.when(~pl.col("ours")).then("reply_reason")
    ended_early = reason.is_in([cut.value for cut in CUT_OFF]).fill_null(False)
    # A program that scored a cut-off reply could pick it, so it stays a candidate without a vote.
    return steps.drop("said").with_columns(
        outcome=pl.when(is_cancelled).then(cancelled).otherwise("outcome"),
        answer_key=pl.when(~ended_early).then(key),
        finish_reason=pl.coalesce("finish_reason", pl.when(~is_scored).then(reason)),
    )


def candidates(steps: pl.DataFrame) -> pl.DataFrame:
    """The attempt that gave the answer decides a candidate, or else the last one does.

    Each has its launch `order`, where all the candidates of its task are numbered.
    """
    generations = steps.filter(_GENERATES).select(
        pl.col(*IDS, "candidate_index", "arm", "outcome", "finish_reason", "load", "segment"),
        pl.col("answer", "answer_key", "start_ns", "end_ns"),
    )
    found = _deciding(generations, _SUCCEEDED & pl.col("answer_key").is_not_null()).with_columns(
        pl.when(_SUCCEEDED).then(pl.col("answer", "answer_key")),
        order=pl.coalesce("candidate_index", pl.col("candidate_id").cast(pl.Int64, strict=False)),
    )
    if found["order"].has_nulls():
        numbered = pl.col("order").is_not_null().all().over("task_id")
        found = found.with_columns(order=pl.when(numbered).then("order"))
    return found


def scores(spans: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Each score with the times of its step, and a null for each verification that gave none."""
    columns = sorted(name for name in spans.columns if name.startswith(SCORE))
    given = [_score(spans, steps, column) for column in columns]
    heard = pl.concat([steps["verifier"].clear(), *(frame["verifier"] for frame in given)])
    silent = steps.filter(
        _VERIFIES & ~pl.col("verifier").is_in(heard.drop_nulls().unique().implode())
    )
    failures = silent.unique([*IDS, "verifier"], keep="last", maintain_order=True).select(
        *IDS, "segment", "start_ns", "end_ns", "rescored", "verifier", name="verifier"
    )
    return pl.concat([*given, failures], how="diagonal")


def _score(spans: pl.DataFrame, steps: pl.DataFrame, column: str) -> pl.DataFrame:
    of_step = ("outcome", "segment", "start_ns", "end_ns", "rescored", "verifier")
    given = spans.select(*IDS, *of_step, "step", "is_step", score=column).drop_nulls(
        ["candidate_id", "score"]
    )
    if not given["is_step"].all():
        # Another tool's score is on a span inside its step, or on the candidate's own span.
        any_verifier = pl.lit(steps["verifier"].drop_nulls().sort().first(), pl.Categorical)
        given = given.with_columns(verifier=any_verifier).update(
            steps.select(*of_step, step="row"), on="step", include_nulls=True
        )
    unscored = steps.select(*IDS, *of_step, step="row").filter(
        pl.col("verifier").is_in(given["verifier"].drop_nulls().unique().implode()),
        ~pl.col("step").is_in(given["step"].implode()),
    )
    tries = pl.concat([unscored, given], how="diagonal").with_columns(
        score=pl.when(_SUCCEEDED & pl.col("score").is_finite()).then("score"),
        name=pl.lit(column.removeprefix(SCORE), pl.Categorical),
    )
    tries = in_order(tries, "segment", "start_ns", "candidate_id", "score")
    return _deciding(tries, pl.col("score").is_not_null())


def _deciding(tries: pl.DataFrame, decisive: pl.Expr) -> pl.DataFrame:
    """Each candidate's last decisive attempt or else its last, starting when its first did."""
    if are_distinct(tries, IDS):
        return tries
    return (
        tries.with_columns(pl.col("start_ns").first().over(IDS))
        .sort(decisive, maintain_order=True)
        .unique(IDS, keep="last", maintain_order=True)
    )


def labels(place: str, spans: pl.DataFrame) -> pl.DataFrame | None:
    stated = spans.select(*IDS, "quality", said=pl.col("correct").str.to_lowercase())
    stated = stated.drop_nulls(IDS).filter(
        pl.any_horizontal(pl.col("said", "quality").is_not_null())
    )
    if stated.is_empty():
        return None
    read = stated.with_columns(correct=pl.col("said").replace_strict(BOOLEANS, default=None))
    who = "candidate {task_id}/{candidate_id}"
    refuse(
        place,
        read,
        pl.col("correct").is_null() & pl.col("said").is_not_null(),
        who + " has the label {said}. It must be true or false",
    )
    read = as_labels(read).unique([*IDS, "quality"])
    refuse(place, read, pl.struct(IDS).is_duplicated(), who + " is labelled both ways")
    return read


def _has_score(spans: pl.DataFrame) -> pl.Expr:
    columns = [name for name in spans.columns if name.startswith(SCORE)]
    return pl.any_horizontal(pl.lit(False), *(pl.col(name).is_not_null() for name in columns))
