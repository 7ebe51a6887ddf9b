"""Users' own names for columns and span attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runoff_traces.format.scale import Scale


@dataclass(frozen=True, slots=True, kw_only=True)
class KnownTask:
    """A task of the user's task file, which requests that name no task are matched with."""

    id: str
    input: Any
    references: tuple[str, ...] = ()  # They tell a grader from a verifier, and nothing else.
    split: str | None = None
    group: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def question(self) -> str:
        """The text that a request must quote: of several, the last message or else the longest."""
        if isinstance(self.input, list) and self.input and isinstance(self.input[-1], dict):
            return max(_texts(self.input[-1].get("content") or self.input), key=len, default="")
        return max(_texts(self.input), key=len, default="")

    @property
    def details(self) -> list[str]:
        """Its other texts, which tell it from a task with the same question."""
        return _texts([self.input, self.metadata])


def _texts(value: object) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return [] if value is None else [str(value)]


@dataclass(frozen=True, slots=True)
class Names:
    """Their name for each of ours, and what the values under those names mean."""

    theirs: Mapping[str, str] = field(default_factory=dict)
    verifier_roles: tuple[str, ...] = ()  # The values of the mapped role that mean verification.
    quality_scale: Scale | None = None
    # For a source whose tasks are found from its requests.
    tasks: tuple[KnownTask, ...] = ()
    verifier_models: tuple[str, ...] = ()
