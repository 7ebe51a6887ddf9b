"""The walk down the ladder on the certifying tasks, and the policy that it leads to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from runoff_replay.data.splits import Parts
from runoff_replay.deciding.decision import Guarantee, Rung
from runoff_replay.deciding.search import Entry, Search
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.bound import CONFIDENCE
from runoff_replay.stats.intervals import rounded
from runoff_replay.stats.ladder import tasks_to_pass, walk
from runoff_replay.trials.trials import trial_of_each
from runoff_traces.format.vocabulary import Split


class Walk:
    """Making one takes it.

    Attributes:
        tried: The rungs, the baseline, its rivals and a single answer, on the certifying tasks.
        rungs: The ladder, with what the test of each rung showed.
        policy: The choice. None if no policy meets the limits.
        forced_by: The limits that rule the baseline out, where the choice did not pass the test.
        unproven: A cheaper rung whose estimate is within the tolerance, if there is one.
    """

    def __init__(self, search: Search, parts: Parts, sweep: Sweep) -> None:
        self._search, self._goal = search, search.goal
        self._tasks = len(parts.ordering) + len(parts.certifying)
        ladder = search.ladder()
        policies = [search.single, *search.arms, *(entry.policy for entry in ladder)]
        split = Split.TEST if parts.test is parts.certifying else Split.CALIBRATION
        self.tried = trial_of_each(parts.certifying, split, policies, sweep)
        self._baseline = self.tried[search.baseline]
        self.rungs = self._tested(ladder)

        self.forced_by: list[str] = []
        self.policy = self._chosen()
        self.unproven = self._unproven()

    def guarantee(self) -> Guarantee | None:
        """None for a rung that the walk did not reach."""
        bounds = {rung.policy: rung.lower_points for rung in self.rungs}
        bounds[self._search.baseline] = 0.0
        if self.policy is None or (lower_points := bounds[self.policy]) is None:
            return None
        return Guarantee(
            tasks=self.tried[self.policy].tasks,
            confidence=CONFIDENCE,
            tolerance=self._goal.tolerance,
            lower_points=lower_points,
        )

    def more_tasks(self, policy: Policy) -> int | None:
        """About how many more would make a rung pass. None if no likely number would."""
        differences, groups = self.tried[policy].against(self._baseline)
        worst_loss = self._search.entries[policy].worst_loss
        tolerance = self._goal.tolerance / 100
        return tasks_to_pass(differences, groups, worst_loss, tolerance, self._tasks)

    def _tested(self, ladder: Sequence[Entry]) -> list[Rung]:
        paired = [self.tried[entry.policy].against(self._baseline) for entry in ladder]
        tests = (
            (differences, groups, entry.worst_loss)
            for entry, (differences, groups) in zip(ladder, paired, strict=True)
        )
        results = walk(tests, self._goal.tolerance / 100)
        rungs = []
        for entry, (differences, _), result in zip_longest(ladder, paired, results):
            trial = self.tried[entry.policy]
            rung = Rung(
                policy=entry.policy,
                row=trial.row,
                cost=float(trial.known_cost),
                points=rounded(100 * differences.mean()),
                worst_loss=round(entry.worst_loss, 4),
            )
            if result is not None:
                bound, passed = result
                more = None if passed else self.more_tasks(entry.policy)
                bound = rounded(100 * bound, 4)
                rung = replace(rung, lower_points=bound, passed=passed, more_tasks=more)
            rungs.append(rung)
        return rungs

    def _chosen(self) -> Policy | None:
        if self._goal.max_error_rate is not None:  # These tasks are kept for the rate's own test.
            return self.rungs[0].policy if self.rungs else None
        if passed := self._cheapest(rung for rung in self.rungs if rung.passed):
            return passed
        baseline = self._search.baseline
        broken = self._search.entries[baseline].broken or self._goal.broken_by(self._baseline)
        if not broken:
            return baseline
        self.forced_by = broken
        return next((rung.policy for rung in self.rungs if self._is_allowed(rung)), None)

    def _unproven(self) -> Policy | None:
        best = self._cheapest(rung for rung in self.rungs if rung.points >= -self._goal.tolerance)
        if best is None or self.policy is None:
            return None
        is_cheaper = self.tried[best].known_cost < self.tried[self.policy].known_cost
        return best if is_cheaper else None

    def _is_allowed(self, rung: Rung) -> bool:
        return not self._goal.broken_by(self.tried[rung.policy])

    def _cheapest(self, rungs: Iterable[Rung]) -> Policy | None:
        allowed = [rung.policy for rung in rungs if self._is_allowed(rung)]
        return min(allowed, key=lambda policy: self.tried[policy].known_cost, default=None)
