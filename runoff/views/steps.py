"""Where the candidates' time and money went, by model and by tool."""

from collections.abc import Iterator
from typing import Any, Final

import polars as pl

from runoff.views.model import Aside, Block, Table
from runoff.views.text import UNDEFINED, count, duration, usd
from runoff_accounting.steps import MODEL, TOOL

_MOST_STEPS: Final = 60


def steps_view(steps: pl.DataFrame) -> Iterator[Block]:
    """`steps` is a ledger's `by_value` for "step"."""
    slowest = _with_shares(steps).filter(pl.col("kind").is_in([MODEL, TOOL]), pl.col("share") > 0)
    for step in slowest.head(1 if steps.height > 1 else 0).iter_rows(named=True):
        name = f"The {step['kind']} {step['by']}" if step["by"] else "Calls that name no model"
        yield f"{name} took {step['share']:.0%} of the time."
    yield steps_table(steps, _MOST_STEPS)
    if steps.height > _MOST_STEPS:
        yield Aside(f"Only the {_MOST_STEPS} slowest steps are shown. A CSV file has them all.")


def steps_table(steps: pl.DataFrame, most: int | None = None) -> Table:
    cells = []
    for step in _with_shares(steps)[:most].iter_rows(named=True):
        tokens = (step[f"{side}_tokens"] for side in ("input", "output"))
        used = [UNDEFINED if n is None else count(n) for n in tokens]
        used.append(cost_or_bound(step) if steps["known_cost_usd"].count() else UNDEFINED)
        cells.append(
            [
                step["kind"],
                step["by"] or "(none)",
                count(step["call_count"]) if step["call_count"] else "",
                duration(step["summed_ms"]),
                UNDEFINED if step["share"] is None else f"{step['share']:.0%}",
                *(used if step["kind"] != TOOL and step["call_count"] else [""] * len(used)),
            ]
        )
    headers = ["step", "", "calls", "time", "share", "input", "output", "cost"]
    return Table(headers, cells, text_columns=2, data=steps)


def cost_or_bound(row: dict[str, Any]) -> str:
    if row["estimated_cost_usd"] is not None:
        return usd(row["estimated_cost_usd"])
    return f">= {usd(row['known_cost_usd'])}" if row["known_cost_usd"] else usd(None)


def _with_shares(steps: pl.DataFrame) -> pl.DataFrame:
    """A share is unknown if any step's time is."""
    ms = pl.col("summed_ms")
    return steps.with_columns(share=pl.when(~ms.has_nulls() & (ms.sum() > 0)).then(ms / ms.sum()))
