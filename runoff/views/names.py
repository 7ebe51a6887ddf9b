"""Short names for policies and their costs, in the field's own words, for charts and pages."""

import re
from decimal import Decimal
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
# The folders of a path that starts at the root, the home folder or a dot, and not those of a URL.
_FOLDERS: Final = re.compile(
    r"(?<![\w:/\\.~-])(?:(?:~|\.\.?)?/|[A-Za-z]:\\)(?:[^\s/\\\"']+[/\\])+(?=\S)"
)


def family(row: Row) -> str:
    """`majority vote`. A user's own rule keeps its name."""
    if row.then:
        return "cascade"
    return row.built_in.words.family if row.built_in else row.policy


def series(row: Row) -> str:
    """`best-of-n by logprob`, `adaptive vote 0.95, phi-4`: all but its n and its deadline."""
    name = family(row)
    if row.then:
        return name
    for value in row.parameters.values():
        name += f" {value:.4g}" if isinstance(value, float) else f" {value}"
    if row.score:
        name += f" by {row.score}"
    if row.spare:
        name += f" with {row.spare:,} spare"
    if row.by is not None:
        name += f", {row.by}"
    return with_arms(name, row)


def with_arms(name: str, row: Row) -> str:
    return f"{name}, {' + '.join(row.arms)}" if row.arms else name


def role(decision: Decision) -> str:
    """What a decision's first choice is called. One that must not be used was not chosen."""
    return "chosen" if decision.can_freeze else "leading"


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


def without_folders(said: str) -> str:
    """Only the last part of each path in a text. A local model is often named by its path."""
    return _FOLDERS.sub("", said)
