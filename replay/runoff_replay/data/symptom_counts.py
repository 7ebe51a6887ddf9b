"""Count what `symptoms` judges. Replay counts a whole source, and a run a few tasks at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.symptoms import Counts
from runoff_traces.format.vocabulary import FinishReason


class Ended(NamedTuple):
    """Arrays with an entry for each candidate of some whole tasks."""

    ended: Flags  # Its generation ended, well or badly, without being cancelled.
    succeeded: Flags
    cut_off: Mapping[FinishReason, Flags]

    @property
    def whole(self) -> Flags:
        whole: Flags = self.ended & self.succeeded
        for is_cut in self.cut_off.values():
            whole &= ~is_cut
        return whole


class Answers(NamedTuple):
    """Arrays with an entry for each of those candidates that has an answer."""

    pool: Ints  # One number for each arm of each task, from 0.
    code: Ints  # The same within a pool for the same answer, from 0.
    quality: Floats  # NaN without a label.
    output: Floats  # A number that is the same for the same output, or NaN.
    is_telling: Flags  # An equal `output` is unlikely to be chance.


def count_losses(counts: Counts, candidates: Ended) -> None:
    succeeded = candidates.ended & candidates.succeeded
    counts.candidates += _count(candidates.ended)
    counts.failed += _count(candidates.ended & ~succeeded)
    for reason, is_cut in candidates.cut_off.items():
        if count := _count(succeeded & is_cut):
            counts.cut_off[reason] += count


def count_labels(counts: Counts, quality: Floats) -> None:
    counts.labelled += _count(~np.isnan(quality))
    counts.correct += _count(quality > 0)


def count_pools(counts: Counts, answers: Answers) -> Ints:
    """Count the pools of each kind, and return those with an answer that is labelled both ways."""
    size = np.bincount(answers.pool)
    width = int(answers.code.max(initial=0)) + 1
    group, is_right = answers.pool * width + answers.code, answers.quality == 1
    distinct = np.bincount(_distinct(group) // width, minlength=len(size))
    rights = np.bincount(answers.pool[is_right], minlength=len(size))
    scattered, unanimous = (size > 1) & (distinct == size), (size > 1) & (distinct == 1)
    both = np.intersect1d(_distinct(group[is_right]), _distinct(group[answers.quality == 0]), True)
    conflicting = _distinct(both // width)
    counts.pools += _count(size > 1)
    counts.scattered_pools += _count(scattered)
    counts.twice_right_pools += _count(scattered & (rights > 1))
    counts.unanimous_pools += _count(unanimous)
    counts.conflicting_pools += len(conflicting)

    known = unanimous[answers.pool] & ~np.isnan(answers.output)
    least, most = np.full(len(size), np.inf), np.full(len(size), -np.inf)
    np.minimum.at(least, answers.pool[known], answers.output[known])
    np.maximum.at(most, answers.pool[known], answers.output[known])
    is_telling = np.bincount(answers.pool[known & answers.is_telling], minlength=len(size)) > 0
    counts.varied_pools += _count(least < most)
    counts.copied_pools += _count((least == most) & is_telling)
    return conflicting


def is_label(score: Floats, quality: Floats) -> bool:
    """Whether a score is the label again, on some scale. Either may be NaN."""
    known = ~np.isnan(score) & ~np.isnan(quality)
    score, quality = score[known], quality[known]
    if not len(score) or score.min() == score.max() or quality.min() == quality.max():
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (score - score.min()) / np.ptp(score)
    return np.allclose(scaled, (quality - quality.min()) / np.ptp(quality), rtol=0, atol=1e-9)


def _count(flags: Flags) -> int:
    return int(np.count_nonzero(flags))


def _distinct(numbers: Ints) -> Ints:
    """Of numbers from 0. `np.unique` takes 70 times as long for millions of them."""
    ordered = np.sort(numbers)
    return ordered[np.diff(ordered, prepend=-1) > 0]
