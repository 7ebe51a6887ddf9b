"""The options of `decide`, which `report` takes too."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated

from runoff.options.declare import Flag, switch
from runoff.options.replay import (
    ChoicesOptions,
    ScoreMaxOptions,
    ScoreOptions,
    SeedOptions,
    TaskSetOptions,
)
from runoff.options.values import deadlines, milliseconds


def _real_deadlines(flag: str, values: Iterable[str]) -> list[float]:
    return [ms for ms in deadlines(flag, values) if ms is not None]


class GoalOptions(ChoicesOptions, ScoreMaxOptions, total=False):
    tolerance: Annotated[
        float,
        Flag(
            "Points that may be lost against the baseline: of accuracy, of agreement without "
            "labels, or hundredths of the scale of quality.",
            "POINTS",
            float,
            default=1,
        ),
    ]
    max_n: Annotated[int | None, Flag("The most candidates to draw for a task.", "N", int)]
    max_cost_per_task: Annotated[
        Decimal | str | float | None,
        Flag("The most that a task may cost on average: dollars, or tokens without prices.", "USD"),
    ]
    max_p95_ms: Annotated[
        float | None,
        Flag(
            "The time, in milliseconds, within which 95% of tasks must be answered.",
            "T",
            name="--max-p95",
            typed_help="The time within which 95% of tasks must be answered, such as 2s.",
            parse=milliseconds,
        ),
    ]
    max_error_rate: Annotated[
        float | None,
        Flag("The share of answers that may be wrong. The policy may abstain.", "P", float),
    ]
    deadline_ms: Annotated[
        float | Iterable[float] | None,
        Flag(
            "More deadlines to try, in milliseconds.",
            "T,...",
            list[str],
            name="--deadline",
            typed_help="More deadlines to try, such as 500ms,2s.",
            parse=_real_deadlines,
        ),
    ]
    allow_unknown: Annotated[
        bool, switch("Rank policies by their known cost, even if unknown costs could change that.")
    ]


class DecideOptions(GoalOptions, ScoreOptions, SeedOptions, TaskSetOptions):
    pass
