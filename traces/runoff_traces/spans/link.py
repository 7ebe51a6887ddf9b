"""Which task, candidate and step each span belongs to."""

from typing import Final

import polars as pl

from runoff_traces.format.vocabulary import DEFAULT_SCORE, Outcome, Role
from runoff_traces.spans.columns import COLUMNS
from runoff_traces.spans.span_names import with_names_in_place
from runoff_traces.spans.tree import Tree
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import CALLS

_INHERITED: Final = (
    "run",
    "task_id",
    "candidate_id",
    "candidate_index",
    "arm",
    "role",
    "verifier",
    "rescored",
    "split",
    "group",
    "usage_provenance",
    "surcharged",
)
_OUTCOME: Final = CALLS["outcome"]


def link(place: object, spans: pl.DataFrame, names: Names) -> tuple[pl.DataFrame, Tree]:
    """Fill each span's identity from its ancestors, and add these columns.

    - `ours`: Runoff wrote it, so it states what it is and how it ended.
    - `is_root`: it is a task's span. `root` is the row of the nearest one.
    - `is_step`: it is one attempt at a generation or verification. `step` is the nearest one.
    - `is_orphan`: its parent is not among the spans.
    """
    tree = Tree(place, spans)
    spans = spans.with_columns(
        pl.lit(None, dtype).alias(name) for name, (_, dtype) in COLUMNS.items() if name not in spans
    )
    spans = with_names_in_place(spans, tree, names).with_columns(
        ours=pl.col("outcome").is_not_null(),
        states_role=pl.col("role").is_not_null(),
        states_task=pl.col("task_id").is_not_null(),
        candidate_id=pl.coalesce("candidate_id", pl.col("candidate_index").cast(pl.String)),
    )
    spans = spans.with_columns(tree.inherited(spans[name]) for name in _INHERITED)
    if "role" not in names.theirs:
        generates = pl.when(pl.col("candidate_id").is_not_null()).then(
            pl.lit(Role.GENERATION.value)
        )
        spans = spans.with_columns(role=pl.coalesce("role", generates.cast(pl.Categorical)))

    def opens(*columns: str) -> pl.Expr:
        """The span has these values and its parent does not: copies on children start nothing."""
        return pl.all_horizontal(pl.col(columns).is_not_null()) & pl.any_horizontal(
            pl.col(columns).ne_missing(pl.col(columns).gather(tree.parent))
        )

    spans = spans.with_columns(
        is_root=pl.when("ours")
        .then(pl.col("states_task") & ~pl.col("states_role"))
        .otherwise(opens("task_id")),
        is_step=pl.when("ours")
        .then(pl.col("states_task") & pl.col("states_role"))
        .otherwise(opens("task_id", "candidate_id", "role")),
        is_orphan=pl.col("parent").is_not_null() & tree.parent.is_null(),
        outcome=pl.coalesce(
            "outcome",
            pl.when("failed")
            .then(pl.lit(Outcome.FAILED.value, _OUTCOME))
            .otherwise(pl.lit(Outcome.SUCCESS.value, _OUTCOME)),
        ),
        segment=pl.col("segment").fill_null(1),
        rescored=pl.col("rescored").fill_null(False),
    )
    spans = spans.with_columns(
        root=tree.nearest(spans["is_root"]), step=tree.nearest(spans["is_step"])
    )
    return _with_roles(spans, names).drop("states_role", "states_task", "failed"), tree


def _with_roles(spans: pl.DataFrame, names: Names) -> pl.DataFrame:
    """Turn the source's words for its steps into our two roles."""
    verifying = [Role.VERIFICATION.value, *names.verifier_roles]
    verifies = pl.col("role").cast(pl.String).is_in(verifying)
    named = (
        pl.col("role") if len(names.verifier_roles) > 1 else pl.lit(DEFAULT_SCORE, pl.Categorical)
    )
    return spans.with_columns(
        role=pl.when(verifies)
        .then(pl.lit(Role.VERIFICATION.value, CALLS["role"]))
        .when(pl.col("role").is_not_null())
        .then(pl.lit(Role.GENERATION.value, CALLS["role"])),
        verifier=pl.when(verifies).then(pl.coalesce("verifier", named)),
    )
