"""Find how many calls to keep in flight: as many as raise the throughput, and as the server takes.

Replies differ in length a hundredfold, so counting those that end each second says little. Instead
each call's time is held against what a reply of its length takes at best. If 32 calls in flight
are each twice as slow as 16 were, the server is queueing them and nothing was gained.
"""

import math
import statistics
from bisect import bisect_right
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Final, NamedTuple

MOST_CONCURRENCY: Final = 256

_GOOD_ENOUGH: Final = 0.85  # The lowest level with this share of the best throughput is chosen.
_KEEPS_UP: Final = 0.7  # The level rises while each call keeps this share of its speed.
_CRAWLS: Final = 0.4  # It never rises while calls have less than this share of their best speed.
_FULL: Final = 0.8  # A call tells of a level only if this share of the slots was in use.
_ENDS_KEPT: Final = 20_000
_FEW_CALLS: Final = 3  # So many can show that a level is a clear gain.
_ENOUGH_CALLS: Final = 12  # Any other conclusion needs at least so many.
_CALLS_KEPT: Final = 96  # For each level.
_LONGEST_REST: Final = 64  # Rounds of calls between two looks for a higher level.
_LONGEST_CAUTION: Final = 16  # Rounds of calls between two tries above a level that met 429s.


class Timing(NamedTuple):
    """One call that succeeded."""

    kind: Hashable  # Calls of one kind go to one model.
    size: float  # The length of the reply, in tokens.
    began_at: float
    ended_at: float
    load: int = 1  # The calls that the server had when it arrived, itself included.

    @property
    def seconds(self) -> float:
        return self.ended_at - self.began_at


@dataclass(slots=True)
class Burst:
    """Calls that began together. They reach the server in any order, and so count as they end."""

    level: int
    load_before: int
    load_after: int = 0
    ended: int = 0


class Concurrency:
    """The lower of the level that the search asks for and the level that 429s allow."""

    def __init__(self, start: int, least: int = 1, most: int = MOST_CONCURRENCY) -> None:
        self._least = least
        self._search = _Search(max(min(start, most), least), least, max(most, least))
        self._ceiling = _Ceiling()
        self._burst: Burst | None = None

    @property
    def level(self) -> int:
        return max(self._least, min(self._search.level, self._ceiling.level))

    def join_burst(self, level: int, load: int) -> Burst:
        """Note that a call begins at this concurrency, and makes so many in flight."""
        if self._burst is None:
            self._burst = Burst(level, load - 1)
        self._burst.load_after = load
        return self._burst

    def ended(self, burst: Burst, timing: Timing | None) -> None:
        """Note the end of a call, with its timing if it succeeded."""
        self._burst = None
        burst.ended += 1
        if timing is None:
            return
        if self._ceiling.level < self._search.level:
            self._ceiling.succeeded(burst.level)
            return
        load = min(burst.load_before + burst.ended, burst.load_after)
        self._search.add(timing._replace(load=load), burst.level)
        if self._search.level > self._ceiling.level and self._ceiling.is_rising:
            self._ceiling = _Ceiling()

    def throttled(self, others_in_flight: int) -> None:
        """The server turned a call away while it had so many of the others."""
        self._ceiling.lower(min(others_in_flight, self.level))


class _Ceiling:
    """Falls to what the server took, and then rises by steps that double while it takes more."""

    def __init__(self) -> None:
        self.level = 1 << 30
        self._step = self._caution = 1
        self._successes = 0

    @property
    def is_rising(self) -> bool:
        return self._step > 2

    def lower(self, level: int) -> None:
        if self._step == 2:  # The first step up was refused, so the next try can wait longer.
            self._caution = min(2 * self._caution, _LONGEST_CAUTION)
        self.level, self._step, self._successes = max(level, 1), 1, 0

    def succeeded(self, level: int) -> None:
        self._successes += level == self.level
        rounds = self._caution if self._step == 1 else 1
        if self._successes >= rounds * self.level:
            self.level += self._step
            self._step, self._successes = 2 * self._step, 0
            if self.is_rising:
                self._caution = 1


class _Search:
    """Doubles the level while that pays, settles on the lowest good one, and looks again later."""

    def __init__(self, level: int, least: int, most: int) -> None:
        self.level, self._least, self._most = level, least, most
        self._timings: dict[int, deque[Timing]] = {level: deque(maxlen=_CALLS_KEPT)}
        # The first calls of all show what a reply takes when nothing holds it up.
        self._unloaded: list[Timing] = []
        self._ends: list[float] = []  # When the latest calls ended.
        self._growth = 2.0
        self._calls = 0  # Since the level was set.
        self._due = self._few()  # After how many of them the level is next considered.
        self._rest = 2
        self._is_resting = False

    def add(self, timing: Timing, level: int) -> None:
        self._ends.append(timing.ended_at)
        if len(self._ends) > 2 * _ENDS_KEPT:
            del self._ends[:_ENDS_KEPT]
        if timing.seconds <= 0 or level not in self._timings:
            return
        if timing.began_at < self._ends[0] and len(self._ends) < _CALLS_KEPT:
            self._unloaded.append(timing)
        # Live tasks take their slots `least` at a time, and so may leave some of them free.
        if timing.load + self._least - 1 < _FULL * level:
            return
        self._timings[level].append(timing)
        self._calls += level == self.level
        if self._calls >= self._due:
            self._reconsider()

    def _reconsider(self) -> None:
        if self._is_resting:  # What was learnt of other levels may no longer hold.
            lowest = min(self._timings)
            kept = [] if lowest == self._least else self._unloaded[:_CALLS_KEPT]
            self._unloaded = kept + list(islice(self._timings[lowest], _ENOUGH_CALLS))
            self._timings = {self.level: self._timings[self.level]}
            self._growth, self._is_resting = 1.5, False
        wanted, enough = self._best_next(), max(_ENOUGH_CALLS, self.level)
        if wanted > max(self._timings):
            self._move_to(wanted)
            self._growth = 2.0
        elif self._calls < (_ENOUGH_CALLS if wanted < self.level else enough):
            self._due = self._calls + self._few()
        elif wanted != self.level:
            self._move_to(wanted)
        else:
            self._rest, self._is_resting = min(2 * self._rest, _LONGEST_REST), True
            self._due = self._calls + self._rest * enough

    def _few(self) -> int:
        return max(_FEW_CALLS, self.level // 16)

    def _move_to(self, level: int) -> None:
        self.level, self._calls = level, 0
        self._timings.setdefault(level, deque(maxlen=_CALLS_KEPT))
        self._due = self._few()

    def _best_next(self) -> int:
        """A level that is worth trying, or else the best of those that were tried."""
        served = _served(self._timings, self._unloaded, self._ends)
        best = max(served.values())
        good = min(level for level in served if served[level] >= _GOOD_ENOUGH * best)
        lower = max((level for level in served if level < good), default=None)
        speed = {level: served[level] / level for level in served}
        kept_speed = min(speed[good], speed[lower or good])
        keeps_up = kept_speed >= max(_KEEPS_UP * max(speed.values()), _CRAWLS)
        if good == max(served) and good < self._most and keeps_up:
            is_clear = kept_speed >= _GOOD_ENOUGH * max(speed.values())
            if is_clear or len(self._timings[good]) >= 2 * _FEW_CALLS:
                return min(math.ceil(good * self._growth), self._most)
        # No level can do better than a lower one in proportion.
        fewest = round(best) if lower is None else round(lower * best / served[lower])
        if good == 2:  # Whether a server takes just one call at a time is too close to estimate.
            fewest = 1
        fewest = max(fewest, good // 2, self._least)
        return fewest if (lower or 0) < fewest < _GOOD_ENOUGH * good else good


def _served(
    timings: Mapping[int, Sequence[Timing]], unloaded: Sequence[Timing], ends: Sequence[float]
) -> dict[int, float]:
    """The throughput at each level, as the number of calls that get the server's full speed."""
    levels = {level: calls for level, calls in timings.items() if calls}
    # An unloaded call is no freak however quick it was, so it is given twice.
    unhurried = _unhurried_s([*unloaded, *unloaded, *chain.from_iterable(levels.values())])
    shared = {level: _if_shared(calls, unhurried) for level, calls in levels.items()}
    queued = {level: _if_queued(calls, unhurried, ends) for level, calls in levels.items()}
    # Chance makes most calls slower than the quickest, by as much at one level as at another.
    chance = max(queued[min(levels)] / shared[min(levels)], 1)
    return {level: min(chance * shared[level], queued[level]) for level in levels}


def _if_shared(calls: Sequence[Timing], unhurried: Mapping[Timing, float]) -> float:
    """A server that shares itself among its calls slows them all alike."""
    slowdown = statistics.median(call.seconds / unhurried[call] for call in calls)
    # One call that hung must not condemn its level.
    took_s = sum(min(call.seconds, 4 * slowdown * unhurried[call]) for call in calls)
    return sum(call.load * unhurried[call] for call in calls) / took_s


def _if_queued(
    calls: Sequence[Timing], unhurried: Mapping[Timing, float], ends: Sequence[float]
) -> float:
    """In a queue, as many calls were in line before a call as ended while it waited."""
    at_work = []
    for call in calls:
        if call.seconds < 1.15 * unhurried[call]:
            at_work.append(call.load)
            continue
        waited_until = call.ended_at - 0.9 * unhurried[call]  # Safely past the end of its wait.
        in_line = bisect_right(ends, waited_until) - bisect_right(ends, call.began_at)
        at_work.append(max(call.load - in_line, 1))
    return sorted(at_work)[len(at_work) * 2 // 3]


def _unhurried_s(calls: Sequence[Timing]) -> dict[Timing, float]:
    """How long each call takes at best, going by the quickest calls of its kind.

    A reply need take no longer than a longer one did, nor longer for each token than a shorter
    one. It takes at least as long for each token as the best did. The estimate lies between.
    """
    found = {}
    for kind in {call.kind for call in calls}:
        by_size = [call for call in calls if call.kind == kind]
        by_size.sort(key=lambda call: (call.size, call.seconds))
        paces = _lowest_so_far(call.seconds / call.size for call in by_size)
        longer = _lowest_so_far(call.seconds for call in reversed(by_size))[::-1]
        for call, pace, seconds in zip(by_size, paces, longer, strict=True):
            at_most, at_least = min(pace * call.size, seconds), paces[-1] * call.size
            found[call] = math.sqrt(at_most * at_least)
    return found


def _lowest_so_far(values: Iterable[float]) -> list[float]:
    """The second lowest, once there are two, so that one freak does not set the standard."""
    found, lowest = [], [math.inf, math.inf]
    for value in values:
        lowest = sorted([*lowest, value])[:2]
        found.append(min(value, lowest[1]))
    return found
