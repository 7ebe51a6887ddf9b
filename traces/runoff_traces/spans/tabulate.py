"""Linked spans of one run, as a Recording."""

from typing import Final

import polars as pl

from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.service_tiers import tier_named
from runoff_traces.format.vocabulary import Outcome, Role, Split, UsageProvenance
from runoff_traces.spans import steps as results
from runoff_traces.tables.assembly import assemble, in_order, refuse, with_fan_out
from runoff_traces.tables.schema import IDS, Origin, Recording, as_money

_NS_PER_MS: Final = 1e6
# What a call takes from the span that stands for it.
_OF_SPAN: Final = (
    *IDS,
    "trace",
    "span",
    "step",
    "segment",
    "role",
    "verifier",
    "rescored",
    "outcome",
    "request_outcome",
    "error_type",
    "reply_reason",
    "response_id",
    "usage_provenance",
)
_OF_STEP: Final = ("outcome", "error_type", "attempt", "queue_wait_ns", "load", "finish_reason")


def tabulate(origin: Origin, spans: pl.DataFrame, calls: pl.DataFrame) -> Recording:
    """`spans` are linked and have a `row`, and `calls` are the model calls among them."""
    spans = results.without_waits(_with_plain_reasons(spans))
    steps = results.attempts(spans, calls)
    calls = _calls(origin.name, spans, steps, calls)
    tasks = _tasks(origin.name, spans, steps, calls).with_row_index("task")
    own_starts = _own_starts(steps, tasks)
    candidates = _from_task_start(results.candidates(steps), tasks, own_starts)
    candidates = in_order(candidates, "task", "order", "start_ns", "candidate_id")
    cut = candidates.filter(pl.col("outcome") == Outcome.UNFINISHED)["task_id"]
    tasks = tasks.with_columns(pl.col("whole") & ~pl.col("task_id").is_in(cut.implode()))
    return assemble(
        origin,
        tasks=with_fan_out(tasks, candidates),
        candidates=candidates,
        scores=_from_task_start(results.scores(spans, steps), tasks, own_starts),
        calls=_timed_calls(calls, tasks, are_waits_known=bool(steps["ours"].any())),
        labels=results.labels(origin.name, spans),
    )


def _with_plain_reasons(spans: pl.DataFrame) -> pl.DataFrame:
    """Each provider's word for why a reply ended, as a FinishReason."""
    for column in ("finish_reason", "reply_reason"):
        words = spans[column].drop_nulls().unique().to_list()
        reasons = {word: finish_reason(word) for word in words}
        if any(word != reason for word, reason in reasons.items()):
            plain = {word: reason and reason.value for word, reason in reasons.items()}
            text = pl.col(column).cast(pl.String).replace_strict(plain, return_dtype=pl.String)
            spans = spans.with_columns(text.cast(pl.Categorical))
    return spans


def _with_tiers(calls: pl.DataFrame) -> pl.DataFrame:
    said = ["service_tier", "speed", "processing"]
    if not any(calls[name].count() for name in said):
        return calls
    kinds = calls.select(said).unique()
    tiers = pl.Series([tier_named(*words) for words in kinds.iter_rows()], dtype=pl.Categorical)
    return calls.join(
        kinds.with_columns(tier=tiers), on=said, how="left", nulls_equal=True, maintain_order="left"
    ).with_columns(service_tier="tier")


def _calls(
    place: str, spans: pl.DataFrame, steps: pl.DataFrame, calls: pl.DataFrame
) -> pl.DataFrame:
    """A call shares the fate of its attempt: a reply that could not be used is a failed call."""
    calls = calls.hstack(spans.select(_OF_SPAN)[spans["row"].search_sorted(calls["row"])])
    calls = calls.join(
        steps.select(*_OF_STEP, step="row", own_fault=results.IS_OWN_FAULT),
        on="step",
        how="left",
        suffix="_step",
        maintain_order="left",
    )
    stated = pl.col("stated_cost_usd")
    if calls["stated_cost_usd"].count():
        problem = "span {span:016x} has the cost {stated_cost_usd!r:.40}, which is not an amount"
        refuse(place, calls, stated.is_not_null() & as_money(stated).is_null(), problem)
        calls = calls.with_columns(as_money(stated))
    return _with_tiers(calls).with_columns(
        has_task=pl.col("task_id").is_not_null(),
        task_id=pl.coalesce(
            "task_id", _hex(calls["trace"]) if calls["task_id"].has_nulls() else None
        ),
        finish_reason=pl.coalesce(
            "reply_reason", pl.when(pl.col("row") == pl.col("step")).then("finish_reason")
        ),
        outcome=pl.when(pl.col("request_outcome") != Outcome.SUCCESS)
        .then("request_outcome")
        .when(pl.col("outcome_step") != Outcome.SUCCESS)
        .then("outcome_step")
        .otherwise("outcome"),
        error_type=pl.coalesce("error_type", "error_type_step"),
        attempt=pl.col("attempt").fill_null(1).clip(1, 2**16 - 1),
        usage_provenance=pl.col("usage_provenance").fill_null(UsageProvenance.PROVIDER.value),
    )


def _timed_calls(
    calls: pl.DataFrame, tasks: pl.DataFrame, *, are_waits_known: bool
) -> pl.DataFrame:
    """Each task's calls in the order in which they began. An attempt's first has its wait."""
    starts = tasks.select("task", "task_id", zero_ns="start_unix_ns")
    calls = calls.join(starts, on="task_id", how="left", maintain_order="left")
    calls = _in_ms(in_order(calls, "task", "start_ns", "span"))
    if not are_waits_known:
        return calls
    waited = pl.when(pl.col("step").is_first_distinct()).then("queue_wait_ns").fill_null(0)
    return calls.with_columns(queue_wait_ms=waited / _NS_PER_MS)


def _tasks(
    place: str, spans: pl.DataFrame, steps: pl.DataFrame, calls: pl.DataFrame
) -> pl.DataFrame:
    """A task's state is that of its last span. Where none is named, each trace is one."""
    interrupted = pl.col("outcome") == Outcome.CANCELLED
    found = steps.group_by(row="root").agg(found=pl.len())
    roots = (
        spans.filter("is_root")
        .join(found, on="row", how="left")
        .sort("segment", "start_ns", "span")
        .group_by("task_id")
        .agg(
            pl.col("split", "group", "repeats", "metadata").drop_nulls().last(),
            pl.col("trace", "fan_out", "policy", "served_candidates", "baseline_pick").last(),
            # A policy picks again when it is resumed. Wrapped code picks in any one of its blocks.
            pick=pl.when(pl.col("policy").count() > 0)
            .then(pl.col("pick").last())
            .otherwise(pl.col("pick").drop_nulls().last()),
            start_unix_ns=pl.col("start_ns").min(),
            end_ns=pl.when(pl.col("end_ns").is_not_null().all()).then(pl.col("end_ns").max()),
            loop_lag_ms=pl.col("loop_lag_ns").max() / _NS_PER_MS,
            finished=~interrupted.last(),
            intact=(interrupted | (pl.col("found").fill_null(0) >= pl.col("attempts"))).all(),
            reopened=pl.col("ours").sum() > 1,
            segment=pl.col("segment").last(),
        )
    )
    is_in_run = ~pl.col("rescored")
    stepped = steps.group_by("task_id").agg(first_segment=pl.col("segment").filter(is_in_run).min())
    called = calls.group_by("task_id").agg(
        first_ns=pl.col("start_ns").min(),
        last_ns=pl.col("end_ns").max(),
        any_trace=pl.col("trace").min(),
        has_task=pl.col("has_task").any(),
        is_watched=pl.col("request_outcome").is_not_null().any(),
        any_segment=pl.col("segment").max(),
    )
    tasks = roots.join(called, on="task_id", how="full", coalesce=True).join(
        stepped, on="task_id", how="left"
    )
    resumed = (pl.col("reopened") | (pl.col("first_segment") < pl.col("segment"))).fill_null(False)
    tasks = tasks.with_columns(
        whole=(pl.col("finished") & pl.col("intact")).fill_null(False),
        wall_ms=pl.when(~resumed).then((pl.col("end_ns") - pl.col("start_unix_ns")) / _NS_PER_MS),
        start_unix_ns=pl.coalesce("start_unix_ns", "first_ns"),
        trace=pl.coalesce("trace", "any_trace"),
        segment=pl.coalesce("segment", "any_segment"),
        split=pl.col("split").cast(pl.String).str.to_lowercase(),
    )
    if roots.is_empty() and steps.is_empty() and not called["is_watched"].any():
        extent = spans.group_by("trace").agg(
            start=pl.col("start_ns").min(), end=pl.col("end_ns").max()
        )
        start = pl.min_horizontal("start", "first_ns")
        tasks = tasks.join(extent, on="trace").with_columns(
            whole=True,
            start_unix_ns=start,
            wall_ms=(pl.col("end") - start) / _NS_PER_MS,
        )
    else:
        tasks = tasks.with_columns(outside=pl.when(~pl.col("has_task")).then(True))
    refuse(
        place,
        tasks,
        ~pl.col("split").is_in(list(map(str, Split))),
        "task {task_id} has the split {split}. It must be calibration or test",
    )
    return tasks.with_columns(trace_id=_hex(tasks["trace"])).sort("start_unix_ns", "task_id")


def _own_starts(steps: pl.DataFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    """In a task that was resumed, when each candidate began that one segment generated whole."""
    resumed = tasks.filter(pl.col("wall_ms").is_null(), pl.col("policy").is_null())["task_id"]
    generations = steps.filter(
        pl.col("task_id").is_in(resumed.implode()), "own_clock", role=Role.GENERATION.value
    )
    return (
        generations.group_by(IDS)
        .agg(pl.col("segment").min(), last=pl.col("segment").max(), own_ns=pl.col("start_ns").min())
        .filter(pl.col("segment") == pl.col("last"))
        .drop("last")
    )


def _from_task_start(
    frame: pl.DataFrame, tasks: pl.DataFrame, own_starts: pl.DataFrame
) -> pl.DataFrame:
    """Times from the task's start or, where a resume broke its clock, from the candidate's own."""
    is_timed = pl.col("wall_ms").is_not_null()
    starts = tasks.select("task", "task_id", zero_ns=pl.when(is_timed).then("start_unix_ns"))
    frame = frame.join(starts, on="task_id", how="left", maintain_order="left")
    if own_starts.height:
        frame = frame.join(own_starts, on=[*IDS, "segment"], how="left", maintain_order="left")
        frame = frame.with_columns(pl.coalesce("zero_ns", "own_ns"))
    return _in_ms(frame)


def _in_ms(frame: pl.DataFrame) -> pl.DataFrame:
    """Milliseconds since `zero_ns`. What was done after the run has no times."""
    zero_ns = pl.col("zero_ns")
    if "rescored" in frame:
        zero_ns = pl.when(~pl.col("rescored")).then(zero_ns)
    return frame.with_columns(
        start_ms=(pl.col("start_ns") - zero_ns) / _NS_PER_MS,
        end_ms=(pl.col("end_ns") - zero_ns) / _NS_PER_MS,
    )


def _hex(traces: pl.Series) -> pl.Series:
    return pl.Series(
        [trace and trace.to_bytes(16).hex() for trace in traces.to_list()], dtype=pl.String
    )
