"""A task that is to be done, its candidates, and how far each of them has come."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, field

from runoff_harness.calling.budget import Allowance, OverBudget
from runoff_harness.recording.failures import Failure
from runoff_harness.spec.evaluation import Task
from runoff_traces.format.vocabulary import CUT_OFF, FinishReason

Pool = Mapping[str | None, int]  # How many candidates each arm has. An only arm may have no name.


class Progress(Struct):
    """How far one step has come."""

    attempts: int = 0
    succeeded: bool | None = None  # None while it has no final outcome.
    failure: Failure | None = None  # Only where it failed in this process.
    end_ns: int = 0

    def end(self, failure: Failure | None, end_ns: int) -> None:
        self.succeeded, self.failure, self.end_ns = failure is None, failure, end_ns


class Candidate(Struct):
    index: int
    id: str
    arm: str | None = None
    number: int | None = None  # Its place within its arm, where that is not its index.
    generation: Progress = field(default_factory=Progress)
    verification: Progress = field(default_factory=Progress)
    output: Any = None
    answer: str | None = None
    key: str | None = None  # Candidates with equal keys vote together.
    finish_reason: FinishReason | None = None
    output_tokens: int | None = None
    scores: dict[str, float | None] = field(default_factory=dict)

    @property
    def place(self) -> int:
        """Its place within its arm, which `generate` sees as `call.candidate`."""
        return self.index if self.number is None else self.number

    @property
    def is_verifiable(self) -> bool:
        """A reply that was cut off has no answer, so nothing is paid for a score of it."""
        return bool(self.generation.succeeded) and self.finish_reason not in CUT_OFF


class Job(Struct):
    """One task to be done."""

    task: Task  # As the evaluation's functions see it.
    n: int
    fan_out: int
    pool: Pool = field(default_factory=dict)  # Empty where a policy chooses what to draw.
    recorded_as: Task | None = None  # Where that differs, as a timing sample's id and split do.
    alone: bool = False  # Its candidates start together, and nothing else runs meanwhile.
    reference: Any = None
    repeats: str | None = None  # The first task with the same content, if that is another.
    candidates: dict[int, Candidate] = field(default_factory=dict)  # By launch index.
    labelled: frozenset[str] = frozenset()
    failed_before: bool = False
    allowance: Allowance = field(default_factory=Allowance)
    refusal: OverBudget | None = None  # The budget did not allow one of its calls.

    @property
    def id(self) -> str:
        return (self.recorded_as or self.task).id

    def missing(self) -> Iterator[tuple[int, str | None, int]]:
        """The launch index, arm and number of each candidate that is yet to begin, arms in turn."""
        begun = {(candidate.arm, candidate.place) for candidate in self.candidates.values()}
        taken, index = set(self.candidates), 0
        for number in range(max(self.pool.values(), default=0)):
            for arm, n in self.pool.items():
                if number < n and (arm, number) not in begun:
                    while index in taken:
                        index += 1
                    yield index, arm, number
                    index += 1
