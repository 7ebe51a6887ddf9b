"""Flattened spans of any format version, as the rest of the reader expects them."""

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import FORMAT_VERSION


def migrated(place: object, spans: pl.DataFrame) -> pl.DataFrame:
    """The spans without their `format`. Raises InputError for those of a later release."""
    if "format" not in spans:
        return spans
    if (spans["format"] > FORMAT_VERSION).any():
        raise InputError(f"{place}: was written by a later release. Upgrade Runoff.")
    is_first = pl.col("format") == 1
    # Since version 2 tasks overlap and runs are extended, so candidates need not start together.
    spans = spans.with_columns(own_clock=~is_first)
    if (spans["format"] == 1).any() and {"model", "input_tokens", "output_tokens"} <= {
        *spans.columns
    }:
        # Version 1 believed a server that replied and said that it had used no tokens.
        counts = ("input_tokens", "output_tokens")
        is_untrue = (
            is_first & pl.col("model").is_not_null() & pl.all_horizontal(pl.col(counts) == 0)
        )
        if "usage_shared" in spans:
            is_untrue &= pl.col("usage_shared").is_null()
        spans = spans.with_columns(pl.when(~is_untrue.fill_null(False)).then(pl.col(counts)))
    return spans.drop("format")
