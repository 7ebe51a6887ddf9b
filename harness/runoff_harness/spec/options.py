"""How a run makes its calls, checked before the first of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from numbers import Integral, Real
from typing import Any, Final

from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import TracerProvider

from runoff_accounting.prices import Prices
from runoff_exporters.destination import Destination
from runoff_harness.redaction import Privacy
from runoff_traces.base.errors import InputError
from runoff_traces.format.scale import Scale

DEFAULT_CONCURRENCY: Final = 16
DEFAULT_MAX_PAUSE_S: Final = 15 * 60
MAX_N: Final = 100_000
_MAX_COST_USD: Final = Decimal(10**12)


@dataclass(frozen=True, slots=True)
class Listeners:
    """The program's own OpenTelemetry objects that are to get Runoff's spans."""

    span_processors: Sequence[SpanProcessor] = ()
    tracer_provider: TracerProvider | None = None

    def __post_init__(self) -> None:
        processors, provider = self.span_processors, self.tracer_provider
        if not isinstance(processors, Sequence) or not all(
            hasattr(p, "on_end") for p in processors
        ):
            raise InputError(
                "`span_processors` must be a list of span processors. "
                "Put an exporter in one, as in [SimpleSpanProcessor(exporter)]."
            )
        if not (provider is None or hasattr(provider, "get_tracer")):
            raise InputError(
                "`tracer_provider` must be a TracerProvider, such as trace.get_tracer_provider()."
            )


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """Raises InputError for a value that is out of range."""

    concurrency: int | None = None  # Calls in flight. By default, HTTP calls find their own level.
    timeout: float | None = None  # Seconds, for one attempt.
    retries: int = 2
    rate_limit: float | None = None  # Calls a minute.
    max_cost: Decimal | str | float | None = None  # US dollars, earlier segments included.
    allow_overshoot: bool = False  # Accept `max_cost` although some calls have no bound.
    max_pause: float = DEFAULT_MAX_PAUSE_S  # Seconds that a run waits for an outage to end.
    prices: Prices | str | os.PathLike[str] | None = None
    destination: Destination | None = None
    listeners: Listeners = Listeners()
    resume: bool = False
    meta: Mapping[str, object] = field(default_factory=dict)
    quality_scale: Scale | None = None
    outputs: bool = True
    record_content: bool = False
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.concurrency is not None:
            whole("`concurrency`", self.concurrency, 1, 1_000_000)
        whole("`retries`", self.retries, 0, 100)
        if self.timeout is not None:
            _in_range("`timeout`", self.timeout, 1e-6, 1e7, "seconds")
        if self.rate_limit is not None:
            _in_range("`rate_limit`", self.rate_limit, 1e-3, 1e9, "calls a minute")
        _in_range("`max_pause`", self.max_pause, 0, 1e7, "seconds")
        _ = self.max_cost_usd
        if self.resume and not self.outputs:
            raise InputError(
                "`resume=True` needs the outputs, so it cannot go with `outputs=False`."
            )

    @property
    def max_cost_usd(self) -> Decimal | None:
        if self.max_cost is None:
            return None
        try:
            if 0 < (amount := Decimal(str(self.max_cost).strip().lstrip("$"))) <= _MAX_COST_USD:
                return amount
        except InvalidOperation:
            pass
        raise InputError(f"`max_cost` must be dollars above zero, like 2.50, not {self.max_cost}.")

    def privacy(self, secrets: Sequence[str] = ()) -> Privacy:
        return Privacy(record_content=self.record_content, secrets=secrets)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def _in_range(name: str, value: Any, least: float, most: float, unit: str) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= value <= most:  # type: ignore[operator]
        raise InputError(f"{name} must be from {least:g} to {most:,.0f} {unit}, not {value!r}.")
