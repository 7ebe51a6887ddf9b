"""A workload of sleeps with invented usage, scores and labels, run through the real harness."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import anyio
import msgspec

from runoff_accounting.prices import parse_prices
from runoff_exporters.line_file import json_line
from runoff_harness.running.jobs import Sampling
from runoff_harness.running.runner import run
from runoff_harness.running.summary import RunSummary
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.spec.options import Options
from runoff_harness.spec.tasks import Tasks
from runoff_harness.usage.handle import AttemptHandle
from runoff_replay.lab.deadlines import parse_deadlines
from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import read_bytes, write_atomically
from runoff_traces.format import run_folder

KIND: Final = "actual local sleep timings; synthetic scores, usage and prices"
BUILT_IN: Final = Path(__file__).with_name("demo.json")

Count = Annotated[int, msgspec.Meta(ge=0, le=10**10)]


class _Work(msgspec.Struct, frozen=True):
    sleep_ms: Annotated[float, msgspec.Meta(ge=0, le=60_000)]
    input_units: Count
    output_units: Count

    async def do(self, call: AttemptHandle) -> None:
        await anyio.sleep(self.sleep_ms / 1000)
        call.usage(input_tokens=self.input_units, output_tokens=self.output_units)


class _Candidate(_Work, frozen=True):
    id: Annotated[str, msgspec.Meta(pattern=r"^\S(.*\S)?$")]
    status: Literal["success", "failed"]
    correct: bool
    score: float | None = None


class _Task(msgspec.Struct, frozen=True):
    id: str | int
    split: Literal["calibration", "test"] = "test"


class _Fixture(msgspec.Struct, frozen=True):
    price_date: Any
    currency: Any
    prices: Any
    policies: list[Any]
    tasks: Annotated[list[_Task], msgspec.Meta(min_length=1)]
    candidates: Annotated[list[_Candidate], msgspec.Meta(min_length=1)]
    verification: _Work


class PlannedFailure(Exception):
    """The workload has this candidate fail, after it was paid for."""


async def demo(folder: Path, options: Options, fixture: Path | None = None) -> RunSummary:
    """Raises InputError for a malformed fixture, before anything is written."""
    if (folder / run_folder.POLICIES).exists() and not (folder / run_folder.MANIFEST).exists():
        raise InputError(f"{folder}: already holds {run_folder.POLICIES}. Choose another folder.")
    path = fixture or BUILT_IN
    workload = decode(read_bytes(path), _Fixture, path)
    policies = json_line(workload.policies)
    parse_deadlines(policies, path)
    prices = {
        "currency": workload.currency,
        "price_date": workload.price_date,
        "price_provenance": "synthetic_fixture",
        "models": {"*": workload.prices},
    }
    options = replace(options, prices=parse_prices(json_line(prices), path))
    labels = {candidate.id: candidate.correct for candidate in workload.candidates}
    if len(labels) < len(workload.candidates):
        raise InputError(f"{path}: two candidates have the same id.")
    for candidate in workload.candidates:
        if candidate.status == "success" and candidate.score is None:
            raise InputError(f"{path}: candidate {candidate.id} succeeds, so it needs a score.")
    rows = [
        {"id": t.id, "input": "", "split": t.split, "reference": labels} for t in workload.tasks
    ]

    summary = await run(
        _evaluation(workload), Tasks(rows), folder, Sampling(n=len(labels)), options
    )
    write_atomically(folder / run_folder.POLICIES, msgspec.json.format(policies) + b"\n")
    return summary


def _evaluation(workload: _Fixture) -> Evaluation:
    # The labels reach only `grade`, as each task's reference.
    async def generate(task: Task, call: AttemptHandle) -> str:
        candidate = workload.candidates[call.candidate]
        await candidate.do(call)
        if candidate.status == "failed":
            raise PlannedFailure
        return candidate.id

    async def verify(task: Task, output: str, call: AttemptHandle) -> float | None:
        await workload.verification.do(call)
        return workload.candidates[call.candidate].score

    return Evaluation(
        generate=generate,
        extract=str,
        verify=verify,
        grade=lambda answer, labels: labels[answer],
        candidate_ids=tuple(candidate.id for candidate in workload.candidates),
        synthetic=KIND,
    )
