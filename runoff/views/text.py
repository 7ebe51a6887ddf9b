"""Numbers and users' text, as they are shown. Formatting lives here alone."""

import re
from decimal import Decimal

UNKNOWN = "unknown"
UNDEFINED = "-"
CENT = Decimal("0.01")
FEW_DIGITS = 2  # Enough of an amount for a page that is read at a glance.

# Control characters, and the marks that reorder text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spell out the characters that a terminal would obey."""
    kept = "\n\t" if keep_lines else ""
    return _CONTROL.sub(lambda m: m[0] if m[0] in kept else ascii(m[0])[1:-1], text)


def usd(amount: Decimal | None, digits: int = 4) -> str:
    """Cents from a dollar up, and so many significant digits below. JSON is exact."""
    if amount is None:
        return UNKNOWN
    if amount >= 1:
        return f"${amount:,.2f}"
    whole, _, decimals = f"{amount:.{max(2, digits - 1 - amount.adjusted())}f}".partition(".")
    return f"${whole}.{decimals.rstrip('0').ljust(2, '0')}" if amount else "$0"


def percent(value: float | None, decimals: int = 1) -> str:
    """A value that is in percent already."""
    return UNDEFINED if value is None else f"{value:.{decimals}f}%"


def count(value: float | None) -> str:
    """A count, or the expectation of one."""
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if value == int(value) or abs(value) >= 100 else f"{value:,.1f}"


def duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    if ms < 1000:
        return f"{ms:.3g} ms" if ms < 100 else f"{ms:.0f} ms"
    if ms < 120_000:
        return f"{ms / 1000:.3g} s"
    return f"{ms / 60_000:,.1f} min"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def usd_per_task(amount: Decimal | None, digits: int = 4) -> str:
    """`$0.12 a task`, or below a cent `$0.025 per 1,000 tasks`."""
    if amount is None:
        return UNKNOWN
    if 0 < amount < CENT:
        return f"{usd(1000 * amount, digits)} per 1,000 tasks"
    return f"{usd(amount, digits)} a task"


def multiple(ratio: float | None) -> str:
    """`0.31x`, `3.2x`, `64x`."""
    if ratio is None:
        return UNKNOWN
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"
