"""What reached an endpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runoff_traces.base.documents import Result
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding


@dataclass(frozen=True, slots=True, kw_only=True)
class Delivery(Result):
    """A span counts as delivered only once the endpoint has acknowledged it."""

    endpoint: str
    spans: int
    delivered: int
    problem: str | None = None  # Why the rest were not delivered.
    link: str | None = None  # To these traces in Jaeger.
    findings: Sequence[Finding] = ()

    @property
    def complete(self) -> bool:
        return self.delivered == self.spans

    def summary(self) -> str:
        if self.complete:
            return f"Delivered {counted(self.spans, 'span')} to {self.endpoint}."
        share = f"{self.delivered:,} of {counted(self.spans, 'span')}"
        return f"Delivered only {share} to {self.endpoint}: {self.problem}."

    def contents(self) -> dict[str, Any]:
        return {
            "endpoint": self.endpoint,
            "complete": self.complete,
            "spans": self.spans,
            "delivered": self.delivered,
            "problem": self.problem,
            "link": self.link,
            "notes": self.caveats,
        }


class DeliveryError(Exception):
    """Not every span was delivered. Sending again is safe: readers drop the duplicates."""

    def __init__(self, delivery: Delivery) -> None:
        super().__init__(delivery.summary())
        self.delivery = delivery
