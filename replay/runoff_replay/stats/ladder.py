"""Testing policies in a fixed order, so that the chance of any false pass stays at 5%.

This is fixed-sequence testing (Learn then Test, arXiv 2110.01052), with the order learned on
other tasks (Pareto Testing, arXiv 2210.07913). It works on arrays, and knows nothing of policies.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.stats.bound import lower_bound
from runoff_replay.stats.intervals import more_tasks

FEWEST_TASKS: Final = 10  # Or groups. With fewer, no figure is worth acting on.
_STEP: Final = 0.95  # Every rung is a chance to fail, so it has to save at least a twentieth.
_ENOUGH_TO_ORDER: Final = 3000
_ENOUGH_WITHOUT_LABELS: Final = 6
_Z: Final = 1.645
_UNSEEN: Final = 3  # A kind of task that n tasks did not show may still be 3 in every n.
_ROUNDING: Final = 1e-9


class Evidence(NamedTuple):
    """A rung against one baseline."""

    differences: Floats  # For each task, the least that it can be.
    groups: Ints | None
    worst_loss: float


def ordering_count(groups: int, *, label_free: bool) -> int:
    """How many of the tasks, or of their groups, order the ladder. The rest certify it.

    `label_free` says that there is one possible baseline, and that worst losses are known.
    Then the order hardly depends on labels, so fewer tasks are spent on it.
    """
    third = max(1, groups // 3)
    enough = _ENOUGH_WITHOUT_LABELS if label_free else _ENOUGH_TO_ORDER
    return min(third, max(enough, groups // 10))


def expected_bound(differences: Floats, worst_loss: Floats | float, later_tasks: int) -> Floats:
    """About the lower bound that a policy can count on, on tasks that are still to come.

    `differences` is [task] for one policy, or [policy, task] with a worst loss for each.
    """
    seen = differences.shape[-1]
    variance = (np.square(differences).sum(axis=-1) + np.square(worst_loss)) / (seen + 1)
    error = _Z * np.sqrt(variance * (1 / seen + 1 / later_tasks))
    margin = np.hypot(error, _UNSEEN * worst_loss / later_tasks)
    bound: Floats = differences.mean(axis=-1) - margin
    return bound


def rungs(
    expected_bounds: Floats, costs: Floats, baseline_cost: float, always: Container[int] = ()
) -> list[int]:
    """The policies to test, safest first, each clearly cheaper than all before it.

    Of policies that are alike in both figures, the first is taken. One that is `always` wanted
    only has to be clearly cheaper than the baseline.
    """
    kept, last_cost = [], baseline_cost
    for index in np.lexsort((costs, -expected_bounds.round(9))).tolist():
        if costs[index] < _STEP * last_cost:
            kept.append(index)
            last_cost = costs[index]
        elif index in always and costs[index] < _STEP * baseline_cost:
            kept.append(index)
    return kept


def least_bound(evidence: Sequence[Evidence], tolerance: float, times: float = 1) -> float:
    """A rung's lower bound against whichever of the possible baselines it does worst."""
    return min(
        lower_bound(differences, groups, worst_loss=worst_loss, tolerance=tolerance, times=times)
        for differences, groups, worst_loss in evidence
    )


def walk(ladder: Iterable[Sequence[Evidence]], tolerance: float) -> Iterator[tuple[float, bool]]:
    """Each rung's lower bound and whether it passed, down to the first that fails."""
    for evidence in ladder:
        bound = least_bound(evidence, tolerance)
        passed = bound >= -tolerance - _ROUNDING
        yield bound, passed
        if not passed:
            return


def tasks_to_pass(evidence: Sequence[Evidence], tolerance: float, tasks: int) -> int | None:
    """About how many to add to the `tasks` that these came from, for a rung to pass.

    None if no likely number would do.
    """
    enough = -tolerance - _ROUNDING
    return more_tasks(tasks, lambda times: least_bound(evidence, tolerance, times) >= enough)
