"""What `compare` found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, TypeAlias

import msgspec

from runoff_replay.comparing.gate import LimitResult
from runoff_replay.comparing.prediction import Check
from runoff_replay.data.costs import Unit
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.intervals import Difference, Interval
from runoff_replay.trials.rows import Row
from runoff_traces.base.documents import Result, money_text
from runoff_traces.base.findings import Finding, distinct

Source: TypeAlias = Literal["measured", "replayed", "extrapolated"]


@dataclass(frozen=True, slots=True)
class Side:
    source: str
    policy: Policy | None  # None where the user's own program picked the answers.
    basis: Literal["measured", "replayed", "predicted"]  # Measured is what really ran.
    row: Row

    def document(self) -> dict[str, Any]:
        return {"source": self.source, "basis": self.basis, **self.row.document()}


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """B against A, in percent of A's mean."""

    source: Source
    pct: float | None  # None where some of it is unknown.
    interval_pct: Interval | None


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """B against A. A difference is None where a side lacks the figure, or no task is shared."""

    a: Side
    b: Side
    cost_unit: Unit
    too_few_tasks: bool
    accuracy: Difference | None = None
    cost: Change | None = None
    latency: Change | None = None
    draws: Change | None = None
    # A's cost less B's, for a task: the least and the most. An end that nothing bounds is None.
    saving_usd: tuple[Decimal | None, Decimal | None] | None = None
    prediction: list[Check] | None = None  # Where one side is a live run of the other's policy.
    held: bool | None = None  # Whether that prediction held. None if it cannot be told.
    gate: Sequence[LimitResult] = ()
    by: Mapping[str | None, "Comparison"] = field(default_factory=dict)  # By a column's value.
    findings: Sequence[Finding] = ()

    @property
    def passed(self) -> bool:
        """Whether B keeps every limit. True where none was given."""
        return all(limit.result == "pass" for limit in self.gate)

    def contents(self) -> dict[str, Any]:
        return {
            **self._figures(),
            "cost_unit": self.cost_unit,
            "prediction": self.prediction,
            "held": self.held,
            "gate": self.gate,
            "passed": self.passed if self.gate else None,
            "by": [{"by": value, **part._figures()} for value, part in self.by.items()],
            "caveats": self.caveats,
        }

    def _figures(self) -> dict[str, Any]:
        saving = self.saving_usd and [money_text(end) for end in self.saving_usd]
        measured = self.cost is not None and self.cost.source == "measured"
        return {
            "a": self.a.document(),
            "b": self.b.document(),
            "accuracy": self.accuracy,
            "cost": self.cost,
            "latency": self.latency,
            "draws": self.draws,
            "measured_saving_per_task_usd": saving if measured else None,
            "replayed_saving_per_task_usd": None if measured else saving,
        }


@dataclass(frozen=True)
class Comparisons(Result):
    """Several runs or policies, each against the first."""

    comparisons: Sequence[Comparison]
    findings: Sequence[Finding]

    @staticmethod
    def of(comparisons: Sequence[Comparison]) -> "Comparisons":
        found = distinct(finding for one in comparisons for finding in one.findings)
        return Comparisons(comparisons, found)

    @property
    def passed(self) -> bool:
        """Whether each of them keeps every limit. True where none was given."""
        return all(comparison.passed for comparison in self.comparisons)

    def contents(self) -> dict[str, Any]:
        return {
            "comparisons": [comparison.document() for comparison in self.comparisons],
            "passed": self.passed if self.comparisons[0].gate else None,
            "caveats": self.caveats,
        }
