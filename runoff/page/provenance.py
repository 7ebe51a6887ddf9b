"""What it takes to trace the page to its inputs, and to make it again."""

from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Final

from runoff.page.parts import Parts
from runoff.page.private import Private
from runoff.views import names, text
from runoff.views.verdict import amount
from runoff_replay.deciding.decision import Decision
from runoff_traces.base.documents import encode
from runoff_traces.format.run_folder import Manifest

Fact = tuple[str, str]

# The settings that Runoff itself freezes in a run. The others are the eval file's own.
_SETTINGS: Final = {
    "extract": "How answers were found",
    "grade": "How answers were graded",
    "time_at": "Also timed with this many calls in flight",
    "eval_file_sha256": "SHA-256 of the code",
    "eval_code_sha256": "SHA-256 of the code",
    "task_file_sha256": "SHA-256 of the tasks",
    "system_sha256": "SHA-256 of the system message",
    "prompt_sha256": "SHA-256 of the prompt",
    "prompts_sha256": "SHA-256 of the prompts",
}
_OF_NO_USE: Final = {"judge_check_version", "keyword_judge"}  # The judge's name says as much.
_INPUTS: Final = {"traces": "the recording", "labels": "the labels", "prices": "the prices"}
_DEEPEST: Final = 4  # Settings that are nested further are shown as JSON.


def facts(parts: Parts, private: Private) -> Iterator[Fact]:
    origin = parts.ledger.origin
    yield "Source", private.without_folders(origin.name)
    yield "Kind", origin.kind
    if parts.subject:
        yield "Policy, as Runoff writes it", private.with_short_models(str(parts.subject.policy))
    # Shards repeat most of it.
    yield from dict.fromkeys(fact for manifest in origin.manifests for fact in _of_run(manifest))
    if parts.decision:
        yield from _limits(parts.decision)
    if seeded := parts.decision or parts.replay:
        yield "Random seed", str(seeded.seed)
    yield "Runoff version", metadata.version("runoff")
    for name, digest in parts.ledger.input_sha256.items():
        yield f"SHA-256 of {_INPUTS.get(name) or private.without_folders(name)}", digest


def _of_run(manifest: Manifest) -> Iterator[Fact]:
    yield "Run", manifest.run_id
    if manifest.segments:
        yield "Started", manifest.segments[0].started_at
    for name, value in _settings(manifest.plan.provenance, _DEEPEST):
        yield name, value
    for name, value in manifest.meta.items():
        yield name, _as_text(value)


def _limits(decision: Decision) -> Iterator[Fact]:
    goal = decision.goal
    yield "Tolerance", amount(decision, goal.tolerance)
    if goal.max_n is not None:
        yield "Most answers for the baseline", text.count(goal.max_n)
    if goal.max_cost_per_task is not None:
        unit = "dollars" if decision.cost_unit == "usd" else decision.cost_unit
        yield "Most that a task may cost", f"{goal.max_cost_per_task:,f} {unit}"
    if goal.max_p95_ms is not None:
        yield "Longest p95 wait", text.duration(goal.max_p95_ms)
    if goal.max_error_rate is not None:
        yield "Most answers that may be wrong", f"{100 * goal.max_error_rate:g}%"


def _settings(values: Mapping[str, object], depth: int) -> Iterator[Fact]:
    """A line for each setting that has a value. A nested one is named after those above it."""
    for key, value in values.items():
        if value is None or key in _OF_NO_USE:
            continue
        name = _SETTINGS.get(key, _without_folders(key))
        if isinstance(value, Mapping) and depth:
            for inner, said in _settings(value, depth - 1):
                yield name if inner == name else f"{name}: {inner}", said
        else:
            yield name, _without_folders(_as_text(value))


def _without_folders(value: str) -> str:
    return names.short_names([value])[value]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()
