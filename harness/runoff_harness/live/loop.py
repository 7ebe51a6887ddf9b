"""The live loop: it follows a policy's `step` on a real clock, as the simulator does on arrays."""

import math
from collections.abc import Awaitable, Callable, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import anyio
import numpy as np
from anyio.abc import TaskGroup
from msgspec import Struct

from runoff_harness.calling.pacing import Changes
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN, NO_ANSWER, Pool
from runoff_replay.policies.step import (
    Move,
    arm_names,
    final_pick,
    hands_over,
    requests,
    step,
    waits_for_all,
)


class Drawn(Struct, frozen=True, gc=False):
    """A candidate whose calls have ended, as its spans will show it."""

    generated: bool  # Its generation succeeded.
    end_ms: float  # From the task's start to the end of the last call that the policy needs.
    key: str | None = None  # What votes. None has no vote.
    score: float | None = None  # The score that the policy uses. None if the verifier failed.
    output_tokens: int | None = None
    refused: bool = False  # A budget did not allow one of its calls, so no more are launched.


Draw: TypeAlias = Callable[[], Awaitable[Drawn]]
# From the launch indexes of one request's choices, their stage and their arm, to a draw for each.
Launch: TypeAlias = Callable[[list[int], Policy, str | None], Sequence[Draw]]


class Driven(NamedTuple):
    pick: int | None  # A launch index, or None to abstain.
    stage: int  # The stage of the cascade that answered, from 0.
    votes: dict[int, int]  # In that stage, by the first launch of each answer, commonest first.
    expired: bool


async def drive(policy: Policy, launch: Launch, *, elapsed_ms: float = 0) -> Driven:
    """Run a policy on one task, whose clock has been running for `elapsed_ms`.

    At the deadline it answers with the pick of the last stage that has one.
    """
    deadline_ms = math.inf if policy.deadline_ms is None else policy.deadline_ms
    ends_at = anyio.current_time() + (deadline_ms - elapsed_ms) / 1000
    first, began_ms = 0, 0.0
    with_a_pick = None
    for number, stage in enumerate(policy.stages):
        running = _StageRun(stage, first, began_ms, deadline_ms)
        with anyio.CancelScope(deadline=ends_at) as scope:
            async with anyio.create_task_group() as group:
                await running.run(launch, group, scope)
        driven = Driven(running.pick(), number, running.votes(), expired=False)
        if driven.pick is not None:
            with_a_pick = driven
        goes_on = stage.then is not None and running.hands_over()
        if running.expired or (goes_on and anyio.current_time() >= ends_at):
            return (with_a_pick or driven)._replace(expired=True)
        if not goes_on:
            break
        first += len(running.drawn)
        began_ms = max(candidate.end_ms for candidate in running.drawn if candidate)
    return driven


class _StageRun:
    """One stage of a policy on one task."""

    def __init__(self, stage: Policy, first: int, began_ms: float, deadline_ms: float) -> None:
        self.stage, self.first = stage, first
        self.began_ms, self.deadline_ms = began_ms, deadline_ms
        self.drawn: list[Drawn | None] = []  # None for one that has not ended in time.
        self.move: Move | None = None  # The move that ended it, unless it was cut short.
        self.refused = False
        self._eligible: dict[int, Drawn] = {}  # Those that may be picked, by position.
        self._flying = self._ended = self._ended_when_asked = 0
        self._changes = Changes()
        self._wakes_at_each = not waits_for_all(stage)

    @property
    def expired(self) -> bool:
        return self.move is None and not self.refused

    async def run(self, launch: Launch, group: TaskGroup, scope: anyio.CancelScope) -> None:
        """Launch in `group` until the rule is done, then cancel the rest by `scope`."""
        stage, more = self.stage, self.stage.opening
        while True:
            launches = range(len(self.drawn), len(self.drawn) + more)
            self.drawn += [None] * more
            self._flying += more
            for positions in requests(stage, launches):
                indexes, unended = [self.first + at for at in positions], set(positions)
                draws = launch(indexes, stage, stage.arm_at(positions[0]))
                for position, draw in zip(positions, draws, strict=True):
                    group.start_soon(self._draw, position, draw, unended)
            if not self._flying:
                break
            await self._changes.wait()
            move, self._ended_when_asked = step(stage, self._pool()), self._ended
            if move.done[0]:
                self.move = move
                break
            is_over = self.refused or anyio.current_time() >= scope.deadline
            more = 0 if is_over else int(move.launch[0])
        if self._flying:
            scope.cancel()

    def pick(self) -> int | None:
        """A candidate may have ended while the others were being cancelled. Replay will see it."""
        if self.move is not None and self._ended == self._ended_when_asked:
            (position,) = self.move.pick
        else:
            (position,) = final_pick(self.stage, self._pool())
        return None if position == ABSTAIN else self.first + int(position)

    def hands_over(self) -> bool:
        if self.move is None or self.refused:
            return False
        return bool(hands_over(self.stage, self.move.settled, self._ended_when_asked)[0])

    def votes(self) -> dict[int, int]:
        first_with: dict[str, int] = {}
        votes: dict[int, int] = {}
        for position, candidate in sorted(self._eligible.items()):
            if candidate.key:
                first = first_with.setdefault(candidate.key, self.first + position)
                votes[first] = votes.get(first, 0) + 1
        return dict(sorted(votes.items(), key=itemgetter(1), reverse=True))

    async def _draw(self, position: int, draw: Draw, unended: set[int]) -> None:
        """`unended` are the choices of its request. The rule sees them end together."""
        candidate = await draw()
        unended.remove(position)
        self._flying -= 1
        self.refused |= candidate.refused
        if not candidate.end_ms > self.deadline_ms:
            self.drawn[position] = candidate
            self._ended += 1
            is_scored = candidate.score is not None and math.isfinite(candidate.score)
            if candidate.generated and (is_scored or not self.stage.needs_score):
                self._eligible[position] = candidate
        is_news = self._wakes_at_each and (self.stage.needs_score or not unended)
        if is_news or not self._flying:
            self._changes.announce()

    def _pool(self) -> Pool:
        codes: dict[str, int] = {}
        eligible, answers = [], []
        figures: list[Sequence[float | None]] = []
        for candidate in map(self._eligible.get, range(len(self.drawn))):
            if candidate is None:
                eligible.append(False)
                answers.append(NO_ANSWER)
                figures.append((None, None, None))
                continue
            key, score = candidate.key, candidate.score if self.stage.needs_score else None
            eligible.append(True)
            answers.append(codes.setdefault(key, len(codes)) if key else NO_ANSWER)
            figures.append((score, candidate.end_ms - self.began_ms, candidate.output_tokens))
        scores, ends_ms, tokens = np.array(figures, float).T[:, None]
        return Pool(
            eligible=np.array([eligible]),
            answer=np.array([answers]),
            score=scores,
            end_ms=ends_ms,
            output_tokens=tokens,
            in_flight=np.array([[candidate is None for candidate in self.drawn]]),
            arm=arm_names(self.stage, 1, len(self.drawn)),
        )
