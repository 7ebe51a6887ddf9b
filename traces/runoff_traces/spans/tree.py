"""Ancestry between the rows of a span frame."""

from typing import Final

import polars as pl

from runoff_traces.tables.assembly import refuse

MAX_DEPTH: Final = 4096


class Tree:
    """Each method gives a row number for each row, or null where there is no such ancestor.

    Searches double their stride each round, so they cost rows x log(depth).
    """

    def __init__(self, place: object, spans: pl.DataFrame) -> None:
        """Raises InputError if spans are their own ancestors, or are nested past the limit."""
        self._rows = pl.int_range(spans.height, dtype=pl.UInt32, eager=True)
        parents = spans.select("trace", parent="span", row=self._rows).filter(
            pl.col("parent").is_in(spans["parent"].drop_nulls().unique().implode())
        )
        self.parent = spans.select("trace", "parent").join(
            parents, on=["trace", "parent"], how="left", maintain_order="left"
        )["row"]

        up, self.depth = self.parent, self.parent.is_not_null().cast(pl.UInt32)
        for _ in range(MAX_DEPTH.bit_length() - 1):
            if up.null_count() == len(up):
                break
            self.depth += self.depth.gather(up).fill_null(0)
            up = up.gather(up)
        problem = f"is its own ancestor, or is nested past the limit of {MAX_DEPTH:,}"
        refuse(place, spans, pl.lit(up.is_not_null()), f"span {{span:016x}} {problem}")

    def nearest(self, marked: pl.Series) -> pl.Series:
        """The row itself if it is marked, or else its closest marked ancestor."""
        up = self._rows.zip_with(marked.fill_null(False), self.parent)
        while not (further := up.gather(up)).equals(up):
            up = further
        return up

    def above(self, marked: pl.Series) -> pl.Series:
        """The closest marked ancestor."""
        return self.nearest(marked).gather(self.parent)

    def holds(self, marked: pl.Series) -> pl.Series:
        """Whether the row or any of its descendants is marked."""
        found = marked.clone()
        rows = marked.arg_true()
        while len(rows := self.parent.gather(rows).drop_nulls().unique()):
            rows = rows.filter(~found.gather(rows))
            found.scatter(rows, True)
        return found

    def inherited(self, values: pl.Series) -> pl.Series:
        """Each null filled from the closest ancestor that has a value."""
        if values.null_count() in (0, len(values)):
            return values
        return values.gather(self.nearest(values.is_not_null()))
