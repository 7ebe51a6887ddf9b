"""Take a chat request in its turn, run the policy on it, and record how it ended."""

import os
import random
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Final

from opentelemetry.trace import SpanContext, SpanKind

from runoff_harness.calling.budget import OverBudget
from runoff_harness.calling.steps import Steps
from runoff_harness.calling.throttle import Throttle
from runoff_harness.live.task import opening_limits
from runoff_harness.recording.open_recordings import Leasing
from runoff_harness.serving.answering import Answer, ServedTask, turn
from runoff_harness.serving.api_errors import ApiError
from runoff_harness.serving.chat import ChatTask, shortest_task
from runoff_harness.serving.events import Called, Load, Reporting
from runoff_harness.serving.outcomes import Served, headers_of, reply_to
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.model_calls import ModelCall
from runoff_replay.policies.policy import Policy
from runoff_traces.format.vocabulary import Outcome, Role

CHAT_PATH: Final = "/v1/chat/completions"
_HTTP: Final = {
    "http.request.method": "POST",
    "http.route": CHAT_PATH,
    "url.path": CHAT_PATH,
    "url.scheme": "http",
}

Respond = Callable[[Served], Awaitable[None]]


class _HttpTask(ServedTask):
    """A request's span, which ends as its response did."""

    kind = SpanKind.SERVER
    monitor: Reporting
    served: Served | None = None

    def add_calls(self, calls: Iterable[ModelCall]) -> None:
        calls = list(calls)
        super().add_calls(calls)
        # The other choices of a reply are no further calls.
        if sent := [call for call in calls if not (call.reply and call.reply.shared)]:
            self.monitor.note(*map(Called.of, sent))

    def end(self, outcome: Outcome, end_ns: int | None = None) -> None:
        self.attributes |= _HTTP
        served, status = self.served, None
        if served:
            status = served.status
            if served.has_failed:
                outcome = Outcome.FAILED
        elif outcome is Outcome.FAILED:
            status = 500
        if status:
            self.attributes["http.response.status_code"] = status
        if outcome is Outcome.FAILED:
            self.attributes["error.type"], self.error = str(status), f"the client got HTTP {status}"
        if self.is_pool and served and self.followed.launched < self.job.n:
            outcome = Outcome.CANCELLED  # An outage or the budget cut its pool short, as in a run.
        super().end(outcome, end_ns)


@dataclass(kw_only=True)
class Gateway:
    """Runs one policy for every request of a process."""

    policy: Policy
    draws_pools: bool  # The policy is a plain vote, whose requests are recorded as a run's are.
    steps: Steps
    throttle: Throttle
    recording: Leasing
    monitor: Reporting
    models: list[str]
    most_waiting: int
    fallback: bool = False  # An abstention is answered with the first reply.
    baseline: Policy | None = None
    explore: float = 0  # The share of requests on which the baseline's pool is drawn.
    taken: int = 0  # The requests that are active or waiting.
    _active: int = 0
    _shortest: list[Limits] | None = None  # The first calls of the shortest request answered.
    _chance: random.Random = field(default_factory=random.Random)

    async def complete(self, task: ChatTask, remote: SpanContext | None, respond: Respond) -> None:
        """Wait for a turn, and respond once. Raises ApiError if the request is not taken."""
        self._check_room()
        self._check_bound(task)
        self.taken += 1
        try:
            async with turn(self.steps, self.policy, task) as job:
                with self.recording.lease() as recorder:
                    request = _HttpTask(recorder, job, remote)
                    request.is_pool, request.monitor = self.draws_pools, self.monitor
                    await self._answer(request, task, respond)
        finally:
            self.taken -= 1

    def load(self) -> Load:
        left_usd, can_pay = None, True
        if budget := self.throttle.budget:
            left_usd = max(budget.limit_usd - budget.spent_usd, Decimal(0))
            try:
                budget.require(self._shortest or self._opening(shortest_task()))
            except OverBudget:
                can_pay = False
        return Load(os.getpid(), self.taken - self._active, self._active, left_usd, can_pay)

    async def _answer(self, request: _HttpTask, task: ChatTask, respond: Respond) -> None:
        async def on_answer(answer: Answer) -> None:
            reply = reply_to(request, task, self.policy, answer, fallback=self.fallback)
            is_down = isinstance(reply, ApiError) and self._is_upstream_down()
            request.served = Served(reply, answer, headers_of(request, answer), is_down)
            if self.throttle.budget and not request.served.has_failed:
                opening = self._opening(task)
                self._shortest = min(opening, self._shortest or opening, key=_input_tokens)
            await respond(request.served)

        self._active += 1
        try:
            await request.answer(self.policy, self.steps, on_answer, self._explored_by())
        finally:
            self._active -= 1

    def _is_upstream_down(self) -> bool:
        """While only a later stage of a cascade is down, the first still answers some requests."""
        health, arms = self.steps.caller.health, self.policy.arms or [None]
        if all(health[Role.GENERATION, arm].failure for arm in arms):
            return True
        return self.policy.needs_score and all(
            health[Role.VERIFICATION, arm].failure for arm in arms
        )

    def _opening(self, task: ChatTask) -> list[Limits]:
        return opening_limits(self.policy, self.steps, task)

    def _check_room(self) -> None:
        """Raises ApiError if the queue is full."""
        in_flight = max(self.throttle.concurrency // self.policy.fan_out, 1)
        if self.taken >= in_flight + self.most_waiting:
            said = "This server's queue is full. Try again shortly."
            raise ApiError(429, said, "queue_full", headers={"retry-after": "1"})

    def _check_bound(self, task: ChatTask) -> None:
        if budget := self.throttle.budget:
            for arm in self.policy.all_arms or [None]:
                limits = self.steps.evaluation.limits_for(task, arm)
                if limits and budget.bounds.objection(limits):
                    said = (
                        "This server has a budget, and cannot bound the cost of this request. "
                        "Leave out any images, audio, built-in tools and service tier."
                    )
                    raise ApiError(400, said, "unbounded_cost")

    def _explored_by(self) -> Policy | None:
        """Exploring takes slots, so it gives way to requests that are waiting for them."""
        if self._chance.random() < self.explore and not self.throttle.waiting:
            return self.baseline
        return None


def _input_tokens(requests: list[Limits]) -> int:
    return sum(limits.max_input_tokens or 0 for limits in requests)
