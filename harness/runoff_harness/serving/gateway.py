"""From a chat request to its reply, or to the error that explains why there is none."""

import math
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Final

from runoff_harness.calling.steps import Steps
from runoff_harness.calling.throttle import Throttle
from runoff_harness.recording.open_recordings import Leasing
from runoff_harness.serving.answering import Answer, ServedTask, turn
from runoff_harness.serving.api_errors import NO_RETRY, ApiError
from runoff_harness.serving.chat import ChatTask
from runoff_harness.serving.replies import usage_of
from runoff_replay.policies.policy import Policy
from runoff_traces.base.documents import money_text
from runoff_traces.base.errors import counted
from runoff_traces.format.vocabulary import CUT_OFF, Outcome

_CLIENTS_FAULT: Final = (400, 413, 422)

# Sends a reply or an error, with headers that describe how it was made.
Respond = Callable[[dict[str, Any] | ApiError, dict[str, str]], Awaitable[None]]


@dataclass(kw_only=True)
class Gateway:
    """Runs one policy for every request of a process."""

    policy: Policy
    draws_pools: bool  # The policy is a plain vote, whose requests are recorded as a run's are.
    steps: Steps
    throttle: Throttle
    recording: Leasing
    models: list[str]
    most_waiting: int
    fallback: bool = False  # An abstention is answered with the first reply.
    baseline: Policy | None = None
    explore: float = 0  # The share of requests on which the baseline's pool is drawn.
    _taken: int = 0  # The requests that are in flight or waiting.
    _chance: random.Random = field(default_factory=random.Random)

    def _check_room(self) -> None:
        """Raises ApiError if the queue is full."""
        in_flight = max(self.throttle.concurrency // self.policy.fan_out, 1)
        if self._taken >= in_flight + self.most_waiting:
            said = "This server's queue is full. Try again shortly."
            raise ApiError(429, said, "queue_full", headers={"retry-after": "1"})

    async def complete(
        self, task: ChatTask, remote: tuple[str, str] | None, respond: Respond
    ) -> None:
        """Wait for a turn, and respond once. Raises ApiError if the request is not taken."""
        self._check_room()
        self._check_bound(task)
        self._taken += 1
        try:
            async with turn(self.steps, self.policy, task) as job:
                with self.recording.lease() as recorder:
                    request = ServedTask(recorder, job, remote)
                    request.is_pool = self.draws_pools

                    async def on_answer(answer: Answer) -> None:
                        await respond(self._reply(request, task, answer), _headers(request, answer))

                    await request.answer(self.policy, self.steps, on_answer, self._explored_by())
        finally:
            self._taken -= 1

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

    def _reply(
        self, request: ServedTask, task: ChatTask, answer: Answer
    ) -> dict[str, Any] | ApiError:
        output = answer.output
        if answer.abstained and self.fallback and not request.job.refusal:
            outputs = (candidate.output for candidate in request.job.candidates.values())
            output = next((output for output in outputs if output is not None), None)
        if output is None:
            return _why_no_reply(request, task)
        reply: dict[str, Any] = output.whole
        return reply | {"usage": usage_of(request.usages)}


def _headers(request: ServedTask, answer: Answer) -> dict[str, str]:
    headers = {
        "x-runoff-trace-id": answer.trace_id,
        "x-runoff-task-id": answer.task_id,
        "x-runoff-draws": str(answer.launched),
    }
    if cost := money_text(answer.cost_usd):
        headers["x-runoff-cost-usd"] = cost
    if unknown := sum(not usage.known for usage in request.usages):
        headers["x-runoff-unknown-calls"] = str(unknown)
    if answer.abstained:
        headers["x-runoff-abstained"] = "true"
    return headers


def _why_no_reply(request: ServedTask, task: ChatTask) -> ApiError:
    candidates, failures = request.job.candidates.values(), request.failures
    if request.job.refusal:
        said = "This server's budget does not allow the calls for this request."
        return ApiError(429, said, "insufficient_quota", headers=NO_RETRY)
    if len(failures) == len(candidates) or (failures and request.followed.expired):
        return _upstream_error(request, task)
    if request.followed.expired:
        return ApiError(504, "No candidate was ready by the policy's deadline.", "deadline_passed")
    cut_off = sum(candidate.finish_reason in CUT_OFF for candidate in candidates)
    unanswered = sum(c.key is None for c in candidates if c.is_verifiable)
    causes = {
        "cut off": cut_off,
        "failed": len(failures),
        "without an answer that the extractor could find": unanswered,
    }
    found = ", ".join(f"{count} {cause}" for cause, count in causes.items() if count)
    said = f"The policy abstained on {counted(len(candidates), 'candidate')}: "
    said += f"{found or 'none was good enough'}."
    return ApiError(422, said, "abstained", headers=NO_RETRY)


def _upstream_error(request: ServedTask, task: ChatTask) -> ApiError:
    failure = request.failures[-1]
    refusal = next((r for r in reversed(task.refusals) if r.status_code == failure.status), None)
    said = f"Every call failed, the last with {refusal or failure.explanation}"
    if refusal and refusal.status_code in _CLIENTS_FAULT:
        code = refusal.body.get("code")  # Clients act on codes such as context_length_exceeded.
        return ApiError(refusal.status_code, said, code if isinstance(code, str) else None)
    headers = {} if failure.passing else dict(NO_RETRY)
    if failure.retry_after_s:
        headers["retry-after"] = str(math.ceil(failure.retry_after_s))
    if failure.status == 429:
        return ApiError(429, said, "upstream_rate_limit", headers=headers)
    if failure.outcome is Outcome.TIMEOUT:
        return ApiError(504, said, "upstream_timeout")
    return ApiError(502, said, "upstream_failed", headers=headers)
