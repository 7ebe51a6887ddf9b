"""Tasks that are one question under several ids, and so are not independent."""

import hashlib
from typing import Any

from runoff_exporters.line_file import json_line
from runoff_harness.spec.evaluation import Task


class Repeats:
    """A span names the task that it repeats. Unlike a hash, that gives nothing to guess at."""

    def __init__(self) -> None:
        self._first_ids: dict[bytes, str] = {}

    def note(self, task: Task, reference: Any = None) -> str | None:
        """The id of the first task with the same input, metadata and reference, if another."""
        content = json_line((task.input, sorted(task.metadata.items(), key=str), reference))
        first_id = self._first_ids.setdefault(hashlib.sha256(content).digest(), task.id)
        return None if first_id == task.id else first_id
