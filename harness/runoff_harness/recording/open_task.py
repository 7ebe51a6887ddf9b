"""A task whose blocks the user's own code opens, and the candidates that it has had so far."""

from collections import Counter
from functools import partial
from numbers import Integral
from typing import Final

from runoff_harness.answers.keys import vote_key_async
from runoff_harness.recording.attempt import Attempt
from runoff_harness.recording.failures import diagnose
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.step import Step
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.spec.evaluation import Task
from runoff_harness.spec.tasks import identifier
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.base.errors import InputError, listed
from runoff_traces.format import vocabulary as v
from runoff_traces.format.vocabulary import Role

_MOST_CANDIDATES: Final = 2**31


def candidate_id(candidate: int | str, arm: str | None) -> str:
    """Each arm numbers its own candidates, so a number's id includes its arm."""
    name = identifier(candidate, "A candidate")
    if arm is not None and isinstance(candidate, Integral):
        return f"{identifier(arm, 'An arm')}/{name}"
    return name


class OpenTask(TaskSpan):
    """What `runoff.task` gives. Pass it as `task=` where a thread cannot see the current one."""

    wraps = True

    def __init__(self, recorder: Recorder, task: Task, generations: dict[str, Step]) -> None:
        """`generations` are by candidate id, and are shared by all the blocks of one task."""
        super().__init__(recorder, task)
        self._generations = generations
        self._launched: set[str] = set()  # The candidates of this block.
        self._indexes = {step.index for step in generations.values()}
        if generations and task.input is None:
            self.question = None  # An earlier block may have given it.
        self._tries: Counter[tuple[Role, str, str | None]] = Counter()
        self._generating = 0

    def begin(
        self,
        role: Role,
        candidate: int | str,
        arm: str | None,
        verifier: str | None,
        limits: Limits,
    ) -> Attempt:
        generates = role is Role.GENERATION
        with self.recorder.lock:
            first = self._launch(candidate, arm) if generates else self.known(candidate, arm)
            name = first.candidate_id
            self._tries[role, name, verifier] += 1
            step = Step(role, first.index, name, verifier, limits, first.arm, first.number)
            attempt = Attempt(self, step, self._tries[role, name, verifier])
            self._generating += generates
            self.attributes[v.FAN_OUT] = max(self._generating, self.attributes.get(v.FAN_OUT, 1))
        attempt.enter()
        return attempt

    def stop(self, attempt: Attempt) -> None:
        """The attempt's block has ended. Its span is still to be written."""
        attempt.stop_clock()
        attempt.leave()
        step, scores = attempt.step, attempt.call.scores
        if step.verifier and v.DEFAULT_SCORE in scores:
            scores[step.verifier] = scores.pop(v.DEFAULT_SCORE)
        with self.recorder.lock:
            if step.role is Role.GENERATION:
                self._generating -= 1
            elif not step.verifier and set(scores) - {v.DEFAULT_SCORE}:
                # It turned out to be another verifier, and so no try of the unnamed one.
                self._tries[step.role, step.candidate_id, None] -= 1

    def known(self, candidate: int | str, arm: str | None = None) -> Step:
        """A candidate's generation. The arm may be left out if only one has such a number."""
        name = candidate_id(candidate, arm)
        if name in self._generations:
            return self._generations[name]
        alike = [step for step in self._generations.values() if str(step.number) == name]
        if len(alike) == 1:
            return alike[0]
        if alike:
            arms = listed([str(step.arm) for step in alike])
            raise InputError(
                f"task {self.task.id} has a candidate {name} in each of {arms}. "
                "Say which with arm=."
            )
        raise InputError(
            f"task {self.task.id} has no candidate {name}. Open runoff.generation() for it "
            "first, also for each choice of a reply that has several."
        )

    def _launch(self, candidate: int | str, arm: str | None) -> Step:
        """A number is its own launch index, unless another arm has it. A name takes the next."""
        name = candidate_id(candidate, arm)
        if name not in self._generations:
            number = int(candidate) if isinstance(candidate, Integral) else None
            if number is not None and not 0 <= number < _MOST_CANDIDATES:
                raise InputError(f"task {self.task.id}: candidate {name} is out of range.")
            index = len(self._generations) if number is None else number
            if index in self._indexes and arm is not None:
                index = max(self._indexes) + 1
            self._indexes.add(index)
            arm = None if arm is None else identifier(arm, "An arm")
            self._generations[name] = Step(Role.GENERATION, index, name, arm=arm, number=number)
            self._launched.add(name)
        elif name not in self._launched:
            raise InputError(
                f"task {self.task.id} had a candidate {name} in another runoff.task() block. Give "
                "each candidate its own number, and each task its own id."
            )
        return self._generations[name]


class Block:
    """What `runoff.generation` and `runoff.verification` give. Use `with` or `async with`.

    Only `async with` can wait off the event loop for the key of a mathematical answer.
    """

    def __init__(
        self,
        task: OpenTask,
        role: Role,
        candidate: int | str,
        arm: str | None,
        verifier: str | None,
        limits: Limits,
    ) -> None:
        self._task, self._begin = task, partial(task.begin, role, candidate, arm, verifier, limits)

    def __enter__(self) -> AttemptHandle:
        self._attempt = self._begin()
        return self._attempt.call

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._task.stop(self._attempt)
        self._end(error)

    async def __aenter__(self) -> AttemptHandle:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._task.stop(self._attempt)
        call = self._attempt.call
        try:
            if error is None and not call.key:
                call.key = await vote_key_async(call.given_answer)
        finally:
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        privacy = self._task.recorder.privacy
        self._attempt.end(None if error is None else diagnose(error, privacy))
