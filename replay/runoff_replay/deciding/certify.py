"""Two checks on a chosen policy: its error rate, and that unknown cost did not choose it."""

from dataclasses import replace
from fractions import Fraction
from typing import Final

import numpy as np
import polars as pl

from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.decision import Certificate
from runoff_replay.deciding.search import Search
from runoff_replay.engine.pairing import answers_of
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.stats.intervals import error_bound, more_tasks
from runoff_replay.trials.trials import Trial, trials
from runoff_traces.base.errors import InputError, listed
from runoff_traces.format.vocabulary import Split

_MOST_RIVALS: Final = 50
_WORTH_KNOWING: Final = Fraction(1, 20)  # Of the chosen policy's cost.


def error_certificate(test: TaskSet, policy: Policy, rate: float, sweep: Sweep) -> Certificate:
    """The binomial bound needs independent yes-or-no trials, so no pool and no group repeats."""
    tasks = len(test)
    if test.clusters is not None:
        test = test.where(pl.Series(test.clusters).is_first_distinct().to_numpy())
    (performance,) = replace(sweep, pools="prefix", paired=True).performances(test, [policy])
    answers = answers_of(test, performance)  # One that is unknown counts as given, and as wrong.
    accepted = int(np.sum(answers.in_doubt[:, 0] | (performance.picked > 0)))
    errors = accepted - int(np.sum(answers.quality == 1))
    bound = error_bound(errors, accepted)
    return Certificate(
        max_error_rate=rate,
        accepted=accepted,
        errors=errors,
        upper_bound=round(bound, 6),
        certified=bound <= rate,
        more_tasks=more_tasks(
            tasks, lambda times: error_bound(errors * times, accepted * times) <= rate
        ),
    )


def refuse_doubtful_ranking(task_set: TaskSet, chosen: Policy, search: Search) -> None:
    """Raises InputError if unknown cost may hide that a rival is clearly cheaper.

    A rival is about as accurate as the chosen policy, and lost to it on known cost. An unknown call
    that two policies both launch cannot change which of them is cheaper.
    """
    found = search.entries[chosen]
    enough = found.gain - search.goal.tolerance / 100
    rivals = [
        entry.policy
        for entry in sorted(search.allowed, key=lambda entry: entry.cost)
        if entry is not found and entry.cost >= found.cost and entry.gain >= enough
    ]
    policies = [chosen, *rivals[:_MOST_RIVALS]]
    ours, *others = trials(
        task_set, Split.CALIBRATION, policies, replace(search.sweep, timed=False)
    )
    for rival in others:
        saving = ours.known_cost + _may_add(ours, rival) - rival.known_cost
        if ours.upper_cost is not None and saving <= _WORTH_KNOWING * ours.known_cost:
            continue
        cause = "some calls' usage is unknown. `runoff account` names them. Record it"
        if unpriced := task_set.candidates.spending.unpriced_models:
            cause = f"there is no price for {listed(unpriced)}. Add it to the prices"
        raise InputError(
            f"{task_set.name}: cannot rank by cost. {chosen} is the choice on known cost, but "
            f"{rival.policy} may be cheaper, because {cause}, or pass `allow_unknown=True` to "
            "rank on known cost."
        )


def _may_add(ours: Trial, rival: Trial) -> Fraction:
    """The most that unknown calls can add to a task's cost beyond what they add to the rival's."""
    theirs = rival.performance.at_risk
    most = sum(
        np.maximum(0, slack - theirs.get(part, 0)).sum()
        for part, slack in ours.performance.at_risk.items()
    )
    return Fraction(float(most)) / (ours.tasks * ours.units)
