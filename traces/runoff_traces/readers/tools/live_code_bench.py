"""LiveCodeBench's `*_eval_all.json`: an object for each problem, with its samples in lists."""

import re
from typing import Final

from runoff_traces.readers.tools.tool import Reading, Records, Tool, every_row


def _records(reading: Reading) -> Records:
    """Where the task is to predict a test's output, a question has a row for each of its tests."""
    for place, record in every_row(reading):
        if "test_id" in record:
            record["question_id"] = f"{record.get('question_id')}/{record['test_id']}"
        yield place, record


READER: Final = Tool(
    name="LiveCodeBench results",
    claims=lambda file: (
        file.has("output_list") and (file.has("code_list") or file.has("pred_list"))
    ),
    columns={
        "task_id": "question_id id",
        "input": "question_content code",
        "output": "output_list",
        "answer": "pred_list",
        "correct": "graded_list",
    },
    records=_records,
    model=lambda path: path.parent.name,
    companions=lambda name: re.escape(name.rpartition("_eval_all")[0]) + r"(_eval)?\.json",
).reader()
