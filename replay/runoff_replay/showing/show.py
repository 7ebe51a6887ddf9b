"""A source as a person looks through it: its runs, the tasks of a run, or one task whole."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Final

import msgspec
import polars as pl

from runoff_accounting.prices import Tariff
from runoff_replay.policies.policy import Policy, parse_policy
from runoff_replay.policies.rules.best_of import PROXY
from runoff_replay.policies.rules.votes import VOTE
from runoff_replay.policies.settings import AnyRule, rule_for
from runoff_replay.showing.candidates import (
    ShownCandidate,
    candidates_of,
    labelled,
    one_task,
    spent_by,
)
from runoff_replay.showing.explain import Explanation, why_picked
from runoff_traces.base.documents import Result
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.findings import Finding
from runoff_traces.format.vocabulary import Role
from runoff_traces.tables.content import Content
from runoff_traces.tables.schema import IDS, IS_TASK, Recording

_QUALITIES: Final = {"mean_quality": pl.mean("quality"), "best_quality": pl.max("quality")}


@dataclass(frozen=True)
class RunList(Result):
    """The runs in a folder. `runs` has a row for each, and its `source` reads that run alone."""

    source: str
    runs: pl.DataFrame
    findings: Sequence[Finding] = ()

    def contents(self) -> dict[str, Any]:
        return {"source": self.source, "runs": self.runs}


@dataclass(frozen=True)
class TaskList(Result):
    """The tasks of a run. `tasks` has a row for each, with its most common answer."""

    source: str
    kind: str
    tasks: pl.DataFrame
    findings: Sequence[Finding] = ()

    def contents(self) -> dict[str, Any]:
        return {"source": self.source, "kind": self.kind, "tasks": self.tasks}


@dataclass(frozen=True)
class WholeTask(Result):
    """One task with all its candidates, and what each policy picked among them and why."""

    source: str
    task_id: str
    input: str | None
    reference: str | None
    split: str | None
    metadata: dict[str, Any]
    candidates: list[ShownCandidate]
    picks: list[Explanation]
    recorded_pick: str | None  # What the live policy or the program picked at the time.
    steps: pl.DataFrame | None = None  # Where tools were called: as `account` gives them by step.
    findings: Sequence[Finding] = ()

    def contents(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "findings"}


def run_list(source: str, runs: Mapping[str, tuple[Recording, Tariff | None]]) -> RunList:
    rows = []
    for name, (recording, tariff) in runs.items():
        generations = recording.calls.filter(role=Role.GENERATION.value)
        models = generations["model"].drop_nulls().unique(maintain_order=True)
        began_ns = recording.tasks["start_unix_ns"].min()
        began = (
            datetime.fromtimestamp(began_ns // 10**9, UTC) if isinstance(began_ns, int) else None
        )
        spent = spent_by(recording.calls.with_columns(whole=0), tariff, "whole")
        rows.append(
            {
                "source": name,
                "kind": recording.origin.kind,
                "models": listed(models, 3) or None,
                "began": began and began.isoformat(),
                "tasks": recording.tasks.filter(IS_TASK).height,
                "candidates": recording.candidates.height,
                "labelled": 0 if recording.labels is None else recording.labels.height,
                "cost_usd": None if recording.origin.gaps else next(iter(spent["cost_usd"]), None),
            }
        )
    gaps = [gap for recording, _ in runs.values() for gap in recording.origin.gaps]
    return RunList(source, pl.DataFrame(rows, infer_schema_length=None), gaps)


def task_list(recording: Recording, tariff: Tariff | None) -> TaskList:
    candidates = labelled(recording)
    counts = candidates.group_by("task").agg(
        candidates=pl.len(),
        labelled=pl.col("quality").count(),
        correct=pl.when(pl.col("correct").count() > 0).then(pl.col("correct").sum()),
        **(_QUALITIES if recording.origin.quality_scale else {}),
    )
    commonest = (
        candidates.drop_nulls("answer_key")
        .group_by("task", "answer_key", maintain_order=True)
        .agg(commonest_answer=pl.col("answer").first(), votes=pl.len())
        .sort("votes", descending=True, maintain_order=True)
        .unique("task", keep="first")
        .drop("answer_key")
    )
    tasks = recording.tasks.filter(IS_TASK).select("task", "task_id", "split", "group")
    for more in (counts, commonest, spent_by(recording.calls, tariff, "task")):
        tasks = tasks.join(more, on="task", how="left", maintain_order="left")
    tasks = tasks.drop("task").with_columns(pl.col("candidates", "labelled").fill_null(0))
    origin = recording.origin
    sources = {source for part in origin.parts for source in part.sources}
    source = sources.pop() if len(sources) == 1 else origin.name
    return TaskList(source, origin.kind, tasks, _findings(recording, tariff))


def whole_task(
    recording: Recording,
    task_id: str,
    content: Content,
    tariff: Tariff | None,
    policies: Sequence[Policy],
) -> WholeTask:
    """With no policies, the picks are those of the policy that ran, or of the usual rules."""
    recording = with_saved_answers(recording, content)
    alone = one_task(recording, task_id)
    task = alone.tasks.row(0, named=True)
    picks = [why_picked(recording, task_id, policy) for policy in policies]
    if not policies:
        for policy in _usual_policies(alone):
            with suppress(InputError):  # The task is still worth showing.
                picks.append(why_picked(recording, task_id, policy))
    texts = next(content.tasks.iter_rows(named=True), {})
    return WholeTask(
        source=recording.origin.name,
        task_id=task_id,
        input=texts.get("input"),
        reference=texts.get("reference"),
        split=task["split"],
        metadata=msgspec.json.decode(task["metadata"] or "{}"),
        candidates=candidates_of(alone, task_id, content, tariff),
        picks=picks,
        recorded_pick=task["pick"],
        findings=_findings(recording, tariff),
    )


def with_saved_answers(recording: Recording, content: Content) -> Recording:
    """Spans withhold an answer that is a whole output. This puts the saved text in its place."""
    saved = content.candidates.select(*IDS, saved="answer")
    answer = pl.when(pl.col("answer_key").is_not_null()).then(pl.coalesce("answer", "saved"))
    candidates = recording.candidates.join(saved, on=IDS, how="left", maintain_order="left")
    return replace(recording, candidates=candidates.with_columns(answer=answer).drop("saved"))


def on_whole_pool(recording: Recording, task_id: str, rule: AnyRule) -> list[Policy]:
    """A rule over all of a task's candidates: one policy for each arm, and for each score."""
    alone = one_task(recording, task_id)
    for name, parameter in rule_for(rule).parameters.items():
        if parameter.required:
            raise InputError(
                f"{rule} needs a {name}. Give it in full, as in {rule}:n=4,{name}=0.5."
            )
    scores: Sequence[str | None] = [None]
    if rule_for(rule).needs_score and recording.score_names:
        scores = recording.score_names
    return [
        Policy(rule, size, arms=arm, score=score)
        for arm, size in alone.candidates.group_by("arm", maintain_order=True).len().iter_rows()
        for score in scores
    ]


def _usual_policies(alone: Recording) -> Iterator[Policy]:
    task_id, document = alone.tasks.select("task_id", "policy").row(0)
    if document:
        with suppress(InputError):  # Its rule may be the user's own.
            yield parse_policy(document.encode(), alone.origin.name)
        return
    for rule in (VOTE.name, PROXY.name):
        yield from (policy for policy in on_whole_pool(alone, task_id, rule) if policy.n > 1)


def _findings(recording: Recording, tariff: Tariff | None) -> list[Finding]:
    return [*recording.origin.findings, *(tariff.findings if tariff else ())]
