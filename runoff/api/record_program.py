"""Record a program as it is."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from runoff.api.send import send
from runoff.options.calling import harness_options
from runoff.options.declare import with_options
from runoff.options.endpoint import method_wanted
from runoff.options.load import names_of
from runoff.options.record import ProgramOptions
from runoff.options.values import as_list
from runoff_harness.capture import session
from runoff_harness.capture.session import RecordedProgram
from runoff_harness.grading.regrader import GradingSetup
from runoff_harness.recording.opening import Opening, new_folder
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.tasks import AnyTasks, Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import warning

__all__ = ["RecordedProgram", "record_program"]


@with_options
def record_program(
    command: Sequence[str | os.PathLike[str]],
    tasks: AnyTasks | None = None,
    **options: Unpack[ProgramOptions],
) -> RecordedProgram:
    """Run a Python program unchanged, and record its requests to models and its children's.

    Afterwards its tasks, candidates and verifications are found from what the requests quote.

    Args:
        command: The program and its arguments, as for `subprocess.run`. Its Python needs Runoff.
        tasks: The tasks that it asks. They give ids, and the references that label its answers.

    Raises:
        InputError: The program was not started, as an option is wrong or the folder is taken.
    """
    if isinstance(command, str) or not command:
        raise InputError('Give the command as a list, such as ["python", "my_eval.py"].')
    checked = harness_options(options)
    recorded = session.record_program(
        [os.fspath(part) for part in command],
        Path(options["output_dir"] or new_folder()),
        Opening.of(checked, checked.privacy()),
        GradingSetup(evaluation=Evaluation(), method=method_wanted(options)),
        None if tasks is None else Tasks(tasks, names_of(options)),
        as_list(options["verifier_model"]),
    )
    if recorded.folder and options["otlp"]:
        try:
            send(recorded.folder, otlp=options["otlp"])
        except InputError as error:
            undelivered = warning("not_delivered", str(error))
            return replace(recorded, findings=[*recorded.findings, undelivered])
    return recorded
