"""What is left to do of a run that is being resumed, and what it has spent."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path

from runoff_harness.calling.candidates import Job
from runoff_harness.calling.cost_bounds import no_price
from runoff_harness.recording.extension import TASKS_HASH
from runoff_harness.resuming.history import History
from runoff_harness.spec.tasks import Tasks
from runoff_harness.usage.pricing import Pricing
from runoff_traces.base.errors import InputError, listed
from runoff_traces.format import run_folder
from runoff_traces.format.run_folder import Manifest


class Remainder:
    """`manifest` is the run's with the new segment added, which has written nothing yet."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder = folder
        self.history = History(folder, manifest, manifest.segments[:-1])
        _, self.finished = self.history.tasks()
        self._begun = self.history.candidates(lambda task_id: task_id not in self.finished)
        self._labelled = self.history.labelled(self._begun.__contains__)
        self.generated = sum(
            candidate.generation.succeeded is not None
            for pool in self._begun.values()
            for candidate in pool.values()
        )

    def of(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """The jobs that are not finished, each with what earlier segments did of it."""
        failing = self.history.failing
        for job in jobs:
            if job.id in self.finished:
                continue
            earlier = self._begun.pop(job.id, {})
            job.candidates = {candidate.index: candidate for candidate in earlier.values()}
            job.labelled = frozenset(name for name in earlier if (job.id, name) in self._labelled)
            job.failed_before = job.id in failing
            if job.failed_before:
                for candidate in earlier.values():
                    for step in (candidate.generation, candidate.verification):
                        step.succeeded = step.succeeded or None
            yield job

    def lost_labels(self, tasks: Tasks) -> Iterator[tuple[str, dict[str, str], object]]:
        """Each finished task with answers that lack a label: its id, those, and its reference."""
        if (self._folder / run_folder.ANSWERS).exists():  # `runoff grade` has made the labels.
            return
        unlabelled = self.history.unlabelled(self.finished.__contains__)
        for task, reference in tasks if unlabelled else ():
            if task.id in unlabelled:
                yield task.id, unlabelled[task.id], reference


def grown_from(folder: Path, tasks: Tasks) -> str | None:
    """The hash of the run's tasks, if `tasks` holds them all, unchanged and in their order."""
    manifest = run_folder.read_manifest(folder)
    earlier: str | None = manifest.plan.provenance.get(TASKS_HASH)
    if earlier in (None, tasks.sha256) or tasks.begin_with(str(earlier)):
        return earlier
    if manifest.plan.shard:  # Only tasks at the end leave each earlier one in its shard.
        return None
    begun, _ = History(folder, manifest).tasks()
    return earlier if tasks.begin_with(str(earlier), among=begun) else None


def spent_before(folder: Path, manifest: Manifest, pricing: Pricing) -> Decimal:
    """The most that a run's earlier segments can have cost, as the ledger bounds it."""
    markers = (run_folder.marker_file(folder, segment.number) for segment in manifest.segments)
    if not any(path.exists() and path.stat().st_size for path in markers):
        return Decimal(0)
    from runoff_traces.sources import read_sources
    from runoff_traces.tables.mapping import Names

    spent_usd, unpriced = pricing.most_spent_usd(read_sources([str(folder)], Names(), None).calls)
    if unpriced:
        raise InputError(f"{no_price(listed(unpriced))}.")
    return spent_usd
