"""Users' own names for columns and span attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Names:
    """Their name for each of ours, and the values of the mapped role that mean verification."""

    theirs: Mapping[str, str] = field(default_factory=dict)
    verifier_roles: tuple[str, ...] = ()
