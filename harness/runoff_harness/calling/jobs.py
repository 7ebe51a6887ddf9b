"""The work of a run, laid out: its share of the tasks, and then its timing samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Final

from runoff_harness.calling.budget import OverBudget
from runoff_harness.calling.candidates import Candidate
from runoff_harness.recording.task_span import TaskSpan
from runoff_harness.spec.evaluation import Arm, Task
from runoff_harness.spec.options import MAX_N, whole
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Split

if TYPE_CHECKING:
    from runoff_replay.policies.policy import Policy

TIMING_TASKS: Final = 20
_MOST_SHARDS: Final = 1_000_000

Pool = Mapping[str | None, int]  # How many candidates each arm has. An only arm may have no name.


@dataclass(slots=True)
class Job:
    """One task to be done."""

    task: Task  # As the evaluation's functions see it.
    n: int
    fan_out: int
    pool: Pool = field(default_factory=dict)  # Empty where a policy chooses what to draw.
    recorded_as: Task | None = None  # Where that differs, as a timing sample's id and split do.
    alone: bool = False  # Its candidates start together, and nothing else runs meanwhile.
    reference: Any = None
    candidates: dict[int, Candidate] = field(default_factory=dict)  # By launch index.
    labelled: frozenset[str] = frozenset()
    failed_before: bool = False
    over_budget: bool = False

    @property
    def id(self) -> str:
        return (self.recorded_as or self.task).id

    def missing(self) -> Iterator[tuple[int, str | None, int]]:
        """The launch index, arm and number of each candidate that is yet to begin, arms in turn."""
        begun = {
            (c.arm, c.index if c.number is None else c.number) for c in self.candidates.values()
        }
        taken, index = set(self.candidates), 0
        for number in range(max(self.pool.values(), default=0)):
            for arm, n in self.pool.items():
                if number < n and (arm, number) not in begun:
                    while index in taken:
                        index += 1
                    yield index, arm, number
                    index += 1

    def cut_off(self, span: TaskSpan, refusal: OverBudget) -> None:
        """One of its calls was not allowed. The task stays unfinished, and no other is admitted."""
        self.over_budget = True
        span.recorder.stop(str(refusal))


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    """What to draw: `n` candidates a task and arm, or as many as a live policy asks for.

    Raises InputError for values that are out of range or at odds.
    """

    n: int | None = None
    policy: "Policy | None" = None
    time_at: Sequence[int] = ()  # Fan-outs at which to time a sample of the tasks as well.
    time_tasks: int = TIMING_TASKS
    shard: tuple[int, int] | None = None  # Arrays count from 0 or 1, so N/N is the same as 0/N.

    def __post_init__(self) -> None:
        if self.n is not None:
            whole("`n`", self.n, 1, MAX_N)
        if self.policy and (self.n not in (None, self.policy.n) or self.time_at):
            raise InputError("`policy` decides how many to draw. Leave out `n` and `time_at`.")
        whole("`time_tasks`", self.time_tasks, 1, 1_000_000)
        for fan_out in self.time_at:
            whole("`time_at`", fan_out, 1, MAX_N)
        if self.shard:
            count = whole("The number of shards in `shard`", self.shard[1], 1, _MOST_SHARDS)
            whole("The share in `shard`", self.shard[0], 0, count)


class Layout:
    """The jobs of one folder. Raises InputError if nothing says how many candidates to draw."""

    def __init__(self, tasks: Tasks, sampling: Sampling, arms: Sequence[Arm]) -> None:
        policy = sampling.policy
        self.pool: Pool = {} if policy else _pool(arms, sampling.n)
        self.n = policy.most_drawn if policy else sum(self.pool.values())
        self.fan_out = policy.fan_out if policy else self.n
        self.time_at = sorted({int(fan_out) for fan_out in sampling.time_at})
        # The most candidates that have to be in flight together.
        self.together = max([policy.fan_out if policy else 1, *self.time_at])
        index, count = map(int, sampling.shard or (0, 1))
        self.shard = (index % count, count)
        self._tasks = tasks
        self._own = len(range(index % count, tasks.count, count))
        self._sampled = min(sampling.time_tasks, self._own)
        self.timing_samples = self._sampled * len(self.time_at) * len(self.pool)
        self.planned_tasks = self._own + self.timing_samples
        timed = self._sampled * sum(self.time_at) * len(self.pool)
        self.planned_candidates = self._own * self.n + timed

    def jobs(self) -> Iterator[Job]:
        own = islice(self._tasks, self.shard[0], None, self.shard[1])
        recorded = (
            Job(task, self.n, self.fan_out, self.pool, reference=reference)
            for task, reference in own
        )
        return chain(recorded, self._timing_samples() if self.timing_samples else ())

    def _timing_samples(self) -> Iterator[Job]:
        """Spread over the tasks, with the fan-outs in turn, so that drift favours none of them."""
        stride = self.shard[1] * (self._own // self._sampled)
        for task, _ in islice(islice(self._tasks, self.shard[0], None, stride), self._sampled):
            for arm in self.pool:
                for fan_out in self.time_at:
                    name = task.id if arm is None else f"{task.id}@{arm}"
                    sample = replace(task, id=f"{name}@fan-out-{fan_out}", split=Split.TIMING.value)
                    yield Job(task, fan_out, fan_out, {arm: fan_out}, sample, alone=True)


def _pool(arms: Sequence[Arm], n: int | None) -> Pool:
    counts: dict[str | None, int | None] = {arm.name: arm.n or n for arm in arms} or {None: n}
    if None in counts.values():
        raise InputError("Say how many candidates to draw for each task, as in `n=4`.")
    return {arm: int(count or 0) for arm, count in counts.items()}
