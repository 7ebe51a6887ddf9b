"""The parts of a replayed row, as every table of policies shows them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from runoff.views import merit, text
from runoff.views.model import Aside, Block, Table
from runoff_replay.data.costs import Unit
from runoff_replay.policies.rule import RESERVED
from runoff_replay.policies.rules import RULES
from runoff_replay.stats.intervals import Difference, Interval
from runoff_replay.trials.curves import cost_range, p95
from runoff_replay.trials.rows import Row
from runoff_traces.format.vocabulary import DEFAULT_SCORE

_COST_HEADERS = {"usd": "cost/task", "tokens": "tokens/task", "calls": "draws/task"}


def rule(row: Row, *, with_score: bool = True) -> str:
    """`first_passing on judge >=0.9`, `adaptive_vote 0.95 +2 spare`."""
    fields = {"rule": row.policy, "score": row.score, **row.parameters}
    fields |= {"spare": row.spare, "max_in_flight": row.max_in_flight, "choices": row.choices}
    return _rule(fields, with_score=with_score)


def policy(row: Row) -> str:
    """`vote at n=8 by 2 s`, `lead_vote 2 at n=2 of a + b, then first at n=1 of large`."""
    name = rule(row, with_score=row.score != DEFAULT_SCORE)
    deadline = "" if row.deadline_ms is None else f" by {text.duration(row.deadline_ms)}"
    return f"{name} at n={row.n}{_of(row.arms)}{later(row)}{deadline}"


def later(row: Row) -> str:
    """The rest of a cascade, as in `, then first at n=1 of large`."""
    words, stage = "", row.then
    while stage:
        name = _rule(stage, with_score=stage.get("score") != DEFAULT_SCORE)
        words += f", then {name} at n={stage['n']}{_of(stage.get('arms', ()))}"
        stage = stage.get("then")
    return words


def _rule(fields: Mapping[str, Any], *, with_score: bool) -> str:
    """A built-in rule has one parameter at most, so its value needs no name."""
    words = [fields["rule"]]
    if fields.get("score") and with_score:
        words.append(f"on {fields['score']}")
    for name, value in fields.items():
        if name in RESERVED:
            continue
        if fields["rule"] in RULES:
            words.append(RULES[fields["rule"]].parameters[name].shown.format(value))
        else:
            words.append(f"{name}={value}")
    if fields.get("spare"):
        words.append(f"+{fields['spare']} spare")
    if fields.get("max_in_flight"):
        words.append(f"({fields['max_in_flight']} at a time)")
    if fields.get("choices", 1) > 1:
        words.append(f"({fields['choices']} to a request)")
    return " ".join(words)


def _of(arms: Sequence[str]) -> str:
    return f" of {' + '.join(arms)}" if arms else ""


def change(value: float | None, bounds: Interval | None, unit: str) -> str:
    """`+1.2 points (-0.4 to +2.8)`."""
    within = f"{bounds[0]:+.1f} to {bounds[1]:+.1f}" if bounds else "no interval"
    if value is None:
        return f"{within}{unit}" if bounds else text.UNKNOWN
    return f"{value:+.1f}{unit} ({within})"


def difference(found: Difference, unit: str = " points") -> str:
    return change(found.points, found.interval_points, unit)


def cost_multiple(row: Row, other: Row, unit: Unit) -> str | None:
    """`0.3x`, or `about 0.3x` where some of either cost is unknown."""
    ours, theirs = cost_range(row, unit), cost_range(other, unit)
    if not theirs.low:
        return None
    is_exact = ours.low == ours.high and theirs.low == theirs.high
    return ("" if is_exact else "about ") + text.multiple(ours.low / theirs.low)


def wait_multiple(row: Row, other: Row) -> str | None:
    """The same for their p95, which is `about` where either was timed under another load."""
    ours, theirs = p95(row), p95(other)
    if ours is None or not theirs:
        return None
    is_estimate = "extrapolated" in (row.latency.source, other.latency.source)
    return ("about " if is_estimate else "") + text.multiple(ours / theirs)


def figure_columns(rows: Sequence[Row], unit: Unit) -> dict[str, Callable[[Row], str]]:
    """How good, how costly and how slow, as far as the rows say."""
    return merit.columns(rows) | _answers_column(rows) | cost_column(rows, unit) | time_column(rows)


def _answers_column(rows: Sequence[Row]) -> dict[str, Callable[[Row], str]]:
    if all(_answer_rate(row) == "100%" for row in rows):
        return {}
    return {"answers": _answer_rate}


def _answer_rate(row: Row) -> str:
    return text.percent(row.answer_rate_pct, 0)


def cost_column(rows: Sequence[Row], unit: Unit) -> dict[str, Callable[[Row], str]]:
    """Where some task costs less than a cent, money is given for 1,000 tasks."""
    if unit == "usd" and any(0 < cost_value(row, unit) < text.CENT for row in rows):
        return {"cost/1k tasks": lambda row: cost(row, unit, tasks=1000)}
    return {_COST_HEADERS[unit]: lambda row: cost(row, unit)}


def cost(row: Row, unit: Unit, *, tasks: int = 1) -> str:
    """For a task, or in dollars for so many `tasks`. A `+` marks a lower bound."""
    if not row.tasks:
        return text.UNDEFINED
    if unit == "calls":
        return text.count(row.mean_candidates)
    if unit == "tokens":
        return text.count(row.mean_tokens) + ("+" if row.unknown_cost_calls else "")
    if row.cost_per_task_usd is not None:
        return text.usd(tasks * row.cost_per_task_usd)
    known = row.known_cost_usd or Decimal()
    return f"{text.usd(tasks * known / row.tasks)}+" if known else text.UNKNOWN


def cost_value(row: Row, unit: Unit) -> float:
    """What is known of a task's cost, only to put rows in order."""
    return cost_range(row, unit).low if row.tasks else 0


def time_column(rows: Sequence[Row]) -> dict[str, Callable[[Row], str]]:
    """The p95 time to an answer, or the tokens that stand in for it, if either is known."""
    if any(row.latency.samples for row in rows):
        return {"p95": lambda row: latency(row, row.latency.p95_ms)}
    if any(row.latency.p95_tokens for row in rows):
        return {"p95 path": lambda row: text.count(row.latency.p95_tokens)}
    return {}


def latency(row: Row, ms: float | None) -> str:
    """A `~` marks a figure that was timed under another load."""
    return ("~" if row.latency.source == "extrapolated" else "") + text.duration(ms)


def legend(rows: Sequence[Row], unit: Unit) -> Iterator[Block]:
    if any(row.latency.source == "extrapolated" for row in rows):
        yield Aside(
            "~ Timed with more or fewer calls in flight than the policy has. "
            "Record with `time_at`, or run the policy live, to measure it."
        )
    if "p95 path" in time_column(rows):
        yield Aside(
            "The source has no times. p95 path stands in for them: the output tokens that a task "
            "waits for, one after another."
        )
    if any(merit.figure(row).endswith("+") for row in rows):
        yield Aside(
            "+ At least: where a label is missing or a call was lost, the worst is assumed."
        )
    if any(cost(row, unit).endswith("+") for row in rows):
        yield Aside("+ At least: some of the cost is unknown. The JSON gives the range.")


def side_by_side(named: dict[str, Row], unit: Unit, *, intervals: bool = True) -> Iterator[Block]:
    """A few rows in full, each under its name."""
    rows = list(named.values())
    columns = figure_columns(rows, unit)
    if not intervals:
        columns.pop("95%", None)
    cells = [
        [name, policy(row), *(cell(row) for cell in columns.values())]
        for name, row in named.items()
    ]
    yield Table(["", "policy", *columns], cells, text_columns=2)
    yield from legend(rows, unit)
