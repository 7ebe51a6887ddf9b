"""Decide on a policy."""

from dataclasses import replace
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Unpack

from runoff.api.load import Source
from runoff.api.overwriting import protect
from runoff.api.replay import input_hashes, read_task_set
from runoff.options.decide import DecideOptions, GoalOptions
from runoff.options.declare import File, with_options
from runoff.options.values import as_list
from runoff_replay.deciding import decide as analysis
from runoff_replay.deciding.decision import Decision
from runoff_replay.deciding.goal import Goal
from runoff_replay.engine.sweep import Sweep
from runoff_traces.base.errors import InputError

__all__ = ["Decision", "decide"]


@with_options
def decide(
    source: Source,
    *,
    output: File | None = None,
    unproven: bool = False,
    **options: Unpack[DecideOptions],
) -> Decision:
    """The cheapest policy that can be shown to be within `tolerance` points of the baseline.

    The baseline is the most accurate plain rule at the largest n, on the best single arm. The
    chance that a policy outside the tolerance gets the verdict `ship` is at most 5%.

    Args:
        source: A path, several paths, or a Recording that is loaded already.
        output: The file in which to freeze the policy. Nothing is written if the verdict is
            `no policy`, `contradicted` or `blocked`.
        unproven: Freeze the cheapest policy that only looks good enough, if there is one.

    Raises:
        InputError: The input is malformed, or unknown costs could change the choice.
    """
    protect(output, *as_list(source), options["prices"], options["labels"])
    goal = replace(goal_of(options), unproven=unproven)
    sweep = Sweep("all", options["seed"], options["executor"])
    task_set = read_task_set(source, options)
    hashes = input_hashes(task_set, options["prices"])
    decision = analysis.decide(
        task_set, goal, as_list(options["score"]), sweep, input_sha256=hashes
    )
    if output is not None and decision.can_freeze:
        decision.save(Path(output))
    return decision


def goal_of(options: GoalOptions) -> Goal:
    given = options["max_cost_per_task"]
    try:
        cost = None if given is None else Decimal(str(given).lstrip("$"))
    except InvalidOperation:
        raise InputError(f"`max_cost_per_task` must be a number, not {given!r}.") from None
    return Goal(
        tolerance=options["tolerance"],
        max_n=options["max_n"],
        max_cost_per_task=cost,
        max_p95_ms=options["max_p95_ms"],
        max_error_rate=options["max_error_rate"],
        deadlines_ms=as_list(options["deadline_ms"]),
        allow_unknown=options["allow_unknown"],
    )
