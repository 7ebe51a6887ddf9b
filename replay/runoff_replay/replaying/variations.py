"""What one policy would have done on the same tasks under deadlines, or on other schedules."""

import math
from dataclasses import replace
from typing import Final, NamedTuple

from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.replaying.replay import Replay
from runoff_replay.trials.figures import row_findings
from runoff_replay.trials.rows import Row
from runoff_replay.trials.trials import trials
from runoff_traces.format.vocabulary import Split

_MOST_STEPS: Final = 12
_MINUTE_MS: Final = 60_000
_PAST_THE_P95: Final = 1.15  # So that the curve is seen to level off.
_SPARES: Final = (0, 2, 6)


class Schedule(NamedTuple):
    """A policy with more or fewer calls in flight."""

    name: str
    row: Row


def schedules(task_set: TaskSet, policy: Policy, row: Row, sweep: Sweep) -> list[Schedule]:
    """The policy's other schedules, slowest first. One that draws all at once has none."""
    if not policy.definition.stops_early or policy.n < 3:
        return []
    eager = replace(policy, max_in_flight=None)
    named = {replace(policy, spare=0, max_in_flight=1): "one answer at a time"}
    for spare in _SPARES:
        if spare < policy.n - policy.opening:
            name = f"{spare} spare answers" if spare else "no spare answers"
            named[replace(eager, spare=spare)] = name
    named[replace(eager, spare=policy.n)] = "all answers at once"
    named.pop(policy, None)
    tried = trials(task_set, Split(row.split), list(named), sweep)
    return [Schedule(named[trial.policy], trial.row) for trial in tried]


def deadline_curve(
    task_set: TaskSet, policy: Policy, row: Row, like: Replay, wanted_ms: list[float], sweep: Sweep
) -> Replay | None:
    """The policy, cut off at even steps and at `wanted_ms`. None where its tasks have no times."""
    if not row.latency.p95_ms:
        return None
    deadlines_ms = {*_even_steps(row.latency.p95_ms * _PAST_THE_P95), *wanted_ms}
    policies = [replace(policy, deadline_ms=deadline_ms) for deadline_ms in sorted(deadlines_ms)]
    rows = [trial.row for trial in trials(task_set, Split(row.split), policies, sweep)]
    if not rows:
        return None
    findings = row_findings(rows)
    return replace(
        like, records=rows, diagnosis=None, diagnosis_by_arm={}, findings=findings, picks=None
    )


def _even_steps(last_ms: float) -> list[float]:
    """Round deadlines, up to the first that is no earlier than `last_ms`."""
    last_ms = min(max(last_ms, 1e-3), 1e11)
    unit_ms = _MINUTE_MS if last_ms > _MOST_STEPS * _MINUTE_MS / 2 else 1
    power = unit_ms * 10.0 ** math.floor(math.log10(last_ms / unit_ms / _MOST_STEPS))
    sizes = (size * power for size in (1, 2, 2.5, 5, 10))
    step = next(size for size in sizes if size * _MOST_STEPS >= last_ms)
    return [round(step * count, 9) for count in range(1, math.ceil(last_ms / step) + 1)]
