"""`@name` in a mapping. Every span has a name, so each column takes it only from certain spans."""

import polars as pl

from runoff_traces.format.spellings import MODEL_OPERATIONS, SPAN_NAME
from runoff_traces.format.vocabulary import Role
from runoff_traces.spans.tree import Tree
from runoff_traces.tables.mapping import Names


def with_names_in_place(spans: pl.DataFrame, tree: Tree, names: Names) -> pl.DataFrame:
    """Keep a mapped name only on the span that it describes. Those below will inherit it."""
    mapped = {ours for ours, theirs in names.theirs.items() if theirs == SPAN_NAME}

    def only(column: str, is_kept: pl.Series) -> pl.DataFrame:
        return spans.with_columns(pl.when(is_kept).then(column).alias(column))

    for column in mapped & {"task_id", "split", "group"}:
        spans = only(column, tree.parent.is_null())
    if "candidate_id" in mapped:
        spans = only("candidate_id", _candidate_spans(spans, tree))
    if "arm" in mapped:
        spans = only("arm", _outermost(spans["candidate_id"].is_not_null(), tree))
    if "role" in mapped:
        spans = spans.with_columns(role=_roles(spans, tree, names))
    return spans


def _outermost(marked: pl.Series, tree: Tree) -> pl.Series:
    return marked & tree.above(marked).is_null()


def _candidate_spans(spans: pl.DataFrame, tree: Tree) -> pl.Series:
    """The spans that name the task, if one task's have several names, or else their children."""
    is_task = _outermost(spans["task_id"].is_not_null(), tree)
    pairs = spans.filter(is_task).select("task_id", "candidate_id").unique()
    if pairs["task_id"].is_duplicated().any():
        return is_task
    return is_task.gather(tree.parent).fill_null(False)


def _roles(spans: pl.DataFrame, tree: Tree, names: Names) -> pl.Expr:
    """Outside its verifications, a candidate's spans generate if their kind calls a model."""
    name = spans["role"].cast(pl.String)
    verifies = name.is_in([Role.VERIFICATION.value, *names.verifier_roles]).fill_null(False)
    calls_model = spans.select(
        pl.col("operation").is_in(MODEL_OPERATIONS).fill_null(False)
        | pl.any_horizontal(pl.col("requested_model", "model", "output_tokens").is_not_null())
    ).to_series()
    may_generate = (
        tree.inherited(spans["candidate_id"]).is_not_null()
        & tree.nearest(verifies).is_null()
        & ~tree.holds(verifies)
    )
    calling = name.filter(may_generate & tree.holds(calls_model)).unique()
    return (
        pl.when(_outermost(verifies, tree))
        .then(name)
        .when(may_generate & name.is_in(calling.implode()))
        .then(pl.lit(Role.GENERATION.value))
        .cast(pl.Categorical)
    )
