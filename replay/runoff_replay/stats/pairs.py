"""How often a score puts two candidates of one task in the order of their quality."""

import polars as pl


def ordered_pairs(scored: pl.DataFrame) -> pl.DataFrame:
    """From rows of `task`, `quality` and `score`, a row for each task whose qualities differ.

    Of its pairs of different quality, `auc` is the share that the score orders rightly, a tie
    counting half, and `tied` is the share of ties.
    """
    ranked = scored.with_columns(level=pl.col("quality").rank("dense").over("task") - 1)
    bits = int(ranked.select(pl.col("level").max()).item() or 1).bit_length()
    return (
        pl.concat(_first_differing_at(bit, ranked.lazy()) for bit in range(bits))
        .group_by("task")
        .agg(pl.col("won", "tied", "pairs").sum())
        .filter(pl.col("pairs") > 0)
        .select(
            "task",
            auc=(pl.col("won") + pl.col("tied") / 2) / pl.col("pairs"),
            tied=pl.col("tied") / pl.col("pairs"),
        )
        .sort("task")
        .collect()
    )


def _first_differing_at(bit: int, ranked: pl.LazyFrame) -> pl.LazyFrame:
    """Count the pairs whose levels share all higher bits, and differ in this one.

    Each pair is counted at exactly one bit, and right-or-wrong labels have only one.
    """
    is_better = pl.col("level") // 2**bit % 2 == 1
    better, worse = pl.col("better"), pl.col("worse")
    return (
        ranked.group_by("task", "score", higher_bits=pl.col("level") // 2 ** (bit + 1))
        .agg(better=is_better.sum().cast(pl.Int64), worse=(~is_better).sum().cast(pl.Int64))
        .sort("task", "higher_bits", "score")
        .with_columns(worse_below=(worse.cum_sum() - worse).over("task", "higher_bits"))
        .group_by("task", "higher_bits")
        .agg(
            won=(better * pl.col("worse_below")).sum(),
            tied=(better * worse).sum(),
            pairs=better.sum() * worse.sum(),
        )
    )
