"""Compare runs or policies."""

from typing import Unpack, overload

from runoff.api.load import Source
from runoff.api.replay import read_task_set
from runoff.options.compare import CompareOptions
from runoff.options.declare import with_options
from runoff_replay.comparing import compare as analysis
from runoff_replay.comparing.comparison import Comparison, Comparisons
from runoff_replay.comparing.gate import Allowance
from runoff_replay.comparing.sides import Argument, GivenPolicy
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy, as_policy

__all__ = ["Comparison", "Comparisons", "compare"]


@overload
def compare(
    a: Source | Policy, b: Source | Policy, **options: Unpack[CompareOptions]
) -> Comparison: ...


@overload
def compare(
    a: Source | Policy,
    b: Source | Policy,
    *more: Source | Policy,
    **options: Unpack[CompareOptions],
) -> Comparison | Comparisons: ...


@with_options
def compare(
    a: Source | Policy,
    b: Source | Policy,
    *more: Source | Policy,
    **options: Unpack[CompareOptions],
) -> Comparison | Comparisons:
    """B against A, paired by task. The gates set `passed` on the result.

    A run stands for what it really did. A file from `decide` beside a live run, or beside the
    recording of a server, sets `held` to whether its prediction held. Labels are not required.

    Args:
        a: A run, a Policy, a policy file, or a policy as text, such as "vote:n=8".
        b: The same, to hold against `a`.
        more: Others to hold against `a`. With any, the result is a Comparisons.

    Raises:
        InputError: The input is malformed, or the runs have no task in common.
    """
    allowance = Allowance(
        max_drop=options["max_drop"],
        max_cost_increase=options["max_cost_increase"],
        max_latency_increase=options["max_latency_increase"],
        on=options["gate"],
    )
    sweep = Sweep(options["pools"], options["seed"], options["executor"])
    rules, on, policy = list(options["rules"]), options["on"], options["policy"]

    def argument(given: Source | Policy) -> Argument:
        if GivenPolicy.is_one(given):
            return GivenPolicy.of(given, rules)  # type: ignore[arg-type]
        return read_task_set(given, options)

    first = argument(a)
    recording = None if on is None else read_task_set(on, options)
    common = None if policy is None else as_policy(policy, rules)
    comparisons = [
        analysis.compare(
            first,
            argument(other),
            allowance,
            sweep,
            on=recording,
            policy=common,
            rules=rules,
            by=options["by"],
        )
        for other in (b, *more)
    ]
    return Comparisons.of(comparisons) if more else comparisons[0]
