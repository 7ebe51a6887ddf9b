"""What a worker tells the server's one monitor. They are small, since they may cross processes."""

from decimal import Decimal
from typing import Literal, NamedTuple, Protocol

from runoff_harness.usage.model_calls import ModelCall


class Responded(NamedTuple):
    """A chat request has ended."""

    status: int
    error_code: str | None
    duration_s: float  # From its arrival, so with any wait in the queue.
    draws: int | None = None  # None if the policy never ran.
    abstained: bool = False
    upstream_is_down: bool = False


class Called(NamedTuple):
    """One call to a model."""

    operation: str
    provider: str | None
    model: str | None
    error_type: str | None
    duration_s: float | None
    input_tokens: int | None
    output_tokens: int | None
    known_cost_usd: Decimal | None
    is_cost_exact: bool

    @classmethod
    def of(cls, call: ModelCall) -> "Called":
        usage, request = call.usage, call.request
        operation, provider, error_type, duration_s = "chat", None, None, None
        if request:
            operation, provider = request.operation, request.provider
            error_type = request.error_type
            if request.end_ns:
                duration_s = (request.end_ns - request.start_ns) / 1e9
        return cls(
            operation,
            provider,
            call.limits.model or usage.model,
            error_type,
            duration_s,
            None if call.rejected else usage.input_tokens,
            None if call.rejected else usage.output_tokens,
            call.cost_usd,
            call.exact or call.rejected,
        )


class Load(NamedTuple):
    """How one worker stands."""

    pid: int
    waiting: int
    active: int
    budget_left_usd: Decimal | None
    can_pay: bool  # What is left of its budget would pay for a short request.


Event = Responded | Called | Load
Question = Literal["metrics", "why not ready"]


class Reporting(Protocol):
    """The monitor, or a worker's way to it."""

    def note(self, *events: Event) -> None: ...

    async def ask(self, question: Question) -> str: ...
