"""Where the recording's own event loop may have made a candidate miss a deadline."""

from typing import Final

import numpy as np

from runoff_replay.arrays import Flags, Floats
from runoff_traces.errors import counted
from runoff_traces.findings import Finding, warning

# The loop may be late to start a candidate, to end its generation and to end its verification.
LAGS_IN_A_DRAW: Final = 3


def barely_late(overdue_ms: Floats, lag_ms: Floats, together: int) -> Flags:
    """[row, launch]: late by no more than the lag can explain, with so many drawn together."""
    draws_so_far = np.arange(overdue_ms.shape[1]) // together + 1
    return (overdue_ms > 0) & (overdue_ms <= LAGS_IN_A_DRAW * draws_so_far * lag_ms[:, None])


def lag_finding(tasks: int) -> Finding:
    said = (
        "The recording process was busy enough to delay some times, which could have changed "
        f"what a deadline picks on {counted(tasks, 'task')}."
    )
    return warning("loop_lag", said, tasks)
