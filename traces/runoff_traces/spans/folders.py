"""A run folder's own account of what it should hold, and the markers that show what it lacks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, Self

import polars as pl

from runoff_traces.base.documents import decode_lines, is_torn
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.files import line_blocks, read_bytes
from runoff_traces.base.findings import Finding, gap, note
from runoff_traces.format import run_folder, service_folder
from runoff_traces.format.markers import Marker, RequestMarker
from runoff_traces.format.run_folder import Manifest, Segment
from runoff_traces.format.service_folder import Lost
from runoff_traces.spans.fields import Markers, flatten_markers
from runoff_traces.spans.partitions import SegmentCounts
from runoff_traces.tables.schema import Origin, PriceDocument

_SPAN_FILE: Final = re.compile(r"spans.*\.jsonl(\.gz)?")
_MARKERS_AT_ONCE: Final = 30_000


@dataclass(frozen=True, slots=True)
class Home:
    """A folder with a `run.json`: a whole run, or one part of a service's recording."""

    path: Path
    manifest: Manifest
    lost: Lost
    files: tuple[Path, ...]  # Those on which the recording depends.
    is_being_served: bool = False

    @classmethod
    def open(cls, path: Path) -> Self:
        manifest = run_folder.read_manifest(path)
        files = sorted(filter(_is_recorded, path.iterdir()), key=lambda file: file.name)
        return cls(path, manifest, service_folder.read_lost(path), tuple(files))

    @property
    def last_segment(self) -> Segment:
        return self.manifest.segments[-1]

    @property
    def is_captured(self) -> bool:
        return self.manifest.kind == run_folder.CAPTURED

    def found(self, counts: SegmentCounts, segment: Segment) -> int:
        return counts[self.manifest.run_id, segment.number]

    def may_lack_spans(self, counts: SegmentCounts, segment: Segment) -> bool:
        if self.lost.lines or self.is_captured:  # A program's worker may have been killed unseen.
            return True
        if closing := segment.closing:
            return closing.ended != "finished" or closing.spans != self.found(counts, segment)
        # What a live service has in flight is not lost. A later read will have its spans.
        return not self.is_being_served


@dataclass(frozen=True, slots=True)
class Folder:
    """A run's folder or a service's, which is read as one run."""

    path: Path
    run_id: str
    members: tuple[Home, ...]
    is_service: bool = False

    @classmethod
    def open(cls, path: Path, since_ns: int | None = None) -> Self:
        """A service's parts that were last written before `since_ns` are left out unread.

        Raises InputError for a malformed manifest, or if that leaves nothing.
        """
        if not service_folder.is_service(path):
            home = Home.open(path)
            return cls(path, home.manifest.run_id, (home,))
        parts = list(_parts(path, since_ns))
        if not parts:
            when = "yet" if since_ns is None else "in the time that `since` gives"
            raise InputError(f"{path}: has recorded no requests {when}.")
        return cls(path, service_folder.read_service(path).run_id, tuple(parts), is_service=True)

    def has_shrunk(self) -> bool:
        """Whether a service has deleted an old part since it was opened, so a read is unsound."""
        return self.is_service and any(_is_gone(home.path) for home in self.members)

    @property
    def manifest(self) -> Manifest:
        """That of the run, or of a service's newest part."""
        return self.members[-1].manifest

    def files(self) -> list[Path]:
        """Every file on which the recording depends."""
        files = [file for home in self.members for file in home.files]
        matching = self.path / run_folder.MATCHING
        return [*files, matching] if self.is_service and matching.exists() else files

    def span_files(self) -> list[Path]:
        return [file for file in self.files() if _SPAN_FILE.fullmatch(file.name)]

    def markers(self, counts: SegmentCounts) -> Iterator[pl.DataFrame]:
        """The markers of each segment that may have left a call without a span."""
        blocks: list[Markers] = []
        count = 0
        for block in self._marker_blocks(counts):
            blocks.append(block)
            count += len(block.lines)
            if count >= _MARKERS_AT_ONCE:
                yield flatten_markers(self.path, blocks)
                blocks, count = [], 0
        if count:
            yield flatten_markers(self.path, blocks)

    def _marker_blocks(self, counts: SegmentCounts) -> Iterator[Markers]:
        for home in self.members:
            for segment in home.manifest.segments:
                path = run_folder.marker_file(home.path, segment.number)
                if not (home.may_lack_spans(counts, segment) and path.exists()):
                    continue
                for line, block in line_blocks(path):
                    if not is_torn(block):  # A torn marker's call was never made.
                        shape: Any = RequestMarker if home.is_captured else Marker
                        lines = decode_lines(block, shape, path, line)
                        yield Markers(home.manifest.run_id, segment.number, lines)

    def origin(self, counts: SegmentCounts) -> Origin:
        findings = [finding for home in self.members for finding in _losses(home, counts)]
        findings += self._service_state() if self.is_service else self._run_state()
        prices = (file for file in self.files() if file.name == run_folder.PRICES)
        policies = self.path / run_folder.POLICIES
        return Origin(
            name=str(self.path),
            kind=self.manifest.kind,
            findings=tuple(findings),
            prices=tuple(PriceDocument(str(p), read_bytes(p)) for p in prices),
            policies=policies if policies.exists() else None,
            manifests=tuple(home.manifest for home in self.members),
        )

    def _run_state(self) -> Iterator[Finding]:
        last = [segment for segment in self.manifest.segments if segment.purpose != "rescore"][-1:]
        for closing in (segment.closing for segment in last):
            if not closing:
                said = f"{self.path} never closed: it was killed, or is still running."
                yield gap("run_not_closed", said)
            elif closing.ended != "finished":
                reason = f": {closing.reason.rstrip('.')}" if closing.reason else ""
                yield gap("run_not_finished", f"{self.path} was {closing.ended}{reason}.")

    def _service_state(self) -> Iterator[Finding]:
        """A killed worker is no gap by itself, as its markers show what it had in flight."""
        unclosed = [home for home in self.members if not home.last_segment.closing]
        if any(home.is_being_served for home in unclosed):
            said = f"{self.path} is still being written. The calls in flight now are left out."
            yield note("still_open", said)
        if killed := [home.path.name for home in unclosed if not home.is_being_served]:
            said = (
                f"{counted(len(killed), 'worker')} ended without closing: {listed(killed, 3)}. "
                "Any call that was in flight then is counted, with unknown usage."
            )
            yield note("workers_killed", said, len(killed), killed)


def _losses(home: Home, counts: SegmentCounts) -> Iterator[Finding]:
    """Where the spans fall short of the closing counts, or lines could not be written."""
    for segment in home.manifest.segments:
        found, closing = home.found(counts, segment), segment.closing
        markers = run_folder.marker_file(home.path, segment.number)
        if closing and closing.spans != found:
            spans = run_folder.span_file(home.path, segment.number)
            said = f"{spans} has {counted(found, 'span')}, but the run wrote {closing.spans:,}."
            yield gap("missing_spans", said)
        elif not closing and not markers.exists():
            yield gap("missing_markers", f"{markers} is missing.")
    if home.lost.lines:
        said = f"{counted(home.lost.lines, 'line')} could not be written to {home.path}."
        yield gap("lost_lines", said, home.lost.lines)
    if home.lost.calls:
        said = f"{counted(home.lost.calls, 'call')} of unknown cost left no record in {home.path}."
        yield gap("lost_calls", said, home.lost.calls)


def _parts(service: Path, since_ns: int | None) -> Iterator[Home]:
    for path in service_folder.parts(service):
        try:
            if since_ns is None or _last_written_ns(path) >= since_ns:
                yield _part(path)
        except (InputError, FileNotFoundError):
            if not _is_gone(path):
                raise


def _is_gone(part: Path) -> bool:
    return not (part / run_folder.MANIFEST).exists()


def _is_recorded(file: Path) -> bool:
    return run_folder.is_run_file(file) or file.name == service_folder.LOST


def _part(path: Path) -> Home:
    home = Home.open(path)
    if home.last_segment.closing:
        return home
    if _is_locked(path):
        return replace(home, is_being_served=True)
    return Home.open(path)  # It may have closed since, and must not be taken for a killed one.


def _is_locked(part: Path) -> bool:
    """False where that cannot be told, so that calls in flight are counted and not left out."""
    import filelock

    if not (part / run_folder.LOCK).exists():
        return False
    try:
        with filelock.FileLock(part / run_folder.LOCK, blocking=False):
            return False
    except filelock.Timeout:
        return True
    except OSError:
        return False


def _last_written_ns(part: Path) -> int:
    written = (f for f in part.iterdir() if f.name.startswith(("spans", "started", "lost")))
    return max((file.stat().st_mtime_ns for file in written), default=0)
