"""Where the recording's own event loop may have made a candidate miss a deadline."""

from typing import Final

from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, warning

# The loop may be late to start a candidate, to end its generation and to end its verification.
LAGS_IN_A_DRAW: Final = 3


def lag_finding(tasks: int) -> Finding:
    said = (
        "The recording process was busy enough to delay some times, which could have changed "
        f"what a deadline picks on {counted(tasks, 'task')}."
    )
    return warning("loop_lag", said, tasks)
