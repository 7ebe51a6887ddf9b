"""One `runoff record`: prepare the folder, run the program, and then find its tasks."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

from anyio.from_thread import start_blocking_portal

from runoff_harness.answers.method import choose_method
from runoff_harness.capture.folder import JOINING_LOCK, close
from runoff_harness.capture.program import run_watched
from runoff_harness.grading.found import grade_found
from runoff_harness.grading.regrader import Grading, GradingSetup
from runoff_harness.recording.opening import Opening, next_manifest
from runoff_harness.recording.writer import locked, save_manifest
from runoff_harness.spec.tasks import Tasks
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.documents import Result
from runoff_traces.base.errors import InputError, WriteError
from runoff_traces.base.findings import Finding, warning
from runoff_traces.base.log import Log
from runoff_traces.format import run_folder, service_folder
from runoff_traces.format.exchanges import Exchange
from runoff_traces.sources import read_sources
from runoff_traces.tables.mapping import Names
from runoff_traces.traffic.stored import read_exchanges

_STOPPING_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM)
_NOTHING_SEEN: Final = warning(
    "no_requests",
    "No request to a model was seen, so nothing was recorded.",
    fix="Runoff sees what Python programs send through httpx, httpx2 or aiohttp, unless Python "
    "runs with -I, -E or -S. Turn off any cache of replies. For other clients, put `runoff serve` "
    "in front of the endpoint.",
)


@dataclass(frozen=True, kw_only=True)
class RecordedProgram(Result):
    """What `runoff.record_program` did.

    Attributes:
        exit_code: The program's own, or minus the signal that ended it.
        folder: The run's folder. None if no request was seen.
        grading: How its answers were found and labelled, unless it has none.
    """

    exit_code: int
    folder: Path | None
    grading: Grading | None
    findings: Sequence[Finding]

    def contents(self) -> dict[str, Any]:
        return {
            "exit_code": self.exit_code,
            "folder": self.folder and str(self.folder),
            "grading": self.grading and self.grading.contents(),
        }


def record_program(
    command: Sequence[str],
    folder: Path,
    opening: Opening,
    setup: GradingSetup,
    tasks: Tasks | None,
    verifier_models: Sequence[str],
) -> RecordedProgram:
    """Raises InputError only before the program starts. Later faults are findings."""
    choose_method(setup.built_in, tasks.distinct_references() if tasks else ())
    if service_folder.is_service(folder) or (folder / run_folder.MANIFEST).exists():
        raise InputError(f"{folder}: already holds a recording. Choose another folder.")
    unwatched: list[Finding] = []
    with locked(folder):
        had_prices = (folder / run_folder.PRICES).exists()
        manifest = next_manifest(folder, replace(opening, kind=run_folder.CAPTURED))
        pricing = Pricing(folder / run_folder.PRICES, opening.prices, {})
        pricing.freeze()
        save_manifest(folder, manifest)
        try:
            code = run_watched(command, folder, partial(_tell_of, unwatched))
        finally:
            if is_empty := not run_folder.marker_file(folder, 1).exists():
                _remove(folder, run_folder.MANIFEST, *([] if had_prices else [run_folder.PRICES]))
        if not is_empty:
            settling = _Settling(folder, setup, opening.outputs)
            grading = settling.settle(code, pricing, tasks, verifier_models)
            findings = [*unwatched, *settling.faults, *(grading.findings if grading else ())]
            return RecordedProgram(
                exit_code=code, folder=folder, grading=grading, findings=findings
            )
    _remove(folder, run_folder.LOCK, JOINING_LOCK)
    with suppress(OSError):
        folder.rmdir()
    findings = unwatched or [_NOTHING_SEEN]
    return RecordedProgram(exit_code=code, folder=None, grading=None, findings=findings)


def _tell_of(unwatched: list[Finding], python: str) -> None:
    said = f"{python} lacks this release of Runoff, so its requests are not recorded."
    fix = "Install Runoff in that Python's environment, and record again."
    unwatched.append(warning("python_without_runoff", said, examples=[python], fix=fix))
    Log().warning(str(unwatched[-1]))


def _remove(folder: Path, *names: str) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)


class _Settling:
    """What follows the program's end. Whatever fails here, the calls that were paid for stay."""

    def __init__(self, folder: Path, setup: GradingSetup, keeps_outputs: bool) -> None:
        self.faults: list[Finding] = []
        self._folder, self._setup, self._keeps_outputs = folder, setup, keeps_outputs

    def settle(
        self, code: int, pricing: Pricing, tasks: Tasks | None, verifier_models: Sequence[str]
    ) -> Grading | None:
        try:
            close(self._folder, _stopped_by(code))
            exchanges = read_exchanges(self._folder)
            self._freeze_prices(pricing, exchanges)
            return self._graded(exchanges, tasks, verifier_models)
        except InputError as error:
            self.faults.append(warning("not_graded", str(error)))
            return None
        finally:
            if not self._keeps_outputs:
                _remove(
                    self._folder, *(path.name for path in run_folder.request_files(self._folder))
                )

    def _freeze_prices(self, pricing: Pricing, exchanges: Sequence[Exchange]) -> None:
        urls = {exchange.model: exchange.url for exchange in exchanges}
        calls = read_sources([str(self._folder)], Names(), labels=None).calls
        for model, requested in calls.select("model", "requested_model").unique().iter_rows():
            pricing.note_model(model, requested, urls.get(requested))

    def _graded(
        self, exchanges: Sequence[Exchange], tasks: Tasks | None, verifier_models: Sequence[str]
    ) -> Grading:
        """If the tasks or the verifier do not fit the requests, it does without them."""
        grade = partial(
            grade_found, self._folder, exchanges, self._setup, keeps_outputs=self._keeps_outputs
        )
        with start_blocking_portal() as portal:  # The caller's thread may have an event loop.
            try:
                return portal.call(grade, tasks, verifier_models)
            except InputError as error:
                if isinstance(error, WriteError) or not (tasks or verifier_models):
                    raise
                fix = "So the tasks were found from the requests alone, and have no labels."
                self.faults.append(warning("not_graded", str(error), fix=fix))
            return portal.call(grade, None, ())


def _stopped_by(code: int) -> str | None:
    """A program that reports failed tests has still finished. One that got a signal has not."""
    if code < 0 or code - 128 in _STOPPING_SIGNALS:
        return f"the program was ended by signal {-code if code < 0 else code - 128}"
    return None
