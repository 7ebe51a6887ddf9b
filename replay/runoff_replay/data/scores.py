"""Which of a source's scores is meant, and how high it can go."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

import numpy as np

from runoff_traces.base.errors import InputError, listed
from runoff_traces.format.vocabulary import DEFAULT_SCORE
from runoff_traces.tables.schema import Origin

if TYPE_CHECKING:
    from runoff_replay.data.candidates import Candidates

_OFTEN: Final = 0.1  # The share of candidates that makes the highest score look like the top.
_BUILT_IN: Final = "verifier"
_SCALE: Final = re.compile(r"yes|-?\d+\.\.(?P<top>-?\d+)")


def score_among(names: Sequence[str], wanted: str | None, place: str) -> str:
    """The score that is meant. Raises InputError if it is absent, or if several could be."""
    if not names:
        raise InputError(f"{place}: holds no scores to select by. Add some with `runoff rescore`.")
    score = wanted or (names[0] if len(names) == 1 else DEFAULT_SCORE)
    if score not in names:
        fault = f"has no score named {wanted}" if wanted else "has several scores"
        raise InputError(f"{place}: {fault}. Choose among: {listed(names)}.")
    return score


class TopScore(NamedTuple):
    """The highest score that a verifier can give."""

    value: float
    is_assumed: bool  # It is only the highest that was recorded.


def top_score(candidates: "Candidates", name: str, score_max: float | None) -> TopScore | None:
    """None where the source shows none. Raises InputError if a score is above `score_max`."""
    scores = candidates.draws(name).pool.score
    scores = scores[~np.isnan(scores)]
    if not len(scores):
        return None
    highest = float(scores.max())
    if score_max is not None:
        if not highest <= score_max < math.inf:
            raise InputError(
                f'`score_max` is {score_max!r}, but "{name}" goes up to {highest:g}. Give the '
                "highest score that the verifier can give, and choose that verifier with `score`."
            )
        return TopScore(score_max, False)
    if (top := _top_of_built_in(candidates.recording.origin, name)) is not None and highest <= top:
        return TopScore(top, False)
    if highest == 1 and np.isin(scores, (0, 1)).all():
        return TopScore(1, False)
    return TopScore(highest, True) if np.mean(scores == highest) >= _OFTEN else None


def _top_of_built_in(origin: Origin, name: str) -> float | None:
    """Runoff's own verifier rates on a scale such as 0..10, or gives the chance of a yes."""
    for manifest in origin.manifests:
        described = {_BUILT_IN: manifest.plan.provenance}
        for rescoring in filter(None, (segment.rescoring for segment in manifest.segments)):
            described[rescoring["score"]] = rescoring.get("provenance", {})
        verifier = described.get(name, {}).get("verifier")
        if isinstance(verifier, dict) and (scale := _SCALE.fullmatch(str(verifier.get("score")))):
            return float(scale["top"] or 1)
    return None
