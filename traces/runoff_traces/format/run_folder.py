"""What a run folder holds: the file names, `run.json` and label lines.

Each process that writes to a run is a *segment* with span and marker files of its own, so a line
torn by a crash is always the last in its file and nothing is ever appended after it.
"""

import re
from pathlib import Path
from typing import Any, Final, Literal, Self

import msgspec

from runoff_traces.base.documents import check_version, decode
from runoff_traces.base.files import read_bytes
from runoff_traces.format.scale import Scale
from runoff_traces.format.vocabulary import FORMAT_VERSION

MANIFEST: Final = "run.json"
LABELS: Final = "labels.jsonl"
PRICES: Final = "prices.json"
OUTPUTS: Final = "outputs.jsonl"
ANSWERS: Final = "answers.jsonl"
POLICIES: Final = "policies.json"
SOURCES: Final = "sources.json"  # Fingerprints of the files and constants that the eval used.
PROMPTS: Final = "prompts.json"  # Private, like the outputs.
STRUCTURE: Final = "structure.json"
MATCHING: Final = "matching.json"  # Private, and only in a service's folder.
LOCK: Final = ".lock"
# The keys of a run's provenance that say how its answers were found and graded.
METHOD_KEYS: Final = ("extract", "grade", "label_set", "json_field")
_FIXED_NAMES: Final = (MANIFEST, LABELS, PRICES, OUTPUTS, ANSWERS, POLICIES, SOURCES, PROMPTS)
_FOUND_NAMES: Final = (STRUCTURE, MATCHING)
CAPTURED: Final = "recorded program"  # The kind of a run that `runoff record` made.
_OF_SEGMENT: Final = re.compile(r"spans.*\.jsonl.*|started.*\.jsonl|requests(-\d+)?\.jsonl")


def span_file(folder: Path, segment: int) -> Path:
    return folder / ("spans.jsonl" if segment == 1 else f"spans-{segment}.jsonl")


def marker_file(folder: Path, segment: int) -> Path:
    return folder / ("started.jsonl" if segment == 1 else f"started-{segment}.jsonl")


def request_file(folder: Path, segment: int) -> Path:
    """The private file of a process that `runoff record` watched."""
    return folder / ("requests.jsonl" if segment == 1 else f"requests-{segment}.jsonl")


def request_files(folder: Path) -> list[Path]:
    return list(filter(is_run_file, folder.glob("requests*.jsonl")))


def belongs_to_run(path: Path) -> bool:
    """Whether a path is one of the files that make up the run in its folder."""
    return (path.parent / MANIFEST).exists() and is_run_file(path)


def is_run_file(path: Path) -> bool:
    """Whether a path has a name that runs use."""
    return path.name in _FIXED_NAMES + _FOUND_NAMES or bool(_OF_SEGMENT.fullmatch(path.name))


class Label(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One line of `labels.jsonl`. It says right or wrong, or gives a quality on the run's scale."""

    task_id: str
    candidate_id: str
    correct: bool | None = None
    quality: float | None = None

    @classmethod
    def of(cls, task_id: str, candidate_id: str, value: float, **more: Any) -> Self:
        """`value` is a boolean, or a quality."""
        if isinstance(value, bool):
            return cls(task_id, candidate_id, correct=value, **more)
        return cls(task_id, candidate_id, quality=value, **more)

    @property
    def value(self) -> float | None:
        return self.quality if self.correct is None else self.correct


class Closing(msgspec.Struct, frozen=True, kw_only=True):
    """How a segment ended, and how many spans it wrote. A killed segment has none."""

    ended: Literal["finished", "interrupted", "stopped"]
    reason: str | None = None
    spans: int
    attempts: int
    tasks: int
    # The tasks whose unbroken run of failures ended it. A resume tries their calls again.
    failing: tuple[str, ...] = ()


class Segment(msgspec.Struct, frozen=True, kw_only=True):
    number: int
    purpose: Literal["run", "resume", "rescore"]
    started_at: str
    concurrency: int | None = None
    fan_out: int | None = None
    # The task file, as a path from the run's folder, and the names of its columns.
    task_file: str | None = None
    task_columns: dict[str, str] = {}
    # True once a later segment has asked for more candidates, so its tasks are finished no longer.
    outgrown: bool = False
    rescoring: dict[str, Any] | None = None  # The score's name, and its verifier's provenance.
    closing: Closing | None = None


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """What the run set out to do. A resume may only add to it. None where not known."""

    tasks: int | None = None  # In this folder: a shard counts its own, timing samples included.
    n: int | None = None  # With several arms, the candidates of them all.
    arms: dict[str, int] = {}  # How many candidates each named arm has.
    unnamed_arm: str | None = None  # The arm of the candidates from before the run had arms.
    shard: tuple[int, int] | None = None  # (index from 0, count)
    policy: dict[str, Any] | None = None
    # Model, sampling settings, and the hashes of the task file, eval file and prompts.
    provenance: dict[str, Any] = {}


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `run.json`."""

    format_version: int = FORMAT_VERSION
    run_id: str
    kind: str = "recorded run"
    plan: Plan
    meta: dict[str, str] = {}
    quality_scale: Scale | None = None  # Of its graded labels, where the user gave one.
    segments: tuple[Segment, ...]


class Prompts(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `prompts.json`: the `base_url`, `system` and `prompt` of each arm."""

    format_version: int = FORMAT_VERSION
    arms: dict[str, dict[str, Any]]


class Sources(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `sources.json`: SHA-256 hashes, by a file's path or by a variable's name."""

    format_version: int = FORMAT_VERSION
    files: dict[str, str] = {}  # Paths are from the eval's folder.
    values: dict[str, str] = {}


def read_manifest(folder: Path) -> Manifest:
    """Raises InputError if `run.json` is missing, malformed or from a later release."""
    path = folder / MANIFEST
    content = read_bytes(path)
    check_version(content, FORMAT_VERSION, path)
    return decode(content, Manifest, path)


def method_of(manifest: Manifest) -> dict[str, Any]:
    provenance = manifest.plan.provenance
    return {name: provenance[name] for name in METHOD_KEYS if provenance.get(name)}


def setup_of(manifest: Manifest, folder: Path | None = None) -> dict[str, Any]:
    """What a live run needs to behave as this one did: `arms`, and its method.

    `arms` has the model and settings of each arm by its name, which is "" for an only arm. With
    the run's `folder` it also has their URLs, system messages and prompts. It never holds a key.
    """
    provenance = manifest.plan.provenance
    setup = method_of(manifest)
    prompts: dict[str, dict[str, Any]] = {}
    if folder and (path := folder / PROMPTS).exists():
        prompts = decode(read_bytes(path), Prompts, path).arms
    arms = {}
    for name, arm in (provenance.get("arms") or {"": provenance}).items():
        if "endpoint" in arm:
            arms[name] = _arm_setup(arm) | prompts.get(name, {})
    if arms:
        setup["arms"] = arms
    return setup


def _arm_setup(provenance: dict[str, Any]) -> dict[str, Any]:
    names = ("model", "settings", "system_sha256", "prompt_sha256")
    setup = {name: provenance[name] for name in names if provenance.get(name)}
    if provenance["endpoint"] != "local":
        setup["base_url"] = provenance["endpoint"]
    return setup
