"""The search for policies to test against the baseline. It reads the ordering tasks alone."""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import Final, NamedTuple

import numpy as np

from runoff_replay.deciding.baseline import Baselines
from runoff_replay.deciding.contenders import Contenders, asking_together
from runoff_replay.deciding.gaps import gap_of
from runoff_replay.deciding.worst_loss import worst_losses
from runoff_replay.engine.latency import at_own_fan_out
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rules.best_of import FIRST
from runoff_replay.stats.intervals import error_bound
from runoff_replay.stats.ladder import expected_bound, rungs
from runoff_replay.trials.trials import Trial, trials
from runoff_traces.format.vocabulary import Split

_SEARCH_ROWS: Final = 4096  # Tasks x orders. The search only ranks, so it can be less exact.
_MOST_ENDING_ARMS: Final = 3
_MOST_FINALISTS: Final = 12


class Entry(NamedTuple):
    """What the search keeps of a trial. Arrays for every policy would not fit in memory."""

    policy: Policy
    gain: float  # The least that its accuracy less the baseline's can be, from -1 to 1.
    cost: Fraction
    worst_losses: list[float]  # Against each possible baseline.
    expected_bound: float
    error_bound: float | None  # Of its answers, where there is a limit on that.
    broken: list[str]  # The limits that it breaks.


class Search:
    """Making one runs it.

    Args:
        contenders: The policies to try, and the tasks to try them on.
        baselines: What they are held against.
        later_tasks: How many tasks will certify what it finds.
        sweep: How to replay.
    """

    def __init__(
        self, contenders: Contenders, baselines: Baselines, later_tasks: int, sweep: Sweep
    ) -> None:
        self.contenders = contenders
        self.later_tasks = later_tasks
        self.goal = contenders.goal
        self.sweep = replace(sweep, rows_wanted=_SEARCH_ROWS)
        self.entries: dict[Policy, Entry] = {}

        self.baselines, self.arms, self.baseline = baselines, baselines.arms, baselines.policy
        self._possible = list(self._trials(baselines.possible, timed=False))
        self.single = Policy(FIRST, 1, arms=self.baseline.arms)
        self._worst_losses = [worst_losses(contenders.whole, one) for one in baselines.possible]

        policies = [self.single, *self.arms]
        for arm in contenders.each_arm:
            policies += contenders.every_rule(arm, coarse=arm != self.baseline.arms)
        if len(self.arms) > 1:
            policies += contenders.rotations([policy.arms[0] for policy in self.arms])
        self._try(policies)
        if len(self.arms) > 1:
            self._try_cascades()
        if self.goal.deadlines:
            finalists = _finalists(self.entries.values(), math.inf)
            self._try(contenders.hurried(finalists, contenders.each_arm))
        # Without a deadline, a race can only be wanted for its accuracy, and is never a rung.
        self.allowed = [entry for entry in self.entries.values() if not entry.broken]
        self._try(policy for arms in contenders.each_arm for policy in contenders.races(arms))

    def most_accurate(self) -> Policy | None:
        """Of all that meet the limits, if it beat the baseline. A tie goes to more candidates."""
        ahead = [entry for entry in self.entries.values() if entry.gain > 0 and not entry.broken]
        if not ahead:
            return None
        return max(ahead, key=lambda entry: (entry.gain, entry.policy.n, -entry.cost)).policy

    def ladder(self) -> list[Entry]:
        """The policies to test, in order. If the baseline meets the limits, all are cheaper."""
        if self.goal.max_error_rate is not None:
            return self._within_error_rate(self.goal.max_error_rate)
        baseline = self.entries[self.baseline]
        dearest = math.inf if baseline.broken else float(baseline.cost)
        allowed = [entry for entry in self.allowed if entry is not baseline]
        if self.baselines.rivals:  # The baseline has to pass against its rivals like any other.
            dearest, allowed = math.inf, self.allowed
        always = set()
        if not self.contenders.whole.labelled.shows_accuracy:
            always = early_stops([entry.policy for entry in allowed], self.baseline)
        return self._fastest_twins(_ladder(allowed, dearest, always), allowed)

    def _within_error_rate(self, rate: float) -> list[Entry]:
        """The rate is certified once, so this is one policy, which is chosen by its estimates."""
        # A policy that only just meets the rate would almost never be certified afterwards.
        allowed = [entry for entry in self.allowed if (entry.error_bound or 0) <= rate]
        allowed = allowed or self.allowed
        if not allowed:
            return []
        enough = max(entry.gain for entry in allowed) - self.goal.tolerance / 100 - 1e-9
        finalists = [entry for entry in allowed if entry.gain >= enough]
        best = min(finalists, key=lambda entry: (entry.cost, -entry.gain))
        return self._fastest_twins([best], finalists)

    def _trials(self, policies: Sequence[Policy], *, timed: bool) -> Iterable[Trial]:
        sweep = replace(self.sweep, timed=timed)
        return trials(self.contenders.ordering, Split.CALIBRATION, policies, sweep)

    def _try(self, policies: Iterable[Policy]) -> list[Entry]:
        wanted = dict.fromkeys(asking_together(policy, self.goal.choices) for policy in policies)
        new = [policy for policy in wanted if policy not in self.entries]
        timed, added = self._timed(new), []
        for trial in self._trials(new, timed=False):
            worst = [losses.of(trial.policy) for losses in self._worst_losses]
            gaps = [gap_of(trial, *other) for other in zip(self._possible, worst, strict=True)]
            bounds = [expected_bound(gap.least, gap.worst_loss, self.later_tasks) for gap in gaps]
            errors = None
            if self.goal.max_error_rate is not None:
                errors = error_bound(trial.errors, trial.picked)
            self.entries[trial.policy] = entry = Entry(
                policy=trial.policy,
                gain=gaps[0].least_mean,
                cost=trial.known_cost,
                worst_losses=worst,
                expected_bound=float(np.min(bounds)),
                error_bound=errors,
                broken=self.goal.broken_by(timed.get(trial.policy, trial)),
            )
            added.append(entry)
        return added

    def _timed(self, policies: Sequence[Policy]) -> dict[Policy, Trial]:
        """A replayed time meets a limit only if it counts as measured, so no other is needed."""
        if self.goal.max_p95_ms is None:
            return {}
        tasks = self.contenders.ordering
        measured = [policy for policy in policies if at_own_fan_out(tasks, policy)]
        return {trial.policy: trial for trial in self._trials(measured, timed=True)}

    def _try_cascades(self) -> None:
        """Try every opening with one ending, and then the best openings with every ending."""
        contenders = self.contenders
        dearest = float(self.entries[self.baseline].cost)
        on_one_arm = [entry for entry in self.entries.values() if len(entry.policy.arms) == 1]
        endings = [entry.policy for entry in _ladder(on_one_arm, dearest)[:3]]
        endings.insert(min(1, len(endings)), self.baseline)
        if self.baseline == self.single:
            endings.insert(0, self.baseline)
        for policy in self.arms[:_MOST_ENDING_ARMS]:
            endings.append(Policy(FIRST, 1, arms=policy.arms))

        singles = [entry for entry in on_one_arm if entry.policy.follows(FIRST)]
        singles.sort(key=lambda entry: entry.cost)
        cascades: list[Policy] = []
        for opening in contenders.openings([entry.policy.arms[0] for entry in singles]):
            cascades += islice(contenders.cascade(opening, endings), 1)
        best = _finalists(self._try(cascades), dearest)
        self._try(policy for opening in best for policy in contenders.cascade(opening, endings))

    def _fastest_twins(self, entries: list[Entry], among: list[Entry]) -> list[Entry]:
        """Each entry, or a faster one that was just as accurate and cost the same."""
        twins: dict[tuple[object, ...], list[Entry]] = {_likeness(entry): [] for entry in entries}
        for entry in among:
            twins.get(_likeness(entry), []).append(entry)
        rivals = [entry.policy for some in twins.values() if len(some) > 1 for entry in some]
        waits = {trial.policy: _wait(trial) for trial in self._trials(rivals, timed=True)}
        return [min(some, key=lambda entry: waits.get(entry.policy, 0)) for some in twins.values()]


def early_stops(policies: Sequence[Policy], baseline: Policy) -> set[int]:
    """The places of those that are the baseline's vote, stopped early.

    Without labels they are all worth a test: their order is known beforehand, while a few tasks
    often misjudge which of two neighbours is the cheaper.
    """
    return {
        place
        for place, policy in enumerate(policies)
        if policy.counts_votes_in_order and (policy.n, policy.arms) == (baseline.n, baseline.arms)
    }


def _ladder(entries: Sequence[Entry], dearest: float, always: Container[int] = ()) -> list[Entry]:
    bounds = np.array([entry.expected_bound for entry in entries])
    costs = np.array([float(entry.cost) for entry in entries])
    return [entries[index] for index in rungs(bounds, costs, dearest, always)]


def _finalists(entries: Iterable[Entry], dearest: float) -> list[Policy]:
    """The safest rungs of the ladder that these would make, and a spread of the others."""
    ladder = [entry.policy for entry in _ladder(list(entries), dearest)]
    half = _MOST_FINALISTS // 2
    rest = ladder[half:]
    return ladder[:half] + rest[:: max(1, math.ceil(len(rest) / half))]


def _likeness(entry: Entry) -> tuple[object, ...]:
    return entry.gain, entry.cost, round(entry.expected_bound, 9)


def _wait(trial: Trial) -> tuple[float, float]:
    """Its p95 and its median: in time, or without times in output tokens on the longest path."""
    latency = trial.latency
    if latency.p95_ms is not None and latency.p50_ms is not None:
        return latency.p95_ms, latency.p50_ms
    return latency.p95_tokens or 0, latency.p50_tokens or 0
