"""Why tasks are lost: to calls that gave no answer, to the model, or to the selection."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import msgspec
import numpy as np
import polars as pl

from runoff_replay.arrays import Floats
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.performance import Performance
from runoff_replay.engine.sweep import PoolKind, Sweep
from runoff_replay.policies.policy import Policy
from runoff_replay.replaying.diagnose_scores import (
    MOST_LISTED,
    Verifier,
    diagnose_score,
    score_sentences,
)
from runoff_replay.trials.lineup import plain_policies
from runoff_traces.base.errors import counted, listed
from runoff_traces.format.scale import Scale
from runoff_traces.format.vocabulary import Outcome

# For each way in which a call gives no answer: what to call it, and what to do about it.
_LOSSES: Final = {
    "failed": ("calls that failed", "Record those again before you judge the model."),
    "cut_off": (
        "replies that were cut off",
        "If they reached the token limit, raise `max_tokens`.",
    ),
    "unanswered": (
        "replies in which no answer was found",
        "Check that `extract` suits the prompt, and use `runoff grade` to try another.",
    ),
}
# By the code of a finding that explains the losses better than the counts do.
_EXPLAINED: Final = {
    "gold_answers": "These counts mean nothing while the answers are the references.",
    "nothing_right": "With no right answer at all, check the extractor and the grader first.",
    "answers_never_agree": "No two answers agree, so extract them before you judge any rule.",
    "identical_samples": "The samples do not differ: check the temperature, the seed and caches.",
}


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """Of both splits together, at n, under the most accurate plain rule.

    Over all pools, counts of tasks are means, and so need not be whole. A rating counts as its
    share of the scale.
    """

    findings: list[str]
    tasks: int
    n: int
    pools: PoolKind
    policy: str
    correct_tasks: float
    never_generated_tasks: float
    missed_tasks: float
    # Those of never_generated_tasks in which at least half of the calls gave no answer, by cause.
    lost_tasks: dict[str, float]
    never_generated: list[str]  # Task ids. Like `missed`, at most MOST_LISTED.
    missed: Any  # In the recorded order: task_id, split, selected_id and correct_candidates.
    missed_in_order: int  # How many rows that would have without the limit.
    verifiers: list[Verifier]


def diagnose(task_set: TaskSet, scores: Sequence[str], n: int, sweep: Sweep) -> Diagnosis:
    policies = plain_policies(task_set, scores, n)
    sweep = replace(sweep, timed=False)
    measured = zip(policies, sweep.performances(task_set, policies), strict=True)
    policy, performance = max(measured, key=lambda pair: round(pair[1].correct.sum(), 9))
    in_order = performance
    if sweep.pools == "all":
        (in_order,) = replace(sweep, pools="prefix").performances(task_set, [policy])
    never = 1 - performance.available
    ids = task_set.tasks["task_id"]
    diagnosis = Diagnosis(
        findings=[],
        tasks=len(task_set),
        n=n,
        pools=sweep.pools,
        policy=str(policy),
        correct_tasks=_total(performance.correct),
        never_generated_tasks=_total(never),
        missed_tasks=_total(performance.available - performance.correct),
        lost_tasks=_lost(task_set, n, sweep.pools, never),
        never_generated=ids.filter(performance.available < 1e-9).head(MOST_LISTED).to_list(),
        missed=_missed(task_set, in_order, n),
        missed_in_order=int((in_order.available > in_order.correct).sum()),
        verifiers=[diagnose_score(task_set, score, n, sweep) for score in scores],
    )
    scale = task_set.origin.quality_scale
    codes = {finding.code for finding in task_set.findings()}
    if scores:  # They pick as well among answers that never agree.
        codes.discard("answers_never_agree")
    summary = _of_quality(diagnosis, policy, scale) if scale else _summary(diagnosis, policy, codes)
    sentences = [summary]
    for verifier in diagnosis.verifiers:
        sentences += score_sentences(verifier, n, scale)
    return msgspec.structs.replace(diagnosis, findings=sentences)


def _total(shares: Floats) -> float:
    total = round(float(shares.sum()), 2)
    return int(total) if total.is_integer() else total


def _lost(task_set: TaskSet, n: int, kind: PoolKind, never: Floats) -> dict[str, float]:
    """The tasks without a right answer that are mostly calls without one, by the chief cause."""
    candidates, table = task_set.candidates, task_set.candidates.recording.candidates
    failed = table["outcome"].ne_missing(Outcome.SUCCESS.value).to_numpy()
    causes = [failed, candidates.cut_off, ~candidates.has_answer]  # In the order of _LOSSES.
    cause = np.select(causes, range(len(_LOSSES)), len(_LOSSES))
    rows = task_set.rows_of(None, n).ravel() if kind == "prefix" else task_set.holds()
    width = len(_LOSSES) + 1
    cells = candidates.task[rows].astype(np.int64) * width + cause[rows]
    counts = np.bincount(cells, minlength=width * len(candidates.pool_size)).reshape(-1, width)
    losses, answered = counts[task_set.numbers, :-1], counts[task_set.numbers, -1]
    is_lost, chief = losses.sum(axis=1) >= answered, losses.argmax(axis=1)
    return {name: _total(never[is_lost & (chief == code)]) for code, name in enumerate(_LOSSES)}


def _missed(task_set: TaskSet, in_order: Performance, n: int) -> pl.DataFrame:
    shown = np.flatnonzero(in_order.available > in_order.correct)[:MOST_LISTED]
    quality = task_set.candidates.quality[task_set.rows_of(None, n)[shown]]
    return task_set.tasks[shown].select(
        "task_id",
        "split",
        selected_id=task_set.picked_values("candidate_id", in_order.pick).gather(shown),
        correct_candidates=(quality > in_order.correct[shown, None]).sum(axis=1),
    )


def _summary(found: Diagnosis, policy: Policy, codes: set[str]) -> str:
    never, missed = found.never_generated_tasks, found.missed_tasks
    mean = " on average over all pools" if found.pools == "all" else ""
    right = f"{found.correct_tasks:,} of {counted(found.tasks, 'task')}"
    sentences = [f"At n={found.n}, {_named(found, policy)} gets {right} right{mean}."]
    if never or missed:
        sentences.append(
            f"A right answer was generated and missed on {missed:,}{_examples(found)}, "
            f"and never generated on {never:,}."
        )
        sentences += [
            f"Of the latter, {count:,} went mostly to {_LOSSES[cause][0]}."
            for cause, count in found.lost_tasks.items()
            if count
        ]
        sentences.append(_remedy(found, codes))
    return " ".join(sentences)


def _of_quality(found: Diagnosis, policy: Policy, scale: Scale) -> str:
    picked, best = (
        scale.quality_at(total / found.tasks)
        for total in (found.correct_tasks, found.correct_tasks + found.missed_tasks)
    )
    return (
        f"At n={found.n}, {_named(found, policy)} gets a mean quality of {picked:.3g}. Always "
        f"picking the best of those candidates would get {best:.3g}."
    )


def _named(found: Diagnosis, policy: Policy) -> str:
    if len(found.verifiers) > 1 and policy.score:
        return f"{policy.name} on {policy.score}"
    return policy.name


def _examples(found: Diagnosis) -> str:
    names = found.missed["task_id"]
    if names.is_empty():
        return ""
    if found.pools == "all" or found.missed_tasks > MOST_LISTED:
        return f" (such as {', '.join(names.head(3))})"
    return f" ({listed(names, 3)})"


def _remedy(found: Diagnosis, codes: set[str]) -> str:
    lost = sum(found.lost_tasks.values())
    unsolved, missed = found.never_generated_tasks - lost, found.missed_tasks
    if lost and lost >= max(unsolved, missed):
        cause = max(found.lost_tasks, key=found.lost_tasks.__getitem__)
        return f"That is the largest loss. {_LOSSES[cause][1]}"
    for code, explanation in _EXPLAINED.items():
        if code in codes:
            return explanation
    if missed > unsolved:
        return "Selection loses more: improve the rule or the verifier."
    if unsolved > missed:
        return "Generation is the limit: improve the model or the prompt, or draw more."
    return "Generation and selection lose as much as each other."
