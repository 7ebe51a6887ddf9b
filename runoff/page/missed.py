"""The tasks that the page's policy gets wrong, each with its candidates."""

from dataclasses import dataclass
from typing import Final

from runoff.page.parts import Parts, Subject
from runoff.views.wording import sentence
from runoff_replay.showing.candidates import ShownCandidate
from runoff_replay.showing.missed_tasks import MissedTask
from runoff_traces.base.errors import counted

_MOST_IN_A_TABLE: Final = 32
_FEWEST_AS_CHIPS: Final = 17
_MOST_AS_CHIPS: Final = 128


@dataclass(frozen=True)
class Miss:
    """A missed task, ready for the template."""

    task: MissedTask
    candidates: list[ShownCandidate]  # The first of a large pool, with the pick and a right one.
    as_table: bool
    picked: ShownCandidate | None
    right: ShownCandidate | None
    last_ms: float | None  # The end of its timeline, if it has times.
    texts: list[tuple[str, str]]  # Its question and outputs, each under its name.


def lede(parts: Parts, subject: Subject) -> str:
    losses = subject.losses
    missed = losses.missed_tasks + len(losses.hopeless)
    said = f"With the answers in the order in which they were recorded, {subject.name} misses"
    if subject.ran_live:
        said = f"{sentence(subject.name)} missed"
    said += (
        f" {counted(missed, 'task')} of {subject.row.tasks:,}. It could have drawn a right "
        f"answer on {losses.missed_tasks:,} of them."
    )
    if not subject.ran_live and missed != round(subject.row.tasks - subject.row.merit_tasks):
        said += " Its accuracy at the top of the page differs, as that is a mean over all orders."
    if parts.content is None and losses.missed:
        said += " The questions and the full outputs were withheld from this page."
    return said


def cases(parts: Parts, subject: Subject) -> list[Miss]:
    return [_case(parts, task) for task in subject.losses.missed]


def _case(parts: Parts, task: MissedTask) -> Miss:
    pool = task.candidates
    picked = next((one for one in pool if one.candidate_id == task.selected_id), None)
    right = next((one for one in pool if one.correct), None)
    as_table = len(pool) < _FEWEST_AS_CHIPS or any(one.calls or one.scores for one in pool)
    most = _MOST_IN_A_TABLE if as_table else _MOST_AS_CHIPS
    shown = [one for i, one in enumerate(pool) if i < most or one is picked or one is right]
    ends = [call.end_ms or call.start_ms for one in shown for call in one.calls]
    last_ms = max([*ends, 0.001]) if ends else None
    return Miss(task, shown, as_table, picked, right, last_ms, _texts(parts, task, picked, right))


def _texts(
    parts: Parts, task: MissedTask, picked: ShownCandidate | None, right: ShownCandidate | None
) -> list[tuple[str, str]]:
    if parts.content is None:
        return []
    question = parts.content.tasks.filter(task_id=task.task_id)
    texts = [("The question", text) for text in question["input"]]
    texts += [("The reference answer", text) for text in question["reference"]]
    for name, candidate in (("The output that was picked", picked), ("A right output", right)):
        if candidate:
            ids = {"task_id": task.task_id, "candidate_id": candidate.candidate_id}
            texts += [(name, text) for text in parts.content.candidates.filter(**ids)["output"]]
            for verifier, reason in parts.content.reasons.filter(**ids)["name", "reason"].rows():
                texts.append((f"The reason that {verifier} gave for its score", reason))
    kept = [(name, text) for name, text in texts if text is not None]
    return kept or [("The question and the outputs", "The source does not hold them.")]
