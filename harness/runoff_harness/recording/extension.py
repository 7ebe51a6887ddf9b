"""Whether a resume may continue a run: it may add candidates, tasks and arms, and nothing else."""

from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from runoff_exporters.line_file import json_line
from runoff_harness.redaction import REDACTED, Privacy, storable_settings
from runoff_traces.base.errors import InputError
from runoff_traces.format.run_folder import MANIFEST, Manifest, Plan
from runoff_traces.format.scale import UNIT_SCALE

TASKS_HASH: Final = "task_file_sha256"
_OF_AN_ARM: Final = ("endpoint", "model", "settings", "system_sha256", "prompt_sha256")


def extended(folder: Path, earlier: Manifest, wanted: Manifest, grown_from: str | None) -> Manifest:
    """The earlier manifest with the wanted plan. Raises InputError if that is another experiment.

    `grown_from` is the hash of the earlier tasks, if the wanted ones are known to include them all.
    """
    new = msgspec.json.decode(json_line(wanted.plan), type=Plan)
    old = _with_arm_named(_as_stored_today(earlier.plan), new)
    was, now = _facts(old, Privacy().redact_value(earlier.meta)), _facts(new, wanted.meta)
    if was.get(TASKS_HASH) == grown_from:
        was[TASKS_HASH] = now[TASKS_HASH]
    added_arms = tuple(f"arm {name}'s " for name in new.arms if name not in old.arms)
    if old.arms:
        now = {name: value for name, value in now.items() if not name.startswith(added_arms)}
    changes = [
        _described(name, was.get(name), now.get(name))
        for name in was | now
        if not _is_same(was.get(name), now.get(name))
    ]
    if wanted.quality_scale not in (None, earlier.quality_scale):
        changes.append(f"`quality_scale` was {earlier.quality_scale or UNIT_SCALE}")
    if changes := changes or _shrinkage(old, new):
        raise refusal(folder, changes)
    segments = earlier.segments
    if (new.n or 0) > (old.n or 0) and not new.policy:
        segments = tuple(replace(segment, outgrown=True) for segment in segments)
    plan = replace(new, unnamed_arm=old.unnamed_arm)
    return replace(earlier, plan=plan, meta=wanted.meta, segments=segments)


def refusal(folder: Path, changes: list[str]) -> InputError:
    return InputError(
        f"{folder}: cannot be resumed, because {'; '.join(changes)}. "
        "Undo that, or record into another folder."
    )


def _as_stored_today(plan: Plan) -> Plan:
    """Format version 1 kept the text of every setting, and its own form of a policy."""

    def storable(value: Any, name: str = "") -> Any:
        if name == "settings":
            return storable_settings(value)
        if isinstance(value, dict):
            return {key: storable(item, key) for key, item in value.items()}
        return value

    policy = plan.policy
    if policy and policy.get("format_version", 1) == 1:
        from runoff_replay.policies.policy import parse_policy

        migrated = parse_policy(json_line(policy), MANIFEST).document()
        policy = msgspec.json.decode(json_line(migrated))
    return replace(plan, provenance=storable(plan.provenance), policy=policy)


def _with_arm_named(old: Plan, new: Plan) -> Plan:
    """When a run of one model gains arms, the arm with that model's settings takes its place."""
    if old.arms or not new.arms or "endpoint" not in old.provenance:
        return old
    only = {key: old.provenance.get(key) for key in _OF_AN_ARM}
    rest = {key: value for key, value in old.provenance.items() if key not in _OF_AN_ARM}
    arms = new.provenance["arms"]
    same = [name for name in arms if all(_is_same(only[k], arms[name].get(k)) for k in only)]
    alike = [name for name in arms if arms[name].get("model") == only["model"]]
    name = (same or alike or [str(only["model"])])[0]
    provenance = rest | {"arms": {name: only}}
    return replace(old, arms={name: old.n or 0}, unnamed_arm=name, provenance=provenance)


def _facts(plan: Plan, meta: dict[str, str]) -> dict[str, Any]:
    """Everything that has to stay as it is, by the name that a message gives it."""
    facts = {name: value for name, value in plan.provenance.items() if name != "arms"}
    for arm, provenance in plan.provenance.get("arms", {}).items():
        facts |= {f"arm {arm}'s {name}": value for name, value in provenance.items()}
    facts |= {f"`meta` {key}": value for key, value in meta.items()}
    return facts | {"shard": plan.shard, "policy": plan.policy}


def _shrinkage(old: Plan, new: Plan) -> list[str]:
    if new.arms and not old.arms:
        return ["it was recorded without arms"]
    changes = [
        f"arm {name} had {n} candidates a task and now has {new.arms.get(name, 'none')}"
        for name, n in old.arms.items()
        if new.arms.get(name, 0) < n
    ]
    if not (changes or new.policy) and (old.n is None or (new.n or 0) < old.n):
        changes.append(f"n was {old.n} and is now {new.n}, and it can only be raised")
    is_grown = old.provenance.get(TASKS_HASH) != new.provenance.get(TASKS_HASH)
    if "time_at" in old.provenance and is_grown:
        changes.append("tasks cannot be added to a run with `time_at`, which samples from them all")
    elif not is_grown and old.arms == new.arms and old.tasks != new.tasks:
        changes.append(f"it had {old.tasks} tasks and timing samples and now has {new.tasks}")
    return changes


def _is_same(old: Any, new: Any) -> bool:
    """What was redacted when it was stored cannot be told to differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_same(old[key], new[key]) for key in old)
    return bool(old == new or (new is not None and isinstance(old, str) and REDACTED in old))


def _described(name: str, old: object, new: object) -> str:
    if name.endswith("_sha256"):
        what = name.removesuffix("_sha256").replace("_", " ")
        return f"{what} changed" if what.startswith("arm ") else f"the {what} changed"
    return f"{name} was {old!r:.80} and is now {new!r:.80}"
