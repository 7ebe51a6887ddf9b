"""Saved sources to an OTLP endpoint."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec
import polars as pl

from runoff_exporters import wire
from runoff_exporters.delivery import Delivery
from runoff_exporters.destination import Destination
from runoff_exporters.jaeger import search_link
from runoff_exporters.otlp import send_batches
from runoff_exporters.restate import UNDATED, restate
from runoff_exporters.span_file import Json
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.findings import Finding, distinct, gap, note
from runoff_traces.format.otlp_json import ResourceSpans
from runoff_traces.format.vocabulary import RUN_ID
from runoff_traces.readers.formats import Format, expand
from runoff_traces.sources import read_apart, split_run
from runoff_traces.spans import reading
from runoff_traces.spans.folders import Folder
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import Recording

Costs = Callable[[Recording], pl.Series]  # Each call's cost in dollars as text, or null.


def send_sources(
    sources: Sequence[str], destination: Destination, names: Names, costs: Costs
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
    streams = [
        _batches(path, _spans(path, kind, names, findings), run)
        for path, kind, run in found.values()
        if isinstance(kind, Format)
    ]
    # Some tools write one run as several files, so these are read together.
    if others := [str(path) for path, kind, _ in found.values() if not isinstance(kind, Format)]:
        for name, recording in read_apart(others, names).items():
            streams.append(_batches(name, _restated(recording, costs, findings), run=None))
    extent = _Extent()
    delivery = send_batches(map(extent.cover, chain.from_iterable(streams)), destination)
    if not delivery.spans:
        raise InputError(f"{listed(sources, 3)}: holds no spans.")
    link = extent.link(destination) if delivery.delivered else None
    return replace(delivery, link=link, findings=distinct(findings))


def _batches(place: object, entries: Iterable[Json], run: str | None) -> Iterator[wire.Batch]:
    of_run = {"key": RUN_ID, "value": {"stringValue": run}}
    try:
        yield from wire.batches(
            entry
            for entry in entries
            if not run or of_run in entry["resource"].get("attributes", ())
        )
    except wire.MALFORMED as error:
        raise InputError(f"{place}: has a span that is not valid OTLP ({error}).") from None


def _spans(path: Path, kind: Format, names: Names, findings: list[Finding]) -> Iterable[Json]:
    if kind is not Format.RUN_FOLDER:
        return _span_file(path, kind, names, findings)
    folder = Folder.open(path)
    segments = (segment for home in folder.members for segment in home.manifest.segments)
    if not all(segment.closing for segment in segments):
        said = f"{path} was killed or is running. Calls in flight have no span to send."
        findings.append(gap("run_not_closed", said))
    files = folder.span_files()
    return chain.from_iterable(_span_file(file, Format.OTLP, names, findings) for file in files)


def _restated(recording: Recording, costs: Costs, findings: list[Finding]) -> Iterable[Json]:
    findings += recording.origin.gaps
    if recording.tasks["start_unix_ns"].has_nulls():
        said = f"Where a source has no dates, its traces are dated {UNDATED}."
        findings.append(note("no_dates", said))
    return chain.from_iterable(map(wire.entries, restate(recording, costs(recording))))


def _span_file(path: Path, kind: Format, names: Names, findings: list[Finding]) -> Iterator[Json]:
    for section in reading.sections(path, kind):
        for parsed in reading.parse(section):
            yield from (_without(names.theirs.get("correct"), entry) for entry in parsed.resources)
            if parsed.torn:
                said = f"The last line of {path} is cut short, and was left out."
                findings.append(note("torn_line", said))


def _without(label: str | None, entry: ResourceSpans) -> Json:
    """The entry in today's OTLP, less the attribute that holds labels."""
    groups = entry.scope_spans + entry.instrumentation_library_spans
    if label:
        for span in (span for group in groups for span in group.spans):
            span.attributes = tuple(pair for pair in span.attributes or () if pair.key != label)
    document: Json = msgspec.json.decode(
        msgspec.json.encode({"resource": entry.resource, "scopeSpans": groups})
    )
    return document


class _Extent:
    """What a search in Jaeger must cover to find the spans."""

    def __init__(self) -> None:
        self._services: Counter[str] = Counter()
        self._runs: set[str | None] = set()
        self._times_ns: list[int] = []

    def cover(self, batch: wire.Batch) -> wire.Batch:
        for entry in batch.request.resource_spans:
            said = {pair.key: pair.value.string_value for pair in entry.resource.attributes}
            starts = [span.start_time_unix_nano for span in entry.scope_spans[0].spans]
            self._services[said.get("service.name", "")] += len(starts)
            self._runs.add(said.get(RUN_ID))
            self._times_ns = [min(self._times_ns + starts), max(self._times_ns + starts)]
        return batch

    def link(self, destination: Destination) -> str | None:
        return search_link(
            destination,
            service=self._services.most_common(1)[0][0],
            run_id=next(iter(self._runs)) if len(self._runs) == 1 else None,
            start_ns=self._times_ns[0],
            end_ns=self._times_ns[1],
        )
