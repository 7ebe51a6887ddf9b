"""A recording's calls, arranged into the tasks that were found among them.

The program may have made a task's requests far apart. So each candidate's clock starts with its
own first request, and its verification is taken to begin when it ends.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import polars as pl

from runoff_traces.format.structure import Structure
from runoff_traces.format.vocabulary import Role
from runoff_traces.tables.assembly import assemble
from runoff_traces.tables.schema import CALLS, EXTRA_COLUMNS, IDS, TOKEN_COLUMNS, Recording

_TEXT_IDS: Final = dict.fromkeys(IDS, pl.String())
_TURNS: Final = pl.Schema(
    {
        **_TEXT_IDS,
        "request": pl.String(),
        "found_role": CALLS["role"],
        "found_verifier": pl.Categorical(),
        "found_attempt": CALLS["attempt"],
        "is_shared": pl.Boolean(),
    }
)
_GENERATES: Final = pl.col("role") == Role.GENERATION
_OF_WHOLE_REPLY: Final = ("stated_cost_usd", "surcharged", "other_counts")
_PLACE: Final = ("task", "launch", *IDS)
# What the request of a served candidate is called.
SERVED_REQUEST: Final = pl.concat_str("task_id", "candidate_id", separator="/")


def arranged(
    recording: Recording, structure: Structure, requests: pl.Series, served: Sequence[str] = ()
) -> Recording:
    """`requests` names the request of each call. Calls of no found task stay where they are.

    The `served` requests were candidates already. Each keeps its answer, its scores and its label,
    or is no longer a candidate if it fits no task.
    """
    turns = _turns(structure)
    is_placed = requests.is_in(turns["request"].implode()).fill_null(False)
    zero_ns = recording.tasks["start_unix_ns"].min()
    task_start_ms = (recording.tasks["start_unix_ns"] - zero_ns) / 1e6
    calls = _from_zero(recording.calls, task_start_ms).with_columns(request=requests)
    calls = _placed(calls.filter(is_placed), turns)
    generated = (
        calls.filter(_GENERATES)
        .group_by(IDS)
        .agg(
            pl.col("outcome", "finish_reason", "request").last(),
            began_ms=pl.col("start_ms").min(),
            ended_ms=pl.when(pl.col("end_ms").is_not_null().all()).then(pl.col("end_ms").max()),
        )
    )
    candidates = _candidates(structure, generated, recording.candidates)
    moved = candidates.select(*IDS, "request", "began_ms")
    calls = _on_own_clocks(calls.join(generated.select(*IDS, "began_ms", "ended_ms"), on=IDS))
    scores = _moved(_from_zero(recording.scores, task_start_ms), moved).with_columns(
        pl.col("start_ms", "end_ms") - pl.col("began_ms")
    )

    kept = _without(recording, is_placed, served)
    found = {
        "tasks": _tasks(structure, candidates, zero_ns),
        "candidates": candidates,
        "scores": pl.concat([_scores(structure, calls), scores], how="diagonal"),
        "calls": calls,
    }
    tables = {
        name: pl.concat(
            [table, getattr(kept, name).drop("task", "launch", strict=False)],
            how="diagonal_relaxed",
        )
        for name, table in found.items()
    }
    labels = recording.labels
    if labels is not None and kept.labels is not None:
        labels = pl.concat([_moved(labels, moved).select(labels.columns), kept.labels])
    origin = replace(recording.origin, findings=(*structure.findings, *recording.origin.findings))
    return assemble(origin, **tables, labels=labels)


def _turns(structure: Structure) -> pl.DataFrame:
    rows = []
    for task in structure.tasks:
        for one in task.candidates:
            steps = [(Role.GENERATION, None, one.turns)]
            steps += [(Role.VERIFICATION, v.verifier, v.turns) for v in one.verifications]  # type: ignore[misc]
            for role, verifier, turns in steps:
                for turn in turns:
                    is_shared = one.is_further_choice and turn is one.turns[0]
                    rows.append(
                        (task.id, one.id, turn.request, role, verifier, turn.attempt, is_shared)
                    )
    return pl.DataFrame(rows, schema=_TURNS, orient="row", strict=False)


def _from_zero(table: pl.DataFrame, task_start_ms: pl.Series) -> pl.DataFrame:
    return table.with_columns(pl.col("start_ms", "end_ms") + task_start_ms.gather(table["task"]))


def _placed(calls: pl.DataFrame, turns: pl.DataFrame) -> pl.DataFrame:
    """A call for each turn, in order. A reply with several choices is charged to the first."""
    is_own = ~pl.col("is_shared")
    was_verification = pl.col("role").eq_missing(Role.VERIFICATION.value)
    return (
        calls.drop(_PLACE)
        .join(turns, on="request")
        .sort("start_ms", "request", "candidate_id", nulls_last=True)
        .with_columns(
            *(pl.when(is_own).then(name).otherwise(0).alias(name) for name in TOKEN_COLUMNS),
            pl.when(is_own).then(pl.col(*EXTRA_COLUMNS, *_OF_WHOLE_REPLY)),
            usage_known=pl.col("usage_known") | ~is_own,
            usage_shared=pl.when(is_own).then("usage_shared").otherwise(True),
            role=pl.when(was_verification).then("role").otherwise("found_role"),
            verifier=pl.coalesce("verifier", "found_verifier"),
            attempt=pl.max_horizontal("attempt", "found_attempt"),
        )
    )


def _on_own_clocks(calls: pl.DataFrame) -> pl.DataFrame:
    waited_ms = pl.col("start_ms").min().over(*IDS, "found_verifier") - pl.col("ended_ms")
    waited_ms = pl.when(pl.col("found_verifier").is_null()).then(0).otherwise(waited_ms)
    return calls.sort("start_ms", nulls_last=True, maintain_order=True).with_columns(
        pl.col("start_ms", "end_ms") - pl.col("began_ms") - waited_ms
    )


def _candidates(
    structure: Structure, generated: pl.DataFrame, earlier: pl.DataFrame
) -> pl.DataFrame:
    rows = [
        (task.id, one.id, one.arm, one.finish_reason)
        for task in structure.tasks
        for one in task.candidates
    ]
    schema = {**_TEXT_IDS, "arm": pl.Categorical(), "own_reason": pl.Categorical()}
    answers = earlier.select("answer", "answer_key", "load", request=SERVED_REQUEST, was="outcome")
    return (
        pl.DataFrame(rows, schema=schema, orient="row")
        .join(generated, on=IDS, maintain_order="left")
        .join(answers, on="request", how="left", maintain_order="left")
        .with_columns(
            outcome=pl.coalesce("was", "outcome"),
            finish_reason=pl.coalesce("own_reason", "finish_reason"),
            start_ms=pl.col("began_ms") * 0,
            end_ms=pl.col("ended_ms") - pl.col("began_ms"),
        )
    )


def _scores(structure: Structure, calls: pl.DataFrame) -> pl.DataFrame:
    """A verifier that never gave a score has no rows, so that no policy is made of it."""
    rows = [
        (task.id, one.id, step.verifier, step.score)
        for task in structure.tasks
        for one in task.candidates
        for step in one.verifications
    ]
    schema = {**_TEXT_IDS, "verifier": pl.Categorical(), "score": pl.Float64()}
    times = calls.group_by(*IDS, "verifier").agg(pl.col("start_ms").min(), pl.col("end_ms").max())
    return (
        pl.DataFrame(rows, schema=schema, orient="row")
        .filter(pl.col("score").count().over("verifier") > 0)
        .join(times, on=[*IDS, "verifier"], maintain_order="left")
        .with_columns(name="verifier")
    )


def _tasks(structure: Structure, candidates: pl.DataFrame, zero_ns: object) -> pl.DataFrame:
    rows = [(task.id, task.split, task.group) for task in structure.tasks]
    began = candidates.group_by("task_id").agg(
        start_unix_ns=(pl.col("began_ms").min() * 1e6).cast(pl.Int64) + pl.lit(zero_ns, pl.Int64)
    )
    schema = dict.fromkeys(("task_id", "split", "group"), pl.String())
    tasks = pl.DataFrame(rows, schema=schema, orient="row")
    return tasks.join(began, on="task_id", maintain_order="left").with_columns(whole=True)


def _moved(table: pl.DataFrame, moved: pl.DataFrame) -> pl.DataFrame:
    """The rows of served candidates, under the ids that were found for them."""
    table = table.with_columns(request=SERVED_REQUEST).drop(_PLACE, strict=False)
    return table.join(moved, on="request", maintain_order="left")


def _without(recording: Recording, is_placed: pl.Series, served: Sequence[str]) -> Recording:
    """What is left of a recording. A trace that is left with no candidate is no task."""
    is_left = ~SERVED_REQUEST.is_in(pl.Series(served, dtype=pl.String).implode())
    calls, candidates = recording.calls.filter(~is_placed), recording.candidates.filter(is_left)
    calls = calls.with_columns(pl.when(is_left).then("candidate_id"))
    is_task = pl.col("task").is_in(candidates["task"].implode()) | pl.col("policy").is_not_null()
    tasks = recording.tasks.filter(is_task | pl.col("task").is_in(calls["task"].implode()))
    return replace(
        recording,
        tasks=tasks.with_columns(
            pl.col("split").cast(pl.String),
            whole=pl.col("whole") & is_task,
            outside=pl.when(~is_task).then(True),
        ),
        candidates=candidates,
        scores=recording.scores.filter(is_left),
        calls=calls,
        labels=None if recording.labels is None else recording.labels.filter(is_left),
    )
