"""The requests and replies behind a recording's calls: in other tools' spans, or in a service."""

import base64
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

import polars as pl

from runoff_traces.format.exchanges import Exchange, Message
from runoff_traces.format.messages import messages_of, replies_of
from runoff_traces.format.otlp_json import Span
from runoff_traces.format.outputs import saved_outputs
from runoff_traces.format.vocabulary import Outcome, Role
from runoff_traces.readers.formats import Format
from runoff_traces.spans import reading
from runoff_traces.tables.content import output_folders
from runoff_traces.tables.schema import Recording
from runoff_traces.traffic.arranging import SERVED_REQUEST
from runoff_traces.traffic.conventions import exchange_fields, holds_messages

_RANDOM_ID: Final = "^[0-9a-f]{16}$"  # A server names each request's task so.

_SpanId = tuple[int, int]  # With its trace's.


class Traffic(NamedTuple):
    exchanges: list[Exchange]
    requests: pl.Series  # The id of the exchange that each of the recording's calls is part of.


def in_spans(recording: Recording, files: Mapping[Path, Format]) -> Traffic:
    """A call's messages are on its own span, or else on the nearest one above that has any."""
    parents: dict[_SpanId, _SpanId] = {}
    said: dict[_SpanId, dict[str, Any]] = {}
    for span in _spans(files):
        own = _number(span.trace_id), _number(span.span_id)
        if span.parent_span_id:
            parents[own] = own[0], _number(span.parent_span_id)
        if any(holds_messages(attribute.key) for attribute in span.attributes or ()):
            attributes = {a.key: a.value.plain() for a in span.attributes or () if a.value}
            if fields := exchange_fields(attributes):
                said[own] = fields

    names, fields_by_name = [], {}
    traces = recording.tasks["trace_id"].gather(recording.calls["task"])
    for trace, span_id in zip(traces, recording.calls["span"], strict=True):
        holder = int(trace, 16), span_id
        while holder not in said and holder in parents:
            holder = parents[holder]
        if holder not in said:
            holder = int(trace, 16), span_id
        names.append(f"{holder[0]:032x}{holder[1]:016x}")
        fields_by_name[names[-1]] = said.get(holder, {})
    requests = pl.Series(names, dtype=pl.String)
    calls = recording.calls.with_columns(request=requests)
    return Traffic(list(_exchanges(recording, calls, fields_by_name)), requests)


def in_service(recording: Recording, folder: Path) -> Traffic:
    """Each candidate that a server drew for a pool. A policy's own tasks stay as they ran."""
    pools = recording.tasks.filter(
        "whole", pl.col("policy").is_null(), pl.col("task_id").str.contains(_RANDOM_ID)
    )
    asked: dict[str, tuple[Message, ...]] = dict.fromkeys(pools["task_id"], ())
    fields_by_name: dict[str, dict[str, Any]] = {}
    for part in output_folders(folder) if asked else ():
        for line in saved_outputs(part):
            if line.task_id not in asked:
                continue
            if line.question and isinstance(line.question.input, list):
                asked[line.task_id] = messages_of(line.question.input, "user")
            if line.role is Role.GENERATION and asked[line.task_id]:
                fields_by_name[f"{line.task_id}/{line.candidate_id}"] = {
                    "messages": asked[line.task_id],
                    "replies": replies_of([{"message": line.output}]),
                }
    calls = recording.calls.with_columns(
        request=SERVED_REQUEST, requested_model=pl.coalesce("arm", "requested_model")
    )
    generations = calls.filter(
        pl.col("request").is_in(list(fields_by_name)), role=Role.GENERATION.value
    )
    return Traffic(list(_exchanges(recording, generations, fields_by_name)), calls["request"])


def _exchanges(
    recording: Recording, calls: pl.DataFrame, fields_by_name: Mapping[str, dict[str, Any]]
) -> Iterator[Exchange]:
    zero_ns = recording.tasks["start_unix_ns"].gather(calls["task"])
    times = (pl.col("start_ms", "end_ms") * 1e6).round().cast(pl.Int64) + zero_ns
    requests = (
        calls.with_columns(times)
        .sort("start_ms")
        .group_by("request")
        .agg(
            start_ns=pl.col("start_ms").min().fill_null(0),
            end_ns=pl.coalesce("end_ms", "start_ms").max().fill_null(0),
            model=pl.coalesce("requested_model", "model").last(),
            reply_id=pl.col("response_id").last(),
            succeeded=(pl.col("outcome") == Outcome.SUCCESS).last(),
        )
    )
    for row in requests.iter_rows(named=True):
        name = row.pop("request")
        failure: dict[str, Any] = {} if row.pop("succeeded") else {"replies": ()}
        yield Exchange(id=name, **row, **fields_by_name[name] | failure)


def _spans(files: Mapping[Path, Format]) -> Iterator[Span]:
    for path, kind in files.items():
        for section in reading.sections(path, kind):
            for entry in (entry for parsed in reading.parse(section) for entry in parsed.resources):
                for group in entry.scope_spans or entry.instrumentation_library_spans:
                    yield from group.spans


def _number(span_id: str) -> int:
    return int.from_bytes(base64.b64decode(span_id)) if span_id.endswith("=") else int(span_id, 16)
