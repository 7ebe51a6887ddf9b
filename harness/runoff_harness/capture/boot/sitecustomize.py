"""Python imports this as it starts, in every process under `runoff record`.

It begins the watching, and then steps aside for the program's own `sitecustomize`. It must run on
any Python, also on one that lacks Runoff.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path


def _watch(folder: str) -> None:
    try:
        from runoff_harness.capture.startup import watch

        watch(folder)
    except Exception:
        with suppress(OSError), Path(folder, ".unwatched").open("a") as told:
            told.write(sys.executable + "\n")


def _step_aside() -> None:
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)  # The import that runs this file looks for it.


if os.environ.get("RUNOFF_RECORD_FOLDER"):
    _watch(os.environ["RUNOFF_RECORD_FOLDER"])
_step_aside()
