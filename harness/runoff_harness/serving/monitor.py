"""The metrics and the readiness of a whole server, however many workers it has."""

import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, Final

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import Meter, Observation
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from prometheus_client import generate_latest

from runoff_harness.serving.events import Called, Event, Load, Question, Responded
from runoff_traces.format import vocabulary as v

# A load balancer sends nothing to a server that is not ready, so nothing would try the upstream.
_TRY_AGAIN_S: Final = 30
_FAILURES_IN_A_ROW: Final = 8  # A refused key or a silent upstream is no outage, but fails all.
_LAST_EXPORT_MS: Final = 3000
# The GenAI conventions' boundaries. Theirs for time end at 82 s, which a reasoning model passes.
_SECONDS: Final = [0.01 * 2**power for power in range(17)]
_TOKENS: Final = [4**power for power in range(14)]
_DRAWS: Final = [2**power for power in range(8)]


class Monitor:
    def __init__(self, meter: Meter, prometheus_text: Callable[[], bytes]) -> None:
        self._prometheus_text = prometheus_text
        self._loads: dict[int, Load] = {}
        self._cost_usd = Decimal(0)
        self._failures_in_a_row, self._failed_at = 0, -math.inf
        self._is_upstream_down = False

        def histogram(name: str, unit: str, about: str, boundaries: Sequence[float]) -> Any:
            return meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=boundaries
            )

        self._tokens = histogram(
            "gen_ai.client.token.usage", "{token}", "Tokens of each call to a model", _TOKENS
        )
        self._call_time = histogram(
            "gen_ai.client.operation.duration", "s", "Time of each call to a model", _SECONDS
        )
        self._answer_time = histogram(
            "gen_ai.server.request.duration", "s", "Time from a request to its answer", _SECONDS
        )
        self._draws = histogram(
            "runoff.draws", "{candidate}", "Candidates drawn for each request", _DRAWS
        )
        self._requests = meter.create_counter("runoff.requests", "{request}", "Chat requests")
        self._abstentions = meter.create_counter(
            "runoff.abstentions", "{request}", "Requests for which the policy picked nothing"
        )
        self._unknown_costs = meter.create_counter(
            "runoff.unknown_cost.calls", "{call}", "Calls whose cost is not wholly known"
        )
        self._abstentions.add(0)
        self._unknown_costs.add(0)
        meter.create_observable_counter(
            "runoff.cost.usd", [_observing(lambda: self._cost_usd)], "", "Dollars known to be spent"
        )
        gauges: dict[str, tuple[str, Callable[[], Decimal | int | None]]] = {
            "runoff.queue.depth": ("Requests waiting for a turn", lambda: self._sum("waiting")),
            "runoff.active_requests": ("Requests being answered", lambda: self._sum("active")),
            "runoff.budget.left.usd": ("Dollars left", lambda: self._sum("budget_left_usd")),
            "runoff.ready": ("1 while the server can answer", lambda: not self._why_not_ready()),
        }
        for name, (about, read) in gauges.items():
            meter.create_observable_gauge(name, [_observing(read)], "", about)

    def note(self, *events: Event) -> None:
        for event in events:
            match event:
                case Called():
                    self._note_call(event)
                case Responded():
                    self._note_response(event)
                case Load():
                    self._loads[event.pid] = event

    def forget(self, pid: int) -> None:
        """A worker has ended. What it counted stays."""
        self._loads.pop(pid, None)

    def answer(self, question: Question) -> str:
        if question == "metrics":
            return self._prometheus_text().decode()
        return self._why_not_ready()

    async def ask(self, question: Question) -> str:
        return self.answer(question)

    def _note_call(self, call: Called) -> None:
        about = _known(
            {v.OPERATION: call.operation, v.PROVIDER: call.provider, v.REQUEST_MODEL: call.model}
        )
        if call.duration_s is not None:
            self._call_time.record(call.duration_s, about | _known({"error.type": call.error_type}))
        for kind, tokens in (("input", call.input_tokens), ("output", call.output_tokens)):
            if tokens is not None:
                self._tokens.record(tokens, about | {"gen_ai.token.type": kind})
        self._cost_usd += call.known_cost_usd or 0
        if not call.is_cost_exact:
            self._unknown_costs.add(1)

    def _note_response(self, response: Responded) -> None:
        error: dict[str, str] = {}
        if response.status != 200:
            error["error.type"] = response.error_code or str(response.status)
        self._requests.add(1, {"http.response.status_code": response.status, **error})
        self._answer_time.record(response.duration_s, {v.OPERATION: "chat", **error})
        if response.draws is not None:
            self._draws.record(response.draws)
        if response.abstained:
            self._abstentions.add(1)
        if response.status == 200 or response.abstained:
            self._failures_in_a_row, self._is_upstream_down = 0, False
        elif response.status >= 500 or response.error_code == "upstream_rate_limit":
            self._failures_in_a_row += 1
            self._is_upstream_down |= response.upstream_is_down
            self._failed_at = time.monotonic()

    def _why_not_ready(self) -> str:
        loads = list(self._loads.values())
        if loads and not any(load.can_pay for load in loads):
            return "budget_spent"
        if time.monotonic() - self._failed_at < _TRY_AGAIN_S:
            if self._is_upstream_down:
                return "upstream_down"
            if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                return "requests_failing"
        return ""

    def _sum(self, field: str) -> Any:
        values = [getattr(load, field) for load in list(self._loads.values())]
        return None if None in values or not values else sum(values)


@contextmanager
def monitoring(readers: Sequence[MetricReader]) -> Iterator[Monitor]:
    """A monitor whose metrics also go to these readers."""
    scraped = PrometheusMetricReader()
    own = {"service.name": "runoff", "service.instance.id": str(uuid.uuid4())}
    resource = Resource(own).merge(OTELResourceDetector().detect())
    provider = MeterProvider(
        [scraped, *readers], resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
    )
    try:
        # The reader's own collector, since the process's registry may hold the program's metrics.
        collector: Any = scraped._collector
        yield Monitor(provider.get_meter("runoff"), lambda: generate_latest(collector))
    finally:
        provider.shutdown(_LAST_EXPORT_MS)


def _observing(read: Callable[[], Decimal | int | None]) -> Callable[[object], list[Observation]]:
    def observe(_: object) -> list[Observation]:
        value = read()
        return [] if value is None else [Observation(float(value))]

    return observe


def _known(attributes: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in attributes.items() if value}
