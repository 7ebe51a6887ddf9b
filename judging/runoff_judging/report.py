"""All that a check found out about a judge, as `judge_report.json` keeps it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from runoff_judging.agreement import Agreement
from runoff_judging.cases import FORMAT_VERSION
from runoff_judging.gate import Assessment
from runoff_judging.padding import Padding
from runoff_judging.swap import Swap
from runoff_judging.versions import VersionComparison
from runoff_traces.base.documents import check_version, decode
from runoff_traces.base.errors import counted
from runoff_traces.base.files import read_bytes
from runoff_traces.base.findings import Finding, note, warning

REPORT_JSON: Final = "judge_report.json"
REPORT_MARKDOWN: Final = "judge_report.md"

Kind = Literal["function", "llm", "keyword"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    """Of every attempt, failed ones included. Tokens and `known_cost_usd` are what was reported."""

    call_count: int
    unknown_usage_calls: int
    input_tokens: int | None
    output_tokens: int | None
    known_cost_usd: str | None  # An exact decimal. Null without prices.
    estimated_cost_usd: str | None  # Null unless every call's cost is known.


@dataclass(frozen=True, kw_only=True)
class JudgeReport(Assessment):
    """A test that was not run is None, and has a criterion that says why."""

    format_version: int = FORMAT_VERSION
    judge: str
    kind: Kind
    synthetic: bool = False  # Its cases were invented.
    labels: str
    examples: int  # Worked examples, none of which is among the labelled cases.
    folder: str
    agreement: Agreement | None
    padding: Padding | None
    swap: Swap | None
    pair_padding: Padding | None
    against: VersionComparison | None
    cost: Cost
    against_cost: Cost | None
    notes: tuple[str, ...]  # On the cost, and on the OTLP copy.

    def shortfalls(self) -> list[Finding]:
        found = [note("recording", said) for said in self.notes]
        for test in (self.agreement, self.swap):
            found += test.shortfalls() if test else []
        for padding in (self.padding, self.pair_padding):
            if padding and padding.errors:
                said = f"{counted(padding.errors, 'answer')} in the padding test lacked a verdict."
                found.append(warning("no_verdict", said, padding.errors))
        return found


def read_report(folder: Path) -> JudgeReport | None:
    """The report in a check's folder, or None if it has none.

    Args:
        folder: The `output_dir` of a check.

    Raises:
        InputError: The report is malformed.
    """
    path = folder / REPORT_JSON
    if not path.is_file():
        return None
    content = read_bytes(path)
    check_version(content, FORMAT_VERSION, path)
    return decode(content, JudgeReport, path)
