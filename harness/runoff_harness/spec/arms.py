"""Arms: reading them from an eval file, choosing among them, and joining evaluations as arms."""

import ast
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from runoff_harness.redaction import REDACTED, is_secret
from runoff_harness.spec.evaluation import Arm, Evaluation, HasProvenance, Task
from runoff_harness.spec.options import MAX_N, whole
from runoff_harness.spec.origin import digest, source_of
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import read_bytes
from runoff_traces.format.run_folder import METHOD_KEYS

if TYPE_CHECKING:
    from runoff_replay.policies.policy import Policy

_BY_ARM: Final = ("ARMS", "ARMS_N", "GENERATE_LIMITS")
_DEEPEST: Final = 8


def declared_arms(place: str, holder: object) -> tuple[Arm, ...]:
    """The arms of `ARMS`, with `ARMS_N` and `GENERATE_LIMITS`. Raises InputError if malformed."""
    values = getattr(holder, "ARMS", None)
    if values is None:
        return ()
    if isinstance(values, list | tuple) and all(isinstance(name, str) for name in values):
        values = {name: name for name in values}
    if not isinstance(values, Mapping) or not values:
        raise InputError(f'{place}: ARMS must be a dict, such as {{"small": ..., "large": ...}}.')
    counts, limits = _by_arm(place, holder, "ARMS_N"), _by_arm(place, holder, "GENERATE_LIMITS")
    arms = []
    for name, value in values.items():
        check_name(place, name)
        n = counts.get(name)
        if n is not None:
            n = whole(f"{place}: ARMS_N[{name!r}]", n, 1, MAX_N)
        if not isinstance(limits.get(name), Limits | None):
            raise InputError(f"{place}: GENERATE_LIMITS[{name!r}] must be a runoff.Limits.")
        arms.append(Arm(name, n, _provenance(value), _always(limits.get(name))))
    return tuple(arms)


def check_name(place: object, name: object) -> None:
    """Commas, plus signs and spaces separate the arms where a policy is written as text."""
    if not isinstance(name, str) or not name or any(c in ",+=" or c.isspace() for c in name):
        raise InputError(
            f"{place}: {name!r:.60} cannot name an arm. Use text without spaces, commas, + or =."
        )


def sha256_without_arms(file: Path) -> str:
    """The hash of an eval file apart from what it says of each arm, so that one can be added."""
    source = read_bytes(file)
    lines: list[bytes | None] = list(source.splitlines())
    for node in ast.parse(source).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name) and target.id in _BY_ARM:
            for line in range(node.lineno - 1, node.end_lineno or node.lineno):
                lines[line] = None
    return hashlib.sha256(b"\n".join(filter(None, lines))).hexdigest()


def only_arms(evaluation: Evaluation, names: Sequence[str], asker: str = "`arms`") -> Evaluation:
    """The evaluation with just these arms. Raises InputError if it lacks one."""
    if missing := [name for name in names if name not in evaluation.arm_names]:
        there = f"has {listed(evaluation.arm_names, 20)}" if evaluation.arms else "has no arms"
        raise InputError(f"{asker} names the arm {missing[0]}, but the eval {there}.")
    return replace(evaluation, arms=tuple(arm for arm in evaluation.arms if arm.name in names))


def for_policy(evaluation: Evaluation, policy: "Policy") -> Evaluation:
    """Only the arms that a live policy draws from. Raises InputError if the eval lacks one."""
    if evaluation.arms and not all(stage.arms for stage in policy.stages):
        raise InputError(
            f"The eval has the arms {listed(evaluation.arm_names, 20)}, and the policy does not "
            f'say which to draw from. Give it some, as in "arms": ["{evaluation.arm_names[0]}"].'
        )
    return only_arms(evaluation, policy.all_arms, "The policy")


def combined(evaluations: Mapping[str, Evaluation], counts: Mapping[str, int | None]) -> Evaluation:
    """One evaluation whose arms are these. They must all extract and grade alike."""
    first = next(iter(evaluations.values()))

    async def generate(task: Task, call: AttemptHandle) -> Any:
        own = evaluations[call.arm or ""].generate
        assert own
        return await own(task, call)

    arms = []
    for name, evaluation in evaluations.items():
        provenance = {k: v for k, v in evaluation.provenance.items() if k not in METHOD_KEYS}
        arms.append(Arm(name, counts.get(name), provenance, evaluation.generation_limits))
    return replace(
        first,
        generate=generate,
        arms=tuple(arms),
        provenance={k: v for k, v in first.provenance.items() if k in METHOD_KEYS},
        generation_limits=None,
        secrets=tuple(secret for each in evaluations.values() for secret in each.secrets),
    )


def _by_arm(place: str, holder: Any, name: str) -> Mapping[str, Any]:
    found = getattr(holder, name, None)
    if found is None or isinstance(found, Limits):
        return {}
    if not isinstance(found, Mapping):
        raise InputError(f"{place}: {name} must be a dict by the names of the arms.")
    if unknown := [arm for arm in found if arm not in holder.ARMS]:
        raise InputError(f"{place}: {name} names {listed(unknown)}, which ARMS does not have.")
    return found


def _always(limits: Limits | None) -> Callable[[Task], Limits] | None:
    if limits is None:
        return None
    return lambda task: limits


def _provenance(value: object) -> dict[str, Any]:
    """An endpoint's settings, or else a hash, since the value may hold a prompt."""
    if isinstance(value, HasProvenance):
        return value.provenance
    return {"value_sha256": digest(_described(value, _DEEPEST))}


def _described(value: object, depth: int, name: str = "") -> object:
    if isinstance(value, str) and is_secret(name, value):
        return REDACTED  # A key may be replaced between a run and its resume.
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, HasProvenance):
        return value.provenance
    if inspect.isroutine(value):
        return source_of(value)
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if depth and isinstance(value, Mapping):
        return {str(key): _described(item, depth - 1, str(key)) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_described(item, depth - 1) for item in value]
    return type(value).__qualname__
