"""Lists of runs and of tasks, and one task whole."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, Final, NamedTuple

import msgspec
import polars as pl

from runoff.views import text
from runoff.views.model import (
    Aside,
    Block,
    Heading,
    Headline,
    NextStep,
    Quotation,
    Table,
    main_table,
    view,
)
from runoff.views.steps import steps_view
from runoff.views.turns import as_turns, conversation
from runoff_replay.showing.candidates import ShownCandidate
from runoff_replay.showing.show import RunList, TaskList, WholeTask
from runoff_traces.base.errors import counted
from runoff_traces.format.vocabulary import CUT_OFF, Outcome

_MOST_TASKS: Final = 100
_LONGEST_ANSWER: Final = 28


class _Column(NamedTuple):
    header: str
    name: str
    shown: Callable[[Any], str] = str
    is_text: bool = False


def _usd(amount: str) -> str:
    return text.usd(Decimal(amount))


def _label(is_right: bool) -> str:
    return "right" if is_right else "wrong"


def _short(answer: str) -> str:
    return text.clipped(" ".join(answer.split()), _LONGEST_ANSWER)


_RUNS: Final = (
    _Column("run", "source", is_text=True),
    _Column("model", "models", is_text=True),
    _Column("began (UTC)", "began", lambda moment: moment[:16].replace("T", " "), is_text=True),
    _Column("tasks", "tasks", text.count),
    _Column("candidates", "candidates", text.count),
    _Column("labelled", "labelled", text.count),
    _Column("cost", "cost_usd", _usd),
)
_TASKS: Final = (
    _Column("task", "task_id", is_text=True),
    _Column("split", "split", is_text=True),
    _Column("commonest answer", "commonest_answer", _short, is_text=True),
    _Column("votes", "votes", text.count),
    _Column("candidates", "candidates", text.count),
    _Column("right", "correct", text.count),
    _Column("mean quality", "mean_quality", "{:.3g}".format),
    _Column("best", "best_quality", "{:.3g}".format),
    _Column("output tokens", "output_tokens", text.count),
    _Column("cost", "cost_usd", _usd),
)


@view.register
def runs_view(result: RunList) -> Iterator[Block]:
    yield Headline(f"{result.source} holds {counted(result.runs.height, 'run')}.")
    yield _table(result.runs, _RUNS)
    yield NextStep("List a run's tasks", shlex.join(["runoff", "show", result.runs["source"][0]]))


@view.register
def tasks_view(result: TaskList) -> Iterator[Block]:
    tasks = result.tasks
    candidates = counted(int(tasks["candidates"].sum()), "candidate")
    size = f"{counted(tasks.height, 'task')} and {candidates}"
    yield Headline(f"{result.source} ({result.kind}) holds {size}.")
    yield _table(tasks.head(_MOST_TASKS), _TASKS)
    if tasks.height > _MOST_TASKS:
        yield Aside(f'These are the first {_MOST_TASKS}. `output="tasks.csv"` writes them all.')
    for task_id in tasks["task_id"].head(1):
        yield NextStep("See one task whole", shlex.join(["runoff", "show", result.source, task_id]))


@main_table.register
def _every_task(result: TaskList) -> Table:
    return _table(result.tasks, _TASKS)


@view.register
def task_view(result: WholeTask) -> Iterator[Block]:
    labels = [one.correct for one in result.candidates if one.correct is not None]
    said = f"Task {result.task_id} has {counted(len(result.candidates), 'candidate')}"
    if labels:
        said += f", of which {counted(sum(labels), 'is', 'are')} right"
    elif ratings := [one.quality for one in result.candidates if one.quality is not None]:
        ends = dict.fromkeys(f"{end:.3g}" for end in (min(ratings), max(ratings)))
        said += f", of quality {' to '.join(ends)}"
    yield Headline(f"{said}.")
    if about := {key: value for key, value in result.metadata.items() if value is not None}:
        yield Quotation(", ".join(f"{key}: {value}" for key, value in about.items()))
    yield from _quoted("Input", result.input)
    yield from _quoted("Reference", result.reference)
    yield _candidate_table(result)
    if result.steps is not None:
        yield from steps_view(result.steps)

    by_id = {candidate.candidate_id: candidate for candidate in result.candidates}
    if result.recorded_pick in by_id:
        yield f"When it ran, the pick was {_verdict(by_id[result.recorded_pick])}."
    for pick in result.picks:
        picked = _verdict(by_id[pick.picked_id]) if pick.picked_id else "nothing"
        yield Heading(f"{pick.policy} picks {picked}")
        yield Quotation(pick.why)

    prompt = result.input
    for candidate in result.candidates:
        name = f"Candidate {candidate.candidate_id}"
        if candidate.prompt not in (None, prompt):
            prompt = candidate.prompt
            is_agent = any(message.tool_calls for message in conversation(prompt))
            heading = f"{name}: its turns" if is_agent else f"{name} and those after it were asked"
            yield from _quoted(heading, prompt)
        yield from _quoted(f"{name} wrote", candidate.output)
        yield from _quoted(f"{name}: error or result", candidate.error)
        for verifier, reason in candidate.reasons.items():
            yield from _quoted(f"{name}: the reason for its {verifier}", reason)
    if all(candidate.output is None for candidate in result.candidates):
        yield Aside("This source does not keep the candidates' outputs.")


def _quoted(heading: str, quotation: str | None) -> Iterator[Block]:
    if quotation is not None:
        yield Heading(heading)
        yield Quotation(as_turns(conversation(quotation)) or quotation or "(nothing)")


def _verdict(candidate: ShownCandidate) -> str:
    name = f"candidate {candidate.candidate_id}"
    if candidate.correct is not None:
        return f"{name}, which is {_label(candidate.correct)}"
    return name if candidate.quality is None else f"{name}, of quality {candidate.quality:.3g}"


def _candidate_table(result: WholeTask) -> Table:
    scores = list(dict.fromkeys(name for one in result.candidates for name in one.scores))
    rows = []
    for candidate in result.candidates:
        row = msgspec.structs.asdict(candidate)
        del row["scores"], row["reasons"], row["calls"]
        row |= {f"score_{name}": candidate.scores.get(name) for name in scores}
        row["quality"] = candidate.quality if candidate.correct is None else None
        rows.append(row | {"trouble": _trouble(candidate)})
    columns = [
        _Column("candidate", "candidate_id", is_text=True),
        _Column("arm", "arm", is_text=True),
        _Column("answer", "answer", _short, is_text=True),
        _Column("label", "correct", _label, is_text=True),
        _Column("ended", "trouble", is_text=True),
        _Column("quality", "quality", "{:.3g}".format),
        *[_Column(name, f"score_{name}", "{:.4g}".format) for name in scores],
        _Column("output tokens", "output_tokens", text.count),
        _Column("cost", "cost_usd", _usd),
        _Column("time", "duration_ms", text.duration),
    ]
    return _table(pl.DataFrame(rows, infer_schema_length=None), columns)


def _trouble(candidate: ShownCandidate) -> str | None:
    if candidate.outcome != Outcome.SUCCESS:
        return candidate.outcome
    return f"cut off: {candidate.finish_reason}" if candidate.finish_reason in CUT_OFF else None


def _table(data: pl.DataFrame, columns: Sequence[_Column]) -> Table:
    """A column with nothing in it is left out."""
    filled = [column for column in columns if column.name in data and data[column.name].count()]
    cells = [
        [text.UNDEFINED if value is None else column.shown(value) for value in data[column.name]]
        for column in filled
    ]
    return Table(
        headers=[column.header for column in filled],
        rows=list(zip(*cells, strict=True)),
        text_columns=sum(column.is_text for column in filled),
        data=data,
    )
