"""A candidate's two steps: it is generated and then verified, unless that was done before."""

from dataclasses import replace
from functools import partial
from typing import Any

from runoff_exporters.line_file import as_text
from runoff_harness.answers.extractors import gives_whole_reply
from runoff_harness.answers.keys import vote_key_async
from runoff_harness.answers.labels import as_graded
from runoff_harness.calling.caller import Caller, Work
from runoff_harness.calling.candidates import Candidate, Job
from runoff_harness.calling.choices import Choices
from runoff_harness.recording.attempt import Attempt
from runoff_harness.recording.step import Step
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.spec.functions import awaitable
from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Role


class Steps:
    """The evaluation's functions, made ready to be called for any candidate."""

    def __init__(self, evaluation: Evaluation, caller: Caller) -> None:
        self.evaluation, self.caller = evaluation, caller
        hold = caller.throttle.hold_for_thread
        self._generate = evaluation.generate and awaitable(evaluation.generate, hold)
        self._verify = evaluation.verify and awaitable(evaluation.verify, hold)

    def new_candidate(
        self, index: int, arm: str | None = None, number: int | None = None
    ) -> Candidate:
        """`index` is its launch index in the task, and `number` its place within its arm."""
        if arm is not None:
            number = index if number is None else number
            return Candidate(index, f"{arm}/{number}", arm, number)
        names = self.evaluation.candidate_ids
        return Candidate(index, names[index] if index < len(names) else str(index))

    def has_work(self, candidate: Candidate) -> bool:
        if candidate.generation.succeeded is None:
            return True
        is_unverified = candidate.is_verifiable and candidate.verification.succeeded is None
        return is_unverified and self._verify is not None

    def generation_limits(self, task: Task, arm: str | None) -> Limits:
        return self.evaluation.limits_for(task, arm) or NO_LIMITS

    def as_later_choice(self, limits: Limits) -> Limits:
        """What a candidate adds to a request, where it is sure to be able to share one."""
        if self.evaluation.is_built_in and limits.max_input_tokens is not None:
            return replace(limits, max_input_tokens=0)
        return limits

    async def generate(
        self,
        span: TaskSpan,
        job: Job,
        candidate: Candidate,
        queued_ns: int = 0,
        choices: Choices | None = None,
    ) -> None:
        if not self._generate or (progress := candidate.generation).succeeded is not None:
            return
        reserves = limits = self.generation_limits(job.task, candidate.arm)
        if choices and candidate.place != choices.numbers[0]:
            reserves = self.as_later_choice(limits)
        step, generate = (
            _step(Role.GENERATION, candidate, limits),
            partial(self._generate, job.task),
        )
        work = Work(
            span, step, generate, self._keep_output, progress, job.allowance, reserves, choices
        )
        try:
            attempt = await self.caller.call(work, queued_ns)
        finally:
            if choices:
                choices.leave(candidate.place, succeeded=bool(progress.succeeded))
        if attempt:
            candidate.output, candidate.answer = attempt.call.kept, attempt.answer or None
            candidate.key, candidate.finish_reason = attempt.key, attempt.finish_reason
            candidate.output_tokens = _output_tokens(attempt)
            if choices and candidate.place in choices.output_tokens:
                candidate.output_tokens = choices.output_tokens[candidate.place]
            candidate.scores |= attempt.call.scores

    async def verify(
        self, span: TaskSpan, job: Job, candidate: Candidate, queued_ns: int = 0
    ) -> None:
        progress, evaluation = candidate.verification, self.evaluation
        if not (self._verify and candidate.is_verifiable and progress.succeeded is None):
            return
        limits = NO_LIMITS
        if evaluation.verification_limits:
            limits = evaluation.verification_limits(job.task, candidate.output)
        step = _step(Role.VERIFICATION, candidate, limits, evaluation.verifier)
        verify = partial(self._verify, job.task, candidate.output)
        keep = _keep_rescore if span.rescoring else _keep_score
        work = Work(span, step, verify, keep, progress, job.allowance, limits)
        if attempt := await self.caller.call(work, queued_ns):
            candidate.scores |= attempt.call.scores

    async def _keep_output(self, attempt: Attempt, output: Any) -> None:
        call, extract = attempt.call, self.evaluation.extract
        if self._verify and (name := self.evaluation.verifier or DEFAULT_SCORE) in call.scores:
            call.scores[f"{name}.generation"] = call.scores.pop(name)  # The name is the verifier's.
        if output is not None:
            call.kept = output
        if call.answered is None and call.kept is not None and not call.cut_off:
            if extract:
                call.answer(extract(call.kept), private=gives_whole_reply(extract))
            else:
                call.answer(as_text(call.kept), private=True)  # It is the output, so it is content.
        given = call.given_answer
        if call.answered and isinstance(given, str):
            # Spaces and line ends can matter to `grade`, as they do in code.
            call.answered = given if given is call.kept and not extract else as_graded(given)
        if call.answered and not call.key:
            call.key = await vote_key_async(call.given_answer, self.evaluation.vote_key)


async def _keep_score(attempt: Attempt, score: Any) -> None:
    """What `verify` returns is its verifier's own score, and comes first."""
    call, name = attempt.call, attempt.step.verifier or DEFAULT_SCORE
    if score is None:
        score = call.scores.pop(DEFAULT_SCORE, None)
    if score is not None:
        call.scores = {name: None, **call.scores}
        call.score(score, name)


async def _keep_rescore(attempt: Attempt, score: Any) -> None:
    """Every score goes under the new name, so that none can be taken for an earlier one."""
    await _keep_score(attempt, score)
    name, scores = attempt.step.verifier or DEFAULT_SCORE, attempt.call.scores
    attempt.call.scores = {
        name if key == name or len(scores) == 1 else f"{name}.{key}": value
        for key, value in scores.items()
    }


def _output_tokens(attempt: Attempt) -> int | None:
    total = 0
    for call in attempt.calls:
        if call.usage.output_tokens is None:
            return None
        total += call.usage.output_tokens
    return total


def _step(role: Role, candidate: Candidate, limits: Limits, verifier: str | None = None) -> Step:
    index, arm, number = candidate.index, candidate.arm, candidate.number
    return Step(role, index, candidate.id, verifier, limits, arm, number)
