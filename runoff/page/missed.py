"""The tasks that the page's policy gets wrong, each with its candidates."""

import math
from dataclasses import dataclass
from typing import Final

from markupsafe import Markup

from runoff.page.markup import render
from runoff.page.parts import Parts, Section, Subject, measured_unless
from runoff.page.private import Private
from runoff.views import merit
from runoff.views.wording import sentence
from runoff_replay.showing.candidates import ShownCandidate
from runoff_replay.showing.missed_tasks import Losses, MissedTask
from runoff_traces.base.errors import counted

_MOST_IN_A_TABLE: Final = 32
_FEWEST_AS_CHIPS: Final = 17
_MOST_AS_CHIPS: Final = 128


@dataclass(frozen=True)
class Miss:
    """A missed task, ready for the template."""

    task: MissedTask
    candidates: list[ShownCandidate]  # The first of a large pool, with the pick and the best.
    as_table: bool
    picked: ShownCandidate | None
    best: ShownCandidate
    last_ms: float | None  # The end of its timeline, if it has times.
    texts: list[tuple[str, str]]  # Its question and outputs, each under its name.


def section(parts: Parts, subject: Subject, private: Private) -> Section | None:
    losses = subject.losses
    if losses is None or not (losses.missed or losses.hopeless):
        return None
    cases = [_case(parts, subject, task) for task in losses.missed]
    tasks = render(
        "missed.html",
        losses=losses,
        cases=cases,
        scale=subject.measure.scale,
        on_scale=merit.on_scale,
        short=private.with_short_models,
    )
    basis = measured_unless(parts.has_invented_answers) if subject.ran_live else "replayed"
    lede = _lede(subject, losses)
    if parts.withholds_content:
        lede += " The questions and the full outputs were withheld from this page."
    elif cases and not any(case.texts for case in cases):
        lede += " The source does not hold their questions or full outputs."
    pieces = [lede, Markup(tasks)]
    return Section("missed", "Where it goes wrong", basis, parts.has_invented_answers, pieces)


def _lede(subject: Subject, losses: Losses) -> str:
    row, missed = subject.row, losses.missed_tasks + len(losses.hopeless)
    said = f"With the answers in the order in which they were recorded, {subject.name}"
    if subject.ran_live:
        said = sentence(subject.name)
    if subject.measure.scale:
        said += (
            f" passed over a better answer on {counted(losses.missed_tasks, 'task')} of "
            f"{row.tasks:,}."
        )
    else:
        said += (
            f" missed {counted(missed, 'task')} of {row.tasks:,}. It could have drawn a right "
            f"answer on {losses.missed_tasks:,} of them."
        )
        if not subject.ran_live and abs(missed - row.tasks + row.merit_tasks) > row.tasks / 2000:
            said += " Its accuracy above differs, as that is a mean over all orders."
    return said


def _case(parts: Parts, subject: Subject, task: MissedTask) -> Miss:
    pool, is_graded = task.candidates, subject.measure.scale is not None
    picked = next((one for one in pool if one.candidate_id == task.selected_id), None)
    best = max(pool, key=lambda one: -math.inf if one.quality is None else one.quality)
    has_details = is_graded or any(one.calls or one.scores for one in pool)
    as_table = has_details or len(pool) < _FEWEST_AS_CHIPS or not any(one.answer for one in pool)
    most = _MOST_IN_A_TABLE if as_table else _MOST_AS_CHIPS
    shown = [one for i, one in enumerate(pool) if i < most or one is picked or one is best]
    ends = [call.end_ms or call.start_ms for one in shown for call in one.calls]
    last_ms = max([*ends, 0.001]) if ends else None
    named = {"The output that was picked": picked}
    named["The best output" if is_graded else "A right output"] = best
    return Miss(task, shown, as_table, picked, best, last_ms, _texts(parts, task, named))


def _texts(
    parts: Parts, task: MissedTask, named: dict[str, ShownCandidate | None]
) -> list[tuple[str, str]]:
    if parts.content is None:
        return []
    question = parts.content.tasks.filter(task_id=task.task_id)
    texts = [("The question", text) for text in question["input"]]
    texts += [("The reference answer", text) for text in question["reference"]]
    for name, candidate in named.items():
        if candidate:
            ids = {"task_id": task.task_id, "candidate_id": candidate.candidate_id}
            texts += [(name, text) for text in parts.content.candidates.filter(**ids)["output"]]
            for verifier, reason in parts.content.reasons.filter(**ids)["name", "reason"].rows():
                texts.append((f"The reason that {verifier} gave for its score", reason))
    return [(name, text) for name, text in texts if text is not None]
