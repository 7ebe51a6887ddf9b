"""human-eval's `*_results.jsonl`: a row for each completion, with whether its tests passed."""

import re
from typing import Final

from runoff_traces.readers.reader import FileHead
from runoff_traces.readers.tools.tool import Tool


def _claims(file: FileHead) -> bool:
    """A file that has a candidate table's own columns as well is such a table."""
    is_table = any(map(file.has, ("correct", "answer", "score", "candidate_id")))
    return file.has("task_id", "completion", "passed") and not is_table


READER: Final = Tool(
    name="human-eval results",
    claims=_claims,
    # The tool keeps whatever its samples held, which is often the API's whole reply.
    columns={
        "task_id": "task_id",
        "output": "completion.choices.0.text completion.choices.0.message.content completion",
        "correct": "passed",
        "model": "completion.model model",
        "finish_reason": "completion.choices.0.finish_reason finish_reason",
        "input_tokens": "completion.usage.prompt_tokens",
        "output_tokens": "completion.usage.completion_tokens",
        "error": "result",
    },
    companions=lambda name: re.escape(name.rpartition("_results.jsonl")[0]),
).reader()
