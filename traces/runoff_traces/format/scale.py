"""The range in which graded labels lie."""

import math
from typing import Any, Final, NamedTuple, TypeVar, cast

from runoff_traces.base.errors import InputError

Share = TypeVar("Share")


class Scale(NamedTuple):
    """The worst and the best quality that a candidate can have."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high:g}"

    @property
    def width(self) -> float:
        return self.high - self.low

    def quality_at(self, share: Share) -> Share:
        """A number from 0 to 1, or an array or a column of them, in the scale's own units."""
        quality: Share = self.low + cast(Any, share) * self.width
        return quality

    def refusal(self, quality: float) -> str:
        """What to say of a quality that is not on the scale."""
        return (
            f"the quality {quality:g} is outside {self}. Give the range of the labels with "
            '`quality_scale`, as in `quality_scale="1..5"`.'
        )


UNIT_SCALE: Final = Scale(0.0, 1.0)


def as_scale(given: Any) -> Scale | None:
    """From text such as "1..5", or a pair of numbers. Raises InputError for anything else."""
    if given is None:
        return None
    try:
        low, high = map(float, given.split("..") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise InputError(
            f"`quality_scale` is {given!r:.40}. It must be the worst quality and the best, as in "
            "1..5."
        )
    return Scale(low, high)
