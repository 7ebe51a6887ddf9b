"""Seeded inputs: the same calls as a run folder, in the lab's format, and as foreign spans."""

import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from runoff_exporters.resource import run_resource
from runoff_exporters.span_file import span_line
from runoff_exporters.spans import SCOPE, span_context, status_of
from runoff_traces.format import run_folder
from runoff_traces.format import vocabulary as v
from runoff_traces.format.run_folder import Closing, Label, Manifest, Plan, Segment

RATES = {"input_per_million": "0.50", "output_per_million": "2.00"}
PRICE_HEADER = {
    "currency": "USD",
    "price_date": "2027-01-01",
    "price_provenance": "synthetic_fixture",
}
FOREIGN_MAP = {
    "task_id": "eval.task",
    "candidate_id": "eval.sample",
    "role": "eval.step",
    "score": "eval.p",
    "correct": "eval.correct",
}
_EPOCH_NS = 1_800_000_000 * 10**9
_WALL_NS = 100 * 10**6


@dataclass(frozen=True, slots=True)
class Call:
    candidate: int
    role: str
    succeeded: bool
    start_ns: int
    end_ns: int
    input_tokens: int
    output_tokens: int
    answer: int  # 0 is the right one.
    score: float | None = None


def pool_sizes(calls: int, candidates: int = 4) -> list[int]:
    """Equal pools that add up to about this many calls. One generation in four fails."""
    return [candidates] * max(round(calls / (candidates * 1.75)), 1)


def tasks(sizes: Sequence[int]) -> Iterator[tuple[str, list[Call]]]:
    rng = random.Random(0)
    for number, size in enumerate(sizes):
        calls, ease = [], rng.random()
        for candidate in range(size):
            answer = 0 if rng.random() < ease else rng.randrange(1, 6)
            end, works = rng.randrange(10**6, 80 * 10**6), rng.random() < 0.75
            used = rng.randrange(50, 500), rng.randrange(10, 300)
            calls.append(Call(candidate, "generation", works, 0, end, *used, answer))
            if works:
                score = round(min(rng.random() + 0.3 * (answer == 0), 1), 4)
                calls.append(
                    Call(candidate, "verification", True, end, end + 10**7, 60, 5, answer, score)
                )
        yield f"task-{number}", calls


def write_policies(path: Path, count: int) -> None:
    deadlines = [None, *(100 * step / count for step in range(1, count))]
    path.write_text(json.dumps([{"name": f"within {ms}", "deadline_ms": ms} for ms in deadlines]))


def write_lab(folder: Path, sizes: Sequence[int]) -> None:
    recorded, labels = [], {}
    for task_id, calls in tasks(sizes):
        labels[task_id] = {str(call.candidate): call.answer == 0 for call in calls}
        spans = [
            {
                "id": f"{call.candidate}-{call.role}",
                "candidate_id": str(call.candidate),
                "role": call.role,
                "status": "success" if call.succeeded else "failed",
                "start_ms": call.start_ns / 1e6,
                "end_ms": call.end_ns / 1e6,
                "input_units": call.input_tokens,
                "output_units": call.output_tokens,
                "usage_provenance": "synthetic_fixture",
            }
            | ({} if call.score is None else {"score": call.score})
            for call in calls
        ]
        recorded.append(
            {"id": task_id, "split": "test", "elapsed_ms": _WALL_NS / 1e6, "spans": spans}
        )
    traces = {"kind": "benchmark", **PRICE_HEADER, "prices": RATES, "tasks": recorded}
    (folder / "traces.json").write_text(json.dumps(traces, indent=2))  # As the lab writes it.
    (folder / "labels.json").write_text(json.dumps(labels))


def write_run(
    folder: Path, sizes: Sequence[int], answer_length: int = 1, *, watched: bool = False
) -> None:
    """A run folder with the attributes that the harness writes, without waiting for it to run.

    If `watched`, each call also has what Runoff reads from a provider's reply on the wire.
    """
    encoder = _Encoder(run_resource("0123456789abcdef"))
    answers = [str(answer) * answer_length for answer in range(6)]
    keys = [hashlib.sha256(answer.encode()).hexdigest()[:16] for answer in answers]
    attempts = 0
    with (
        (folder / "spans.jsonl").open("wb") as spans,
        (folder / run_folder.LABELS).open("wb") as labels,
    ):
        for trace, task_id, calls, size in _traces(sizes):
            attempts += len(calls)
            for call in calls:
                named = {v.TASK_ID: task_id, v.ROLE: call.role, v.CANDIDATE_INDEX: call.candidate}
                own = named | _usage(call) | {v.OUTCOME: "success" if call.succeeded else "failed"}
                own |= {v.OPERATION: "chat", v.COST_USD: "0.000123", v.LOAD: 16}
                if watched:
                    own |= {v.PROVIDER: "openai", v.RESPONSE_MODEL: "model-2027-01-01"}
                    own |= {v.RESPONSE_ID: trace.response_id(), v.FINISH_REASONS: ("stop",)}
                if call.score is not None:
                    own[v.SCORE_PREFIX + v.DEFAULT_SCORE] = call.score
                elif call.succeeded:
                    own |= {v.ANSWER_HASH: keys[call.answer], v.ANSWER_TEXT: answers[call.answer]}
                    label = Label(task_id, str(call.candidate), call.answer == 0)
                    labels.write(msgspec.json.encode(label) + b"\n")
                spans.write(encoder.line(trace.span(own, call, trace.root_id)))
            own = {v.TASK_ID: task_id, v.OUTCOME: "success", v.TASK_ATTEMPTS: len(calls)}
            own |= {v.FAN_OUT: size, v.LOOP_LAG_NS: 1000, v.PLANNED_TASKS: len(sizes)}
            own[v.COST_USD] = "0.000861"
            spans.write(encoder.line(trace.root(own, task_id)))

    closing = Closing(
        ended="finished", spans=attempts + len(sizes), attempts=attempts, tasks=len(sizes)
    )
    segment = Segment(number=1, purpose="run", started_at="2027-01-01T00:00:00Z", closing=closing)
    manifest = Manifest(run_id="0123456789abcdef", plan=Plan(tasks=len(sizes)), segments=(segment,))
    (folder / run_folder.MANIFEST).write_bytes(msgspec.json.encode(manifest))
    (folder / run_folder.PRICES).write_text(json.dumps({**PRICE_HEADER, "models": {"*": RATES}}))


def write_foreign(folder: Path, sizes: Sequence[int], prompt_length: int) -> None:
    """Another program's spans: a step for each call, and under it a client's span with a prompt."""
    encoder = _Encoder({"service.name": "eval"})
    prompt = {"gen_ai.input.messages": "Think it through. " * (prompt_length // 18)}
    with (folder / "foreign.jsonl").open("wb") as spans:
        for trace, task_id, calls, _ in _traces(sizes):
            for call in calls:
                own = {"eval.sample": call.candidate, "eval.step": call.role}
                own |= (
                    {"eval.correct": call.answer == 0}
                    if call.score is None
                    else {"eval.p": call.score}
                )
                step = trace.span(own, call, trace.root_id)
                spans.write(encoder.line(trace.span(_usage(call) | prompt, call, step.span_id)))
                spans.write(encoder.line(step))
            spans.write(encoder.line(trace.root({"eval.task": task_id}, task_id)))


def write_verdicts(folder: Path, rows: int) -> None:
    rng = random.Random(0)
    with (folder / "agreement.csv").open("w") as agreement, (folder / "swap.csv").open("w") as swap:
        agreement.write("case_id,human,judge\n")
        swap.write("case_id,verdict,verdict_swapped\n")
        for case in range(rows):
            human = rng.random() < 0.7
            agreement.write(f"c{case},{human},{human == (rng.random() < 0.9)}\n")
            swap.write(f"c{case},{rng.choice(['A,B', 'B,A', 'A,B', 'B,A', 'A,A'])}\n")


class FinishedSpan(NamedTuple):
    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    attributes: dict
    error: str | None = None


class _Encoder:
    def __init__(self, resource: dict) -> None:
        self._resource = Resource(resource)

    def line(self, span: FinishedSpan) -> bytes:
        trace_id = int(span.trace_id, 16)
        return span_line(
            ReadableSpan(
                span.name,
                span_context(trace_id, int(span.span_id, 16)),
                span_context(trace_id, int(span.parent_id, 16)) if span.parent_id else None,
                self._resource,
                span.attributes,
                status=status_of(span.error),
                start_time=span.start_ns,
                end_time=span.end_ns,
                instrumentation_scope=SCOPE,
            )
        )


class _Trace:
    def __init__(self, number: int, rng: random.Random) -> None:
        self._rng, self._start_ns = rng, _EPOCH_NS + number * 10**6
        self._id, self.root_id = rng.randbytes(16).hex(), rng.randbytes(8).hex()

    def response_id(self) -> str:
        return f"chatcmpl-{self._rng.randbytes(14).hex()}"

    def root(self, attributes: dict, task_id: str) -> FinishedSpan:
        times = self._start_ns, self._start_ns + _WALL_NS
        return FinishedSpan(f"task {task_id}", self._id, self.root_id, None, *times, attributes)

    def span(self, attributes: dict, call: Call, parent: str) -> FinishedSpan:
        ids = self._id, self._rng.randbytes(8).hex(), parent
        times = self._start_ns + call.start_ns, self._start_ns + call.end_ns
        error = None if call.succeeded else "RuntimeError"
        return FinishedSpan(f"{call.role} {call.candidate}", *ids, *times, attributes, error=error)


def _traces(sizes: Sequence[int]) -> Iterator[tuple[_Trace, str, list[Call], int]]:
    rng = random.Random(1)
    for number, (task_id, calls) in enumerate(tasks(sizes)):
        yield _Trace(number, rng), task_id, calls, sizes[number]


def _usage(call: Call) -> dict:
    return {
        v.REQUEST_MODEL: "model",
        v.INPUT_TOKENS: call.input_tokens,
        v.OUTPUT_TOKENS: call.output_tokens,
    }
