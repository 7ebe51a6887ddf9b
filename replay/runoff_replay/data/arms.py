"""Arms for a source that names none, but whose tasks hold candidates of several models."""

from dataclasses import replace
from typing import Final

import polars as pl

from runoff_traces.base.errors import counted, listed
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.format.vocabulary import Role
from runoff_traces.tables.schema import Recording

_MOST_TASKS: Final = 0.9  # An arm is drawn from on purpose. A fallback model is only in some tasks.


def with_models_as_arms(recording: Recording) -> Recording:
    """Each model as an arm, where nearly every task drew from each. Otherwise a warning."""
    if recording.candidates["arm"].count() or recording.tasks["policy"].count():
        return recording
    calls = recording.calls.lazy().filter(
        pl.col("launch").is_not_null(), role=Role.GENERATION.value
    )
    # A router or a new snapshot changes the model that replies, but not the one that was asked.
    column = "requested_model" if recording.calls["requested_model"].count() else "model"
    calls = calls.select("task", "launch", model=pl.col(column)).drop_nulls()
    if calls.select(pl.col("model").n_unique()).collect().item() < 2:
        return recording

    models = pl.col("model").cast(pl.String).unique().sort().str.join(" and ")
    drawn = calls.group_by("task", "launch").agg(arm=models).collect()
    by_task = drawn.group_by("task").agg(pl.col("arm").n_unique())
    names = drawn.sort("task", "launch")["arm"].unique(maintain_order=True).to_list()
    if not (mixed := int((by_task["arm"] > 1).sum())):
        return recording
    if (by_task["arm"] == len(names)).sum() < _MOST_TASKS * by_task.height:
        said = (
            f"In {counted(mixed, 'task')}, candidates come from different models "
            f"({listed(names)}), and are replayed as one pool."
        )
        fix = "If they are different ways to generate, name each one's arm when you record."
        return _with(recording, warning("mixed_models", said, mixed, names, fix))

    # A call that failed may name no model. It belongs to the arm that its place usually has.
    usual = pl.col("arm").drop_nulls().mode().sort().first().over("launch")
    candidates = (
        recording.candidates.drop("arm")
        .join(drawn, ["task", "launch"], "left", maintain_order="left")
        .with_columns(pl.coalesce("arm", usual).cast(pl.Categorical))
        .select(recording.candidates.columns)
    )
    said = f"Each model is replayed as an arm of its own: {listed(names)}."
    found = note("models_as_arms", said, len(names), names)
    return _with(replace(recording, candidates=candidates), found)


def _with(recording: Recording, finding: Finding) -> Recording:
    origin = replace(recording.origin, findings=(*recording.origin.findings, finding))
    return replace(recording, origin=origin)
