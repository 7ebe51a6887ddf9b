"""EvalPlus's `*eval_results.json`: each task's solutions, and how they did on two sets of tests."""

import re
from functools import partial
from typing import Any, Final

import msgspec

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding, note
from runoff_traces.readers.reader import FileHead
from runoff_traces.readers.table.json_rows import as_python_wrote
from runoff_traces.readers.tools.tool import Reading, Records, Tool

_PASSED: Final = ("pass", "success")  # The second is the word of releases before 0.2.


class _Solution(msgspec.Struct):
    base_status: str
    plus_status: str | None = None  # None where only the base tests were run.
    solution: str | None = None


class _OlderTask(msgspec.Struct):
    """Earlier releases wrote a list of (status, details) for each set of tests."""

    base: list[tuple[str, Any]]
    plus: list[tuple[str, Any]] = []


class _File(msgspec.Struct):
    eval: dict[str, list[_Solution] | _OlderTask]


def _claims(file: FileHead) -> bool:
    is_likely = b'"hash"' in file.start or b'"base_status"' in file.start
    return is_likely and file.is_document_with("eval") and not file.has("version")


def _records(reading: Reading) -> Records:
    """As in the tool's own "plus" figures, a right solution passes both sets of tests."""
    tests = reading.names.theirs.get("correct", "plus_status")
    if tests not in ("base_status", "plus_status"):
        raise InputError(f"{reading.path}: `map` can give correct as base_status or plus_status.")
    has_plus = False
    results = as_python_wrote(decode, read_bytes(reading.path), _File, reading.path)
    for task_id, task in results.eval.items():
        for solution in _solutions(task):
            base = solution.base_status in _PASSED
            plus = None if solution.plus_status is None else solution.plus_status in _PASSED
            uses_plus = tests == "plus_status" and plus is not None
            has_plus |= uses_plus
            record = {
                "task_id": task_id,
                "solution": solution.solution,
                "base_status": base,
                "plus_status": plus,
                "passed": base and plus if uses_plus else base,
            }
            yield partial("task {}".format, task_id), record
    if has_plus:
        reading.findings.append(about_both_tests("base_status"))


def about_both_tests(base_column: str) -> Finding:
    said = "A solution counts as right if it passed both the base tests and the extra tests."
    fix = f'For the base tests alone, pass `map={{"correct": "{base_column}"}}`.'
    return note("label_source", said, fix=fix)


def _samples_name(name: str) -> str:
    """The results of `NAME.jsonl` are in `NAME_eval_results.json`."""
    return re.sub(r".?eval_results\.json(\.gz)?$", "", name)


def _solutions(task: list[_Solution] | _OlderTask) -> list[_Solution]:
    if isinstance(task, list):
        return task
    plus = iter(status for status, _ in task.plus)
    return [_Solution(status, next(plus, None)) for status, _ in task.base]


READER: Final = Tool(
    name="EvalPlus results",
    claims=_claims,
    columns={"task_id": "task_id", "output": "solution", "correct": "passed"},
    records=_records,
    metadata="metadata",
    model=lambda path: _samples_name(path.name) or path.parent.name,
    settings=("correct",),
    companions=lambda name: re.escape(_samples_name(name)) + r"\.(raw\.)?jsonl",
).reader()
