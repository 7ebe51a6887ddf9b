"""A source that is not spans, restated as the spans that a run would have written.

Ids and times follow from the tables alone, so sending twice gives duplicates, which readers drop.
Labels are not read here at all.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Final

import msgspec
import polars as pl
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from runoff_exporters import genai
from runoff_exporters.spans import SCOPE, span_context, status_of
from runoff_traces.base.documents import money_text
from runoff_traces.base.errors import InputError
from runoff_traces.format import vocabulary as v
from runoff_traces.tables.content import Content
from runoff_traces.tables.schema import EXTRA_COLUMNS, IDS, Recording

# Where a source has no dates, its tasks follow one another from this one.
UNDATED: Final = "2026-01-01"
_UNDATED_NS: Final = 1_767_225_600 * 10**9
_LONGEST_MS: Final = 10**12  # Of all tasks together. Nanoseconds overflow at about seven times it.
_VERBS: Final = {v.Role.GENERATION: "generate", v.Role.VERIFICATION: "verify"}
_OF_CALL: Final = {
    v.RESPONSE_MODEL: "model",
    v.INPUT_TOKENS: "input_tokens",
    v.CACHE_READ_TOKENS: "cache_read_tokens",
    v.CACHE_WRITE_TOKENS: "cache_write_tokens",
    v.OUTPUT_TOKENS: "output_tokens",
    v.MAX_INPUT_TOKENS: "max_input_tokens",
    v.MAX_OUTPUT_TOKENS: "max_output_tokens",
    v.USAGE_PROVENANCE: "usage_provenance",
    v.ERROR_TYPE: "error_type",
    v.PROVIDER: "provider",
    v.RESPONSE_ID: "response_id",
    v.SERVICE_TIER: "service_tier",
    v.REJECTED: "rejected",
    v.CACHED: "cached",
    v.USAGE_SUMMED: "summed_requests",
    v.USAGE_OTHER: "other_counts",
    v.USAGE_SHARED: "usage_shared",
    v.USAGE_SURCHARGED: "surcharged",
    v.COST_USD: "cost_usd",
    **{v.USAGE_UNIT_PREFIX + name: name for name in EXTRA_COLUMNS},
}

Row = dict[str, Any]


@dataclass(slots=True)
class _Node:
    """A span, less its ids. Times are from the start of its task."""

    name: str
    start_ms: float | None
    end_ms: float | None
    outcome: str
    attributes: Row
    children: list["_Node"] = field(default_factory=list)


def restate(recording: Recording, costs_usd: pl.Series, content: Content) -> Iterator[ReadableSpan]:
    """Each span. `costs_usd` is text, or null, for each call, and `content` gives its messages.

    Raises InputError, before the first span is asked for, if the source has no times.
    """
    tasks = _scheduled(recording)
    run_id = _fingerprint(tasks, recording)
    resource = Resource({"service.name": "runoff", v.FORMAT: v.FORMAT_VERSION, v.RUN_ID: run_id})
    calls = recording.calls.with_columns(cost_usd=costs_usd)
    texts = content.candidates.select(*IDS, "prompt", output=pl.coalesce("output", "answer"))
    candidates = (
        recording.candidates.join(texts, on=IDS, how="left", maintain_order="left")
        .join(content.tasks.select("task_id", "input"), "task_id", "left", maintain_order="left")
        .with_columns(prompt=pl.coalesce("prompt", "input"))
    )
    parts = (_by_task(frame, tasks.height) for frame in (candidates, recording.scores, calls))

    def spans(task: Row, *rows: list[Row]) -> Iterator[ReadableSpan]:
        trace_id = _digest(f"{run_id}/{task['task_id']}".encode())
        root = _task(task, tasks.height, *rows)
        return _spans(root, resource, task["start_unix_ns"], parent=None, path=trace_id)

    return chain.from_iterable(map(spans, tasks.iter_rows(named=True), *parts))


def _scheduled(recording: Recording) -> pl.DataFrame:
    """The tasks, each with a start and a length."""
    name = recording.origin.name
    steps = pl.concat(
        frame.select("task", "end_ms")
        for frame in (recording.candidates, recording.scores, recording.calls)
    )
    if steps["end_ms"].is_null().all():
        raise InputError(f"{name}: has no timings, which traces need. In a table, add latency_ms.")

    ends = steps.group_by("task").agg(pl.col("end_ms").max())
    tasks = recording.tasks.join(ends, on="task", how="left", maintain_order="left")
    tasks = tasks.with_columns(wall_ms=pl.coalesce("wall_ms", "end_ms", 0.0))
    if tasks["wall_ms"].sum() > _LONGEST_MS:
        raise InputError(f"{name}: its tasks last over 30 years. Are its times in milliseconds?")
    slot_ns = (pl.col("wall_ms").ceil().cast(pl.Int64) + 1) * 10**6
    return tasks.with_columns(
        pl.coalesce("start_unix_ns", _UNDATED_NS + slot_ns.cum_sum() - slot_ns)
    )


def _fingerprint(tasks: pl.DataFrame, recording: Recording) -> str:
    frames = (tasks, recording.candidates, recording.scores, recording.calls)
    return _digest("".join(_digest(frame.write_csv().encode()) for frame in frames).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _by_task(frame: pl.DataFrame, tasks: int) -> Iterator[list[Row]]:
    sizes = dict(frame["task"].value_counts().iter_rows())
    rows = frame.sort("task", maintain_order=True).iter_rows(named=True)
    return (list(islice(rows, sizes.get(task, 0))) for task in range(tasks))


def _task(
    task: Row, planned: int, candidates: list[Row], scores: list[Row], calls: list[Row]
) -> _Node:
    # By launch, then by verifier, which is None for the generation.
    work: dict[int | None, dict[str | None, tuple[list[Row], list[Row]]]]
    work = defaultdict(lambda: defaultdict(lambda: ([], [])))
    for score in scores:
        work[score["launch"]][score["verifier"]][0].append(score)
    for call in calls:
        work[call["launch"] if call["role"] else None][call["verifier"]][1].append(call)

    steps = []
    settings = genai.settings(msgspec.json.decode(task["metadata"] or "{}"))
    for candidate in candidates:
        own = work[candidate["launch"]]
        steps.append(_generation(candidate, settings, *own.pop(None, ([], []))))
        steps += (_verification(candidate, name, *rows) for name, rows in own.items())
    attributes = {
        v.TASK_ID: task["task_id"],
        v.SPLIT: task["split"],
        v.GROUP: task["group"],
        v.METADATA: task["metadata"],
        v.FAN_OUT: task["fan_out"],
        v.TASK_ATTEMPTS: len(steps),
        v.PLANNED_TASKS: planned,
    }
    outcome = v.Outcome.SUCCESS if task["whole"] else v.Outcome.CANCELLED
    others = [_call(call) for _, outside in work[None].values() for call in outside]
    return _Node(f"task {task['task_id']}", 0, task["wall_ms"], outcome, attributes, steps + others)


def _generation(candidate: Row, settings: Row, scores: list[Row], calls: list[Row]) -> _Node:
    step = _step(v.Role.GENERATION, candidate, [candidate], candidate["outcome"], scores, calls)
    step.attributes[v.FINISH_REASON] = candidate["finish_reason"]
    if calls:
        last = step.children[-1] if step.children else step
        prompt = _parsed(candidate["prompt"])
        last.attributes |= settings
        last.attributes |= genai.messages(prompt, candidate["output"], candidate["finish_reason"])
    if candidate["answer_key"] is not None:
        step.attributes[v.ANSWER_HASH] = _digest(candidate["answer_key"].encode())
    return step


def _parsed(prompt: str | None) -> object:
    """A list of messages is held as JSON."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(prompt or "", type=list[dict[str, Any]])
    return prompt


def _verification(
    candidate: Row, verifier: str | None, scores: list[Row], calls: list[Row]
) -> _Node:
    if any(score["score"] is not None for score in scores):
        outcome = v.Outcome.SUCCESS
    else:
        outcome = calls[-1]["outcome"] if calls else v.Outcome.FAILED
    step = _step(v.Role.VERIFICATION, candidate, scores or calls, outcome, scores, calls)
    step.attributes[v.VERIFIER] = verifier
    return step


def _step(
    role: v.Role,
    candidate: Row,
    timed: list[Row],
    outcome: str,
    scores: list[Row],
    calls: list[Row],
) -> _Node:
    """A step is one span if it is one call, and otherwise has a child for each."""
    attributes = {
        v.TASK_ID: candidate["task_id"],
        v.ROLE: role.value,
        v.CANDIDATE_ID: candidate["candidate_id"],
        v.CANDIDATE_INDEX: candidate["launch"],
        v.ARM: candidate["arm"],
        **{v.SCORE_PREFIX + score["name"]: score["score"] for score in scores},
    }
    starts, ends = ([row[side] for row in timed] for side in ("start_ms", "end_ms"))
    times = (None if None in starts else min(starts), None if None in ends else max(ends))
    step = _Node(f"{_VERBS[role]} {candidate['candidate_id']}", *times, outcome, attributes)
    match [_call(call) for call in calls]:
        case []:
            attributes |= {v.INPUT_TOKENS: 0, v.OUTPUT_TOKENS: 0}
        case [only] if (only.start_ms, only.end_ms, only.outcome) == (*times, outcome):
            attributes |= only.attributes
        case several:
            step.children = several
    return step


def _call(call: Row) -> _Node:
    attributes = {key: call[column] for key, column in _OF_CALL.items()}
    attributes |= {v.OPERATION: "chat", v.USAGE_PARTIAL: not call["usage_known"] or None}
    attributes[v.REQUEST_MODEL] = call["requested_model"] or call["model"]
    attributes[v.REPORTED_COST_USD] = money_text(call["stated_cost_usd"])
    name = f"chat {call['model'] or ''}".strip()
    return _Node(name, call["start_ms"], call["end_ms"], call["outcome"], attributes)


def _spans(
    node: _Node, resource: Resource, start_ns: int, parent: SpanContext | None, path: str
) -> Iterator[ReadableSpan]:
    """`path` is the trace's id, and then the node's position under each of its ancestors."""
    context = span_context(int(path[:32], 16), int(_digest(path.encode())[:16], 16))
    # Jaeger would turn a missing end into a duration of 0, so the span says that it has none.
    untimed = node.start_ms is None or node.end_ms is None
    attributes = {**node.attributes, v.OUTCOME: node.outcome, v.UNTIMED: untimed or None}
    failed = node.outcome in (v.Outcome.FAILED, v.Outcome.TIMEOUT)
    yield ReadableSpan(
        node.name,
        context,
        parent,
        resource,
        instrumentation_scope=SCOPE,
        start_time=start_ns + round((node.start_ms or 0) * 1e6),
        end_time=start_ns + round((node.end_ms or node.start_ms or 0) * 1e6),
        attributes={key: value for key, value in attributes.items() if value is not None},
        status=status_of(node.outcome if failed else None),
    )
    for position, child in enumerate(node.children):
        yield from _spans(child, resource, start_ns, context, f"{path}/{position}")
