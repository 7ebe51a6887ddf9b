"""What a grader is given, and what counts as the label that it gives back."""

import math
import re
from decimal import Decimal
from numbers import Real
from typing import Any, Final

from runoff_traces.base.errors import InputError
from runoff_traces.format.scale import UNIT_SCALE, Scale

_INDENT: Final = re.compile(r"\s*?(  |\t)")


class ScaleError(InputError):
    """A quality lies outside its scale."""


def as_graded(answer: object) -> str:
    """An answer as text, without the space around it, unless it is indented as code is."""
    text = str(answer)
    return text if _INDENT.match(text) else text.strip()


def as_label(value: Any, scale: Scale | None) -> float | None:
    """True, False, a quality or None. Without a scale, 1 and 0 are True and False.

    Raises InputError for anything else, such as "no", and ScaleError for a quality off the scale.
    """
    if value is None:
        return None
    if getattr(value, "ndim", None) == 0:  # NumPy's and PyTorch's scalars.
        value = value.item()
    if isinstance(value, bool):
        return value
    if not isinstance(value, Real | Decimal) or math.isnan(value):
        raise InputError(
            f"A label must be True, False or a number, not this {type(value).__name__}."
        )
    quality = float(value)
    if scale is None and quality in (0, 1):
        return bool(quality)
    scale = scale or UNIT_SCALE
    if not scale.low <= quality <= scale.high:
        raise ScaleError(f"In a label, {scale.refusal(quality)}")
    return quality
