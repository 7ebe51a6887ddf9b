"""The checks that every source gets before any verdict."""

from collections.abc import Mapping

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.data.labels import SCORED, Labels, has_labels
from runoff_replay.data.symptom_counts import (
    Answers,
    Ended,
    count_labels,
    count_losses,
    count_pools,
    is_label,
)
from runoff_replay.data.symptoms import Counts, symptoms
from runoff_replay.policies.pool import NO_ANSWER, Pool
from runoff_traces.base.findings import MOST_EXAMPLES, Finding
from runoff_traces.format.vocabulary import CUT_OFF, Outcome
from runoff_traces.tables.parts import grading_advice
from runoff_traces.tables.schema import Recording


def check_source(
    recording: Recording, drawn: Pool, arm: Ints, labels: Labels, scores: Mapping[str, Floats]
) -> list[Finding]:
    """What is suspect about a recording's answers and labels, and about these of its scores.

    The arrays have an entry for each row of its candidates table.
    """
    table = recording.candidates
    task = table["task"].to_numpy()
    arms = int(arm.max()) + 1
    counts = Counts(
        has_arms=arms > 1,
        is_open_ended=bool(recording.scores.height or recording.origin.quality_scale),
        grading_advice=grading_advice(recording.origin.parts),
        verified=set(
            recording.scores["name"].filter(recording.scores["verifier"].is_not_null()).unique()
        ),
    )
    is_scored = recording.tasks.select(SCORED).to_series().to_numpy()[task]
    outcome, reason = table["outcome"], table["finish_reason"]
    ended = Ended(
        is_scored & outcome.ne_missing(Outcome.CANCELLED.value).to_numpy(),
        outcome.eq_missing(Outcome.SUCCESS.value).to_numpy(),
        {cut: reason.eq_missing(cut.value).to_numpy() for cut in CUT_OFF},
    )
    count_losses(counts, ended)
    whole = ended.whole
    has_answers = table["answer_key"].count() > 0
    answered = whole & (drawn.answer != NO_ANSWER) & has_answers
    # A run finds answers itself, so it has none only if that failed. A table may just list none.
    if has_answers or any(m.plan.provenance.get("extract") for m in recording.origin.manifests):
        counts.unanswered = int(whole.sum() - answered.sum())

    labelled = (answered if has_answers else whole) & ~labels.missing & has_labels(recording)
    quality = np.where(labelled, labels.quality, np.nan)
    count_labels(counts, quality)
    counts.unlabelled = int((whole & labels.missing).sum())
    counts.label_copies = [name for name in scores if is_label(scores[name], quality)]

    # Outputs are not read, so equal answers of equal length stand for equal outputs. That shows
    # nothing where every reply has one length, as when each is a single letter.
    is_measured = answered & (drawn.output_tokens > 0)
    lengths = np.where(is_measured, drawn.output_tokens, np.nan)
    is_telling = is_measured & (is_measured.any() and np.nanmin(lengths) < np.nanmax(lengths))
    columns = task.astype(np.int64) * arms + arm, drawn.answer, quality, lengths, is_telling
    conflicting = count_pools(counts, Answers._make(column[answered] for column in columns))
    examples = np.unique(conflicting // arms)[:MOST_EXAMPLES]
    counts.conflicting_examples = recording.tasks["task_id"].gather(examples).to_list()
    return symptoms(counts)
