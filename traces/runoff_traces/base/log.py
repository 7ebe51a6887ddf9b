"""structlog events that carry their span's ids. They never hold content or keys."""

import sys
from collections import Counter
from functools import cached_property
from typing import Any, Final

_SHOWN_OF_A_KIND: Final = 3


class Log:
    """Uses the program's structlog set-up. Without one, the first few warnings go to stderr.

    structlog is imported only to log, since importing it draws from the program's `random`.
    """

    def __init__(self, *, verbose: bool = False) -> None:
        structlog = sys.modules.get("structlog")
        self._is_configured: bool = getattr(structlog, "is_configured", bool)()
        self.verbose = verbose or self._is_configured
        self._shown: Counter[str] = Counter()

    @cached_property
    def _logger(self) -> Any:
        import structlog

        return structlog.get_logger("runoff") if self._is_configured else _on_stderr()

    def debug(self, event: str, **fields: Any) -> None:
        self._logger.debug(event, **fields)

    def warning(self, event: str, kind: str | None = None, **fields: Any) -> None:
        self._shown[kind or event] += 1
        if self.verbose or self._shown[kind or event] <= _SHOWN_OF_A_KIND:
            self._logger.warning(event, **fields)


class _Stderr:
    """Looks the stream up each time, since a progress bar replaces it."""

    def warning(self, line: str) -> None:
        print(line, file=sys.stderr)

    debug = warning


def _on_stderr() -> Any:
    import structlog

    renderer = structlog.dev.ConsoleRenderer(
        colors=False, sort_keys=False, repr_native_str=True, pad_event_to=0, pad_level=False
    )
    return structlog.wrap_logger(_Stderr(), [structlog.processors.add_log_level, renderer]).bind()
