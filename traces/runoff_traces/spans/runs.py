"""Read span files and run folders together, and tell the runs in them apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Final

import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import gap
from runoff_traces.base.workers import map_frames, map_on, processes
from runoff_traces.format.vocabulary import Outcome
from runoff_traces.readers.formats import Format
from runoff_traces.spans import reading
from runoff_traces.spans.audit import Audit, check_mapping, described
from runoff_traces.spans.calls import model_calls
from runoff_traces.spans.folders import Folder
from runoff_traces.spans.link import link
from runoff_traces.spans.partitions import (
    Partition,
    SegmentCounts,
    SpanBatch,
    flatten_sections,
    partitions,
)
from runoff_traces.spans.services import (
    with_grades_of_parts,
    with_prices_of_parts,
    with_tasks_apart,
)
from runoff_traces.spans.tabulate import tabulate
from runoff_traces.spans.twins import without_twins
from runoff_traces.tables.combine import concatenate
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import Origin, Recording

_ID: Final = ("trace", "span")
_BYTES_WORTH_A_PROCESS: Final = 24 << 20
_MORE_PAGES: Final = gap(
    "more_pages",
    "This export stops at Phoenix's limit on the number of spans, so others may be missing.",
    fix="Export again with a higher limit, or pass every page of its REST API's reply.",
)


def read_runs(
    files: Mapping[Path, Format], folders: Sequence[Folder], names: Names, executor: Executor | None
) -> dict[str, Recording]:
    """A Recording for each run, by its id. A span that was delivered twice counts once."""
    place = listed([*(folder.path for folder in folders), *files], 3)
    files = {path: Format.OTLP for folder in folders for path in folder.span_files()} | {**files}
    if executor:  # Its workers may have another working directory.
        files = {path.absolute(): kind for path, kind in files.items()}
    batches = without_twins(_batches(files, names, executor))

    keys = frozenset[str]().union(*(batch.keys for batch in batches))
    unread = frozenset[str]().union(*(batch.unread_usage for batch in batches))
    torn = [path for batch in batches for path in batch.torn]
    lacks_last_page = {more for batch in batches for more in batch.has_more} == {True}
    delivered: SegmentCounts = sum((batch.counts for batch in batches), Counter())
    batches += [
        SpanBatch.of(markers) for folder in folders for markers in folder.markers(delivered)
    ]
    count = int(sum(batch.traces["spans"].sum() for batch in batches))
    if not count and not folders:
        why = "It is cut short." if torn else "Runoff reads traces, and not logs or metrics."
        raise InputError(f"{place}: holds no spans. {why}")
    check_mapping(place, keys, frozenset[str]().union(*(batch.roles for batch in batches)), names)

    homes = {folder.run_id: folder for folder in folders}
    pieces: dict[str, list[Recording]] = {run: [] for run in homes}
    audits: dict[str, Audit] = defaultdict(Audit)
    services = [folder.run_id for folder in folders if folder.is_service]
    read = partial(_read_partition, place=place, paths=list(files), names=names, services=services)
    for found in map_frames(read, partitions(batches) if count else (), executor):
        for run, piece, seen in found:
            audits[run] += seen
            if piece:
                pieces.setdefault(run, []).append(piece)
    if not pieces:
        raise InputError(
            f"{place}: has {counted(count, 'span')} but no model call. "
            f"No span has usage in a form that Runoff reads. {_hint(unread)}".strip()
        )

    runs = {}
    for run in sorted(pieces):
        recording = _only_real_scores(concatenate(Origin(name=place, kind=""), pieces.pop(run)))
        if run in homes and (arm := homes[run].manifest.plan.unnamed_arm):
            recording = _with_arm(recording, arm)
        origin = described(recording, audits[run], homes.get(run), torn, keys, unread, names)
        if lacks_last_page:
            origin = replace(origin, findings=(*origin.findings, _MORE_PAGES))
        runs[run] = replace(recording, origin=origin)
        if run in services:
            runs[run] = with_grades_of_parts(runs[run], homes[run])
            runs[run] = with_prices_of_parts(runs[run], homes[run])
    return runs


def _batches(
    files: Mapping[Path, Format], names: Names, executor: Executor | None
) -> list[SpanBatch]:
    """The parser holds the interpreter, so a large source needs processes."""
    sections = [section for path, kind in files.items() for section in reading.sections(path, kind)]
    bundles = reading.bundles(sections)
    worth = sum(section.size for section in sections) // _BYTES_WORTH_A_PROCESS
    with nullcontext(executor) if executor else processes(min(worth, len(bundles))) as workers:
        flatten = partial(flatten_sections, names=names)
        return list(chain.from_iterable(map_on(flatten, bundles, workers)))


def _hint(unread: frozenset[str]) -> str:
    if not unread:
        return ""
    return (
        f"Give `map` the attributes for input_tokens and output_tokens: {listed(sorted(unread))}."
    )


def _with_arm(recording: Recording, name: str) -> Recording:
    """Name the arm that a run had before it gained others."""
    arm = pl.coalesce(
        "arm", pl.when(pl.col("launch").is_not_null()).then(pl.lit(name, pl.Categorical))
    )
    return replace(
        recording,
        candidates=recording.candidates.with_columns(arm),
        calls=recording.calls.with_columns(arm),
    )


def _only_real_scores(recording: Recording) -> Recording:
    """A partition lists a failed verifier under its own name, which may be no score's name."""
    if not recording.scores["score"].has_nulls():
        return recording
    counts = recording.scores.group_by("name").agg(pl.col("score").count())
    if (empty := counts.filter(score=0)["name"]).is_empty():
        return recording
    return replace(
        recording, scores=recording.scores.filter(~pl.col("name").is_in(empty.implode()))
    )


def _read_partition(
    partition: Partition, place: str, paths: Sequence[Path], names: Names, services: Sequence[str]
) -> list[tuple[str, Recording | None, Audit]]:
    spans, tree = link(place, _distinct(partition.spans(), paths), names)
    if services:
        spans = with_tasks_apart(spans, services)
    calls = model_calls(spans, tree)
    spans = _with_runs(spans.with_row_index("row"))

    def by_run() -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame]]:
        if len(runs := spans["run"].unique()) == 1:
            yield runs[0], spans, calls
            return
        for run in runs:
            is_own = spans["run"] == run
            yield run, spans.filter(is_own), calls.filter(is_own.gather(calls["row"]))

    origin = Origin(name=place, kind="")
    return [
        (
            run,
            tabulate(origin, own, made) if made.height or own["ours"].any() else None,
            Audit.of(own),
        )
        for run, own, made in by_run()
    ]


def _distinct(spans: pl.DataFrame, paths: Sequence[Path]) -> pl.DataFrame:
    """One row for each span, with the number of `copies` of it. A span supersedes its marker."""
    if spans["span"].n_unique() == spans.height:
        return spans.with_columns(copies=pl.lit(1, pl.UInt32))
    if "outcome" in spans:
        is_marker = pl.col("outcome").eq_missing(Outcome.UNFINISHED)
        spans = spans.filter(~is_marker | is_marker.all().over(_ID))
    if "marked_request" in spans:
        # The markers of an attempt's further requests have its id, and each is a call of its own.
        further = (pl.col("marked_request") - 1).cast(pl.UInt64).fill_null(0) * (1 << 47)
        spans = spans.with_columns(pl.col("span").xor(further))
    content = [name for name in spans.columns if name != "scope"]
    spans = spans.with_columns(copies=pl.len().over(_ID)).unique(content)
    for span in spans.filter(pl.struct(_ID).is_duplicated())["span"].head(1):
        raise InputError(
            f"{reading.locate(paths, span)}: span {span:016x} is there twice, with different "
            "content. Remove one, or read the files apart."
        )
    return spans


def _with_runs(spans: pl.DataFrame) -> pl.DataFrame:
    """Other tools name no run. There, a step done again under another task span is a later run."""
    if not spans["run"].has_nulls():
        return spans
    began = pl.struct(pl.lit(spans[name]).gather("root") for name in ("start_ns", "trace"))
    same_step = ("task_id", "candidate_id", "role", "verifier")
    turns = (
        spans.filter("is_step", pl.col("run").is_null(), pl.col("outcome") == Outcome.SUCCESS)
        .with_columns(began=began.rank("dense"))
        .select("root", turn=pl.col("began").rank("dense").over(same_step))
        .group_by("root")
        .max()
    )
    return spans.join(turns, on="root", how="left", maintain_order="left").with_columns(
        run=pl.coalesce("run", pl.col("turn").fill_null(1).cast(pl.String).cast(pl.Categorical))
    )
