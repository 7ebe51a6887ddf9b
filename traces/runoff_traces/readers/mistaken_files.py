"""Files that people pass by mistake, each with what it is and what to pass in its place."""

import re
from pathlib import Path
from typing import Final

from runoff_traces.base.errors import InputError
from runoff_traces.base.files import head
from runoff_traces.readers.reader import FileHead
from runoff_traces.tables.mapping import Names

_NOT_OTLP: Final = (
    "a dump of spans that is not OTLP JSON, nor Jaeger's or Phoenix's. Export the spans as OTLP "
    "JSON, as the OpenTelemetry Collector's file exporter does"
)
SPAN_DUMP: Final = re.compile(rb'"(span_id|spanId|localEndpoint)"\s*:|\bcontext\.span_id\b')

_BY_START: Final = {
    rb"%PDF": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "a picture",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
    rb"\s*<\?xml": "an XML document",
    rb"SQLite format 3": "an SQLite database. Export its results as JSON or CSV",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow file. Save the table as Parquet or JSON lines",
    rb"\x80[\x02-\x05]": "a Python pickle, which is not safe to open. Save the table as Parquet",
    rb"\x28\xb5\x2f\xfd|BZh\d|\xfd7zXZ": "compressed with something other than gzip. Unpack it",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with `git lfs pull`",
}
_BY_KEYS: Final = {
    ("results", "configs"): (
        "lm-evaluation-harness's summary, which has no samples. Run it with its log_samples "
        "option, and pass a samples_*.jsonl file"
    ),
    ("custom_id", "body"): "the requests of an OpenAI batch. Pass the batch's output file",
    ("custom_id", "params"): "the requests of an Anthropic batch. Pass the batch's results",
    ("eval_set_id", "tasks"): "the index of an Inspect eval set. Pass the folder that it is in",
    ("n_total_trials", "stats"): "the summary of a Harbor job. Pass the folder that it is in",
    ("run_id", "segments"): "the index of a run. Pass the folder that it is in",
    ("price_date", "models"): "a price file. Pass it as `prices`",
    ("rule", "n"): "a policy file, which holds no candidates. Pass it as `policy`",
    ("id", "input"): "a task file: questions without candidates. Record some with `runoff run`",
    ("nbformat",): "a Jupyter notebook",
}


def refuse(path: Path, names: Names) -> None:
    """Raises InputError if a file that is no candidate table is something else that we know."""
    if "task_id" not in names.theirs and (what := _what(path)):
        raise InputError(f"{path}: is {what}.") from None


def _what(path: Path) -> str | None:
    start = head(path)
    for pattern, what in _BY_START.items():
        if re.match(pattern, start):
            return what
    file = FileHead(path)
    if file.has("task_id"):
        return None
    if SPAN_DUMP.search(start):
        return _NOT_OTLP
    if file.has("output") or file.has("answer"):
        return None
    return next((what for keys, what in _BY_KEYS.items() if file.has(*keys)), None)
