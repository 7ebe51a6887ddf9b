"""The concurrency with which a run begins, and the range in which it may move."""

from dataclasses import dataclass
from typing import Final

from runoff_harness.running.concurrency import MOST_CONCURRENCY, Concurrency
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.options import DEFAULT_CONCURRENCY, Options
from runoff_traces.base.errors import InputError
from runoff_traces.base.process import open_file_limit

_SPARE_FILES: Final = 64  # For the run's own files, and whatever else the process has open.
# A server on this machine may have only a few slots, and queue the rest without saying so.
_LOCAL_START: Final = 4


@dataclass(frozen=True, slots=True)
class Levels:
    start: int
    burst: int  # The calls that may start together under a rate limit.
    adaptive: Concurrency | None  # It takes over once a call is seen to go over HTTP.

    @classmethod
    def of(
        cls,
        options: Options,
        evaluation: Evaluation,
        fan_out: int = 1,
        together: int = 1,
        *,
        live: bool = False,
    ) -> "Levels":
        """`fan_out` is a task's candidates, and `together` how many must be in flight at once.

        Raises InputError if `concurrency` is too low for that, or too high for the process.
        """
        limit = open_file_limit()
        room = MOST_CONCURRENCY if limit is None else max(limit - _SPARE_FILES, 1)
        needed = options.concurrency or together
        urls = evaluation.base_urls.values()
        if limit is not None and needed > room and _opens_connections(evaluation):
            raise InputError(
                f"{needed:,} calls in flight need a connection each, but this process may have "
                f"only {limit:,} open files. Raise that with `ulimit -n {needed + _SPARE_FILES}`, "
                f"or use a `concurrency` of at most {room:,}."
            )
        if options.concurrency:
            if options.concurrency < together:
                raise InputError(
                    f"A `concurrency` of {options.concurrency} is too low for a fan-out of "
                    f"{together}."
                )
            return cls(int(options.concurrency), min(fan_out, int(options.concurrency)), None)
        start = _LOCAL_START if "local" in urls else DEFAULT_CONCURRENCY
        adaptive = Concurrency(start, fan_out if live else 1, min(MOST_CONCURRENCY, room))
        if urls:
            return cls(adaptive.level, fan_out, adaptive)
        return cls(max(DEFAULT_CONCURRENCY, fan_out), fan_out, adaptive)


def _opens_connections(evaluation: Evaluation) -> bool:
    origin = evaluation.origin
    if evaluation.base_urls or origin is None:
        return bool(evaluation.base_urls)
    return any(origin.shows_requests(name, or_usage=False) for name in origin.functions)
