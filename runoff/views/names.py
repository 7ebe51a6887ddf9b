"""Short names for policies and their costs, in the field's own words, for charts and pages."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from pathlib import PureWindowsPath
from typing import Final

from runoff.views import text
from runoff_replay.data.costs import Unit
from runoff_replay.deciding.decision import Decision
from runoff_replay.trials.rows import Row

_COST_TITLES: Final = {
    "usd": "Cost of a task",
    "tokens": "Tokens a task",
    "calls": "Answers drawn a task",
}


def family(row: Row) -> str:
    """`majority vote`. A user's own rule keeps its name."""
    if row.then:
        return "cascade"
    return row.built_in.words.family if row.built_in else row.policy


def rule(row: Row) -> str:
    """`best-of-n by logprob`, `vote to a lead, margin 3`."""
    name = family(row)
    if row.score:
        name += f" by {row.score}"
    for parameter, value in row.parameters.items():
        shown = f"{value:.4g}" if isinstance(value, float) else value
        name += f", {parameter.replace('_', ' ')} {shown}"
    return name


def series(row: Row) -> str:
    """`vote to a lead, margin 3, phi-4`: all but its n and its deadline."""
    if row.then:
        return family(row)
    name = rule(row)
    if row.spare:
        name += f" with {row.spare:,} spare"
    if row.by is not None:
        name += f", {row.by}"
    return with_arms(name, row)


def with_arms(name: str, row: Row) -> str:
    return f"{name}, {' + '.join(row.arms)}" if row.arms else name


def role(decision: Decision) -> str:
    """What the policy that a decision freezes is called. One that it refuses was not chosen."""
    return decision.freezes if decision.can_freeze else "leading"


def of_role(role: str) -> str:
    """`the chosen policy`, `the baseline`."""
    return "the baseline" if role == "baseline" else f"the {role} policy"


def cost_title(least: float, unit: Unit) -> tuple[str, int]:
    """The title for some costs, of which the least is given, and how many tasks they are for."""
    if unit == "usd" and least < text.CENT:
        return "Cost of 1,000 tasks", 1000
    return _COST_TITLES[unit], 1


def cost(row: Row, unit: Unit) -> str:
    """`$0.025 per 1,000 tasks`, `at least 1,200 tokens a task`."""
    if unit == "calls":
        return f"{text.count(row.mean_candidates)} calls a task"
    if unit == "tokens":
        amount = f"{text.count(row.mean_tokens)} tokens a task"
        is_whole = not row.unknown_cost_calls
    elif row.known_cost_usd or row.cost_per_task_usd is not None:
        amount = text.usd_per_task((row.known_cost_usd or Decimal(0)) / row.tasks, text.FEW_DIGITS)
        is_whole = row.cost_per_task_usd is not None
    else:
        return "an unknown cost"
    return amount if is_whole else f"at least {amount}"


def short_names(given: Iterable[str]) -> dict[str, str]:
    """Each name, and for a local path only as much of its end as tells it from the others.

    A local model is often named by its path, whose folders are its owner's own business.
    """
    short = {name: name for name in given}
    unsettled = [name for name in short if _is_local_path(name)]
    for depth in range(1, max(map(len, unsettled), default=0) + 1):
        for name in unsettled:
            short[name] = "/".join(PureWindowsPath(name).parts[-depth:])
        uses = Counter(short.values())
        unsettled = [name for name in unsettled if uses[short[name]] > 1]
        if not unsettled:
            break
    return short | {name: name for name in unsettled}


def _is_local_path(name: str) -> bool:
    path = PureWindowsPath(name)  # It takes either kind of slash.
    return bool(path.name) and (bool(path.root) or name.startswith(("~/", "./", "../")))
