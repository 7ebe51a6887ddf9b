"""A recorded run's verifier as a binary judge: a score that reaches the threshold is a pass."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Final

import polars as pl

from runoff_judging.agreement import HUMAN, JUDGE, Agreement, Winners, measure_agreement
from runoff_judging.gate import Gate
from runoff_judging.rates import Sample
from runoff_judging.reading import weights
from runoff_traces.base.errors import InputError, listed
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Outcome
from runoff_traces.readers.table.tabular import read_table
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import Recording

IDS: Final = ["task_id", "candidate_id"]
_SCORE: Final = pl.col("score")


def scored_candidates(recording: Recording, name: str | None) -> pl.DataFrame:
    """The candidates that were generated, each with a `case_id` and a `score` or null."""
    names = recording.score_names
    if name is None and len(names) == 1:
        name = names[0]
    elif name is None and (not names or DEFAULT_SCORE in names):
        name = DEFAULT_SCORE
    elif name not in names:
        fix = f"Choose with `score` among {listed(names)}" if names else "It has none"
        problem = f"has no score {name}" if name else "has several scores"
        raise InputError(f"{recording.origin.name}: {problem}. {fix}.")
    scores = recording.scores.filter(pl.col("name") == name)
    return (
        recording.candidates.filter(pl.col("outcome") == Outcome.SUCCESS.value)
        .join(
            scores.select("task", "launch", "score"),
            on=["task", "launch"],
            how="left",
            maintain_order="left",
        )
        .with_columns(case_id=pl.col("task_id") + "/" + pl.col("candidate_id"))
    )


def labelled_scores(recording: Recording, name: str | None) -> pl.DataFrame:
    """The scored candidates with their labels. Raises InputError if there are none of either."""
    source = recording.origin.name
    if not recording.score_names:
        raise InputError(f"{source}: has no scores, so there is no verifier to check.")
    if recording.labels is None:
        raise InputError(f"{source}: has no labels. Pass `labels`, or run `runoff judge label`.")
    rows = scored_candidates(recording, name)
    rows = rows.join(recording.labels, on=IDS, how="left", maintain_order="left")
    if not rows["quality"].count():
        raise InputError(f"{source}: none of its candidates has a label.")
    return rows


def verifier_ratings(
    recording: Recording, name: str | None, scale: tuple[float, float] | None
) -> pl.DataFrame:
    """A row for each candidate. A score that is off the scale is missing."""
    low, high = scale or (-math.inf, math.inf)
    score = pl.when(_SCORE.is_between(low, high)).then(_SCORE)
    return labelled_scores(recording, name).select("task", "quality", score=score)


def passes(threshold: float) -> pl.Expr:
    if not math.isfinite(threshold):
        raise InputError(f"`threshold` is {threshold}, and must be a finite number.")
    return _SCORE.ge(threshold)


def verifier_verdicts(
    recording: Recording,
    names: Names,
    threshold: float,
    name: str | None,
    scale: tuple[float, float] | None,
) -> pl.DataFrame:
    """A row for each candidate. A score that is missing or off the scale is an error."""
    source, (low, high) = recording.origin.name, scale or (-math.inf, math.inf)
    verdict = pl.when(_SCORE.is_between(low, high)).then(passes(threshold))
    if not low <= threshold <= high:
        raise InputError(
            f"`threshold` is {threshold:g}, which is not on the scale {low:g}..{high:g}."
        )
    if recording.origin.quality_scale:
        raise InputError(
            f"{source}: its labels are ratings, and do not say which answers should pass. Leave "
            "out `threshold`, or give `labels` of right and wrong."
        )
    groups = recording.tasks.select(
        "task", group=pl.coalesce("group " + pl.col("group"), "task " + pl.col("task_id"))
    )
    rows = (
        labelled_scores(recording, name)
        .rename({"correct": "human"})
        .join(groups, on="task", how="left", maintain_order="left")
        .with_columns(
            judge=verdict,
            reason=pl.when(verdict.is_not_null())
            .then(pl.format("Score {}", _SCORE.round_sig_figs(6)))
            .otherwise(pl.format("The score {} is off the scale", _SCORE).fill_null("No score")),
        )
    )
    found = (_details(path, names) for path in recording.origin.label_files)
    if not (tables := [table for table in found if table is not None]):
        return rows.with_columns(note=None)
    details = pl.concat(tables, how="diagonal").unique(IDS)
    rows = rows.join(details, on=IDS, how="left", maintain_order="left")
    return rows.with_columns(pl.col("^weight$").fill_null(1))


def _details(path: Path, names: Names) -> pl.DataFrame | None:
    """The notes and weights that a table of labels holds beside the labels."""
    try:
        table = read_table(path, IDS, names, may_be_torn=True)
    except InputError:
        return None  # It has been read as labels already, so it is empty or in the lab's form.
    labelled = table.booleans("correct").is_not_null()
    columns = [*map(table.ids, IDS), table.text("note"), *weights(table, labelled)]
    return pl.DataFrame(columns).filter(labelled)


def measure_verifier(verdicts: pl.DataFrame, gate: Gate) -> Agreement:
    """Picking the best of many picks out a verifier's false passes, so winners are shown apart."""
    best = pl.when(JUDGE).then(_SCORE)
    tied = best == best.max().over("task")
    won = pl.col("launch") == pl.when(tied).then("launch").min().over("task")
    labelled = verdicts.with_columns(won=won).drop_nulls("human")
    precision = Sample(labelled).rate(HUMAN, among=pl.col("won"))
    winners = Winners(precision.rows, precision.value, precision.interval)
    return replace(measure_agreement(verdicts, gate), winners=winners)
