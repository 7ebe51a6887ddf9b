"""The walk down the ladder on the certifying tasks, and the policy that it leads to."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import zip_longest

from runoff_replay.data.splits import Parts
from runoff_replay.deciding.decision import Guarantee, Rung
from runoff_replay.deciding.gaps import gap_of
from runoff_replay.deciding.search import Entry, Search
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.bound import CONFIDENCE
from runoff_replay.stats.intervals import rounded
from runoff_replay.stats.ladder import Evidence, tasks_to_pass, walk
from runoff_replay.trials.trials import trial_of_each, trials
from runoff_traces.format.vocabulary import Split


class Walk:
    """Making one takes it.

    Attributes:
        tried: The rungs, the baseline, its rivals and a single answer, on the certifying tasks.
        rungs: The ladder, with what the test of each rung showed.
        proven: The rungs that passed, and meet the limits on these tasks too.
        policy: The choice. None if no policy meets the limits.
        forced_by: The limits that rule the baseline out, where the choice did not pass the test.
        unproven: A cheaper rung whose estimate is within the tolerance, if there is one.
        best: The search's most accurate policy, if it is clearly ahead of the baseline here too.
    """

    def __init__(self, search: Search, parts: Parts, sweep: Sweep) -> None:
        self._search, self._goal, self._certifying = search, search.goal, parts.certifying
        self._tasks = len(parts.ordering) + len(parts.certifying)
        ladder, ahead = search.ladder(), search.most_accurate()
        policies = [search.single, *search.arms, *(entry.policy for entry in ladder)]
        split = Split.TEST if parts.test is parts.certifying else Split.CALIBRATION
        self.tried = trial_of_each(parts.certifying, split, policies, sweep)
        self._baseline = self.tried[search.baseline]
        self.rungs = self._tested(ladder)
        allowed = [rung for rung in self.rungs if not self._goal.broken_by(self.tried[rung.policy])]
        self.proven = [rung.policy for rung in allowed if rung.passed]

        self.forced_by: list[str] = []
        self.policy = self._chosen(allowed)
        self.unproven = self._unproven(allowed)
        self.best = None
        for trial in trials(parts.certifying, split, [ahead] if ahead else [], sweep):
            is_ahead = gap_of(trial, self._baseline).difference(0).above_margin
            if is_ahead and not self._goal.broken_by(trial):
                self.best, self.tried[trial.policy] = trial.policy, trial

    @property
    def is_unsettled(self) -> bool:
        """Whether several arms could be the best, and nothing passed against them all."""
        if self._goal.max_error_rate is not None or not self._search.baselines.rivals:
            return False
        return self.policy not in self.proven

    def guarantee(self) -> Guarantee | None:
        """None for a rung that the walk did not reach."""
        bounds: dict[Policy, float | None] = {self._search.baseline: 0.0}
        bounds |= {rung.policy: rung.lower_points for rung in self.rungs}
        if self.policy is None or self.is_unsettled or bounds[self.policy] is None:
            return None
        tasks = self._certifying
        return Guarantee(
            tasks=len(tasks),
            labelled_tasks=int(tasks.has_any(tasks.candidates.labels.given).sum()),
            confidence=CONFIDENCE,
            tolerance=self._goal.tolerance,
            lower_points=bounds[self.policy] or 0.0,
        )

    def more_tasks(self, policy: Policy) -> int | None:
        """About how many more would make a rung pass. None if no likely number would."""
        return tasks_to_pass(self._evidence(policy), self._goal.tolerance / 100, self._tasks)

    def _evidence(self, policy: Policy) -> list[Evidence]:
        possible = [self.tried[one] for one in self._search.baselines.possible]
        worst = self._search.entries[policy].worst_losses
        gaps = (gap_of(self.tried[policy], *other) for other in zip(possible, worst, strict=True))
        return [Evidence(gap.least, gap.groups, gap.worst_loss) for gap in gaps]

    def _tested(self, ladder: Sequence[Entry]) -> list[Rung]:
        evidence = [self._evidence(entry.policy) for entry in ladder]
        results = walk(evidence, self._goal.tolerance / 100)
        rungs = []
        for entry, against_each, result in zip_longest(ladder, evidence, results):
            trial = self.tried[entry.policy]
            rung = Rung(
                policy=entry.policy,
                row=trial.row,
                cost=float(trial.known_cost),
                points=rounded(100 * min(one.differences.mean() for one in against_each)),
                worst_loss=round(max(entry.worst_losses), 4),
            )
            if result is not None:
                bound, passed = result
                more = None if passed else self.more_tasks(entry.policy)
                bound = rounded(100 * bound, 4)
                rung = replace(rung, lower_points=bound, passed=passed, more_tasks=more)
            rungs.append(rung)
        return rungs

    def _chosen(self, allowed: Sequence[Rung]) -> Policy | None:
        if self._goal.max_error_rate is not None:  # These tasks are kept for the rate's own test.
            return self.rungs[0].policy if self.rungs else None
        if self.proven:
            return min(self.proven, key=self._cost)
        baseline = self._search.baseline
        broken = self._search.entries[baseline].broken or self._goal.broken_by(self._baseline)
        if not broken:
            return baseline
        self.forced_by = broken
        return allowed[0].policy if allowed else None

    def _unproven(self, allowed: Sequence[Rung]) -> Policy | None:
        near = [rung.policy for rung in allowed if rung.points >= -self._goal.tolerance]
        if not near or self.policy is None:
            return None
        cheapest = min(near, key=self._cost)
        return cheapest if self._cost(cheapest) < self._cost(self.policy) else None

    def _cost(self, policy: Policy) -> Fraction:
        return self.tried[policy].known_cost
