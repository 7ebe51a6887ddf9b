"""Every label as a number from 0 to 1: right is 1, wrong is 0, and a rating lies between."""

from dataclasses import replace

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.format.scale import UNIT_SCALE, Scale
from runoff_traces.tables.schema import Recording


def on_scale(recording: Recording, given: Scale | None, place: object) -> Recording:
    """Place the ratings that a reader found on the given scale, the run's own, or 0..1.

    Where no scale is named and every rating is 0 or 1, they are labels of wrong and right.
    Raises InputError, naming `place`, for a rating outside the scale.
    """
    labels = recording.labels
    if labels is None or labels.is_empty():
        return recording
    frozen = next((m.quality_scale for m in recording.origin.manifests if m.quality_scale), None)
    is_rated, quality = pl.col("correct").is_null(), pl.col("quality")
    rated = labels.filter(is_rated)
    if given and rated.is_empty() and not frozen:
        raise InputError(
            f"{place}: `quality_scale` is given, but the labels only say right or wrong. "
            'Name the ratings with `map={"quality": "COLUMN"}`, or leave the scale out.'
        )
    scale = given or frozen
    if scale is None and rated["quality"].is_in([0.0, 1.0]).all():
        labels = labels.with_columns(correct=quality == 1)
    else:
        scale = scale or UNIT_SCALE
        for row in rated.filter(~quality.is_between(*scale)).head(1).iter_rows(named=True):
            who = "candidate {task_id}/{candidate_id}".format_map(row)
            raise InputError(f"{place}: for {who}, {scale.refusal(row['quality'])}")
        placed = (quality - scale.low) / scale.width
        labels = labels.with_columns(quality=pl.when(is_rated).then(placed).otherwise(quality))
    return replace(recording, labels=labels, origin=replace(recording.origin, quality_scale=scale))
