"""What a rule is shown, and what it answers. No label is within its reach."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runoff_replay.arrays import Flags, Floats, Ints

ABSTAIN: Final = -1
NO_ANSWER: Final = -1


class Pool(NamedTuple):
    """The candidates launched so far. Each array is [task, launch].

    Replay asks a rule about many tasks at once, and a live run asks it about one.

    Attributes:
        eligible: Whether the calls that the rule needs succeeded in time. For every other
            candidate the answer is -1, and the score, time and tokens are NaN.
        answer: Small numbers that are equal within a task for equal answers. -1 is no answer.
        score: The score that the policy names.
        end_ms: When the candidate ended, counted from the moment that the policy began.
        output_tokens: The length of its generation.
        in_flight: Whether it is still running.
        arm: The name of its arm, or "" where the policy names none.
    """

    eligible: Flags
    answer: Ints
    score: Floats
    end_ms: Floats
    output_tokens: Floats
    in_flight: Flags
    arm: NDArray[np.str_]

    @property
    def failed(self) -> Flags:
        """Whether a candidate has ended and cannot be picked."""
        return ~self.eligible & ~self.in_flight

    def map(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "Pool":
        return Pool._make(map(change, self))

    def part(self, tasks: Ints | slice, launches: int) -> "Pool":
        """The first candidates of some of the tasks."""
        return self.map(lambda known: known[tasks, :launches])

    def only(self, kept: Flags) -> "Pool":
        """The same pools, with nothing known of the candidates that are not kept."""
        kept = kept & self.eligible
        return self._replace(
            eligible=kept,
            answer=np.where(kept, self.answer, NO_ANSWER),
            score=np.where(kept, self.score, np.nan),
            end_ms=np.where(kept, self.end_ms, np.nan),
            output_tokens=np.where(kept, self.output_tokens, np.nan),
        )

    def while_running(self, in_flight: Flags) -> "Pool":
        """The same pools at a moment when these candidates have not ended yet."""
        return self.only(~in_flight)._replace(in_flight=in_flight)

    def highest(self, merit: NDArray[Any]) -> Ints:
        """For each task, the earliest eligible launch of the highest merit. NaN takes no part."""
        return earliest_highest(merit, self.eligible & ~np.isnan(merit))


class Choice(NamedTuple):
    """What a rule makes of each task's pool.

    Attributes:
        stop: Whether it has seen enough. Whatever is still in flight is then cancelled.
        pick: The launch that it would answer with now, or -1 to abstain.
        lacking: For an eager rule, how many more candidates must end before it can stop. That
            many are kept in flight. None keeps a whole batch in flight.
    """

    stop: Flags | bool
    pick: Ints
    lacking: Ints | int | None = None


def earliest(flags: Flags) -> Ints:
    """For each task, the first launch that is flagged, or -1."""
    pick = flags.argmax(axis=1)
    return np.where(flags[np.arange(len(pick)), pick], pick, ABSTAIN)


def earliest_highest(merit: NDArray[Any], running: Flags) -> Ints:
    """For each task, the first of the running launches that have the highest merit, or -1."""
    pick: Ints = np.where(running, merit, -np.inf).argmax(axis=1)
    is_running = running[np.arange(len(pick)), pick]
    return np.where(is_running, pick, earliest(running))


def answer_cells(answer: Ints) -> tuple[Ints, int]:
    """Each candidate's place in a flat table of [task, answer], and the width of that table.

    A task's first column gathers the candidates that have no answer.
    """
    columns = max(int(answer.max()), 0) + 2
    return answer + np.arange(1, len(answer) * columns, columns)[:, None], columns


def tally(answer: Ints, weights: Floats | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
    """The votes for each answer as [task, answer], and for each candidate's as [task, launch]."""
    cells, columns = answer_cells(answer)
    flat_weights = None if weights is None else weights.ravel()
    votes = np.bincount(cells.ravel(), flat_weights, len(answer) * columns)
    votes[::columns] = 0
    return votes.reshape(-1, columns), votes.take(cells)
