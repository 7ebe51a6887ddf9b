"""What a run would ask for, and the most that it could cost, worked out before any call."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from runoff_harness.calling.candidates import Job
from runoff_harness.calling.cost_bounds import UNSEEN_REQUESTS, CostBounds
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.documents import Result, money_text
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.findings import Finding, warning


@dataclass(frozen=True, kw_only=True)
class DryRun(Result):
    """The calls that a run would make, without retries.

    Attributes:
        tasks: The tasks and timing samples that have work left.
        generations: The calls of `generate`. A live policy may stop short of them.
        verifications: The calls of `verify`.
        worst_case_usd: The most that they could cost, or None if some have no bound or no price.
        is_live: Whether a policy decides how many of the calls are made.
        findings: Why the cost is unknown, if it is.
    """

    tasks: int
    generations: int
    verifications: int
    worst_case_usd: Decimal | None
    is_live: bool
    findings: Sequence[Finding]

    @property
    def calls(self) -> int:
        return self.generations + self.verifications

    def contents(self) -> dict[str, Any]:
        return vars(self) | {"calls": self.calls, "worst_case_usd": money_text(self.worst_case_usd)}


def estimate(
    evaluation: Evaluation, jobs: Iterable[Job], pricing: Pricing, live: Sequence[str | None]
) -> DryRun:
    """`live` has the arm of each candidate that a live policy may draw, and is empty without."""
    tasks, calls, total_usd = 0, Counter[str](), Decimal(0)
    unknown: Counter[str] = Counter()
    for job in jobs:
        tasks += 1
        for role, limits, count in _calls(evaluation, job, live):
            calls[role] += count
            if (usd := pricing.worst_case_usd(limits)) is None:
                unknown[_why_unknown(role, limits, pricing)] += count
            else:
                total_usd += usd * count
    findings = [
        warning("no_bound", f"The cost of {counted(count, 'call')} is unknown: {why}", count)
        for why, count in unknown.items()
    ]
    return DryRun(
        tasks=tasks,
        generations=calls["generate"],
        verifications=calls["verify"],
        worst_case_usd=None if unknown else total_usd,
        is_live=bool(live),
        findings=(*evaluation.findings, *findings),
    )


def require_bounds(evaluation: Evaluation, tasks: Iterable[Task], bounds: CostBounds) -> None:
    """Raises InputError if it is plain before any call that `max_cost` cannot be kept."""
    for model in evaluation.base_urls:
        if not bounds.pricing.has_price(model):
            raise InputError(f"{bounds.objection(Limits(model))}.")
    origin = evaluation.origin
    for task in tasks:
        declared = [("generate", evaluation.limits_for(task, arm)) for arm in _arms(evaluation)]
        declared.append(("verify", _verification_limits(evaluation, task, NO_LIMITS)))
        for name, limits in declared:
            if getattr(evaluation, name) is None:
                continue
            if limits and (reason := bounds.objection(limits)):
                raise InputError(f"{reason}.")
            is_unseen = limits is None and origin and not origin.shows_requests(name)
            if is_unseen and not bounds.allow_overshoot:
                raise InputError(f"{UNSEEN_REQUESTS}.")
        origin = None  # It is the same for every task.


def _arms(evaluation: Evaluation) -> Sequence[str | None]:
    return evaluation.arm_names or (None,)


def _calls(
    evaluation: Evaluation, job: Job, live: Sequence[str | None]
) -> Iterator[tuple[str, Limits, int]]:
    begun = job.candidates.values()
    to_generate = Counter(live[len(begun) :])
    to_generate.update(arm for _, arm, _ in job.missing())
    to_generate.update(c.arm for c in begun if c.generation.succeeded is None)
    to_verify = Counter(
        c.arm for c in begun if c.is_verifiable and c.verification.succeeded is None
    )
    for arm, count in (to_generate + to_verify).items():
        limits = evaluation.limits_for(job.task, arm) or NO_LIMITS
        if to_generate[arm]:
            yield "generate", limits, to_generate[arm]
        if evaluation.verify:
            yield (
                "verify",
                _verification_limits(evaluation, job.task, limits, True) or NO_LIMITS,
                count,
            )


def _verification_limits(
    evaluation: Evaluation, task: Task, generation: Limits, with_output: bool = False
) -> Limits | None:
    """Where a verifier's prompt grows with the output, that is taken to be as long as it can be."""
    if evaluation.verification_limits is None:
        return None
    limits = evaluation.verification_limits(task, "")
    if not with_output or limits == evaluation.verification_limits(task, "output"):
        return limits
    if generation.max_output_tokens is None or limits.max_input_tokens is None:
        return replace(limits, max_input_tokens=None)
    return replace(limits, max_input_tokens=limits.max_input_tokens + generation.max_output_tokens)


def _why_unknown(function: str, limits: Limits, pricing: Pricing) -> str:
    if limits == NO_LIMITS:
        return f"the eval does not state {function.upper()}_LIMITS."
    if not pricing.has_price(limits.model):
        return f"there is no price for {limits.model}. Give one with `prices`."
    if limits.max_output_tokens is None:
        option = "`max_tokens`" if function == "generate" else "max_tokens in `verifier_param`"
        return f"replies from {limits.model} have no limit on their length. Set {option}."
    return f"the length of the prompts to {limits.model} has no limit."
