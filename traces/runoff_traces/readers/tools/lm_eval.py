"""lm-evaluation-harness's `samples_*.jsonl`, which has a row for each question and each filter.

Every row of a question repeats its samples, in `resps`. A filter reduces them to one reply, and the
row's metrics are for that reply alone. So they are labels only where a question has one sample.

lmms-eval writes the same rows with fewer lists, and without `resps` if its filter changed nothing.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any, Final

import msgspec

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import note
from runoff_traces.readers.table.json_rows import Record, as_python_wrote
from runoff_traces.readers.table.nested import value_at
from runoff_traces.readers.tools.tool import Place, Reading, Records, Tool, every_row

# How each of the two tools names its samples, and the summary beside them.
_FILE_NAMES: Final = {
    r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(\.gz)?": "results_{}.json",
    r"(?P<date>\d[\d_T.-]+)_samples_(?P<task>.+)\.jsonl(\.gz)?": "{}_results.json",
}
_USUAL_METRICS: Final = ("exact_match", "acc", "math_verify", "pass@1")
_NO_MATCH: Final = "[invalid]"  # What the regex filter gives where it finds nothing.


class _Row(msgspec.Struct):
    doc_id: int | str
    resps: list[list[Any]]  # For each request, a reply for each repeat.
    filtered_resps: list[Any]
    filter: str | None = None  # Older releases write a row for each filter, and name none.
    metrics: tuple[str, ...] = _USUAL_METRICS  # Older releases do not list them.


class _Summary(msgspec.Struct):
    model_name: str | None = None


def _summary_file(path: Path) -> list[Path]:
    return [
        path.with_name(summary.format(named["date"]))
        for pattern, summary in _FILE_NAMES.items()
        if (named := re.fullmatch(pattern, path.name))
    ]


def _benchmark(path: Path) -> str | None:
    matches = (re.fullmatch(pattern, path.name) for pattern in _FILE_NAMES)
    return next((named["task"] for named in matches if named), None)


def _model(path: Path) -> str | None:
    for file in _summary_file(path):
        if file.exists():
            return as_python_wrote(decode, read_bytes(file), _Summary, file).model_name or None
    return None


def _records(reading: Reading) -> Records:
    questions: dict[object, tuple[Place, Record]] = {}
    verdicts: dict[str, dict[object, Any]] = {}  # By "metric,filter", as the tool's summary has it.
    answers: dict[str, dict[object, list[Any]]] = {}  # By filter, where it kept every sample.
    unnamed: Counter[object] = Counter()  # The rows of each question that name no filter.
    for place, record in every_row(reading):
        row = reading.checked(_with_lists(record), _Row, place)
        if row.filter is None:
            unnamed[row.doc_id] += 1
            row.filter = "none" if unnamed[row.doc_id] == 1 else f"filter-{unnamed[row.doc_id]}"
        outputs = _outputs(row)
        _, first = questions.setdefault(row.doc_id, (place, record | {"outputs": outputs}))
        if first["outputs"] != outputs:
            raise InputError(
                f"{reading.path} {place()}: question {row.doc_id} is there twice, with other "
                "samples. Read the files of different runs apart."
            )
        for metric in row.metrics if len(outputs) == 1 else ():
            if record.get(metric) is not None:
                verdicts.setdefault(f"{metric},{row.filter}", {})[row.doc_id] = record[metric]
        if found := _answers(row, outputs):
            answers.setdefault(row.filter, {})[row.doc_id] = found

    labelled_by = _label_source(reading, verdicts)
    if (filters := max(unnamed.values(), default=0)) > 1 and "correct" not in reading.names.theirs:
        said = (
            f"Each question has a row for each of {filters} filters, which the file does not name. "
            "The first filter is read."
        )
        fix = 'For the labels of the second, pass `map={"correct": "filter-2"}`.'
        reading.findings.append(
            note("unnamed_filters", said, filters, fix=fix if verdicts else None)
        )
    labels = verdicts[labelled_by] if labelled_by else {}
    extracted = answers.get(
        labelled_by.partition(",")[2] if labelled_by else next(iter(answers), "")
    )
    model = _model(reading.path)
    kind = "ratings" if "quality" in reading.names.theirs else "labels"
    for doc_id, (place, record) in questions.items():
        record["model"] = model
        record["target"] = _reference(record.get("target"))
        record["answers"] = (extracted or {}).get(doc_id)
        record[kind] = [labels[doc_id]] if doc_id in labels else None
        yield place, record


def _with_lists(record: Record) -> Record:
    """A row of lmms-eval as lm-evaluation-harness would write it."""
    kept = record.get("filtered_resps")
    replies = record.get("resps", kept if isinstance(kept, list) else [kept])
    if not isinstance(replies, list) or all(isinstance(reply, list) for reply in replies):
        return record | {
            "resps": replies,
            "filtered_resps": kept if isinstance(kept, list) else [kept],
        }
    if replies[1:] in (["True"], ["False"]) and re.fullmatch(r"-[\d.e-]+", str(replies[0])):
        replies = [replies]  # A log probability, and whether it was the likeliest text.
    return record | {"resps": [replies], "filtered_resps": [kept]}


def _outputs(row: _Row) -> list[str | None]:
    """A multiple-choice question has log probabilities and no text. It is one candidate."""
    if len(row.resps) == 1 and all(isinstance(reply, str) for reply in row.resps[0]):
        return row.resps[0]
    return [None]


def _answers(row: _Row, outputs: list[str | None]) -> list[Any] | None:
    kept = value_at(row.filtered_resps, "0")
    kept = kept if isinstance(kept, list) else [kept]
    if None in outputs or len(kept) != len(outputs):
        return None
    return [None if answer == _NO_MATCH else answer for answer in kept]


def _reference(target: object) -> object:
    """GSM8K's target is a worked solution, which ends with "#### " and the answer."""
    return target.rpartition("#### ")[2] if isinstance(target, str) else target


def _label_source(reading: Reading, verdicts: dict[str, dict[object, Any]]) -> str | None:
    """The first metric and filter whose values are all 0 or 1, unless the user has named one."""
    usable = [name for name, by_id in verdicts.items() if all(v in (0, 1) for v in by_id.values())]
    if wanted := reading.names.theirs.get("quality"):
        rating = [
            n for n, by_id in verdicts.items() if set(map(type, by_id.values())) <= {int, float}
        ]
        return _named(reading, wanted, rating, "give each sample a number")
    if wanted := reading.names.theirs.get("correct"):
        return _named(reading, wanted, usable, "say whether each sample is right")
    if len([name for name in usable if ",filter-" not in name]) > 1:
        said = f"Labels are from {usable[0]}, the first of {'; '.join(usable[:6])}."
        fix = 'To use another, pass `map={"correct": "METRIC,FILTER"}`.'
        reading.findings.append(note("label_source", said, len(usable), usable, fix))
    return next(iter(usable), None)


def _named(reading: Reading, wanted: str, usable: list[str], purpose: str) -> str:
    for name in usable:
        if wanted == name or wanted in name.split(","):
            return name
    raise InputError(
        f"{reading.path}: {wanted}, which `map` names, does not {purpose}. "
        f"Those that do: {listed(usable, 12) or 'none, where samples are repeated'}."
    )


READER: Final = Tool(
    name="lm-evaluation-harness samples",
    claims=lambda file: file.has("doc_id", "resps") or file.has("doc_id", "filtered_resps"),
    columns={
        "task_id": "doc_id",
        "input": "arguments.gen_args_0.arg_0 arguments.0.0 input",
        "reference": "target",
        "output": "outputs",
        "answer": "answers",
        "correct": "labels",
        "quality": "ratings",
        "model": "model",
    },
    records=_records,
    metadata="doc",
    benchmark=_benchmark,
    settings=("correct", "quality"),
    beside=_summary_file,
    companions=lambda name: r"(results.*|.*_results)\.json",
).reader()
