"""The results of OpenAI's and Anthropic's batch APIs: a line for each request, in any order.

A line names only its `custom_id`. Ids such as `q7-0` and `q7-1` are taken to be samples of the task
`q7`, and so are the several choices of one reply.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final, Literal

import msgspec

from runoff_traces.base.findings import note
from runoff_traces.format.vocabulary import REJECTED_STATUSES
from runoff_traces.readers.reader import Reader
from runoff_traces.readers.table.json_rows import JsonRows, Record
from runoff_traces.readers.table.nested import value_at
from runoff_traces.readers.tools.tool import (
    BILLED,
    Place,
    Reading,
    Records,
    Tool,
    each_alone,
    every_row,
    in_natural_order,
)
from runoff_traces.usage.counts import FREE
from runoff_traces.usage.fields import field
from runoff_traces.usage.replies import Reply
from runoff_traces.usage.rows import call_row, call_rows

# A bare number at the end is a sample's only after another number: `request-1` is a task.
_SAMPLE: Final = re.compile(
    r"(?:(?<=[0-9])[-_:/#|.]{1,2}|[-_:/#|.](?:sample|seed|repeat|rep|epoch|trial|run|s|n)[-_=]?)"
    r"[0-9]{1,9}\Z"
)
_LAST_NUMBER: Final = re.compile(r"[-_:/#|.][a-z]{0,12}[0-9]{1,9}\Z")
_NEVER_RAN: Final = ("batch_expired", "batch_cancelled")
_COLUMNS: Final = "task_id output error model provider finish_reason"
_FLAGS: Final = "call_failed call_rejected usage_shared"
_LAST_SECOND: Final = 253_402_300_799  # Of the year 9999.

LineReader = Callable[[Reading, Record, Place], Iterable[Record]]


class _OpenAIResponse(msgspec.Struct):
    status_code: int


class _AnthropicResult(msgspec.Struct):
    type: Literal["succeeded", "errored", "canceled", "expired"]


class _Line(msgspec.Struct):
    custom_id: str
    response: _OpenAIResponse | None = None
    result: _AnthropicResult | None = None


class _Block(msgspec.Struct):
    type: str
    text: str = ""


class _Item(msgspec.Struct):
    content: list[_Block] | None = None


class _OpenAIBody(msgspec.Struct):
    choices: list[Record] | None = None  # Of chat completions.
    output: list[_Item] = []  # Of the Responses API.


class _AnthropicUsage(msgspec.Struct):
    input_tokens: int
    output_tokens: int


class _AnthropicMessage(msgspec.Struct):
    content: list[_Block]
    usage: _AnthropicUsage


def _openai(reading: Reading, line: Record, place: Place) -> Iterator[Record]:
    status, body = value_at(line, "response.status_code"), value_at(line, "response.body")
    if status != 200:
        yield {
            "call_failed": True,
            "call_rejected": status in REJECTED_STATUSES
            or value_at(line, "error.code") in _NEVER_RAN,
            "error": value_at(line, "error.message") or value_at(body, "error.message"),
        }
        return

    reply = reading.checked(body, _OpenAIBody, place)
    paid = _paid(body)
    if not reply.choices:
        blocks = [block for item in reply.output for block in item.content or ()]
        ended = value_at(body, "incomplete_details.reason") or body.get("status")
        yield paid | {"output": _text(blocks, "output_text"), "finish_reason": ended}
    for choice in reply.choices or ():
        output = value_at(choice, "message.content") or choice.get("text")
        yield paid | {"output": output, "finish_reason": choice.get("finish_reason")}
        paid = {"model": paid["model"], BILLED: [call_row(FREE)], "usage_shared": True}


def _anthropic(reading: Reading, line: Record, place: Place) -> Iterator[Record]:
    """Anthropic bills nothing for a request that errored, was cancelled or expired."""
    if (ended := value_at(line, "result.type")) != "succeeded":
        error = value_at(line, "result.error.error.message") or ended
        yield {"call_failed": True, "call_rejected": bool(ended), "error": error}
        return
    message = value_at(line, "result.message")
    reply = reading.checked(message, _AnthropicMessage, place)
    output = _text(reply.content, "text")
    yield _paid(message) | {"output": output, "finish_reason": message.get("stop_reason")}


def _paid(body: Record) -> Record:
    reply = Reply.whole(body)
    reply.terms["processing"] = "batch"
    calls = call_rows(reply)
    created_s = field(body, "created", "created_at")
    if isinstance(created_s, int | float) and 0 < created_s <= _LAST_SECOND:
        calls = [call | {"created_s": int(created_s)} for call in calls]
    return {"model": reply.usage.model, BILLED: calls}


def _text(blocks: list[_Block], kind: str) -> str:
    return "".join(block.text for block in blocks if block.type == kind)


def _records(provider: str, candidates: LineReader, reading: Reading) -> Records:
    lines = [
        (reading.checked(line, _Line, place).custom_id, place, line)
        for place, line in every_row(reading)
    ]
    lines.sort(key=lambda found: in_natural_order(found[0]))
    tasks = _tasks([custom_id for custom_id, _, _ in lines], reading)
    for custom_id, place, line in lines:
        known = {"task_id": tasks[custom_id], "provider": provider}
        known["custom_id_stem"] = _stem(custom_id)
        for candidate in candidates(reading, line, place):
            yield place, line | known | candidate


def _tasks(custom_ids: list[str], reading: Reading) -> dict[str, str]:
    """The task of each request. Where the ids could be read in two ways, a note says which."""
    tasks = {custom_id: _SAMPLE.sub("", custom_id) for custom_id in custom_ids}
    are_samples = all(task and task != custom_id for custom_id, task in tasks.items())
    if are_samples and 1 < len(set(tasks.values())) < len(tasks):
        said = f"The request {custom_ids[0]} is read as a sample of {tasks[custom_ids[0]]}."
        fix = 'If each request is a task of its own, pass `map={"task_id": "custom_id"}`.'
    else:
        tasks = {custom_id: custom_id for custom_id in custom_ids}
        if len(set(map(_stem, tasks))) == len(tasks):
            return tasks
        said = f"Each request, such as {custom_ids[0]}, is read as a task of its own."
        fix = 'If its last number counts samples, pass `map={"task_id": "custom_id_stem"}`.'
    if "task_id" not in reading.names.theirs:
        reading.findings.append(note("tasks_from_ids", said, len(tasks), fix=fix))
    return tasks


def _stem(custom_id: str) -> str:
    return _LAST_NUMBER.sub("", custom_id)


def _runs(paths: Sequence[Path]) -> Iterable[Sequence[Path]]:
    """Files that share no request are one run, as are a batch's output file and its error file."""
    if len(paths) == 1:
        return [paths]
    ids = [str(line.get("custom_id")) for path in paths for line in JsonRows(path)]
    return [paths] if len(set(ids)) == len(ids) else each_alone(paths)


def _reader(provider: str, name: str, reply_key: str, candidates: LineReader) -> Reader:
    columns = f"{_COLUMNS} {_FLAGS}".split()
    return Tool(
        name=f"{name} batch results",
        claims=lambda file: file.has("custom_id", reply_key),
        columns={column: column for column in columns},
        records=partial(_records, provider, candidates),
        metadata="metadata",
        runs=_runs,
    ).reader()


OPENAI: Final = _reader("openai", "OpenAI", "response", _openai)
ANTHROPIC: Final = _reader("anthropic", "Anthropic", "result", _anthropic)
