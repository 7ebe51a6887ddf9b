"""The classes of a classifier, or yes and no, as a closed set."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from runoff_harness.answers.closed_sets import ClosedSet, plain, word
from runoff_traces.base.errors import InputError

MOST_LABELS: Final = 1000
LONGEST_LABEL: Final = 80  # In characters.
_PAIRS: Final = (("yes", "no"), ("true", "false"), ("valid", "invalid"))
_MOST_SEEN_ONCE: Final = 0.2  # Of the references. With more, many classes are likely to be missing.
_GAP: Final = re.compile(r"(?<=\w)[\s_-]+(?=\w)|\s+")  # The sign of -1 or of A- is no gap.


def label_key(text: str) -> str:
    """What the spellings of a label share, whatever their case, gaps or final full stop."""
    return _GAP.sub("", plain(text).casefold()).rstrip(".。")


def label_set(labels: Iterable[str]) -> ClosedSet:
    """Raises InputError unless there are from two to MOST_LABELS short labels."""
    by_key = {label_key(label): label for label in labels}
    if not 2 <= len(by_key) <= MOST_LABELS or not all(map(_is_short, by_key.values())):
        raise InputError(
            f"`label_set` must have from 2 to {MOST_LABELS:,} labels, each on one line of at most "
            f'{LONGEST_LABEL} characters, as in `label_set=["spam", "ham"]`.'
        )
    longest_first = sorted(by_key.values(), key=len, reverse=True)
    option = word(f"(?i:{'|'.join(map(_pattern, longest_first))})")
    return ClosedSet(option, option, lambda found: by_key.get(label_key(found)), is_rare=True)


def labels_among(references: Sequence[str]) -> tuple[str, ...]:
    """The distinct references, with the other half of a pair such as yes and no."""
    labels = {label_key(text): text for text in sorted(set(references), reverse=True)}
    for pair in _PAIRS:
        if labels and labels.keys() <= set(pair):
            return tuple(labels.get(label, label) for label in pair)
    return tuple(sorted(labels.values()))


def are_labels(references: Sequence[str]) -> bool:
    """Whether the references are a few classes, each of which recurs.

    If they are not, an extractor that knew only them would hide most wrong answers from a vote.
    """
    if not references or not all(map(_is_short, set(references))):
        return False
    counts = Counter(map(label_key, references))
    if any(counts.keys() <= set(pair) for pair in _PAIRS):
        return True
    seen_once = sum(count == 1 for count in counts.values())
    return 2 <= len(counts) <= MOST_LABELS and seen_once <= _MOST_SEEN_ONCE * len(references)


def _is_short(label: str) -> bool:
    return len(label) <= LONGEST_LABEL and "\n" not in label and bool(label_key(label))


def _pattern(label: str) -> str:
    words = _GAP.split(plain(label.replace("_", " ")).rstrip(".。"))
    pattern = "[ -]?".join(map(re.escape, words))
    if label_key(label) == "no":  # In "no doubt" it is no answer.
        pattern += r"(?! (?!(?:because|since|as|and|or)\b)\w)"
    return pattern
