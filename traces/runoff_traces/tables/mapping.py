"""Users' own names for columns and span attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from runoff_traces.format.scale import Scale


@dataclass(frozen=True, slots=True)
class Names:
    """Their name for each of ours, and what the values under those names mean."""

    theirs: Mapping[str, str] = field(default_factory=dict)
    verifier_roles: tuple[str, ...] = ()  # The values of the mapped role that mean verification.
    quality_scale: Scale | None = None
