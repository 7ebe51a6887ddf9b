"""Run a policy for real, by the same rule that replay calls."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from runoff_harness.calling.budget import OverBudget
from runoff_harness.calling.candidates import Candidate, Job
from runoff_harness.calling.choices import Choices
from runoff_harness.calling.steps import Steps
from runoff_harness.live.loop import Draw, Drawn, Launch, drive
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.spec.evaluation import Task
from runoff_harness.usage.bounds import Limits
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.step import requests
from runoff_traces.base.errors import InputError, listed
from runoff_traces.format import vocabulary as v


class Followed(NamedTuple):
    """What a policy made of one task."""

    pick: Candidate | None
    score: float | None  # The pick's.
    launched: int  # The candidates that really began.
    votes: dict[str, int]  # By answer, in the stage that answered, with the commonest first.
    stage: int  # The stage of the cascade that answered, from 0.
    expired: bool  # The deadline passed before the rule was done.


def opening_limits(policy: Policy, steps: Steps, task: Task) -> list[Limits]:
    """What each of the candidates with which a policy begins has to reserve."""
    opening = []
    for first, *later in requests(policy, range(policy.opening)):
        limits = steps.generation_limits(task, policy.arm_at(first))
        opening += [limits, *[steps.as_later_choice(limits)] * len(later)]
    return opening


async def follow(policy: Policy, steps: Steps, span: TaskSpan, job: Job) -> Followed:
    """Draw as the policy says, cancel what it no longer needs, and put its pick on the span."""
    span.attributes[v.POLICY] = policy.to_json()
    if job.refusal:
        return Followed(None, None, 0, {}, 0, expired=False)
    numbers: Counter[str | None] = Counter()

    def candidate_at(index: int, arm: str | None) -> Candidate:
        if index not in job.candidates:
            job.candidates[index] = steps.new_candidate(index, arm, numbers[arm])
        numbers[arm] += 1
        return job.candidates[index]

    elapsed_ms = (span.recorder.now_ns() - span.start_ns) / 1e6
    launch = _drawing(candidate_at, steps, span, job)
    driven = await drive(policy, launch, elapsed_ms=elapsed_ms)
    launched = len([one for one in job.candidates.values() if one.generation.attempts])
    votes = {job.candidates[index].answer or "": count for index, count in driven.votes.items()}
    if driven.pick is None or job.refusal:  # A pick from fewer is not this policy's.
        return Followed(None, None, launched, votes, driven.stage, driven.expired)
    pick = job.candidates[driven.pick]
    span.attributes[v.PICK] = pick.id
    score = pick.scores.get(_score_name(policy.stages[driven.stage], pick))
    return Followed(pick, score, launched, votes, driven.stage, driven.expired)


async def fill(baseline: Policy, steps: Steps, span: TaskSpan, job: Job) -> Candidate | None:
    """The pick of a second policy on a task that `follow` has answered.

    Candidates that have ended are used again, and the rest are drawn after the task's others.
    """
    ended = [one for one in job.candidates.values() if one.generation.succeeded is not None]
    numbers = Counter(candidate.arm for candidate in job.candidates.values())
    used: dict[int, Candidate] = {}

    def candidate_at(index: int, arm: str | None) -> Candidate:
        candidate = next((one for one in ended if one.arm == arm), None)
        if candidate is None:
            candidate = steps.new_candidate(len(job.candidates), arm, numbers[arm])
            job.candidates[candidate.index] = candidate
            numbers[arm] += 1
        else:
            ended.remove(candidate)
        used[index] = candidate
        return candidate

    launch = _drawing(candidate_at, steps, span, job)
    driven = await drive(baseline.without_deadline(), launch)
    return None if driven.pick is None or job.refusal else used[driven.pick]


def _drawing(
    candidate_at: Callable[[int, str | None], Candidate], steps: Steps, span: TaskSpan, job: Job
) -> Launch:
    async def draw(stage: Policy, candidate: Candidate, choices: Choices | None) -> Drawn:
        try:
            await steps.generate(span, job, candidate, choices=choices)
            if stage.needs_score and (stage.score or v.DEFAULT_SCORE) not in candidate.scores:
                await steps.verify(span, job, candidate)
        except OverBudget as refusal:
            job.refusal = refusal
            return Drawn(generated=False, end_ms=math.nan, refused=True)
        return _drawn(stage, candidate, span)

    def launch(indexes: list[int], stage: Policy, arm: str | None) -> list[Draw]:
        candidates = [candidate_at(index, arm) for index in indexes]
        due = [one.place for one in candidates if one.generation.succeeded is None]
        choices = Choices(due, span.recorder.log) if len(due) > 1 else None
        return [partial(draw, stage, candidate, choices) for candidate in candidates]

    return launch


def _drawn(stage: Policy, candidate: Candidate, span: TaskSpan) -> Drawn:
    """A candidate from before a resume has no time in this task, and counts as ready at once."""
    last, score = candidate.generation, None
    if stage.needs_score:
        if candidate.verification.attempts:
            last = candidate.verification
        if last.succeeded and candidate.is_verifiable:
            name = _score_name(stage, candidate)
            if last.end_ns and name not in candidate.scores:
                _refuse_missing_score(stage, candidate)
            score = candidate.scores.get(name)
    return Drawn(
        generated=bool(candidate.generation.succeeded),
        end_ms=max(last.end_ns - span.start_ns, 0) / 1e6,
        key=candidate.key,
        score=score,
        output_tokens=candidate.output_tokens,
    )


def _score_name(policy: Policy, candidate: Candidate) -> str:
    is_only = policy.score is None and len(candidate.scores) == 1
    return next(iter(candidate.scores)) if is_only else policy.score or v.DEFAULT_SCORE


def _refuse_missing_score(policy: Policy, candidate: Candidate) -> None:
    """Or the policy would abstain on every task, and be paid for all the same."""
    name = policy.score or v.DEFAULT_SCORE
    raise InputError(
        f"The policy {policy.name} needs the score {name!r}, and the eval gives "
        f"{listed(map(repr, candidate.scores)) or 'none'}. "
        f"SCORE_NAME = {name!r} in the eval file names what verify returns."
    )
