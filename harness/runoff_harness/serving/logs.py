"""A server's log: one event on each line of stderr, with its time, as text or as JSON."""

import json
import logging
import sys
import time
from collections import Counter
from contextlib import AbstractContextManager
from typing import Any, Final, Literal

import structlog

from runoff_traces.base.log import Log
from runoff_traces.base.process import logging_to

LogFormat = Literal["text", "json"]

_OF_A_KIND_A_MINUTE: Final = 10
_STAMPS: Final = (
    structlog.processors.TimeStamper(fmt="iso"),
    structlog.processors.add_log_level,
    structlog.processors.format_exc_info,
)


class ServerLog(Log):
    """Text goes through the program's own structlog set-up, if it has one.

    A warning that repeats is written ten times a minute, and the next says how many were skipped.
    """

    def __init__(self, log_format: LogFormat, *, verbose: bool = False) -> None:
        super().__init__(verbose=verbose)
        if log_format == "json" or not structlog.is_configured():
            self.verbose = verbose
            processors: list[Any] = [*_STAMPS, _renderer(log_format)]
            stderr = structlog.WriteLogger(sys.stderr)
            self._logger = structlog.wrap_logger(stderr, processors, structlog.BoundLogger).bind()
        self._skipped: Counter[str] = Counter()
        self._counted_since = time.monotonic()

    def info(self, event: str, **fields: Any) -> None:
        self._logger.info(event, **fields)

    def warning(self, event: str, kind: str | None = None, **fields: Any) -> None:
        if time.monotonic() - self._counted_since > 60:
            self._shown.clear()
            self._counted_since = time.monotonic()
        key = f"{event} {kind}"
        self._shown[key] += 1
        if self._shown[key] > _OF_A_KIND_A_MINUTE and not self.verbose:
            self._skipped[key] += 1
            return
        if skipped := self._skipped.pop(key, 0):
            fields["skipped"] = skipped
        self._logger.warning(event, **fields)


def libraries_logged(log_format: LogFormat) -> AbstractContextManager[None]:
    """Inside this block, the warnings of uvicorn and other libraries have the same form."""
    formatter = structlog.stdlib.ProcessorFormatter(
        processor=_renderer(log_format),
        foreign_pre_chain=[*_STAMPS, structlog.stdlib.add_logger_name],
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    return logging_to(handler)


def _as_json(logger: Any, method: str, event: Any) -> str:
    first = {name: event.pop(name) for name in ("timestamp", "level", "event")}
    return json.dumps(first | event, default=str)


def _renderer(log_format: LogFormat) -> structlog.typing.Processor:
    if log_format == "json":
        return _as_json
    return structlog.dev.ConsoleRenderer(
        colors=False,
        sort_keys=False,
        repr_native_str=True,
        pad_event_to=0,
        pad_level=False,
        exception_formatter=structlog.dev.plain_traceback,
    )
