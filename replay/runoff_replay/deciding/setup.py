"""How a recording made its candidates and found their answers, for a policy file to carry."""

from pathlib import Path
from typing import Any

from runoff_replay.data.task_set import TaskSet
from runoff_replay.policies.policy_file import Setup
from runoff_traces.format.run_folder import MANIFEST, read_manifest, setup_of
from runoff_traces.format.vocabulary import Role
from runoff_traces.tables.schema import Origin


def recorded_setup(task_set: TaskSet) -> Setup:
    """It is empty for a source that is not a run of ours, since nothing else records settings."""
    origin = task_set.candidates.recording.origin
    folders = _folders(origin)
    arms: dict[str, dict[str, Any]] = {}
    method: dict[str, Any] = {}
    for manifest in origin.manifests:
        method = setup_of(manifest, folders.get(manifest.run_id))
        for name, settings in method.pop("arms", {}).items():
            arms[name or _arm_of(task_set, settings.get("model"))] = settings
    return Setup(arms=arms, **method)


def _folders(origin: Origin) -> dict[str, Path]:
    """The folder of each run, by the run's id."""
    paths = [path for part in origin.parts for path in part.files]
    return {read_manifest(path).run_id: path for path in paths if (path / MANIFEST).is_file()}


def _arm_of(task_set: TaskSet, model: str | None) -> str:
    """Runs that are read together as arms are named by their replies, not by their requests."""
    if not task_set.arms or model is None:
        return ""
    calls = task_set.candidates.recording.calls
    names = calls.filter(role=Role.GENERATION.value, requested_model=model)["arm"].drop_nulls()
    return str(names[0]) if len(names) else ""
