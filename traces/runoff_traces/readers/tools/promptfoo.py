"""promptfoo's `--output` file, as JSON or JSON lines: a result for each test, prompt and provider.

With `--repeat`, each repeat has a test number of its own. So a task is known by what its test asks
and asserts, and an arm is a provider with a prompt.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, Final

import msgspec

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import counted
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import gap
from runoff_traces.readers.reader import FileHead
from runoff_traces.readers.table.json_rows import Record
from runoff_traces.readers.table.nested import value_at
from runoff_traces.readers.tools.tool import BILLED, Place, Reading, Records, Tool, every_row
from runoff_traces.usage.figures import OTHER
from runoff_traces.usage.replies import Reply
from runoff_traces.usage.rows import call_rows

_PROVIDER_ERROR: Final = 2  # Of `failureReason`, where 1 is an assertion that failed.
_STATE_THE_ANSWER: Final = ("equals", "contains", "icontains")
_LONGEST_ANSWER: Final = 80


class _Provider(msgspec.Struct):
    id: str
    label: str | None = None


class _Response(msgspec.Struct):
    output: Any = None


class _Assertion(msgspec.Struct):
    type: str
    value: Any = None


class _Test(msgspec.Struct):
    description: str | None = None
    vars: dict[str, Any] = {}
    assertions: list[_Assertion] = msgspec.field(default=[], name="assert")


class _Result(msgspec.Struct, rename="camel"):
    test_idx: int
    prompt_idx: int
    provider: _Provider
    success: bool
    test_case: _Test = msgspec.field(default_factory=_Test)
    response: _Response | None = None
    failure_reason: int = 0


class _Summary(msgspec.Struct):
    results: list[Record]


class _File(msgspec.Struct):
    results: _Summary


def _is_line(file: FileHead) -> bool:
    return file.has("testIdx", "promptIdx")


def _claims(file: FileHead) -> bool:
    return _is_line(file) or (file.has("results", "config") and not file.has("configs"))


def _results(reading: Reading) -> Iterator[tuple[Place, Record]]:
    if _is_line(FileHead(reading.path)):
        yield from every_row(reading)
        return
    file = decode(read_bytes(reading.path), _File, reading.path)
    for number, record in enumerate(file.results.results, 1):
        yield partial("result {}".format, number), record


def _records(reading: Reading) -> Records:
    found = [(reading.checked(r, _Result, place), place, r) for place, r in _results(reading)]
    found.sort(key=lambda item: (item[0].test_idx, item[0].prompt_idx))
    results = [result for result, _, _ in found]
    arms, tasks = _arms(results), dict[bytes, int]()
    are_answers = all(_is_bare_answer(r.response.output) for r in results if r.response)
    if graded := sum(bool(value_at(r, "gradingResult.tokensUsed.total")) for _, _, r in found):
        said = (
            f"A model graded {counted(graded, 'result')}. The file does not say which model, "
            "so the cost of those calls is not counted."
        )
        reading.findings.append(gap("missing_calls", said, graded))
    for result, place, record in found:
        has_failed = result.failure_reason == _PROVIDER_ERROR or not result.response
        output = result.response.output if result.response else None
        reply, requested = _reply(record, result.provider.id), _model(result.provider.id)
        made = {
            "task": tasks.setdefault(_asked(result.test_case), len(tasks)),
            "arm": arms.get(result.prompt_idx),
            "reference": _reference(result.test_case),
            "text": output if output is None or isinstance(output, str) else _json(output),
            "answer": output if are_answers else None,
            "failed": has_failed and output is None,
            "vendor": result.provider.id.partition(":")[0] if ":" in result.provider.id else None,
            "model": reply.usage.model or requested,
            "about": _about(record),
            BILLED: call_rows(reply, requested),
        }
        yield place, record | made


def _reply(record: Record, provider_id: str) -> Reply:
    """Some providers keep the whole reply, which says more than promptfoo's summary of it."""
    summary = Reply.whole({"usage": value_at(record, "response.tokenUsage") or {}})
    whole = Reply.whole(value_at(record, "response.raw"))
    if whole.figures and summary.usage.summed == 1:
        return whole
    figures = summary.figures
    if provider_id.startswith("bedrock") and "total" in figures and "read_beside" not in figures:
        # Only the total has its cached tokens, and does not tell reads from writes.
        cached = figures["total"] - figures.get("input", 0) - figures.get("output", 0)
        if cached > 0:
            figures[OTHER + "cached_tokens"] = cached
    return summary


def _asked(test: _Test) -> bytes:
    """Variables that begin with an underscore are promptfoo's own, and change between repeats."""
    own = {name: value for name, value in test.vars.items() if not name.startswith("_")}
    return msgspec.json.encode([test.description, own, test.assertions], order="sorted")


def _arms(results: list[_Result]) -> dict[int, str]:
    """By column of promptfoo's table. A provider's name gets a number if it has several prompts."""
    columns: dict[str, dict[int, None]] = {}
    for result in results:
        columns.setdefault(result.provider.label or result.provider.id, {})[result.prompt_idx] = (
            None
        )
    arms = {
        column: f"{name}/prompt-{number}" if len(own) > 1 else name
        for name, own in columns.items()
        for number, column in enumerate(sorted(own), 1)
    }
    return arms if len(arms) > 1 else {}


def _model(provider_id: str) -> str:
    """`gpt-4o` for `openai:chat:gpt-4o`, and `llama3:8b` for `ollama:llama3:8b`."""
    model = provider_id.partition(":")[2] or provider_id
    for api in ("chat:", "completion:", "responses:", "messages:"):
        model = model.removeprefix(api)
    return model


def _reference(test: _Test) -> Any:
    stated = [check.value for check in test.assertions if check.type in _STATE_THE_ANSWER]
    if len(stated) != 1:
        return None
    if isinstance(stated[0], str) and stated[0].startswith("{{") and stated[0].endswith("}}"):
        return test.vars.get(stated[0].strip("{ }"))
    return stated[0]


def _is_bare_answer(output: object) -> bool:
    """Outputs can vote as they stand only if they hold nothing but the answer."""
    if not isinstance(output, str):
        return not isinstance(output, list | dict)
    return len(output) <= _LONGEST_ANSWER and len(output.split()) <= 3


def _about(record: Record) -> Record:
    metadata = value_at(record, "testCase.metadata")
    about = {"description": value_at(record, "testCase.description")}
    return about | metadata if isinstance(metadata, dict) else about


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


READER: Final = Tool(
    name="promptfoo results",
    claims=_claims,
    columns={
        "task_id": "task",
        "arm": "arm",
        "input": "testCase.vars",
        "prompt": "prompt.raw",
        "reference": "reference",
        "output": "text",
        "answer": "answer",
        "correct": "success",
        "quality": "score",
        "error": "error",
        "provider": "vendor",
        "model": "model",
        "finish_reason": "response.finishReason",
        "latency_ms": "latencyMs",
        "call_failed": "failed",
        "from_cache": "response.cached",
    },
    records=_records,
    metadata="about",
    companions=lambda name: r"(promptfooconfig|package(-lock)?)\.json",
).reader()
