"""What a grader is given, and what counts as the label that it gives back."""

import re
from typing import Any, Final

from runoff_traces.base.errors import InputError

_INDENT: Final = re.compile(r"\s*?(  |\t)")


def as_graded(answer: object) -> str:
    """An answer as text, without the space around it, unless it is indented as code is."""
    text = str(answer)
    return text if _INDENT.match(text) else text.strip()


def as_label(value: Any) -> bool | None:
    """Raises InputError for anything but a boolean, 0, 1 or None: "no" and 0.2 are both truthy."""
    if value is None:
        return None
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise InputError(f"A label must be True or False, not this {type(value).__name__}.")
    return bool(value)
