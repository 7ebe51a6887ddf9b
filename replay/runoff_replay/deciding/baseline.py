"""The baseline: the most accurate plain rule at the largest n, on the best single arm."""

from dataclasses import replace
from typing import NamedTuple

from runoff_replay.data.labels import Labelled
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.contenders import Contenders
from runoff_replay.deciding.gaps import gap_of
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.trials.trials import Trial, trials
from runoff_traces.format.vocabulary import Split


class Baselines(NamedTuple):
    arms: list[Policy]  # Each arm's best plain rule, the best arm first.
    rivals: list[Policy]  # The others among them that what is unknown could put first.

    @property
    def policy(self) -> Policy:
        return self.arms[0]

    @property
    def possible(self) -> list[Policy]:
        """A policy has to pass against each of these."""
        return [self.policy, *self.rivals]


def baselines_of(
    contenders: Contenders, task_set: TaskSet, labelled: Labelled, sweep: Sweep
) -> Baselines:
    """Without labels it is the first arm's vote. A few labels choose no other rule than that."""
    rules = slice(None) if labelled.shows_accuracy else slice(1)
    policies = [policy for arms in contenders.each_arm for policy in contenders.plain(arms)[rules]]
    if len(policies) == 1 or labelled is Labelled.NONE:
        return Baselines(policies, [])
    tried = trials(task_set, Split.CALIBRATION, policies, replace(sweep, timed=False))
    best: dict[tuple[str, ...], Trial] = {}
    for trial in sorted(tried, key=_rank):
        best.setdefault(trial.policy.arms, trial)
    first, *others = best.values()
    rivals = [other.policy for other in others if gap_of(first, other).least_mean < 0]
    return Baselines([trial.policy for trial in best.values()], rivals)


def _rank(trial: Trial) -> tuple[float, float, float]:
    """By its accuracy where that is known. A tie goes to the better known, then to the cheaper."""
    unknown = round(float(trial.performance.unknown.sum()), 9)
    accuracy = trial.correct / max(trial.tasks - unknown, 1)
    return -round(accuracy, 9), unknown, float(trial.known_cost)
