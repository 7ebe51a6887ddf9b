"""How a run is going, and how it went. The full account of its cost is the ledger."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from runoff_exporters.delivery import Delivery
from runoff_harness.running.spending import Spent
from runoff_traces.base.documents import Result
from runoff_traces.base.findings import Finding


@dataclass(frozen=True, slots=True, kw_only=True)
class RunProgress:
    """A run at one moment. Calls and money are those of this process alone."""

    finished_tasks: int
    planned_tasks: int
    failed_attempts: int
    in_flight: int
    concurrency: int
    spent: Spent
    expected_usd: Decimal | None  # By the end, if the calls to come cost as much as those so far.
    oldest_call: str | None
    oldest_s: float
    paused_by: str | None  # The failure that the run is waiting out.


OnProgress = Callable[[RunProgress], None]


@dataclass(frozen=True, kw_only=True)
class RunSummary(Result):
    """Stands for its folder wherever a path is taken, as in `runoff.account(summary)`."""

    folder: Path
    run_id: str
    purpose: Literal["run", "resume", "rescore"]
    ended: Literal["finished", "interrupted", "stopped"]
    reason: str | None
    planned_tasks: int
    timing_samples: int = 0  # Of the planned tasks, those that repeat one at another fan-out.
    finished_tasks: int  # Those of earlier segments too.
    attempts: int  # From here on, of this process alone.
    failed_attempts: int
    cancelled_attempts: int
    labels: int
    wall_ms: float
    spent: Spent
    concurrency: int  # The most calls that were in flight together.
    all_failed: bool  # Every generation failed or gave no answer, or every verification failed.
    findings: Sequence[Finding]
    delivery: Delivery | None  # Of the OTLP copy.
    link: str | None  # To the run in Jaeger.

    def __fspath__(self) -> str:
        return str(self.folder)

    __str__ = __fspath__

    def contents(self) -> dict[str, Any]:
        delivery = self.delivery.document() if self.delivery else None
        return vars(self) | {
            "folder": str(self.folder),
            "spent": asdict(self.spent),
            "delivery": delivery,
            "caveats": self.caveats,
        }
