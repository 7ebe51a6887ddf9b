"""Decide on a policy."""

from dataclasses import replace
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Unpack

from runoff.api.load import Recording, Source, load
from runoff.api.overwriting import protect
from runoff.api.replay import input_hashes, read_task_set
from runoff.api.to_label import refuse_to_replace_work, write_to_label
from runoff.options.decide import DecideOptions, GoalOptions
from runoff.options.declare import File, only, with_options
from runoff.options.load import LoadOptions, names_of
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
    best: bool = False,
    to_label: File | None = None,
    **options: Unpack[DecideOptions],
) -> Decision:
    """The cheapest policy that can be shown to be within `tolerance` points of the baseline.

    The baseline is the most accurate plain rule at the largest n, on the best single arm. The
    chance that a policy outside the tolerance gets the verdict `ship` is at most 5%. Where labels
    are missing, any other answer than the baseline's counts as a loss.

    Args:
        source: A path, several paths, or a Recording that is loaded already.
        output: The file in which to freeze the policy. Nothing is written if the verdict is
            `no policy`, `contradicted` or `blocked`.
        unproven: Freeze the cheapest policy that only looks good enough, if there is one.
        best: Freeze the policy that is clearly more accurate than the baseline, if there is one.
        to_label: A new CSV file for the answers whose labels would prove the most. Filled in,
            wholly or partly, it goes to `labels`.

    Raises:
        InputError: The input is malformed, or unknown costs could change the choice.
    """
    protect(output, *as_list(source), options["prices"], options["labels"])
    if to_label is not None:
        refuse_to_replace_work(Path(to_label))
    goal = replace(goal_of(options), unproven=unproven, best=best)
    sweep = Sweep("all", options["seed"], options["executor"])
    if to_label is not None:  # Only this needs the answers' texts, which replay leaves behind.
        source = load(source, **only(LoadOptions, options))
        options["labels"] = None
    task_set = read_task_set(source, options, keeps_unlabelled=True)
    hashes = input_hashes(task_set, options["prices"])
    decision = analysis.decide(
        task_set, goal, as_list(options["score"]), sweep, input_sha256=hashes
    )
    if output is not None and decision.can_freeze:
        decision.save(Path(output))
    if to_label is not None and isinstance(source, Recording):
        scale = decision.quality_scale or names_of(options).quality_scale
        findings = write_to_label(Path(to_label), decision.to_label, source, scale)
        decision = replace(decision, findings=[*decision.findings, *findings])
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
        choices=1 if options["choices"] is None else options["choices"],
        score_max=options["score_max"],
    )
