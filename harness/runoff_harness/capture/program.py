"""Run a program as it would run alone, but with its Python processes watched."""

import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from runoff_harness.capture.startup import FOLDER_VARIABLE, UNWATCHED
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import cause
from runoff_traces.base.process import signals_passed_to

_BOOT: Final = Path(__file__).with_name("boot")
_LOOK_EVERY_S: Final = 0.2


def run_watched(command: Sequence[str], folder: Path, on_unwatched: Callable[[str], None]) -> int:
    """The program's exit code, or minus the signal that ended it.

    `on_unwatched` hears at once of each Python that could not be watched, before more is spent.
    Raises InputError if the program cannot be started.
    """
    path = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, FOLDER_VARIABLE: str(folder.absolute())}
    try:
        program = subprocess.Popen(command, env=variables, close_fds=False)
    except OSError as error:
        raise InputError(f"{shlex.quote(command[0])}: cannot be run: {cause(error)}.") from None
    told: set[str] = set()
    with signals_passed_to(program.send_signal):
        while program.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                program.wait(_LOOK_EVERY_S)
            for python in _unwatched(folder) - told:
                told.add(python)
                on_unwatched(python)
    (folder / UNWATCHED).unlink(missing_ok=True)
    return program.returncode


def _unwatched(folder: Path) -> set[str]:
    try:
        return set((folder / UNWATCHED).read_text(errors="replace").splitlines())
    except OSError:
        return set()
