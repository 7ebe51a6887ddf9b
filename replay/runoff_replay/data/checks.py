"""The checks that every source gets before any verdict."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.labels import SCORED, Labels, has_labels
from runoff_replay.data.symptoms import Tally, symptoms
from runoff_replay.policies.pool import NO_ANSWER, Pool
from runoff_traces.base.findings import MOST_EXAMPLES, Finding
from runoff_traces.format.vocabulary import CUT_OFF, Outcome
from runoff_traces.tables.parts import grading_advice
from runoff_traces.tables.schema import Recording


class _Answers(NamedTuple):
    """Arrays with an entry for each answered candidate."""

    pool: Ints  # One number for each arm of each task.
    code: Ints  # The same within a task for the same answer.
    right: Flags
    wrong: Flags
    output_tokens: Floats


def check_source(
    recording: Recording, drawn: Pool, arm: Ints, labels: Labels, scores: Mapping[str, Floats]
) -> list[Finding]:
    """What is suspect about a recording's answers and labels, and about these of its scores.

    The arrays have an entry for each row of its candidates table.
    """
    table = recording.candidates
    task = table["task"].to_numpy()
    arms = int(arm.max()) + 1
    tally = Tally(
        has_arms=arms > 1,
        has_scores=not recording.scores.is_empty(),
        grading_advice=grading_advice(recording.origin.parts),
        verified=set(
            recording.scores["name"].filter(recording.scores["verifier"].is_not_null()).unique()
        ),
    )
    is_scored = recording.tasks.select(SCORED).to_series().to_numpy()[task]
    whole = _count_losses(tally, table, is_scored)
    has_answers = table["answer_key"].count() > 0
    answered = whole & (drawn.answer != NO_ANSWER) & has_answers
    # A run finds answers itself, so it has none only if that failed. A table may just list none.
    if has_answers or any(m.plan.provenance.get("extract") for m in recording.origin.manifests):
        tally.unanswered = int(whole.sum() - answered.sum())

    labelled = (answered if has_answers else whole) & ~labels.missing & has_labels(recording)
    right, wrong = labelled & labels.correct, labelled & (labels.quality == 0)
    tally.labelled, tally.correct = int(labelled.sum()), int((whole & (labels.quality > 0)).sum())
    tally.unlabelled = int((whole & labels.missing).sum())
    quality = np.where(labelled, labels.quality, np.nan)
    tally.label_copies = [name for name in scores if _is_label(scores[name], quality)]

    pool = task.astype(np.int64) * arms + arm
    columns = pool, drawn.answer, right, wrong, drawn.output_tokens
    two_faced = _count_pools(tally, _Answers._make(column[answered] for column in columns))
    examples = np.unique(two_faced // arms)[:MOST_EXAMPLES]
    tally.two_faced_examples = recording.tasks["task_id"].gather(examples).to_list()
    return symptoms(tally)


def _count_losses(tally: Tally, table: pl.DataFrame, is_scored: Flags) -> Flags:
    """Count the candidates that failed or were cut off, and mark those that ended whole."""
    ended = is_scored & table["outcome"].ne_missing(Outcome.CANCELLED.value).to_numpy()
    whole: Flags = ended & table["outcome"].eq_missing(Outcome.SUCCESS.value).to_numpy()
    tally.candidates = int(ended.sum())
    tally.failed = tally.candidates - int(whole.sum())
    for reason in CUT_OFF:
        is_cut = whole & table["finish_reason"].eq_missing(reason.value).to_numpy()
        if count := int(is_cut.sum()):
            tally.cut_off[reason] = count
            whole &= ~is_cut
    return whole


def _count_pools(tally: Tally, answers: _Answers) -> Ints:
    """Count the pools of each kind, and return those with an answer that is labelled both ways."""
    size = np.bincount(answers.pool)
    width = int(answers.code.max(initial=0)) + 1
    group = answers.pool * width + answers.code
    distinct = np.bincount(_distinct(group) // width, minlength=len(size))
    rights = np.bincount(answers.pool[answers.right], minlength=len(size))
    scattered, unanimous = (size > 1) & (distinct == size), (size > 1) & (distinct == 1)
    both = np.intersect1d(_distinct(group[answers.right]), _distinct(group[answers.wrong]), True)
    two_faced: Ints = _distinct(both // width)
    tally.pools = int((size > 1).sum())
    tally.scattered_pools = int(scattered.sum())
    tally.twice_right_pools = int((scattered & (rights > 1)).sum())
    tally.unanimous_pools = int(unanimous.sum())
    tally.two_faced_pools = len(two_faced)

    measured = unanimous[answers.pool] & (answers.output_tokens > 0)
    lengths = answers.output_tokens[measured]
    shortest, longest = np.full(len(size), np.inf), np.zeros(len(size))
    np.minimum.at(shortest, answers.pool[measured], lengths)
    np.maximum.at(longest, answers.pool[measured], lengths)
    tally.varied_pools = int((shortest < longest).sum())
    # Outputs are not read, so equal answers of equal length stand for equal outputs. That shows
    # nothing where every reply has one length, as when each is a single letter.
    if len(lengths) and lengths.min() < lengths.max():
        tally.copied_pools = int((shortest == longest).sum())
    return two_faced


def _distinct(numbers: Ints) -> Ints:
    return pl.Series(numbers).unique().to_numpy()


def _is_label(score: Floats, quality: Floats) -> bool:
    """Whether a score is the label again, on some scale. Either may be NaN."""
    known = ~np.isnan(score) & ~np.isnan(quality)
    score, quality = score[known], quality[known]
    if not len(score) or score.min() == score.max() or quality.min() == quality.max():
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (score - score.min()) / np.ptp(score)
    return np.allclose(scaled, (quality - quality.min()) / np.ptp(quality), rtol=0, atol=1e-9)
