"""A row: one policy on one split, with its accuracy, cost and latency."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, Final

import msgspec
import polars as pl

from runoff_replay.arrays import Floats
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.lag import lag_finding
from runoff_replay.engine.latency import Latency, at_own_fan_out, latency_of
from runoff_replay.engine.pass_rates import pass_rates
from runoff_replay.engine.performance import Performance
from runoff_replay.engine.shortcuts import follows_the_clock
from runoff_replay.engine.sweep import PoolKind
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rule import Rule
from runoff_replay.policies.rules import PARAMETERS, RULES
from runoff_replay.stats.intervals import Interval, in_percent, share_interval
from runoff_traces.base.documents import money_text
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, note, warning
from runoff_traces.format import policy_text

_MONEY: Final = pl.Decimal(38, 24)


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """Counts are whole on prefix pools and expectations over all pools. None is unknown."""

    split: str
    n: int
    policy: str  # The rule's name. Its settings follow.
    score: str | None = None
    parameters: dict[str, Any] = {}  # Each is an attribute too, as in `row.confidence`.
    deadline_ms: float | None = None
    spare: int = 0
    max_in_flight: int | None = None
    choices: int = 1
    arms: tuple[str, ...] = ()
    then: dict[str, Any] | None = None  # As a policy file has it.
    text: str = ""  # The whole policy, as the commands take it.
    by: str | None = None  # The value that its tasks share, in a replay by a column.

    tasks: int
    answered: float
    correct: float
    answer_rate_pct: float | None
    correct_per_task_pct: float | None
    interval_pct: Interval | None
    accuracy_when_answered_pct: float | None
    available_correct_tasks: float
    missed_available_correct_tasks: float
    # These use every recorded candidate, whatever the pools. A live run has none.
    pass_at_n_pct: float | None = None
    pass_at_n_interval_pct: Interval | None = None
    pass_all_n_pct: float | None = None

    mean_candidates: float | None
    stage_shares_pct: list[float] | None = None  # In a cascade: the tasks that reach each stage.
    mean_output_tokens: float | None = None
    mean_known_output_tokens: float | None = None  # Its lower bound, even where it is unknown.
    mean_tokens: float | None = None  # The cost where there are no prices: what is known of it.
    unknown_cost_calls: float
    policy_cost_usd: Decimal | None = None  # Over all of the row's tasks, if it is complete.
    known_cost_usd: Decimal | None = None
    upper_cost_usd: Decimal | None = None  # With each unknown call at its ceiling.
    cost_per_task_usd: Decimal | None = None
    cost_per_correct_usd: Decimal | None = None
    cancellation_savings_usd: None = None

    latency: Latency
    untimed_tasks: int  # Left out, because the row needs times and theirs are unknown.
    lag_sensitive_tasks: int
    deadline_extrapolated: bool  # Its picks rest on times taken at another fan-out.
    picks_by_length: bool = False  # Its picks rest on token counts that stand in for times.

    def __getattr__(self, name: str) -> Any:
        if name in PARAMETERS or name in self.parameters:
            return self.parameters.get(name)
        raise AttributeError(name)

    @property
    def built_in(self) -> Rule | None:
        """Its rule, unless that is the user's own."""
        return RULES[self.policy].given(self.parameters) if self.policy in RULES else None

    @property
    def is_single(self) -> bool:
        """Whether its rule draws one candidate, whatever n is."""
        return self.built_in is not None and self.built_in.most == 1

    def document(self) -> dict[str, Any]:
        """Flat, with a key for each parameter, and each field of `latency` after `latency_`."""
        flat: dict[str, Any] = {}
        for name, value in msgspec.structs.asdict(self).items():
            if name == "parameters":
                for parameter in dict.fromkeys([*PARAMETERS, *value]):
                    flat.setdefault(parameter, value.get(parameter))  # It hides no key of the row.
            elif name == "latency":
                figures = msgspec.structs.asdict(value)
                flat.update({f"latency_{key}": figure for key, figure in figures.items()})
            elif name == "arms":
                flat[name] = list(value)
            elif isinstance(value, Decimal):
                flat[name] = money_text(value)
            else:
                flat[name] = value
        return flat

    @staticmethod
    def of_document(flat: Mapping[str, Any]) -> "Row":
        """The reverse of `document`, from any release. Raises msgspec.ValidationError."""
        latency = {key.removeprefix("latency_"): flat[key] for key in flat if "latency_" in key}
        parameters = {name: flat[name] for name in PARAMETERS if flat.get(name) is not None}
        return msgspec.convert({**flat, "latency": latency, "parameters": parameters}, Row)


def row_of(
    task_set: TaskSet,
    split: str,
    policy: Policy,
    performance: Performance,
    kind: PoolKind,
    by: str | None = None,
) -> Row:
    kept = slice(None) if performance.counted.all() else performance.counted
    tasks = int(performance.counted.sum())

    def total(values: Floats) -> float:
        if kind == "prefix":
            return int(values[kept].sum())
        return round(float(values[kept].sum()), 9)

    answered, correct = total(performance.answered), total(performance.correct)
    available = total(performance.available)
    clusters = None if task_set.clusters is None else task_set.clusters[kept]
    follows_clock = follows_the_clock(policy)
    passes: dict[str, Any] = {}
    if task_set.has_labels and not task_set.ran_live and task_set.supports(policy):
        some, every = pass_rates(task_set, policy.pool_sizes)
        passes = {
            "pass_at_n_pct": _percent(round(float(some[kept].sum()), 7), tasks),
            "pass_at_n_interval_pct": in_percent(share_interval(some[kept], clusters)),
            "pass_all_n_pct": _percent(round(float(every[kept].sum()), 7), tasks),
        }
    return Row(
        split=split,
        n=policy.n,
        policy=policy.name,
        score=policy.score,
        parameters=dict(policy.parameters),
        deadline_ms=policy.deadline_ms,
        spare=policy.spare,
        max_in_flight=policy.max_in_flight,
        choices=policy.choices,
        arms=policy.arms or task_set.arms[:1],
        then=policy.then.fields() if policy.then else None,
        text=str(policy),
        by=by,
        tasks=tasks,
        answered=answered,
        correct=correct,
        answer_rate_pct=_percent(answered, tasks),
        correct_per_task_pct=_percent(correct, tasks),
        interval_pct=in_percent(share_interval(performance.correct[kept], clusters)),
        accuracy_when_answered_pct=_percent(correct, answered),
        available_correct_tasks=available,
        missed_available_correct_tasks=max(0, round(available - correct, 9)),
        **passes,
        mean_candidates=round(total(performance.drawn) / tasks, 4) if tasks else None,
        stage_shares_pct=_stage_shares(performance.handed_over[kept]),
        **_costs(task_set, performance.spent, tasks, Fraction(str(correct))),
        latency=latency_of(task_set, policy, performance),
        untimed_tasks=len(task_set) - tasks,
        lag_sensitive_tasks=int(performance.lag_sensitive.sum()),
        deadline_extrapolated=(
            follows_clock and task_set.has_times and not at_own_fan_out(task_set, policy)
        ),
        picks_by_length=follows_clock and not task_set.has_times,
    )


def frame_of(rows: Sequence[Row]) -> pl.DataFrame:
    """The rows as they are in JSON, but with money as decimals and nothing nested, as CSV needs."""
    frame = pl.DataFrame([_unnested(row) for row in rows], infer_schema_length=None, strict=False)
    return frame.with_columns(pl.col("^.*_usd$").cast(_MONEY))


def _unnested(row: Row) -> dict[str, Any]:
    """An interval becomes two columns, as in `interval_low_pct` and `interval_high_pct`."""
    columns = {}
    for name, value in row.document().items():
        if "interval_" in name and name not in row.parameters:
            low, high = value or (None, None)
            columns[name.replace("interval_", "interval_low_")] = low
            columns[name.replace("interval_", "interval_high_")] = high
        else:
            columns[name] = value
    columns["arms"] = "+".join(row.arms) or None
    columns["stage_shares_pct"] = " ".join(map(str, row.stage_shares_pct or ())) or None
    columns["then"] = policy_text.to_text(row.then) if row.then else None
    return columns


def row_findings(rows: Sequence[Row]) -> list[Finding]:
    found = []
    if any(row.unknown_cost_calls for row in rows):
        said = "Some calls are of unknown cost. A policy that launches one has a cost range."
        found.append(warning("unknown_cost", said))
    if untimed := max(row.untimed_tasks for row in rows):
        said = f"Rows that need times leave out {counted(untimed, 'task')} without them."
        found.append(warning("untimed_tasks", said, untimed))
    if any(row.deadline_extrapolated for row in rows if row.tasks):
        said = (
            "Some picks depend on times that were taken with more or fewer calls in flight than "
            "the policy has. A server answers more slowly when it has more requests at once, so "
            "live results may differ."
        )
        found.append(warning("extrapolated_times", said))
    if any(row.picks_by_length for row in rows):
        said = (
            "Some picks depend on which candidates end first. The source has no times, so those "
            "with fewer output tokens are assumed to."
        )
        found.append(note("lengths_for_times", said))
    if sensitive := max(row.lag_sensitive_tasks for row in rows):
        found.append(lag_finding(sensitive))
    return found


def _costs(
    task_set: TaskSet, spent: dict[str, Fraction], tasks: int, correct: Fraction
) -> dict[str, Any]:
    """The row's figures of cost. Each is left out unless all that it rests on is known."""
    spending, known = task_set.candidates.spending, spent["known"]
    costs: dict[str, Any] = {"unknown_cost_calls": round(float(spent["unknown"]), 6)}
    if not tasks:
        return costs
    costs["known_cost_usd"] = spending.usd(known)
    costs["mean_known_output_tokens"] = float(spent["output_tokens"] / tasks)
    if not spent["unknown_output"]:
        costs["mean_output_tokens"] = costs["mean_known_output_tokens"]
    if spending.unit == "tokens":
        costs["mean_tokens"] = float(known / tasks)
    if task_set.candidates.recording.origin.gaps:
        return costs
    if not spent["unbounded"]:
        costs["upper_cost_usd"] = spending.usd(known + spent["slack"])
    if not spent["unknown"]:
        costs["policy_cost_usd"] = costs["known_cost_usd"]
        costs["cost_per_task_usd"] = spending.usd(known / tasks)
        if correct:
            costs["cost_per_correct_usd"] = spending.usd(known / correct)
    return costs


def _stage_shares(handed_over: Floats) -> list[float] | None:
    if not handed_over.size:
        return None
    return [100.0, *(round(100 * float(share), 2) for share in handed_over.mean(axis=0))]


def _percent(part: float, whole: float) -> float | None:
    return round(part / whole * 100, 2) if whole else None
