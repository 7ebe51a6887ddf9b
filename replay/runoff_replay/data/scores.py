"""Which of a source's scores is meant."""

from collections.abc import Sequence

from runoff_traces.base.errors import InputError, listed
from runoff_traces.format.vocabulary import DEFAULT_SCORE


def score_among(names: Sequence[str], wanted: str | None, place: str) -> str:
    """The score that is meant. Raises InputError if it is absent, or if several could be."""
    if not names:
        raise InputError(f"{place}: holds no scores to select by. Add some with `runoff rescore`.")
    score = wanted or (names[0] if len(names) == 1 else DEFAULT_SCORE)
    if score not in names:
        fault = f"has no score named {wanted}" if wanted else "has several scores"
        raise InputError(f"{place}: {fault}. Choose among: {listed(names)}.")
    return score
