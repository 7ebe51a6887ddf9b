"""NeMo-Skills' `output-rs*.jsonl`: a file for each random seed, in which row i is question i."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from runoff_traces.base.errors import InputError, counted
from runoff_traces.readers.reader import FileHead
from runoff_traces.readers.table.json_rows import Record
from runoff_traces.readers.tools.evalplus import about_both_tests
from runoff_traces.readers.tools.tool import Reading, Records, Tool, in_natural_order

_SEED_FILE: Final = re.compile(r"output-rs[0-9]+\.jsonl(\.gz)?")
_VERDICT: Final = re.compile(r"judgement:\W*(yes|no)\b", re.IGNORECASE)


def _claims(file: FileHead) -> bool:
    if file.has("task_id") and not _SEED_FILE.fullmatch(file.path.name):
        return False
    if file.has("predicted_answer"):
        return any(map(file.has, ("expected_answer", "symbolic_correct", "num_generated_tokens")))
    return file.has("generation") and file.path.name.startswith("output")


def _runs(paths: Sequence[Path]) -> Iterable[Sequence[Path]]:
    """The seeds in a folder are one run. Its greedy `output.jsonl` is another."""
    runs: dict[Path, list[Path]] = {}
    for path in sorted(paths, key=lambda path: in_natural_order(str(path))):
        runs.setdefault(path.parent if _SEED_FILE.fullmatch(path.name) else path, []).append(path)
    return runs.values()


def _records(reading: Reading) -> Records:
    first, questions, has_plus = reading.files[0], None, False
    for file in reading.files:
        asked = []
        for row, (place, record) in enumerate(reading.rows(file)):
            asked.append(record.get("problem") or record.get("question"))
            if questions and row < len(questions) and asked[row] != questions[row]:
                raise InputError(
                    f"{reading.path} {place()}: is not the question in that row of {first.name}."
                )
            has_plus |= "is_correct-plus" in record
            yield place, _restated(record)
        if questions is not None and len(asked) != len(questions):
            raise InputError(
                f"{file}: has {counted(len(asked), 'row')}, and {first.name} has "
                f"{len(questions):,}. Leave out a seed that did not finish."
            )
        questions = asked
    if has_plus and "correct" not in reading.names.theirs:
        reading.findings.append(about_both_tests("is_correct"))


def _restated(record: Record) -> Record:
    if isinstance(judgement := record.get("judgement"), str):
        record["judged_correct"] = _VERDICT.findall(judgement.lower())[-1:] == ["yes"]
    if record.get("is_correct") is False and "is_correct-plus" in record:
        record["is_correct-plus"] = False
    for count in ("num_input_tokens", "num_generated_tokens"):
        if record.get(count) == -1:  # The server did not say.
            record[count] = None
    return record


def _model(path: Path) -> str:
    """A run's folder holds `eval-results`, which has a folder for each benchmark."""
    return path.parent.parent.parent.name if _benchmark(path) else path.parent.name


def _benchmark(path: Path) -> str | None:
    return path.parent.name if path.absolute().parent.parent.name == "eval-results" else None


READER: Final = Tool(
    name="NeMo-Skills outputs",
    claims=_claims,
    columns={
        "task_id": "#",
        "input": "problem question",
        "reference": "expected_answer",
        "output": "generation",
        "answer": "predicted_answer",
        "correct": "judged_correct symbolic_correct is_correct-plus is_correct graded_list.0",
        "score": "reward_model_score",
        "finish_reason": "finish_reason",
        "input_tokens": "num_input_tokens",
        "output_tokens": "num_generated_tokens",
    },
    records=_records,
    runs=_runs,
    benchmark=_benchmark,
    model=_model,
    companions=lambda name: r"(metrics|.*_eval_results).*\.json|.*_chunk_[0-9]+\.jsonl",
).reader()
