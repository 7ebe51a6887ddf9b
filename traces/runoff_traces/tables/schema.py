"""The tables that every source becomes. Nothing after the readers knows the format.

Null means unknown. Times are milliseconds from the start of their task.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Final

import msgspec
import polars as pl

from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.findings import Finding
from runoff_traces.format.policy_text import text_of_json
from runoff_traces.format.run_folder import Manifest
from runoff_traces.format.scale import Scale
from runoff_traces.format.units import UNITS
from runoff_traces.format.vocabulary import CUT_OFF, Outcome, Role, Split, UsageProvenance
from runoff_traces.tables.parts import Part

IDS: Final = ("task_id", "candidate_id")
TOKEN_COLUMNS: Final = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
EXTRA_COLUMNS: Final = UNITS
# Gateways work out their costs in floating point, so digits past the twelfth are only noise.
MONEY: Final = pl.Decimal(38, 12)

# `task` is a row number in TASKS, and `launch` a position in that task's pool, from 0.
_KEYS: Final = {
    "task": pl.UInt32(),
    "launch": pl.UInt32(),
    "task_id": pl.String(),
    "candidate_id": pl.String(),
}

TASKS: Final = pl.Schema(
    {
        "task": pl.UInt32(),
        "task_id": pl.String(),
        "split": pl.Enum(Split),  # Null where none was declared, which counts as test.
        "group": pl.String(),
        "repeats": pl.String(),  # The first task with the same input, metadata and reference.
        # False if the task was interrupted or lost a span. It is paid for, but not replayed.
        "whole": pl.Boolean(),
        # True for a row that is no task, and only holds a trace of calls made outside any.
        "outside": pl.Boolean(),
        "start_unix_ns": pl.Int64(),
        "wall_ms": pl.Float64(),  # Null across a resume, where each candidate starts at 0.
        "fan_out": pl.UInt32(),  # Candidates that were in flight together.
        "loop_lag_ms": pl.Float64(),
        "trace_id": pl.String(),
        "segment": pl.Int64(),  # The number of the run's segment, or service's part, that ended it.
        "policy": pl.String(),  # The live policy that ran it, as JSON; it may have stopped early.
        "pick": pl.String(),  # The candidate id that the live policy or the program picked.
        "metadata": pl.String(),  # The task's other columns, such as its subject, as a JSON object.
        # Where a server went on drawing after it had answered: how many candidates the policy had
        # launched, and the candidate id that the baseline picked from the whole pool.
        "served_candidates": pl.UInt32(),
        "baseline_pick": pl.String(),
    }
)

IS_TASK: Final = ~pl.col("outside").fill_null(False)

# This and the next two are sorted by task, and this by launch too.
# Its times cover every attempt at the generation.
CANDIDATES: Final = pl.Schema(
    {
        **_KEYS,
        "arm": pl.Categorical(),  # One way to generate. Null where the source has only one.
        "outcome": pl.Enum(Outcome),
        "finish_reason": pl.Categorical(),  # Of the reply that gave its output, as a FinishReason.
        "answer": pl.String(),  # For display; the text is not always recorded.
        "answer_key": pl.String(),  # Equal keys vote together. Null has no vote.
        "start_ms": pl.Float64(),
        "end_ms": pl.Float64(),
        "cached": pl.Boolean(),  # A local cache gave its reply, so it has no times. Null is false.
        "load": pl.UInt32(),  # The calls that the run had in flight when it began.
    }
)

# One row for each score that a candidate got, or that its verifier failed to give.
SCORES: Final = pl.Schema(
    {
        **_KEYS,
        "name": pl.Categorical(),
        "score": pl.Float64(),  # Finite, or null if the verifier failed.
        "verifier": pl.Categorical(),  # As in CALLS. Null if the score came with the generation.
        "start_ms": pl.Float64(),  # Of the step that gave the score.
        "end_ms": pl.Float64(),
    }
)

# One row for each model call, counted once. `launch` and `role` are null outside a candidate.
# Where a flag is null, it is false.
CALLS: Final = pl.Schema(
    {
        **_KEYS,
        "arm": pl.Categorical(),  # That of its candidate.
        "role": pl.Enum(Role),
        "verifier": pl.Categorical(),
        "attempt": pl.UInt16(),
        "outcome": pl.Enum(Outcome),
        "error_type": pl.Categorical(),
        # It failed in a way that trying later would not mend, as when its prompt is too long.
        "own_fault": pl.Boolean(),
        "finish_reason": pl.Categorical(),
        "response_id": pl.String(),
        "span": pl.UInt64(),  # The id of the span that stands for it, where there is one.
        "provider": pl.Categorical(),
        "service_tier": pl.Categorical(),  # Such as priority, flex or batch. Null is standard.
        "model": pl.Categorical(),  # As the reply names it, or else as requested.
        "requested_model": pl.Categorical(),
        "start_ms": pl.Float64(),
        "end_ms": pl.Float64(),
        "queue_wait_ms": pl.Float64(),
        "load": pl.UInt32(),  # The calls that the run had in flight when its attempt began.
        "rescored": pl.Boolean(),  # Made after the run: it has a cost, but no times.
        "rejected": pl.Boolean(),  # Turned away before any work. It used no tokens.
        "cached": pl.Boolean(),  # A copy from a local cache. It used no tokens.
        "stated_cost_usd": MONEY,  # What the provider said that it charged.
        **dict.fromkeys(TOKEN_COLUMNS, pl.Int64()),  # Input includes both cache counts.
        **dict.fromkeys(EXTRA_COLUMNS, pl.Int64()),
        "other_counts": pl.String(),  # Those that Runoff does not know, as a JSON object.
        # The counts are the sum of so many requests. Null is one, and 0 is an unknown number.
        "summed_requests": pl.UInt32(),
        "usage_known": pl.Boolean(),  # If false, the counts that are present are a lower bound.
        "usage_shared": pl.Boolean(),  # A choice of a reply that an earlier candidate paid for.
        "surcharged": pl.Boolean(),  # It was also charged for something that no column counts.
        "max_input_tokens": pl.Int64(),  # Of any one request.
        "max_output_tokens": pl.Int64(),
        "usage_provenance": pl.Enum(UsageProvenance),
        "tools_called": pl.Categorical(),  # By its reply, with commas between.
        # The tools that ran for it, as a JSON list: `name`, `ms`, and if `within` its own time.
        "tool_spans": pl.String(),
        "day": pl.Date(),  # In UTC, for its list price.
        "price_file": pl.Categorical(),  # Its own, where a service's prices changed.
    }
)

# Of calls: it used no tokens.
IS_FREE: Final = (pl.col("rejected") | pl.col("cached")).fill_null(False)
IS_OWN_FAULT: Final = pl.col("own_fault").fill_null(False)
# Of calls and of candidates: the reply ended early, so it has no answer.
IS_CUT_OFF: Final = pl.col("finish_reason").is_in([r.value for r in CUT_OFF]).fill_null(False)

LABELS: Final = pl.Schema(
    {
        "task_id": pl.String(),
        "candidate_id": pl.String(),
        "correct": pl.Boolean(),  # Null where the label is a rating.
        # From 0 to 1: right is 1, wrong is 0, and a rating has its place on the source's scale.
        # A reader gives a rating in its own units, and `quality.on_scale` places it.
        "quality": pl.Float64(),
    }
)


@dataclass(frozen=True, slots=True)
class PriceDocument:
    """A price file that came with a source, for the accounting layer to parse."""

    place: str
    content: bytes
    for_every_source: bool = True  # If not, its price for any model would be a guess for the rest.
    is_of_part: bool = False  # It may differ from the others, as a service's calls name their own.


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """Where a recording came from, and what was wrong with it."""

    name: str  # What messages call the source.
    kind: str  # What the data is, in the source's own words.
    # By what the file is for: "traces", "labels", or a file name where there are several.
    input_sha256: Mapping[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()  # What is missing, and what a reader repaired or assumed.
    prices: tuple[PriceDocument, ...] = ()
    not_replayable: str | None = None  # Why it can only be accounted for, and what to do about it.
    policies: Path | None = None
    label_files: tuple[Path, ...] = ()
    attributes: frozenset[str] = frozenset()  # The names of those that its spans have.
    quality_scale: Scale | None = None  # None where the labels only say right or wrong.
    default_threshold: float | None = None  # Only where the format fixes the scale of scores.
    manifests: tuple[Manifest, ...] = ()
    parts: tuple[Part, ...] = ()  # Where its texts are read from, when they are wanted.

    @property
    def gaps(self) -> tuple[Finding, ...]:
        """Why calls may be missing. With any, no total is complete."""
        return tuple(finding for finding in self.findings if finding.is_gap)


@dataclass(frozen=True, slots=True, kw_only=True)
class Recording:
    """A source, read. `runoff_traces.tables.assembly.assemble` makes one."""

    tasks: pl.DataFrame
    candidates: pl.DataFrame
    scores: pl.DataFrame
    calls: pl.DataFrame
    labels: pl.DataFrame | None
    origin: Origin

    @property
    def score_names(self) -> list[str]:
        return sorted(self.scores["name"].unique().cast(pl.String))


def task_slices(table: pl.DataFrame, rows: int = 250_000) -> Iterator[pl.DataFrame]:
    """A table in order, about this many rows at a time and never cut within a task.

    Working on slices keeps temporary columns small. An empty table gives one empty slice.
    """
    cuts = table["task"].search_sorted(table["task"][rows::rows], side="left")
    for start, stop in pairwise([*sorted({0, *cuts}), table.height]):
        yield table[start:stop]


def as_money(amounts: pl.Expr) -> pl.Expr:
    """Dollars, given as text or as numbers, as MONEY. What is not a number becomes null."""
    return amounts.cast(pl.String).str.strip_chars().cast(MONEY, strict=False)


def task_values(recording: Recording, column: str) -> pl.Series:
    """Each task's split, group or policy, or a key of its metadata, as text or null.

    Raises InputError if no task has a value for it.
    """
    tasks = recording.tasks
    known = [name for name in ("split", "group", "policy") if tasks[name].count()]
    if column in known and column != "policy":
        return tasks[column].cast(pl.String)
    parsed = {
        text: decode(text.encode(), dict[str, object], f"{recording.origin.name}, in metadata")
        for text in tasks["metadata"].drop_nulls().unique()
    }
    values = {text: _as_label(fields.get(column)) for text, fields in parsed.items()}
    if column not in known and not any(values.values()):
        known += sorted({key for fields in parsed.values() for key in fields})
        choices = f"They have {listed(known, 12)}." if known else "They have no metadata."
        raise InputError(f'{recording.origin.name}: no task has "{column}" for `by`. {choices}')
    found = tasks["metadata"].replace_strict(values, default=None, return_dtype=pl.String)
    if column == "policy":  # A server that draws whole pools names its vote in the metadata.
        place = f"{recording.origin.name}, in a policy"
        texts = {one: text_of_json(one, place) for one in tasks["policy"].drop_nulls().unique()}
        live = tasks["policy"].replace_strict(texts, default=None, return_dtype=pl.String)
        found = found.fill_null(live)
    return found.alias(column)


def _as_label(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value or None
    return msgspec.json.encode(value).decode()
