"""The lab's two formats: timed spans with usage and prices, and scored candidates with labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Final, Literal, TypeVar

import msgspec
import polars as pl

from runoff_traces.base.documents import UNDECODABLE, by_field, decode, encode
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding, gap
from runoff_traces.base.json_text import as_text
from runoff_traces.format.run_folder import POLICIES
from runoff_traces.format.vocabulary import DEFAULT_SCORE, MAX_TOKENS, Outcome, Role
from runoff_traces.tables.assembly import assemble, refuse, repeated, with_fan_out
from runoff_traces.tables.schema import CALLS, IDS, Origin, PriceDocument, Recording

TRACES: Final = "traces.json"
LABELS: Final = "labels.json"
THRESHOLD: Final = 90.0
_TASKS_AT_ONCE: Final = 500  # Python objects take several times the memory of their JSON.

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]
Time = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Filled = Annotated[list[T], msgspec.Meta(min_length=1)]


class _File(msgspec.Struct):
    kind: str
    tasks: Filled[msgspec.Raw]
    currency: Any = None
    price_date: Any = None
    price_provenance: Any = None
    prices: Any = None


class _Named(msgspec.Struct):
    id: Any = None
    spans: msgspec.Raw = msgspec.Raw()


class _Span(msgspec.Struct, gc=False):
    id: str | int
    candidate_id: str | int
    role: Literal["generation", "verification"]
    status: Literal["success", "failed"]
    start_ms: Time
    end_ms: Time
    input_units: Count
    output_units: Count
    usage_provenance: Literal["synthetic_fixture", "provider_usage"]
    score: float | None = None


class _TimedTask(msgspec.Struct, gc=False):
    id: str | int
    split: Literal["test"]
    elapsed_ms: Time
    spans: Filled[_Span]


class _Candidate(msgspec.Struct, gc=False):
    id: str | int
    correct: bool
    score: Annotated[float, msgspec.Meta(ge=0, le=100)]
    answer: Any = None


class _ScoredTask(msgspec.Struct, gc=False):
    id: str | int
    split: Literal["calibration", "test"]
    candidates: Filled[_Candidate]


def read_lab(path: Path) -> Recording:
    """Raises InputError for whatever the lab's own scripts refuse."""
    file = decode(read_bytes(path), _File, path)
    origin = Origin(name=str(path), kind=file.kind, default_threshold=THRESHOLD)
    is_timed = bool(decode(bytes(file.tasks[0]), _Named, f"{path}, task 1").spans)
    return _timed(path, file, origin) if is_timed else _scored(path, file, origin)


def checked_against_labels(recording: Recording, place: Path) -> Recording:
    """The lab labels every candidate, so its labels show which spans and tasks are missing."""
    assert recording.labels is not None
    labels, candidates = recording.labels.select(IDS), recording.candidates.select(IDS)
    if labels.equals(candidates):
        return recording
    unlabelled = candidates.join(labels, on=IDS, how="anti", maintain_order="left")
    refuse(place, unlabelled, pl.lit(True), "task {task_id} has no label for {candidate_id}")
    lost = labels.join(candidates, on=IDS, how="anti", maintain_order="left")
    gaps = _gaps(lost, f"in {place.name} but not in the trace")
    return replace(
        recording, origin=replace(recording.origin, findings=recording.origin.findings + gaps)
    )


def _scored(path: Path, file: _File, origin: Origin) -> Recording:
    tasks, candidates = _frames(
        path,
        file,
        _ScoredTask,
        {"split": pl.String()},
        "candidates",
        {"id": None, "correct": pl.Boolean(), "score": pl.Float64(), "answer": None},
    )
    for split in {"calibration", "test"} - set(tasks["split"].unique()):
        raise InputError(f"{path}: has no {split} tasks, and this format needs both splits.")
    candidates = candidates.rename({"id": "candidate_id"}).with_columns(
        answer_key=pl.col("answer").str.strip_chars().replace("", None)
    )
    return assemble(
        origin,
        tasks=tasks,
        candidates=candidates,
        scores=candidates.with_columns(name=pl.lit(DEFAULT_SCORE)),
        calls=candidates.with_columns(role=pl.lit(Role.GENERATION.value)),
        labels=candidates,
    )


def _timed(path: Path, file: _File, origin: Origin) -> Recording:
    if not isinstance(file.prices, dict):
        raise InputError(f'{path}: has no "prices" object.')
    tasks, spans = _frames(
        path,
        file,
        _TimedTask,
        {"split": pl.String(), "elapsed_ms": pl.Float64()},
        "spans",
        {
            **dict.fromkeys(("id", "candidate_id")),
            **dict.fromkeys(("start_ms", "end_ms", "score"), pl.Float64()),
            **dict.fromkeys(("input_units", "output_units"), pl.Int64()),
            "role": CALLS["role"],
            "status": CALLS["outcome"],
            "usage_provenance": CALLS["usage_provenance"],
        },
    )
    header = {key: getattr(file, key) for key in ("currency", "price_date", "price_provenance")}
    prices = PriceDocument(str(path), encode({**header, "models": {"*": file.prices}}))
    policies = path.with_name(POLICIES)
    origin = replace(origin, prices=(prices,), policies=policies if policies.exists() else None)

    return _tabulated(origin, tasks, spans)


def _tabulated(origin: Origin, tasks: pl.DataFrame, spans: pl.DataFrame) -> Recording:
    verifies, succeeded = pl.col("role") == Role.VERIFICATION, pl.col("outcome") == Outcome.SUCCESS
    calls = spans.rename(
        {"status": "outcome", "input_units": "input_tokens", "output_units": "output_tokens"}
    ).with_columns(verifier=pl.when(verifies).then(pl.lit(DEFAULT_SCORE, CALLS["verifier"])))
    # The format has no launch order, and its own tie rule is the candidate id.
    generations = calls.filter(~verifies).sort("task", "candidate_id")
    verifications = calls.filter(verifies)
    _check_spans(origin.name, tasks, calls, generations, verifications)

    unverified = generations.filter(succeeded).join(
        verifications, on=["task", "candidate_id"], how="anti", maintain_order="left"
    )
    if verifications.height:
        gaps = _gaps(unverified, "generated but without a verification span")
        origin = replace(origin, findings=gaps)
    return assemble(
        origin,
        tasks=with_fan_out(tasks.rename({"elapsed_ms": "wall_ms"}), generations),
        candidates=generations,
        scores=verifications.with_columns(name="verifier", score=pl.when(succeeded).then("score")),
        calls=calls,
    )


def _check_spans(
    place: str,
    tasks: pl.DataFrame,
    calls: pl.DataFrame,
    generations: pl.DataFrame,
    verifications: pl.DataFrame,
) -> None:
    def check(spans: pl.DataFrame, fault: pl.Expr, problem: str) -> None:
        refuse(place, spans, fault, f"span {{id}} of task {{task_id}} {problem}")

    check(calls, repeated("task", "id"), "is a duplicate")
    check(
        calls,
        repeated("task", "candidate_id", "role"),
        "is a second {role} of candidate {candidate_id}",
    )
    check(calls, pl.col("end_ms") < pl.col("start_ms"), "ends before it starts")
    elapsed = pl.lit(tasks["elapsed_ms"]).gather("task")
    check(calls, pl.col("end_ms") > elapsed, "ends after the task's elapsed_ms")
    succeeded = pl.col("outcome") == Outcome.SUCCESS
    check(verifications, succeeded & pl.col("score").is_null(), "succeeded but has no score")
    generated = generations.filter(succeeded).select("task", "candidate_id", generated_ms="end_ms")
    paired = verifications.join(generated, on=["task", "candidate_id"], how="left")
    check(paired, pl.col("generated_ms").is_null(), "verifies no successful generation")
    check(paired, pl.col("start_ms") < pl.col("generated_ms"), "starts before its generation ends")


def _gaps(candidates: pl.DataFrame, problem: str) -> tuple[Finding, ...]:
    if candidates.is_empty():
        return ()
    names = candidates.select(pl.concat_str(IDS, separator="/")).to_series()
    said = f"{counted(len(names), 'candidate')} {problem}: {listed(names)}."
    return (gap("missing_spans", said, len(names), names),)


Columns = dict[str, pl.DataType | None]  # None for a field that may be text or a number.


def _frames(
    path: Path, file: _File, shape: type[Any], of_task: Columns, inner: str, of_item: Columns
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A frame of the tasks, and one of the items that they list under `inner`."""
    task_frames, item_frames = [], []
    remaining = _decoded(path, file, shape)
    while batch := list(islice(remaining, _TASKS_AT_ONCE)):
        lists = list(map(attrgetter(inner), batch))
        sizes = pl.Series("size", map(len, lists))
        task_frames.append(_frame(batch, {"id": None, **of_task}).with_columns(sizes))
        item_frames.append(_frame(list(chain.from_iterable(lists)), of_item))
    tasks = pl.concat(task_frames, rechunk=True).rename({"id": "task_id"}).with_row_index("task")
    refuse(path, tasks, repeated("task_id"), "task {task_id} is repeated")
    owners = tasks.select("task", "task_id")[tasks["task"].to_numpy().repeat(tasks["size"])]
    return tasks, pl.concat(item_frames, rechunk=True).hstack(owners)


def _decoded(path: Path, file: _File, shape: type[T]) -> Iterator[T]:
    decoder = msgspec.json.Decoder(shape)
    for number, task in enumerate(file.tasks, 1):
        try:
            yield decoder.decode(task)
        except UNDECODABLE:  # Again, to name the task in the error.
            name = decode(bytes(task), _Named, f"{path}, task {number}").id
            yield decode(bytes(task), shape, f"{path}, task {number if name is None else name}")


def _frame(items: Sequence[msgspec.Struct], columns: Columns) -> pl.DataFrame:
    values = by_field(items, type(items[0]))
    return pl.DataFrame(
        {
            name: as_text(values[name]) if dtype is None else pl.Series(values[name], dtype=dtype)
            for name, dtype in columns.items()
        }
    )
