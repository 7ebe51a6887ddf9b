"""A row: one policy on one split, with its accuracy, cost and latency."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Final

import msgspec
import polars as pl

from runoff_replay.engine.latency import Latency
from runoff_replay.policies.rule import Rule
from runoff_replay.policies.rules import PARAMETERS, RULES
from runoff_replay.stats.intervals import Interval
from runoff_traces.base.documents import money_text
from runoff_traces.format import policy_text
from runoff_traces.format.scale import Scale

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
    answer_rate_pct: float | None
    # Without labels, these are None. A rating counts as its share of the scale.
    correct: float | None = None
    correct_per_task_pct: float | None = None
    interval_pct: Interval | None = None
    accuracy_when_answered_pct: float | None = None
    available_correct_tasks: float | None = None
    missed_available_correct_tasks: float | None = None
    unknown_tasks: float = 0  # The quality of its answer is unknown, and adds nothing to `correct`.
    quality_scale: Scale | None = None  # None where labels say right or wrong, which are 1 and 0.
    mean_quality: float | None = None
    quality_interval: Interval | None = None
    best_available_quality: float | None = None  # The expected best of its n candidates.
    agreement_pct: float | None = None  # Where labels are lacking: with the full vote.
    agreement_interval_pct: Interval | None = None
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

    @property
    def merit_pct(self) -> float | None:
        """What ranks it: its accuracy, its quality as a share of the scale, or its agreement."""
        return self.agreement_pct if self.correct is None else self.correct_per_task_pct

    @property
    def merit_interval_pct(self) -> Interval | None:
        return self.agreement_interval_pct if self.correct is None else self.interval_pct

    @property
    def merit_tasks(self) -> float:
        """Its merit, added up over its tasks."""
        return (
            (self.agreement_pct or 0) * self.tasks / 100 if self.correct is None else self.correct
        )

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
            elif isinstance(value, Scale):
                flat[name] = tuple(value)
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


def frame_of(rows: Sequence[Row]) -> pl.DataFrame:
    """The rows as they are in JSON, but with money as decimals and nothing nested, as CSV needs."""
    frame = pl.DataFrame([_unnested(row) for row in rows], infer_schema_length=None, strict=False)
    return frame.with_columns(pl.col("^.*_usd$").cast(_MONEY))


def _unnested(row: Row) -> dict[str, Any]:
    """An interval becomes two columns, as in `interval_low_pct` and `interval_high_pct`."""
    columns = {}
    for name, value in row.document().items():
        if "interval" in name and name not in row.parameters:
            low, high = value or (None, None)
            columns[name.replace("interval", "interval_low")] = low
            columns[name.replace("interval", "interval_high")] = high
        else:
            columns[name] = value
    columns["arms"] = "+".join(row.arms) or None
    columns["stage_shares_pct"] = " ".join(map(str, row.stage_shares_pct or ())) or None
    columns["quality_scale"] = row.quality_scale and str(row.quality_scale)
    columns["then"] = policy_text.to_text(row.then) if row.then else None
    return columns
