"""What `decide` found, and the policy file that freezes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Literal, TypeAlias

import msgspec
import polars as pl

from runoff_replay.data.costs import Unit
from runoff_replay.data.labels import Labelled
from runoff_replay.data.task_set import TaskSet
from runoff_replay.deciding.goal import Goal
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.policy_file import Setup
from runoff_replay.stats.intervals import Difference
from runoff_replay.trials.profile import Profile
from runoff_replay.trials.rows import Row, frame_of
from runoff_traces.base.documents import Result, encode, money_text
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import write_atomically
from runoff_traces.base.findings import Finding
from runoff_traces.format.scale import Scale

Verdict: TypeAlias = Literal[
    "ship", "cannot tell", "worse", "contradicted", "blocked", "cannot certify", "no policy"
]

_NOT_FROZEN: Final = {
    "no policy": "No policy meets the limits",
    "contradicted": "The held-out tasks contradict the choice",
    "blocked": "A blocking finding makes the figures doubtful",
}


@dataclass(frozen=True, slots=True)
class Contender:
    """A policy, on the tasks that chose it and on those that report it. Quote the `test` row."""

    policy: Policy
    calibration: Row
    test: Row

    def document(self) -> dict[str, Any]:
        return {
            **_named(self.policy),
            "calibration": self.calibration.document(),
            "test": self.test.document(),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Rung:
    """A policy of the ladder, on the tasks that certify. Points are its own less the baseline's."""

    policy: Policy
    row: Row
    cost: float  # The known cost of a task, in the decision's `cost_unit`. For display only.
    points: float
    worst_loss: float  # The most accuracy, from 0 to 1, that it can lose on one task.
    lower_points: float | None = None  # None, like `passed`, below the first rung that failed.
    passed: bool | None = None
    more_tasks: int | None = None  # If it failed: about how many more would make it pass.

    def document(self) -> dict[str, Any]:
        return {
            **_named(self.policy),
            "text": str(self.policy),
            "cost": self.cost,
            "cost_per_task_usd": money_text(self.row.cost_per_task_usd),
            "points": self.points,
            "worst_loss": self.worst_loss,
            "lower_points": self.lower_points,
            "passed": self.passed,
            "more_tasks": self.more_tasks,
        }


class Guarantee(msgspec.Struct, frozen=True, kw_only=True):
    """At this confidence, the chosen policy's accuracy less the baseline's is above the bound."""

    tasks: int
    labelled_tasks: int  # On the others, any answer but the baseline's counted as a loss.
    confidence: float
    tolerance: float
    lower_points: float


class Certificate(msgspec.Struct, frozen=True, kw_only=True):
    """The error rate among test answers, on prefix pools, with one task from each group."""

    max_error_rate: float
    accepted: int
    errors: int
    upper_bound: float  # One-sided, at 95%.
    certified: bool
    more_tasks: int | None  # About how many more would certify it, if the rate held.


@dataclass(frozen=True, kw_only=True)
class Decision(Result):
    """The policy to run, how sure that is, and the evidence.

    Quote the contenders' `test` rows, which are all from the tasks in `reported_on`.
    """

    verdict: Verdict
    chosen: Contender | None  # None if no policy meets the limits.
    baseline: Contender  # The most accurate plain rule at the largest n, on the best single arm.
    single: Contender  # One candidate from the baseline's arm.
    arms: list[Contender]  # The same as the baseline for each arm, if there are several.
    unproven: Contender | None = None  # Cheaper, and within the tolerance on its estimate alone.
    unproven_more_tasks: int | None = None  # About how many more tasks would prove it.
    best: Contender | None = None  # Clearly more accurate than the baseline.
    best_against_baseline: Difference | None = None
    guarantee: Guarantee | None = None
    labelled: Labelled
    unsettled_arms: Sequence[str] = ()  # Each could be the best, and nothing passed against all.
    assumed_top_scores: Mapping[str, float] = field(default_factory=dict)
    ladder: Sequence[Rung] = ()
    against_baseline: Difference | None = None
    against_single: Difference | None = None
    certificate: Certificate | None = None
    forced_by: Sequence[str] = ()  # The limits that rule the baseline out, if no rung passed.
    too_few_tasks: bool = False
    profile: Profile | None = field(default=None, repr=False)  # Of the policy that is frozen.
    goal: Goal
    seed: int
    split: Literal["declared", "seeded"]
    cost_unit: Unit
    findings: Sequence[Finding]
    input_sha256: dict[str, str]
    setup: Setup = field(repr=False)
    quality_scale: Scale | None
    reported_tasks: TaskSet = field(repr=False, compare=False)
    ordering_tasks: int
    policies_tried: int
    replay_tried: Callable[[], list[Row]] = field(repr=False, compare=False)
    find_disputed: Callable[[], pl.DataFrame] = field(repr=False, compare=False)

    @property
    def reported_on(self) -> tuple[str, ...]:
        return tuple(self.reported_tasks.tasks["task_id"])

    @property
    def freezes(self) -> Literal["chosen", "unproven", "best"]:
        """The chosen policy, unless another was asked for and there is one."""
        if self.goal.unproven and self.unproven:
            return "unproven"
        return "best" if self.goal.best and self.best else "chosen"

    @property
    def frozen(self) -> Contender | None:
        """The contender that `save` writes."""
        return {"chosen": self.chosen, "unproven": self.unproven, "best": self.best}[self.freezes]

    @property
    def has_proven_gain(self) -> bool:
        """False if the frozen policy costs more than a single answer and may be no better."""
        return all(finding.code != "no_proven_gain" for finding in self.findings)

    @property
    def keeps_every_answer(self) -> bool:
        """Whether the frozen policy is the baseline, stopped only once its answer is certain."""
        policy = self.frozen and self.frozen.policy
        return any(rung.policy == policy and not rung.worst_loss for rung in self.ladder)

    @property
    def can_freeze(self) -> bool:
        return self.verdict not in _NOT_FROZEN

    @property
    def passed(self) -> bool:
        """Whether the command exits with 0."""
        return self.can_freeze and self.verdict != "cannot certify"

    @property
    def policy(self) -> Policy:
        """The policy to run, with its arms' settings. Raises InputError if there is none."""
        if self.frozen is None:
            raise InputError("No policy meets the limits.")
        policy = self.frozen.policy
        used = {"", *policy.all_arms, *self.baseline.policy.all_arms}
        arms = {name: settings for name, settings in self.setup.arms.items() if name in used}
        return replace(policy, setup=msgspec.structs.replace(self.setup, arms=arms))

    @cached_property
    def records(self) -> list[Row]:
        """Every policy that was tried, on the tasks that ordered the ladder."""
        return self.replay_tried()

    @cached_property
    def to_label(self) -> pl.DataFrame:
        """The ids of a candidate for each answer whose label matters, the most useful first."""
        return self.find_disputed()

    @cached_property
    def rows(self) -> pl.DataFrame:
        return frame_of(self.records)

    def save(self, path: str | Path) -> None:
        """Freeze the policy in a file, with the hashes of its inputs and the evidence for it.

        Raises InputError if the verdict is `no policy`, `contradicted` or `blocked`.
        """
        if not self.can_freeze:
            raise InputError(f"{_NOT_FROZEN[self.verdict]}, so there is no policy to freeze.")
        evidence = self.document()
        if self.freezes != "chosen":  # What was shown of the chosen one is not true of this.
            evidence.update(chosen=evidence[self.freezes], guarantee=None)
            evidence.update(against_baseline=None, against_single=None)
        hashes = evidence.pop("input_sha256")
        frozen = {**self.policy.file_document(), "input_sha256": hashes, "evidence": evidence}
        write_atomically(Path(path), msgspec.json.format(encode(frozen)) + b"\n")

    def contents(self) -> dict[str, Any]:
        goal = self.goal
        return {
            "verdict": self.verdict,
            "chosen": self.chosen and self.chosen.document(),
            "guarantee": self.guarantee,
            "unproven": self.unproven and self.unproven.document(),
            "unproven_more_tasks": self.unproven_more_tasks,
            "best": self.best and self.best.document(),
            "best_against_baseline": self.best_against_baseline,
            "labelled": self.labelled,
            "quality_scale": self.quality_scale,
            "baseline": self.baseline.document(),
            "single": self.single.document(),
            "arms": [contender.document() for contender in self.arms],
            "against_baseline": self.against_baseline,
            "against_single": self.against_single,
            "ladder": [rung.document() for rung in self.ladder],
            "certificate": self.certificate,
            "profile": self.profile,
            "tolerance": goal.tolerance,
            "limits": {
                "max_n": goal.max_n,
                "max_cost_per_task": money_text(goal.max_cost_per_task),
                "max_p95_ms": goal.max_p95_ms,
                "max_error_rate": goal.max_error_rate,
            },
            "forced_by": self.forced_by,
            "policies_tried": self.policies_tried,
            "ordering_tasks": self.ordering_tasks,
            "seed": self.seed,
            "split": self.split,
            "cost_unit": self.cost_unit,
            "caveats": self.caveats,
            "input_sha256": self.input_sha256,
        }


def _named(policy: Policy) -> dict[str, Any]:
    return {"policy": policy.name, "n": policy.n, **policy.settings()}
