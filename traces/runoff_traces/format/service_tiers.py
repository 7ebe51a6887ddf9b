"""Service tiers: the levels of speed and price at which providers serve one model."""

from functools import lru_cache
from typing import Final

# What providers call the tier that has their ordinary prices.
STANDARD_TIERS: Final = ("default", "standard", "standard_only", "auto", "on_demand", "unspecified")
# Those that are known to cost more, or less, than that one.
DEARER_TIERS: Final = ("priority", "fast", "ultrafast")
CHEAPER_TIERS: Final = ("flex", "batch")


@lru_cache(256)
def tier_named(*words: str | None) -> str | None:
    """One name for all that a reply says of its tier, speed and processing. None is standard."""
    said = {word.strip().lower() for word in words if word}
    return "+".join(sorted(said.difference(STANDARD_TIERS))) or None
