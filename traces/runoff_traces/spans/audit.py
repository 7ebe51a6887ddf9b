"""What was missing, repeated or assumed in a run's spans, put into words."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, Self

import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, gap, note, warning
from runoff_traces.format.vocabulary import Outcome, Role, UsageProvenance
from runoff_traces.spans.columns import SCORE
from runoff_traces.spans.folders import Folder
from runoff_traces.spans.partitions import SegmentCounts, count_by_segment
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import IS_TASK, Origin, Recording

_PLUMBING: Final = re.compile(
    r"(gen_ai|llm|http|url|server|service|telemetry|otel|error|runoff|net|span)\."
)
_LIKELY: Final = re.compile("eval|task|question|sample|step|score")


@dataclass(frozen=True, slots=True)
class Audit:
    """Counts over some of a run's linked spans. They add up across partitions."""

    written: SegmentCounts = field(default_factory=Counter)
    ours: int = 0
    rootless: int = 0  # Our own attempts, whose task span never arrived.
    repeats: int = 0
    missing_requests: int = 0  # That an attempt counts, and whose spans never arrived.
    scores_not_finite: int = 0
    holed_traces: int = 0
    missing_parents: tuple[int, ...] = ()
    planned_tasks: tuple[int, ...] = ()

    @classmethod
    def of(cls, spans: pl.DataFrame) -> Self:
        orphans = spans.select("parent").filter(spans["is_orphan"] & ~spans["ours"])
        holed = 0
        if orphans.height:
            # The top of a trace often has its parent in another service. Two tops mean a loss.
            tops = spans.filter(pl.col("is_orphan") | pl.col("parent").is_null())
            holed = int(
                (tops.group_by("trace").agg(pl.col("parent").n_unique())["parent"] > 1).sum()
            )
        not_finite = pl.any_horizontal(False, ~pl.col(f"^{SCORE}.*$").is_finite())
        ended = spans.select("run", "segment").filter(spans["outcome"] != Outcome.UNFINISHED)
        return cls(
            written=count_by_segment(ended),
            ours=int(spans["ours"].sum()),
            rootless=int((spans["is_orphan"] & spans["ours"] & spans["is_step"]).sum()),
            repeats=int(spans["copies"].sum()) - spans.height,
            missing_requests=_missing_requests(spans),
            scores_not_finite=spans.select(not_finite.sum()).item(),
            holed_traces=holed,
            missing_parents=tuple(orphans["parent"].unique().sort()),
            planned_tasks=tuple(spans["planned_tasks"].drop_nulls().unique()),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


def _missing_requests(spans: pl.DataFrame) -> int:
    if not spans["requests"].count():
        return 0
    is_request = pl.col("request_outcome").is_not_null() & ~pl.col("is_step")
    by_step = spans.group_by("step").agg(lost=pl.col("requests").max() - is_request.sum())
    return int(by_step["lost"].clip(0).sum())


def described(
    recording: Recording,
    found: Audit,
    folder: Folder | None,
    torn: Sequence[Path],
    keys: frozenset[str],
    unread_usage: frozenset[str],
    names: Names,
) -> Origin:
    """The recording's origin, with its kind and findings."""
    kind = "recorded run" if found.ours else "imported traces"
    if (recording.calls["usage_provenance"] == UsageProvenance.SYNTHETIC).any():
        kind += "; synthetic usage"
    origin = folder.origin(found.written) if folder else replace(recording.origin, kind=kind)
    findings = [*origin.findings, *_silent_verifiers(recording)]

    # In a run folder, the call on a torn line is still known from its start marker.
    torn_line = note if folder else gap
    for path in torn:
        said = f"The last line of {path} is cut short, and was left out."
        findings.append(torn_line("torn_line", said))
    if folder and folder.is_service:
        findings.extend(_unanswered(recording))
    elif found.ours:
        planned = folder.manifest.plan.tasks if folder else max(found.planned_tasks, default=None)
        findings.extend(_unfinished(recording, planned))
    if found.missing_requests:
        said = f"{counted(found.missing_requests, 'request')} of some attempts left no span."
        findings.append(gap("missing_request_spans", said, found.missing_requests))
    if unread := sorted(unread_usage):
        said = f"Runoff does not read {listed(unread, 3)}, which may change what the calls cost."
        fix = "If it is one of the four token counts, say which with `map`."
        findings.append(gap("unread_usage", said, len(unread), unread, fix))
    if found.rootless and not folder:
        said = (
            f"{counted(found.rootless, 'call')} without a task span, as after a crash. "
            "Only the run's folder knows which calls were in flight."
        )
        findings.append(gap("missing_task_spans", said, found.rootless))
    if parents := [f"{span:016x}" for span in found.missing_parents]:
        is_loss = found.holed_traces and (names.theirs or found.ours)
        said = f"{counted(len(parents), 'parent span')} missing: {listed(parents, 3)}."
        missing = gap if is_loss else note
        findings.append(missing("missing_parent_spans", said, len(parents), parents))
    if (
        "candidate_id" in names.theirs
        and "role" not in names.theirs
        and recording.calls.height > recording.candidates.height
    ):
        said = (
            "No role is mapped, so all of a candidate's calls count as its generation, under every "
            "rule."
        )
        fix = f'If some verify, give `map` the attribute for "role". {_likely(keys)}'
        findings.append(warning("no_role_mapped", said, fix=fix))
    if found.repeats:
        said = f"Left out {counted(found.repeats, 'span')} that repeated others."
        findings.append(note("repeated_spans", said, found.repeats))
    if found.scores_not_finite:
        said = f"{counted(found.scores_not_finite, 'score')} not finite, and read as no score."
        findings.append(note("scores_not_finite", said, found.scores_not_finite))

    unmapped = (
        f"{origin.name}: no span names a task and a candidate. Give `map` the attributes for "
        f"task_id and candidate_id, each as OURS=THEIRS, and likewise for role and score. "
        f"{_likely(keys)}"
    )
    return replace(
        origin,
        findings=tuple(findings),
        attributes=keys,
        not_replayable=unmapped
        if recording.candidates.is_empty() and not (folder or found.ours)
        else None,
    )


def check_mapping(place: str, keys: frozenset[str], roles: frozenset[str], names: Names) -> None:
    """Raises InputError, with what the spans do have, for a mapping that does not fit them."""
    for ours, theirs in names.theirs.items():
        if theirs not in keys:
            raise InputError(
                f"{place}: no span has {theirs}, which `map` gives for {ours}. {_likely(keys)}"
            )
    verifying = set(names.verifier_roles)
    if verifying - roles or (len(roles) > 1 and not roles & {*verifying, Role.VERIFICATION}):
        raise InputError(
            f"{place}: its steps are {listed(sorted(roles), 10) or 'not named'}. "
            "Say which of them verifies, with `verifier_role`."
        )


def _likely(keys: frozenset[str]) -> str:
    own = sorted(key for key in keys if not _PLUMBING.match(key))
    own.sort(key=lambda key: not _LIKELY.search(key))
    return (
        f"Likely attributes: {listed(own, 12)}." if own else "They have no attributes of your own."
    )


def _silent_verifiers(recording: Recording) -> Iterator[Finding]:
    used, scoring = (
        set(t["verifier"].drop_nulls().unique()) for t in (recording.calls, recording.scores)
    )
    if silent := sorted(used - scoring):
        said = (
            f"Verification gave no score at all ({listed(silent)}): it failed, or none is mapped."
        )
        yield warning("verifier_without_scores", said, len(silent), silent)


def _unanswered(recording: Recording) -> Iterator[Finding]:
    """In a service it is normal that a client leaves, or that a request is still being served."""
    if len(broken := recording.tasks.filter(IS_TASK, ~pl.col("whole"))["task_id"]):
        said = f"{counted(len(broken), 'request')} cancelled or unfinished, and still paid for."
        yield note("unfinished_tasks", said, len(broken), broken)


def _unfinished(recording: Recording, planned: int | None) -> Iterator[Finding]:
    tasks = recording.tasks.filter(IS_TASK)
    if len(broken := tasks.filter(~pl.col("whole"))["task_id"]):
        said = f"{counted(len(broken), 'task')} unfinished or missing a span: {listed(broken)}."
        yield gap("unfinished_tasks", said, len(broken), broken)
    if planned and tasks.height < planned:
        said = f"Only {tasks.height:,} of the {planned:,} planned tasks are there."
        yield gap("missing_tasks", said, planned - tasks.height)
