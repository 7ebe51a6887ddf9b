"""What counts as a judge, and what counts as its verdict."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from runoff_harness.answers.reasoning import conclusion
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.handle import AttemptHandle
from runoff_judging.cases import DECORATION, PASS_OR_FAIL, SLOT_NAMES, Case, Example, Slot, Verdict
from runoff_judging.padding import filler
from runoff_judging.report import Kind
from runoff_judging.swap import OTHER_SLOT
from runoff_traces.base.process import importable

Binary = Callable[[Case, AttemptHandle], Any]
Pairwise = Callable[[Case, str, str, AttemptHandle], Any]


class UnreadableVerdict(Exception):
    """The judge returned something that is no verdict. The call counts as an error."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Judge:
    """A binary judge, a pairwise judge or both. Each may be `async def` or plain `def`."""

    name: str
    kind: Kind = "function"
    judge: Binary | None = None
    compare: Pairwise | None = None
    pad: Callable[[Case], str] = filler
    examples: tuple[Example, ...] = ()
    # JSON values that decide its verdicts. A resume with other values is refused.
    provenance: Mapping[str, Any] = field(default_factory=dict)
    limits: Callable[[Case], Limits] | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
    synthetic: str | None = None  # If it is tried on invented cases, what kind of data the run is.
    file: Path | None = None  # The judge file that defined it.

    def importable(self) -> AbstractContextManager[None]:
        """Inside this block, the functions of a judge file can import its neighbours."""
        return importable(self.file.parent) if self.file else nullcontext()

    def owning_its_functions(self) -> Self:
        """Let `judge` and `compare` be traced back to this value when they are passed on alone."""
        for function in (self.judge, self.compare):
            vars(function)["made_by"] = self
        return self


def binary_verdict(returned: object) -> Verdict:
    """Raises UnreadableVerdict unless it says pass or fail. Being truthy is not saying pass."""
    return _verdict(returned, PASS_OR_FAIL, "pass or fail")


def pairwise_verdict(returned: object) -> Verdict:
    """Raises UnreadableVerdict unless it says A, B or tie."""
    return _verdict(returned, SLOT_NAMES, "A, B or tie")


def _verdict(returned: Any, meanings: Mapping[str, bool | Slot], expected: str) -> Verdict:
    match returned:
        case Verdict(value, reason) | (value, str() | None as reason):
            pass
        case _:
            value, reason = returned, None
    word = re.sub(DECORATION, "", conclusion(str(value)).lower())
    if not isinstance(value, str | Real | np.bool_) or word not in meanings:
        raise UnreadableVerdict(f"Expected {expected}, and got {repr(value)[:200]}.")
    return Verdict(meanings[word], None if reason is None else str(reason))


def order_averaged(compare: Pairwise) -> Pairwise:
    """A pairwise judge that asks in both orders, and calls a tie unless one answer wins both.

    It is consistent by construction, so its decisive share is what tells its worth.

    Args:
        compare: A pairwise judge, `compare(case, a, b, call)`.
    """

    def combined(first: object, second: object) -> Verdict:
        one, other = pairwise_verdict(first), pairwise_verdict(second)
        agreed = one.value == OTHER_SLOT[str(other.value)]
        return one if agreed else Verdict("tie", "The verdict changed with the order.")

    def both(case: Case, a: str, b: str, call: AttemptHandle) -> Verdict:
        return combined(compare(case, a, b, call), compare(case, b, a, call))

    async def await_both(case: Case, a: str, b: str, call: AttemptHandle) -> Verdict:
        return combined(await compare(case, a, b, call), await compare(case, b, a, call))

    return await_both if inspect.iscoroutinefunction(compare) else both
