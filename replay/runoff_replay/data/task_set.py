"""The tasks of a recording that can be replayed, and the policies that they can support."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np
import polars as pl

from runoff_accounting.prices import Tariff
from runoff_replay.arrays import Flags, Ints
from runoff_replay.data.arms import with_models_as_arms
from runoff_replay.data.candidates import Candidates
from runoff_replay.data.labels import SCORED, require_labels
from runoff_replay.data.scores import score_among
from runoff_replay.data.task_pools import TaskPools
from runoff_replay.policies.policy import Policy, parse_policy
from runoff_replay.policies.rule import Rule
from runoff_replay.policies.rules.votes import NO_NEGATIVE_SCORES
from runoff_replay.policies.settings import AnyRule
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, blockers, warning
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Split
from runoff_traces.tables.assembly import refuse
from runoff_traces.tables.parts import grading_advice
from runoff_traces.tables.schema import IS_TASK, Recording

_MOST_LEFT_OUT: Final = 0.05  # The share of tasks that may be left out without being asked to.
_FEWEST_TO_SPARE_ONE: Final = 10
_LAB_SIZE: Final = 4
_NOTHING_TO_LABEL: Final = ("cut_off", "many_calls_failed", "no_answer_found")


@dataclass(frozen=True)
class TaskSet(TaskPools):
    """The tasks whose answers count. `left_out` says why the recording's others are not here."""

    left_out: tuple[Finding, ...] = ()

    @staticmethod
    def of(
        recording: Recording,
        tariff: Tariff | None = None,
        *,
        arms: Sequence[str] = (),
        labelled_only: bool = False,
        keeps_unlabelled: bool = False,
    ) -> "TaskSet":
        """The tasks whose answers count. Raises InputError if there are none.

        Tasks that lack a label are left out with `labelled_only`. Otherwise a few are, unless it
        `keeps_unlabelled`. A recording with no labels at all is taken whole.
        """
        name = recording.origin.name
        if recording.origin.not_replayable:
            raise InputError(recording.origin.not_replayable)
        if recording.candidates.is_empty():
            raise InputError(f"{name}: holds no candidates to choose among.")
        candidates = Candidates(with_models_as_arms(recording), tariff)
        task_set = _where(candidates, SCORED).only_arms(arms)
        if not len(task_set):
            raise InputError(f"{name}: no task ran to its end. Finish the run with `resume=True`.")
        if not candidates.has_labels or (keeps_unlabelled and not labelled_only):
            return task_set
        return task_set._labelled(however_few=labelled_only)

    def require_labels(self) -> None:
        """Raises InputError if there are none, with the likely cause."""
        if not self.has_labels:
            for found in blockers(self.candidates.as_recorded.suspicions(None)):
                if found.code in _NOTHING_TO_LABEL:
                    raise InputError(f"{self.name}: has no labels. {found}")
            require_labels(self.candidates.recording)

    @property
    def promised_size(self) -> int:
        """The size that the source's format promises every pool. A smaller one is a fault."""
        is_lab = self.origin.default_threshold is not None
        return _LAB_SIZE if is_lab and len(self.split(Split.CALIBRATION)) else 0

    def with_enough(self, n: int | None = None) -> "TaskSet":
        """Without the few tasks whose small pools would hold all the others below n.

        Without an n, only pools that stand apart from the rest of their arm's count as small.
        """
        if self.ran_live or self.promised_size or len(self) < _FEWEST_TO_SPARE_ONE:
            return self
        short = np.zeros(len(self), bool)
        for arm in self.arms or (None,):
            sizes = self.sizes_of(arm)
            short |= sizes < _enough(np.sort(sizes), n)
        if short.all():
            return self
        return self._without(short, "short_pools", "for having fewer candidates than the others")

    @cached_property
    def timing_sample(self) -> "TaskSet":
        """The recording's tasks that were repeated at other fan-outs to time them."""
        sample = _where(self.candidates, pl.col("whole") & (pl.col("split") == Split.TIMING.value))
        return replace(sample, kept_arms=self.kept_arms)

    def scores(self, wanted: Sequence[str], *, required: bool = False) -> list[str]:
        """The scores asked for, or else all. Raises InputError for one that is not there."""
        names = self.candidates.score_names
        if not wanted and (names or not required):
            return names
        return [score_among(names, name, self.name) for name in dict.fromkeys(wanted or [""])]

    def scores_for(self, rule: Rule, scores: Sequence[str]) -> Sequence[str | None]:
        """The scores that a rule can use, or None if it needs none. Empty if it cannot run."""
        if rule.needs_answer and not self.candidates.has_answers:
            return []
        if rule.needs_times and not self.has_times:
            return []
        if not rule.needs_score:
            return [None]
        return [score for score in scores if not (rule.adds_scores and self._has_negative(score))]

    def require_whole_pools(self) -> None:
        """Raises InputError for a live run."""
        if self.ran_live:
            raise InputError(
                f"{self.name}: is a live run, whose policy chose what to draw and verify, so its "
                "candidates cannot be shuffled into other pools. Record a run without `policy`."
            )

    def _has_negative(self, score: str) -> bool:
        return bool((self.candidates.draws(score).pool.score < 0).any())

    def live_policy(self, rules: Iterable[AnyRule] = ()) -> Policy:
        """The policy that ran these tasks. If its rule is the user's, it must be among `rules`."""
        documents = self.tasks["policy"].fill_null("").unique()
        place, rules = f"{self.name}, its policy", list(rules)
        policies = [parse_policy(text.encode(), place, rules) for text in documents if text]
        if "" in documents or len(set(policies)) > 1:
            raise InputError(
                f"{self.name}: its tasks were not all run by the same policy. Read it with "
                '`by="policy"`, compare it with one policy, or narrow it with `since`.'
            )
        return self.fit(policies[0])

    def was_run_by(self, policy: Policy) -> bool:
        """Whether this is a live run of the policy, so that nothing needs to be simulated."""
        try:
            return self.ran_live and self.live_policy(one.rule for one in policy.stages) == policy
        except InputError:
            return False

    def fit(self, policy: Policy) -> Policy:
        """The policy with its scores and arms named. Raises InputError if the data lacks them."""
        if policy.definition.needs_answer and not self.candidates.has_answers:
            fault = f"{self.name}: holds no answers, so {policy.name} cannot be replayed."
            advice = grading_advice(self.origin.parts)
            raise InputError(f"{fault} {advice or ''}".strip())
        arms, score = policy.arms, None
        if not self.ran_live:  # A live run may never have needed one of its arms.
            for arm in arms or (None,):
                self.arm_number(arm)
            if not arms and len(self.candidates.arms) > 1:
                arms = self.arms
        if policy.needs_score:
            score = self._score_for(policy)
        return replace(policy, score=score, arms=arms, then=policy.then and self.fit(policy.then))

    def findings(self, scores: Sequence[str] | None = None) -> list[Finding]:
        """What a reader of any figure has to know. `scores` are those in use, if not all are."""
        recording, tariff = self.candidates.recording, self.candidates.tariff
        found = list(recording.origin.findings)
        is_absent = ~pl.col("whole") & ~pl.col("task").is_in(self.tasks["task"].implode())
        if len(broken := recording.tasks.filter(is_absent, IS_TASK)["task_id"]):
            said = f"Left out, as interrupted or missing a span: {listed(broken)}."
            found.append(warning("tasks_left_out", said, len(broken), broken))
        found.extend(self.left_out)
        found.extend(self._lost_calls(scores))
        found.extend(self.candidates.spending.findings())
        found.extend(tariff.findings if tariff else ())
        found.extend(self.candidates.as_recorded.suspicions(scores))
        return found

    @property
    def how_to_mend(self) -> str:
        """How to get the candidates that are missing or were lost."""
        origin = self.origin
        if not any(manifest.plan.n for manifest in origin.manifests):
            return "Make those calls, and add them to the source."
        return f"Repeat the run that made {origin.name}, with `resume=True`, to make those calls."

    def _lost_calls(self, scores: Sequence[str] | None) -> Iterator[Finding]:
        if self.ran_live:  # Its users met those failures, and its policy cancels on purpose.
            return
        candidates = self.candidates.as_recorded
        names = candidates.score_names if scores is None else scores
        lost = np.logical_or.reduce([candidates.unknown(name) for name in (None, *names)])
        lost &= replace(self, candidates=candidates).holds()
        if not lost.any():
            return
        table = candidates.recording.candidates.filter(lost)
        calls = candidates.recording.calls.join(table, on=["task", "launch"], how="semi")
        causes = calls["error_type"].drop_nulls().unique(maintain_order=True)
        arms = table["arm"].drop_nulls().unique(maintain_order=True)
        tasks = table["task_id"].unique(maintain_order=True)
        which = counted(table.height, "candidate") + (f" of {listed(arms)}" if len(arms) else "")
        why = f" ({listed(causes)})" if len(causes) else ""
        said = (
            f"Calls for {which} were cut short or failed for a reason that may pass{why}, in "
            f"{counted(len(tasks), 'task')}: {listed(tasks)}. Those are unknown, and not wrong."
        )
        yield warning("passing_failures", said, table.height, tasks, self.how_to_mend)

    def _score_for(self, policy: Policy) -> str:
        names = self.candidates.score_names
        if self.ran_live and (not names or (policy.score and policy.score not in names)):
            return policy.score or DEFAULT_SCORE  # No candidate got as far as being verified.
        score = score_among(names, policy.score, self.name)
        if policy.definition.adds_scores and self._has_negative(score):
            refuse(
                self.name,
                self.candidates.recording.scores,
                (pl.col("name") == score) & (pl.col("score") < 0),
                "candidate {task_id}/{candidate_id} has the {name} {score}. "
                + NO_NEGATIVE_SCORES.removesuffix("."),
            )
        return score

    def _labelled(self, *, however_few: bool) -> "TaskSet":
        candidates = self.candidates
        missing = np.flatnonzero(candidates.labels.missing & self.holds())
        lacking = np.isin(self.numbers, candidates.task[missing])
        count = int(lacking.sum())
        if count == len(self) or (count > _MOST_LEFT_OUT * len(self) and not however_few):
            first = candidates.recording.candidates.row(int(missing[0]), named=True)
            fix = "Add the labels, or make them with `runoff grade`."
            if count < len(self):
                fix += f" `labelled_only=True` uses the other {counted(len(self) - count, 'task')}."
            raise InputError(
                f"{self.name}: task {first['task_id']} has no label for candidate "
                f"{first['candidate_id']}, and {count:,} of {counted(len(self), 'task')} lack a "
                f"label in all. {fix}"
            )
        return self._without(lacking, "unlabelled_tasks", "for lacking a label")

    def _without(self, dropped: Flags, code: str, reason: str) -> "TaskSet":
        if not len(names := self.tasks["task_id"].filter(dropped)):
            return self
        said = f"Left out {counted(len(names), 'task')} {reason}: {listed(names)}."
        finding = warning(code, said, len(names), names)
        return replace(self.where(~dropped), left_out=(*self.left_out, finding))


def for_replay(recording: Recording) -> Recording:
    """Without the columns that only describe calls to people, which take much of its memory."""
    return replace(
        recording,
        tasks=recording.tasks.drop("trace_id"),
        candidates=recording.candidates.drop("answer"),
        calls=recording.calls.drop("task_id", "candidate_id", "response_id"),
    )


def _enough(ordered: Ints, n: int | None) -> int:
    """The size below which a pool is left out. It never leaves out more than a few."""
    smallest = ordered[: math.ceil(len(ordered) * _MOST_LEFT_OUT) + 1]
    if n is not None:
        return min(n, int(smallest[-1]))
    if smallest[-1] == ordered[len(ordered) // 2]:
        return int(smallest[-1])
    after_a_gap = smallest[1:][smallest[1:] > 2 * smallest[:-1]]
    return int(after_a_gap.max(initial=0))


def _where(candidates: Candidates, kept: pl.Expr) -> TaskSet:
    tasks = candidates.recording.tasks.with_columns(
        pl.col("split").fill_null(Split.TEST.value), pool_size=candidates.pool_size
    )
    return TaskSet(tasks.filter(kept), candidates)
