"""How a grading went."""

import shlex
from collections.abc import Iterator

from runoff.views.model import Block, Headline, NextStep, view
from runoff.views.text import percent
from runoff_harness.grading.regrader import Grading
from runoff_traces.base.errors import counted
from runoff_traces.format import run_folder


@view.register
def grading_view(grading: Grading) -> Iterator[Block]:
    if grading.labels:
        yield Headline(labels_made(grading))
    else:
        yield Headline("Found the answers again, and made no labels.")
    names = {"extractor": grading.extract, "grader": grading.grade}
    if used := [f"the {kind} {name}" for kind, name in names.items() if name]:
        yield f"It used {' and '.join(used)}."
    changes = (
        f"{counted(grading.changed_answers, 'answer')} and "
        f"{counted(grading.changed, 'label')} changed."
    )
    if grading.backup:
        yield f"{changes} The earlier labels are in {grading.backup}."
    elif grading.changed or grading.changed_answers:
        yield changes
    source = grading.path.parent if grading.path.name == run_folder.LABELS else grading.path
    yield NextStep("Next", f"runoff replay {shlex.quote(str(source))}")


def labels_made(grading: Grading) -> str:
    candidates = grading.labels + grading.unanswered
    share = percent(100 * grading.correct / candidates)
    labelled = counted(grading.labels, "answer")
    result, worst = f"{share} correct", "wrong"
    if grading.mean_quality is not None:
        result, worst = f"a mean quality of {grading.mean_quality:.3g}", "the lowest"
    said = f"Labelled {labelled} in {grading.path}: {result}"
    if grading.unanswered:
        said += f", counting as {worst} {counted(grading.unanswered, 'candidate')} with no answer"
    return f"{said}."
