"""Harbor's job folders, in which each trial has a folder with a `result.json`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, Final

import msgspec

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import counted, listed
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding, gap, note
from runoff_traces.readers.reader import FileHead
from runoff_traces.readers.table.json_rows import Record, as_python_wrote
from runoff_traces.readers.table.nested import value_at
from runoff_traces.readers.tools.tool import Reading, Records, Tool

_RESULT: Final = "result.json"
_MAIN_REWARD: Final = "reward"
_VERIFIER_ERRORS: Final = ("Verifier", "Reward", "AddTestsDir", "DownloadVerifierDir")


class _Period(msgspec.Struct):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _Usage(msgspec.Struct):
    n_input_tokens: int | None = None  # It includes the cached ones.
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: Decimal | None = None
    model_usage: Record | None = None
    metadata: Record | None = None


class _Error(msgspec.Struct):
    exception_type: str
    exception_message: str = ""


class _Verdict(msgspec.Struct):
    rewards: dict[str, float | None] | None = None


class _Model(msgspec.Struct):
    name: str
    provider: str | None = None


class _Agent(msgspec.Struct):
    name: str
    version: str | None = None
    model_info: _Model | None = None


class _Step(msgspec.Struct, kw_only=True):
    agent_result: _Usage | None = None
    agent_execution: _Period | None = None
    exception_info: _Error | None = None


class _Trial(_Step, kw_only=True):
    task_name: str
    trial_name: str
    agent_info: _Agent
    source: str | None = None  # The data set.
    config: Record = {}
    started_at: datetime | None = None
    verifier_result: _Verdict | None = None
    reward_valid: bool = True  # False after a fault that was not the agent's, such as an outage.
    step_results: list[_Step] | None = None

    @property
    def rewards(self) -> dict[str, float | None]:
        return (self.reward_valid and self.verifier_result and self.verifier_result.rewards) or {}


class _Counts(msgspec.Struct):
    n_retries: int = 0


class _Job(msgspec.Struct):
    n_total_trials: int = 0
    stats: _Counts = msgspec.field(default_factory=_Counts)


def _claims(file: FileHead) -> bool:
    return file.is_one_object and file.has("trial_name", "agent_info")


def _trials_in(folder: Path) -> list[Path]:
    """The results in a trial's folder or a job's. What agents leave beside them is no source."""
    if (own := folder / _RESULT).is_file() and _claims(FileHead(own)):
        return [own]
    if not (own.exists() or (folder / "config.json").exists()):
        return []
    results = sorted(folder.glob(f"*/{_RESULT}"))
    return results if any(_claims(FileHead(path)) for path in results) else []


def _job_summary(trial: Path) -> list[Path]:
    return [trial.parent.parent / _RESULT]


def _records(reading: Reading) -> Records:
    found = []
    for file in reading.files:
        place = partial(reading.name_of, file)
        record = as_python_wrote(decode, read_bytes(file), Record, file)
        found.append((reading.checked(record, _Trial, place), place, record))
    found.sort(key=lambda one: one[0].started_at.timestamp() if one[0].started_at else 0)
    trials = [trial for trial, _, _ in found]
    reading.findings.extend(_missing_trials(reading.files))
    reward = _reward_name(trials, reading)
    tasks = {(trial.task_name, trial.source) for trial in trials}
    are_names_shared = len({name for name, _ in tasks}) < len(tasks)
    for (trial, place, record), arm in zip(found, _arms(trials), strict=True):
        task = f"{trial.source}/{trial.task_name}" if are_names_shared else trial.task_name
        known = {"task_id": task, "arm": arm, "quality": trial.rewards.get(reward)}
        if not trial.rewards:
            record["verifier_result"] = None
        about = {"dataset": trial.source}
        yield place, record | {"ours": known | _work(trial), "about": about}


def _work(trial: _Trial) -> Record:
    """What the agent used, without the time that its sandbox and its tests took."""
    every = [trial, *(trial.step_results or ())]
    steps = [step for step in every if step.agent_result or step.agent_execution]
    used = [step.agent_result or _Usage() for step in steps]
    error = next((step.exception_info for step in every if step.exception_info), None)
    is_lost = error and not trial.rewards and not error.exception_type.startswith(_VERIFIER_ERRORS)
    cost = _total(usage.cost_usd for usage in used)
    # The tokens of several models cannot be priced as those of one.
    is_mixed = cost is None and any(len(usage.model_usage or ()) > 1 for usage in used)
    model = None if is_mixed else trial.agent_info.model_info
    return {
        "model": model and model.name,
        "provider": model and model.provider,
        "input_tokens": _total(usage.n_input_tokens for usage in used),
        "cache_read_tokens": _total(usage.n_cache_tokens for usage in used),
        "output_tokens": _total(usage.n_output_tokens for usage in used),
        "requests": _total(_episodes(usage) for usage in used),
        "cost_usd": None if cost is None else str(cost),
        "latency_ms": _total(_length_ms(step.agent_execution) for step in steps),
        "error": error and f"{error.exception_type}: {error.exception_message}",
        "call_failed": bool(is_lost),
        "call_rejected": bool(is_lost and not steps),  # The agent never began.
    }


def _total(parts: Iterable[Any]) -> Any:
    every = list(parts)
    return sum(every) if every and None not in every else None


def _episodes(usage: _Usage) -> int | None:
    count = value_at(usage.metadata, "n_episodes")
    return count if isinstance(count, int) else None


def _length_ms(period: _Period | None) -> float | None:
    if not (period and period.started_at and period.finished_at):
        return None
    return round((period.finished_at.timestamp() - period.started_at.timestamp()) * 1000, 3)


def _arms(trials: list[_Trial]) -> Sequence[str | None]:
    """An agent with a model. Where that had several versions or settings, each gets a number."""
    setups = []
    for trial in trials:
        agent = trial.agent_info
        name = f"{agent.name}/{agent.model_info.name}" if agent.model_info else agent.name
        given = [agent.version, value_at(trial.config, "agent.kwargs")]
        setups.append((name, msgspec.json.encode(given, order="sorted")))
    counts, seen = Counter(name for name, _ in set(setups)), Counter[str]()
    arms = {}
    for name, settings in dict.fromkeys(setups):
        seen[name] += 1
        arms[name, settings] = f"{name}-{seen[name]}" if counts[name] > 1 else name
    return [arms[setup] if len(arms) > 1 else None for setup in setups]


def _reward_name(trials: list[_Trial], reading: Reading) -> str:
    names = list(dict.fromkeys(name for trial in trials for name in trial.rewards))
    chosen = _MAIN_REWARD if _MAIN_REWARD in names or not names else names[0]
    if len(names) > 1 and not {"quality", "correct"} & reading.names.theirs.keys():
        said = f"Labels are from the reward {chosen}, of {listed(names)}."
        fix = 'To use another, pass `map={"quality": "verifier_result.rewards.NAME"}`.'
        reading.findings.append(note("label_source", said, len(names), names, fix))
    return chosen


def _missing_trials(files: Sequence[Path]) -> Iterator[Finding]:
    for summary in dict.fromkeys(path for file in files for path in _job_summary(file)):
        if not summary.exists():
            continue
        job, folder = as_python_wrote(decode, read_bytes(summary), _Job, summary), summary.parent
        if (missing := job.n_total_trials - len(list(folder.glob(f"*/{_RESULT}")))) > 0:
            said = f"{folder} has no result for {missing:,} of its {job.n_total_trials:,} trials."
            yield gap("run_not_finished", said, missing)
        if retries := job.stats.n_retries:
            said = (
                f"{folder} had {counted(retries, 'retry', 'retries')}. Harbor deletes a try that "
                "failed, so what that cost is not known."
            )
            yield gap("missing_calls", said, retries)


_COLUMNS: Final = (
    "task_id arm quality model provider input_tokens cache_read_tokens output_tokens requests "
    "cost_usd latency_ms error call_failed call_rejected"
)
READER: Final = Tool(
    name="Harbor job",
    claims=_claims,
    columns={"candidate_id": "trial_name"} | {name: f"ours.{name}" for name in _COLUMNS.split()},
    records=_records,
    metadata="about",
    runs=lambda paths: [paths],
    beside=_job_summary,
    files_in=_trials_in,
).reader()
