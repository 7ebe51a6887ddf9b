"""What a run is made of: tasks, and the functions that answer, verify and grade them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from runoff_harness.spec.origin import Origin
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.base.findings import Finding
from runoff_traces.base.process import importable


class HasProvenance(ABC):
    """Something that an eval file holds, such as an endpoint, whose settings decide its answers."""

    @property
    @abstractmethod
    def provenance(self) -> dict[str, Any]:
        """The settings as JSON values, without any secret. A resume must bring the same."""


@dataclass(frozen=True, slots=True)
class Task:
    """A question, as `generate` and `verify` see it. It never holds the reference answer."""

    id: str
    input: Any
    metadata: Mapping[str, Any] = field(default_factory=dict)
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True, slots=True)
class Arm:
    """One way to generate: a model with a prompt and settings.

    Attributes:
        name: What `call.arm` holds while one of its candidates is generated or verified.
        n: How many candidates it gets for each task, if not the run's `n`.
        provenance: JSON values that decide its answers. A resume with other values is refused.
        limits: The most tokens that a generation can use, if not the evaluation's own limits.
    """

    name: str
    n: int | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    limits: Callable[[Task], Limits] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """The functions of an eval. All but `extract` may be `async def` or plain `def`."""

    generate: Callable[[Task, AttemptHandle], Any] | None = None  # Grading and rescoring need none.
    extract: Callable[[Any], Any] | None = None  # The answer that votes; None or "" for no answer.
    verify: Callable[[Task, Any, AttemptHandle], Any] | None = None
    grade: Callable[[str, Any], Any] | None = None
    vote_key: Callable[[str], str] | None = None  # Answers with equal keys vote together.
    arms: tuple[Arm, ...] = ()  # Without any, there is one arm, which has no name.
    verifier: str | None = None  # The name of the score that `verify` returns.
    # JSON values that decide what a candidate is. A resume with other values is refused.
    provenance: Mapping[str, Any] = field(default_factory=dict)
    generation_limits: Callable[[Task], Limits] | None = None
    verification_limits: Callable[[Task, Any], Limits] | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)  # Redacted wherever they turn up.
    is_built_in: bool = False  # A generation is one request by the built-in client.
    expects_failures: bool = False  # An unusable reply is a finding, and never stops the run.
    candidate_ids: tuple[str, ...] = ()  # Names for the first launch indexes.
    synthetic: str | None = None  # If the usage is invented, what kind of data the run is.
    origin: Origin | None = None  # Where the functions came from, once they have been loaded.
    # The URL, system message and prompt of each arm without code. They are stored privately.
    prompts: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    findings: tuple[Finding, ...] = ()  # What was assumed in making it, for the run's summary.

    def importable(self) -> AbstractContextManager[None]:
        """Inside this block, the functions of an eval file can import its neighbours."""
        if self.origin and self.origin.file:
            return importable(self.origin.file.parent)
        return nullcontext()

    @property
    def arm_names(self) -> tuple[str, ...]:
        return tuple(arm.name for arm in self.arms)

    def limits_for(self, task: Task, arm_name: str | None) -> Limits | None:
        """The most tokens that a generation can use, if the evaluation says."""
        for arm in self.arms:
            if arm.name == arm_name and arm.limits:
                return arm.limits(task)
        return self.generation_limits(task) if self.generation_limits else None

    @property
    def base_urls(self) -> dict[str, str]:
        """Who sells each requested model, as the built-in client's provenance says."""
        described = [self.provenance, *self.provenance.values()]
        described += [arm.provenance for arm in self.arms]
        endpoints = (d for d in described if isinstance(d, Mapping) and "endpoint" in d)
        return {d["model"]: d["endpoint"] for d in endpoints if "model" in d}
