"""The work of a run, laid out: its share of the tasks, and then its timing samples."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Final

from runoff_harness.calling.candidates import Job, Pool
from runoff_harness.spec.evaluation import Arm
from runoff_harness.spec.options import MAX_N, whole
from runoff_harness.spec.tasks import Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Split

if TYPE_CHECKING:
    from runoff_replay.policies.policy import Policy

TIMING_TASKS: Final = 20
_MOST_SHARDS: Final = 1_000_000
_LOOK_AHEAD: Final = 1024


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
        repeats = self._tasks.repeated.get
        recorded = (
            Job(
                task, self.n, self.fan_out, self.pool, reference=reference, repeats=repeats(task.id)
            )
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


class JobQueue:
    """The jobs that have not begun. They are read only as they are needed."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._unread = iter(jobs)
        self._read: deque[Job] = deque()
        self._chance = random.Random(0)

    @property
    def first(self) -> Job | None:
        if not self._read:
            self._read.extend(islice(self._unread, 1))
        return self._read[0] if self._read else None

    def take_first(self) -> Job:
        return self._read.popleft()

    def take_any(self) -> Job | None:
        """A job from further on, as neighbours are often alike. It is never a timing sample."""
        self._read.extend(islice(self._unread, _LOOK_AHEAD - len(self._read)))
        places = [place for place, job in enumerate(self._read) if not job.alone]
        if not places:
            return None
        job = self._read[place := self._chance.choice(places)]
        del self._read[place]
        return job


def _pool(arms: Sequence[Arm], n: int | None) -> Pool:
    counts: dict[str | None, int | None] = {arm.name: arm.n or n for arm in arms} or {None: n}
    if None in counts.values():
        raise InputError("Say how many candidates to draw for each task, as in `n=4`.")
    return {arm: int(count or 0) for arm, count in counts.items()}
