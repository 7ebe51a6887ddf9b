"""Answer one request by a policy, within the limits that all requests share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, Final

import msgspec
from opentelemetry.trace import SpanContext, SpanKind

from runoff_accounting.prices import Prices, read_prices
from runoff_harness.calling.budget import Budget, OverBudget
from runoff_harness.calling.candidates import Job
from runoff_harness.calling.cost_bounds import CostBounds
from runoff_harness.calling.steps import Steps
from runoff_harness.live.task import Followed, fill, follow, opening_limits
from runoff_harness.recording.failures import Failure, first_leaf
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.spec.options import Options
from runoff_harness.usage.pricing import Pricing
from runoff_replay.policies.policy import Policy
from runoff_traces.base.documents import money_text
from runoff_traces.base.errors import InputError
from runoff_traces.base.log import Log
from runoff_traces.format import vocabulary as v
from runoff_traces.format.vocabulary import Outcome

_pricings: Final[dict[bytes, Pricing]] = {}
_read_once: Final = cache(read_prices)


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """What a policy made of one request.

    Attributes:
        output: What `generate` returned for the pick. None if the policy abstained.
        answer: The pick's short answer.
        score: The pick's score, if it has one.
        candidate: The pick's place in launch order, from 0.
        arm: The pick's arm, if the evaluation has named arms.
        launched: How many candidates were drawn.
        latency_ms: How long the policy took, not counting any wait for its turn.
        errors: Why candidates failed.
        task_id: The request's id in the recording.
        trace_id: The id of its trace.
        cost_usd: What its calls cost. None if any has no price or reported no usage.
        votes: How many candidates gave each answer.
    """

    output: Any = None
    answer: str | None = None
    score: float | None = None
    candidate: int | None = None
    arm: str | None = None
    launched: int
    latency_ms: float
    errors: tuple[str, ...]
    task_id: str = ""
    trace_id: str = ""
    cost_usd: Decimal | None = None
    votes: Mapping[str, int] = field(default_factory=dict)

    @property
    def abstained(self) -> bool:
        return self.candidate is None


def pricing_for(options: Options, evaluation: Evaluation) -> Pricing:
    """The prices of requests that are not recorded: those that were given, or else list prices."""
    prices = options.prices
    if not isinstance(prices, Prices | None):
        prices = _read_once(Path(prices).absolute())
    key = msgspec.json.encode([prices, evaluation.base_urls])
    if key not in _pricings:
        _pricings[key] = Pricing(None, prices, evaluation.base_urls)
    return _pricings[key]


def shared_budget(
    options: Options, pricing: Pricing, shares: int = 1, log: Log | None = None
) -> Budget | None:
    """One of so many equal shares of `max_cost`. A request that it refuses spoils no other."""
    if options.max_cost_usd is None:
        return None
    limit_usd = options.max_cost_usd / shares
    return Budget(
        limit_usd, CostBounds(pricing, log or Log(), options.allow_overshoot), is_service=True
    )


@asynccontextmanager
async def turn(steps: Steps, policy: Policy, task: Task) -> AsyncIterator[Job]:
    """Wait until a request's first calls can all start, so that the wait is not its latency.

    If the budget cannot pay for them all, the job comes at once with its refusal, and makes none.
    """
    throttle, job = steps.caller.throttle, Job(task, policy.most_drawn, policy.fan_out)
    async with AsyncExitStack() as stack:
        try:
            if budget := throttle.budget:
                opening = opening_limits(policy, steps, task)
                budget.require(opening)
            await stack.enter_async_context(throttle.admit(policy.fan_out))
            if budget:
                stack.callback(budget.release, job.allowance)
                await budget.hold(job.allowance, opening)
            if throttle.rate:
                await throttle.rate.admit(policy.opening)
        except OverBudget as refusal:
            job.refusal = refusal
        yield job


class ServedTask(TaskSpan):
    """One request's task. Its clock starts when this is made.

    Args:
        recorder: Where it is recorded.
        job: What is asked, as `turn` gives it.
        remote: The span, in another process, that it continues.
    """

    followed: Followed
    kind = SpanKind.INTERNAL
    is_pool = False  # Its policy is recorded only as metadata, so that others can be replayed.

    def __init__(self, recorder: Recorder, job: Job, remote: SpanContext | None) -> None:
        super().__init__(recorder, job.task, remote=remote, kind=self.kind)
        self.job = job

    @property
    def failures(self) -> list[Failure]:
        """The last failure of each candidate that has one."""
        candidates = self.job.candidates.values()
        failures = [c.generation.failure or c.verification.failure for c in candidates]
        return [failure for failure in failures if failure]

    async def answer(
        self,
        policy: Policy,
        steps: Steps,
        respond: Callable[[Answer], Awaitable[None]] | None = None,
        baseline: Policy | None = None,
    ) -> Answer:
        """Follow `policy` and `respond`. Then draw the rest of the `baseline`'s pool, if any.

        The task's span ends at the answer, so that its duration is what the client waited.
        """
        self.attributes[v.FAN_OUT] = policy.fan_out
        outcome, end_ns = Outcome.CANCELLED, None
        try:
            self.followed = await follow(policy, steps, self, self.job)
            outcome, end_ns = Outcome.SUCCESS, self.recorder.now_ns()
            answer = self._answer(end_ns)
            if respond:
                await respond(answer)
            if baseline and not self.job.refusal:
                await self._explore(baseline, steps)
        except* InputError as group:
            outcome = Outcome.FAILED
            raise first_leaf(group) from None
        finally:
            if self.is_pool:
                self.attributes.pop(v.POLICY, None)
                self.attributes[v.METADATA] = msgspec.json.encode({"policy": str(policy)}).decode()
            self.end(outcome, end_ns)
        return answer

    async def _explore(self, baseline: Policy, steps: Steps) -> None:
        self.attributes[v.SERVED] = len(self.job.candidates)
        if pick := await fill(baseline, steps, self, self.job):
            self.attributes[v.BASELINE_PICK] = pick.id

    def _answer(self, end_ns: int) -> Answer:
        followed, pick = self.followed, self.followed.pick
        picked: dict[str, Any] = {}
        if pick:
            picked = {"output": pick.output, "answer": pick.answer, "arm": pick.arm}
            picked |= {"score": followed.score, "candidate": pick.index}
        return Answer(
            **picked,
            launched=followed.launched,
            latency_ms=(end_ns - self.start_ns) / 1e6,
            errors=tuple(failure.explanation for failure in self.failures),
            task_id=self.task.id,
            trace_id=self.trace_id,
            cost_usd=self.cost_usd and Decimal(money_text(self.cost_usd) or 0),
            votes=followed.votes,
        )
