"""The results of OpenAI's and Anthropic's batch APIs: a line for each request, in any order.

A line names only its `custom_id`. Ids such as `q7-0` and `q7-1` are taken to be samples of the task
`q7`, and so are the several choices of one reply.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal

import msgspec

from runoff_traces.base.findings import note
from runoff_traces.format.vocabulary import REJECTED_STATUSES
from runoff_traces.readers.json_rows import JsonRows, Record
from runoff_traces.readers.nested import dig
from runoff_traces.readers.reader import Reader
from runoff_traces.readers.tools.tool import (
    Place,
    Reading,
    Records,
    Tool,
    each_alone,
    every_row,
    in_natural_order,
)

# A bare number at the end is a sample's only after another number: `request-1` is a task.
_SAMPLE: Final = re.compile(
    r"(?:(?<=[0-9])[-_:/#|.]{1,2}|[-_:/#|.](?:sample|seed|repeat|rep|epoch|trial|run|s|n)[-_=]?)"
    r"[0-9]{1,9}\Z"
)
_LAST_NUMBER: Final = re.compile(r"[-_:/#|.][a-z]{0,12}[0-9]{1,9}\Z")
_NEVER_RAN: Final = ("batch_expired", "batch_cancelled")
_COLUMNS: Final = "task_id output error model provider service_tier finish_reason"
_FLAGS: Final = "call_failed call_rejected usage_shared"
_COUNTS: Final = "input_tokens cache_read_tokens cache_write_tokens output_tokens"
_EXTRAS: Final = "cache_write_1h_tokens web_searches"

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
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _AnthropicMessage(msgspec.Struct):
    content: list[_Block]
    usage: _AnthropicUsage


def _openai(reading: Reading, line: Record, place: Place) -> Iterator[Record]:
    status, body = dig(line, "response.status_code"), dig(line, "response.body")
    if status != 200:
        yield {
            "call_failed": True,
            "call_rejected": status in REJECTED_STATUSES or dig(line, "error.code") in _NEVER_RAN,
            "error": dig(line, "error.message") or dig(body, "error.message"),
        }
        return

    def count(chat: str, responses: str) -> Any:
        found = dig(body, f"usage.{chat}")
        return dig(body, f"usage.{responses}") if found is None else found

    reply = reading.checked(body, _OpenAIBody, place)
    paid = {
        "model": body.get("model"),
        "input_tokens": count("prompt_tokens", "input_tokens"),
        "cache_read_tokens": count(
            "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"
        ),
        "output_tokens": count("completion_tokens", "output_tokens"),
    }
    if not reply.choices:
        blocks = [block for item in reply.output for block in item.content or ()]
        ended = dig(body, "incomplete_details.reason") or body.get("status")
        yield paid | {"output": _text(blocks, "output_text"), "finish_reason": ended}
    for choice in reply.choices or ():
        output = dig(choice, "message.content") or choice.get("text")
        yield paid | {"output": output, "finish_reason": choice.get("finish_reason")}
        paid = {"model": paid["model"], "input_tokens": 0, "output_tokens": 0, "usage_shared": True}


def _anthropic(reading: Reading, line: Record, place: Place) -> Iterator[Record]:
    """Anthropic bills nothing for a request that errored, was cancelled or expired."""
    if (ended := dig(line, "result.type")) != "succeeded":
        error = dig(line, "result.error.error.message") or ended
        yield {"call_failed": True, "call_rejected": bool(ended), "error": error}
        return
    message = dig(line, "result.message")
    reply = reading.checked(message, _AnthropicMessage, place)
    read, written = reply.usage.cache_read_input_tokens, reply.usage.cache_creation_input_tokens
    yield {
        "output": _text(reply.content, "text"),
        "model": message.get("model"),
        "finish_reason": message.get("stop_reason"),
        "input_tokens": reply.usage.input_tokens + (read or 0) + (written or 0),
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": dig(message, "usage.cache_creation.ephemeral_1h_input_tokens"),
        "web_searches": dig(message, "usage.server_tool_use.web_search_requests"),
        "output_tokens": reply.usage.output_tokens,
    }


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
        known = {"task_id": tasks[custom_id], "provider": provider, "service_tier": "batch"}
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
    columns = f"{_COLUMNS} {_FLAGS} {_COUNTS} {_EXTRAS}".split()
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
