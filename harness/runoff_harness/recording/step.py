"""What an attempt is an attempt at."""

from typing import Final

from msgspec import Struct

from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_traces.format.vocabulary import Role

_VERBS: Final = {Role.GENERATION: "generate", Role.VERIFICATION: "verify"}


class Step(Struct, frozen=True, gc=False):
    """The generation of one candidate, or its verification by one verifier."""

    role: Role
    index: int
    candidate_id: str
    verifier: str | None = None
    limits: Limits = NO_LIMITS
    arm: str | None = None
    number: int | None = None  # The candidate's place within its arm, if that is not its index.

    @property
    def verifies(self) -> bool:
        return self.role is Role.VERIFICATION

    @property
    def own_id(self) -> str | None:
        """The candidate's id, unless that is only its index."""
        return None if self.candidate_id == str(self.index) else self.candidate_id

    def span_name(self, attempt: int) -> str:
        name = f"{_VERBS[self.role]} {self.candidate_id}"
        return name if attempt == 1 else f"{name} (attempt {attempt})"
