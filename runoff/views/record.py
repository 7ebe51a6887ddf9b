"""What was recorded of a program."""

import shlex
from collections.abc import Iterator

from runoff.views.grade import labels_made
from runoff.views.model import Block, Headline, NextStep, view
from runoff_harness.capture.session import RecordedProgram


@view.register
def recorded_view(recorded: RecordedProgram) -> Iterator[Block]:
    if recorded.folder is None:
        yield Headline("Runoff recorded nothing.")
        return
    yield Headline(f"Runoff recorded the program in {recorded.folder}.")
    yield from (finding for finding in recorded.findings if finding.code == "found_tasks")
    if recorded.grading and recorded.grading.labels:
        yield labels_made(recorded.grading)
    command = "decide" if recorded.grading else "account"
    yield NextStep("Next", f"runoff {command} {shlex.quote(str(recorded.folder))}")
