"""The errors that users are meant to read, and the phrases that their messages share.

    InputError       Runoff cannot do what was asked. Raised as itself for bad input.
    ├── WriteError   A file could not be written, as on a full disk.
    └── RunError     A run began, and had to stop because going on would waste money.

A message names an option by its Python keyword in backticks, as in `max_cost` or `resume=True`.
The command line rewrites those as its own flags.
"""

from collections.abc import Iterable


class InputError(Exception):
    """Input or usage that Runoff cannot accept. The command line prints it and exits with 2.

    The message gives the place, the cause and the fix, as in
    "spans.jsonl line 212: call q7/2 has no usage. Pass the reply to call.usage()."
    """


class WriteError(InputError):
    """A file could not be written. A run starts no call after that, and keeps what it recorded."""


class RunError(InputError):
    """A run stopped early, as when every call fails. What it recorded is kept, and can resume."""


def listed(names: Iterable[object], most: int = 5) -> str:
    """Name a few of many things in a message: `a, b, c and 12 more`."""
    every = list(names)
    shown = ", ".join(map(str, every[:most]))
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 call`, `2,000 calls`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
