"""Saved sources to an OTLP endpoint."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl
from opentelemetry.sdk.trace import ReadableSpan

from runoff_exporters.delivery import Delivery
from runoff_exporters.destination import Destination
from runoff_exporters.jaeger import search_link
from runoff_exporters.otlp import send_spans
from runoff_exporters.restate import UNDATED, restate
from runoff_exporters.saved_spans import MALFORMED, sdk_spans
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.findings import Finding, distinct, gap, note
from runoff_traces.format.otlp_json import ResourceSpans
from runoff_traces.format.run_folder import STRUCTURE
from runoff_traces.format.vocabulary import RUN_ID
from runoff_traces.readers.formats import Format, expand
from runoff_traces.sources import read_apart, read_content, split_run
from runoff_traces.spans import reading
from runoff_traces.spans.folders import Folder
from runoff_traces.tables.content import Content
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import Recording

Costs = Callable[[Recording], pl.Series]  # Each call's cost in dollars as text, or null.


def send_sources(
    sources: Sequence[str],
    destination: Destination,
    names: Names,
    costs: Costs,
    *,
    with_content: bool,
) -> Delivery:
    """Spans go as they are, ids included, and `FILE#RUN` picks one run. Others are restated.

    Raises InputError for a source that is malformed, or has no timings.
    """
    if not sources:
        raise InputError("No source is given. Pass a run folder, traces, a log or a table.")
    found = {
        (path.resolve(), run): (path, kind, run)
        for source, run in map(split_run, sources)
        for path, kind in expand(source, names)
    }
    findings: list[Finding] = []
    as_saved = {path: _has_tasks_on_spans(path, kind) for path, kind, _ in found.values()}
    streams = [
        _spans(path, kind, run, names, findings)
        for path, kind, run in found.values()
        if isinstance(kind, Format) and as_saved[path]
    ]
    # Some tools write one run as several files, so these are read together.
    if others := [str(path) for path in as_saved if not as_saved[path]]:
        for recording in read_apart(others, names).values():
            streams.append(_restated(recording, costs, with_content, findings))
    extent = _Extent()
    delivery = send_spans(map(extent.cover, chain.from_iterable(streams)), destination)
    if not delivery.spans:
        raise InputError(f"{listed(sources, 3)}: holds no spans.")
    link = extent.link(destination) if delivery.delivered else None
    return replace(delivery, link=link, findings=distinct(findings))


def _has_tasks_on_spans(path: Path, kind: object) -> bool:
    """The spans of `runoff record` are bare requests, so it is restated with its tasks."""
    return isinstance(kind, Format) and not (path / STRUCTURE).exists()


def _spans(
    path: Path, kind: Format, run: str | None, names: Names, findings: list[Finding]
) -> Iterator[ReadableSpan]:
    labels = [names.theirs[name] for name in ("correct", "quality") if name in names.theirs]
    try:
        for entry in _entries(path, kind, findings):
            for span in sdk_spans(entry, without=labels):
                if not run or span.resource.attributes.get(RUN_ID) == run:
                    yield span
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(f"{path}: has a span that is not valid OTLP ({error}).") from None


def _entries(path: Path, kind: Format, findings: list[Finding]) -> Iterator[ResourceSpans]:
    if kind is Format.RUN_FOLDER:
        folder = Folder.open(path)
        segments = (segment for home in folder.members for segment in home.manifest.segments)
        if not all(segment.closing for segment in segments):
            said = f"{path} was killed or is running. Calls in flight have no span to send."
            findings.append(gap("run_not_closed", said))
        for file in folder.span_files():
            yield from _entries(file, Format.OTLP, findings)
        return
    for section in reading.sections(path, kind):
        for parsed in reading.parse(section):
            yield from parsed.resources
            if parsed.torn:
                said = f"The last line of {path} is cut short, and was left out."
                findings.append(note("torn_line", said))


def _restated(
    recording: Recording, costs: Costs, with_content: bool, findings: list[Finding]
) -> Iterator[ReadableSpan]:
    findings += recording.origin.gaps
    if recording.tasks["start_unix_ns"].has_nulls():
        said = f"Where a source has no dates, its traces are dated {UNDATED}."
        findings.append(note("no_dates", said))
    content = read_content(recording) if with_content else Content.of()
    return restate(recording, costs(recording), content)


class _Extent:
    """What a search in Jaeger must cover to find the spans."""

    def __init__(self) -> None:
        self._services: Counter[str] = Counter()
        self._runs: set[str | None] = set()
        self._times_ns: list[int] = []

    def cover(self, span: ReadableSpan) -> ReadableSpan:
        resource = span.resource.attributes
        self._services[str(resource.get("service.name", ""))] += 1
        self._runs.add(str(resource[RUN_ID]) if RUN_ID in resource else None)
        times_ns = [*self._times_ns, span.start_time or 0]
        self._times_ns = [min(times_ns), max(times_ns)]
        return span

    def link(self, destination: Destination) -> str | None:
        return search_link(
            destination,
            service=self._services.most_common(1)[0][0],
            run_id=next(iter(self._runs)) if len(self._runs) == 1 else None,
            start_ns=self._times_ns[0],
            end_ns=self._times_ns[1],
        )
