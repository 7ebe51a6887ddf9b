"""A finding: something that a reader of a result has to know about the data under it."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import islice
from typing import Any, Final

import msgspec

MOST_EXAMPLES: Final = 5


class Severity(StrEnum):
    NOTE = "note"  # Runoff repaired or assumed something, and the figures stand.
    WARNING = "warning"  # Some figure is less sure than it looks, or covers fewer tasks.
    BLOCKING = "blocking"  # It could change the answer, so it stops a verdict or a gate.


class Finding(msgspec.Struct, frozen=True):
    """One thing that was found. Make one with `note`, `warning`, `blocking` or `gap`.

    Attributes:
        code: A name in snake case that scripts can depend on, such as `unknown_usage`.
        severity: `note`, `warning` or `blocking`.
        message: What was found, in whole sentences.
        count: How many tasks, calls or files it concerns.
        examples: The names of the first few of them.
        fix: What to do about it, if there is anything to do.
        is_gap: Whether calls or their costs are missing, so that no total is complete.
    """

    code: str
    severity: Severity
    message: str
    count: int = 1
    examples: tuple[str, ...] = ()
    fix: str | None = None
    is_gap: bool = False

    def __str__(self) -> str:
        return f"{self.message} {self.fix}" if self.fix else self.message

    def document(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "count": self.count,
            "message": str(self),
            "examples": self.examples,
            "fix": self.fix,
        }


def note(
    code: str, message: str, count: int = 1, examples: Iterable[object] = (), fix: str | None = None
) -> Finding:
    return Finding(code, Severity.NOTE, message, count, _first(examples), fix)


def warning(
    code: str, message: str, count: int = 1, examples: Iterable[object] = (), fix: str | None = None
) -> Finding:
    return Finding(code, Severity.WARNING, message, count, _first(examples), fix)


def blocking(
    code: str, message: str, count: int = 1, examples: Iterable[object] = (), fix: str | None = None
) -> Finding:
    return Finding(code, Severity.BLOCKING, message, count, _first(examples), fix)


def gap(
    code: str, message: str, count: int = 1, examples: Iterable[object] = (), fix: str | None = None
) -> Finding:
    """A warning that calls, or what they cost, are missing from the record."""
    return Finding(code, Severity.WARNING, message, count, _first(examples), fix, is_gap=True)


def blockers(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.BLOCKING]


def distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The findings in their order, each of them once."""
    return tuple(dict.fromkeys(findings))


def _first(examples: Iterable[object]) -> tuple[str, ...]:
    return tuple(str(example) for example in islice(examples, MOST_EXAMPLES))
